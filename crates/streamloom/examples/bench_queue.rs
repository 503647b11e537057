//! Measures the task pools and the request queue against their alternatives, and prints one JSON object.
//!
//! `cargo run --release --example bench_queue tasks`, `... chain TASKS`, or `... batching MODEL.onnx`

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use streamloom::queue::{Queue, Request};
use streamloom::tasks::Scheduler;
use streamloom::{Backend, Session, Tensor};

const BATCH: usize = 8;

/// The size of each free axis but the first: a short sentence, for a text model.
const LENGTH: usize = 16;

/// The median seconds of each of two things, which take turns, after two untimed rounds.
fn compare(rounds: usize, mut things: [&mut dyn FnMut() -> Result<()>; 2]) -> Result<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..rounds + 2 {
        for (thing, times) in things.iter_mut().zip(&mut times) {
            let start = Instant::now();
            thing()?;
            times.extend((round >= 2).then(|| start.elapsed()));
        }
    }
    Ok(times.map(|mut times| times.select_nth_unstable(rounds / 2).1.as_secs_f64()))
}

/// Both sides spawn from outside their pool, and wait until every task has run.
fn tasks() -> Result<()> {
    const TASKS: usize = 50_000;
    static DONE: AtomicUsize = AtomicUsize::new(0);
    let task = || _ = DONE.fetch_add(1, Relaxed);
    let finish = || {
        while DONE.compare_exchange(TASKS, 0, Relaxed, Relaxed).is_err() {
            std::thread::yield_now();
        }
        Ok(())
    };

    let workers = std::thread::available_parallelism()?.get();
    let scheduler = Scheduler::new();
    let pool = scheduler.pool("bench", workers)?;
    let rayon = rayon::ThreadPoolBuilder::new().num_threads(workers).build()?;
    let mut ours = || {
        (0..TASKS).for_each(|_| drop(pool.spawn(task)));
        finish()
    };
    let mut theirs = || {
        (0..TASKS).for_each(|_| rayon.spawn(task));
        finish()
    };
    let [task, rayon] = compare(21, [&mut ours, &mut theirs])?.map(|it| it * 1e9 / TASKS as f64);
    println!(r#"{{"task_ns": {task:.1}, "rayon_ns": {rayon:.1}}}"#);
    Ok(())
}

/// Links the tasks last to first, so that each new edge has all the earlier ones after it.
fn chain(tasks: usize) -> Result<()> {
    static DONE: AtomicUsize = AtomicUsize::new(0);
    let scheduler = Scheduler::new();
    let pool = scheduler.pool("bench", 1)?;
    let start = Instant::now();
    let in_turn = |at| move || _ = DONE.compare_exchange(at, at + 1, Relaxed, Relaxed);
    let drafts = Vec::from_iter((0..tasks).map(|at| pool.draft(in_turn(at))));
    drafts.windows(2).rev().try_for_each(|pair| pair[1].after(&pair[0]))?;
    drafts.into_iter().rev().for_each(|draft| drop(draft.submit()));
    pool.wait()?;
    ensure!(DONE.load(Relaxed) == tasks, "the tasks ran out of order");
    println!(r#"{{"ms": {:.2}}}"#, start.elapsed().as_secs_f64() * 1e3);
    Ok(())
}

/// Eight requests of one row wait together, on a queue that batches and on one that does not.
fn batching(model: &str) -> Result<()> {
    let session = Session::builder().backend(Backend::Cpu).load(model)?;
    let mut inputs = Vec::new();
    for port in session.inputs() {
        let free = |axis| if axis == 0 { 1 } else { LENGTH };
        let sizes = port.shape.iter().enumerate();
        let shape: Vec<usize> =
            sizes.map(|(axis, it)| it.constant().map_or(free(axis), |it| it as usize)).collect();
        // Integers of 1 are valid tokens and masks, and as floats they would be subnormal and slow.
        let ones = Tensor::filled_by(port.dtype, shape, |bytes| {
            bytes
                .iter_mut()
                .step_by(port.dtype.size())
                .for_each(|it| *it = u8::from(!port.dtype.is_float()));
            Ok::<_, anyhow::Error>(())
        })?;
        inputs.push((&port.name, ones));
    }
    let request = Request::new(inputs);
    let wave = |queue: &Queue| {
        let tickets =
            (0..BATCH).map(|_| queue.enqueue(request.clone())).collect::<Result<Vec<_>, _>>()?;
        Ok(tickets.into_iter().try_for_each(|ticket| ticket.wait().map(drop))?)
    };

    let batched = session.queue().batching(BATCH, Duration::from_secs(1)).start()?;
    let single = session.queue().start()?;
    wave(&batched)?;
    let runs = session.stats().issued_runs + session.stats().replayed_runs;
    let times = compare(21, [&mut || wave(&batched), &mut || wave(&single)])?;
    ensure!(batched.stats().failed_batches == 0, "a batch failed");
    let [batched, single] = times.map(|seconds| BATCH as f64 / seconds);
    println!(
        r#"{{"batched_per_second": {batched:.1}, "single_per_second": {single:.1}, "runs_for_eight": {runs}}}"#
    );
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["tasks"] => tasks(),
        ["chain", tasks] => chain(tasks.parse()?),
        ["batching", model] => batching(model),
        _ => bail!("usage: bench_queue tasks | chain TASKS | batching MODEL.onnx"),
    }
}
