//! Loads a cubin or PTX as a module.

use std::ffi::{CStr, CString};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use cudarc::driver::sys::{CUjit_option, CUmodule, CUresult};
use streamloom_device_api::{Code, Error, Kernel, Result};

use crate::context::Context;
use crate::driver::{Status, cu};
use crate::handle::Handle;
use crate::image::{check_cubin, check_entry};

/// The cubin comes first: it needs no second compilation, and a driver refuses the PTX of any
/// compiler that is newer than itself.
pub(crate) fn load(
    context: &Arc<Context>,
    kernel: &Kernel,
    cubin: Option<&[u8]>,
    ptx: Option<&str>,
) -> Result<Handle<CUmodule>> {
    let name = &kernel.name;
    let rejected = |log: String| Error::Compile { kernel: name.clone(), log };
    cubin.map_or(Ok(()), check_cubin).map_err(rejected)?;
    ptx.map_or(Ok(()), |ptx| check_entry(kernel, ptx)).map_err(rejected)?;
    let ptx = ptx.map(CString::new).transpose();
    let ptx = ptx.map_err(|_| rejected("its PTX contains a NUL character".into()))?;

    context.enter()?;
    let driver = &context.driver;
    let mut raw = null_mut();
    // SAFETY: the pointer is valid, and the image is a whole cubin.
    let load_cubin = |image: &[u8]| unsafe {
        driver.beside_captures(|| cu!(driver, cuModuleLoadData(&mut raw, image.as_ptr().cast())))
    };
    let unusable = [CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, CUresult::CUDA_ERROR_INVALID_IMAGE];
    let (status, log) = match (cubin.map(load_cubin), ptx) {
        (Some(status), _) if !unusable.into_iter().any(|it| status.is(it)) => {
            (status, String::new())
        }
        (_, Some(ptx)) => driver.beside_captures(|| load_ptx(context, &ptx, &mut raw)),
        (_, None) => {
            return Err(Error::Unsupported(format!(
                "kernel `{name}` has no cubin that {} can run, and no PTX",
                context.info.name
            )));
        }
    };
    if status.is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        let (major, minor) = driver.version;
        return Err(Error::Unavailable(match kernel.code {
            Code::Cuda(_) => format!(
                "the driver cannot load what NVRTC compiles; update the driver, or install NVRTC \
                 {major}.{minor} or older"
            ),
            _ => format!(
                "the PTX of kernel `{name}` is too new; update the driver, or build it with CUDA \
                 {major}.{minor} or older"
            ),
        }));
    }
    if status.is(CUresult::CUDA_ERROR_INVALID_PTX) || status.is(CUresult::CUDA_ERROR_INVALID_IMAGE)
    {
        return Err(rejected(format!("{}\n{log}", driver.describe(status)).trim_end().into()));
    }
    context.check(status)?;
    // SAFETY: the module is new.
    Ok(unsafe { Handle::new(context, raw, driver.api.cuModuleUnload) })
}

/// Gives the driver's compiler's messages too.
fn load_ptx(context: &Context, ptx: &CStr, module: &mut CUmodule) -> (Status, String) {
    let mut log = [0_u8; 4096];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), without_provenance_mut(log.len())];
    let image = ptx.as_ptr().cast();
    let options = options.as_mut_ptr();
    let values = values.as_mut_ptr();
    // SAFETY: the image is a C string, both lists have two entries, and the log has the size given.
    let status =
        unsafe { cu!(context.driver, cuModuleLoadDataEx(module, image, 2, options, values)) };
    (status, CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into())
}
