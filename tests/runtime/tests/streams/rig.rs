//! A device that a test can interfere with, beneath an ordinary session.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use streamloom::graph::Graph;
use streamloom::{Backend, Streams};
use streamloom_backend_cpu::CpuDevice;
use streamloom_backend_cuda::CudaDevice;
use streamloom_backend_vulkan::VulkanDevice;
use streamloom_backend_wgpu::WgpuDevice;
use streamloom_device_api::{
    Code, Device, DeviceInfo, HostBuffer, HostKernel, Kernel, MemoryKind, Program, Resources,
    Result,
};
use streamloom_executor::{Config, Session};

/// A launch that is about to run. Layers of the same make share a kernel.
#[derive(Clone, Copy)]
pub struct Turn {
    /// Its kernel's place in the order of compilation.
    pub kernel: usize,
    /// Its own place, in the order in which launches first ran.
    pub launch: usize,
}

/// Each launch that has run: its kernel, and where its buffers lie.
type Launches = Arc<Mutex<Vec<(usize, Vec<usize>)>>>;

pub type Delay = Arc<dyn Fn(Turn) + Send + Sync>;
pub type Tamper = Arc<dyn Fn(&mut Program) -> Result<()> + Send + Sync>;

/// A session's options, and what to do to its device.
#[derive(Clone, Default)]
pub struct Rig {
    pub config: Config,
    /// Called before each launch of a host kernel.
    pub before_kernel: Option<Delay>,
    /// May change or refuse a program that is about to be issued.
    pub before_issue: Option<Tamper>,
    /// The same for one that is about to be recorded.
    pub before_recording: Option<Tamper>,
}

impl Rig {
    pub fn new(streams: Streams) -> Self {
        let mut rig = Self::default();
        rig.config.streams = streams;
        rig
    }

    pub fn load(&self, backend: Backend, graph: Graph) -> streamloom::Result<Session> {
        match backend {
            Backend::Cuda => self.load_on(CudaDevice::open(0)?, graph),
            Backend::Vulkan => self.load_on(VulkanDevice::open(0)?, graph),
            Backend::Wgpu => self.load_on(WgpuDevice::open(0)?, graph),
            // With one thread, no product would be split.
            _ => self.load_on(CpuDevice::open(Some(2))?, graph),
        }
    }

    fn load_on(&self, device: impl Device, graph: Graph) -> streamloom::Result<Session> {
        let rigged = Rigged {
            device,
            rig: self.clone(),
            compiled: AtomicUsize::new(0),
            launches: Launches::default(),
        };
        Session::new(rigged, graph, &self.config)
    }
}

struct Rigged<D> {
    device: D,
    rig: Rig,
    compiled: AtomicUsize,
    launches: Launches,
}

struct Delayed {
    kernel: Arc<dyn HostKernel>,
    delay: Delay,
    index: usize,
    launches: Launches,
}

impl Delayed {
    fn turn(&self, buffers: &[HostBuffer]) -> Turn {
        let this = (self.index, Vec::from_iter(buffers.iter().map(|buffer| buffer.ptr.addr())));
        let mut launches = self.launches.lock().unwrap();
        let launch = launches.iter().position(|known| *known == this).unwrap_or_else(|| {
            launches.push(this);
            launches.len() - 1
        });
        Turn { kernel: self.index, launch }
    }
}

impl HostKernel for Delayed {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], scalars: &[u32]) {
        if block == [0; 3] {
            (self.delay)(self.turn(buffers));
        }
        // SAFETY: the caller's promise.
        unsafe { self.kernel.run(block, buffers, scalars) }
    }
}

/// A toolchain and a source.
type Key = (String, Arc<str>);

/// So that the many sessions of a test pay for the compiler once.
static TRANSLATIONS: Mutex<BTreeMap<Key, Vec<u8>>> = Mutex::new(BTreeMap::new());

fn tampered(program: &Program, tamper: &Option<Tamper>) -> Result<Program> {
    let mut program = program.clone();
    tamper.iter().try_for_each(|tamper| tamper(&mut program))?;
    Ok(program)
}

// SAFETY: the inner device does all the work. Tests break programs only on the emulator.
unsafe impl<D: Device> Device for Rigged<D> {
    type Memory = D::Memory;
    type Event = D::Event;
    type Kernel = D::Kernel;
    type Timer = D::Timer;
    type Replay = D::Replay;
    type Stream = D::Stream;

    fn info(&self) -> &DeviceInfo {
        self.device.info()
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
        if let (Code::Host(function), Some(delay)) = (&kernel.code, self.rig.before_kernel.clone())
        {
            let index = self.compiled.fetch_add(1, Relaxed);
            let launches = self.launches.clone();
            let delayed = Delayed { kernel: function.clone(), delay, index, launches };
            let code = Code::Host(Arc::new(delayed));
            return self.device.compile(&Kernel { code, ..kernel.clone() });
        }
        let Some(key) = self.device.toolchain(kernel).zip(kernel.code.source().cloned()) else {
            return self.device.compile(kernel);
        };
        let known = TRANSLATIONS.lock().unwrap().get(&key).cloned();
        let translation = known.map_or_else(|| self.device.translate(kernel), Ok)?;
        TRANSLATIONS.lock().unwrap().insert(key, translation.clone());
        // SAFETY: this toolchain made it from this source, which spells out the name and parameters.
        unsafe { self.device.load(kernel, &translation) }
    }

    unsafe fn issue(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<()> {
        let program = tampered(program, &self.rig.before_issue)?;
        // SAFETY: the caller's promise. Tests break programs only on the emulator, where that is harmless.
        unsafe { self.device.issue(&program, &mut resources.for_inner(|stream| stream)) }
    }

    fn prepare(&self, program: &Program, resources: &mut Resources<'_, Self>) -> Result<D::Replay> {
        self.device.prepare(
            &tampered(program, &self.rig.before_recording)?,
            &mut resources.for_inner(|stream| stream),
        )
    }
}
