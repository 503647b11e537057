//! Writes a finished schedule out as a [`Program`].

use streamloom_device_api::{Command, EventId, MemoryKind, Position, Program, Slot, StreamId};

use crate::strategy::Candidate;
use crate::workload::Workload;

/// The program, and the position of each command in it.
pub(crate) fn emit(
    workload: &Workload,
    candidate: &Candidate,
    weight_slots: &[u64],
) -> (Program, Vec<Position>) {
    let Candidate { plan, packing, waits, .. } = candidate;
    let mut program = Program::default();
    program.kernels.clone_from(&workload.kernels);
    let device = |initialized| {
        move |bytes: &u64| Slot { kind: MemoryKind::Device, bytes: *bytes, initialized }
    };
    program.slots.extend(workload.staging.slots());
    program.slots.extend(weight_slots.iter().map(device(true)));
    let tensors = workload.staging.tensors.iter();
    program.slots.extend(tensors.map(|tensor| device(tensor.input.is_some())(&tensor.bytes)));
    program.slots.extend(packing.arenas.iter().map(device(false)));

    let mut streams = vec![Vec::new(); plan.streams];
    let mut events = 0;
    let mut record = |own: &mut Vec<Command>| {
        own.push(Command::Record(EventId(events)));
        events += 1;
        EventId(events - 1)
    };
    if !waits.forks.is_empty() {
        let start = record(&mut streams[0]);
        waits.forks.iter().for_each(|stream| streams[*stream].push(Command::Wait(start)));
    }
    let mut is_awaited = vec![false; plan.order.len()];
    waits
        .before
        .iter()
        .flatten()
        .chain(&waits.joins)
        .for_each(|command| is_awaited[*command] = true);
    let mut event_of = vec![EventId(0); plan.order.len()];
    let mut positions = vec![Position { stream: StreamId(0), index: 0 }; plan.order.len()];
    for &command in &plan.order {
        let own = &mut streams[plan.stream_of[command]];
        own.extend(waits.before[command].iter().map(|other| Command::Wait(event_of[*other])));
        positions[command] =
            Position { stream: StreamId(plan.stream_of[command] as u32), index: own.len() };
        let mut placed = workload.commands[command].command.clone();
        let ranges = match &mut placed {
            Command::Launch(launch) => {
                let regions = launch.accesses.iter_mut().map(|access| &mut access.region.first);
                launch.buffers.iter_mut().chain(regions).collect()
            }
            Command::Copy { from, to } => vec![from, to],
            Command::FillZero(range) => vec![range],
            _ => Vec::new(),
        };
        ranges.into_iter().for_each(|range| *range = packing.relocate(workload, *range));
        own.push(placed);
        if is_awaited[command] {
            event_of[command] = record(own);
        }
    }
    streams[0].extend(waits.joins.iter().map(|command| Command::Wait(event_of[*command])));
    program.streams = streams;
    program.events = events;
    (program, positions)
}
