//! Seeded random graphs under every strategy, against one stream.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use libtest_mimic::Trial;
use streamloom::{Backend, Streams};
use streamloom_backend_tests::clean_under_validation;
use streamloom_cuda_emulator::Emulator;
use streamloom_runtime_tests::{Outcome, is_full, trial};

use crate::graphs::answer;
use crate::random;
use crate::rig::{Delay, Rig};

/// With replay, the first is issued, the second recorded, and the third only replayed.
const RUNS: Range<u64> = 0..3;

pub fn trials() -> Vec<Trial> {
    let scale = if is_full() { 5 } else { 1 };
    let counts = [(Backend::Cpu, 40), (Backend::Cuda, 6), (Backend::Vulkan, 2), (Backend::Wgpu, 2)];
    let cases = counts.into_iter().flat_map(|(on, count)| (0..count * scale).map(move |n| (on, n)));
    let case = |(on, seed)| trial(on, &format!("random::seed-{seed}"), move |on| check(on, seed));
    cases.map(case).chain([clean_under_validation("vulkan::random::")]).collect()
}

fn scattered(seed: u64, count: usize) -> Streams {
    Streams::custom(count, move |it| Rng::with_seed(seed << 16 | it.index as u64).usize(..count))
}

/// Holds up one launch in four, for long enough that the other streams run ahead.
fn jitter(seed: u64) -> Delay {
    let rng = Mutex::new(Rng::with_seed(seed));
    Arc::new(move |_| {
        let micros = rng.lock().unwrap().u64(..4000);
        if micros < 1000 {
            std::thread::sleep(Duration::from_micros(micros));
        }
    })
}

fn check(backend: Backend, seed: u64) -> Outcome {
    let graph = || random::graph(seed, 12 + seed as usize % 20);
    let mut serial = Rig::new(Streams::AtMost(1));
    serial.config.replay = false;
    let serial = serial.load(backend, graph())?;
    let expected = RUNS.map(|run| answer(&serial, run)).collect::<Result<Vec<_>, _>>()?;
    assert_ne!(expected[0], expected[1]);
    if let Some(emulator) = Emulator::find() {
        emulator.set_seed(seed);
    }

    let strategies = [
        (Streams::AtMost(2 + seed as usize % 3), None),
        (Streams::Full, None),
        (scattered(seed, 2), None),
        (scattered(seed + 1, 5), None),
        // Four streams in the memory of one, which takes the most waits.
        (scattered(seed + 2, 4), Some(serial.stats().device_bytes)),
    ];
    for (streams, budget) in strategies {
        for replay in [false, true] {
            let mut rig = Rig { before_kernel: Some(jitter(seed)), ..Rig::new(streams.clone()) };
            rig.config.replay = replay;
            rig.config.memory_budget = budget;
            let session = rig.load(backend, graph())?;
            for (run, expected) in RUNS.zip(&expected) {
                let same = answer(&session, run)? == *expected;
                assert!(same, "run {run} on {streams:?}, budget {budget:?}, replay {replay}");
            }
            assert_eq!(session.stats().replayed_runs, if replay { 2 } else { 0 });
        }
    }
    Ok(())
}
