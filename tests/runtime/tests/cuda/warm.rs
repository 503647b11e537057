//! What a warm run asks of the driver.

use streamloom::graph::{Builder, Reduction};
use streamloom::{Backend, DType, Streams, Tensor};
use streamloom_cuda_emulator::{Calls, Emulator, Live};
use streamloom_executor::Session;
use streamloom_runtime_tests::Outcome;

use crate::graphs::{answer, diamond};
use crate::random;
use crate::rig::Rig;

/// The calls of a warm run, which are the same for the next.
fn warm_calls(emulator: &Emulator, session: &Session) -> Outcome<Calls> {
    let run = |seed| -> Outcome<(Calls, Live)> {
        let before = emulator.calls();
        answer(session, seed)?;
        Ok((emulator.calls().since(&before), emulator.live()))
    };
    let [_, (_, live), third, fourth] = [run(0)?, run(1)?, run(2)?, run(3)?];
    assert_eq!(third, fourth);
    assert_eq!(third.1, live);
    Ok(third.0)
}

pub fn a_replay_is_one_launch_at_any_size(emulator: &Emulator) -> Outcome {
    for streams in [Streams::AtMost(1), Streams::Full] {
        for graph in [diamond(1), diamond(40), random::graph(1, 16)] {
            let session = Rig::new(streams.clone()).load(Backend::Cuda, graph)?;
            let calls = warm_calls(emulator, &session)?;
            assert_eq!(
                Vec::from_iter(calls.0.iter().map(|(name, count)| (name.as_str(), *count))),
                [
                    ("cuCtxSetCurrent", 2),
                    ("cuGraphLaunch", 1),
                    ("cuStreamSynchronize", 1),
                    ("cuThreadExchangeStreamCaptureMode", 2)
                ]
            );
        }
    }
    Ok(())
}

/// Of the two kernels, only the second depends on how long the state is.
pub fn another_shape_changes_only_its_own_nodes(emulator: &Emulator) -> Outcome {
    let mut g = Builder::new();
    let time = g.symbol("time");
    let past = g.input("past", DType::F32, [time, 4.into()])?;
    let x = g.input("x", DType::F32, [4, 4])?;
    let square = g.matmul(x, x)?;
    let entry = g.reduce(square, Reduction::Sum, &[0])?;
    let present = g.concat(&[past, entry], 0)?;
    g.output("present", present)?;
    let builder = streamloom::Session::builder().backend(Backend::Cuda);
    let mut sequence = builder.carry_growing("present", "past", 0).build(g.finish())?.sequence();

    let x = Tensor::new([4, 4], vec![1.0f32; 16])?;
    let mut step = || sequence.run([("x", x.clone())]).map(drop);
    (0..10).try_for_each(|_| step())?;
    let before = emulator.calls();
    step()?;
    assert_eq!(
        Vec::from_iter(emulator.calls().since(&before).0.iter().map(|(it, n)| (it.as_str(), *n))),
        [
            ("cuCtxSetCurrent", 3),
            ("cuGraphExecKernelNodeSetParams", 1),
            ("cuGraphLaunch", 1),
            ("cuStreamSynchronize", 1),
            ("cuThreadExchangeStreamCaptureMode", 2)
        ]
    );
    assert_eq!(sequence.state("past")?, Some(Tensor::new([11, 4], vec![16.0f32; 44])?));
    Ok(())
}

pub fn an_issued_run_creates_nothing(emulator: &Emulator) -> Outcome {
    let mut rig = Rig::new(Streams::Full);
    rig.config.replay = false;
    let calls = warm_calls(emulator, &rig.load(Backend::Cuda, diamond(3))?)?;
    let counts =
        ["cuLaunchKernel", "cuStreamWaitEvent", "cuStreamSynchronize"].map(|it| calls.of(it));
    assert_eq!(counts, [8, 2, 1]);
    for verb in ["Create", "Alloc", "Load", "Graph", "Destroy", "Free", "CtxSynchronize"] {
        assert!(!calls.0.keys().any(|name| name.contains(verb)), "{calls:?}");
    }
    Ok(())
}

pub fn trimming_leaves_only_weights_and_kernels(emulator: &Emulator) -> Outcome {
    let session = Rig::new(Streams::Full).load(Backend::Cuda, diamond(1))?;
    session.plan([("x", [random::SIDE; 2])])?;
    let loaded = emulator.live();
    warm_calls(emulator, &session)?;
    assert_eq!(emulator.live().graph_execs, 1);
    session.trim();
    assert_eq!(emulator.live(), loaded);
    Ok(())
}
