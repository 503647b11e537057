//! Lays the constants out in slots that every run shares. Equal constants get one place.

use std::collections::HashMap;

use bytes::Bytes;
use streamloom_device_api::{ByteRange, Limits, SlotId};
use streamloom_graph::{Fingerprint, Tensor};

use crate::fuse::{BufferId, FusedGraph};
use crate::lengths::{binding_len, check_fits};
use crate::{Result, Staging};

/// What one of a planner's weight slots must hold before any plan runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WeightSlot {
    /// The slot's size.
    pub bytes: u64,
    /// Each constant, with its offset, in ascending order.
    pub parts: Vec<(u64, Bytes)>,
    /// The fingerprint of each, with its offset.
    pub contents: Vec<(Fingerprint, u64)>,
    /// If the slot was laid out before, the caller's number for it. It then has no parts.
    pub resident: Option<usize>,
}

/// Where a constant lies in a slot that was laid out before.
#[derive(Clone, Copy, Debug)]
pub struct Resident {
    /// The caller's number for the slot.
    pub slot: usize,
    /// The slot's size.
    pub slot_bytes: u64,
    /// The constant's place in it.
    pub offset: u64,
}

/// Looks for a constant among those of other planners.
pub type FindResident<'a> = &'a mut dyn FnMut(Fingerprint) -> Option<Resident>;

impl WeightSlot {
    /// The slot of a variable that starts as `initial`.
    pub fn of_variable(initial: &Tensor) -> Self {
        let bytes = Bytes::copy_from_slice(initial.as_bytes());
        Self { bytes: binding_len(bytes.len() as u64), parts: vec![(0, bytes)], ..Self::default() }
    }
}

/// Takes the constants out of `graph`. Returns the slots, and each constant buffer's place in them.
pub(crate) fn pack(
    graph: &mut FusedGraph,
    limits: &Limits,
    find: FindResident,
) -> Result<(Vec<WeightSlot>, Vec<Option<ByteRange>>)> {
    let mut slots: Vec<WeightSlot> = Vec::new();
    let mut places = vec![None; graph.buffers.len()];
    let mut placed: HashMap<Fingerprint, ByteRange> = HashMap::new();
    // In the order of first use, so that a run reads through them from start to end.
    let used: Vec<BufferId> = graph
        .kernels
        .iter()
        .flat_map(|kernel| &kernel.operands)
        .chain(&graph.outputs)
        .chain(graph.assignments.iter().map(|it| &it.1))
        .copied()
        .collect();
    for id in used {
        let Some(bytes) = graph.buffers[id].constant.take() else { continue };
        let fingerprint = Fingerprint::of(&bytes);
        if let Some(place) = placed.get(&fingerprint) {
            places[id] = Some(*place);
            continue;
        }
        let len = binding_len(bytes.len() as u64);
        check_fits(&graph.buffers[id].name, len, limits)?;
        let padded = len.next_multiple_of(limits.alignment).min(limits.max_allocation);
        let found = find(fingerprint);
        let resident = found.map(|found| found.slot);
        let last = slots.iter().rposition(|slot| slot.resident == resident);
        let has_room = |index: &usize| slots[*index].bytes + padded <= limits.max_allocation;
        let index = last.filter(|index| found.is_some() || has_room(index)).unwrap_or_else(|| {
            let bytes = found.map_or(0, |found| found.slot_bytes);
            slots.push(WeightSlot { bytes, resident, ..WeightSlot::default() });
            slots.len() - 1
        });
        let offset = found.map_or(slots[index].bytes, |found| found.offset);
        let place = ByteRange { slot: SlotId(Staging::SLOTS + index as u32), offset, len };
        places[id] = Some(place);
        placed.insert(fingerprint, place);
        if found.is_none() {
            slots[index].contents.push((fingerprint, offset));
            slots[index].parts.push((offset, bytes));
            slots[index].bytes += padded;
        }
    }
    Ok((slots, places))
}
