//! Packs the intermediates into arenas.
//!
//! Offsets here run through all the arenas as if they were one. No value straddles two.

mod greedy;
mod sweep;

use streamloom_device_api::{ByteRange, Limits, SlotId};

use crate::hazards::CommandId;
use crate::schedule::Waits;
use crate::workload::Workload;

/// Up to this many values are packed by comparing every two, which is tighter than a sweep.
const MAX_COMPARED: usize = 4096;

/// An intermediate that is used.
struct Item {
    value: usize,
    size: u64,
    /// The first and last tick at which it is in use.
    life: [usize; 2],
}

#[derive(Debug)]
pub(crate) struct Packing {
    /// The offset of each intermediate.
    pub offsets: Vec<u64>,
    /// The size of each arena.
    pub arenas: Vec<u64>,
    /// Whether the values were too many to compare.
    pub is_swept: bool,
    capacity: u64,
}

impl Packing {
    /// Lets two values share bytes if their lives, in `ticks`, do not overlap. That may take waits
    /// that the plan does not have yet. With `waits`, they share only if those already order them,
    /// unless there are too many values to check.
    pub fn new(
        workload: &Workload,
        limits: &Limits,
        ticks: &[[usize; 2]],
        waits: Option<&Waits>,
    ) -> Self {
        let values = &workload.intermediates;
        let capacity = limits.max_allocation / limits.alignment * limits.alignment;
        let items: Vec<Item> = (values.iter().enumerate())
            .filter_map(|(value, it)| {
                let starts = it.users.iter().map(|command| ticks[*command][0]);
                let ends = it.users.iter().map(|command| ticks[*command][1]);
                Some(Item {
                    value,
                    size: it.bytes.next_multiple_of(limits.alignment),
                    life: [starts.min()?, ends.max()?],
                })
            })
            .collect();
        let apart = |a: &Item, b: &Item| a.life[1] < b.life[0];
        let is_swept = items.len() > MAX_COMPARED;
        let placed = match waits {
            _ if is_swept => sweep::pack(&items, capacity),
            None => greedy::pack(&items, capacity, apart),
            Some(waits) => {
                let ends: Vec<_> =
                    values.iter().map(|value| outermost(&value.users, waits)).collect();
                greedy::pack(&items, capacity, |a, b| {
                    apart(a, b)
                        && ends[a.value].1.iter().all(|last| {
                            ends[b.value].0.iter().all(|first| waits.orders(*last, *first))
                        })
                })
            }
        };
        let mut offsets = vec![0; values.len()];
        let mut arenas = Vec::new();
        for (item, offset) in items.iter().zip(placed) {
            let arena = (offset / capacity) as usize;
            arenas.resize(arenas.len().max(arena + 1), 0);
            arenas[arena] = arenas[arena].max(offset % capacity + item.size);
            offsets[item.value] = offset;
        }
        Self { offsets, arenas, is_swept, capacity }
    }

    pub fn bytes(&self) -> u64 {
        self.arenas.iter().sum()
    }

    /// The final address of a range of the workload.
    pub fn relocate(&self, workload: &Workload, range: ByteRange) -> ByteRange {
        workload.intermediate(range.slot).map_or(range, |value| {
            let arena = self.offsets[value] / self.capacity;
            let offset = self.offsets[value] % self.capacity;
            ByteRange {
                slot: SlotId(workload.first_slot + arena as u32),
                offset: offset + range.offset,
                ..range
            }
        })
    }
}

/// The users that no other precedes, and those that no other follows.
fn outermost(users: &[CommandId], waits: &Waits) -> (Vec<CommandId>, Vec<CommandId>) {
    let frontier = |covers: &dyn Fn(CommandId, CommandId) -> bool| {
        users.iter().fold(Vec::new(), |mut kept: Vec<CommandId>, &user| {
            if !kept.iter().any(|other| covers(*other, user)) {
                kept.retain(|other| !covers(user, *other));
                kept.push(user);
            }
            kept
        })
    };
    (frontier(&|a, b| waits.orders(a, b)), frontier(&|a, b| waits.orders(b, a)))
}

/// The first offset from `offset` on at which `size` bytes lie within one arena.
fn within_arena(offset: u64, size: u64, capacity: u64) -> u64 {
    if offset % capacity + size > capacity { offset.next_multiple_of(capacity) } else { offset }
}

#[cfg(test)]
mod tests;
