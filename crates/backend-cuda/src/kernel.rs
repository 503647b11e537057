//! Loading and launching kernels.

use std::ffi::{CStr, CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUfunction, CUmodule, CUresult, CUstream};
use streamloom_device_api::check::Signature;
use streamloom_device_api::{Error, Kernel, Result, Slice};

use crate::context::{Context, call};
use crate::driver::cu;
use crate::handle::Handle;
use crate::{Compiled, CudaMemory};

/// A kernel loaded on a [`CudaDevice`](crate::CudaDevice).
#[derive(Clone, Debug)]
pub struct CudaKernel(pub(crate) Arc<Function>);

#[derive(Debug)]
pub(crate) struct Function {
    raw: CUfunction,
    module: Handle<CUmodule>,
    block: [u32; 3],
    signature: Signature,
}

// SAFETY: a function may be launched from any thread, for as long as its module is loaded.
unsafe impl Send for Function {}
// SAFETY: as for `Send`.
unsafe impl Sync for Function {}

impl CudaKernel {
    pub(crate) fn load(
        context: &Arc<Context>,
        kernel: &Kernel,
        signature: Signature,
        compiled: Compiled,
        capability: (u32, u32),
    ) -> Result<Self> {
        let text = |text: String| {
            CString::new(text)
                .map_err(|_| Error::Invalid("a kernel contains a NUL character".into()))
        };
        let (name, ptx) = (text(kernel.name.clone())?, text(compiled.ptx)?);
        context.enter()?;
        let cubin = (compiled.target.0 == capability.0).then_some(&*compiled.cubin);
        let module = load_module(context, cubin, &ptx)?;
        let mut raw = null_mut();
        // SAFETY: the pointer is valid, the module is loaded, and the name is a C string.
        unsafe { call!(context, cuModuleGetFunction(&mut raw, module.raw(), name.as_ptr())) }?;
        Ok(Self(Arc::new(Function { raw, module, block: kernel.block, signature })))
    }

    /// Checks a launch, and queues it on `stream`.
    ///
    /// # Safety
    ///
    /// - The conditions of `Stream::launch` hold.
    /// - The stream's context is current.
    /// - The kernel and the buffers are kept alive until the launch is done.
    pub(crate) unsafe fn launch(
        &self,
        stream: &Handle<CUstream>,
        grid: [u32; 3],
        buffers: &[Slice<'_, CudaMemory>],
        scalars: &[u32],
    ) -> Result<()> {
        let (function, context) = (&*self.0, stream.context());
        context.owns(function.module.context(), "the kernel")?;
        function.signature.check_launch(&context.info.limits, grid, buffers, scalars)?;
        let addresses: Vec<_> = buffers.iter().copied().map(CudaMemory::address).collect();
        let mut arguments: Vec<*mut c_void> = Vec::with_capacity(buffers.len() + scalars.len());
        arguments.extend(addresses.iter().map(|address| (&raw const *address).cast_mut().cast()));
        arguments.extend(scalars.iter().map(|scalar| (&raw const *scalar).cast_mut().cast()));
        let ([gx, gy, gz], [bx, by, bz]) = (grid, function.block);
        let (raw, stream, arguments) = (function.raw, stream.raw(), arguments.as_mut_ptr());
        // SAFETY: the arguments match the code's parameters, and the driver copies them before it
        // returns. The rest is the caller's promise.
        let launched = unsafe {
            call!(
                context,
                cuLaunchKernel(raw, gx, gy, gz, bx, by, bz, 0, stream, arguments, null_mut())
            )
        };
        launched.map_err(|error| match error {
            Error::Driver(why) => {
                Error::Driver(format!("kernel `{}`: {why}", function.signature.name()))
            }
            other => other,
        })
    }
}

/// The cubin comes first: it needs no second compilation, and a driver refuses the PTX of any
/// compiler that is newer than itself.
fn load_module(
    context: &Arc<Context>,
    cubin: Option<&[u8]>,
    ptx: &CStr,
) -> Result<Handle<CUmodule>> {
    let (driver, mut raw) = (&context.driver, null_mut());
    // SAFETY: the pointer is valid, and the image is a whole cubin or a C string.
    let mut load =
        |image: &[u8]| unsafe { cu!(driver, cuModuleLoadData(&mut raw, image.as_ptr().cast())) };
    let unusable = [CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU, CUresult::CUDA_ERROR_INVALID_IMAGE];
    let status = match cubin.map(&mut load) {
        Some(status) if !unusable.into_iter().any(|result| status.is(result)) => status,
        _ => load(ptx.to_bytes_with_nul()),
    };
    if status.is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
        let (major, minor) = driver.version;
        return Err(Error::Unavailable(format!(
            "the driver cannot load what NVRTC compiles; update the driver, or install NVRTC \
             {major}.{minor} or older"
        )));
    }
    context.check(status)?;
    // SAFETY: the module is new.
    Ok(unsafe { Handle::new(context, raw, driver.api.cuModuleUnload) })
}
