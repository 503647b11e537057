//! The driver library and its status codes.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUcontext, CUdevice, CUdevice_attribute,
    CUdeviceptr, CUevent, CUfunction, CUfunction_attribute, CUgraph, CUgraphExec, CUgraphNode,
    CUhostFn, CUjit_option, CUlaunchConfig, CUmodule, CUresult, CUstream, CUstreamCaptureMode,
    CUstreamCaptureStatus,
};
use streamloom_device_api::{Error, Result};

use crate::library::{self, functions};

functions!(Api from sys {
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxSetCurrent(CUcontext);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
    cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
    cuModuleLoadData(*mut CUmodule, *const c_void);
    cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut CUjit_option, *mut *mut c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuFuncGetAttribute(*mut c_int, CUfunction_attribute, CUfunction);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream,
        *mut *mut c_void, *mut *mut c_void,
    );
    cuLaunchKernelEx(*const CUlaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void);
    cuLaunchHostFunc(CUstream, CUhostFn, *mut c_void);
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamDestroy_v2(CUstream);
    cuStreamSynchronize(CUstream);
    cuStreamWaitEvent(CUstream, CUevent, c_uint);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus);
    cuStreamGetCaptureInfo_v2(
        CUstream, *mut CUstreamCaptureStatus, *mut u64, *mut CUgraph, *mut *const CUgraphNode,
        *mut usize,
    );
    cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuEventQuery(CUevent);
    cuEventSynchronize(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphExecKernelNodeSetParams_v2(CUgraphExec, CUgraphNode, *const CUDA_KERNEL_NODE_PARAMS);
    cuGraphExecMemcpyNodeSetParams(CUgraphExec, CUgraphNode, *const CUDA_MEMCPY3D, CUcontext);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphDestroy(CUgraph);
    cuGraphExecDestroy(CUgraphExec);
});

functions!(Versioning from sys {
    cuDriverGetVersion(*mut c_int);
});

/// The oldest driver that has all of [`Api`] and loads what NVRTC 12 compiles.
const OLDEST_VERSION: u32 = 12_000;

const INSTALL: &str = "install an NVIDIA driver for CUDA 12 or later (release 525 or newer)";
const NO_DEVICE: &str = "the CUDA driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES";

/// What a driver call returned.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub(crate) struct Status {
    pub(crate) function: &'static str,
    pub(crate) code: u32,
}

impl Status {
    pub(crate) fn is(self, result: CUresult) -> bool {
        self.code == result as u32
    }

    pub(crate) fn is_ok(self) -> bool {
        self.is(CUresult::CUDA_SUCCESS)
    }

    /// Whether the context is ruined: all its work has stopped, and every later call fails.
    pub(crate) fn is_sticky(self) -> bool {
        const TENSOR_MEMORY_LEAK: u32 = 721;
        self.code == TENSOR_MEMORY_LEAK
            || [
                CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
                CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE,
                CUresult::CUDA_ERROR_CONTAINED,
                CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
                CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
                CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
                CUresult::CUDA_ERROR_ASSERT,
                CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
                CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
                CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
                CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
                CUresult::CUDA_ERROR_INVALID_PC,
                CUresult::CUDA_ERROR_LAUNCH_FAILED,
                CUresult::CUDA_ERROR_MPS_CLIENT_TERMINATED,
                CUresult::CUDA_ERROR_EXTERNAL_DEVICE,
            ]
            .into_iter()
            .any(|result| self.is(result))
    }
}

/// Calls a function of a [`Driver`], giving a [`Status`].
macro_rules! cu {
    ($driver:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::Status {
            function: stringify!($function),
            code: ($driver.api.$function)($($argument),*),
        }
    };
}

pub(crate) use cu;

/// `cuGetErrorName` or `cuGetErrorString`, taking any code.
type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;

/// An initialised driver.
#[derive(Debug)]
pub(crate) struct Driver {
    pub(crate) api: Api,
    /// The newest CUDA that it supports, as major and minor.
    pub(crate) version: (u32, u32),
    describers: Vec<Describe>,
}

/// Why there is no driver to use.
pub(crate) enum LoadError {
    /// Nothing suggests that the machine has an NVIDIA GPU.
    Absent(String),
    /// A driver is installed, and does not work.
    Broken(String),
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        let (LoadError::Absent(why) | LoadError::Broken(why)) = error;
        Self::Unavailable(why)
    }
}

impl Driver {
    pub(crate) fn load() -> Result<Self, LoadError> {
        // The unversioned `libcuda.so` is often a toolkit's stub, so it is not tried.
        let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
        let absent =
            |why: &str| LoadError::Absent(format!("no CUDA driver found ({why}); {INSTALL}"));
        let stub = || absent(&format!("{name} is a toolkit's stub"));
        let unusable = |why| LoadError::Broken(format!("cannot use {name}: {why}; {INSTALL}"));
        let library = library::load(name).map_err(|why| absent(&why))?;

        let mut number = 0;
        // SAFETY: the pointer is valid, and this call may precede `cuInit`.
        let code = unsafe {
            (Versioning::resolve(library).map_err(unusable)?.cuDriverGetVersion)(&mut number)
        };
        if code == CUresult::CUDA_ERROR_STUB_LIBRARY as u32 {
            return Err(stub());
        }
        if code != 0 {
            let advice = advice(Status { function: "cuDriverGetVersion", code });
            return Err(LoadError::Broken(format!(
                "cuDriverGetVersion failed with code {code}; {advice}"
            )));
        }
        let number = number as u32;
        let version @ (major, minor) = (number / 1000, number % 1000 / 10);
        if number < OLDEST_VERSION {
            return Err(LoadError::Broken(format!(
                "the driver is too old, being for CUDA {major}.{minor}; {INSTALL}"
            )));
        }

        // SAFETY: both functions have this type, and the library is never unloaded.
        let describer = |name: &str| unsafe { library.get::<Describe>(name) }.ok().map(|f| *f);
        let describers = ["cuGetErrorName", "cuGetErrorString"].into_iter().filter_map(describer);
        let api = Api::resolve(library).map_err(unusable)?;
        let driver = Self { api, version, describers: describers.collect() };
        // SAFETY: the flags must be zero.
        let status = unsafe { cu!(driver, cuInit(0)) };
        if status.is(CUresult::CUDA_ERROR_NO_DEVICE) {
            return Err(LoadError::Absent(NO_DEVICE.into()));
        }
        if status.is(CUresult::CUDA_ERROR_STUB_LIBRARY) {
            return Err(stub());
        }
        if !status.is_ok() {
            let cause = driver.describe(status);
            return Err(LoadError::Broken(format!("{cause}; {}", advice(status))));
        }
        Ok(driver)
    }

    /// Runs `calls` that allocate, free, load, query or wait.
    ///
    /// While any thread captures in the global mode, as PyTorch does by default, such a call fails
    /// and spoils that capture, unless its own thread has declared itself independent. The thread is
    /// the caller's, so its mode is put back afterwards.
    pub(crate) fn beside_captures<T>(&self, calls: impl FnOnce() -> T) -> T {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is valid, and the driver writes one of the modes to it.
        let mut exchange = || unsafe { cu!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) };
        // If the driver is in no state to do this, the calls will say so.
        let is_exchanged = exchange().is_ok();
        let outcome = calls();
        if is_exchanged {
            _ = exchange();
        }
        outcome
    }

    pub(crate) fn check(&self, status: Status) -> Result<()> {
        if status.is_ok() { Ok(()) } else { Err(Error::Driver(self.describe(status))) }
    }

    pub(crate) fn describe(&self, Status { function, code }: Status) -> String {
        let mut text = format!("{} failed with code {code}", function.trim_end_matches("_v2"));
        for describe in &self.describers {
            let mut words = std::ptr::null();
            // SAFETY: the pointer is valid, and a call that succeeds gives a static C string.
            unsafe {
                if describe(code, &mut words) == 0 && !words.is_null() {
                    text = format!("{text}: {}", CStr::from_ptr(words).to_string_lossy());
                }
            }
        }
        text
    }

    /// Every device. There is at least one.
    pub(crate) fn devices(&self) -> Result<Vec<CUdevice>> {
        let mut count = 0;
        // SAFETY: the pointer is valid.
        self.check(unsafe { cu!(self, cuDeviceGetCount(&mut count)) })?;
        if count == 0 {
            return Err(Error::Unavailable(NO_DEVICE.into()));
        }
        let get = |ordinal| {
            let mut device = 0;
            // SAFETY: the pointer is valid.
            self.check(unsafe { cu!(self, cuDeviceGet(&mut device, ordinal)) }).map(|()| device)
        };
        (0..count).map(get).collect()
    }
}

/// What to do about a driver that is installed, and will not start.
fn advice(status: Status) -> &'static str {
    if status.is(CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) {
        "the driver's library and its kernel module are of different versions, so restart the \
         machine if the driver was updated, and take any other libcuda off the library path"
    } else if status.is(CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) {
        "this GPU cannot use the forward-compatibility package, so take its `compat` folder off \
         the library path"
    } else if status.is(CUresult::CUDA_ERROR_SYSTEM_NOT_READY) {
        "check that the driver's services, such as nvidia-fabricmanager, are running"
    } else {
        "the driver is installed but does not start, so see what nvidia-smi says"
    }
}
