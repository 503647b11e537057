//! Products by cuBLAS.

use std::env;
use std::ffi::{c_int, c_longlong, c_void};
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::Arc;

use cudarc::cublas::sys::{self, cublasHandle_t, cublasMath_t, cublasOperation_t, cudaStream_t};
use cudarc::driver::sys::CUstream;
use streamloom_device_api::{Error, Gemm, Matrix, Result, Slice, check};

use crate::compiler::supported_by_cuda_13;
use crate::context::Context;
use crate::handle::Handle;
use crate::library::functions;
use crate::search::{MAJORS, Miss, Search, Wanted};
use crate::{CudaMemory, graph};

functions!(Api from sys {
    cublasCreate_v2(*mut cublasHandle_t);
    cublasDestroy_v2(cublasHandle_t);
    cublasSetMathMode(cublasHandle_t, cublasMath_t);
    cublasSetStream_v2(cublasHandle_t, cudaStream_t);
    cublasSetWorkspace_v2(cublasHandle_t, *mut c_void, usize);
    cublasSgemmStridedBatched(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const f32,
        *const f32, c_int, c_longlong, *const f32, c_int, c_longlong, *const f32, *mut f32, c_int,
        c_longlong, c_int,
    );
});

const CUBLAS: Wanted = Wanted {
    variable: "STREAMLOOM_CUBLAS",
    wheel: "cublas",
    file: if cfg!(windows) { "cublas64_#.dll" } else { "libcublas.so.#" },
    companion: if cfg!(windows) { "cublasLt64_#.dll" } else { "libcublasLt.so.#" },
};

/// The workspace of one call, in bytes.
pub(crate) const WORKSPACE: u64 = 4 << 20;

/// Finds a cuBLAS that runs on a driver for CUDA `driver_major` and a GPU of `capability`.
pub(crate) fn find(
    search: &Search,
    driver_major: u32,
    capability: (u32, u32),
) -> Result<Option<Api>> {
    if env::var_os(CUBLAS.variable).is_some_and(|value| value == "none") {
        return Ok(None);
    }
    let newest = if supported_by_cuda_13(capability) { driver_major } else { 12 };
    let majors: Vec<_> = MAJORS.into_iter().filter(|&major| major <= newest).collect();
    match search.find(&CUBLAS, &majors, Api::resolve) {
        Ok(api) => Ok(Some(api)),
        Err(Miss::Named(why)) => Err(Error::Unavailable(why)),
        Err(Miss::Searched(reasons)) => {
            reasons.iter().for_each(|why| tracing::warn!("passed over {why}"));
            tracing::info!("cuBLAS was not found, so products use generated kernels");
            Ok(None)
        }
    }
}

/// A cuBLAS handle. It is one stream's, and only whoever holds that stream calls it.
pub(crate) struct Blas {
    raw: cublasHandle_t,
    api: Arc<Api>,
    context: Arc<Context>,
}

// SAFETY: a handle belongs to no thread.
unsafe impl Send for Blas {}
// SAFETY: `gemm`, the only use through a shared reference, demands exclusive access.
unsafe impl Sync for Blas {}

fn check_status(function: &str, code: u32) -> Result<()> {
    let meaning = match code {
        0 => return Ok(()),
        1 => "the library could not start",
        3 => "out of memory",
        7 => "an invalid value",
        8 => "the GPU is not supported",
        13 => "a kernel could not be launched",
        15 => "not supported",
        _ => "an internal error",
    };
    Err(Error::Driver(format!("{function} failed with code {code}: {meaning}")))
}

macro_rules! cublas {
    ($api:expr, $function:ident($($argument:expr),* $(,)?)) => {
        check_status(stringify!($function), ($api.$function)($($argument),*))
    };
}

impl Blas {
    /// Creates a handle. It allocates, so this thread must not be capturing.
    pub(crate) fn new(api: &Arc<Api>, context: &Arc<Context>) -> Result<Self> {
        context.enter()?;
        let mut raw = null_mut();
        // SAFETY: the pointer is valid, and the context is current.
        unsafe { cublas!(api, cublasCreate_v2(&mut raw)) }?;
        let blas = Self { raw, api: api.clone(), context: context.clone() };
        // This mode keeps float32 products at full precision: TF32 has a mode of its own.
        // SAFETY: the handle is live.
        unsafe { cublas!(api, cublasSetMathMode(raw, cublasMath_t::CUBLAS_DEFAULT_MATH)) }?;
        Ok(blas)
    }

    /// Checks a product, and queues it on `stream`.
    ///
    /// # Safety
    ///
    /// - The conditions of `Stream::gemm` hold.
    /// - The stream's context is current, and no other thread is using this handle.
    /// - The handle and the buffers are kept alive until the product is done.
    pub(crate) unsafe fn gemm(
        &self,
        stream: &Handle<CUstream>,
        gemm: &Gemm,
        buffers: &[Slice<'_, CudaMemory>],
    ) -> Result<()> {
        let &[a, b, c, workspace] = buffers else {
            return Err(Error::Invalid(format!(
                "a product takes 4 buffers, not {}",
                buffers.len()
            )));
        };
        check::bindings("gemm", &self.context.info.limits, buffers)?;
        if workspace.size() < WORKSPACE {
            return Err(Error::Invalid(format!(
                "a product needs a workspace of {WORKSPACE} bytes"
            )));
        }
        let Gemm { batch, m, n, k, .. } = *gemm;
        let batch_stride = u64::from(m) * u64::from(n);
        let dense = Matrix { offset: 0, column_major: false, leading: n, batch_stride };
        let a = Operand::new("a", a, gemm.a, [batch, m, k])?;
        let b = Operand::new("b", b, gemm.b, [batch, k, n])?;
        let c = Operand::new("c", c, dense, [batch, m, n])?;
        let (batch, m, n, k) = (int(batch)?, int(m)?, int(n)?, int(k)?);
        let workspace = without_provenance_mut(CudaMemory::start(workspace) as usize);
        let (api, raw) = (&self.api, self.raw);
        // SAFETY: each operand lies in its buffer, and the rest is the caller's promise.
        unsafe {
            // Setting the stream resets the workspace, so it comes first.
            cublas!(api, cublasSetStream_v2(raw, stream.raw().cast()))?;
            cublas!(api, cublasSetWorkspace_v2(raw, workspace, WORKSPACE as usize))?;
            // cuBLAS is column-major, so it is asked for the transpose, `b' × a'`.
            cublas!(
                api,
                cublasSgemmStridedBatched(
                    raw,
                    b.operation,
                    a.operation,
                    n,
                    m,
                    k,
                    &1.0,
                    b.start,
                    b.leading,
                    b.stride,
                    a.start,
                    a.leading,
                    a.stride,
                    &0.0,
                    c.start,
                    c.leading,
                    c.stride,
                    batch,
                )
            )
        }
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        let _no_capture = graph::exclude_captures();
        // SAFETY: the handle is live, and is not used again.
        self.context.clean_up(|| unsafe { cublas!(self.api, cublasDestroy_v2(self.raw)) });
    }
}

fn int(size: u32) -> Result<c_int> {
    size.try_into().map_err(|_| Error::Unsupported(format!("cuBLAS cannot take a size of {size}")))
}

/// The transpose of a matrix, in cuBLAS's terms.
struct Operand {
    operation: cublasOperation_t,
    start: *mut f32,
    leading: c_int,
    stride: c_longlong,
}

impl Operand {
    fn new(
        name: &str,
        buffer: Slice<'_, CudaMemory>,
        matrix: Matrix,
        shape: [u32; 3],
    ) -> Result<Self> {
        let [batch, rows, columns] = shape.map(u128::from);
        let (lines, length, operation) = match matrix.column_major {
            false => (rows, columns, cublasOperation_t::CUBLAS_OP_N),
            true => (columns, rows, cublasOperation_t::CUBLAS_OP_T),
        };
        let (leading, stride) = (u128::from(matrix.leading), u128::from(matrix.batch_stride));
        let end =
            || u128::from(matrix.offset) + (batch - 1) * stride + (lines - 1) * leading + length;
        if shape.contains(&0) || leading < length || 4 * end() > buffer.size().into() {
            return Err(Error::Invalid(format!(
                "operand `{name}` of shape {shape:?} and layout {matrix:?} is empty, overlaps \
                 itself or does not fit in {} bytes",
                buffer.size()
            )));
        }
        Ok(Self {
            operation,
            start: without_provenance_mut((CudaMemory::start(buffer) + 4 * matrix.offset) as usize),
            leading: int(matrix.leading)?,
            stride: if batch == 1 { 0 } else { stride as c_longlong },
        })
    }
}
