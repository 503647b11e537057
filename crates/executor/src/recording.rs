//! A plan as one frame has recorded it, and which of its commands differ in another run.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use streamloom_device_api::{Command, Device, Position, SlotId, StreamId};
use streamloom_graph::Bindings;

use crate::plans::{CompiledPlan, Runnable};

/// All that can differ between two runs of one plan in one frame.
pub(crate) struct Arguments<D: Device> {
    /// Present if the plan is for a range.
    shape: Option<Bindings>,
    /// The memory of each tensor that is used where it lies. A weak handle keeps its address from
    /// being given to another, so equal addresses mean the same memory.
    tensors: Vec<Weak<D::Memory>>,
}

impl<D: Device> Arguments<D> {
    pub fn new(runnable: &Runnable<D>, tensors: &[Arc<D::Memory>]) -> Self {
        let shape = runnable.shape.as_ref().map(|shape| shape.sized.bindings.clone());
        Self { shape, tensors: tensors.iter().map(Arc::downgrade).collect() }
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.tensors.iter().zip(&other.tensors).all(|(a, b)| a.ptr_eq(b))
    }
}

pub(crate) struct Recording<D: Device> {
    pub plan: Weak<CompiledPlan<D>>,
    pub replay: D::Replay,
    /// Those that the replay has.
    pub arguments: Arguments<D>,
    /// Those of the latest run, if the device could not give them to the replay.
    pub refused: Option<Arguments<D>>,
}

impl<D: Device> Recording<D> {
    pub fn new(runnable: &Runnable<D>, replay: D::Replay, arguments: Arguments<D>) -> Self {
        Self { plan: Arc::downgrade(&runnable.compiled), replay, arguments, refused: None }
    }

    pub fn is_of(&self, runnable: &Runnable<D>) -> bool {
        std::ptr::eq(self.plan.as_ptr(), Arc::as_ptr(&runnable.compiled))
    }

    pub fn is_of_a_cached_plan(&self) -> bool {
        self.plan.strong_count() > 0
    }

    /// Whether it keeps memory alive that the pool has let go of.
    pub fn holds_freed_memory(&self) -> bool {
        self.arguments.tensors.iter().any(|memory| memory.strong_count() == 0)
    }

    /// The commands of a run of its plan that may not be as it has them.
    pub fn changes(&self, runnable: &Runnable<D>, arguments: &Arguments<D>) -> Vec<Position> {
        let mut changes = match (&runnable.shape, &self.arguments.shape) {
            (Some(shape), Some(recorded)) => shape.range.changes(recorded, &shape.sized.bindings),
            _ => Vec::new(),
        };
        let tensors = self.arguments.tensors.iter().zip(&arguments.tensors);
        let slots = runnable.staging().tensors.iter().zip(tensors);
        let moved: HashSet<SlotId> =
            slots.filter(|(_, (old, new))| !old.ptr_eq(new)).map(|(it, _)| it.slot).collect();
        if moved.is_empty() {
            return changes;
        }
        for (stream, commands) in (0..).map(StreamId).zip(&runnable.program().streams) {
            let users = commands.iter().enumerate().filter(|(_, it)| names_any(it, &moved));
            changes.extend(users.map(|(index, _)| Position { stream, index }));
        }
        changes.sort_unstable();
        changes.dedup();
        changes
    }
}

fn names_any(command: &Command, slots: &HashSet<SlotId>) -> bool {
    match command {
        Command::Launch(launch) => launch.buffers.iter().any(|range| slots.contains(&range.slot)),
        _ => command.accesses().any(|access| slots.contains(&access.region.first.slot)),
    }
}
