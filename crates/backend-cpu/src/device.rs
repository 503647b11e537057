//! The device, and what its streams share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use streamloom_device_api::{
    Device, DeviceInfo, Error, Kernel, MemoryKind, Position, Program, Resources, Result,
};

use crate::op::Op;
use crate::pool::Pool;
use crate::worker::Worker;
use crate::{CpuEvent, CpuKernel, CpuMemory, CpuReplay, CpuStream, CpuTimer};

/// More threads than this for one kernel can only be a mistake.
const MAX_THREADS: u32 = 4096;

fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// Lists the one CPU device, as it is when opened with every core.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let cores = cores();
    Ok(vec![DeviceInfo::cpu(cores, cores)])
}

pub(crate) struct Shared {
    pub(crate) info: DeviceInfo,
    /// Held while a replay is sent to its streams. Two replays that reached two streams in
    /// opposite orders would wait for each other.
    pub(crate) replay_turn: Mutex<()>,
    pool: Pool,
    lost: OnceLock<Error>,
}

impl Shared {
    pub(crate) fn check(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Loses the device. The first cause is the one that is reported.
    pub(crate) fn lose(&self, error: Error) {
        self.lost.get_or_init(|| error);
    }

    /// Runs `op`, unless the device is lost.
    ///
    /// # Safety
    ///
    /// As for [`Op::run`].
    pub(crate) unsafe fn run(&self, op: &Op, skip: Option<&AtomicBool>) {
        if self.lost.get().is_none()
            // SAFETY: the caller's promise.
            && let Err(error) = unsafe { op.run(&self.pool, skip) }
        {
            self.lose(error);
        }
    }
}

/// The CPU.
pub struct CpuDevice(Arc<Shared>);

impl CpuDevice {
    /// Opens the CPU. One kernel runs on at most `threads_per_kernel` threads, or on every core.
    pub fn open(threads_per_kernel: Option<u32>) -> Result<Self> {
        let cores = cores();
        let threads = threads_per_kernel.unwrap_or(cores);
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::Invalid(format!(
                "a kernel takes 1 to {MAX_THREADS} threads, not {threads}"
            )));
        }
        let helpers = if threads == 1 { 0 } else { cores.max(threads) - 1 };
        Ok(Self(Arc::new(Shared {
            info: DeviceInfo::cpu(cores, threads),
            replay_turn: Mutex::new(()),
            pool: Pool::new(helpers, threads - 1)?,
            lost: OnceLock::new(),
        })))
    }
}

// SAFETY: each stream is one thread that runs its queue in order, and a queued op holds its memory and
// its kernel.
unsafe impl Device for CpuDevice {
    type Memory = CpuMemory;
    type Event = CpuEvent;
    type Kernel = CpuKernel;
    type Timer = CpuTimer;
    type Replay = CpuReplay;
    type Stream = CpuStream;

    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<CpuMemory> {
        self.0.check()?;
        if bytes > self.0.info.limits.max_allocation {
            return Err(Error::OutOfMemory { bytes });
        }
        CpuMemory::new(kind, bytes)
    }

    unsafe fn borrow_memory(
        &self,
        address: u64,
        bytes: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<CpuMemory> {
        self.0.check()?;
        // SAFETY: the caller's promise.
        unsafe { CpuMemory::borrow(address, bytes, owner) }
    }

    fn create_stream(&self) -> Result<CpuStream> {
        self.0.check()?;
        Ok(CpuStream { worker: Arc::new(Worker::new(self.0.clone())?) })
    }

    fn create_event(&self) -> Result<CpuEvent> {
        self.0.check()?;
        Ok(CpuEvent::new())
    }

    fn create_timer(&self, stamps: usize) -> Result<CpuTimer> {
        self.0.check()?;
        Ok(CpuTimer::new(stamps))
    }

    fn compile(&self, kernel: &Kernel) -> Result<CpuKernel> {
        self.0.check()?;
        CpuKernel::new(kernel, &self.0.info.limits)
    }

    fn prepare(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<CpuReplay> {
        self.0.check()?;
        CpuReplay::new(&self.0.info.limits, program, resources)
    }

    unsafe fn update(
        &self,
        replay: &mut CpuReplay,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, Self>,
    ) -> Result<bool> {
        self.0.check()?;
        replay.update(&self.0.info.limits, program, changed, resources)?;
        Ok(true)
    }
}
