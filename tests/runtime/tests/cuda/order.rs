//! The driver is given exactly the order that the plan has.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use streamloom::plan::{Command, Plan, Program, Violation, verify};
use streamloom::{Backend, ErrorKind, Streams};
use streamloom_cuda_emulator::{Emulator, NodeKind};
use streamloom_executor::Session;
use streamloom_runtime_tests::Outcome;

use crate::graphs::answer;
use crate::random::{self, INPUTS, SIDE};
use crate::rig::{Rig, Tamper};

fn in_turn() -> Rig {
    Rig::new(Streams::custom(3, |kernel| kernel.index % 3))
}

fn load(rig: &Rig) -> Outcome<Session> {
    Ok(rig.load(Backend::Cuda, random::graph(1, 16))?)
}

fn plan(session: &Session) -> Outcome<Arc<Plan>> {
    Ok(session.plan(INPUTS.map(|name| (name, [SIDE; 2])))?)
}

/// For each wait that keeps two commands from racing, a way to remove it.
fn removals() -> Outcome<Vec<Tamper>> {
    let plan = plan(&load(&in_turn())?)?;
    let mut removals: Vec<Tamper> = Vec::new();
    for position in plan.program().issue_order()? {
        let remove = move |program: &mut Program| {
            program.streams[position.stream.index()].remove(position.index);
            Ok(())
        };
        let mut broken = plan.program().clone();
        remove(&mut broken)?;
        if matches!(plan.program().command(position), Command::Wait(_))
            && matches!(verify(&broken), Err(Violation::Race { .. }))
        {
            removals.push(Arc::new(remove));
        }
    }
    assert!(removals.len() >= 5, "{}", removals.len());
    Ok(removals)
}

pub fn a_missing_wait_is_caught_when_issued(emulator: &Emulator) -> Outcome {
    for (seed, removal) in (0..).zip(removals()?) {
        emulator.set_seed(seed);
        let session = load(&Rig { before_issue: Some(removal), ..in_turn() })?;
        // If the race is on a stream that nothing waits for any more, only the drop meets it.
        let error = answer(&session, 0).err();
        assert!(error.is_none_or(|error| error.kind() == ErrorKind::DeviceLost));
        drop(session);
        let faults = emulator.take_faults();
        let is_race = |it: &String| it.contains("unordered access") || it.contains("never written");
        assert!(faults.iter().any(is_race), "wait {seed}: {faults:?}");
    }
    Ok(())
}

pub fn a_missing_wait_is_caught_when_replayed(emulator: &Emulator) -> Outcome {
    let mut races = 0;
    for (seed, removal) in (0..).zip(removals()?) {
        emulator.set_seed(seed);
        let session = load(&Rig { before_recording: Some(removal), ..in_turn() })?;
        let first = answer(&session, 0)?;
        let second = answer(&session, 0);
        // Without the wait, a stream may not rejoin the capture, which the driver refuses.
        if session.stats().failed_recordings == 1 {
            assert!(second? == first);
            continue;
        }
        assert_eq!(second.err().map(|error| error.kind()), Some(ErrorKind::DeviceLost));
        let faults = emulator.take_faults();
        assert!(faults.iter().any(|it| it.contains("unordered access")), "wait {seed}: {faults:?}");
        races += 1;
    }
    assert!(races >= 3, "{races}");
    Ok(())
}

/// The kind of each command that does work, in the order of issue, and those that must precede it.
fn work(program: &Program) -> Outcome<Vec<(NodeKind, HashSet<usize>)>> {
    let mut over = vec![HashSet::new(); program.streams.len()];
    let mut events = HashMap::new();
    let mut work = Vec::new();
    for position in program.issue_order()? {
        let over = &mut over[position.stream.index()];
        let kind = match program.command(position) {
            Command::Record(event) => {
                events.insert(event, over.clone());
                continue;
            }
            Command::Wait(event) => {
                over.extend(&events[event]);
                continue;
            }
            Command::Launch(_) => NodeKind::Kernel,
            Command::Copy { .. } => NodeKind::Memcpy,
            _ => NodeKind::Memset,
        };
        work.push((kind, over.clone()));
        over.insert(work.len() - 1);
    }
    Ok(work)
}

pub fn a_graph_has_the_order_and_concurrency_of_its_plan(emulator: &Emulator) -> Outcome {
    let [one, four, full] = [Streams::AtMost(1), Streams::AtMost(4), Streams::Full].map(Rig::new);
    for (rig, is_concurrent) in [(one, false), (four, true), (full, true), (in_turn(), true)] {
        let session = load(&rig)?;
        assert!(answer(&session, 0)? == answer(&session, 0)?);
        let graph = emulator.last_graph().ok_or("no graph")?;
        let work = work(plan(&session)?.program())?;
        assert!(graph.nodes.iter().map(|node| node.kind).eq(work.iter().map(|it| it.0)));
        for (second, (_, before)) in work.iter().enumerate() {
            let ordered =
                HashSet::from_iter((0..second).filter(|first| graph.orders(*first, second)));
            assert_eq!(ordered, *before, "before node {second} on {:?}", rig.config.streams);
        }
        let overlaps = work.iter().enumerate().any(|(node, (_, before))| before.len() < node);
        assert_eq!(overlaps, is_concurrent);
    }
    Ok(())
}
