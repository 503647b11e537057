//! cuBLAS.

use cudarc::cublas::sys::cublasComputeType_t::{self, *};
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N as N, CUBLAS_OP_T as T};
use cudarc::cublas::sys::cublasStatus_t::*;
use cudarc::cublas::sys::cudaDataType_t::{self, CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F};
use cudarc::cublas::sys::{
    cublasCreate_v2, cublasDestroy_v2, cublasGemmAlgo_t, cublasGemmEx, cublasGemmStridedBatchedEx,
    cublasHandle_t, cublasMath_t, cublasSetMathMode, cublasSetStream_v2, cublasSetWorkspace_v2,
    cublasSgemm_v2, cublasSgemmStridedBatched, cublasStatus_t,
};
use half::{bf16, f16};

use crate::Case;
use crate::cuda::*;
use crate::graphs::{capture, end, instantiate};

pub fn cases() -> Vec<Case> {
    vec![
        case!(products),
        case!(argument_checks),
        case!(tensor_cores_round_their_factors),
        case!(tf32_needs_a_gpu_that_has_it).with(&[("CUDA_EMULATOR_COMPUTE_CAPABILITY", "75")]),
        case!(a_gpu_newer_than_the_library).with(&[
            ("CUDA_EMULATOR_COMPUTE_CAPABILITY", "120"),
            ("CUDA_EMULATOR_CUBLAS_VERSION", "12060"),
        ]),
        case!(products_of_16_bit_matrices),
        case!(partial_sums_round_unless_forbidden),
        case!(mixed_types_are_refused),
        case!(capture_and_destroy),
        case!(matrix_out_of_bounds).reports("out of bounds"),
        case!(one_workspace_on_two_streams).reports("unordered access"),
    ]
}

fn handle(stream: CUstream) -> cublasHandle_t {
    let handle = make!(cublasCreate_v2());
    ok!(cublasSetStream_v2(handle, stream.cast()));
    handle
}

/// Queues `c = a * a` for square matrices.
fn square(handle: cublasHandle_t, size: i32, a: u64, c: u64) {
    ok!(cublasSgemm_v2(
        handle, N, N, size, size, size, &1.0, a as _, size, a as _, size, &0.0, c as _, size
    ));
}

fn products() {
    let [stream] = start();
    let handle = handle(stream);
    let mut random = fastrand::Rng::with_seed(7);
    let [a, b, c] = [(); 3].map(|()| Vec::from_iter((0..100).map(|_| f32::from(random.i8(-9..9)))));
    for (op_a, op_b) in [(N, N), (N, T), (T, N), (T, T)] {
        let on_a = upload(&a);
        let on_b = upload(&b);
        let on_c = upload(&c);
        ok!(cublasSgemmStridedBatched(
            handle, op_a, op_b, 3, 4, 5, &2.0, on_a as _, 6, 40, on_b as _, 7, 0, &-1.0, on_c as _,
            4, 20, 2
        ));
        let mut expected = c.clone();
        for (batch, i, j) in (0..24).map(|index| (index / 12, index % 3, index / 3 % 4)) {
            let left = |k| a[40 * batch + if op_a == N { i + 6 * k } else { k + 6 * i }];
            let right = |k| b[if op_b == N { k + 7 * j } else { j + 7 * k }];
            let cell = &mut expected[20 * batch + i + 4 * j];
            *cell = 2.0 * (0..5).map(|k| left(k) * right(k)).sum::<f32>() - *cell;
        }
        assert_eq!(download::<f32>(stream, on_c, 100), expected);
    }
}

fn argument_checks() {
    let [stream] = start();
    let data = allocate(1024);
    let handle = handle(stream);
    for (op_a, m, lda, ldb, ldc) in
        [(N, -1, 4, 4, 4), (N, 2, 1, 4, 2), (T, 2, 2, 4, 2), (N, 2, 2, 3, 2), (N, 2, 2, 4, 1)]
    {
        let a = data as *const f32;
        let c = data as *mut f32;
        let result =
            status!(cublasSgemm_v2(handle, op_a, N, m, 3, 4, &1.0, a, lda, a, ldb, &0.0, c, ldc));
        assert_eq!(result, CUBLAS_STATUS_INVALID_VALUE);
    }
    assert_eq!(
        status!(cublasSetWorkspace_v2(handle, (data + 16) as _, 256)),
        CUBLAS_STATUS_INVALID_VALUE
    );
    assert_eq!(status!(cublasDestroy_v2(std::ptr::null_mut())), CUBLAS_STATUS_NOT_INITIALIZED);
}

/// `x × 1`, by a handle whose own mode is TF32.
fn times_one(compute: cublasComputeType_t, x: f32) -> f32 {
    let [stream] = start();
    let a = upload(&[x]);
    let b = upload(&[1f32]);
    let c = allocate(4);
    let handle = handle(stream);
    ok!(cublasSetMathMode(handle, cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH));
    let float = CUDA_R_32F;
    let algorithm = cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT;
    let [one, zero] = [&1f32, &0f32].map(|it| std::ptr::from_ref(it).cast());
    ok!(cublasGemmEx(
        handle, N, N, 1, 1, 1, one, a as _, float, 1, b as _, float, 1, zero, c as _, float, 1,
        compute, algorithm
    ));
    download(stream, c, 1)[0]
}

fn tensor_cores_round_their_factors() {
    let unit = 1.0 / 1024.0;
    let values = [1.0001, 1.0 + unit / 2.0, 1.0 + unit * 1.5, 131_073.0];
    let rounded = |last| [1.0, 1.0, 1.0 + unit * 2.0, last];
    for (compute, expected) in [
        (CUBLAS_COMPUTE_32F_PEDANTIC, values),
        (CUBLAS_COMPUTE_32F, rounded(131_072.0)),
        (CUBLAS_COMPUTE_32F_FAST_TF32, rounded(131_072.0)),
        (CUBLAS_COMPUTE_32F_FAST_16F, rounded(f32::INFINITY)),
    ] {
        assert_eq!(values.map(|x| times_one(compute, x)), expected);
    }
}

fn tf32_needs_a_gpu_that_has_it() {
    assert_eq!(times_one(CUBLAS_COMPUTE_32F_FAST_TF32, 1.0001), 1.0001);
    assert_eq!(times_one(CUBLAS_COMPUTE_32F_FAST_16F, 1.0001), 1.0);
}

fn encode(data_type: cudaDataType_t, values: &[f32]) -> Vec<u8> {
    let bytes = |&x: &f32| match data_type {
        CUDA_R_16F => f16::from_f32(x).to_le_bytes().to_vec(),
        CUDA_R_16BF => bf16::from_f32(x).to_le_bytes().to_vec(),
        _ => x.to_le_bytes().to_vec(),
    };
    values.iter().flat_map(bytes).collect()
}

/// The bytes of `a * b + c` for a batch of two, each with 2 rows, a depth of 4 and 1 column. Each
/// of `a`'s rows is stored whole, and the batch shares `b`.
fn typed_product(
    types: [cudaDataType_t; 3],
    mode: cublasMath_t,
    matrices: [&[f32]; 3],
) -> Result<Vec<u8>, cublasStatus_t> {
    let [stream] = start();
    let handle = handle(stream);
    ok!(cublasSetMathMode(handle, mode));
    let bytes = [0, 1, 2].map(|index| encode(types[index], matrices[index]));
    let [a, b, c] = bytes.each_ref().map(|bytes| upload(bytes));
    let one = std::ptr::from_ref(&1f32).cast();
    let status = status!(cublasGemmStridedBatchedEx(
        handle,
        T,
        N,
        2,
        1,
        4,
        one,
        a as _,
        types[0],
        4,
        8,
        b as _,
        types[1],
        4,
        0,
        one,
        c as _,
        types[2],
        2,
        2,
        2,
        CUBLAS_COMPUTE_32F,
        cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT
    ));
    match status {
        CUBLAS_STATUS_SUCCESS => Ok(download(stream, c, bytes[2].len())),
        error => Err(error),
    }
}

const FULL_SUMS: cublasMath_t = cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;

fn products_of_16_bit_matrices() {
    let a = Vec::from_iter((0..16u8).map(f32::from));
    for input in [CUDA_R_16F, CUDA_R_16BF] {
        for output in [input, CUDA_R_32F] {
            let matrices = [&a[..], &[1.0, -2.0, 3.0, 4.0], &[1.0, 2.0, 3.0, 4.0]];
            let expected = encode(output, &[17.0, 42.0, 67.0, 92.0]);
            assert_eq!(typed_product([input, input, output], FULL_SUMS, matrices), Ok(expected));
        }
    }
}

fn partial_sums_round_unless_forbidden() {
    // Neither format can hold 4097, the sum of the first half.
    let matrices = [&[4096.0, 1.0, -4096.0, 0.0].repeat(4)[..], &[1.0; 4], &[0.0; 4]];
    let default = cublasMath_t::CUBLAS_DEFAULT_MATH;
    for input in [CUDA_R_16F, CUDA_R_16BF] {
        for (output, mode, sum) in
            [(input, default, 0.0), (input, FULL_SUMS, 1.0), (CUDA_R_32F, default, 1.0)]
        {
            assert_eq!(
                typed_product([input, input, output], mode, matrices),
                Ok(encode(output, &[sum; 4]))
            );
        }
    }
}

fn mixed_types_are_refused() {
    for types in [
        [CUDA_R_16F, CUDA_R_32F, CUDA_R_32F],
        [CUDA_R_16F, CUDA_R_16F, CUDA_R_16BF],
        [CUDA_R_32F, CUDA_R_32F, CUDA_R_16F],
    ] {
        assert_eq!(
            typed_product(types, FULL_SUMS, [&[0.0; 16]; 3]),
            Err(CUBLAS_STATUS_NOT_SUPPORTED)
        );
    }
}

fn capture_and_destroy() {
    let [stream] = start();
    let a = upload(&[3f32]);
    let c = upload(&[0f32]);
    let handle = handle(stream);
    let executable = instantiate(capture(stream, || square(handle, 1, a, c)));
    assert_eq!(download::<f32>(stream, c, 1), [0.0]);
    ok!(cuGraphLaunch(executable, stream));
    assert_eq!(download::<f32>(stream, c, 1), [9.0]);

    // Destroying a handle waits for the device, which no capture survives.
    ok!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED));
    assert_eq!(status!(cublasDestroy_v2(handle)), CUBLAS_STATUS_EXECUTION_FAILED);
    assert_eq!(end(stream), Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
}

fn matrix_out_of_bounds() {
    let [stream] = start();
    square(handle(stream), 2, upload(&[1f32; 4]), allocate(12));
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn one_workspace_on_two_streams() {
    let streams = start::<2>();
    let a = upload(&[1f32]);
    let workspace = allocate(1024);
    for stream in streams {
        let handle = handle(stream);
        ok!(cublasSetWorkspace_v2(handle, workspace as _, 1024));
        square(handle, 1, a, allocate(4));
    }
    assert_eq!(status!(cuCtxSynchronize()), CUDA_ERROR_LAUNCH_FAILED);
}

fn a_gpu_newer_than_the_library() {
    let [stream] = start();
    let handle = handle(stream);
    let a = upload(&[1f32]) as _;
    let c = allocate(4) as _;
    let status = status!(cublasSgemm_v2(handle, N, N, 1, 1, 1, &1.0, a, 1, a, 1, &0.0, c, 1));
    assert_eq!(status, CUBLAS_STATUS_ARCH_MISMATCH);
}
