//! The traits that a backend implements.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::{
    DeviceInfo, Error, Gemm, Kernel, Memory, MemoryKind, Position, Program, Resources, Result,
    Slice, check,
};

/// A device that compiles kernels, owns memory and runs streams.
///
/// A session launches kernels on a device with no `unsafe` from its user, so it must be able to trust it.
///
/// # Safety
///
/// - The device and its associated types do what their traits say. Above all, each allocation is
///   distinct, a compiled kernel is the one that was asked for, work keeps the order of its streams and
///   events, and none is reported done before it is.
/// - Every handle keeps alive what it needs, so that handles may be dropped in any order. Work in flight
///   keeps its memory and kernels alive, whatever handles are dropped.
/// - [`info`](Self::info) never changes, and claims nothing that the device lacks.
pub unsafe trait Device: Send + Sync + Sized + 'static {
    /// An allocation.
    type Memory: Memory;
    /// A point in a stream that others can wait for.
    type Event: Event;
    /// A compiled kernel.
    type Kernel: Clone + Send + Sync + 'static;
    /// A row of timestamps.
    type Timer: Timer;
    /// A program prepared for replay. It holds the memory and kernels that it was prepared with.
    type Replay: Send + 'static;
    /// An ordered queue of work.
    type Stream: Stream<
            Memory = Self::Memory,
            Event = Self::Event,
            Kernel = Self::Kernel,
            Timer = Self::Timer,
            Replay = Self::Replay,
        >;

    /// The device's name and abilities.
    fn info(&self) -> &DeviceInfo;

    /// Allocates `bytes` bytes, which may be zero, with unspecified contents.
    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<Self::Memory>;

    /// Wraps `bytes` bytes of the caller's own device memory as [`MemoryKind::Device`]. `owner` is
    /// dropped, on any thread, once no handle and no work in flight uses them. Copies and fills take
    /// any address, and kernels a multiple of 16.
    ///
    /// # Safety
    ///
    /// - The bytes are this device's, and stay allocated until `owner` is dropped.
    /// - Where they overlap another handle's, the two count as one allocation in every condition here.
    unsafe fn borrow_memory(
        &self,
        address: u64,
        bytes: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self::Memory> {
        let _ = (address, bytes, owner);
        let backend = self.info().backend;
        Err(Error::Unsupported(format!("the {backend} backend cannot borrow a caller's memory")))
    }

    /// Creates a stream that is ordered against no other.
    fn create_stream(&self) -> Result<Self::Stream>;

    /// Creates an event that has not been recorded.
    fn create_event(&self) -> Result<Self::Event>;

    /// Creates a timer with room for `stamps` timestamps.
    fn create_timer(&self, stamps: usize) -> Result<Self::Timer>;

    /// Compiles a kernel in the device's dialect. Nothing is cached here.
    fn compile(&self, kernel: &Kernel) -> Result<Self::Kernel>;

    /// Names the compiler, its options and its target, if compiling `kernel` can be split into
    /// [`translate`](Self::translate) and [`load`](Self::load). Kernels with equal toolchains, names,
    /// code and parameters translate alike, in any process.
    fn toolchain(&self, kernel: &Kernel) -> Option<String> {
        let _ = kernel;
        None
    }

    /// The first half of [`compile`](Self::compile): source to bytes that can be kept.
    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        Err(no_toolchain(kernel))
    }

    /// The second half of [`compile`](Self::compile).
    ///
    /// # Safety
    ///
    /// `translation` came from [`translate`](Self::translate), for a kernel that translates alike.
    unsafe fn load(&self, kernel: &Kernel, translation: &[u8]) -> Result<Self::Kernel> {
        let _ = translation;
        Err(no_toolchain(kernel))
    }

    /// `compiled` with another block and dynamic shared memory, if that takes no compilation.
    fn with_block(
        &self,
        compiled: &Self::Kernel,
        block: [u32; 3],
        shared_bytes: u32,
    ) -> Result<Option<Self::Kernel>> {
        let _ = (compiled, block, shared_bytes);
        Ok(None)
    }

    /// Queues a whole program. It is over when `resources.streams[0]` is idle. After an error some
    /// of it may be in flight on any of the streams.
    ///
    /// # Safety
    ///
    /// - The program's conflicting accesses are ordered, and its launches declare all that they touch.
    /// - Each launch meets the conditions of [`Stream::launch`].
    /// - No other work, on the device or the host, conflicts with its accesses until it is over.
    unsafe fn issue(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<()> {
        resources.check(program)?;
        for position in program.issue_order()? {
            // SAFETY: the caller vouches for every command.
            unsafe { resources.submit(position.stream, program.command(position)) }?;
        }
        Ok(())
    }

    /// Prepares a program for [`Stream::replay`], running none of it. The streams must be idle, and
    /// are usable afterwards, even after an error.
    fn prepare(
        &self,
        program: &Program,
        resources: &mut Resources<'_, Self>,
    ) -> Result<Self::Replay>;

    /// Makes `replay` stand for `program` with `resources`, by replacing just the `changed` commands.
    ///
    /// Returns false, with `replay` as it was, if the device cannot make these changes. After an error
    /// it is of no more use.
    ///
    /// # Safety
    ///
    /// - `replay` is not in flight.
    /// - Every other command is as `replay` has it, with the same kernel and memory. So are the streams.
    /// - Each changed command is still a launch, a copy or a fill, as it was. A kernel that takes
    ///   another's place starts early only if that one did.
    unsafe fn update(
        &self,
        replay: &mut Self::Replay,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, Self>,
    ) -> Result<bool> {
        let _ = (replay, program, changed, resources);
        Ok(false)
    }
}

fn no_toolchain(kernel: &Kernel) -> Error {
    Error::Unsupported(format!("this device compiles kernel `{}` in one step", kernel.name))
}

/// A queue whose work runs in order. Streams promise order, not overlap.
///
/// Work may be held back until [`flush`](Self::flush), [`record`](Self::record) or
/// [`synchronize`](Self::synchronize). Dropping a stream waits for its work.
pub trait Stream: Send + 'static {
    /// The device's [`Device::Memory`].
    type Memory: Memory;
    /// The device's [`Device::Event`].
    type Event;
    /// The device's [`Device::Kernel`].
    type Kernel;
    /// The device's [`Device::Timer`].
    type Timer;
    /// The device's [`Device::Replay`].
    type Replay;

    /// Queues a kernel. Each buffer starts at a multiple of the device's alignment.
    ///
    /// # Safety
    ///
    /// - With this grid and these scalars the kernel stays inside its buffers, and does not race with itself.
    /// - Every conflicting access to the bytes that it touches is ordered against it.
    unsafe fn launch(
        &mut self,
        kernel: &Self::Kernel,
        grid: [u32; 3],
        buffers: &[Slice<'_, Self::Memory>],
        scalars: &[u32],
    ) -> Result<()>;

    /// Queues a library product, on a device that has a library.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    unsafe fn gemm(&mut self, gemm: &Gemm, buffers: &[Slice<'_, Self::Memory>]) -> Result<()> {
        let _ = (gemm, buffers);
        Err(check::no_gemm_library())
    }

    /// Queues a copy between slices of equal size, in different allocations. Some devices move
    /// whole words, so the bytes after `to`, up to a multiple of 4, may change too.
    ///
    /// # Safety
    ///
    /// Every conflicting access to the two slices is ordered against it.
    unsafe fn copy(
        &mut self,
        from: Slice<'_, Self::Memory>,
        to: Slice<'_, Self::Memory>,
    ) -> Result<()>;

    /// Queues setting a slice to zero, with the same rounding as [`copy`](Self::copy).
    ///
    /// # Safety
    ///
    /// Every other access to the slice is ordered against it.
    unsafe fn fill_zero(&mut self, slice: Slice<'_, Self::Memory>) -> Result<()>;

    /// Queues a prepared program. Later work on this stream follows all of it.
    ///
    /// # Safety
    ///
    /// As for [`Device::issue`], and this is the stream that was stream 0 when it was prepared.
    unsafe fn replay(&mut self, replay: &Self::Replay) -> Result<()>;

    /// Makes `event` stand for the work queued so far, in place of any earlier record.
    fn record(&mut self, event: &Self::Event) -> Result<()>;

    /// Makes later work wait for the latest record of `event`. It is an error if there is none yet.
    fn wait(&mut self, event: &Self::Event) -> Result<()>;

    /// Makes later work wait for what is queued so far on a caller's own `CUstream`, of which 0 is
    /// the default one. Only the first call creates anything.
    ///
    /// # Safety
    ///
    /// `stream` is 0 or a live stream of this device's primary context, and is not being captured.
    unsafe fn wait_foreign(&mut self, stream: u64) -> Result<()> {
        let _ = stream;
        Err(Error::Unsupported("only the cuda backend can wait for a caller's stream".into()))
    }

    /// The other way round: makes later work on a caller's `CUstream` wait for what is queued so far on this.
    ///
    /// # Safety
    ///
    /// As for [`wait_foreign`](Self::wait_foreign).
    unsafe fn hold_back_foreign(&mut self, stream: u64) -> Result<()> {
        let _ = stream;
        Err(Error::Unsupported("only the cuda backend can hold back a caller's stream".into()))
    }

    /// Queues a call on the host, after earlier work. It must not block on the device or call into
    /// it. If the device is lost first, the function may be dropped without being called.
    fn callback(&mut self, function: Box<dyn FnOnce() + Send>) -> Result<()>;

    /// Queues writing the time to entry `index` of `timer`.
    fn stamp(&mut self, timer: &Self::Timer, index: usize) -> Result<()>;

    /// Lets the stream leave kernels unfinished or unstarted once `flag` is set, until the next call of
    /// this. The stream must be idle. Copies, events and callbacks still happen. A device that cannot
    /// stop work which it has been given ignores this.
    ///
    /// # Safety
    ///
    /// The flag is never cleared, and every kernel that reads what this stream's kernels write is on a
    /// stream with the same flag, so that none runs on half-written data.
    unsafe fn skip_kernels_when(&mut self, flag: Option<Arc<AtomicBool>>) {
        let _ = flag;
    }

    /// Hands the device any work that is being held back.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// Blocks until this stream's work, callbacks included, is done, and reports a failure in it.
    fn synchronize(&mut self) -> Result<()>;
}

/// A point in a stream. One that was never recorded counts as complete.
pub trait Event: Send + Sync + 'static {
    /// Whether the work before the latest record is done.
    fn is_complete(&self) -> Result<bool>;

    /// Blocks until it is.
    fn synchronize(&self) -> Result<()>;
}

/// Timestamps taken by the device.
pub trait Timer: Send + Sync + 'static {
    /// The time of each entry since entry 0. Every entry must have been stamped, after entry 0, and
    /// the streams synchronised.
    fn read(&self) -> Result<Vec<Duration>>;
}
