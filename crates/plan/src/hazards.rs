//! Finds which commands must follow which, from the bytes that they touch.
//!
//! It runs twice: on values in slots of their own, which gives the flow of data, and on their final
//! addresses, which adds what reusing memory demands.

use std::collections::BTreeMap;

use streamloom_device_api::{Access, AccessKind};

use crate::workload::TaskId;

/// The commands that have touched a stretch of bytes since it was last written.
#[derive(Clone, Default)]
struct Stretch {
    end: u64,
    writer: Option<TaskId>,
    readers: Vec<TaskId>,
    updaters: Vec<TaskId>,
}

/// For each task, those before it in `order` with which it conflicts; what follows from those may be
/// left out. With `streams`, a later user on the same stream stands for an earlier one.
pub(crate) fn find<A: Iterator<Item = Access>>(
    order: impl ExactSizeIterator<Item = TaskId>,
    accesses: impl Fn(TaskId) -> A,
    streams: Option<&[usize]>,
) -> Vec<Vec<TaskId>> {
    let mut dependencies = vec![Vec::new(); order.len()];
    let mut slots: Vec<BTreeMap<u64, Stretch>> = Vec::new();
    for task in order {
        let found = &mut dependencies[task];
        let join = |users: &mut Vec<TaskId>| {
            if let Some(streams) = streams {
                users.retain(|user| streams[*user] != streams[task]);
            }
            users.push(task);
        };
        for Access { kind, region } in accesses(task) {
            let slot = region.first.slot.index();
            let untouched =
                || BTreeMap::from([(0, Stretch { end: u64::MAX, ..Stretch::default() })]);
            slots.resize_with(slots.len().max(slot + 1), untouched);
            let stretches = &mut slots[slot];
            for start in (0..region.count).map(|run| region.first.offset + run * region.stride) {
                let end = start + region.first.len;
                cut(stretches, start);
                cut(stretches, end);
                if kind == AccessKind::Write {
                    for (_, old) in stretches.extract_if(start..end, |_, _| true) {
                        found.extend(old.writer.into_iter().chain(old.readers).chain(old.updaters));
                    }
                    stretches
                        .insert(start, Stretch { end, writer: Some(task), ..Stretch::default() });
                    continue;
                }
                for Stretch { writer, readers, updaters, .. } in
                    stretches.range_mut(start..end).map(|entry| entry.1)
                {
                    let (alike, others) = if kind == AccessKind::Read {
                        (readers, updaters)
                    } else {
                        (updaters, readers)
                    };
                    found.extend(writer.iter().chain(&*others));
                    join(alike);
                }
            }
        }
        found.retain(|other| *other != task);
        found.sort_unstable();
        found.dedup();
    }
    dependencies
}

/// Makes `at` a boundary between stretches.
fn cut(stretches: &mut BTreeMap<u64, Stretch>, at: u64) {
    if let Some((_, before)) =
        stretches.range_mut(..at).next_back().filter(|(_, before)| before.end > at)
    {
        let after = before.clone();
        before.end = at;
        stretches.insert(at, after);
    }
}
