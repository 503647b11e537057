//! A program that uses cudarc hands over its slices and its stream.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use streamloom::graph::Builder;
use streamloom::{Backend, DType, ErrorKind, Session, Tensor};
use streamloom_cuda_emulator::Emulator;
use streamloom_runtime_tests::Outcome;

/// Gives `x + y` as `sum`, and `x` itself as `same`.
fn adder(backend: Backend) -> Outcome<Session> {
    let mut g = Builder::new();
    let n = g.symbol("n");
    let x = g.input("x", DType::I32, [n.clone()])?;
    let y = g.input("y", DType::I32, [n])?;
    let sum = g.map([x, y], |[x, y]| x + y)?;
    g.output("sum", sum)?;
    g.output("same", x)?;
    Ok(Session::builder().backend(backend).build(g.finish())?)
}

/// The host waits for none of the copies around a run, so the emulator reports a race if a wait is missing.
pub fn a_run_follows_the_work_on_its_slices(_: &Emulator) -> Outcome {
    let session = adder(Backend::Cuda)?;
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let other = context.new_stream()?;
    let mut x = stream.alloc_zeros::<i32>(2)?;
    let mut y = other.alloc_zeros::<i32>(2)?;
    let mut sum = other.alloc_zeros::<i32>(2)?;
    let mut previous = other.alloc_zeros::<i32>(2)?;
    for round in 1..=4 {
        let source = stream.clone_htod(&[round, 10 * round])?;
        stream.memcpy_dtod(&source, &mut x)?;
        other.memcpy_dtod(&source, &mut y)?;
        other.memcpy_dtod(&sum, &mut previous)?;
        let call = session.call_after(&stream)?;
        let call = call.input("x", x.as_view(), [2])?.input("y", y.as_view(), [2])?;
        call.output("sum", sum.as_view_mut(), [2])?.run()?;
        assert_eq!(other.clone_dtoh(&sum)?, [2 * round, 20 * round]);
        assert_eq!(other.clone_dtoh(&previous)?, [2 * (round - 1), 20 * (round - 1)]);
    }
    assert_eq!(session.stats().replayed_runs, 3);
    Ok(context.check_err()?)
}

pub fn views_and_host_tensors_mix(_: &Emulator) -> Outcome {
    let session = adder(Backend::Cuda)?;
    let stream = CudaContext::new(0)?.default_stream();
    let x = stream.clone_htod(&[1, 2, 3, 4])?;
    let mut same = stream.alloc_zeros::<i32>(4)?;
    let outputs = session
        .call_after(&stream)?
        .input("x", x.slice(1..3), [2])?
        .tensor("y", Tensor::new([2], vec![10, 20])?)
        .output("same", same.slice_mut(1..3), [2])?
        .run()?;
    assert_eq!(outputs["sum"].as_slice::<i32>()?, [12, 23]);
    assert_eq!(stream.clone_dtoh(&same)?, [0, 2, 3, 0]);
    assert!(
        outputs.on_device("same").is_none(),
        "a tensor would outlive the slice that it borrows"
    );
    Ok(())
}

#[track_caller]
fn check_refused<T>(result: streamloom::Result<T>, kind: ErrorKind, text: &str) {
    let error = result.err().expect(text);
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

pub fn what_does_not_fit_is_refused(_: &Emulator) -> Outcome {
    use ErrorKind::{Invalid, Unsupported};

    let session = adder(Backend::Cuda)?;
    let stream = CudaContext::new(0)?.new_stream()?;
    let call = || session.call_after(&stream);
    let x = stream.alloc_zeros::<i32>(2)?;
    let mut floats = stream.alloc_zeros::<f32>(2)?;
    let with_inputs = || call()?.input("x", x.as_view(), [2])?.input("y", x.as_view(), [2]);

    check_refused(adder(Backend::Cpu)?.call_after(&stream), Unsupported, "the cpu backend");
    check_refused(session.call_after(&CudaContext::new(1)?.default_stream()), Invalid, "on GPU 1");
    check_refused(call()?.input("x", x.as_view(), [3]), Invalid, "has 2 elements");
    check_refused(
        call()?.output("sum", floats.as_view_mut(), [usize::MAX, 2]),
        Invalid,
        "has 2 elements",
    );
    let mistyped = with_inputs()?.output("sum", floats.as_view_mut(), [2])?;
    check_refused(mistyped.run(), Invalid, "cannot go into");
    let stranger = CudaContext::new(0)?.default_stream().alloc_zeros::<i32>(2)?;
    check_refused(call()?.input("x", stranger.as_view(), [2]), Invalid, "`CudaContext`");

    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
    check_refused(call()?.run(), Invalid, "being captured");
    stream
        .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
    assert_eq!(with_inputs()?.run()?["sum"].as_slice::<i32>()?, [0, 0]);
    Ok(())
}
