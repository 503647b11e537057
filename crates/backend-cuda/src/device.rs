//! The device.

use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::CUdevice;
use streamloom_device_api::check::Signature;
use streamloom_device_api::{
    Code, Device, DeviceInfo, Error, Kernel, MemoryKind, Position, Program, Resources, Result,
};

use crate::context::Context;
use crate::driver::{Driver, LoadError};
use crate::search::Search;
use crate::{
    Compiled, Compiler, CudaEvent, CudaKernel, CudaMemory, CudaReplay, CudaStream, CudaTimer, blas,
    info,
};

/// A GPU and any cuBLAS that suits it. Finding them creates no context.
struct Equipment {
    info: DeviceInfo,
    capability: (u32, u32),
    blas: Option<blas::Api>,
}

impl Equipment {
    fn find(driver: &Driver, ordinal: usize, device: CUdevice, search: &Search) -> Result<Self> {
        let capability = info::capability(driver, device)?;
        let mut info = info::describe(driver, device, capability)?;
        info.cuda_ordinal = Some(ordinal);
        let blas = blas::find(search, driver.version.0, capability)?;
        match blas {
            Some(_) => {
                info.limits.gemm_workspace = Some(blas::workspace_bytes(capability));
                info.limits.gemm_precisions = blas::precisions(capability);
            }
            None => (info.limits.gemm_workspace, info.limits.gemm_precisions) = (None, &[]),
        }
        Ok(Self { info, capability, blas })
    }
}

/// Lists the GPUs in the driver's order, or says what must be installed to use them.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let driver = Driver::load()?;
    let search = Search::new();
    let describe = |(ordinal, device)| {
        Compiler::find_for(&search, driver.version.0, info::capability(&driver, device)?)?;
        Ok(Equipment::find(&driver, ordinal, device, &search)?.info)
    };
    driver.devices()?.into_iter().enumerate().map(describe).collect()
}

/// Whether the machine seems to have an NVIDIA GPU, even if [`devices`] fails: a driver is installed,
/// and does not say that there is none.
pub fn has_gpu() -> bool {
    match Driver::load() {
        Ok(driver) => !matches!(driver.devices(), Err(Error::Unavailable(_))),
        Err(LoadError::Broken(_)) => true,
        Err(LoadError::Absent(_)) => false,
    }
}

/// An NVIDIA GPU.
pub struct CudaDevice {
    context: Arc<Context>,
    capability: (u32, u32),
    compiler: OnceLock<Result<Compiler>>,
    blas: Option<Arc<blas::Api>>,
}

impl CudaDevice {
    /// Opens the GPU that the driver numbers `index`.
    pub fn open(index: usize) -> Result<Self> {
        Self::open_with(index, true)
    }

    /// The same, for a session whose kernels are precompiled. NVRTC is looked for only if one is missing.
    pub fn open_for_precompiled(index: usize) -> Result<Self> {
        Self::open_with(index, false)
    }

    fn open_with(index: usize, needs_compiler: bool) -> Result<Self> {
        let driver = Driver::load()?;
        let devices = driver.devices()?;
        let &device = devices.get(index).ok_or_else(|| {
            Error::Unavailable(format!("there is no CUDA device {index}; found {}", devices.len()))
        })?;
        let search = Search::new();
        let mut compiler = OnceLock::new();
        if needs_compiler {
            let capability = info::capability(&driver, device)?;
            compiler = Ok(Compiler::find_for(&search, driver.version.0, capability)?).into();
        }
        let Equipment { info, capability, blas } =
            Equipment::find(&driver, index, device, &search)?;
        let context = Arc::new(Context::retain(driver, device, info)?);
        Ok(Self { context, capability, compiler, blas: blas.map(Arc::new) })
    }

    /// The compiler for this GPU and its driver.
    #[doc(hidden)]
    pub fn compiler(&self) -> Result<&Compiler> {
        let find =
            || Compiler::find_for(&Search::new(), self.context.driver.version.0, self.capability);
        self.compiler.get_or_init(find).as_ref().map_err(Error::clone)
    }
}

// SAFETY: the driver keeps the order of streams and events, every handle holds the context, and a
// stream's ledger holds what its work in flight uses.
unsafe impl Device for CudaDevice {
    type Memory = CudaMemory;
    type Event = CudaEvent;
    type Kernel = CudaKernel;
    type Timer = CudaTimer;
    type Replay = CudaReplay;
    type Stream = CudaStream;

    fn info(&self) -> &DeviceInfo {
        &self.context.info
    }

    fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<CudaMemory> {
        CudaMemory::new(&self.context, kind, bytes)
    }

    unsafe fn borrow_memory(
        &self,
        address: u64,
        bytes: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<CudaMemory> {
        // SAFETY: the caller's promise.
        unsafe { CudaMemory::borrow(&self.context, address, bytes, owner) }
    }

    fn create_stream(&self) -> Result<CudaStream> {
        CudaStream::new(&self.context, self.blas.clone())
    }

    fn create_event(&self) -> Result<CudaEvent> {
        CudaEvent::new(&self.context)
    }

    fn create_timer(&self, stamps: usize) -> Result<CudaTimer> {
        CudaTimer::new(&self.context, stamps)
    }

    fn compile(&self, kernel: &Kernel) -> Result<CudaKernel> {
        match &kernel.code {
            Code::CudaBinary { cubin, ptx } => {
                CudaKernel::load(&self.context, kernel, cubin.as_deref(), ptx.as_deref())
            }
            // SAFETY: the translation is this kernel's.
            _ => unsafe { self.load(kernel, &self.translate(kernel)?) },
        }
    }

    fn toolchain(&self, kernel: &Kernel) -> Option<String> {
        matches!(kernel.code, Code::Cuda(_)).then_some(())?;
        self.compiler().ok()?.toolchain(self.capability).ok()
    }

    fn translate(&self, kernel: &Kernel) -> Result<Vec<u8>> {
        self.context.check_not_lost()?;
        Signature::of(kernel, &self.context.info.limits)?;
        Ok(self.compiler()?.compile(kernel, self.capability)?.to_bytes())
    }

    unsafe fn load(&self, kernel: &Kernel, translation: &[u8]) -> Result<CudaKernel> {
        let Compiled { target, cubin, ptx } =
            Compiled::from_bytes(translation).ok_or_else(|| {
                Error::Invalid(format!("that is not a translation of kernel `{}`", kernel.name))
            })?;
        let cubin = (target.0 == self.capability.0).then_some(&*cubin);
        CudaKernel::load(&self.context, kernel, cubin, Some(&ptx))
    }

    fn with_block(
        &self,
        compiled: &CudaKernel,
        block: [u32; 3],
        shared_bytes: u32,
    ) -> Result<Option<CudaKernel>> {
        CudaKernel::new(compiled.function.clone(), block, shared_bytes).map(Some)
    }

    fn prepare(
        &self,
        program: &Program,
        resources: &mut Resources<'_, Self>,
    ) -> Result<CudaReplay> {
        CudaReplay::record(&self.context, program, resources)
    }

    unsafe fn update(
        &self,
        replay: &mut CudaReplay,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, Self>,
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { replay.update(&self.context, program, changed, resources) }
    }
}
