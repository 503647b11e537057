//! Fences, transfers, and variables that stages share.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::mpsc::channel;

use streamloom::graph::{Builder, Graph};
use streamloom::pipeline::Fence;
use streamloom::{DType, Error, ErrorKind, Result, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::rig::{Rig, check_run, inputs, keep, sound};

pub fn a_fence_holds_back_only_the_next_iteration_of_its_stage(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(4)?;
    let serial = rig.serial()?;
    let fence = Cell::new(None);
    let queued = RefCell::new(Vec::new());
    let mut kept = Vec::new();
    let mut keep = keep(&mut kept);
    pipeline
        .feed(sound)
        .count(10)
        .after_stage(|turn| {
            let at = (turn.stage(), turn.iteration());
            queued.borrow_mut().push(at);
            match at {
                (1, 1) => fence.set(Some(turn.fence())),
                // The ring is full only if the two iterations ahead of the fence have been delivered.
                (0, 5) => {
                    let queued = queued.borrow();
                    let runs = |stage| queued.iter().filter(|it| it.0 == stage).count();
                    assert_eq!([runs(0), runs(1), runs(2)], [6, 2, 2]);
                    let fence: Fence = fence.take().unwrap();
                    std::thread::spawn(|| fence.signal());
                }
                _ => {}
            }
            Ok(())
        })
        .run(&mut keep)?;
    drop(keep);
    assert_eq!(kept, serial);
    Ok(())
}

pub fn a_fence_that_fails_or_is_dropped_stops_the_run(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(3)?;
    let serial = rig.serial()?;
    let fail = |fence: Fence| fence.fail(Error::new(ErrorKind::Io, "the peer is gone"));
    for (end, text) in [(fail as fn(Fence), "the peer is gone"), (drop, "dropped")] {
        for stage in 0..3 {
            let feed = pipeline.feed(sound).after_stage(|turn| {
                if (turn.stage(), turn.iteration()) == (stage, 2) {
                    let fence = turn.fence();
                    std::thread::spawn(move || end(fence));
                }
                Ok(())
            });
            let stopped = feed.run(|_, _| Ok(())).unwrap_err();
            assert_eq!((stopped.iteration, stopped.stage), (3, Some(stage)));
            assert_eq!((stopped.progress.delivered, stopped.progress.stage_runs[stage]), (3, 3));
            assert!(stopped.to_string().contains(text), "{stopped}");
            check_run(&mut pipeline, &serial[..3])?;
        }
    }
    // A fence with nothing to hold back keeps neither this run nor the next waiting.
    let mut fences = Vec::new();
    let feed = pipeline.feed(sound).count(1).after_stage(|turn| {
        fences.push(turn.fence());
        Ok(())
    });
    feed.run(|_, _| Ok(()))?;
    check_run(&mut pipeline, &serial[..3])?;
    fences.into_iter().for_each(Fence::signal);
    Ok(())
}

/// A stage's counter goes to another thread after each iteration, and comes back doubled before the next.
pub fn transfers_are_ordered_against_their_stage(rig: Rig) -> Outcome {
    for depth in [1, 3] {
        let mut pipeline = rig.pipeline(depth)?;
        let (send, requests) = channel::<(Tensor, Fence)>();
        let (reply, replies) = channel();
        let peer = std::thread::spawn(move || {
            for (tensor, fence) in requests {
                reply.send(tensor.as_slice::<i64>().unwrap()[0] * 2).unwrap();
                fence.signal();
            }
        });
        let seen = Rc::new(RefCell::new(Vec::new()));
        pipeline
            .feed(sound)
            .count(7)
            .before_stage(|turn| {
                if turn.stage() != 1 || turn.iteration() == 0 {
                    return Ok(());
                }
                turn.upload("runs 1", Tensor::scalar(replies.try_recv().unwrap()))?;
                let seen = seen.clone();
                turn.download("runs 1", move |it| seen.borrow_mut().push(it))
            })
            .after_stage(move |turn| {
                if turn.stage() != 1 {
                    return Ok(());
                }
                let send = send.clone();
                let fence = turn.fence();
                turn.download("runs 1", move |tensor| send.send((tensor, fence)).unwrap())
            })
            .run(|_, _| Ok(()))?;
        peer.join().unwrap();
        assert_eq!(*seen.borrow(), [2i64, 6, 14, 30, 62, 126].map(Tensor::scalar));
        assert_eq!(pipeline.variable("runs 1")?, Tensor::scalar(127i64));
    }
    Ok(())
}

/// With no fence, only events order these against the stage.
pub fn transfers_need_no_fence(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(4)?;
    let seen = Rc::new(RefCell::new(Vec::new()));
    let feed = pipeline.feed(sound).count(10).after_stage(|turn| {
        if turn.stage() != 1 {
            return Ok(());
        }
        let seen = seen.clone();
        turn.download("runs 1", move |it| seen.borrow_mut().push(it))?;
        turn.upload("runs 1", Tensor::scalar(10 * (turn.iteration() as i64 + 1)))
    });
    feed.run(|_, _| Ok(()))?;
    assert_eq!(*seen.borrow(), Vec::from_iter((0..10i64).map(|i| Tensor::scalar(10 * i + 1))));
    assert_eq!(pipeline.variable("runs 1")?, Tensor::scalar(100i64));
    Ok(())
}

pub fn transfers_of_a_failed_iteration_leave_no_trace(rig: Rig) -> Outcome {
    let mut pipeline = rig.pipeline(4)?;
    let seen = Rc::new(RefCell::new(Vec::new()));
    let source = |iteration| Ok(Some(inputs(iteration, (iteration == 2).then_some(0))));
    let feed = pipeline.feed(source).after_stage(|turn| {
        if turn.stage() != 1 {
            return Ok(());
        }
        let seen = seen.clone();
        turn.download("runs 1", move |it| seen.borrow_mut().push(it))?;
        turn.upload("runs 1", Tensor::scalar(10 * (turn.iteration() as i64 + 1)))
    });
    assert_eq!(feed.run(|_, _| Ok(())).unwrap_err().iteration, 2);
    assert_eq!(*seen.borrow(), [1i64, 11].map(Tensor::scalar));
    assert_eq!(pipeline.variable("runs 1")?, Tensor::scalar(20i64));
    Ok(())
}

/// Every stage reads `state` and `scale`. The stage `writer` assigns `state`.
fn sharing(writer: usize) -> Result<Graph> {
    let mut g = Builder::new();
    let state = g.variable("state", Tensor::new([2], vec![1i32, 2])?)?;
    let scale = g.variable("scale", Tensor::scalar(3i32))?;
    let mut x = g.input("x", DType::I32, [2])?;
    for stage in 0..3 {
        if stage > 0 {
            g.next_stage();
        }
        x = g.map([x, state, scale], |[x, state, scale]| x * scale + state)?;
        if stage == writer {
            let next = g.map([state, x], |[state, x]| state + x / 40)?;
            g.assign(state, next)?;
        }
    }
    g.output("y", x)?;
    Ok(g.finish())
}

pub fn a_shared_variable_adds_an_order_or_is_refused(rig: Rig) -> Outcome {
    let source = |i: u64| Ok(Some([("x", Tensor::new([2], vec![50 + i as i32, -70])?)]));
    for writer in 0..3 {
        let loaded = rig.builder().pipeline(sharing(writer)?, &rig.stages(4));
        if rig.devices[..writer].iter().any(|device| *device != rig.devices[writer]) {
            let error = loaded.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains("variable `state`"), "{error}");
            continue;
        }
        let mut pipeline = loaded?;
        let mut kept = Vec::new();
        let session = rig.builder().build(sharing(writer)?)?;
        pipeline.feed(source).count(10).run(keep(&mut kept))?;
        for (iteration, outputs) in (0..10).zip(&kept) {
            assert_eq!(*outputs, session.run(source(iteration)?.unwrap())?, "writer {writer}");
        }
        assert_eq!(pipeline.variable("state")?, session.variable("state")?);

        let feed = pipeline.feed(source).after_stage(|turn| turn.download("scale", drop));
        let stopped = feed.run(|_, _| Ok(())).unwrap_err();
        assert!(stopped.to_string().contains("`scale` is used by stages [0, "), "{stopped}");
    }
    Ok(())
}
