//! A planted fault for each detector, and sound programs that look like faults.

use std::ptr::null_mut;

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(write_past_the_end).reports("out of bounds, in a 4-byte write at offset 124"),
        case!(write_before_the_start).reports("out of bounds, in a 4-byte write at offset -4"),
        case!(memory_of_another_device).reports("memory of another context"),
        case!(misaligned_store).reports("misaligned 4-byte access"),
        case!(unwritten_read).reports("never written, in a 4-byte read at offset 64"),
        case!(unwritten_copy).reports("never written"),
        case!(copied_padding_stays_unwritten)
            .reports("never written, in a 4-byte read at offset 4"),
        case!(free_under_queued_kernel).reports("use after free"),
        case!(free_under_queued_copy).reports("use after free"),
        case!(unload_under_queued_kernel).reports("use after free: the module"),
        case!(destroyed_stream).reports("use after free: a destroyed stream"),
        case!(unordered_writes).reports("orders this write against the write by `fill`"),
        case!(unordered_read_and_write).reports("unordered access"),
        case!(write_after_one_of_two_readers).reports("unordered access"),
        case!(unordered_atomic_and_write).reports("unordered access"),
        case!(race_that_time_alone_resolved).reports("unordered access"),
        case!(shared_read_after_write).reports("shared-memory race"),
        case!(shared_write_after_read).reports("another thread's read"),
        case!(shared_race_within_a_warp).reports("shared-memory race"),
        case!(shared_out_of_bounds).reports("out of bounds, in the read at offset 8 of 8 shared"),
        case!(shared_unwritten).reports("never written, in the read at offset 4 of 8 shared"),
        case!(divergent_barrier).reports("different barriers"),
        case!(driver_call_in_host_function).reports("a host function called `cuCtxSynchronize`"),
        case!(barriers_order_shared_memory),
        case!(events_and_the_host_order_reuse),
        case!(interleaved_bytes_do_not_conflict),
        case!(atomics_commute),
        case!(long_histories_of_large_allocations),
    ]
}

/// Runs one kernel, with arguments made from a fresh allocation of 128 bytes.
fn run<const N: usize>(name: &str, threads: u32, arguments: fn(u64) -> [u64; N]) -> CUresult {
    let [stream] = start();
    launch(name, threads, stream, &arguments(allocate(128)));
    synchronize(stream)
}

fn write_past_the_end() {
    let [stream, other] = start();
    launch("fill", 32, stream, &[allocate(127), 1]);
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
    // It is sticky, for this context alone.
    assert_eq!(synchronize(other), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_eq!(status!(cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_ILLEGAL_ADDRESS);
    open(1);
    allocate(4);
}

fn write_before_the_start() {
    assert_eq!(run("fill", 1, |out| [out - 4, 1]), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn memory_of_another_device() {
    open(1);
    let foreign = allocate(4);
    let [stream] = start();
    launch("fill", 1, stream, &[foreign, 1]);
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn misaligned_store() {
    assert_eq!(run("fill", 1, |out| [out + 2, 1]), CUDA_ERROR_MISALIGNED_ADDRESS);
}

fn assert_fails() {
    assert_eq!(status!(cuCtxSynchronize()), CUDA_ERROR_LAUNCH_FAILED);
}

fn unwritten_read() {
    let [stream] = start();
    let data = allocate(128);
    launch("fill", 16, stream, &[data, 1]);
    launch("increment", 32, stream, &[data, data]);
    assert_fails();
}

fn unwritten_copy() {
    let [stream] = start();
    let from = allocate(128);
    let to = allocate(128);
    ok!(cuMemcpyDtoDAsync_v2(to, from, 128, stream));
    assert_fails();
}

fn copied_padding_stays_unwritten() {
    let [stream] = start();
    let from = allocate(8);
    let to = upload(&[0u32; 2]);
    launch("fill", 1, stream, &[from, 7]);
    ok!(cuMemcpyDtoDAsync_v2(to, from, 8, stream));
    assert_eq!(download::<u32>(stream, to, 2), [7, u32::MAX]);
    launch("increment", 2, stream, &[to, to]);
    assert_fails();
}

fn free_under_queued_kernel() {
    let [stream] = start();
    let out = allocate(4);
    let gate = gate(stream);
    launch("fill", 1, stream, &[out, 1]);
    ok!(cuMemFree_v2(out));
    allocate(4);
    drop(gate);
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn free_under_queued_copy() {
    let [stream] = start();
    let out = allocate(4);
    let pinned = make!(cuMemHostAlloc(4, 0));
    let gate = gate(stream);
    ok!(cuMemcpyHtoDAsync_v2(out, pinned, 4, stream));
    ok!(cuMemFreeHost(pinned));
    ok!(cuMemHostAlloc(&mut null_mut(), 4, 0));
    drop(gate);
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn unload_under_queued_kernel() {
    let [stream] = start();
    let module = load(&image("faults.PTX")).unwrap();
    let gate = gate(stream);
    assert_eq!(
        try_launch(function(module, "fill"), [1, 1], 1, 0, stream, &[allocate(4), 1]),
        CUDA_SUCCESS
    );
    ok!(cuModuleUnload(module));
    drop(gate);
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_INSTRUCTION);
}

fn destroyed_stream() {
    let [stream] = start();
    ok!(cuStreamDestroy_v2(stream));
    assert_eq!(synchronize(stream), CUDA_ERROR_INVALID_HANDLE);
}

/// Queues two kernels on unordered streams, with arguments made from two written allocations.
fn race(kernels: [&str; 2], arguments: fn(u64, u64) -> [[u64; 2]; 2]) {
    let streams = start::<2>();
    let a = upload(&[0u32]);
    let b = upload(&[0u32]);
    let gate = gate(streams[0]);
    order(streams[0], streams[1]);
    for ((name, stream), arguments) in kernels.into_iter().zip(streams).zip(arguments(a, b)) {
        launch(name, 1, stream, &arguments);
    }
    drop(gate);
    assert_fails();
}

fn unordered_writes() {
    race(["fill", "fill"], |a, _| [[a, 1], [a, 1]]);
}

fn unordered_read_and_write() {
    race(["increment", "fill"], |a, b| [[a, b], [a, 1]]);
}

fn unordered_atomic_and_write() {
    race(["raise", "fill"], |a, _| [[a, 1], [a, 1]]);
}

fn write_after_one_of_two_readers() {
    let [first, second] = start();
    let data = upload(&[0u32]);
    launch("increment", 1, first, &[data, allocate(4)]);
    launch("increment", 1, second, &[data, allocate(4)]);
    launch("fill", 1, second, &[data, 1]);
    assert_fails();
}

fn race_that_time_alone_resolved() {
    let [first, second] = start();
    let data = allocate(4);
    let fill = kernel("faults", "fill");
    assert_eq!(try_launch(fill, [1, 1], 1, 0, first, &[data, 1]), CUDA_SUCCESS);
    std::thread::sleep(std::time::Duration::from_millis(20));
    assert_eq!(try_launch(fill, [1, 1], 1, 0, second, &[data, 2]), CUDA_SUCCESS);
    assert_fails();
}

fn reverse(threads: u32, barriers: u64) -> (CUstream, u64) {
    let [stream] = start();
    let out = allocate(256);
    launch("reverse", threads, stream, &[out, barriers]);
    (stream, out)
}

fn shared_read_after_write() {
    reverse(64, 2);
    assert_fails();
}

fn shared_write_after_read() {
    // In one warp every read comes first, so it is the second round of writes that is caught.
    reverse(32, 1);
    assert_fails();
}

fn shared_race_within_a_warp() {
    reverse(32, 2);
    assert_fails();
}

fn barriers_order_shared_memory() {
    let (stream, out) = reverse(64, 3);
    assert_eq!(download::<u32>(stream, out, 64), Vec::from_iter((1..=64).rev()));
}

fn peek_shared(index: u64) -> CUresult {
    let [stream] = start();
    assert_eq!(
        try_launch(kernel("faults", "peek_shared"), [1, 1], 1, 8, stream, &[allocate(4), index]),
        CUDA_SUCCESS
    );
    synchronize(stream)
}

fn shared_out_of_bounds() {
    assert_eq!(peek_shared(2), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn shared_unwritten() {
    assert_eq!(peek_shared(1), CUDA_ERROR_LAUNCH_FAILED);
}

fn divergent_barrier() {
    assert_eq!(run("split_barrier", 32, |out| [out]), CUDA_ERROR_LAUNCH_FAILED);
}

fn driver_call_in_host_function() {
    let [stream] = start();
    callback(stream, || assert_eq!(status!(cuCtxSynchronize()), CUDA_ERROR_NOT_PERMITTED));
    assert_eq!(synchronize(stream), CUDA_SUCCESS);
}

fn events_and_the_host_order_reuse() {
    let [a, b, c] = start();
    let data = allocate(4);
    launch("fill", 1, a, &[data, 0]);
    order(a, b);
    order(b, c);
    launch("increment", 1, c, &[data, data]);
    assert_eq!(synchronize(c), CUDA_SUCCESS);
    launch("increment", 1, a, &[data, data]);
    let event = record(a);
    while status!(cuEventQuery(event)) == CUDA_ERROR_NOT_READY {}
    launch("increment", 1, b, &[data, data]);
    let (sender, receiver) = std::sync::mpsc::channel();
    callback(b, move || sender.send(()).unwrap());
    receiver.recv().unwrap();
    assert_eq!(download::<u32>(c, data, 1), [3]);
}

fn interleaved_bytes_do_not_conflict() {
    let streams = start::<3>();
    let out = allocate(96);
    for (index, stream) in (0..).zip(streams) {
        launch("fill_bytes", 32, stream, &[out + index, 3, index]);
    }
    ok!(cuCtxSynchronize());
    assert_eq!(download::<u8>(streams[0], out, 96), [0, 1, 2].repeat(32));
}

fn atomics_commute() {
    let streams = start::<3>();
    let word = upload(&[0u32]);
    for (value, stream) in [4, 9, 2].into_iter().zip(streams) {
        launch("raise", 32, stream, &[word, value]);
    }
    ok!(cuCtxSynchronize());
    assert_eq!(download::<u32>(streams[0], word, 1), [9]);
}

fn long_histories_of_large_allocations() {
    let [a, b] = start();
    let small = allocate(8);
    let far = allocate(1 << 30) + (1 << 30) - 4;
    launch("fill", 1, a, &[small, 0]);
    let increment = kernel("faults", "increment");
    for _ in 0..1000 {
        for (stream, next, arguments) in [(a, b, [small, far]), (b, a, [far, small])] {
            assert_eq!(try_launch(increment, [1, 1], 1, 0, stream, &arguments), CUDA_SUCCESS);
            order(stream, next);
        }
    }
    assert_eq!(download::<u32>(a, small, 2), [2000, u32::MAX]);
}
