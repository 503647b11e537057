//! Lays the constants out in slots that every run shares.

use bytes::Bytes;
use streamloom_device_api::{ByteRange, Limits, SlotId};

use streamloom_graph::Tensor;

use crate::fuse::{BufferId, FusedGraph};
use crate::workload::{binding_len, check_fits};
use crate::{Result, Staging};

/// What one of a planner's weight slots must hold before any plan runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WeightSlot {
    /// The slot's size.
    pub bytes: u64,
    /// Each constant, with its offset, in ascending order.
    pub parts: Vec<(u64, Bytes)>,
}

impl WeightSlot {
    /// The slot of a variable that starts as `initial`.
    pub fn of_variable(initial: &Tensor) -> Self {
        let bytes = Bytes::copy_from_slice(initial.as_bytes());
        Self { bytes: binding_len(bytes.len() as u64), parts: vec![(0, bytes)] }
    }
}

/// Takes the constants out of `graph`. Returns the slots, and each constant buffer's place in them.
pub(crate) fn pack(
    graph: &mut FusedGraph,
    limits: &Limits,
) -> Result<(Vec<WeightSlot>, Vec<Option<ByteRange>>)> {
    let mut slots: Vec<WeightSlot> = Vec::new();
    let mut places = vec![None; graph.buffers.len()];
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
        let len = binding_len(bytes.len() as u64);
        check_fits(&graph.buffers[id].name, len, limits)?;
        let padded = len.next_multiple_of(limits.alignment).min(limits.max_allocation);
        if slots.last().is_none_or(|slot| slot.bytes + padded > limits.max_allocation) {
            slots.push(WeightSlot::default());
        }
        let index = slots.len() - 1;
        let offset = slots[index].bytes;
        places[id] = Some(ByteRange { slot: SlotId(Staging::SLOTS + index as u32), offset, len });
        slots[index].parts.push((offset, bytes));
        slots[index].bytes += padded;
    }
    Ok((slots, places))
}
