//! Products and convolutions for a software device.
//!
//! Such a device runs a block's threads as the lanes of CPU vectors. A barrier is costly, and so is
//! a load whose address differs between lanes, since it is done lane by lane; a load from one
//! address is a single broadcast. So all the threads of a block work on the same rows of `a`, each
//! with columns of its own, and a tile is tall, to use each element of `b` many times.

use streamloom_graph::Dim;

use super::hooks::{Given, Point};
use super::{Context, Geometry, below};
use crate::ir::{Type, Val, Var};
use crate::problem::Product;
use crate::sizes::always_multiple_of;

fn knob(name: &str, default: u32) -> u32 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}

pub(super) fn build<'b>(cx: Context<'b>, product: &'b Product) -> Geometry {
    let b = cx.b;
    let [batch, m, n, _] = product.extents(&cx.problem.shape);
    let (lanes, most_rows, most_columns) = (knob("LANES", 8), knob("ROWS", 16), knob("COLS", 2));
    let rows = match m.constant() {
        Some(m) => even_share(m, most_rows),
        None if cx.sizes.less(4, &m) => most_rows,
        None => 4,
    };
    let columns = n.constant().map_or(most_columns, |n| {
        even_share((n + i64::from(lanes) - 1) / i64::from(lanes), most_columns)
    });
    let (down, across) = (m.ceil_div(rows), n.ceil_div(lanes * columns));
    cx.launch(lanes, &batch * &down * &across, |block| {
        let item = (0..product.m.start, block / &(&down * &across));
        let (top, left) =
            (block % &down * rows, block / &down % &across * (lanes * columns) + b.thread());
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
            .map(|column| at(&product.n, clamped(left + column * lanes, &n, lanes * columns)))
            .collect();
        let sums: Vec<Var> = (0..rows * columns).map(|_| b.var(b.zero(Type::F32))).collect();

        // Taps go outside, so that the inner loop only adds a stride to each address.
        let (channels, taps) = (&product.depth[0], &product.depth[1..]);
        let unroll =
            if always_multiple_of(channels, knob("UNROLL", 1)) { knob("UNROLL", 1) } else { 1 };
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
            b.repeat(b.index(0), channels, unroll, |channel| {
                let mut totals: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
                for step in 0..unroll {
                    let load = |factor: usize, index: usize| {
                        let (factor, places) = &factors[factor];
                        let (address, inside) = places[index];
                        b.load(
                            cx.array(factor.view.operand),
                            address + (channel + step) * &factor.depth_strides[0],
                            1,
                            inside,
                        )[0]
                    };
                    for (index, total) in totals.iter_mut().enumerate() {
                        *total = load(1, index % columns as usize)
                            .mul_add(load(0, index / columns as usize), *total);
                    }
                }
                sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
            });
        });

        for column in 0..columns {
            let place = left + column * lanes;
            b.when(below(place, &n, lanes * columns), || {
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
