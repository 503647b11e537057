//! Every driver call in a session's life fails in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use streamloom::graph::Builder;
use streamloom::{Backend, DType, Error, ErrorKind, Streams};
use streamloom_cuda_emulator::{Emulator, ILLEGAL_ADDRESS, OUT_OF_MEMORY, UNKNOWN};
use streamloom_runtime_tests::Outcome;
use tracing_subscriber::prelude::*;

use crate::graphs::{answer, bits, diamond, inputs, layer};
use crate::log::Log;
use crate::random::SIDE;
use crate::rig::Rig;

/// What came of one life of a session.
#[derive(Default)]
struct Life {
    /// Of loading if that failed, or else of each run.
    results: Vec<Result<Vec<u32>, Error>>,
    failed_recordings: u64,
}

/// Loads, issues, records, replays, traces, replays again and drops.
fn live(rig: &Rig) -> Life {
    let session = match rig.load(Backend::Cuda, diamond(1)) {
        Ok(session) => session,
        Err(error) => return Life { results: vec![Err(error)], ..Life::default() },
    };
    let run = |seed| Ok(bits(&session.run(inputs(&session, SIDE, seed), seed == 3)?.0));
    let results = (0..5).map(run).collect();
    Life { results, failed_recordings: session.stats().failed_recordings }
}

/// Whether a session may rightly say nothing when `function` fails with `code`.
fn may_pass_unnoticed(function: &str, code: u32) -> bool {
    let among = |words: &[&str]| words.iter().any(|word| function.contains(word));
    // A drop has nobody to tell, and a frame that finds no memory is tried once more.
    among(&["Destroy", "Free", "Unload", "Release", "SetCurrent", "StreamSynchronize"])
        || code == OUT_OF_MEMORY && among(&["Alloc"])
        // The capture mode is only a courtesy to other libraries.
        || function == "cuThreadExchangeStreamCaptureMode"
        // A cuBLAS that cannot say its version is passed over with a warning.
        || function == "cublasGetProperty"
}

fn fail_in_turn(emulator: &Emulator, rig: &Rig, code: u32, after: impl Fn(&Life)) -> Outcome {
    let sound = live(rig);
    after(&sound);
    let expected = sound.results.into_iter().collect::<Result<Vec<_>, _>>()?;
    for nth in 1.. {
        emulator.fail_call(nth, code);
        let life = live(rig);
        let Some(function) = emulator.failed_call() else {
            assert!(nth > 100 && life.results.iter().all(Result::is_ok), "{nth}");
            break;
        };
        let case = format!("call {nth}, {function}");
        assert_eq!(emulator.live().handles(), 0, "{case}: {:?}", emulator.live());
        for (result, expected) in life.results.iter().zip(&expected) {
            assert!(result.as_ref().ok().is_none_or(|bits| bits == expected), "{case}: wrong");
        }
        let errors = Vec::from_iter(life.results.iter().filter_map(|it| it.as_ref().err()));
        let noticed = !errors.is_empty() || life.failed_recordings > 0;
        assert!(noticed || may_pass_unnoticed(&function, code), "{case} failed unnoticed");
        if code != ILLEGAL_ADDRESS {
            assert!(errors.len() <= 1, "{case} spoiled later runs: {errors:?}");
            assert!(errors.iter().all(|error| error.kind() != ErrorKind::DeviceLost), "{case}");
        } else if life.results.len() > 1 {
            let mut rest = life.results.iter().skip_while(|result| result.is_ok());
            let lost =
                rest.all(|it| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::DeviceLost));
            assert!(lost, "{case}: {errors:?}");
        }
        after(&life);
    }
    emulator.cancel_failure();
    Ok(())
}

pub fn each_call_fails(emulator: &Emulator) -> Outcome {
    fail_in_turn(emulator, &Rig::new(Streams::Full), UNKNOWN, |_| ())
}

pub fn each_call_runs_out_of_memory(emulator: &Emulator) -> Outcome {
    fail_in_turn(emulator, &Rig::new(Streams::Full), OUT_OF_MEMORY, |_| ())
}

pub fn each_call_loses_the_device(emulator: &Emulator) -> Outcome {
    fail_in_turn(emulator, &Rig::new(Streams::Full), ILLEGAL_ADDRESS, |_| ())
}

pub fn each_call_fails_while_listeners_hear_kernels(emulator: &Emulator) -> Outcome {
    let mut rig = Rig::new(Streams::Full);
    let log = Arc::new(Log::default());
    rig.config.listeners.push(log.clone());
    let check = |life: &Life| {
        for (heard, result) in log.take().iter().zip(&life.results) {
            assert_eq!(heard.error.as_ref(), result.as_ref().err());
            let completed = heard.kernels.iter().filter(|(_, completed)| *completed).count();
            assert!(result.is_err() || completed == 4, "{heard:?}");
        }
    };
    [UNKNOWN, ILLEGAL_ADDRESS]
        .into_iter()
        .try_for_each(|code| fail_in_turn(emulator, &rig, code, check))
}

/// Counts warnings.
struct Warnings(Arc<AtomicUsize>);

impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Warnings {
    fn on_event(&self, event: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
        if *event.metadata().level() <= tracing::Level::WARN {
            self.0.fetch_add(1, Relaxed);
        }
    }
}

pub fn a_failed_recording_is_said_once(emulator: &Emulator) -> Outcome {
    let warnings = Arc::new(AtomicUsize::new(0));
    tracing_subscriber::registry().with(Warnings(warnings.clone())).init();

    let mut g = Builder::new();
    let rows = g.symbol("rows");
    let x = g.input("x", DType::F32, [rows, SIDE.into()])?;
    for name in ["left", "right"] {
        let y = layer(&mut g, name, x);
        g.output(name, y)?;
    }
    let session = Rig::new(Streams::Full).load(Backend::Cuda, g.finish())?;
    let steps = [
        "cuStreamBeginCapture",
        "cuLaunchKernel",
        "cuStreamEndCapture",
        "cuGraphInstantiateWithFlags",
    ];
    for (rows, function) in (1..).zip(steps) {
        let run = || session.run(inputs(&session, rows, 0), false).map(|(outputs, _)| outputs);
        let expected = run()?;
        emulator.fail_function(function, 1, UNKNOWN);
        assert!([run()?, run()?, run()?].iter().all(|outputs| *outputs == expected));
        assert_eq!(emulator.failed_call().as_deref(), Some(function));
        assert_eq!((session.stats().failed_recordings, warnings.load(Relaxed)), (rows as u64, 1));
    }
    // Other shapes are still recorded.
    assert!(answer(&session, 0)? == answer(&session, 0)?);
    assert_eq!(session.stats().replayed_runs, 1);
    Ok(())
}
