//! Ways in which streams and reused memory have gone wrong in other runtimes.

use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Graph};
use streamloom::plan::{Command, Plan, Work};
use streamloom::{Backend, DType, Streams};
use streamloom_executor::Session;
use streamloom_runtime_tests::{Outcome, on_every_backend, trial, when};

use crate::graphs::{answer, diamond, inputs, layer, mirrored_layer, of_square};
use crate::random::SIDE;
use crate::rig::{Delay, Rig, Turn};

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::from_iter(
        [
            on_every_backend("reuse::a_diamond_with_one_slow_arm", slow_arm),
            on_every_backend("reuse::chained_reshapes_read_on_two_streams", chained_reshapes),
            on_every_backend("reuse::a_late_upload_keeps_its_staging", late_upload),
            on_every_backend("reuse::eight_threads_with_scratch_memory", scratch),
        ]
        .into_iter()
        .flatten(),
    );
    let cuda = streamloom::Session::builder().backend(Backend::Cuda).device_info();
    let has_library = cuda.is_ok_and(|device| device.limits.gemm_workspace.is_some());
    trials.push(when(has_library, trial(Backend::Cuda, "reuse::library_workspaces", workspaces)));
    trials
}

fn slow_if(is_slow: impl Fn(Turn) -> bool + Send + Sync + 'static) -> Option<Delay> {
    Some(Arc::new(move |turn| {
        std::thread::sleep(Duration::from_millis(if is_slow(turn) { 3 } else { 0 }));
    }))
}

fn plan(session: &Session) -> Outcome<Arc<Plan>> {
    let inputs = inputs(session, SIDE, 0);
    Ok(session.plan(inputs.iter().map(|(name, tensor)| (name, tensor.shape())))?)
}

/// Puts the kernels whose labels start with `right` on a second stream.
fn sides() -> Streams {
    Streams::custom(2, |kernel| kernel.label.starts_with("right").into())
}

/// Holds up each kernel in turn, under each strategy, with memory to spare and with none.
fn check_against_one_stream(backend: Backend, graph: impl Fn() -> Graph) -> Outcome {
    let serial = Rig::new(Streams::AtMost(1)).load(backend, graph())?;
    let expected = [answer(&serial, 0)?, answer(&serial, 1)?, answer(&serial, 2)?];
    let turns = if backend == Backend::Cpu { plan(&serial)?.summary().kernels } else { 1 };
    let least = Some(serial.stats().device_bytes);
    for (streams, budget) in
        [(Streams::AtMost(2), None), (Streams::Full, None), (sides(), None), (sides(), least)]
    {
        for slow in 0..turns {
            let mut rig = Rig {
                before_kernel: slow_if(move |turn| turn.launch == slow),
                ..Rig::new(streams.clone())
            };
            rig.config.memory_budget = budget;
            let session = rig.load(backend, graph())?;
            for (run, expected) in (0..).zip(&expected) {
                let same = answer(&session, run)? == *expected;
                assert!(same, "run {run} on {streams:?}, budget {budget:?}, kernel {slow} slow");
            }
            let is_forced = !matches!(streams, Streams::AtMost(_));
            assert!(!is_forced || plan(&session)?.summary().streams > 1);
        }
    }
    Ok(())
}

/// Every temporary has the same size, so the quick arm could take any that the slow one has.
fn slow_arm(backend: Backend) -> Outcome {
    check_against_one_stream(backend, || diamond(3))
}

/// The value behind the views must outlive the readers on both streams.
fn chained_reshapes(backend: Backend) -> Outcome {
    check_against_one_stream(backend, || {
        of_square(|g, x| {
            let source = layer(g, "source", x);
            let flat = g.reshape(source, [SIDE * SIDE]).unwrap();
            let wide = g.reshape(flat, [SIDE / 2, SIDE * 2]).unwrap();
            let left = layer(g, "left", wide);
            let right = mirrored_layer(g, "right", wide);
            let turned = g.transpose(left, &[1, 0]).unwrap();
            let fresh = g.name("fresh").matmul(turned, left).unwrap();
            let later = layer(g, "later", fresh);
            g.name("join").matmul(later, right).unwrap()
        })
    })
}

/// Each thread runs inputs of its own, several times, and must get what it gets alone.
fn check_threads(session: &Session, threads: u64) -> Outcome {
    let expected = (0..threads).map(|seed| answer(session, seed)).collect::<Result<Vec<_>, _>>()?;
    assert_ne!(expected[0], expected[1]);
    std::thread::scope(|scope| {
        for (seed, expected) in (0..).zip(&expected) {
            scope.spawn(move || {
                (0..5).for_each(|_| assert!(answer(session, seed).unwrap() == *expected));
            });
        }
    });
    Ok(())
}

/// The second input is uploaded behind a slow kernel, while other runs wait for the only frame.
fn late_upload(backend: Backend) -> Outcome {
    let graph = || {
        of_square(|g, x| {
            let slow = layer(g, "slow", x);
            let late = g.input("late", DType::F32, [SIDE; 2]);
            g.name("right").matmul(slow, late.unwrap()).unwrap()
        })
    };
    let mut rig =
        Rig { before_kernel: slow_if(|turn| turn.launch == 0), ..Rig::new(Streams::AtMost(1)) };
    let alone = rig.load(backend, graph())?;
    answer(&alone, 0)?;
    let order =
        Vec::from_iter(["slow", "upload late"].map(|label| {
            plan(&alone).unwrap().labels().find(|it| **it.1 == *label).map(|it| it.0)
        }));
    assert!(order[0].is_some() && order[0] < order[1], "{order:?}");

    rig.config.memory_budget = Some(alone.stats().device_bytes);
    for (streams, replay) in
        [(Streams::AtMost(1), false), (Streams::AtMost(1), true), (sides(), true)]
    {
        rig.config.streams = streams;
        rig.config.replay = replay;
        let session = rig.load(backend, graph())?;
        check_threads(&session, 4)?;
        assert_eq!(session.stats().frames, 1);
    }
    Ok(())
}

fn scratch(backend: Backend) -> Outcome {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [4096, 1])?;
    // As the second factor, the weights would go into panels on the CPU, whose depth is never cut.
    let y = mirrored_layer(&mut g, "deep", x);
    g.output("y", y)?;
    // The parts of the product wait in scratch memory for the second kernel.
    let rig = Rig { before_kernel: slow_if(|turn| turn.kernel == 1), ..Rig::default() };
    let session = rig.load(backend, g.finish())?;
    let splits = session.device().limits.units_per_kernel > 1;
    assert_eq!(plan(&session)?.summary().kernels, if splits { 2 } else { 1 });
    check_threads(&session, 8)
}

fn workspaces(backend: Backend) -> Outcome {
    let load = |streams| -> Outcome<Session> {
        let mut g = Builder::new();
        let x = g.input("x", DType::F32, [512, 512])?;
        for (name, other) in [("plain", x), ("turned", g.transpose(x, &[1, 0])?)] {
            let product = g.matmul(x, other)?;
            g.output(name, product)?;
        }
        Ok(Rig::new(streams).load(backend, g.finish())?)
    };
    let session = load(Streams::Full)?;
    let expected = answer(&load(Streams::AtMost(1))?, 0)?;
    let is_call =
        |it: &Command| matches!(it, Command::Launch(it) if matches!(it.work, Work::Gemm(_)));
    let calls = |commands: &Vec<Command>| commands.iter().filter(|it| is_call(it)).count();
    assert_eq!(Vec::from_iter(plan(&session)?.program().streams.iter().map(calls)), [1, 1]);
    assert!(answer(&session, 0)? == expected && answer(&session, 0)? == expected);
    assert_eq!(session.stats().replayed_runs, 1);
    Ok(())
}
