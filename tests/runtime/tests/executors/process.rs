//! Scenarios that need a process to themselves, for which this program runs itself again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use libtest_mimic::Trial;
use streamloom::queue::{Stop, Ticket};
use streamloom::{Backend, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend, trial};

use crate::rig::Model::Squares;
use crate::rig::{FOREVER, ids, request};

const CHILD: &str = "--child";

pub fn trials() -> Vec<Trial> {
    let mut trials =
        on_every_backend("process::exit while workers own the session", |it| spawn("exit", it));
    trials.push(trial(Backend::Cpu, "process::host memory is flat", |it| spawn("heap", it)));
    trials
}

fn spawn(scenario: &str, backend: Backend) -> Outcome {
    let output =
        Command::new(std::env::current_exe()?).args([CHILD, scenario, backend.name()]).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !log.contains("panicked"), "{}: {log}", output.status);
    Ok(())
}

/// Plays a scenario, if this process was started for one.
pub fn play_child() -> Option<ExitCode> {
    let [_, flag, scenario, backend] = std::env::args().collect::<Vec<_>>().try_into().ok()?;
    (flag == CHILD).then(|| {
        let play = if scenario == "exit" { exit } else { heap };
        play(backend.parse().unwrap()).unwrap();
        ExitCode::SUCCESS
    })
}

fn exit(backend: Backend) -> Outcome {
    let queue = Squares.open(backend)?.queue().start()?;
    let x = ids(2, 3, 0);
    let mut tickets: Vec<_> = (0..200).map(|_| queue.enqueue(request(&x)).unwrap()).collect();
    Squares.check(&x, tickets.swap_remove(20).wait());
    std::mem::forget(queue);
    Ok(())
}

fn heap(backend: Backend) -> Outcome {
    let session = Squares.open(backend)?;
    let x = ids(1, 3, 0);
    let queue = session.queue().workers(1, 1, 1).batching(2, FOREVER).start()?;
    let waves = |count: usize| {
        for _ in 0..count {
            let send = |x| queue.enqueue(request(x).deadline(Instant::now() + FOREVER)).unwrap();
            let invalid = Tensor::scalar(0);
            let tickets: Vec<Ticket> = [&x, &x, &invalid, &x, &x].map(send).into();
            tickets[4].cancel();
            queue.stop(Stop::Drain);
            queue.start();
        }
        LIVE.load(Relaxed)
    };
    let before = waves(400);
    let after = waves(2000);
    assert!(
        after < before + 40_000,
        "10,000 requests took the heap from {before} to {after} bytes"
    );
    Ok(())
}

static LIVE: AtomicUsize = AtomicUsize::new(0);

#[global_allocator]
static COUNTING: Counting = Counting;

struct Counting;

// SAFETY: each call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}
