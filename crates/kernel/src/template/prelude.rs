//! What a block does before it first reads anything but constants.

use streamloom_graph::Dim;

use super::context::Context;
use super::rows;
use crate::ir::{ArrayId, Builder, Type};
use crate::problem::{Ensemble, Kind, Problem};

/// Makes the shared memory in which a prelude leaves its rows. Returns it with the operand that it stands for.
pub(super) fn reserve(b: &Builder, ensemble: &Ensemble) -> Option<(usize, ArrayId)> {
    let (prelude, rows) = ensemble.prelude.as_ref()?;
    let len = Dim::product(&prelude.shape[first_of_row(prelude)..]);
    let len = len.constant().expect("a prelude's rows have a constant length") as u32;
    Some((prelude.store.operand, b.shared(Type::F32, (rows * len).next_multiple_of(4))))
}

fn first_of_row(prelude: &Problem) -> usize {
    let Kind::Rows { first } = prelude.kind else { unreachable!("a prelude normalises rows") };
    first
}

impl Context<'_> {
    /// Waits for earlier launches where those overlap, and runs any prelude. Every thread must take part.
    pub(super) fn await_inputs(self) {
        if self.device.overlaps_launches {
            self.b.await_earlier_launches();
        }
        if let Some((prelude, count)) = &self.ensemble.prelude {
            rows::in_one_block(self.turned_to(prelude), first_of_row(prelude), *count);
            self.b.barrier();
        }
    }
}
