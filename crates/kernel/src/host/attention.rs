//! Attention on the CPU. A block takes a few queries, whose scores never leave the cache.

use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{DType, Term, ZeroedRows};

use super::elements::Cursor;
use super::epilogue::Epilogue;
use super::matrix::{Matrix, Number};
use super::{Room, SCRATCH, Scratch, Shape, Strided, distance, lanes, share, vectorized};
use crate::problem::Problem;
use crate::uses::TypedBuffer;
use crate::{Attention, Result, View};

/// The most scores that a block holds, unless that is under [`FEWEST_QUERIES`] rows of them.
const SCORES: usize = 96 << 10;
const FEWEST_QUERIES: usize = 12;

struct Factor {
    buffer: usize,
    dtype: DType,
    layout: Strided,
}

struct Kernel {
    epilogue: Epilogue,
    /// Turns products into scores in place, in a buffer after the launch's own.
    scoring: Epilogue,
    /// In the same way, writes 1 for each key that is masked, if wholly masked queries give zeros.
    masking: Option<Epilogue>,
    /// `q`, `k` and `v`.
    factors: [Factor; 3],
    batch: Vec<usize>,
    /// The queries, their width, the keys, and the width of a value.
    sizes: [usize; 4],
    per_block: usize,
    zeroed: ZeroedRows,
}

pub(super) fn build(
    problem: &Problem,
    it: &Attention,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    // The scores lie in a thread's scratch, which follows the launch's buffers and is no operand.
    let scratch = TypedBuffer { operand: usize::MAX, dtype: DType::F32 };
    let buffers = [numbers.buffers, &[scratch]].concat();
    let in_place = |scores: &Problem| Epilogue::new(scores, Shape { buffers: &buffers, ..numbers });
    let mut scores = problem.scores(it, scratch.operand);
    let scoring = in_place(&scores)?;
    let masking = match it.zeroed {
        ZeroedRows::Masked(is_hidden) => {
            scores.result = scores.formula.push(Term::Cast(is_hidden), DType::F32);
            Some(in_place(&scores)?)
        }
        _ => None,
    };
    let factor = |view: &View| {
        let buffer = numbers.buffer(view.operand);
        let dtype = numbers.dtype(view.operand);
        Ok(Factor { buffer, dtype, layout: numbers.strided(&view.layout)? })
    };
    let factors = [factor(&it.q)?, factor(&it.k)?, factor(&it.v)?];
    let mut batch = numbers.sizes(&problem.shape)?;
    let sides = batch.split_off(batch.len() - 2);
    let heads = batch.iter().product::<usize>();
    let m = sides[0];
    let keys = numbers.signed(&it.keys)? as usize;
    let most = (SCORES / keys.max(1)).min(share(heads * m, keys * 4, threads)).max(FEWEST_QUERIES);
    let sizes = [m, it.depth as usize, keys, sides[1]];
    let per_block = m.div_ceil(m.div_ceil(most));
    let kernel =
        Kernel { epilogue, scoring, masking, factors, batch, sizes, per_block, zeroed: it.zeroed };
    Ok((Arc::new(kernel), heads * m.div_ceil(per_block)))
}

impl Kernel {
    /// Divides a query's `sums` by the `total` of its weights, which is zero if every score is minus
    /// infinity. `is_masked` tells whether the mask is the reason.
    fn normalize(&self, sums: &mut [f32], total: f32, is_masked: impl FnOnce() -> bool) {
        match self.zeroed {
            ZeroedRows::Masked(_) if total == 0.0 && is_masked() => {}
            ZeroedRows::All if total == 0.0 => {}
            ZeroedRows::All if total.is_nan() => sums.fill(0.0),
            _ => {
                let inverse = total.recip();
                sums.iter_mut().for_each(|sum| *sum *= inverse);
            }
        }
    }
}

impl HostKernel for Kernel {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let [m, depth, keys, n] = self.sizes;
        let rank = self.batch.len();
        let block = block[0] as usize;
        let per_head = m.div_ceil(self.per_block);
        let head = block / per_head;
        let top = block % per_head * self.per_block;
        let first = head * m + top;
        let rows = self.per_block.min(m - top);
        // The rows of this head's factor from `top` on, with these sizes.
        let matrix = |factor: &Factor, top: usize, sizes, room: &mut Room| {
            let Strided { offset, strides } = &factor.layout;
            let start = offset + distance(head, &self.batch, &strides[..rank]);
            let first = Cursor::new(buffers[factor.buffer], factor.dtype)
                .moved(start + top as isize * strides[rank]);
            // SAFETY: the caller supplies the buffers that the views were checked against.
            unsafe { first.matrix::<f32>(sizes, [strides[rank], strides[rank + 1]], room) }
        };
        let [q, k, v] = &self.factors;
        SCRATCH.with_borrow_mut(
            |Scratch {
                 registers, tile, packed, widened: [left, right], buffers: extended, ..
             }| {
                let [scores, totals] = packed;
                let out = tile.take::<f32>(rows * n);
                let scores = scores.take::<f32>(rows * keys);
                let totals = totals.take::<f32>(rows);
                // The scoring stores at a point's position in the whole, so its buffer starts that far back.
                let own = scores.as_mut_ptr();
                extended.clear();
                extended.extend(buffers);
                extended.push(HostBuffer { ptr: own.wrapping_sub(first * keys).cast(), len: 0 });
                // SAFETY: the caller supplies the buffers that the views were checked against, and the scores
                // and the sums are this thread's scratch. No other block has these queries.
                unsafe {
                    let q = matrix(q, top, [rows, depth], left);
                    let k = matrix(k, 0, [depth, keys], right);
                    f32::multiply([rows, keys, depth], own, keys as isize, q, k);
                    self.scoring.points(
                        first * keys..(first + rows) * keys,
                        own,
                        extended,
                        registers,
                    );
                    totals.fill(1.0);
                    vectorized(
                        #[inline(always)]
                        || {
                            for (row, total) in
                                scores.chunks_exact_mut(keys.max(1)).zip(&mut *totals)
                            {
                                *total = lanes::exponentiate(row);
                            }
                        },
                    );
                    let weights = Matrix::rows(scores.as_ptr(), keys);
                    let v = matrix(v, 0, [keys, n], right);
                    f32::multiply([rows, n, keys], out.as_mut_ptr(), n as isize, weights, v);
                    for (row, (sums, total)) in out.chunks_exact_mut(n).zip(&*totals).enumerate() {
                        self.normalize(sums, *total, || {
                            let Some(masking) = &self.masking else { return false };
                            let points = (first + row) * keys..(first + row + 1) * keys;
                            let hidden = own.add(row * keys);
                            masking.points(points, hidden, extended, registers);
                            std::slice::from_raw_parts(hidden, keys).iter().all(|it| *it == 1.0)
                        });
                    }
                    self.epilogue.points(
                        first * n..(first + rows) * n,
                        out.as_ptr(),
                        buffers,
                        registers,
                    );
                }
            },
        );
    }
}
