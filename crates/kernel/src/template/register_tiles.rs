//! Products and convolutions for a software device.
//!
//! Such a device runs a block's threads as the lanes of CPU vectors. A barrier is costly, and so is
//! a load whose address differs between lanes, since it is done lane by lane; a load from one
//! address is a single broadcast. So all the threads of a block work on the same rows of `a`, each
//! with columns of its own, and a tile is tall, to use each element of `b` many times.

use streamloom_graph::Dim;

use super::hooks::{Given, Point};
use super::{Context, Geometry, below};
use crate::ir::{Val, Var};
use crate::problem::Product;
use crate::sizes::always_multiple_of;

/// The threads in a block: one vector of the device.
const LANES: u32 = 8;
/// The most rows and columns in a thread's tile.
const ROWS: u32 = 16;
const COLUMNS: u32 = 4;

pub(super) fn build<'b>(cx: Context<'b>, product: &'b Product) -> Geometry {
    let b = cx.b;
    let [batch, m, n, _] = product.extents(&cx.problem.shape);
    let rows = match m.constant() {
        Some(m) => even_share(m, ROWS),
        None if cx.sizes.less(4, &m) => ROWS,
        None => 4,
    };
    let columns = n
        .constant()
        .map_or(COLUMNS, |n| even_share((n as u64).div_ceil(LANES.into()) as i64, COLUMNS));
    let (down, across) = (m.ceil_div(rows), n.ceil_div(LANES * columns));
    cx.launch(LANES, &batch * &down * &across, |block| {
        let item = (0..product.m.start, block / &(&down * &across));
        let (top, left) =
            (block % &down * rows, block / &down % &across * (LANES * columns) + b.thread());
        // Places past the edge repeat the last one, and are not stored.
        let clamped = |place: Val<'b>, extent: &Dim, tile| match always_multiple_of(extent, tile) {
            true => place,
            false => place.min(&(extent - 1)),
        };
        let at = |axes: &std::ops::Range<usize>, place| {
            Point::new([item.clone(), (axes.clone(), place)])
        };
        let of_a: Vec<Point> =
            (0..rows).map(|row| at(&product.m, clamped(top + row, &m, rows))).collect();
        let of_b: Vec<Point> = (0..columns)
            .map(|column| at(&product.n, clamped(left + column * LANES, &n, LANES * columns)))
            .collect();
        let sums: Vec<Var> =
            (0..rows * columns).map(|_| b.var(b.zero(cx.element(&product.a.view)))).collect();

        // Taps go outside, so that the inner loop only adds a stride to each address.
        let (channels, taps) = (&product.depth[0], &product.depth[1..]);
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
            b.repeat(b.index(0), channels, 1, |channel| {
                let load = |factor: usize, index: usize| {
                    let (factor, places) = &factors[factor];
                    let (address, inside) = places[index];
                    let address = address + channel * &factor.depth_strides[0];
                    b.load(cx.array(factor.view.operand), address, 1, inside)[0]
                };
                for (index, sum) in sums.iter().enumerate() {
                    let (row, column) = (index / columns as usize, index % columns as usize);
                    sum.set(load(1, column).mul_add(load(0, row), sum.get()));
                }
            });
        });

        for column in 0..columns {
            let place = left + column * LANES;
            b.when(below(place, &n, LANES * columns), || {
                for row in 0..rows {
                    let point = Point::new([
                        item.clone(),
                        (product.m.clone(), top + row),
                        (product.n.clone(), place),
                    ]);
                    let core = [sums[(row * columns + column) as usize].get()];
                    b.when(below(top + row, &m, rows), || {
                        cx.store(&point, Given { core: &core, ..Given::default() })
                    });
                }
            });
        }
    })
}

/// The size, up to `most`, of the fewest equal parts that cover `extent`.
fn even_share(extent: i64, most: u32) -> u32 {
    let extent = extent.max(1) as u32;
    extent.div_ceil(extent.div_ceil(most))
}
