//! Prologues and epilogues.

use std::sync::{Arc, Mutex};

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Graph};
use streamloom::pack::Hooks;
use streamloom::{Backend, DType, DeviceInfo, Session};
use streamloom_runtime_tests::{Outcome, on_every_backend, trial};

use crate::support::{axpy, builder, on_eight_threads, refused, vector};

pub fn trials() -> Vec<Trial> {
    let mut trials = on_every_backend("hooks::paired when runs fail", failing_runs);
    trials.extend(on_every_backend("hooks::paired when a prologue fails", failing_prologues));
    trials.push(trial(Backend::Cpu, "hooks::paired when the device is lost", lost_device));
    trials
}

/// Holds the prologues that await their epilogues, and panics at any call that is out of place.
#[derive(Default)]
struct Tally {
    /// A frame, or none for the session.
    open: Mutex<Vec<Option<u64>>>,
    /// How many session and frame prologues have been called.
    calls: Mutex<[usize; 2]>,
    /// Which of the two fails.
    failing: Option<usize>,
}

impl Tally {
    fn enter(&self, frame: Option<u64>) -> Result<(), String> {
        let mut open = self.open.lock().unwrap();
        let kind = usize::from(frame.is_some());
        self.calls.lock().unwrap()[kind] += 1;
        assert!(!open.contains(&frame) && open.contains(&None) == frame.is_some(), "{open:?}");
        if self.failing == Some(kind) {
            return Err("no licence".into());
        }
        open.push(frame);
        Ok(())
    }

    fn leave(&self, frame: Option<u64>) {
        let mut open = self.open.lock().unwrap();
        assert!(open.contains(&frame) && (frame.is_some() || open.len() == 1), "{open:?}");
        open.retain(|it| *it != frame);
    }

    /// How many prologues were called, given that none awaits its epilogue.
    fn settled(&self) -> [usize; 2] {
        assert_eq!(*self.open.lock().unwrap(), []);
        *self.calls.lock().unwrap()
    }
}

impl Hooks for Tally {
    fn session_prologue(&self, _: &DeviceInfo) -> Result<(), String> {
        self.enter(None)
    }

    fn session_epilogue(&self) {
        self.leave(None);
    }

    fn frame_prologue(&self, frame: u64) -> Result<(), String> {
        self.enter(Some(frame))
    }

    fn frame_epilogue(&self, frame: u64) {
        self.leave(Some(frame));
    }
}

/// A pack for each of `tallies`, and then a gather, which fails on a bad index.
fn graph(tallies: &[&Arc<Tally>]) -> Outcome<Graph> {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [2])?;
    let index = g.input("index", DType::I32, [1])?;
    let mut z = x;
    for &tally in tallies {
        z = g.call(&axpy()?.with_hooks(tally.clone()), &[x, z])?[0];
    }
    let picked = g.gather(z, index, 0)?;
    g.output("picked", picked)?;
    Ok(g.finish())
}

fn run(session: &Session, index: i32) -> streamloom::Result<f32> {
    let outputs = session.run([("x", vector(&[1.0_f32, 2.0])), ("index", vector(&[index]))])?;
    Ok(outputs["picked"].as_slice()?[0])
}

fn failing_runs(backend: Backend) -> Outcome {
    let tally = Arc::new(Tally::default());
    let session = builder(backend).build(graph(&[&tally, &tally])?)?;
    on_eight_threads(|_| {
        refused(run(&session, 9), "9");
        assert_eq!(run(&session, 1)?, 6.0);
        Ok(())
    })?;
    drop(session);
    assert!(matches!(tally.settled(), [1, 1..=16]), "{:?}", tally.settled());
    Ok(())
}

fn failing_prologues(backend: Backend) -> Outcome {
    for failing in [0, 1] {
        let first = Arc::new(Tally::default());
        let second = Arc::new(Tally { failing: Some(failing), ..Tally::default() });
        let session = builder(backend).build(graph(&[&first, &second])?);
        refused(session.and_then(|session| run(&session, 0)), "no licence");
        assert_eq!([first.settled(), second.settled()], [[1, failing]; 2]);
    }
    Ok(())
}

fn lost_device(backend: Backend) -> Outcome {
    let tally = Arc::new(Tally::default());
    // Unlike `panic!`, this prints nothing.
    let fault = || std::panic::resume_unwind(Box::new("a planted fault"));
    // SAFETY: the run fails, so nothing reads what is not written.
    let pack = unsafe { axpy()?.with_hooks(tally.clone()).with_host(move |_| fault()) };
    let session = builder(backend).build(crate::support::graph_of(&pack)?)?;
    let one = || vector(&[1.0_f32]);
    refused(session.run([("x", one()), ("y", one())]), "`axpy_short` panicked: a planted fault");
    drop(session);
    assert_eq!(tally.settled(), [1, 1]);
    Ok(())
}
