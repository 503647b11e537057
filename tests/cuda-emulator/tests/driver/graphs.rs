//! Capture, explicit nodes and graph launch.

use std::ptr::{null, null_mut};

use streamloom_cuda_emulator::NodeKind;

use crate::Case;
use crate::cuda::CUstreamCaptureMode::{
    CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as THREAD_LOCAL,
};
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(capture_keeps_order_and_concurrency),
        case!(a_missing_edge).reports("unordered access"),
        case!(launch_after_free).reports("use after free"),
        case!(what_invalidates_a_capture),
        case!(where_a_capture_ends),
        case!(capture_modes),
        case!(explicit_nodes),
    ]
}

pub fn end(stream: CUstream) -> Result<CUgraph, CUresult> {
    let mut graph = null_mut();
    match status!(cuStreamEndCapture(stream, &mut graph)) {
        CUDA_SUCCESS => Ok(graph),
        error => Err(error),
    }
}

pub fn capture(stream: CUstream, work: impl FnOnce()) -> CUgraph {
    ok!(cuStreamBeginCapture_v2(stream, THREAD_LOCAL));
    work();
    end(stream).unwrap()
}

pub fn instantiate(graph: CUgraph) -> CUgraphExec {
    let executable = make!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    executable
}

fn capture_keeps_order_and_concurrency() {
    let [main, side] = start();
    let data = upload(&[0u32; 4]);
    let graph = capture(main, || {
        launch("increment", 1, main, &[data, data]);
        order(main, side);
        launch("increment", 1, main, &[data, data + 4]);
        launch("fill", 1, side, &[data + 8, 7]);
        order(side, main);
        ok!(cuMemcpyDtoDAsync_v2(data + 12, data + 8, 4, main));
    });
    assert_eq!(download::<u32>(main, data, 4), [0; 4]);

    let mut nodes = [null_mut(); 5];
    let mut from = [null_mut(); 4];
    let mut to = [null_mut(); 4];
    let mut count = 5;
    ok!(cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count));
    assert_eq!((count, nodes[4]), (4, null_mut()));
    ok!(cuGraphGetEdges(graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut count));
    assert_eq!((from, to), ([0, 0, 1, 2].map(|i| nodes[i]), [1, 2, 3, 3].map(|i| nodes[i])));
    let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
    ok!(cuGraphNodeGetType(nodes[3], &mut kind));
    assert_eq!(kind, CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMCPY);

    let executable = instantiate(graph);
    let seen = emulator().last_graph().unwrap();
    assert!(seen.nodes.iter().map(|node| &node.name).eq([
        "increment",
        "increment",
        "fill",
        "copy"
    ]));
    assert!(seen.orders(0, 3) && !seen.orders(1, 2) && !seen.orders(3, 0));
    ok!(cuGraphUpload(executable, main));
    // Launches of one graph are ordered, whatever their streams, and outlive it.
    for stream in [main, side, main] {
        ok!(cuGraphLaunch(executable, stream));
    }
    ok!(cuGraphExecDestroy(executable));
    assert_eq!(download::<u32>(main, data, 4), [3, 4, 7, 7]);
}

fn a_missing_edge() {
    let [main, side] = start();
    let data = upload(&[0u32; 2]);
    let executable = instantiate(capture(main, || {
        order(main, side);
        launch("fill", 1, main, &[data, 1]);
        launch("increment", 1, side, &[data, data + 4]);
        order(side, main);
    }));
    ok!(cuGraphLaunch(executable, main));
    assert_eq!(synchronize(main), CUDA_ERROR_LAUNCH_FAILED);
}

fn launch_after_free() {
    let [stream] = start();
    let data = allocate(4);
    let executable = instantiate(capture(stream, || ok!(cuMemsetD8Async(data, 0, 4, stream))));
    ok!(cuMemFree_v2(data));
    ok!(cuGraphLaunch(executable, stream));
    assert_eq!(synchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
}

fn what_invalidates_a_capture() {
    let [main, side] = start();
    let data = allocate(4);
    let outside = record(side);
    let executable = instantiate(capture(main, || {}));
    let merge = || {
        ok!(cuStreamBeginCapture_v2(side, RELAXED));
        let result = status!(cuStreamWaitEvent(main, record(side), 0));
        assert!(end(side).is_err());
        result
    };
    let calls: [(&dyn Fn() -> CUresult, _); 9] = [
        (&|| synchronize(main), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| status!(cuStreamQuery(main)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| status!(cuCtxSynchronize()), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| status!(cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| status!(cuMemFree_v2(data)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| status!(cuGraphLaunch(executable, main)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED),
        (&|| status!(cuEventQuery(record(main))), CUDA_ERROR_CAPTURED_EVENT),
        (&|| status!(cuStreamWaitEvent(main, outside, 0)), CUDA_ERROR_STREAM_CAPTURE_ISOLATION),
        (&merge, CUDA_ERROR_STREAM_CAPTURE_MERGE),
    ];
    for (call, expected) in calls {
        ok!(cuStreamBeginCapture_v2(main, THREAD_LOCAL));
        assert_eq!(call(), expected);
        assert_eq!(
            status!(cuMemsetD8Async(data, 0, 4, main)),
            CUDA_ERROR_STREAM_CAPTURE_INVALIDATED
        );
        assert_eq!(end(main), Err(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED));
        assert_eq!(synchronize(main), CUDA_SUCCESS);
    }
}

fn where_a_capture_ends() {
    let [main, side] = start();
    let data = allocate(4);
    assert_eq!(end(main), Err(CUDA_ERROR_ILLEGAL_STATE));
    assert_eq!(
        status!(cuStreamBeginCapture_v2(null_mut(), GLOBAL)),
        CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
    );

    ok!(cuStreamBeginCapture_v2(main, GLOBAL));
    assert_eq!(status!(cuStreamBeginCapture_v2(main, GLOBAL)), CUDA_ERROR_ILLEGAL_STATE);
    order(main, side);
    ok!(cuMemsetD8Async(data, 0, 4, side));
    assert_eq!(end(main), Err(CUDA_ERROR_STREAM_CAPTURE_UNJOINED));

    ok!(cuStreamBeginCapture_v2(main, GLOBAL));
    order(main, side);
    assert_eq!(end(side), Err(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED));
    let handle = main as usize;
    let elsewhere = std::thread::spawn(move || end(handle as CUstream).err());
    assert_eq!(elsewhere.join().unwrap(), Some(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD));
    assert_eq!(synchronize(side), CUDA_SUCCESS);
}

fn capture_modes() {
    let [stream] = start();
    // The capture's mode, the allocating thread's, whether that is another, and the outcome.
    for (mode, mut own_mode, elsewhere, allowed) in [
        (GLOBAL, GLOBAL, true, false),
        (GLOBAL, THREAD_LOCAL, true, true),
        (THREAD_LOCAL, GLOBAL, true, true),
        (THREAD_LOCAL, THREAD_LOCAL, false, false),
        (THREAD_LOCAL, RELAXED, false, true),
        (RELAXED, GLOBAL, false, true),
    ] {
        let mut allocate = move || {
            open(0);
            ok!(cuThreadExchangeStreamCaptureMode(&mut own_mode));
            status!(cuMemAlloc_v2(&mut 0, 4)) == CUDA_SUCCESS
        };
        ok!(cuStreamBeginCapture_v2(stream, mode));
        let allocated =
            if elsewhere { std::thread::spawn(allocate).join().unwrap() } else { allocate() };
        assert_eq!([allocated, end(stream).is_ok()], [allowed; 2]);
    }
}

fn explicit_nodes() {
    let context = open(0);
    let stream = stream();
    let data = allocate(16);
    let graph = make!(cuGraphCreate(0));
    let memset = CUDA_MEMSET_NODE_PARAMS {
        dst: data,
        pitch: 0,
        value: 5,
        elementSize: 4,
        width: 2,
        height: 1,
    };
    let fill: CUgraphNode = make!(cuGraphAddMemsetNode(graph, null(), 0, &memset, context));
    let twice = status!(cuGraphAddEmptyNode(&mut null_mut(), graph, [fill, fill].as_ptr(), 2));
    assert_eq!(twice, CUDA_ERROR_INVALID_VALUE);

    let mut address = data;
    let mut arguments = [(&raw mut address).cast(); 2];
    #[rustfmt::skip]
    let increment = CUDA_KERNEL_NODE_PARAMS {
        func: kernel("faults", "increment"), gridDimX: 1, gridDimY: 1, gridDimZ: 1,
        blockDimX: 1, blockDimY: 1, blockDimZ: 1, sharedMemBytes: 0,
        kernelParams: arguments.as_mut_ptr(), extra: null_mut(), kern: null_mut(), ctx: null_mut(),
    };
    let first = make!(cuGraphAddKernelNode_v2(graph, &fill, 1, &increment));
    let child = capture(stream, || launch("fill", 1, stream, &[data + 4, 9]));
    let second = make!(cuGraphAddChildGraphNode(graph, &fill, 1, child));
    ok!(cuGraphDestroy(child));
    let both: [CUgraphNode; 2] = [first, second];
    let join = make!(cuGraphAddEmptyNode(graph, both.as_ptr(), 2));

    let device = CUmemorytype::CU_MEMORYTYPE_DEVICE;
    #[rustfmt::skip]
    let copy = CUDA_MEMCPY3D {
        srcXInBytes: 0, srcY: 0, srcZ: 0, srcLOD: 0, srcMemoryType: device, srcHost: null(),
        srcDevice: data, srcArray: null_mut(), reserved0: null_mut(), srcPitch: 0, srcHeight: 0,
        dstXInBytes: 8, dstY: 0, dstZ: 0, dstLOD: 0, dstMemoryType: device, dstHost: null_mut(),
        dstDevice: data, dstArray: null_mut(), reserved1: null_mut(), dstPitch: 0, dstHeight: 0,
        WidthInBytes: 8, Height: 1, Depth: 1,
    };
    ok!(cuGraphAddMemcpyNode(&mut null_mut(), graph, &join, 1, &copy, context));
    ok!(cuGraphLaunch(instantiate(graph), stream));
    assert_eq!(download::<u32>(stream, data, 4), [6, 9, 6, 9]);

    use NodeKind::{Empty, Kernel, Memcpy, Memset};
    let seen = emulator().last_graph().unwrap();
    assert!(seen.nodes.iter().map(|node| node.kind).eq([Memset, Kernel, Kernel, Empty, Memcpy]));
    assert_eq!(seen.edges, [(0, 1), (0, 2), (1, 3), (2, 3), (3, 4)]);
}
