//! The device.

use std::sync::Arc;

use streamloom_device_api::wgsl::{self, Shader};
use streamloom_device_api::{
    Code, Device, DeviceInfo, Error, Kernel, MemoryKind, Position, Program, Resources, Result,
};

use crate::context::Context;
use crate::{WgpuEvent, WgpuKernel, WgpuMemory, WgpuReplay, WgpuStream, WgpuTimer, adapter, op};

/// A GPU, or a software device, driven through wgpu.
pub struct WgpuDevice {
    context: Arc<Context>,
}

impl WgpuDevice {
    /// Opens the device at `index` among the usable ones, which are listed best first.
    pub fn open(index: usize) -> Result<Self> {
        let adapters = adapter::adapters()?;
        let adapter = adapters.get(index).ok_or_else(|| {
            let count = adapters.len();
            Error::Unavailable(format!("there is no wgpu device {index}; found {count}"))
        })?;
        Ok(Self { context: Arc::new(Context::open(adapter)?) })
    }
}

// SAFETY: the one queue keeps the order, every handle holds the context, and wgpu holds what its
// submissions use.
unsafe impl Device for WgpuDevice {
    type Memory = WgpuMemory;
    type Event = WgpuEvent;
    type Kernel = WgpuKernel;
    type Timer = WgpuTimer;
    type Replay = WgpuReplay;
    type Stream = WgpuStream;

    fn info(&self) -> &DeviceInfo {
        &self.context.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<WgpuMemory> {
        WgpuMemory::new(&self.context, kind, bytes)
    }

    fn create_stream(&self) -> Result<WgpuStream> {
        self.context.check()?;
        Ok(WgpuStream::new(self.context.clone()))
    }

    fn create_event(&self) -> Result<WgpuEvent> {
        self.context.check()?;
        Ok(WgpuEvent::new())
    }

    fn create_timer(&self, stamps: usize) -> Result<WgpuTimer> {
        WgpuTimer::new(&self.context, stamps)
    }

    fn compile(&self, kernel: &Kernel) -> Result<WgpuKernel> {
        WgpuKernel::compile(&self.context, kernel)
    }

    fn toolchain(&self, kernel: &Kernel) -> Option<String> {
        let splits = self.context.takes_spirv() && matches!(kernel.code, Code::Wgsl(_));
        splits.then(|| wgsl::toolchain(kernel, &self.info().limits))
    }

    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        self.context.check()?;
        Shader::parse(kernel, &self.info().limits)?.spirv()
    }

    unsafe fn load(&self, kernel: &Kernel, translation: &[u8]) -> Result<WgpuKernel> {
        // SAFETY: the caller's promise.
        unsafe { WgpuKernel::load(&self.context, kernel, translation) }
    }

    /// Puts the whole program on stream 0, so that its events cost no submissions.
    unsafe fn issue(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<()> {
        let ops = op::lower(&self.context, program, &op::order(program)?, resources)?;
        let (main, others) = resources.streams.split_at_mut(1);
        let main = &mut *main[0];
        self.context.owns(main.context(), "a stream")?;
        for (other, commands) in others.iter_mut().zip(program.streams.iter().skip(1)) {
            if !commands.is_empty() {
                main.follow(other)?;
            }
        }
        main.hold(ops)
    }

    fn prepare(
        &self,
        program: &Program,
        resources: &mut Resources<'_, Self>,
    ) -> Result<WgpuReplay> {
        let order = op::order(program)?;
        let ops = op::lower(&self.context, program, &order, resources)?;
        let turns = order.into_iter().zip(0..).collect();
        Ok(WgpuReplay { ops, turns, context: self.context.clone() })
    }

    unsafe fn update(
        &self,
        replay: &mut WgpuReplay,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, Self>,
    ) -> Result<bool> {
        self.context.owns(&replay.context, "a replay")?;
        let ops = op::lower(&self.context, program, changed, resources)?;
        for (position, op) in changed.iter().zip(ops) {
            replay.ops[replay.turns[position]] = op;
        }
        Ok(true)
    }
}
