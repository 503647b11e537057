//! Puts the same load on `streamloom serve` and on a queue in this process, and prints one JSON object.
//! `cargo xtask bench --only serve` runs it.

mod client;
mod crowd;
mod load;

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use streamloom::{Backend, Session, npy};

use client::Server;
use load::{Load, NAME, Tally, Target};

/// The two sides take turns, and take turns to go first, so that drift favours neither.
const ROUNDS: usize = 6;

/// How many requests each client sends before anything is measured, so that every shape is recorded.
const WARM_UP: u64 = 6;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, inputs, seconds] = &arguments[..] else {
        bail!("usage: bench_serve MODEL.onnx INPUTS.npz SECONDS")
    };
    let round = Duration::try_from_secs_f64(seconds.parse::<f64>()? / ROUNDS as f64)?;
    let session = Session::builder().backend(Backend::Cpu).load(model)?;
    let load = Load::new(&session, &npy::read_npz(inputs)?)?;
    let queue = session.queue().start()?;
    // Cargo puts examples in a folder beside the programs.
    let program = std::env::current_exe()?.with_file_name("../streamloom");
    let options = ["serve", model, "--backend", "cpu", "--name", NAME];
    let server = Server::start(Command::new(program).args(options))?;

    let targets = [Target::Server(&server), Target::Queue(&queue)];
    targets.iter().try_for_each(|target| load.run(*target, |sent| sent < WARM_UP).map(drop))?;
    let mut tallies = [Vec::new(), Vec::new()];
    let mut resident = Vec::new();
    for number in 0..ROUNDS {
        for side in [number % 2, 1 - number % 2] {
            let started = Instant::now();
            tallies[side].push(load.run(targets[side], |_| started.elapsed() < round)?);
        }
        resident.push(server.metric(&["process_resident_memory_bytes"])?);
    }

    let cancelled = server.metric(&["streamloom_cancelled_total"])?;
    let [behind_waiting, behind_abandoned] = crowd::time_small_request(&server, &session)?;

    let sum = |side: usize, count: fn(&Tally) -> u64| tallies[side].iter().map(count).sum::<u64>();
    let rate = |side| {
        sum(side, |it| it.right) as f64 / tallies[side].iter().map(|it| it.seconds).sum::<f64>()
    };
    let report = serde_json::json!({
        "served_per_second": rate(0),
        "in_process_per_second": rate(1),
        "right": sum(0, |it| it.right),
        "refused": sum(0, |it| it.refused),
        "abandoned": sum(0, |it| it.abandoned),
        "cancelled": cancelled,
        "behind_waiting_seconds": behind_waiting,
        "behind_abandoned_seconds": behind_abandoned,
        "first_resident_bytes": resident[0],
        "last_resident_bytes": resident[ROUNDS - 1],
    });
    println!("{report}");
    Ok(())
}
