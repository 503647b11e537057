//! Ways in which replay has gone wrong in other runtimes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Graph};
use streamloom::{Backend, DType, Streams, Tensor};
use streamloom_device_api::Error;
use streamloom_executor::Session;
use streamloom_runtime_tests::{Outcome, on_every_backend};

use crate::graphs::{answer, diamond};
use crate::rig::Rig;

pub fn trials() -> Vec<Trial> {
    let trials = [
        on_every_backend("replay::new_and_changed_inputs", new_inputs),
        on_every_backend("replay::another_shape_in_between", another_shape),
        on_every_backend("replay::recording_beside_another_model", beside_another_model),
        on_every_backend("replay::a_failed_recording_is_not_tried_again", failed_recording),
    ];
    trials.into_iter().flatten().collect()
}

/// Twice `x` and one more than `x`, at any length, with nothing to order the two.
fn two_maps() -> Outcome<Graph> {
    let mut g = Builder::new();
    let len = g.symbol("len");
    let x = g.input("x", DType::I32, [len])?;
    let double = g.map([x], |[x]| x * 2)?;
    let next = g.map([x], |[x]| x + 1)?;
    g.output("double", double)?;
    g.output("next", next)?;
    Ok(g.finish())
}

fn check_two_maps(session: &Session, x: &[i32]) -> Outcome {
    let (outputs, _) = session.run([("x", Tensor::new([x.len()], x.to_vec())?)], false)?;
    assert!(outputs["double"].as_slice::<i32>()?.iter().copied().eq(x.iter().map(|x| x * 2)));
    assert!(outputs["next"].as_slice::<i32>()?.iter().copied().eq(x.iter().map(|x| x + 1)));
    Ok(())
}

fn new_inputs(backend: Backend) -> Outcome {
    let session = Rig::new(Streams::Full).load(backend, two_maps()?)?;
    let a = vec![1, 2, 3];
    let mut b = vec![40, 50, 60];
    check_two_maps(&session, &a)?;
    let (kept, _) = session.run([("x", Tensor::new([3], a)?)], false)?;
    check_two_maps(&session, &b)?;
    b[1] = -7;
    check_two_maps(&session, &b)?;
    assert_eq!(kept["double"].as_slice::<i32>()?, [2, 4, 6]);
    assert_eq!((session.stats().recordings, session.stats().replayed_runs), (1, 3));
    Ok(())
}

fn another_shape(backend: Backend) -> Outcome {
    let session = Rig::new(Streams::Full).load(backend, two_maps()?)?;
    // A smaller shape shares the first one's memory, and a larger one replaces it.
    let lengths = [100, 100, 7, 100, 7, 100, 5000, 100, 5000, 7, 100];
    for (start, len) in (0..).zip(lengths) {
        check_two_maps(&session, &Vec::from_iter(start..start + len))?;
    }
    let stats = session.stats();
    assert_eq!((stats.issued_runs, stats.replayed_runs, stats.frames), (3, 8, 1));
    Ok(())
}

fn beside_another_model(backend: Backend) -> Outcome {
    let rig = Rig::new(Streams::Full);
    let session = rig.load(backend, diamond(8))?;
    let expected = answer(&session, 0)?;
    std::thread::scope(|scope| {
        let other = scope.spawn(|| {
            (0..8).try_for_each(|round| {
                let session = rig.load(backend, two_maps()?)?;
                (0..3).try_for_each(|run| check_two_maps(&session, &[round, run]))?;
                assert_eq!(session.stats().recordings, 1);
                Ok(())
            })
        });
        // A new frame has to record again.
        for recordings in 1.. {
            session.trim();
            assert!(answer(&session, 0)? == expected);
            assert_eq!(session.stats().recordings, recordings);
            if other.is_finished() {
                break;
            }
        }
        other.join().unwrap()
    })
}

fn failed_recording(backend: Backend) -> Outcome {
    let mut rig = Rig::new(Streams::Full);
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = attempts.clone();
    rig.before_recording = Some(Arc::new(move |_| {
        counter.fetch_add(1, Relaxed);
        Err(Error::Driver("refused".into()))
    }));
    let session = rig.load(backend, two_maps()?)?;
    (0..5).try_for_each(|run| check_two_maps(&session, &[run, 9]))?;
    let stats = session.stats();
    assert_eq!((stats.issued_runs, stats.failed_recordings, attempts.load(Relaxed)), (5, 1, 1));
    Ok(())
}
