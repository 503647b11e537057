//! Contexts, streams, events, copies and limits.

use std::collections::BTreeSet;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_thread_has_its_own_context),
        case!(handles_belong_to_one_context),
        case!(the_last_release_destroys_a_context),
        case!(launch_limits),
        case!(copies_and_memsets_check_their_ranges),
        case!(pinned_copies_are_late_and_pageable_ones_staged),
        case!(peer_copies),
        case!(events),
        case!(the_legacy_stream_orders_blocking_streams),
        case!(seeds_give_different_legal_orders),
        case!(a_trap_ruins_the_context),
        case!(cudarc_runs_unchanged),
        case!(private_tables_are_refused_without_a_fault),
        case!(what_is_lacking_is_an_error).reports("not emulated: cuMemAllocManaged"),
    ]
}

fn each_thread_has_its_own_context() {
    assert_eq!(status!(cuDeviceGetCount(&mut 0)), CUDA_ERROR_NOT_INITIALIZED);
    let first = open(0);
    let second = open(1);
    let elsewhere = std::thread::spawn(|| status!(cuMemAlloc_v2(&mut 0, 4)));
    assert_eq!(elsewhere.join().unwrap(), CUDA_ERROR_INVALID_CONTEXT);
    ok!(cuCtxPushCurrent_v2(first));
    assert_eq!(0, make!(cuCtxGetDevice()));
    assert_eq!([first, second], [make!(cuCtxPopCurrent_v2()), make!(cuCtxGetCurrent())]);
}

fn private_tables_are_refused_without_a_fault() {
    let mut table = std::ptr::dangling();
    let id = CUuuid { bytes: [1; 16] };
    assert_eq!(status!(cuGetExportTable(&mut table, &id)), CUDA_ERROR_NOT_SUPPORTED);
    assert!(table.is_null());
}

fn handles_belong_to_one_context() {
    let [home] = start();
    let fill = kernel("faults", "fill");
    let out = allocate(4);
    let event = record(home);
    open(1);
    let away = stream();
    for stream in [home, away] {
        assert_eq!(try_launch(fill, [1, 1], 1, 0, stream, &[out, 1]), CUDA_ERROR_INVALID_HANDLE);
    }
    assert_eq!(status!(cuEventRecord(event, away)), CUDA_ERROR_INVALID_HANDLE);
    ok!(cuStreamWaitEvent(away, event, 0));
}

fn the_last_release_destroys_a_context() {
    let [stream] = start();
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    assert_eq!(status!(cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_eq!(status!(cuDevicePrimaryCtxRelease_v2(0)), CUDA_ERROR_INVALID_CONTEXT);
    open(0);
    assert_eq!(synchronize(stream), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_eq!(emulator().live().streams, 1);
}

fn launch_limits() {
    let [stream] = start();
    let out = allocate(4096);
    let [fill, bounded] = ["fill", "bounded"].map(|name| kernel("faults", name));
    for (function, grid, threads, shared, expected) in [
        (fill, [1, 1], 1024, 48 << 10, CUDA_SUCCESS),
        (fill, [1, 1], 1025, 0, CUDA_ERROR_INVALID_VALUE),
        (fill, [1, 1], 0, 0, CUDA_ERROR_INVALID_VALUE),
        (fill, [0, 1], 1, 0, CUDA_ERROR_INVALID_VALUE),
        (fill, [1, 65_536], 1, 0, CUDA_ERROR_INVALID_VALUE),
        (fill, [1 << 31, 1], 1, 0, CUDA_ERROR_INVALID_VALUE),
        (fill, [1, 1], 1, (48 << 10) + 1, CUDA_ERROR_INVALID_VALUE),
        (bounded, [1, 1], 64, 0, CUDA_SUCCESS),
        (bounded, [1, 1], 65, 0, CUDA_ERROR_INVALID_VALUE),
    ] {
        assert_eq!(try_launch(function, grid, threads, shared, stream, &[out, 1]), expected);
    }
    let opt_in = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    assert_eq!(status!(cuFuncSetAttribute(fill, opt_in, 228 << 10)), CUDA_ERROR_INVALID_VALUE);
    ok!(cuFuncSetAttribute(fill, opt_in, 64 << 10));
    assert_eq!(try_launch(fill, [1, 1], 1, 64 << 10, stream, &[out, 1]), CUDA_SUCCESS);
    assert_eq!(synchronize(stream), CUDA_SUCCESS);
}

fn copies_and_memsets_check_their_ranges() {
    let [stream] = start();
    let a = allocate(16);
    let b = allocate(8);
    for refused in [
        status!(cuMemAlloc_v2(&mut 0, 0)),
        status!(cuMemFree_v2(a + 4)),
        status!(cuMemcpyDtoDAsync_v2(b, a, 12, stream)),
        status!(cuMemcpyHtoDAsync_v2(b, a as *const _, 4, stream)),
        status!(cuMemsetD32Async(a + 2, 0, 1, stream)),
        status!(cuMemsetD32Async(a, 0, 5, stream)),
    ] {
        assert_eq!(refused, CUDA_ERROR_INVALID_VALUE);
    }
    ok!(cuMemsetD32Async(a, 0x0403_0201, 4, stream));
    ok!(cuMemsetD8Async(a + 1, 9, 2, stream));
    ok!(cuMemcpyAsync(b, a, 8, stream));
    assert_eq!(download::<u8>(stream, b, 8), [1, 9, 9, 4, 1, 2, 3, 4]);
}

fn pinned_copies_are_late_and_pageable_ones_staged() {
    let [stream] = start();
    let out = allocate(8);
    let pinned: *mut _ = make!(cuMemHostAlloc(4, 0));
    let mut pageable: u32 = 0;
    let set = |places: [*mut u32; 2], value| {
        // SAFETY: both are live words, and the gate holds back the copy that reads one.
        places.into_iter().for_each(|place| unsafe { place.write(value) });
    };
    let places = [pinned.cast(), &raw mut pageable];
    let gate = gate(stream);
    set(places, 1);
    ok!(cuMemcpyHtoDAsync_v2(out, pinned, 4, stream));
    ok!(cuMemcpyHtoDAsync_v2(out + 4, places[1].cast(), 4, stream));
    set(places, 2);
    drop(gate);
    assert_eq!(download::<u32>(stream, out, 2), [2, 1]);
}

fn peer_copies() {
    let first = open(0);
    let from = upload(&[5u32, 6]);
    let second = open(1);
    let to = allocate(8);
    let stream = stream();
    assert_eq!(
        status!(cuMemcpyPeerAsync(to, first, from, second, 8, stream)),
        CUDA_ERROR_INVALID_VALUE
    );
    ok!(cuMemcpyPeerAsync(to, second, from, first, 8, stream));
    assert_eq!(download::<u32>(stream, to, 2), [5, 6]);
}

fn events() {
    let [slow, waiter, idle] = start();
    let untimed = make!(cuEventCreate(2));
    let begin = record(slow);
    ok!(cuEventQuery(untimed));
    let gate = gate(slow);
    let end = record(slow);
    assert_eq!(status!(cuEventQuery(end)), CUDA_ERROR_NOT_READY);
    assert_eq!(status!(cuEventElapsedTime(&mut 0.0, begin, end)), CUDA_ERROR_NOT_READY);

    // A wait keeps the record that was the latest when it was queued.
    ok!(cuEventRecord(untimed, slow));
    ok!(cuStreamWaitEvent(waiter, untimed, 0));
    ok!(cuEventRecord(untimed, idle));
    ok!(cuEventSynchronize(untimed));
    assert_eq!(status!(cuStreamQuery(waiter)), CUDA_ERROR_NOT_READY);
    drop(gate);
    assert_eq!(synchronize(waiter), CUDA_SUCCESS);
    let elapsed: f32 = make!(cuEventElapsedTime(begin, end));
    assert!(elapsed > 0.0);
    assert_eq!(status!(cuEventElapsedTime(&mut 0.0, begin, untimed)), CUDA_ERROR_INVALID_HANDLE);
}

fn the_legacy_stream_orders_blocking_streams() {
    let [free] = start();
    let blocking = make!(cuStreamCreate(0));
    let data = allocate(4);
    let gate = gate(null_mut());
    launch("fill", 1, null_mut(), &[data, 1]);
    launch("increment", 1, blocking, &[data, data]);
    record(free);
    assert_eq!(synchronize(free), CUDA_SUCCESS);
    assert_eq!(status!(cuStreamQuery(blocking)), CUDA_ERROR_NOT_READY);
    drop(gate);
    assert_eq!(download::<u32>(null_mut(), data, 1), [2]);
}

fn seeds_give_different_legal_orders() {
    let [a, b] = start();
    let mut orders = BTreeSet::new();
    for seed in 0..20 {
        emulator().set_seed(seed);
        let log = Arc::new(Mutex::new(String::new()));
        let gate = gate(a);
        order(a, b);
        for (stream, letter) in [(a, 'a'), (a, 'b'), (b, 'X'), (b, 'Y')] {
            let log = log.clone();
            callback(stream, move || log.lock().unwrap().push(letter));
        }
        order(b, a);
        drop(gate);
        assert_eq!(synchronize(a), CUDA_SUCCESS);
        let log = log.lock().unwrap().clone();
        assert_eq!(
            [log.replace(char::is_uppercase, ""), log.replace(char::is_lowercase, "")],
            ["ab", "XY"]
        );
        orders.insert(log);
    }
    assert!(orders.len() > 1, "{orders:?}");
}

fn a_trap_ruins_the_context() {
    let [stream] = start();
    let gate = gate(stream);
    launch("trap", 1, stream, &[]);
    callback(stream, || panic!("a ruined context calls no host function"));
    drop(gate);
    assert_eq!(synchronize(stream), CUDA_ERROR_LAUNCH_FAILED);
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    open(0);
    allocate(4);
}

fn cudarc_runs_unchanged() {
    use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
    {
        let context = CudaContext::new(1).unwrap();
        assert_eq!(context.name().unwrap(), "Emulated CUDA device 1");
        assert_eq!(context.compute_capability().unwrap(), (9, 0));
        let text = String::from_utf8(image("faults.PTX")).unwrap();
        let module = context.load_module(text.trim_end_matches('\0').into()).unwrap();
        let increment = module.load_function("increment").unwrap();
        let stream = context.new_stream().unwrap();
        let input = stream.clone_htod(&[4u32; 1024]).unwrap();
        let mut output = stream.alloc_zeros::<u32>(1024).unwrap();
        let mut launch = stream.launch_builder(&increment);
        // SAFETY: each of the 1,024 threads takes one element.
        unsafe { launch.arg(&input).arg(&mut output).launch(LaunchConfig::for_num_elems(1024)) }
            .unwrap();
        assert_eq!(stream.clone_dtoh(&output).unwrap(), [5; 1024]);
    }
    assert_eq!(emulator().live().handles(), 0);
    assert_eq!(DriverError(CUDA_ERROR_NOT_FOUND).error_name().unwrap(), c"CUDA_ERROR_NOT_FOUND");
}

fn what_is_lacking_is_an_error() {
    open(0);
    assert_eq!(status!(cuMemAllocManaged(&mut 0, 4, 1)), CUDA_ERROR_NOT_SUPPORTED);
}
