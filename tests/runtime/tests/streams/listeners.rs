//! Listeners hear of runs and kernels in pairs, whatever happens. [`Log::take`] checks the pairs.

use std::panic::resume_unwind;
use std::sync::Arc;

use libtest_mimic::Trial;
use streamloom::graph::Graph;
use streamloom::{Backend, DType, Error, ErrorKind, KernelEvent, Listener, Streams, Tensor};
use streamloom_executor::Session;
use streamloom_runtime_tests::{Outcome, on_every_backend, seeded, trial};

use crate::graphs::{answer, diamond, of_square};
use crate::log::Log;
use crate::random::SIDE;
use crate::rig::Rig;

pub fn trials() -> Vec<Trial> {
    let trials = [
        on_every_backend("listeners::hear_each_kernel_of_each_run", each_kernel),
        on_every_backend("listeners::hear_of_bad_inputs", bad_inputs),
        on_every_backend("listeners::may_panic", panicking),
        on_every_backend("listeners::of_runs_alone_allow_replay", runs_alone),
        vec![trial(Backend::Cpu, "listeners::hear_of_a_lost_device", lost_device)],
    ];
    trials.into_iter().flatten().collect()
}

fn listen(mut rig: Rig, backend: Backend, graph: Graph) -> Outcome<(Session, Arc<Log>)> {
    let log = Arc::new(Log::default());
    rig.config.listeners.push(log.clone());
    Ok((rig.load(backend, graph)?, log))
}

fn each_kernel(backend: Backend) -> Outcome {
    let sides = Streams::custom(2, |kernel| kernel.label.starts_with("right").into());
    let (session, log) = listen(Rig::new(sides), backend, diamond(1))?;
    let expected = answer(&Rig::default().load(backend, diamond(1))?, 0)?;
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..3).for_each(|_| assert!(answer(&session, 0).unwrap() == expected)));
        }
    });
    let runs = log.take();
    assert_eq!(runs.len(), 9);
    for run in runs {
        assert!(run.error.is_none() && run.kernels.iter().all(|(_, completed)| *completed));
        let mut kernels = Vec::from_iter(run.kernels.iter().map(|(it, _)| (&*it.label, it.stream)));
        kernels[1..3].sort_unstable();
        assert_eq!(kernels, [("fork", 0), ("left 0", 0), ("right 0", 1), ("join", 0)]);
    }
    Ok(())
}

fn bad_inputs(backend: Backend) -> Outcome {
    let graph = of_square(|g, x| {
        let rows = g.input("rows", DType::I32, [1]).unwrap();
        g.gather(x, rows, 0).unwrap()
    });
    let (session, log) = listen(Rig::default(), backend, graph)?;
    for (name, rows, kernels, fails) in [
        ("wrong", Tensor::new([1], vec![0])?, 0, true),
        ("rows", Tensor::new([1], vec![0f32])?, 0, true),
        ("rows", Tensor::new([2], vec![0, 0])?, 0, true),
        ("rows", Tensor::new([1], vec![SIDE as i32])?, 1, true),
        ("rows", Tensor::new([1], vec![0])?, 1, false),
    ] {
        let error = session.run([("x", seeded(&[SIDE; 2], 0)), (name, rows)], false).err();
        assert_eq!(error.is_some(), fails, "{error:?}");
        let heard = Vec::from_iter(log.take().into_iter().map(|it| (it.error, it.kernels.len())));
        assert_eq!(heard, [(error, kernels)]);
    }
    Ok(())
}

fn lost_device(backend: Backend) -> Outcome {
    for doomed in 0..6 {
        let mut rig = Rig::new(Streams::Full);
        rig.before_kernel = Some(Arc::new(move |turn| {
            if turn.launch == doomed {
                resume_unwind(Box::new("a planted fault"));
            }
        }));
        let (session, log) = listen(rig, backend, diamond(2))?;
        let errors = [answer(&session, 0).unwrap_err(), answer(&session, 0).unwrap_err()];
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::DeviceLost), "{errors:?}");
        let runs = log.take();
        assert!(runs.iter().map(|run| run.error.as_ref()).eq(errors.iter().map(Some)));
        assert!(runs[0].kernels.iter().any(|(_, completed)| !completed), "{runs:?}");
        assert!(runs[1].kernels.is_empty(), "{runs:?}");
    }
    Ok(())
}

/// Panics at every call, without printing.
struct Panicking {
    hears_kernels: bool,
}

impl Listener for Panicking {
    fn run_started(&self, _: u64) {
        resume_unwind(Box::new(()));
    }

    fn run_finished(&self, _: u64, _: Option<&Error>) {
        resume_unwind(Box::new(()));
    }

    fn hears_kernels(&self) -> bool {
        self.hears_kernels
    }

    fn kernel_started(&self, _: &KernelEvent) {
        resume_unwind(Box::new(()));
    }

    fn kernel_finished(&self, _: &KernelEvent, _: bool) {
        resume_unwind(Box::new(()));
    }
}

fn panicking(backend: Backend) -> Outcome {
    let mut rig = Rig::new(Streams::Full);
    let expected = answer(&rig.load(backend, diamond(1))?, 0)?;
    rig.config.listeners.push(Arc::new(Panicking { hears_kernels: true }));
    let (session, log) = listen(rig, backend, diamond(1))?;
    assert!(answer(&session, 0)? == expected && answer(&session, 0)? == expected);
    assert_eq!(Vec::from_iter(log.take().iter().map(|run| run.kernels.len())), [4, 4]);
    Ok(())
}

fn runs_alone(backend: Backend) -> Outcome {
    let mut rig = Rig::default();
    rig.config.listeners.push(Arc::new(Panicking { hears_kernels: false }));
    let session = rig.load(backend, diamond(1))?;
    assert!(answer(&session, 0)? == answer(&session, 0)?);
    assert_eq!(session.stats().replayed_runs, 1);
    Ok(())
}
