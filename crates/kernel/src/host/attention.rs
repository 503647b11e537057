//! Attention on the CPU. A block takes a few queries, whose scores never leave the cache.

use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{DType, Term, ZeroedRows};

use super::elements::Cursor;
use super::epilogue::Epilogue;
use super::few_queries::{self, Entries};
use super::matrix::{Matrix, Number};
use super::{Room, SCRATCH, Scratch, Shape, Strided, distance, lanes, share, vectorized};
use crate::problem::Problem;
use crate::uses::TypedBuffer;
use crate::{Attention, Result, View};

/// The most scores that a block holds, unless that is under [`FEWEST_QUERIES`] rows of them.
const SCORES: usize = 96 << 10;
const FEWEST_QUERIES: usize = 12;

/// Up to this many queries for each head take the products of [`few_queries`].
const FEW: usize = 2;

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
    /// The queries that a block takes of each of its heads.
    per_block: usize,
    /// More than one only with few queries, and for heads that share their keys and values.
    heads_per_block: usize,
    has_few_queries: bool,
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

    let [_, k, v] = factors.each_ref().map(|factor| &factor.layout.strides);
    let rank = batch.len();
    let has_few_queries = m <= FEW && it.depth > 1 && k[rank] == 1 && v[rank + 1] == 1;
    let sharing = rank.checked_sub(1).filter(|axis| k[*axis] == 0 && v[*axis] == 0);
    // A group is taken whole, unless that would leave a thread with nothing to do.
    let group =
        sharing.map(|axis| batch[axis]).filter(|it| has_few_queries && heads / it >= threads);
    let heads_per_block = group.unwrap_or(1);
    let kernel = Kernel {
        epilogue,
        scoring,
        masking,
        factors,
        batch,
        sizes,
        per_block,
        heads_per_block,
        has_few_queries,
        zeroed: it.zeroed,
    };
    Ok((Arc::new(kernel), heads / heads_per_block * m.div_ceil(per_block)))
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

/// The queries of one block, which are neighbours among those of all heads.
struct Block<'a> {
    buffers: &'a [HostBuffer],
    /// The first one's head, and its position there.
    head: usize,
    top: usize,
    rows: usize,
}

impl Kernel {
    /// The start of a head's matrix, and the distances between its rows and between its columns.
    fn locate(&self, factor: &Factor, head: usize, buffers: &[HostBuffer]) -> (Cursor, [isize; 2]) {
        let Strided { offset, strides } = &factor.layout;
        let rank = self.batch.len();
        let start = offset + distance(head, &self.batch, &strides[..rank]);
        let first = Cursor::new(buffers[factor.buffer], factor.dtype).moved(start);
        (first, [strides[rank], strides[rank + 1]])
    }

    /// Sets `scores` to the products of a block's queries with the keys.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`].
    unsafe fn score(&self, block: &Block, scores: &mut [f32], [left, right]: &mut [Room; 2]) {
        let [m, depth, keys, _] = self.sizes;
        let [q, k, _] = &self.factors;
        let (k, k_strides) = self.locate(k, block.head, block.buffers);
        // SAFETY: the caller supplies the buffers that the views were checked against.
        unsafe {
            if self.has_few_queries {
                let queries = left.take::<f32>(block.rows * depth);
                for (row, query) in queries.chunks_exact_mut(depth).enumerate() {
                    let (q, [down, across]) = self.locate(q, block.head + row / m, block.buffers);
                    q.moved((row % m) as isize * down).read(query, across);
                }
                let keys = Entries { first: k, pitch: k_strides[1], count: keys, width: depth };
                return few_queries::score(queries, keys, scores, right);
            }
            let (q, q_strides) = self.locate(q, block.head, block.buffers);
            let q = q.moved(block.top as isize * q_strides[0]);
            let q = q.matrix::<f32>([block.rows, depth], q_strides, left);
            let k = k.matrix::<f32>([depth, keys], k_strides, right);
            f32::multiply([block.rows, keys, depth], scores.as_mut_ptr(), keys as isize, q, k);
        }
    }

    /// Sets `sums` to the products of a block's `weights` with the values.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`].
    unsafe fn mix(&self, block: &Block, weights: &[f32], sums: &mut [f32], room: &mut Room) {
        let [_, _, keys, n] = self.sizes;
        let (v, strides) = self.locate(&self.factors[2], block.head, block.buffers);
        // SAFETY: the caller supplies the buffers that the views were checked against.
        unsafe {
            if self.has_few_queries {
                let values = Entries { first: v, pitch: strides[0], count: keys, width: n };
                return few_queries::mix(weights, values, sums, room);
            }
            let weights = Matrix::rows(weights.as_ptr(), keys);
            let v = v.matrix::<f32>([keys, n], strides, room);
            f32::multiply([block.rows, n, keys], sums.as_mut_ptr(), n as isize, weights, v);
        }
    }
}

impl HostKernel for Kernel {
    unsafe fn run(&self, [index, ..]: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let [m, _, keys, n] = self.sizes;
        let per_head = m.div_ceil(self.per_block);
        let head = index as usize / per_head * self.heads_per_block;
        let top = index as usize % per_head * self.per_block;
        let rows = self.per_block.min(m - top) * self.heads_per_block;
        let block = Block { buffers, head, top, rows };
        let first = head * m + top;
        SCRATCH.with_borrow_mut(|scratch| {
            let Scratch { registers, tile, packed, widened, buffers: extended, .. } = scratch;
            let [scores, totals] = packed;
            let out = tile.take::<f32>(rows * n);
            let scores = scores.take::<f32>(rows * keys);
            let totals = totals.take::<f32>(rows);
            // Computes a formula of these rows' scores in place. It stores at a point's position in the
            // whole, so its buffer starts that far back.
            let mut rewrite = |formula: &Epilogue, row: usize, scores: &mut [f32]| {
                let points = (first + row) * keys..(first + row) * keys + scores.len();
                let own = scores.as_mut_ptr();
                extended.clear();
                extended.extend(buffers);
                extended.push(HostBuffer { ptr: own.wrapping_sub(points.start).cast(), len: 0 });
                // SAFETY: the caller supplies the launch's buffers, and the scores are this thread's.
                unsafe { formula.points(points, own, extended, registers) };
            };

            // SAFETY: the caller's promise.
            unsafe { self.score(&block, scores, widened) };
            rewrite(&self.scoring, 0, scores);
            totals.fill(1.0);
            vectorized(
                #[inline(always)]
                || {
                    for (row, total) in scores.chunks_exact_mut(keys.max(1)).zip(&mut *totals) {
                        *total = lanes::exponentiate(row);
                    }
                },
            );
            // SAFETY: the caller's promise.
            unsafe { self.mix(&block, scores, out, &mut widened[1]) };
            for (row, (sums, total)) in out.chunks_exact_mut(n).zip(&*totals).enumerate() {
                self.normalize(sums, *total, || {
                    let Some(masking) = &self.masking else { return false };
                    let hidden = &mut scores[row * keys..][..keys];
                    rewrite(masking, row, hidden);
                    hidden.iter().all(|it| *it == 1.0)
                });
            }
            let points = first * n..(first + rows) * n;
            // SAFETY: the caller supplies the buffers, and no other block has these queries.
            unsafe { self.epilogue.points(points, out.as_ptr(), buffers, registers) };
        });
    }
}
