//! Implements the device traits, as a wrapper that counts launches, and runs a model on it.
//!
//! `cargo run --example own_device`

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use anyhow::ensure;
use streamloom::device::{
    Command, CpuDevice, Device, DeviceInfo, Gemm, Kernel, MemoryKind, Program, Resources, Result,
    Slice, Stream,
};
use streamloom::graph::{Builder, Graph};
use streamloom::{DType, Session, Tensor};

/// Any device, with a count of the launches that it is given.
pub struct Counting<D> {
    inner: D,
    launches: Arc<AtomicUsize>,
}

/// A stream that adds to its device's count.
pub struct CountingStream<S> {
    inner: S,
    launches: Arc<AtomicUsize>,
}

/// A replay does not pass through `Stream::launch`, so it remembers how many launches it holds.
pub struct CountedReplay<R> {
    inner: R,
    launches: usize,
}

impl<D> Counting<D> {
    /// Wraps `inner`, and counts in `launches`.
    pub fn new(inner: D, launches: Arc<AtomicUsize>) -> Self {
        Self { inner, launches }
    }
}

fn launches_in(program: &Program) -> usize {
    let commands = program.streams.iter().flatten();
    commands.filter(|command| matches!(command, Command::Launch(_))).count()
}

// SAFETY: every call goes unchanged to the inner device, which keeps the rules.
unsafe impl<D: Device> Device for Counting<D> {
    type Memory = D::Memory;
    type Event = D::Event;
    type Kernel = D::Kernel;
    type Timer = D::Timer;
    type Replay = CountedReplay<D::Replay>;
    type Stream = CountingStream<D::Stream>;

    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<D::Memory> {
        self.inner.allocate(kind, bytes)
    }

    fn create_stream(&self) -> Result<Self::Stream> {
        Ok(CountingStream { inner: self.inner.create_stream()?, launches: self.launches.clone() })
    }

    fn create_event(&self) -> Result<D::Event> {
        self.inner.create_event()
    }

    fn create_timer(&self, stamps: usize) -> Result<D::Timer> {
        self.inner.create_timer(stamps)
    }

    fn compile(&self, kernel: &Kernel) -> Result<D::Kernel> {
        self.inner.compile(kernel)
    }

    fn prepare(
        &self,
        program: &Program,
        resources: &mut Resources<'_, Self>,
    ) -> Result<Self::Replay> {
        let mut resources = resources.for_inner(|stream| &mut stream.inner);
        let inner = self.inner.prepare(program, &mut resources)?;
        Ok(CountedReplay { inner, launches: launches_in(program) })
    }

    // The rest have defaults. A wrapper passes them on too, or it would hide what its device can do.

    unsafe fn issue(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<()> {
        self.launches.fetch_add(launches_in(program), Relaxed);
        let mut resources = resources.for_inner(|stream| &mut stream.inner);
        // SAFETY: the caller's promise.
        unsafe { self.inner.issue(program, &mut resources) }
    }

    unsafe fn borrow_memory(
        &self,
        address: u64,
        bytes: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<D::Memory> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.borrow_memory(address, bytes, owner) }
    }

    fn toolchain(&self, kernel: &Kernel) -> Option<String> {
        self.inner.toolchain(kernel)
    }

    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        self.inner.translate(kernel)
    }

    unsafe fn load(&self, kernel: &Kernel, translation: &[u8]) -> Result<D::Kernel> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.load(kernel, translation) }
    }

    fn with_block(
        &self,
        compiled: &D::Kernel,
        block: [u32; 3],
        shared_bytes: u32,
    ) -> Result<Option<D::Kernel>> {
        self.inner.with_block(compiled, block, shared_bytes)
    }
}

impl<S: Stream> Stream for CountingStream<S> {
    type Memory = S::Memory;
    type Event = S::Event;
    type Kernel = S::Kernel;
    type Timer = S::Timer;
    type Replay = CountedReplay<S::Replay>;

    unsafe fn launch(
        &mut self,
        kernel: &S::Kernel,
        grid: [u32; 3],
        buffers: &[Slice<'_, S::Memory>],
        scalars: &[u32],
    ) -> Result<()> {
        self.launches.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.inner.launch(kernel, grid, buffers, scalars) }
    }

    unsafe fn gemm(&mut self, gemm: &Gemm, buffers: &[Slice<'_, S::Memory>]) -> Result<()> {
        self.launches.fetch_add(1, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.inner.gemm(gemm, buffers) }
    }

    unsafe fn replay(&mut self, replay: &Self::Replay) -> Result<()> {
        self.launches.fetch_add(replay.launches, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { self.inner.replay(&replay.inner) }
    }

    unsafe fn copy(&mut self, from: Slice<'_, S::Memory>, to: Slice<'_, S::Memory>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.copy(from, to) }
    }

    unsafe fn fill_zero(&mut self, slice: Slice<'_, S::Memory>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.fill_zero(slice) }
    }

    fn record(&mut self, event: &S::Event) -> Result<()> {
        self.inner.record(event)
    }

    fn wait(&mut self, event: &S::Event) -> Result<()> {
        self.inner.wait(event)
    }

    unsafe fn wait_foreign(&mut self, stream: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.wait_foreign(stream) }
    }

    unsafe fn hold_back_foreign(&mut self, stream: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.inner.hold_back_foreign(stream) }
    }

    fn callback(&mut self, function: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.inner.callback(function)
    }

    fn stamp(&mut self, timer: &S::Timer, index: usize) -> Result<()> {
        self.inner.stamp(timer, index)
    }

    unsafe fn skip_kernels_when(&mut self, flag: Option<Arc<AtomicBool>>) {
        // SAFETY: the caller's promise.
        unsafe { self.inner.skip_kernels_when(flag) }
    }

    fn flush(&mut self) -> Result<()> {
        self.inner.flush()
    }

    fn synchronize(&mut self) -> Result<()> {
        self.inner.synchronize()
    }
}

/// Two dense layers. The activation between them is fused into the first, so a run is two launches.
fn model() -> streamloom::Result<Graph> {
    let mut g = Builder::new();
    let batch = g.symbol("batch");
    let x = g.input("x", DType::F32, [batch, 2.into()])?;
    let weights = g.constant(Tensor::new([2, 2], vec![1.0f32, -1.0, 2.0, 0.5])?)?;
    let hidden = g.matmul(x, weights)?;
    let hidden = g.map([hidden], |[hidden]| hidden.max(0.0))?;
    let y = g.matmul(hidden, weights)?;
    g.output("y", y)?;
    Ok(g.finish())
}

/// Checks the answers, and the count.
pub fn main() -> anyhow::Result<()> {
    let launches = Arc::new(AtomicUsize::new(0));
    let device = Counting::new(CpuDevice::open(None)?, launches.clone());
    let session = Session::builder().build_on(device, model()?)?;

    // The first run is issued command by command, and the others replay a recording.
    for run in 1..=3 {
        let outputs = session.run([("x", Tensor::new([1, 2], vec![3.0f32, 2.0])?)])?;
        let y = outputs["y"].as_slice::<f32>()?;
        ensure!(y == [7.0, -7.0], "run {run} gave {y:?}");
        let counted = launches.load(Relaxed);
        ensure!(counted == 2 * run, "{counted} launches were counted in {run} runs");
    }
    ensure!(session.stats().replayed_runs == 2, "the wrapper's recording was not replayed");
    println!("3 right answers from {} launches", launches.load(Relaxed));
    Ok(())
}
