//! Streams.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUevent, CUevent_flags, CUstream};
use parking_lot::Mutex;
use streamloom_device_api::{Error, Gemm, MemoryKind, Result, Slice, Stream, check};

use crate::blas::{self, Blas};
use crate::context::{Context, call};
use crate::driver::cu;
use crate::handle::Handle;
use crate::ledger::Ledger;
use crate::{CudaEvent, CudaKernel, CudaMemory, CudaReplay, CudaTimer};

/// A stream of a [`CudaDevice`](crate::CudaDevice).
pub struct CudaStream {
    pub(crate) handle: Handle<CUstream>,
    pub(crate) ledger: Ledger,
    library: Option<Arc<blas::Api>>,
    /// Created at the first product, since a handle is slow to make and owns device memory.
    blas: Option<Arc<Blas>>,
    /// Carries a wait between this and a caller's stream. Created at the first.
    foreign: Option<Handle<CUevent>>,
    /// Whether the next command would depend on one kernel launch and nothing else. CUDA defines an
    /// early start only between two kernels, so none is asked for after a copy, a fill, a wait, a
    /// callback, a graph, or a cuBLAS call, which may end in any of those.
    ends_with_kernel: bool,
}

impl CudaStream {
    pub(crate) fn new(context: &Arc<Context>, library: Option<Arc<blas::Api>>) -> Result<Self> {
        Ok(Self {
            handle: Handle::stream(context)?,
            ledger: Ledger::default(),
            library,
            blas: None,
            foreign: None,
            ends_with_kernel: false,
        })
    }

    /// The `CUstream`, which stays this handle's to destroy.
    pub fn raw(&self) -> u64 {
        self.handle.raw().expose_provenance() as u64
    }

    /// A new stream that stands in for this one in a capture, and shares its cuBLAS handle if it
    /// `multiplies`. The two must not be used at once.
    pub(crate) fn stand_in(&mut self, multiplies: bool) -> Result<Self> {
        let blas = multiplies.then(|| self.blas()).transpose()?;
        let mut stream = Self::new(self.context(), None)?;
        stream.blas = blas;
        Ok(stream)
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        self.handle.context()
    }

    fn blas(&mut self) -> Result<Arc<Blas>> {
        if let Some(blas) = &self.blas {
            return Ok(blas.clone());
        }
        let Some(library) = &self.library else {
            return Err(check::no_gemm_library());
        };
        let blas = Arc::new(Blas::new(library, self.context())?);
        Ok(self.blas.insert(blas).clone())
    }

    /// Enters the context for work on `buffers`, which must be this device's, and holds them.
    fn enter_with(&self, buffers: &[Slice<'_, CudaMemory>]) -> Result<()> {
        self.context().enter()?;
        buffers.iter().try_for_each(|buffer| {
            self.context().owns(buffer.memory().context(), "the memory")?;
            self.ledger.hold(&buffer.memory().0);
            Ok(())
        })
    }

    /// Makes later work on `then` wait for what is queued so far on `first`.
    ///
    /// # Safety
    ///
    /// Both are live streams of this context.
    unsafe fn order(&mut self, first: CUstream, then: CUstream) -> Result<()> {
        let context = self.handle.context();
        context.enter()?;
        let event = match &mut self.foreign {
            Some(event) => event,
            none => none.insert(Handle::event(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?),
        };
        // SAFETY: the caller's promise, and the event is live. A wait takes the record that is latest
        // when it is queued, so the event may be used again at once.
        unsafe {
            call!(context, cuEventRecord(event.raw(), first))?;
            call!(context, cuStreamWaitEvent(then, event.raw(), 0))
        }
    }

    /// Waits even on a lost device, since a panic in a callback does not stop the GPU.
    fn drain(&mut self) -> Result<()> {
        let context = self.handle.context();
        let entered = context.enter_even_if_lost();
        // SAFETY: the stream is live.
        let wait = || unsafe { cu!(context.driver, cuStreamSynchronize(self.handle.raw())) };
        let status = context.driver.beside_captures(wait);
        let waited = context.check(status);
        if status.is_ok() {
            self.ledger.cut().release();
        } else if status.is_sticky() {
            // This context's work has stopped, which says nothing of other devices' streams.
            self.ledger = Ledger::default();
        }
        entered.and(waited)
    }
}

impl Stream for CudaStream {
    type Memory = CudaMemory;
    type Event = CudaEvent;
    type Kernel = CudaKernel;
    type Timer = CudaTimer;
    type Replay = CudaReplay;

    unsafe fn launch(
        &mut self,
        kernel: &CudaKernel,
        grid: [u32; 3],
        buffers: &[Slice<'_, CudaMemory>],
        scalars: &[u32],
    ) -> Result<()> {
        self.enter_with(buffers)?;
        self.ledger.hold(&kernel.function);
        // SAFETY: the caller's promise; the context is current and the ledger holds everything.
        unsafe { kernel.launch(&self.handle, self.ends_with_kernel, grid, buffers, scalars) }?;
        self.ends_with_kernel = true;
        Ok(())
    }

    unsafe fn gemm(&mut self, gemm: &Gemm, buffers: &[Slice<'_, CudaMemory>]) -> Result<()> {
        self.ends_with_kernel = false;
        self.enter_with(buffers)?;
        let blas = self.blas()?;
        self.ledger.hold(&blas);
        // SAFETY: the caller's promise; the context is current, the ledger holds everything, and
        // the handle is this stream's.
        unsafe { blas.gemm(&self.handle, gemm, buffers) }
    }

    unsafe fn copy(
        &mut self,
        from: Slice<'_, CudaMemory>,
        to: Slice<'_, CudaMemory>,
    ) -> Result<()> {
        self.ends_with_kernel = false;
        let context = self.context();
        context.enter()?;
        check::copy(from, to)?;
        let len = to.size() as usize;
        if len == 0 {
            return Ok(());
        }
        // Either end may be another device's.
        for memory in [from.memory(), to.memory()] {
            memory.context().check_not_lost()?;
            self.ledger.hold(&memory.0);
        }
        let from = CudaMemory::start(from);
        let to = CudaMemory::start(to);
        // SAFETY: both ranges lie in allocations that the ledger holds; the caller rules out races.
        unsafe { call!(context, cuMemcpyAsync(to, from, len, self.handle.raw())) }
    }

    unsafe fn fill_zero(&mut self, slice: Slice<'_, CudaMemory>) -> Result<()> {
        self.ends_with_kernel = false;
        check::kind(slice.memory(), MemoryKind::Device, "a fill")?;
        self.enter_with(&[slice])?;
        let start = CudaMemory::start(slice);
        let len = slice.size() as usize;
        if len == 0 {
            return Ok(());
        }
        // SAFETY: the range lies in an allocation that the ledger holds; the caller rules out races.
        unsafe { call!(self.context(), cuMemsetD8Async(start, 0, len, self.handle.raw())) }
    }

    unsafe fn replay(&mut self, replay: &CudaReplay) -> Result<()> {
        self.ends_with_kernel = false;
        let context = self.context();
        let graph = &replay.graph.executable;
        context.enter()?;
        context.owns(graph.context(), "the replay")?;
        self.ledger.hold(&replay.graph);
        // SAFETY: the caller's promise, and the ledger holds the graph, which holds what it uses.
        unsafe { call!(context, cuGraphLaunch(graph.raw(), self.handle.raw())) }
    }

    fn record(&mut self, event: &CudaEvent) -> Result<()> {
        self.context().enter()?;
        event.record(&self.handle, &mut self.ledger)
    }

    fn wait(&mut self, event: &CudaEvent) -> Result<()> {
        self.ends_with_kernel = false;
        self.context().enter()?;
        event.hold_back(&self.handle, &mut self.ledger)
    }

    unsafe fn wait_foreign(&mut self, stream: u64) -> Result<()> {
        self.ends_with_kernel = false;
        let foreign = std::ptr::with_exposed_provenance_mut(stream as usize);
        // SAFETY: the caller vouches for its stream, and this one is live.
        unsafe { self.order(foreign, self.handle.raw()) }
    }

    unsafe fn hold_back_foreign(&mut self, stream: u64) -> Result<()> {
        let foreign = std::ptr::with_exposed_provenance_mut(stream as usize);
        // SAFETY: as above.
        unsafe { self.order(self.handle.raw(), foreign) }
    }

    fn callback(&mut self, function: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.ends_with_kernel = false;
        let context = self.context();
        context.enter()?;
        let lost = context.lost.clone();
        let callback = Arc::new(Callback { function: Mutex::new(Some(function)), lost });
        let data = Arc::into_raw(callback.clone()).cast_mut();
        // SAFETY: the stream is live, and `data` is what `run_callback` expects.
        let queued = unsafe {
            call!(context, cuLaunchHostFunc(self.handle.raw(), Some(run_callback), data.cast()))
        };
        match queued {
            Ok(()) => self.ledger.hold(&Arc::new(Pending(callback))),
            // SAFETY: the driver did not take the reference.
            Err(_) => drop(unsafe { Arc::from_raw(data) }),
        }
        queued
    }

    fn stamp(&mut self, timer: &CudaTimer, index: usize) -> Result<()> {
        // A kernel that started early would start before the stamp that is to time it.
        self.ends_with_kernel = false;
        self.context().enter()?;
        timer.stamp(&self.handle, index)
    }

    fn synchronize(&mut self) -> Result<()> {
        let drained = self.drain();
        self.context().check_not_lost().and(drained)
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // After a wait that succeeds or finds the context ruined, there is nothing to abandon.
        if let Err(error) = self.drain().or_else(|_| self.drain()) {
            tracing::debug!(%error, "a dropped stream's work failed");
            self.ledger.abandon();
        }
    }
}

struct Callback {
    function: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    lost: Arc<OnceLock<Error>>,
}

/// Drops the function of a callback that the driver never calls, as happens after a sticky error.
struct Pending(Arc<Callback>);

impl Drop for Pending {
    fn drop(&mut self) {
        let function = self.0.function.lock().take();
        drop(function);
    }
}

/// # Safety
///
/// `data` is a reference from `Arc::<Callback>::into_raw`, which this takes over.
unsafe extern "C" fn run_callback(data: *mut c_void) {
    // SAFETY: the caller's promise.
    let callback = unsafe { Arc::from_raw(data.cast::<Callback>()) };
    if callback.lost.get().is_some() {
        return;
    }
    let Some(function) = callback.function.lock().take() else { return };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(function)) {
        callback.lost.get_or_init(|| check::panicked("a callback", &*panic));
    }
}
