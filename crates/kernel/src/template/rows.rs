//! Any number of reductions over a row, and then a store: softmax, normalisations and plain
//! reductions, each in one launch.

use streamloom_device_api::Dialect;
use streamloom_graph::{Dim, Reduction, TermId};

use super::hooks::{Given, Point};
use super::{Context, Geometry, THREADS, below};
use crate::Leaf;
use crate::fused::reductions;
use crate::ir::Val;
use crate::layout::collapse;
use crate::sizes::always_multiple_of;

const WARP: u32 = 32;
/// The longest row that each number of threads keeps in registers.
const HELD: [(u32, u32); 3] = [(32, 128), (128, 512), (256, 2048)];
/// The longest row that one thread reduces alone. Beyond it, rounding errors would pile up.
const SERIAL_ROW: i64 = 4096;

#[derive(Clone, Copy)]
struct Rows<'b> {
    cx: Context<'b>,
    first: usize,
    /// The threads that share a row.
    lanes: u32,
    width: u32,
    /// How many points each thread holds, if it holds its share of the row. Otherwise it loops over
    /// the row again for each reduction.
    held: Option<u32>,
}

pub(super) fn build(cx: Context, first: usize) -> Geometry {
    let shape = &cx.problem.shape;
    let (count, len) = (Dim::product(&shape[..first]), Dim::product(&shape[first..]));
    let adjacent = cx.problem.formula.leaves().filter_map(Leaf::layout).any(|layout| {
        collapse(&shape[first..], &layout.strides[first..]).last().is_some_and(|run| run.1 == 1)
    });
    let serial = match cx.is_gpu() {
        // Neighbouring threads should read neighbouring elements, whichever way the rows run.
        true => {
            len.constant().is_some_and(|len| len <= 16)
                || (!adjacent && !cx.sizes.less(&count, 4096))
        }
        false => true,
    } && !cx.sizes.less(SERIAL_ROW, &len);
    let width = if adjacent && always_multiple_of(&len, 4) { 4 } else { 1 };
    if serial {
        let rows = Rows { cx, first, lanes: 1, width, held: None };
        return cx.for_each(&count, |row| rows.body(row, cx.b.index(0), None));
    }
    let fitting = HELD.into_iter().find(|(_, longest)| !cx.sizes.less(*longest, &len));
    let lanes = fitting.map_or(THREADS, |(lanes, _)| lanes);
    let longest = fitting.map(|(_, longest)| len.constant().map_or(longest, |len| len as u32));
    let rows =
        Rows { cx, first, lanes, width, held: longest.map(|len| len.div_ceil(lanes * width)) };
    let threads = lanes.max(4 * WARP);
    let per_block = threads / lanes;
    cx.launch(threads, count.ceil_div(per_block), |block| {
        let (row, lane) = match per_block {
            1 => (block, cx.b.thread()),
            _ => (block * per_block + cx.b.thread() / lanes, cx.b.thread() % lanes),
        };
        // Threads past the last row must still reach the barriers, so they go on and load nothing.
        rows.body(row, lane, below(row, &count, per_block));
    })
}

impl<'b> Rows<'b> {
    fn body(self, row: Val<'b>, lane: Val<'b>, valid: Option<Val<'b>>) {
        let Self { cx, first, .. } = self;
        let mut reduced: Vec<(TermId, Val<'b>)> = Vec::new();
        for (id, reduction, of) in reductions(&cx.problem.formula) {
            let dtype = cx.problem.formula.dtype(id);
            let identity = cx.b.literal(reduction.identity(dtype), dtype.into());
            let join = |a: Val<'b>, b| a.binary(reduction.operator(), b);
            let total = cx.b.var(identity);
            self.sweep(row, lane, valid, |point| {
                let values =
                    cx.evaluate(of, &point, Given { reduced: &reduced, ..Given::default() });
                let part = values.into_iter().reduce(join).unwrap_or(identity);
                total.set(join(
                    total.get(),
                    point.valid.map_or(part, |valid| valid.select(part, identity)),
                ));
            });
            reduced.push((id, self.share(total.get(), reduction, lane)));
        }
        let given = Given { reduced: &reduced, ..Given::default() };
        if cx.problem.stores_once_per_row() {
            let leader = (self.lanes > 1).then(|| lane.less(1));
            cx.b.when(Val::both(valid, leader), || cx.store(&Point::new([(0..first, row)]), given));
        } else {
            self.sweep(row, lane, valid, |point| cx.store(&point, given));
        }
    }

    /// Visits this thread's share of the row.
    fn sweep(self, row: Val<'b>, lane: Val<'b>, valid: Option<Val<'b>>, visit: impl Fn(Point<'b>)) {
        let Self { cx, first, width, .. } = self;
        let shape = &cx.problem.shape;
        let (len, step) = (Dim::product(&shape[first..]), self.lanes * width);
        let at = |column, valid| Point {
            groups: vec![(0..first, row), (first..shape.len(), column)],
            width,
            valid,
        };
        let Some(held) = self.held else {
            return cx.b.repeat(lane * width, &len, step, |column| visit(at(column, valid)));
        };
        for item in 0..held {
            let column = lane * width + item * step;
            let inside = len.constant().is_none_or(|len| len < i64::from((item + 1) * step));
            visit(at(column, Val::both(valid, inside.then(|| column.less(&len)))));
        }
    }

    /// Joins the values of all the threads of a row, and gives each the result.
    fn share(self, mut value: Val<'b>, reduction: Reduction, lane: Val<'b>) -> Val<'b> {
        let (b, thread) = (self.cx.b, self.cx.b.thread());
        let join = |a: Val<'b>, b| a.binary(reduction.operator(), b);
        let halves = |from: u32| (0..from.ilog2()).rev().map(|bit| 1 << bit);
        if self.lanes == 1 {
            return value;
        }
        if self.cx.device.dialect == Dialect::Cuda {
            value = halves(WARP).fold(value, |value, bit| join(value, value.shuffle_xor(bit)));
            if self.lanes == WARP {
                return value;
            }
            let parts = b.shared(value.ty(), self.lanes / WARP);
            b.when(Some((thread % WARP).less(1)), || b.store(parts, thread / WARP, &[value]));
            b.barrier();
            let parts =
                (0..self.lanes / WARP).flat_map(|warp| b.load(parts, b.index(warp), 1, None));
            return parts.reduce(join).unwrap_or(value);
        }
        // All the reductions of one type take turns in one array.
        let parts = b.shared_again(value.ty(), THREADS);
        let part = |index| b.load(parts, index, 1, None)[0];
        b.store(parts, thread, &[value]);
        b.barrier();
        for half in halves(self.lanes) {
            b.when(Some(lane.less(half)), || {
                b.store(parts, thread, &[join(part(thread), part(thread + half))])
            });
            b.barrier();
        }
        let total = part(thread - lane);
        b.barrier();
        total
    }
}
