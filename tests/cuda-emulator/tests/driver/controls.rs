//! What tests can ask of the emulator.

use streamloom_cuda_emulator::{ILLEGAL_ADDRESS, Live, OUT_OF_MEMORY, UNKNOWN};

use crate::Case;
use crate::cuda::*;
use crate::graphs::end;

pub fn cases() -> Vec<Case> {
    vec![
        case!(live_handles_and_calls),
        case!(planned_failures),
        case!(taken_faults_do_not_fail_the_process),
        case!(no_devices).with(&[("CUDA_EMULATOR_DEVICES", "0")]),
        case!(little_memory).with(&[("CUDA_EMULATOR_MEMORY", "1000")]),
        case!(more_than_can_be_pinned).with(&[("CUDA_EMULATOR_MEMORY", "1000")]),
        case!(a_broken_driver).with(&[("CUDA_EMULATOR_INIT_ERROR", "803")]),
        case!(frees_that_wait).with(&[("CUDA_EMULATOR_FREES_WAIT", "1")]),
    ]
}

fn live_handles_and_calls() {
    let [stream] = start();
    let data = allocate(100);
    let pinned = make!(cuMemHostAlloc(30, 0));
    let event = record(stream);
    let emulator = emulator();
    let counts = Live {
        contexts: 1,
        streams: 1,
        events: 1,
        device_allocations: 1,
        host_allocations: 1,
        ..Live::default()
    };
    assert_eq!(emulator.live(), Live { device_bytes: 100, host_bytes: 30, ..counts });

    let before = emulator.calls();
    ok!(cuMemFree_v2(data));
    ok!(cuMemFreeHost(pinned));
    ok!(cuEventDestroy_v2(event));
    ok!(cuStreamDestroy_v2(stream));
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    let calls = emulator.calls().since(&before);
    assert_eq!(
        [calls.total(), calls.of("cuMemFree"), calls.of("cuMemFree_v2"), calls.of("cuInit")],
        [5, 1, 1, 0]
    );
    assert_eq!(emulator.live(), Live::default());
}

fn planned_failures() {
    let [stream] = start();
    let emulator = emulator();
    emulator.fail_call(2, OUT_OF_MEMORY);
    let data = allocate(4);
    assert_eq!(emulator.failed_call(), None);
    assert_eq!(status!(cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_OUT_OF_MEMORY);
    assert_eq!(emulator.failed_call().as_deref(), Some("cuMemAlloc"));

    emulator.fail_function("cuMemFree", 1, UNKNOWN);
    assert_eq!(synchronize(stream), CUDA_SUCCESS);
    assert_eq!(status!(cuMemFree_v2(data)), CUDA_ERROR_UNKNOWN);
    assert_eq!(emulator.live().device_allocations, 0);

    emulator.fail_function("cuStreamEndCapture", 1, UNKNOWN);
    ok!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_eq!((end(stream), emulator.live().graphs), (Err(CUDA_ERROR_UNKNOWN), 0));

    emulator.fail_call(1, UNKNOWN);
    emulator.cancel_failure();
    assert_eq!(synchronize(stream), CUDA_SUCCESS);
    emulator.fail_call(1, ILLEGAL_ADDRESS);
    assert_eq!([synchronize(stream), synchronize(stream)], [CUDA_ERROR_ILLEGAL_ADDRESS; 2]);
}

fn taken_faults_do_not_fail_the_process() {
    let [stream] = start();
    launch("fill", 1, stream, &[0, 1]);
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    let faults = emulator().take_faults();
    assert!(
        matches!(&faults[..], [fault] if fault.starts_with("out of bounds") && fault.ends_with("`fill`"))
    );
}

fn no_devices() {
    assert_eq!(status!(cuInit(0)), CUDA_ERROR_NO_DEVICE);
}

fn little_memory() {
    open(0);
    allocate(600);
    let mut free = 0;
    let mut total = 0;
    ok!(cuMemGetInfo_v2(&mut free, &mut total));
    assert_eq!((free, total), (400, 1000));
    assert_eq!(status!(cuMemAlloc_v2(&mut 0, 401)), CUDA_ERROR_OUT_OF_MEMORY);
    open(1);
    allocate(1000);
}

fn more_than_can_be_pinned() {
    open(0);
    let pin = |bytes| status!(cuMemHostAlloc(&mut std::ptr::null_mut(), bytes, 0));
    let expected = [CUDA_ERROR_INVALID_VALUE, CUDA_SUCCESS, CUDA_ERROR_OUT_OF_MEMORY];
    assert_eq!([1001, 600, 600].map(pin), expected);
}

fn a_broken_driver() {
    assert_eq!(status!(cuInit(0)), CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
    assert_eq!(status!(cuDeviceGetCount(&mut 0)), CUDA_ERROR_NOT_INITIALIZED);
}

fn frees_that_wait() {
    let [stream] = start();
    let unrelated = allocate(4);
    callback(stream, || std::thread::sleep(std::time::Duration::from_millis(20)));
    ok!(cuMemFree_v2(unrelated));
    ok!(cuStreamQuery(stream));
}
