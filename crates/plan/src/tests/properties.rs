//! What holds for every plan, on seeded random graphs.

use fastrand::Rng;
use streamloom_device_api::{AccessKind, Program};

use super::*;
use crate::{Violation, verify};

fn strategies(seed: u64) -> [Streams; 7] {
    let count = 2 + seed as usize % 4;
    let scattered = Streams::custom(count, move |kernel| {
        Rng::with_seed(seed << 16 | kernel.index as u64).usize(..count)
    });
    let [one, two, three, eight] = [1, 2, 3, 8].map(Streams::AtMost);
    [Streams::Auto, one, two, three, eight, Streams::Full, scattered]
}

fn planner(seed: u64) -> Planner {
    let devices = [DeviceInfo::h100(), DeviceInfo::cpu(8, 2), DeviceInfo::webgpu()];
    Planner::new(random::graph(seed, 5 + seed as usize % 30), &devices[seed as usize % 3])
        .unwrap()
        .0
}

/// Each graph under each strategy: with no budget, with the least, and with times that vary wildly.
fn for_each_plan(graphs: u64, mut check: impl FnMut(&Plan, &str)) {
    for seed in seeds(graphs) {
        let planner = planner(seed);
        let plan = |options: &Options| planner.plan(&Bindings::default(), options).unwrap();
        let serial = plan(&options(Streams::AtMost(1)));
        let least = serial.summary().arena_bytes + serial.summary().staging_bytes;
        let times = [0.0, 0.0, 1.0, 7.0, 100.0, 1e12];
        let profile = serial.profile(|at| times[Rng::with_seed(at.index as u64 + seed).usize(..6)]);
        for streams in strategies(seed) {
            for (frame_budget, profile) in
                [(None, None), (Some(least), None), (None, Some(profile.clone()))]
            {
                let case = format!("seed {seed}, {streams:?}, budget {frame_budget:?}");
                let plan = plan(&Options { frame_budget, profile, ..options(streams.clone()) });
                let bytes = plan.summary().arena_bytes + plan.summary().staging_bytes;
                assert!(bytes <= frame_budget.unwrap_or(u64::MAX), "{case}");
                check(&plan, &case);
            }
        }
    }
}

fn waits(program: &Program) -> Vec<(usize, usize)> {
    let commands = program.streams.iter().enumerate().flat_map(|(stream, commands)| {
        commands.iter().enumerate().map(move |(index, command)| (stream, index, command))
    });
    commands.filter(|it| matches!(it.2, Command::Wait(_))).map(|it| (it.0, it.1)).collect()
}

#[test]
fn deleting_any_one_wait_makes_the_verifier_object() {
    let mut races = 0;
    for_each_plan(30, |plan, case| {
        let mut program = plan.program().clone();
        for (stream, index) in waits(&program) {
            let wait = program.streams[stream].remove(index);
            match verify(&program) {
                Err(Violation::Race { .. }) => races += 1,
                Err(Violation::NotForked(_) | Violation::NotJoined(_)) => {}
                other => panic!("{case}, without {wait:?}: {other:?}\n{}", listing(plan)),
            }
            program.streams[stream].insert(index, wait);
        }
    });
    assert!(races > 1000, "{races}");
}

#[test]
fn the_summary_tells_the_truth_about_the_program() {
    for_each_plan(30, |plan, case| {
        let summary = plan.summary();
        let program = plan.program();
        let commands = || program.streams.iter().flatten();
        let launches = commands().filter(|it| matches!(it, Command::Launch(_))).count();
        let counts = (launches, program.streams.len(), waits(program).len());
        assert_eq!((summary.kernels, summary.streams, summary.waits), counts, "{case}");
        let bytes: u64 = program.slots.iter().map(|slot| slot.bytes).sum();
        assert_eq!(summary.arena_bytes + summary.weight_bytes + summary.staging_bytes, bytes);
        assert!(summary.bound_us <= summary.makespan_us * (1.0 + 1e-9), "{case}\n{summary}");
        if summary.streams == 1 {
            assert!((summary.makespan_us / summary.serial_us - 1.0).abs() < 1e-9, "{case}");
            assert!(summary.arena_bytes >= summary.peak_live_bytes, "{case}");
        }
        for command in commands() {
            if let Command::Record(event) = command {
                assert!(commands().any(|it| *it == Command::Wait(*event)), "{case}: idle event");
            }
        }
    });
}

#[test]
fn planning_is_deterministic() {
    for seed in seeds(12) {
        let warm = planner(seed);
        for streams in strategies(seed) {
            let [first, second] = [&warm, &planner(seed)]
                .map(|it| it.plan(&Bindings::default(), &options(streams.clone())).unwrap());
            let sources = |plan: &Plan| {
                Vec::from_iter(plan.program().kernels.iter().map(|it| it.code.source().cloned()))
            };
            assert_eq!(first.program().streams, second.program().streams, "seed {seed}");
            assert_eq!(first.summary(), second.summary(), "seed {seed}");
            assert_eq!(sources(&first), sources(&second), "seed {seed}");
        }
    }
}

/// The other tests are only as good as their graphs.
#[test]
fn random_graphs_reach_every_kind_of_access() {
    let mut in_place = 0;
    let mut strided = 0;
    let mut atomic = 0;
    let mut scratch = 0;
    for seed in 0..30 {
        let plan = planner(seed).plan(&Bindings::default(), &Options::default()).unwrap();
        for command in plan.program().streams.iter().flatten() {
            let of =
                |kind| command.accesses().filter(move |it| it.kind == kind).map(|it| it.region);
            let is_read = |region| of(AccessKind::Read).any(|read| read == region);
            in_place += usize::from(of(AccessKind::Write).any(is_read));
            strided += usize::from(of(AccessKind::Write).any(|region| region.count > 1));
            atomic += of(AccessKind::Atomic).count();
        }
        scratch += plan.labels().filter(|(_, label)| label.ends_with("(part 2)")).count();
    }
    let counts = [in_place, strided, atomic, scratch];
    assert!(counts.iter().all(|count| *count >= 10), "{counts:?}");
}
