//! What a pipeline asks of the emulated CUDA driver, and what happens when that fails.

use std::cell::RefCell;

use streamloom::{Backend, ErrorKind, Tensor};
use streamloom_cuda_emulator::{Calls, Emulator, ILLEGAL_ADDRESS, UNKNOWN};
use streamloom_runtime_tests::Outcome;

use crate::rig::{COUNTERS, Rig, check_run, counters, inputs, keep, reset, sound};

const PLACES: [[usize; 3]; 2] = [[0, 0, 0], [0, 1, 0]];

fn calls_to(calls: &Calls, verbs: &[&str]) -> u64 {
    let matches = |name: &str| verbs.iter().any(|verb| name.contains(verb));
    calls.0.iter().filter(|(name, _)| matches(name)).map(|(_, count)| count).sum()
}

pub fn no_host_wait_lies_between_static_stages(emulator: &Emulator) -> Outcome {
    for (devices, depth) in PLACES.into_iter().flat_map(|it| [(it, 1), (it, 4)]) {
        let mut pipeline = Rig { devices, ..Rig::on(Backend::Cuda) }.pipeline(depth)?;
        pipeline.feed(|_| sound(0)).count(12).run(|_, _| Ok(()))?;
        let start = emulator.calls();
        let before = RefCell::new(emulator.calls());
        pipeline
            .feed(|_| sound(0))
            .count(12)
            .before_stage(|turn| {
                (turn.stage() == 0).then(|| before.replace(emulator.calls()));
                Ok(())
            })
            .after_stage(|turn| {
                let calls = emulator.calls().since(&before.borrow());
                assert_eq!(calls_to(&calls, &["Synchronize", "Query"]), 0, "{calls:?}");
                assert_eq!(calls.of("cuGraphLaunch"), turn.stage() as u64 + 1, "{calls:?}");
                assert!(calls.of("cuStreamWaitEvent") >= turn.stage() as u64, "{calls:?}");
                Ok(())
            })
            .run(|_, _| Ok(()))?;
        let calls = emulator.calls().since(&start);
        assert_eq!(calls_to(&calls, &["CtxSynchronize", "LaunchHostFunc"]), 0, "{calls:?}");
        if depth == 1 {
            assert_eq!(calls_to(&calls, &["Create", "Alloc", "Free", "Destroy"]), 0, "{calls:?}");
        }
    }
    Ok(())
}

/// The emulator ends the process if any of these orders lets two accesses race.
pub fn any_order_of_the_streams_is_right(emulator: &Emulator) -> Outcome {
    for (devices, nonzero) in PLACES.into_iter().flat_map(|it| [(it, None), (it, Some(1))]) {
        let rig = Rig { backend: Backend::Cuda, devices, nonzero };
        let mut pipeline = rig.pipeline(4)?;
        let serial = rig.serial()?;
        for seed in 1..=4 {
            emulator.set_seed(seed);
            check_run(&mut pipeline, &serial)?;
            crate::links::transfers_need_no_fence(rig)?;
        }
    }
    Ok(())
}

pub fn each_call_of_a_run_fails(emulator: &Emulator) -> Outcome {
    let rig = Rig { devices: [0, 1, 0], ..Rig::on(Backend::Cuda) };
    let mut pipeline = rig.pipeline(2)?;
    let serial = rig.serial()?;
    let serial = &serial[..3];
    for nth in 1.. {
        check_run(&mut pipeline, serial)?;
        reset(&mut pipeline)?;
        emulator.fail_call(nth, UNKNOWN);
        let mut kept = Vec::new();
        let feed = pipeline.feed(sound).count(3).after_stage(|turn| match turn.stage() {
            1 => turn.download("runs 1", drop),
            _ => Ok(()),
        });
        let result = feed.run(keep(&mut kept));
        let Some(function) = emulator.failed_call() else {
            assert!(nth > 100 && result.is_ok(), "{nth}");
            break;
        };
        assert_eq!(kept, serial[..kept.len()], "call {nth}, {function}");
        assert_eq!(counters(&pipeline)?, [kept.len() as u64; 3], "call {nth}, {function}");
        match result {
            Ok(_) => assert_eq!(kept.len(), 3, "call {nth}, {function}"),
            Err(stopped) => assert_eq!(stopped.error.kind(), ErrorKind::Device, "{stopped}"),
        }
    }
    emulator.cancel_failure();
    Ok(())
}

/// The same for a session. The second run has an index out of range, so that its roll-back fails too.
pub fn each_call_of_a_sessions_run_fails(emulator: &Emulator) -> Outcome {
    let rig = Rig::on(Backend::Cuda);
    let session = rig.builder().build(rig.graph()?)?;
    let mut successes = 0i64;
    for nth in 1.. {
        // A warm run makes the same calls each time.
        for _ in 0..2 {
            session.run(inputs(0, None))?;
            successes += 1;
        }
        emulator.fail_call(nth, UNKNOWN);
        successes += i64::from(session.run(inputs(0, None)).is_ok());
        assert!(session.run(inputs(0, Some(1))).is_err());
        let Some(function) = emulator.failed_call() else {
            assert!(nth > 10, "{nth}");
            break;
        };
        for name in COUNTERS {
            let value = session.variable(name)?;
            assert_eq!(value, Tensor::scalar(successes), "call {nth}, {function}");
        }
    }
    emulator.cancel_failure();
    Ok(())
}

pub fn a_lost_device_ends_the_run(emulator: &Emulator) -> Outcome {
    for (devices, nth) in PLACES.into_iter().flat_map(|it| [1, 2, 3, 8].map(|nth| (it, nth))) {
        let mut pipeline = Rig { devices, ..Rig::on(Backend::Cuda) }.pipeline(3)?;
        emulator.fail_function("cuStreamWaitEvent", nth, ILLEGAL_ADDRESS);
        let stopped = pipeline.feed(sound).run(|_, _| Ok(())).unwrap_err();
        assert_eq!(stopped.error.kind(), ErrorKind::DeviceLost, "{stopped}");
    }
    Ok(())
}
