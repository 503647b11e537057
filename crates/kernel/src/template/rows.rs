//! Any number of reductions over a row, and then a store: softmax, normalisations and plain
//! reductions, each in one launch.
//!
//! ```text
//! Which thread has each element, or each four, were a block two teams of four
//!
//!         A row's elements are adjacent      The rows lie side by side: teams are interleaved
//! row 0   0 1 2 3 0 1 2 3 ...                0 2 4 6 0 2 4 6 ...
//! row 1   4 5 6 7 4 5 6 7 ...                1 3 5 7 1 3 5 7 ...
//! ```
//!
//! Each thread reduces its share, and the team joins those, so that all its threads have the total for
//! the next pass. A team may be a single thread, as it usually is on a software device.

use streamloom_device_api::Dialect;
use streamloom_graph::{Dim, TermId};

use super::context::{Context, Geometry, SECTOR, THREADS, WARP, below};
use super::hooks::{Given, Point};
use super::join::Teams;
use super::tiles::Edge;
use crate::fused::reductions;
use crate::ir::Val;
use crate::layout::{collapse, ends_adjacent};
use crate::problem::Problem;
use crate::sizes::always_multiple_of;
use crate::{Layout, Leaf};

/// A size of team, and the longest row that it keeps in registers.
struct Holder {
    lanes: u32,
    longest: u32,
}

const LONGEST_HELD: u32 = 2048;
const HOLDERS: [Holder; 3] = [
    Holder { lanes: 32, longest: 128 },
    Holder { lanes: 128, longest: 512 },
    Holder { lanes: 256, longest: LONGEST_HELD },
];
/// The most elements that one thread holds.
const MOST_HELD: u32 = 32;
/// The same in a band, whose one block has many rows to get through.
const MOST_HELD_IN_BAND: u32 = 48;
/// The longest row that one thread reduces alone. Beyond it, rounding errors would pile up.
const SERIAL_ROW: i64 = 4096;

#[derive(Clone, Copy)]
struct Rows<'b> {
    cx: Context<'b>,
    first: usize,
    /// A team for each row.
    teams: Teams,
    width: u32,
    /// How many points each thread holds, if it holds its share of the row. Otherwise it loops over
    /// the row again for each reduction.
    held: Option<u32>,
}

/// How many rows a GPU's block should take at least: a sector's worth, if neighbouring elements of
/// what it reads lie in neighbouring rows.
pub(crate) fn rows_side_by_side(problem: &Problem, first: usize) -> u32 {
    let runs = |layout: &Layout| {
        [0..first, first..problem.shape.len()].map(|axes| {
            collapse(&problem.shape[axes.clone()], &layout.strides[axes])
                .pop()
                .map(|run| run.stride)
        })
    };
    let mut across = false;
    let mut along = false;
    // A scale or a bias moves only one way, and is too small to matter.
    for [outer, inner] in problem.formula.leaves().filter_map(Leaf::layout).map(runs) {
        if let Some((outer, inner)) = outer.zip(inner).filter(|(a, b)| *a != 0 && *b != 0) {
            across = across || outer == 1;
            along = along || inner == 1;
        }
    }
    if across && !along { SECTOR } else { 1 }
}

pub(super) fn build(cx: Context, first: usize) -> Geometry {
    let shape = &cx.problem.shape;
    let sizes = cx.sizes;
    let count = Dim::product(&shape[..first]);
    let len = Dim::product(&shape[first..]);
    let interleaved = cx.is_gpu() && rows_side_by_side(cx.problem, first) > 1;
    let adjacent = cx
        .problem
        .formula
        .leaves()
        .filter_map(Leaf::layout)
        .any(|layout| ends_adjacent(&shape[first..], &layout.strides[first..]));
    let width = if adjacent && !interleaved && always_multiple_of(&len, 4) { 4 } else { 1 };

    let passes = reductions(&cx.problem.formula).len() + 1;
    let trips = cx.device.limits.max_loop_trips;
    let may_be_serial = || {
        !sizes.less(SERIAL_ROW, &len)
            && trips.is_none_or(|it| sizes.less(&len * passes, it * width / 2))
    };
    let is_within = |most: i64| len.constant().is_some_and(|len| len <= most);
    let fitting = || HOLDERS.into_iter().find(|it| !sizes.less(it.longest, &len));
    let fills = |rows: u32| !sizes.less(&count, rows * cx.device.limits.units_per_kernel);
    // Neighbouring threads should read neighbouring elements, whichever way the rows run.
    let wants_serial = match (cx.is_gpu(), interleaved) {
        (false, _) => true,
        (true, true) => is_within(32) || fills(THREADS),
        // Without shuffles, joining so few elements would cost more than reading them does.
        (true, false) => is_within(if cx.device.dialect == Dialect::Cuda { 4 } else { 16 }),
    };
    let default = match () {
        () if wants_serial && may_be_serial() => 1,
        () if interleaved => THREADS / if fills(WARP) { WARP } else { SECTOR },
        () if is_within(64) => {
            (len.constant().unwrap_or(0) as u32).div_ceil(width).next_power_of_two().min(WARP)
        }
        () => fitting().map_or(THREADS, |it| it.lanes),
    };
    let others: &[u32] = match (cx.is_gpu() && trips.is_none(), interleaved) {
        (false, _) => &[],
        (true, true) => &[1, 8, 32],
        (true, false) => &[32, 128, 256],
    };
    let suits = |lanes: &u32| !sizes.less(&len, lanes * width) && (*lanes > 1 || may_be_serial());
    let size = sizes.choose("lanes", default, others.iter().copied().filter(suits));

    let threads = if interleaved { THREADS } else { size.max(4 * WARP) };
    let mut rows =
        Rows { cx, first, teams: Teams { threads, size, interleaved }, width, held: None };
    if size == 1 {
        return cx.for_each(&count, |row| rows.body(row, cx.b.index(0), None));
    }
    let longest = match len.constant() {
        None if !interleaved => fitting().map(|it| it.longest),
        known => known.map(|len| len as u32).filter(|len| *len <= LONGEST_HELD),
    };
    rows.held =
        longest.map(|len| len.div_ceil(size * width)).filter(|held| held * width <= MOST_HELD);
    let per_block = rows.teams.per_block();
    cx.launch(threads, count.ceil_div(per_block), |block| {
        let (row, lane) = rows.teams.seat(cx, block);
        // Threads past the last row must still reach the barriers, so they go on and load nothing.
        rows.body(row, lane, below(row, &count, per_block));
    })
}

/// Whether a block can keep rows of `len` in its registers, with a warp or less for each.
pub(crate) fn band_is_held(len: &Dim) -> bool {
    len.constant().is_some_and(|len| len <= (WARP * MOST_HELD_IN_BAND).into())
}

/// Has one block of `threads` compute a band of rows that lie along the last axis, and
/// [fit its registers](band_is_held). `before` rows of the space precede the first that `rows` counts.
pub(super) fn band<'b>(cx: Context<'b>, threads: u32, before: Val<'b>, rows: &Edge<'b>) {
    let first = cx.problem.shape.len() - 1;
    let len = cx.problem.shape[first].constant().expect("a band is held") as u32;
    let width = if len.is_multiple_of(4) { 4 } else { 1 };
    let fewest = len.div_ceil(MOST_HELD_IN_BAND).next_power_of_two();
    let size = fewest.max(threads / rows.len);
    let teams = Teams { threads, size, interleaved: false };
    let all = Rows { cx, first, teams, width, held: Some(len.div_ceil(size * width)) };
    cx.b.repeat(cx.b.index(0), &rows.len.into(), teams.per_block(), |done| {
        let (row, lane) = teams.seat(cx, cx.b.index(0));
        let row = rows.origin + done + row;
        all.body(before + row, lane, rows.test(row));
    });
}

/// Has each block compute all the rows, which are at most `most`, and have a constant length.
pub(super) fn in_one_block(cx: Context, first: usize, most: u32) {
    let (outer, inner) = cx.problem.shape.split_at(first);
    let len = Dim::product(inner).constant().expect("the length is a constant") as u32;
    let width = if len.is_multiple_of(4) { 4 } else { 1 };
    let size = THREADS / most.next_power_of_two();
    let teams = Teams { threads: THREADS, size, interleaved: false };
    let held = Some(len.div_ceil(size * width)).filter(|held| held * width <= MOST_HELD);
    let (row, lane) = teams.seat(cx, cx.b.index(0));
    let exists = (size < THREADS).then(|| row.less(&Dim::product(outer)));
    Rows { cx, first, teams, width, held }.body(row, lane, exists);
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
            let mut total = [total.get()];
            self.teams.join(cx, reduction.operator(), &mut total);
            reduced.push((id, total[0]));
        }
        let given = Given { reduced: &reduced, ..Given::default() };
        if cx.problem.stores_once_per_row() {
            let leader = (self.teams.size > 1).then(|| lane.less(1));
            cx.b.when(Val::both(valid, leader), || cx.store(&Point::new([(0..first, row)]), given));
        } else if self.held.is_some() {
            let mut points = Vec::new();
            self.sweep(row, lane, valid, |point| points.push((point, given)));
            cx.store_all(&points);
        } else {
            self.sweep(row, lane, valid, |point| cx.store(&point, given));
        }
    }

    /// Visits this thread's share of the row.
    fn sweep(
        self,
        row: Val<'b>,
        lane: Val<'b>,
        valid: Option<Val<'b>>,
        mut visit: impl FnMut(Point<'b>),
    ) {
        let Self { cx, first, width, .. } = self;
        let shape = &cx.problem.shape;
        let len = Dim::product(&shape[first..]);
        let step = self.teams.size * width;
        let at = |column, valid| Point {
            valid,
            ..Point::new([(0..first, row), (first..shape.len(), column)]).wide(width)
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
}
