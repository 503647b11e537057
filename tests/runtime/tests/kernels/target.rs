//! The devices that cases run on, some of which pose as others to draw out further variants.

use streamloom::graph::Graph;
use streamloom::{Backend, DeviceClass, DeviceInfo};
use streamloom_backend_cpu::CpuDevice;
use streamloom_backend_cuda::CudaDevice;
use streamloom_backend_vulkan::VulkanDevice;
use streamloom_backend_wgpu::WgpuDevice;
use streamloom_device_api::{Device, Kernel, MemoryKind, Program, Resources, Result};
use streamloom_executor::{Config, Session};
use streamloom_runtime_tests::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cpu,
    Vulkan,
    Wgpu,
    /// The wgpu device, posing as a GPU with the least limits that WebGPU allows.
    WgpuFloor,
    Cuda,
}

impl Target {
    pub fn backend(self) -> Backend {
        match self {
            Self::Cpu => Backend::Cpu,
            Self::Vulkan => Backend::Vulkan,
            Self::Wgpu | Self::WgpuFloor => Backend::Wgpu,
            Self::Cuda => Backend::Cuda,
        }
    }

    /// Loads `graph`, on the device as `pose` redescribes it.
    pub fn load(self, graph: Graph, config: &Config, pose: Pose) -> Outcome<Session> {
        Ok(match self {
            Self::Cpu => Session::new(Posing::new(CpuDevice::open(Some(3))?, pose), graph, config),
            Self::Vulkan => Session::new(Posing::new(VulkanDevice::open(0)?, pose), graph, config),
            Self::Wgpu => Session::new(Posing::new(WgpuDevice::open(0)?, pose), graph, config),
            Self::WgpuFloor => {
                let floor = Posing::new(WgpuDevice::open(0)?, floor);
                Session::new(Posing::new(floor, pose), graph, config)
            }
            Self::Cuda => Session::new(Posing::new(CudaDevice::open(0)?, pose), graph, config),
        }?)
    }
}

pub type Pose = fn(&mut DeviceInfo);

fn floor(info: &mut DeviceInfo) {
    let limits = &mut info.limits;
    let floor = DeviceInfo::webgpu().limits;
    info.class = DeviceClass::Gpu;
    limits.max_bindings = floor.max_bindings;
    limits.max_grid = floor.max_grid;
    limits.max_block_threads = floor.max_block_threads;
    limits.max_shared_bytes = floor.max_shared_bytes;
    limits.compute_units = floor.compute_units;
    limits.units_per_kernel = floor.units_per_kernel;
}

/// A device under another description.
struct Posing<D> {
    device: D,
    info: DeviceInfo,
}

impl<D: Device> Posing<D> {
    fn new(device: D, pose: Pose) -> Self {
        let mut info = device.info().clone();
        pose(&mut info);
        Self { device, info }
    }
}

// SAFETY: the inner device does all the work, and a pose changes only which kernels are built for it.
unsafe impl<D: Device> Device for Posing<D> {
    type Memory = D::Memory;
    type Event = D::Event;
    type Kernel = D::Kernel;
    type Timer = D::Timer;
    type Replay = D::Replay;
    type Stream = D::Stream;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<D::Memory> {
        self.device.allocate(kind, bytes)
    }

    fn create_stream(&self) -> Result<D::Stream> {
        self.device.create_stream()
    }

    fn create_event(&self) -> Result<D::Event> {
        self.device.create_event()
    }

    fn create_timer(&self, stamps: usize) -> Result<D::Timer> {
        self.device.create_timer(stamps)
    }

    fn compile(&self, kernel: &Kernel) -> Result<D::Kernel> {
        assert!(kernel.buffers <= self.info.limits.max_bindings, "too many buffers: {kernel:?}");
        self.device.compile(kernel)
    }

    unsafe fn issue(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<()> {
        // SAFETY: the caller's promise, for the same program and resources.
        unsafe { self.device.issue(program, &mut resources.for_inner(|stream| stream)) }
    }

    fn prepare(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<D::Replay> {
        self.device.prepare(program, &mut resources.for_inner(|stream| stream))
    }
}
