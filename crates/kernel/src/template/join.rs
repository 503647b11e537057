//! Joins values that several threads of a block hold.

use streamloom_device_api::Dialect;
use streamloom_graph::BinaryOp;

use super::context::{Context, WARP};
use crate::ir::Val;

/// The most values that pass through shared memory together, and the most threads that one reads from.
const AT_ONCE: usize = 8;
const FAN: u32 = 8;

/// How the threads of a block form teams, each of which works on one item. All are powers of two.
#[derive(Clone, Copy)]
pub(super) struct Teams {
    pub threads: u32,
    /// The threads in a team.
    pub size: u32,
    /// Whether neighbouring threads are in neighbouring teams, and not in the same one.
    pub interleaved: bool,
}

impl Teams {
    pub fn per_block(self) -> u32 {
        self.threads / self.size
    }

    /// This thread's item, and its place in its team.
    pub fn seat<'b>(self, cx: Context<'b>, block: Val<'b>) -> (Val<'b>, Val<'b>) {
        let thread = cx.b.thread();
        let count = self.per_block();
        match self.interleaved {
            _ if count == 1 => (block, thread),
            true => (block * count + thread % count, thread / count % self.size),
            false => (block * count + thread / self.size, thread % self.size),
        }
    }

    /// Joins each of `values`, which are of one type, over a team, in a fixed order. All its threads
    /// get the results, and all of the block's must take part.
    pub fn join<'b>(self, cx: Context<'b>, operator: BinaryOp, values: &mut [Val<'b>]) {
        let b = cx.b;
        let thread = cx.b.thread();
        let mut distance = if self.interleaved { self.per_block() } else { 1 };
        let end = distance * self.size;
        while cx.device.dialect == Dialect::Cuda && distance < end.min(WARP) {
            values.iter_mut().for_each(|it| *it = it.binary(operator, it.shuffle_xor(distance)));
            distance *= 2;
        }
        while distance < end {
            let fan = (end / distance).min(FAN);
            let first = thread - thread / distance % fan * distance;
            let len = self.threads * values.len().min(AT_ONCE) as u32;
            let shared = b.shared_again(values[0].ty(), len);
            for values in values.chunks_mut(AT_ONCE) {
                let rows = || (0..len).step_by(self.threads as usize);
                rows().zip(&*values).for_each(|(row, it)| b.store(shared, thread + row, &[*it]));
                b.barrier();
                for (row, value) in rows().zip(values) {
                    let of = |other| b.load(shared, first + (row + other * distance), 1, None)[0];
                    *value = (1..fan).fold(of(0), |total, other| total.binary(operator, of(other)));
                }
                b.barrier();
            }
            distance *= fan;
        }
    }
}
