//! Products and convolutions for a software device.
//!
//! ```text
//! A block's tile of 16x32, by threads
//!
//! row 0    0 1 2 3 4 5 6 7   0 1 2 3 4 5 6 7   ...     A thread has every eighth column,
//!  ...                                                 in all the rows.
//! row 15   0 1 2 3 4 5 6 7   0 1 2 3 4 5 6 7   ...
//! ```
//!
//! Such a device runs a block's threads as the lanes of CPU vectors. A barrier is costly, and so is
//! a load whose address differs between lanes, since it is done lane by lane; a load from one
//! address is a single broadcast. So all the threads of a block work on the same rows of `a`, each
//! with columns of its own, and a tile is tall, to use each element of `b` many times. Each
//! update of a variable in a loop is a blend through memory, so a trip takes several steps at once.

use std::ops::Range;

use streamloom_graph::Dim;

use super::context::{Context, Geometry, below};
use super::hooks::{Given, Point};
use crate::View;
use crate::fused::loads;
use crate::ir::Var;
use crate::problem::Product;
use crate::sizes::always_multiple_of;

/// The threads in a block: one vector of the device.
const LANES: u32 = 8;
/// The most rows and columns in a thread's tile.
const ROWS: u32 = 16;
const COLUMNS: u32 = 4;
/// The steps in a trip: the first of these that divides the channels.
const STEPS: [u32; 4] = [4, 3, 5, 2];
/// The most of them if the weights are codes: a word of the narrowest.
const CODED_STEPS: u32 = 8;

pub(super) fn build<'b>(cx: Context<'b>, product: &'b Product) -> Geometry {
    let b = cx.b;
    let [batch, m, n, _] = product.extents(&cx.problem.shape);
    let channels = &product.depth[0];
    let taps = &product.depth[1..];
    let a = &product.a;
    let tallest = cx.sizes.choose("rows", ROWS, [ROWS / 2, ROWS * 2]);
    let divides = |steps: &u32| match channels.constant() {
        Some(channels) => channels % i64::from(*steps) == 0,
        None => *steps == 4 && cx.sizes.multiple_of(channels, 4),
    };
    let is_coded = product.b.codes.is_some();
    let steps = match is_coded {
        true => cx.steps_at_once(&product.b, &product.depth, CODED_STEPS),
        false => STEPS.into_iter().find(divides).unwrap_or(1),
    };
    // One load of `a` gives four steps of a row, or one step of four rows, or one element.
    let others = a.view.layout.strides.iter().chain(&a.depth_strides[1..]);
    let along_steps = steps.is_multiple_of(4)
        && (cx.holds_floats(&a.view) || cx.holds_bytes(&a.view))
        && cx.is_aligned(&a.view, &product.depth[..1], &a.depth_strides[..1], others, 4);
    let run =
        if !along_steps && cx.is_wide_along(&a.view, &product.m, &a.depth_strides) { 4 } else { 1 };
    // Tiles are as few sizes as can be, since each is another kernel to compile.
    let rows = match m.constant() {
        Some(m @ 0..16) if m < tallest.into() => (m as u32).max(run),
        _ if cx.sizes.less(4, &m) => tallest,
        _ => 4,
    };
    let vectors = n.constant().map_or(COLUMNS, |n| (n as u32).div_ceil(LANES));
    let columns = vectors.next_power_of_two().min(COLUMNS);
    let down = m.ceil_div(rows);
    let across = n.ceil_div(LANES * columns);
    cx.launch(LANES, &batch * &down * &across, |block| {
        // Blocks go down the rows, then across the columns, then through the batch.
        let tall = b.own_size(&down);
        let wide = b.own_size(&across);
        let band = block / tall;
        let item = block / tall / wide;
        let top = (block - band * tall) * rows;
        let left = (band - item * wide) * (LANES * columns) + b.thread();
        let item = (0..product.m.start, item);
        // Places past the edge repeat the last one, and are not stored.
        let row = |row: u32, run: u32| match always_multiple_of(&m, rows) {
            true => top + row,
            false => (top + row).min(b.own_size(&m) - run),
        };
        let at = |axes: &Range<usize>, place| Point::new([item.clone(), (axes.clone(), place)]);
        let of_a: Vec<Point> =
            (0..rows / run).map(|index| at(&product.m, row(index * run, run))).collect();
        let of_b: Vec<Point> = (0..columns)
            .map(|column| at(&product.n, (left + column * LANES).min(b.own_size(&n) - 1)))
            .collect();
        let sums: Vec<Var> =
            (0..rows * columns).map(|_| b.var(b.zero(cx.element(&product.a.view)))).collect();

        // Taps go outside, so that the inner loop only adds a stride to each address.
        b.repeat(b.index(0), &Dim::product(taps), 1, |tap| {
            let factors = [(&product.a, &of_a), (&product.b, &of_b)].map(|(factor, points)| {
                (
                    factor,
                    points
                        .iter()
                        .map(|point| cx.locate(factor, point, taps, tap))
                        .collect::<Vec<_>>(),
                )
            });
            b.repeat(b.index(0), channels, steps, |channel| {
                let load = |factor: usize, index: u32, step: u32, width| {
                    let (factor, places) = &factors[factor];
                    let (address, inside) = places[index as usize];
                    let stride = &factor.depth_strides[0];
                    let address = address + channel * stride + b.size(stride) * step;
                    cx.load_located(factor, (address, inside), width, None)
                };
                let of_a = |row: u32, step: u32| match along_steps {
                    true => load(0, row, step / 4 * 4, 4)[(step % 4) as usize],
                    false => load(0, row / run, step, run)[(row % run) as usize],
                };
                let decode =
                    |point| cx.load_factor(&product.b, point, &product.depth, channel, steps, None);
                let decoded: Option<Vec<_>> = is_coded.then(|| of_b.iter().map(decode).collect());
                let of_b = |column: u32, step: u32| match &decoded {
                    Some(decoded) => decoded[column as usize][step as usize],
                    None => load(1, column, step, 1)[0],
                };
                for (index, sum) in (0..).zip(&sums) {
                    let row = index / columns;
                    let column = index % columns;
                    let terms = (0..steps).map(|step| (of_b(column, step), of_a(row, step)));
                    let terms: Vec<_> = terms.collect();
                    sum.set(terms.into_iter().fold(sum.get(), |sum, (b, a)| b.mul_add(a, sum)));
                }
            });
        });

        // What is the same along a row, such as a convolution's bias, is loaded here once for all columns.
        let is_fixed =
            |view: &&View| view.layout.strides[product.n.clone()].iter().all(|it| *it == 0);
        for view in loads(&cx.problem.formula)
            .filter(is_fixed)
            .filter(|it| it.operand != cx.problem.store.operand)
        {
            (0..rows).for_each(|index| _ = cx.load(view, &at(&product.m, row(index, 1))));
        }
        for column in 0..columns {
            let place = left + column * LANES;
            b.when(cx.within(place, &n, LANES * columns), || {
                for index in 0..rows {
                    let mut point = at(&product.m, row(index, 1));
                    point.groups.push((product.n.clone(), place));
                    let core = [sums[(index * columns + column) as usize].get()];
                    b.when(below(top + index, &m, rows), || {
                        cx.store(&point, Given { core: &core, ..Given::default() })
                    });
                }
            });
        }
    })
}
