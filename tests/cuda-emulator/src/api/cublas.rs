//! cuBLAS, for products that sum in float32, with scalars on the host.

use super::pointers::{In, Out};
use crate::driver::{Guard, Handle, Library, Work, synchronize_context};
use crate::fault;
use crate::gemm::{Element, Format, Gemm, Matrix};
use crate::status::{Result, Status, require, valid};

const R_32F: u32 = 0;
const R_16F: u32 = 2;
const R_16BF: u32 = 14;
const COMPUTE_32F: u32 = 68;
const COMPUTE_32F_PEDANTIC: u32 = 69;
const COMPUTE_32F_FAST_16F: u32 = 74;
const COMPUTE_32F_FAST_TF32: u32 = 77;
const PEDANTIC_MATH: u32 = 2;
const TF32_MATH: u32 = 3;
const DISALLOW_REDUCED_PRECISION_REDUCTION: u32 = 16;

/// `cublasStatus_t`
fn cublas_status(result: Result) -> u32 {
    match result {
        Ok(()) => 0,
        Err(Status::NOT_INITIALIZED | Status::INVALID_CONTEXT | Status::INVALID_HANDLE) => 1,
        Err(Status::OUT_OF_MEMORY) => 3,
        Err(Status::INVALID_VALUE) => 7,
        Err(Status::NO_BINARY_FOR_GPU) => 8,
        Err(Status::NOT_SUPPORTED) => 15,
        Err(_) => 13,
    }
}

/// A matrix as the arguments give it: operation, address, leading dimension and stride.
struct MatrixArgument(u32, u64, i32, i64);

impl MatrixArgument {
    /// Checks it against the size that it has after the operation.
    fn matrix(self, element: Element, rows: i32, columns: i32) -> Result<Matrix> {
        let Self(operation, address, leading, stride) = self;
        let transposed = operation != 0;
        valid(operation <= 2 && leading >= if transposed { columns } else { rows }.max(1))?;
        Ok(Matrix { address, element, transposed, leading: leading as usize, stride })
    }
}

/// The element that a `cudaDataType` names.
fn element(data_type: u32) -> Result<Element> {
    match data_type {
        R_32F => Ok(Element::Float32),
        R_16F => Ok(Element::Float16),
        R_16BF => Ok(Element::BFloat16),
        _ => Err(fault::unsupported(format!("a cuBLAS matrix of data type {data_type}"))),
    }
}

fn product(
    driver: &mut Guard,
    handle: Handle,
    [m, n, k, batch]: [i32; 4],
    [alpha, beta]: [In<f32>; 2],
    [a, b, c]: [MatrixArgument; 3],
    [a_type, b_type, c_type]: [u32; 3],
    compute: u32,
) -> Result {
    let Library { context, stream, math_mode, workspace } = *driver.libraries.get(handle)?;
    require(driver.config.cublas_knows_gpu(), Status::NO_BINARY_FOR_GPU)?;
    let input = element(a_type)?;
    let output = element(c_type)?;
    // cuBLAS has no product of mixed factors, nor one that changes their type but to float32.
    require(b_type == a_type && [a_type, R_32F].contains(&c_type), Status::NOT_SUPPORTED)?;
    // These modes allow tensor cores, and do nothing on a GPU that lacks them.
    let capability = driver.config.capability;
    let tf32 = if capability >= 80 { Format::Tf32 } else { Format::Single };
    let factors = match (input == Element::Float32, compute) {
        (true, COMPUTE_32F) if math_mode & 15 == TF32_MATH => tf32,
        (true, COMPUTE_32F_FAST_TF32) => tf32,
        (true, COMPUTE_32F_FAST_16F) if capability >= 70 => Format::Half,
        (true, COMPUTE_32F | COMPUTE_32F_PEDANTIC | COMPUTE_32F_FAST_16F) => Format::Single,
        (false, COMPUTE_32F | COMPUTE_32F_PEDANTIC) => Format::Single,
        _ => return Err(fault::unsupported(format!("the cuBLAS compute type {compute} here"))),
    };
    // Unless it is told not to, cuBLAS may split the depth and join the parts in the output's type.
    let rounds_partial_sums = output != Element::Float32
        && compute != COMPUTE_32F_PEDANTIC
        && math_mode != PEDANTIC_MATH
        && math_mode & DISALLOW_REDUCED_PRECISION_REDUCTION == 0;
    valid(m >= 0 && n >= 0 && k >= 0 && batch >= 0)?;
    let a = a.matrix(input, m, k)?;
    let b = b.matrix(input, k, n)?;
    let c = c.matrix(output, m, n)?;
    let alpha = *alpha.get()?;
    let beta = *beta.get()?;
    let stream = driver.open(stream)?;
    let at_home = driver.bound()? == context && driver.streams.get(stream)?.context == context;
    require(at_home, Status::LAUNCH_FAILED)?;
    let [m, n, k, batch] = [m, n, k, batch].map(|size| size as usize);
    if m == 0 || n == 0 || batch == 0 {
        return Ok(());
    }
    let gemm =
        Gemm { m, n, k, batch, alpha, beta, a, b, c, factors, rounds_partial_sums, workspace };
    driver.submit(stream, Work::Gemm(gemm))
}

entry_points! {
    cublas_status;

    fn cublasCreate_v2(driver, handle: Out<Handle>) {
        let library = Library { context: driver.current()?, stream: 0, math_mode: 0, workspace: None };
        // It allocates.
        driver.forbid_during_capture()?;
        handle.set_with(|| Ok(driver.libraries.insert(library)))
    }

    fn cublasDestroy_v2(driver, handle: Handle) {
        // It is documented to wait for the whole device.
        let context = driver.libraries.remove(handle)?.context;
        synchronize_context(driver, context)
    }

    fn cublasGetVersion_v2(driver, _handle: Handle, version: Out<u32>) {
        let [major, minor, patch] = driver.config.cublas_numbers();
        version.set(major * 10_000 + minor * 100 + patch)
    }

    fn cublasGetProperty(driver, property: u32, value: Out<u32>) {
        let numbers = driver.config.cublas_numbers();
        value.set(*numbers.get(property as usize).ok_or(Status::INVALID_VALUE)?)
    }

    fn cublasSetStream_v2(driver, handle: Handle, stream: Handle) {
        let library = driver.libraries.get(handle)?;
        (library.stream, library.workspace) = (stream, None);
        Ok(())
    }

    fn cublasGetStream_v2(driver, handle: Handle, stream: Out<Handle>) {
        stream.set(driver.libraries.get(handle)?.stream)
    }

    fn cublasSetWorkspace_v2(driver, handle: Handle, address: u64, bytes: usize) {
        let library = driver.libraries.get(handle)?;
        valid(address.is_multiple_of(256))?;
        library.workspace = (address != 0 && bytes > 0).then_some((address, bytes));
        Ok(())
    }

    fn cublasSetMathMode(driver, handle: Handle, mode: u32) {
        let library = driver.libraries.get(handle)?;
        valid(mode & !DISALLOW_REDUCED_PRECISION_REDUCTION <= TF32_MATH)?;
        library.math_mode = mode;
        Ok(())
    }

    fn cublasGetMathMode(driver, handle: Handle, mode: Out<u32>) {
        mode.set(driver.libraries.get(handle)?.math_mode)
    }

    fn cublasSetPointerMode_v2(driver, handle: Handle, mode: u32) {
        driver.libraries.get(handle)?;
        if mode == 1 { Err(fault::unsupported("cuBLAS scalars on the device")) } else { valid(mode == 0) }
    }

    fn cublasSgemm_v2(
        driver, handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: In<f32>,
        a: u64, lda: i32, b: u64, ldb: i32, beta: In<f32>, c: u64, ldc: i32,
    ) {
        let matrices = [
            MatrixArgument(op_a, a, lda, 0),
            MatrixArgument(op_b, b, ldb, 0),
            MatrixArgument(0, c, ldc, 0),
        ];
        product(driver, handle, [m, n, k, 1], [alpha, beta], matrices, [R_32F; 3], COMPUTE_32F)
    }

    fn cublasSgemmStridedBatched(
        driver, handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: In<f32>,
        a: u64, lda: i32, sa: i64, b: u64, ldb: i32, sb: i64, beta: In<f32>,
        c: u64, ldc: i32, sc: i64, batch: i32,
    ) {
        let matrices = [
            MatrixArgument(op_a, a, lda, sa),
            MatrixArgument(op_b, b, ldb, sb),
            MatrixArgument(0, c, ldc, sc),
        ];
        product(driver, handle, [m, n, k, batch], [alpha, beta], matrices, [R_32F; 3], COMPUTE_32F)
    }

    fn cublasGemmEx(
        driver, handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: In<f32>,
        a: u64, ta: u32, lda: i32, b: u64, tb: u32, ldb: i32, beta: In<f32>,
        c: u64, tc: u32, ldc: i32, compute: u32, _algorithm: i32,
    ) {
        let matrices = [
            MatrixArgument(op_a, a, lda, 0),
            MatrixArgument(op_b, b, ldb, 0),
            MatrixArgument(0, c, ldc, 0),
        ];
        product(driver, handle, [m, n, k, 1], [alpha, beta], matrices, [ta, tb, tc], compute)
    }

    fn cublasGemmStridedBatchedEx(
        driver, handle: Handle, op_a: u32, op_b: u32, m: i32, n: i32, k: i32, alpha: In<f32>,
        a: u64, ta: u32, lda: i32, sa: i64, b: u64, tb: u32, ldb: i32, sb: i64, beta: In<f32>,
        c: u64, tc: u32, ldc: i32, sc: i64, batch: i32, compute: u32, _algorithm: i32,
    ) {
        let matrices = [
            MatrixArgument(op_a, a, lda, sa),
            MatrixArgument(op_b, b, ldb, sb),
            MatrixArgument(0, c, ldc, sc),
        ];
        product(driver, handle, [m, n, k, batch], [alpha, beta], matrices, [ta, tb, tc], compute)
    }
}
