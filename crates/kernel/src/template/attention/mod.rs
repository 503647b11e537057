//! Attention that never stores its scores.
//!
//! The keys are taken a few at a time. Each query keeps the greatest score so far, and its sums of
//! weights and of weighted values relative to that, which are scaled down when it grows.

mod registers;
mod shared;
mod split;
mod survey;
mod tensor_cores;

use streamloom_device_api::{DeviceClass, DeviceInfo, Dialect};
use streamloom_graph::{BinaryOp, DType, Dim, UnaryOp, ZeroedRows};

use super::context::{Context, Geometry, below};
use super::hooks::{Given, Point};
use crate::ir::{Val, Var};
use crate::problem::Sweep;
use crate::{Attention, View, tensor_core_type};

/// The widest head whose sums a thread's registers hold.
const WIDEST: u32 = 128;

/// Whether `device` can run attention as one kernel, if its queries and values have these widths, and its
/// three factors lie in memory as `stored`.
pub fn attention_fits(device: &DeviceInfo, stored: &[DType], depth: u32, width: u32) -> bool {
    if let Some(factors) = tensor_core_type(device, stored) {
        return depth.min(width) > 0 && tensor_cores::fits(device, factors, depth, width);
    }
    let is_small = depth.max(width) <= WIDEST;
    depth.min(width) > 0
        && match device.class {
            _ if device.dialect == Dialect::Host => true,
            DeviceClass::Gpu => is_small && shared::fits(device, depth, width, 1),
            _ => is_small,
        }
}

/// What all variants work with.
#[derive(Clone, Copy)]
struct Heads<'b> {
    cx: Context<'b>,
    it: &'b Attention,
    scores: Context<'b>,
    /// The number of axes of the batch, and the number of queries and the width of a value.
    batch: usize,
    m: &'b Dim,
    width: u32,
}

pub(super) fn build(cx: Context, it: &Attention, sweep: &Sweep) -> Geometry {
    let shape = &cx.problem.shape;
    let factors =
        tensor_core_type(cx.device, &[&it.q, &it.k, &it.v].map(|view| cx.stored_type(view)));
    let factors = factors.filter(|_| matches!(sweep, Sweep::Whole | Sweep::Causal(_)));
    // Tensor cores round the weights that the scores become.
    let problem = &cx.problem.scores(it, cx.problem.store.operand);
    let scores = Context { problem, is_rounded: factors.is_some(), ..cx };
    let batch = shape.len() - 2;
    let width = shape[batch + 1].constant().expect("attention is fused only at constant widths");
    let heads = Heads { cx, it, scores, batch, m: &shape[batch], width: width as u32 };
    match (sweep, factors) {
        (Sweep::Survey, _) => survey::build(heads),
        (Sweep::Split(it), _) => split::build(heads, it),
        (Sweep::Causal(findings), Some(factors)) => {
            tensor_cores::build(heads, factors, Some(findings))
        }
        (_, Some(factors)) => tensor_cores::build(heads, factors, None),
        (_, None) if cx.is_gpu() => shared::build(heads),
        (_, None) => registers::build(heads),
    }
}

/// One head of a factor, as lines of a constant length.
#[derive(Clone, Copy)]
struct Lines<'b> {
    cx: Context<'b>,
    view: &'b View,
    first: Val<'b>,
    /// The distance between lines, and between the elements of one.
    pitch: &'b Dim,
    step: &'b Dim,
    len: u32,
    is_wide: bool,
}

impl<'b> Lines<'b> {
    /// The four elements of `line` from `start`, a multiple of 4. Those past its end are zero.
    fn four(self, line: Val<'b>, start: Val<'b>, exists: Option<Val<'b>>) -> Vec<Val<'b>> {
        let b = self.cx.b;
        let array = self.cx.array(self.view.operand);
        let load = |at: Val<'b>, width| {
            let inside = at.constant().is_none_or(|at| at >= self.len).then(|| at.less(self.len));
            let address = self.first + line * self.pitch + at * self.step;
            b.load(array, address, width, Val::both(exists, inside))
        };
        match self.is_wide {
            true => load(start, 4),
            false => (0..4).flat_map(|lane| load(start + lane, 1)).collect(),
        }
    }
}

impl<'b> Heads<'b> {
    fn count(self) -> Dim {
        Dim::product(&self.cx.problem.shape[..self.batch])
    }

    /// The queries, the keys and the values of one head.
    fn factors(self, head: Val<'b>) -> [Lines<'b>; 3] {
        let Self { cx, it, batch, .. } = self;
        let lines = |view: &'b View, along: usize, len: u32| {
            let strides = &view.layout.strides;
            let pitch = &strides[batch + 1 - along];
            let step = &strides[batch + along];
            let others = strides[..batch].iter().chain([pitch]);
            let is_wide = cx.is_wide(view, &[len.into()], std::slice::from_ref(step), others);
            let first = cx.address(&view.layout, &Point::new([(0..batch, head)]));
            Lines { cx, view, first, pitch, step, len, is_wide }
        };
        [lines(&it.q, 1, it.depth), lines(&it.k, 0, it.depth), lines(&it.v, 1, self.width)]
    }

    fn point(self, head: Val<'b>, row: Val<'b>, column: Val<'b>) -> Point<'b> {
        let batch = self.batch;
        Point::new([(0..batch, head), (batch..batch + 1, row), (batch + 1..batch + 2, column)])
    }

    /// The score of a query that exists. A key past the last, in a tile of `tile`, gets no weight.
    fn score(self, [head, query, key]: [Val<'b>; 3], product: Val<'b>, tile: u32) -> Val<'b> {
        let cx = self.scores;
        let exists = below(key, &self.it.keys, tile);
        let point = self.point(head, query, exists.map_or(key, |_| key.min(&(&self.it.keys - 1))));
        let score =
            cx.evaluate(self.it.result, &point, Given { core: &[product], ..Given::default() })[0];
        exists.map_or(score, |exists| exists.select(score, cx.b.float(f32::NEG_INFINITY)))
    }

    /// Raises `greatest` to `rival`. Returns what to subtract from scores, and what scales earlier sums.
    fn raise(self, greatest: Var<'b>, rival: Val<'b>) -> (Val<'b>, Val<'b>) {
        let b = self.cx.b;
        let before = greatest.get();
        let now = before.max(rival);
        greatest.set(now);
        // While every key is masked, the weights must be zero and not NaN.
        let base = now.max(b.float(f32::MIN));
        (base, (before - base).unary(UnaryOp::Exp))
    }

    /// What a query's sums are multiplied by, given the `total` of its weights.
    fn inverse(self, head: Val<'b>, query: Val<'b>, total: Val<'b>) -> Val<'b> {
        let b = self.cx.b;
        let one = b.float(1.0);
        // The greatest score has the weight 1, so the total is zero only if every score is minus
        // infinity. Zero is then divided by zero, as in the graph, unless the weights are to be zero.
        let is_empty = total.equal(b.float(0.0));
        let is_zeroed = match self.it.zeroed {
            ZeroedRows::None if self.cx.sizes.less(0, &self.it.keys) => return one / total,
            // With no keys, it is a sum of nothing.
            ZeroedRows::None | ZeroedRows::All => is_empty,
            // Few queries get here, so the mask is read again, and the main loop keeps no record of it.
            ZeroedRows::Masked(is_hidden) => {
                let is_masked = b.var(is_empty);
                b.when(Some(is_empty), || {
                    b.repeat(b.index(0), &self.it.keys, 1, |key| {
                        let point = self.point(head, query.min(&(self.m - 1)), key);
                        let hidden = self.scores.evaluate(is_hidden, &point, Given::default())[0];
                        is_masked.set(is_masked.get().binary(BinaryOp::And, hidden));
                    })
                });
                is_masked.get()
            }
        };
        is_zeroed.select(one, one / total)
    }

    /// Stores `sums`, which are up to four from `column` on, times their query's [`inverse`](Self::inverse).
    fn finish(self, [head, query, column]: [Val<'b>; 3], sums: &[Val<'b>], inverse: Val<'b>) {
        let cx = self.cx;
        let value = |sum: &Val<'b>| match self.it.zeroed {
            ZeroedRows::All => {
                inverse.unary(UnaryOp::IsNan).select(cx.b.float(0.0), *sum * inverse)
            }
            _ => *sum * inverse,
        };
        let values: Vec<Val> = sums.iter().map(value).collect();
        let width = if self.width.is_multiple_of(4) { 4 } else { 1 };
        for (lane, core) in (0..).zip(values.chunks(width as usize)) {
            let column = column + lane;
            let given = Given { core, ..Given::default() };
            let exists = column.constant().is_none().then(|| column.less(self.width));
            cx.b.when(exists, || cx.store(&self.point(head, query, column).wide(width), given));
        }
    }
}
