//! What the host does not wait for, and what a token costs it.

use cudarc::driver::CudaContext;
use streamloom::graph::Builder;
use streamloom::{AnyTensor, Backend, DType, Session, Tensor};
use streamloom_cuda_emulator::{Calls, Emulator};
use streamloom_runtime_tests::{Case, Outcome};

fn calls_of<T>(emulator: &Emulator, work: impl FnOnce() -> Outcome<T>) -> Outcome<(T, Calls)> {
    let before = emulator.calls();
    Ok((work()?, emulator.calls().since(&before)))
}

fn waits(calls: &Calls) -> u64 {
    calls.0.iter().filter(|(name, _)| name.contains("Synchronize")).map(|(_, count)| count).sum()
}

fn doubling() -> Outcome<Builder> {
    let mut g = Builder::new();
    let x = g.input("x", DType::I32, [2])?;
    let y = g.map([x], |[x]| x * 2)?;
    g.output("y", y)?;
    Ok(g)
}

/// The emulator reports a race if the second run, or the caller's stream, does not follow on the device.
pub fn a_chain_and_a_stream_follow_with_no_wait(emulator: &Emulator) -> Outcome {
    let session = Session::builder().backend(Backend::Cuda).build(doubling()?.finish())?;
    let stream = CudaContext::new(0)?.new_stream()?;
    let y = stream.alloc_zeros::<i32>(2)?;
    stream.synchronize()?;
    let (address, _usage) = cudarc::driver::DevicePtr::device_ptr(&y, &stream);
    // SAFETY: the slice is of this type and shape, and outlives the runs.
    let destination = unsafe { session.borrow(address, DType::I32, [2]) }?;
    for round in 1..=4 {
        let x = Tensor::new([2], vec![round, 10])?;
        let (runs, calls) = calls_of(emulator, || {
            let first = session.call().input("x", x).keep("y").submit()?;
            let call = session.call().input("x", first.on_device("y").ok_or("it is kept")?);
            // SAFETY: the stream is live, and reads the slice only once it follows the run.
            let second = unsafe {
                let second = call.output_into("y", &destination).submit()?;
                second.hold_back_stream(stream.cu_stream().expose_provenance() as u64)?;
                second
            };
            Ok([first, second])
        })?;
        // Growing a frame waits for the streams of its recordings.
        assert!(round < 4 || waits(&calls) == 0, "{calls:?}");
        assert_eq!(stream.clone_dtoh(&y)?, [4 * round, 40]);
        runs.into_iter().rev().try_for_each(|run| run.wait().map(drop))?;
    }
    Ok(())
}

pub fn counted_trips_add_no_waits(emulator: &Emulator) -> Outcome {
    let mut g = Builder::new();
    let trips = g.input("trips", DType::I32, [0; 0])?;
    let trips = g.read_size(trips)?;
    let x = g.input("x", DType::I32, [2])?;
    let y = g.repeat(trips, doubling()?.finish(), &[x], &[])?[0];
    g.output("y", y)?;
    let session = Session::builder().backend(Backend::Cuda).build(g.finish())?;
    let run = |trips: i32| {
        let inputs = [("trips", Tensor::scalar(trips)), ("x", Tensor::new([2], vec![1, 0])?)];
        let (outputs, calls) = calls_of(emulator, || Ok(session.run(inputs)?))?;
        assert_eq!(outputs["y"].as_slice::<i32>()?, [1 << trips, 0]);
        assert_eq!(calls.of("cuGraphLaunch"), trips as u64);
        Outcome::Ok(waits(&calls))
    };
    let [_, _, few, many] = [run(2)?, run(2)?, run(2)?, run(30)?];
    assert_eq!(few, many);
    Ok(())
}

/// Layers that share a kernel read their sizes from one block, so a call is made only for a kernel that is
/// launched once. There are as many of those with 30 layers as with 2.
pub fn a_token_is_one_launch_and_a_few_calls(emulator: &Emulator) -> Outcome {
    tokens_take(emulator, "two_layers_q4f16")?;
    tokens_take(emulator, "smollm2_q4f16")
}

fn tokens_take(emulator: &Emulator, model: &str) -> Outcome {
    let case = Case::read(model)?;
    let mut builder = Session::builder().backend(Backend::Cuda);
    for (name, _) in case.inputs.iter().filter(|(name, _)| name.starts_with("past")) {
        builder = builder.carry_growing(&name.replace("past_key_values", "present"), name, 2);
    }
    let session = builder.load(&case.model)?;
    let mut sequence = session.sequence();
    let mut step = || {
        let total = sequence.len() + 1;
        let inputs: [(_, AnyTensor); 2] = [
            ("input_ids", Tensor::new([1, 1], vec![total as i64])?.into()),
            ("attention_mask", Tensor::new([1, total], vec![1i64; total])?.into()),
        ];
        Ok(sequence.run(inputs)?)
    };
    (0..12).try_for_each(|_| step().map(drop))?;
    let before = session.stats();
    for _ in 0..3 {
        let (_, calls) = calls_of(emulator, &mut step)?;
        assert_eq!(
            Vec::from_iter(calls.0.iter().map(|(name, count)| (name.as_str(), *count))),
            [
                ("cuCtxSetCurrent", 3),
                ("cuGraphExecKernelNodeSetParams", 3),
                ("cuGraphExecMemcpyNodeSetParams", 1),
                ("cuGraphLaunch", 1),
                ("cuStreamSynchronize", 1),
                ("cuThreadExchangeStreamCaptureMode", 2)
            ]
        );
    }
    let after = session.stats();
    assert_eq!((after.plans, after.allocations), (before.plans, before.allocations));
    Ok(())
}
