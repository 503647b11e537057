//! Products by cuBLAS.

use std::env;
use std::ffi::{c_int, c_longlong, c_void};
use std::ptr::{from_ref, null_mut, without_provenance_mut};
use std::sync::{Arc, Once};

use cudarc::cublas::sys::{
    self, cublasComputeType_t, cublasGemmAlgo_t, cublasHandle_t, cublasMath_t, cublasOperation_t,
    cudaDataType, cudaStream_t, libraryPropertyType,
};
use cudarc::driver::sys::CUstream;
use streamloom_device_api::{DType, Error, Gemm, Limits, Matrix, Precision, Result, Slice, check};

use crate::compiler::supported_by_cuda_13;
use crate::context::Context;
use crate::handle::Handle;
use crate::library::functions;
use crate::search::{MAJORS, Miss, Search, Wanted};
use crate::{CudaMemory, graph, info};

functions!(Api from sys {
    cublasGetProperty(libraryPropertyType, *mut c_int);
    cublasCreate_v2(*mut cublasHandle_t);
    cublasDestroy_v2(cublasHandle_t);
    cublasSetMathMode(cublasHandle_t, cublasMath_t);
    cublasSetStream_v2(cublasHandle_t, cudaStream_t);
    cublasSetWorkspace_v2(cublasHandle_t, *mut c_void, usize);
    cublasGemmStridedBatchedEx(
        cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int, *const c_void,
        *const c_void, cudaDataType, c_int, c_longlong, *const c_void, cudaDataType, c_int,
        c_longlong, *const c_void, *mut c_void, cudaDataType, c_int, c_longlong, c_int,
        cublasComputeType_t, cublasGemmAlgo_t,
    );
});

const CUBLAS: Wanted = Wanted {
    variable: "STREAMLOOM_CUBLAS",
    wheel: "cublas",
    file: if cfg!(windows) { "cublas64_#.dll" } else { "libcublas.so.#" },
    companion: if cfg!(windows) { "cublasLt64_#.dll" } else { "libcublasLt.so.#" },
};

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
    let accept = |library| {
        let api = Api::resolve(library)?;
        let found = version(&api).map_err(|error| error.to_string())?;
        let needed = oldest_version(capability);
        if found < needed {
            return Err(format!(
                "cuBLAS {}.{} is too old for this GPU, which needs {}.{} or later",
                found.0, found.1, needed.0, needed.1
            ));
        }
        Ok(api)
    };
    match search.find(&CUBLAS, &majors, accept) {
        Ok(api) => Ok(Some(api)),
        Err(Miss::Named(why)) => Err(Error::Unavailable(why)),
        Err(Miss::Searched(reasons)) => {
            // The search is made for every GPU that is listed or opened.
            static SAID: Once = Once::new();
            if !reasons.is_empty() {
                SAID.call_once(|| tracing::warn!("passed over {}", reasons.join("; ")));
            }
            tracing::info!("cuBLAS was not found, so products use generated kernels");
            Ok(None)
        }
    }
}

/// The library's major and minor version.
fn version(api: &Api) -> Result<(c_int, c_int)> {
    let property = |which| {
        let mut value = 0;
        // SAFETY: the pointer is valid, and this call needs no handle or context.
        let code = unsafe { (api.cublasGetProperty)(which, &mut value) };
        check_status("cublasGetProperty", code).map(|()| value)
    };
    let major = property(libraryPropertyType::MAJOR_VERSION)?;
    Ok((major, property(libraryPropertyType::MINOR_VERSION)?))
}

/// The first cuBLAS that has kernels for GPUs of `capability`.
fn oldest_version(capability: (u32, u32)) -> (c_int, c_int) {
    match capability.0 {
        ..=9 => (12, 0),
        10 | 12 => (12, 8),
        _ => (13, 0),
    }
}

/// The workspace that cuBLAS's manual advises. With less, it passes over some of its kernels.
pub(crate) fn workspace_bytes(capability: (u32, u32)) -> u64 {
    if capability.0 >= 9 { 32 << 20 } else { 4 << 20 }
}

/// The precisions in which cuBLAS uses the tensor cores of a GPU of `capability`. It accepts the others
/// too, and silently computes in float32.
pub(crate) fn precisions(capability: (u32, u32)) -> &'static [Precision] {
    match capability.0 {
        8.. if !info::forbids_tf32() => &[Precision::Tf32, Precision::Float16],
        7.. => &[Precision::Float16],
        _ => &[],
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
        context.driver.beside_captures(|| unsafe { cublas!(api, cublasCreate_v2(&mut raw)) })?;
        let blas = Self { raw, api: api.clone(), context: context.clone() };
        // In this mode, only a call's own compute type lets it lose precision. By default, the parts of
        // a split sum could be added in a 16-bit result's type.
        let mode = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the handle is live.
        unsafe { cublas!(api, cublasSetMathMode(raw, mode)) }?;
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
        let room = self.context.info.limits.gemm_workspace.unwrap_or(0);
        if workspace.size() < room {
            return Err(Error::Invalid(format!("a product needs a workspace of {room} bytes")));
        }
        let types = Types::of(gemm, &self.context.info.limits)?;
        let Gemm { batch, m, n, k, .. } = *gemm;
        let batch_stride = u64::from(m) * u64::from(n);
        let dense = Matrix { offset: 0, column_major: false, leading: n, batch_stride };
        let a = BlasMatrix::new("a", a, gemm.a, gemm.factors, [batch, m, k])?;
        let b = BlasMatrix::new("b", b, gemm.b, gemm.factors, [batch, k, n])?;
        let c = BlasMatrix::new("c", c, dense, gemm.result, [batch, m, n])?;
        let batch = int(batch)?;
        let m = int(m)?;
        let n = int(n)?;
        let k = int(k)?;
        let workspace = without_provenance_mut(CudaMemory::start(workspace) as usize);
        let api = &self.api;
        let raw = self.raw;
        // Every compute type here takes `alpha` and `beta` as float32.
        let [one, zero] = [&1f32, &0f32].map(|scalar| from_ref(scalar).cast());
        // SAFETY: each operand lies in its buffer, and the rest is the caller's promise.
        unsafe {
            // Setting the stream resets the workspace, so it comes first.
            cublas!(api, cublasSetStream_v2(raw, stream.raw().cast()))?;
            cublas!(api, cublasSetWorkspace_v2(raw, workspace, room as usize))?;
            // cuBLAS is column-major, so it is asked for the transpose, `b' × a'`.
            cublas!(
                api,
                cublasGemmStridedBatchedEx(
                    raw,
                    b.operation,
                    a.operation,
                    n,
                    m,
                    k,
                    one,
                    b.start,
                    types.factors,
                    b.leading,
                    b.stride,
                    a.start,
                    types.factors,
                    a.leading,
                    a.stride,
                    zero,
                    c.start,
                    types.result,
                    c.leading,
                    c.stride,
                    batch,
                    types.compute,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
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

/// The types of a product, in cuBLAS's terms.
struct Types {
    factors: cudaDataType,
    result: cudaDataType,
    compute: cublasComputeType_t,
}

impl Types {
    fn of(gemm: &Gemm, limits: &Limits) -> Result<Self> {
        let offers = |precision| limits.gemm_precisions.contains(&precision);
        let has_bfloat16 = limits.matrix_shapes.iter().any(|shape| shape.factors == DType::BF16);
        let factors = match gemm.factors {
            DType::F32 => cudaDataType::CUDA_R_32F,
            DType::F16 if offers(Precision::Float16) => cudaDataType::CUDA_R_16F,
            DType::BF16 if has_bfloat16 => cudaDataType::CUDA_R_16BF,
            other => {
                return Err(Error::Unsupported(format!(
                    "cuBLAS cannot multiply {other} on this GPU"
                )));
            }
        };
        let result = match gemm.result {
            DType::F32 => cudaDataType::CUDA_R_32F,
            same if same == gemm.factors => factors,
            other => {
                return Err(Error::Invalid(format!(
                    "a product of {} cannot give {other}",
                    gemm.factors
                )));
            }
        };
        // A precision says how float32 is rounded, and 16-bit factors are taken as they are.
        let precision = if gemm.factors.is_half() { Precision::Float32 } else { gemm.precision };
        let compute = match precision {
            Precision::Float32 => cublasComputeType_t::CUBLAS_COMPUTE_32F,
            Precision::Tf32 if offers(precision) => {
                cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32
            }
            Precision::Float16 if offers(precision) => {
                cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_16F
            }
            _ => {
                return Err(Error::Unsupported(format!(
                    "this GPU cannot multiply in {precision:?}"
                )));
            }
        };
        Ok(Self { factors, result, compute })
    }
}

/// The transpose of a matrix, in cuBLAS's terms.
struct BlasMatrix {
    operation: cublasOperation_t,
    start: *mut c_void,
    leading: c_int,
    stride: c_longlong,
}

impl BlasMatrix {
    fn new(
        name: &str,
        buffer: Slice<'_, CudaMemory>,
        matrix: Matrix,
        dtype: DType,
        shape: [u32; 3],
    ) -> Result<Self> {
        let size = dtype.size() as u64;
        let [batch, rows, columns] = shape.map(u128::from);
        let (lines, length, operation) = match matrix.column_major {
            false => (rows, columns, cublasOperation_t::CUBLAS_OP_N),
            true => (columns, rows, cublasOperation_t::CUBLAS_OP_T),
        };
        let leading = u128::from(matrix.leading);
        let stride = u128::from(matrix.batch_stride);
        let end =
            || u128::from(matrix.offset) + (batch - 1) * stride + (lines - 1) * leading + length;
        if shape.contains(&0) || leading < length || u128::from(size) * end() > buffer.size().into()
        {
            return Err(Error::Invalid(format!(
                "operand `{name}` of shape {shape:?} and layout {matrix:?} is empty, overlaps \
                 itself or does not fit in {} bytes",
                buffer.size()
            )));
        }
        Ok(Self {
            operation,
            start: without_provenance_mut(
                (CudaMemory::start(buffer) + size * matrix.offset) as usize,
            ),
            leading: int(matrix.leading)?,
            stride: if batch == 1 { 0 } else { stride as c_longlong },
        })
    }
}
