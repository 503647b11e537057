//! Runs to their end, and runs that stop at every point.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use streamloom::pipeline::{Pipeline, Progress, Stopped, Turn};
use streamloom::{Error, ErrorKind, KernelEvent, Listener, Outputs, Tensor};
use streamloom_runtime_tests::{Outcome, is_full};

use crate::rig::{Rig, bytes, check_run, counters, inputs, keep, progress, reset, sound};

pub fn counts_exactly_and_equals_the_serial_run(rig: Rig) -> Outcome {
    let serial = rig.serial()?;
    for depth in 1..=4 {
        let mut pipeline = rig.pipeline(depth)?;
        for count in [1, 2, 3, 7, 10, 0] {
            check_run(&mut pipeline, &serial[..count])?;
        }
        // Without a reset, the counters go on from where they were.
        let mut kept = Vec::new();
        pipeline.feed(sound).count(3).run(|_, _| Ok(()))?;
        pipeline.feed(|i| sound(i + 3)).count(7).run(keep(&mut kept))?;
        assert_eq!(kept, serial[3..]);
        let stats = pipeline.stats();
        assert!(stats.iter().map(|it| it.frames).sum::<usize>() <= 3 * depth + 1, "{stats:?}");
        assert!(stats.iter().all(|it| it.replayed_runs > 0), "{stats:?}");
    }
    Ok(())
}

/// A way for a run to stop at some iteration.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    SourceEnds,
    SourceFails,
    WrongShape,
    SinkFails,
    /// Found by the device.
    BadIndex(usize),
    EndBefore(usize),
    EndAfter(usize),
    HookFails(usize),
}

fn planted() -> Error {
    Error::new(ErrorKind::Io, "planted")
}

fn stop(
    pipeline: &mut Pipeline,
    cause: Cause,
    at: u64,
    count: u64,
    kept: &mut Vec<Outputs>,
) -> Result<Progress, Stopped> {
    let source = |iteration| match cause {
        _ if iteration != at => sound(iteration),
        Cause::SourceEnds => Ok(None),
        Cause::SourceFails => Err(planted()),
        Cause::WrongShape => {
            let mut inputs = inputs(at, None);
            inputs[3].1 = Tensor::new([1, 2], vec![0.0f32; 2])?;
            Ok(Some(inputs))
        }
        Cause::BadIndex(stage) => Ok(Some(inputs(at, Some(stage)))),
        _ => sound(iteration),
    };
    let is = |turn: &Turn<'_>, kind: fn(usize) -> Cause| {
        (kind(turn.stage()), turn.iteration()) == (cause, at)
    };
    let mut keep = keep(kept);
    pipeline
        .feed(source)
        .count(count)
        .before_stage(|turn| {
            is(turn, Cause::EndBefore).then(|| turn.end());
            if is(turn, Cause::HookFails) { Err(planted()) } else { Ok(()) }
        })
        .after_stage(|turn| {
            is(turn, Cause::EndAfter).then(|| turn.end());
            Ok(())
        })
        .run(|iteration, outputs| match (cause, iteration) == (Cause::SinkFails, at) {
            true => Err(planted()),
            false => keep(iteration, outputs),
        })
}

pub fn stops_at_each_stage_and_iteration(rig: Rig) -> Outcome {
    let serial = rig.serial()?;
    let count = if is_full() { 10 } else { 5 };
    let mut causes =
        vec![Cause::SourceEnds, Cause::SourceFails, Cause::WrongShape, Cause::SinkFails];
    for kind in [Cause::BadIndex, Cause::EndBefore, Cause::EndAfter, Cause::HookFails] {
        causes.extend((0..3).map(kind));
    }
    for depth in 1..=4 {
        let mut pipeline = rig.pipeline(depth)?;
        let loaded = bytes(&pipeline);
        for (cause, at) in causes.iter().flat_map(|it| (0..count).map(|at| (*it, at))) {
            let case = format!("{cause:?} at {at}, depth {depth}");
            let mut kept = Vec::new();
            reset(&mut pipeline)?;
            let result = stop(&mut pipeline, cause, at, count, &mut kept);
            let expected = match cause {
                Cause::SourceEnds | Cause::EndBefore(_) | Cause::EndAfter(_) => None,
                Cause::SourceFails | Cause::SinkFails => Some((None, "planted".into())),
                Cause::WrongShape => Some((None, "input `x` has shape [1, 2]".into())),
                Cause::HookFails(stage) => Some((Some(stage), "planted".into())),
                Cause::BadIndex(stage) => Some((Some(stage), String::from("out of range"))),
            };
            match (&result, expected) {
                (Ok(_), None) => {}
                (Err(stopped), Some((stage, text))) => {
                    assert_eq!((stopped.iteration, stopped.stage), (at, stage), "{case}");
                    assert!(stopped.error.to_string().contains(&text), "{case}: {stopped}");
                }
                _ => panic!("{case}: {result:?}"),
            }
            let Progress { delivered, stage_runs, .. } = progress(&result);
            assert_eq!((*delivered, &kept[..]), (at, &serial[..at as usize]), "{case}");
            // Only an iteration that a hook ended keeps what its first stages did.
            let stages_kept = match cause {
                Cause::EndBefore(stage) => stage,
                Cause::EndAfter(stage) => stage + 1,
                _ => 0,
            };
            let runs = Vec::from_iter((0..3).map(|stage| at + u64::from(stage < stages_kept)));
            assert_eq!(counters(&pipeline)?, runs, "{case}");
            assert_eq!(*stage_runs, runs, "{case}");
            check_run(&mut pipeline, &serial[..2])?;
            if at + 1 == count {
                pipeline.trim();
                assert_eq!(bytes(&pipeline), loaded, "{case}");
            }
        }
    }
    Ok(())
}

pub fn the_first_of_several_causes_is_reported(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(4)?;
    let source = |iteration| match iteration {
        1 => {
            let mut inputs = inputs(1, Some(2));
            inputs[0] = self::inputs(1, Some(0)).swap_remove(0);
            Ok(Some(inputs))
        }
        2 => Err(planted()),
        _ => sound(iteration),
    };
    let stopped = pipeline.feed(source).run(|_, _| Ok(())).unwrap_err();
    assert_eq!((stopped.iteration, stopped.stage), (1, Some(0)), "{stopped}");
    Ok(())
}

pub fn survives_a_panic_in_the_sink(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(3)?;
    let loaded = bytes(&pipeline);
    let run = || pipeline.feed(sound).run(|_, _| resume_unwind(Box::new(())));
    assert!(catch_unwind(AssertUnwindSafe(run)).is_err());
    assert_eq!(counters(&pipeline)?, [0; 3]);
    pipeline.trim();
    assert_eq!(bytes(&pipeline), loaded);
    check_run(&mut pipeline, &rig.serial()?)
}

pub fn memory_is_flat(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(3)?;
    pipeline.feed(|_| sound(0)).count(300).run(|_, _| Ok(()))?;
    // How far the ring fills depends on timing, but not on how long it runs.
    let stats = pipeline.stats().swap_remove(0);
    assert!(stats.plans == 3 && stats.frames <= 9, "{stats:?}");
    assert!(stats.allocations <= 45 && stats.recordings <= 45, "{stats:?}");
    Ok(())
}

pub fn a_budget_that_is_too_small_fails_and_never_waits(rig: Rig) -> Outcome {
    let mut roomy = rig.pipeline(1)?;
    roomy.feed(|_| sound(0)).count(1).run(|_, _| Ok(()))?;
    let builder = rig.builder().memory_budget(roomy.stats()[0].peak_device_bytes);
    let mut pipeline = builder.pipeline(rig.graph()?, &rig.stages(4))?;
    // The fence keeps the first iteration under way while the others begin.
    let mut fences = Vec::new();
    let result = pipeline
        .feed(|_| sound(0))
        .count(4)
        .before_stage(|turn| {
            match (turn.stage(), turn.iteration()) {
                (2, 0) => fences.push(turn.fence()),
                (0, 1) => fences.drain(..).for_each(|fence| fence.signal()),
                _ => {}
            }
            Ok(())
        })
        .run(|_, _| Ok(()));
    let stopped = result.unwrap_err();
    assert_eq!((stopped.error.kind(), stopped.iteration), (ErrorKind::OutOfMemory, 1), "{stopped}");
    Ok(())
}

pub fn listeners_hear_each_iteration_once(rig: Rig) -> Outcome {
    #[derive(Default)]
    struct Tally([AtomicU64; 5]);

    impl Listener for Tally {
        fn run_started(&self, _: u64) {
            self.0[0].fetch_add(1, Relaxed);
        }

        fn run_finished(&self, _: u64, error: Option<&Error>) {
            self.0[1 + usize::from(error.is_some())].fetch_add(1, Relaxed);
        }

        fn kernel_started(&self, _: &KernelEvent) {
            self.0[3].fetch_add(1, Relaxed);
        }

        fn kernel_finished(&self, _: &KernelEvent, _: bool) {
            self.0[4].fetch_add(1, Relaxed);
        }
    }

    let tally = Arc::new(Tally::default());
    let mut pipeline =
        rig.builder().listener(tally.clone()).pipeline(rig.graph()?, &rig.stages(3))?;
    stop(&mut pipeline, Cause::BadIndex(1), 4, 10, &mut Vec::new()).unwrap_err();
    let [started, sound, failed, kernels, ended] = tally.0.each_ref().map(|it| it.load(Relaxed));
    assert_eq!((sound, started, ended), (4, sound + failed, kernels));
    assert!(failed > 0 && kernels > 0);
    Ok(())
}
