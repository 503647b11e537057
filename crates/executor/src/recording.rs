//! A plan as one frame has recorded it, and which of its commands differ in another run.

use std::sync::{Arc, Weak};

use streamloom_device_api::{Command, Device, Position, Program, SlotId, StreamId, Work};

use crate::plans::{CompiledPlan, CompiledShape, Runnable};

/// All that can differ between two runs of one plan in one frame.
pub(crate) struct Arguments<D: Device> {
    shape: Option<Arc<CompiledShape<D>>>,
    /// The memory of each tensor that is used where it lies. A weak handle keeps its address from
    /// being given to another, so equal addresses mean the same memory.
    tensors: Vec<Weak<D::Memory>>,
}

impl<D: Device> Arguments<D> {
    pub fn new(runnable: &Runnable<D>, tensors: &[Arc<D::Memory>]) -> Self {
        Self {
            shape: runnable.shape.clone(),
            tensors: tensors.iter().map(Arc::downgrade).collect(),
        }
    }

    fn has_shape_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| it.shape.as_ref().map(|it| &it.sized.bindings));
        own == other
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.has_shape_of(other)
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

    /// The commands of a run of its plan that are not as it has them.
    pub fn changes(&self, runnable: &Runnable<D>, arguments: &Arguments<D>) -> Vec<Position> {
        let program = runnable.program();
        let old_shape = self.arguments.shape.as_ref();
        let old_shape = old_shape.filter(|_| !self.arguments.has_shape_of(arguments));
        let mut is_moved = vec![false; program.slots.len()];
        let tensors = self.arguments.tensors.iter().zip(&arguments.tensors);
        for (tensor, (old, new)) in runnable.staging().tensors.iter().zip(tensors) {
            is_moved[tensor.slot.index()] = !old.ptr_eq(new);
        }
        let mut changes = Vec::new();
        for (stream, commands) in (0..).map(StreamId).zip(&program.streams) {
            for (index, command) in commands.iter().enumerate() {
                let position = Position { stream, index };
                if names_slot(command, |slot| is_moved[slot.index()])
                    || old_shape.is_some_and(|old| differs(&old.sized.program, program, position))
                {
                    changes.push(position);
                }
            }
        }
        changes
    }
}

fn names_slot(command: &Command, is_wanted: impl Fn(SlotId) -> bool) -> bool {
    match command {
        Command::Launch(launch) => launch.buffers.iter().any(|range| is_wanted(range.slot)),
        _ => command.accesses().any(|access| is_wanted(access.region.first.slot)),
    }
}

/// Whether two programs of one range do different things at `position`.
fn differs(old: &Program, new: &Program, position: Position) -> bool {
    match (old.command(position), new.command(position)) {
        (Command::Launch(before), Command::Launch(now)) => {
            let has_other_kernel = matches!(now.work, Work::Kernel { kernel, .. }
                if !Arc::ptr_eq(&old.kernels[kernel.index()], &new.kernels[kernel.index()]));
            has_other_kernel || before.work != now.work || before.buffers != now.buffers
        }
        (before, now) => before != now,
    }
}
