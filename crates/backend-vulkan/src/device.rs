//! The device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ash::vk;
use streamloom_device_api::lowering::Lowering;
use streamloom_device_api::wgsl::{self, Shader};
use streamloom_device_api::{
    Code, Device, DeviceInfo, Error, Kernel, MemoryKind, Position, Program, Resources, Result,
};

use crate::context::Context;
use crate::instance::Instance;
use crate::kernel::{PipelineCache, Translation};
use crate::{
    VulkanEvent, VulkanKernel, VulkanMemory, VulkanReplay, VulkanStream, VulkanTimer, op, physical,
};

/// Lists the usable devices, best first: discrete, integrated, then software.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Ok(physical::list(&Instance::new()?)?.into_iter().map(|device| device.info).collect())
}

/// Whether the loader lists any GPU, even one that lacks what [`devices`] needs.
pub fn has_gpu() -> bool {
    Instance::new().is_ok_and(|instance| physical::has_gpu(&instance))
}

/// A GPU, or a software device, driven through Vulkan.
pub struct VulkanDevice {
    context: Arc<Context>,
    /// Whether the driver has been seen to leave a pipeline cache empty, as lavapipe does. Making
    /// a pipeline in order to keep its cache is then wasted time.
    caches_nothing: AtomicBool,
}

impl VulkanDevice {
    /// Opens the device at `index` among the usable ones, which are listed best first.
    pub fn open(index: usize) -> Result<Self> {
        let context = Arc::new(Context::open(index)?);
        Ok(Self { context, caches_nothing: AtomicBool::new(false) })
    }

    fn spirv(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        self.context.check()?;
        Shader::parse(kernel, self.context.limits())?.spirv()
    }
}

// SAFETY: barriers and timeline semaphores keep the order, every handle holds the context, and a stream
// holds each recording in flight, which holds what it names.
unsafe impl Device for VulkanDevice {
    type Memory = VulkanMemory;
    type Event = VulkanEvent;
    type Kernel = VulkanKernel;
    type Timer = VulkanTimer;
    type Replay = VulkanReplay;
    type Stream = VulkanStream;

    fn info(&self) -> &DeviceInfo {
        &self.context.physical.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<VulkanMemory> {
        VulkanMemory::new(&self.context, kind, bytes)
    }

    fn create_stream(&self) -> Result<VulkanStream> {
        VulkanStream::new(&self.context)
    }

    fn create_event(&self) -> Result<VulkanEvent> {
        self.context.check().map(|()| VulkanEvent::new())
    }

    fn create_timer(&self, stamps: usize) -> Result<VulkanTimer> {
        VulkanTimer::new(&self.context, stamps)
    }

    fn compile(&self, kernel: &Kernel) -> Result<VulkanKernel> {
        // SAFETY: the SPIR-V is this kernel's.
        unsafe { VulkanKernel::new(&self.context, kernel, &self.spirv(kernel)?, None) }
    }

    fn toolchain(&self, kernel: &Kernel) -> Option<String> {
        matches!(kernel.code, Code::Wgsl(_)).then(|| {
            let translator = wgsl::toolchain(kernel, self.context.limits());
            format!("{translator}, pipeline cache {:032x}", self.context.physical.cache_id)
        })
    }

    /// The SPIR-V, and a pipeline cache that holds only this kernel.
    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        let spirv = self.spirv(kernel)?;
        let mut contents = Vec::new();
        if !self.caches_nothing.load(Relaxed) {
            // SAFETY: the cache starts empty.
            let cache = unsafe { PipelineCache::new(&self.context, &[]) }?;
            // SAFETY: the SPIR-V is this kernel's, and the cache this device's.
            unsafe { VulkanKernel::new(&self.context, kernel, &spirv, Some(&cache)) }?;
            contents = cache.contents()?;
            let is_empty = contents.len() <= size_of::<vk::PipelineCacheHeaderVersionOne>();
            self.caches_nothing.store(is_empty, Relaxed);
        }
        Ok(Translation { spirv: &spirv, cache: &contents }.to_bytes())
    }

    unsafe fn load(&self, kernel: &Kernel, translation: &[u8]) -> Result<VulkanKernel> {
        let Translation { spirv, cache } =
            Translation::from_bytes(translation).ok_or_else(|| {
                Error::Invalid(format!("the translation of kernel `{}` is cut short", kernel.name))
            })?;
        // SAFETY: the caller's promise that `translate` made both parts.
        unsafe {
            let cache = PipelineCache::new(&self.context, cache)?;
            VulkanKernel::new(&self.context, kernel, spirv, Some(&cache))
        }
    }

    /// Puts the whole program on stream 0. A barrier costs far less than a semaphore between two
    /// queues, and the kernels between two barriers still overlap.
    unsafe fn issue(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<()> {
        let ops = op::lower(&self.context, program, resources)?;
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
    ) -> Result<VulkanReplay> {
        VulkanReplay::new(&self.context, program, resources)
    }

    unsafe fn update(
        &self,
        replay: &mut VulkanReplay,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, Self>,
    ) -> Result<bool> {
        self.context.owns(&replay.context, "the replay")?;
        // SAFETY: the caller's promise.
        unsafe { replay.update(program, changed, resources) }
    }
}
