//! The two ends of a Winograd convolution. A thread transforms one tile of one channel, or one
//! tile of one filter back.
//!
//! ```text
//!  x x x x             one value in each       16 products      one value in each               y y
//!  x x x x   input     of the 16 planes of     (a launch of     of the 16 planes of    output   y y
//!  x x x x   ----->    [channels, tiles]       their own)       [filters, tiles]       ----->
//!  x x x x                                     ---------->
//! ```
//!
//! Tiles start 2 apart, so neighbouring inputs overlap by half. Neighbouring threads have neighbouring
//! tiles, which are adjacent in each plane.

use std::array::from_fn;

use streamloom_graph::{Dim, UnaryOp};

use super::context::{Context, Geometry, below};
use super::hooks::{Given, Point};
use crate::View;
use crate::ir::{Builder, Val};
use crate::problem::Winograd;

/// The image that holds a tile, and the row and column of the tile's corner in the result.
fn corner<'b>(b: &'b Builder, winograd: &Winograd, tile: Val<'b>) -> [Val<'b>; 3] {
    let [images, down, across] = winograd.tiles();
    let line = tile / &across;
    let column = tile % &across * 2;
    match images == 1 {
        true => [b.index(0), line * 2, column],
        false => [line / &down, line % &down * 2, column],
    }
}

/// Applies `transform` to the columns of a 4x4 tile, and then to the rows.
fn both_ways<'b, const N: usize>(
    tile: [[Val<'b>; 4]; 4],
    transform: impl Fn([Val<'b>; 4]) -> [Val<'b>; N],
) -> [[Val<'b>; N]; N] {
    let columns: [_; 4] = from_fn(|column| transform(tile.map(|row| row[column])));
    from_fn(|row| transform(columns.map(|column| column[row])))
}

/// The 4x4 inputs of a tile in one channel. They are zero in the padding, and unless the tile `exists`.
fn inputs<'b>(
    cx: Context<'b>,
    winograd: &Winograd,
    [image, top, left]: [Val<'b>; 3],
    channel: Val<'b>,
    exists: Option<Val<'b>>,
) -> [[Val<'b>; 4]; 4] {
    let layout = &winograd.x.layout;
    let strides = &layout.strides;
    let first = cx.b.offset(&layout.offset) + image * &strides[0] + channel * &strides[1];
    from_fn(|row| {
        from_fn(|column| {
            // A coordinate before the start wraps, and so fails the same test as one past the end.
            let row = top + row as u32 - &winograd.pads[0];
            let column = left + column as u32 - &winograd.pads[1];
            let inside = [row.less(&winograd.input[2]), column.less(&winograd.input[3])];
            let inside = inside.map(Some).into_iter().fold(exists, Val::both);
            let address = first + row * &strides[2] + column * &strides[3];
            cx.b.load(cx.array(winograd.x.operand), address, 1, inside)[0]
        })
    })
}

/// A tile's `results` for one filter, with those that are not finite summed again without transforms.
fn mended<'b>(
    cx: Context<'b>,
    winograd: &Winograd,
    corner: [Val<'b>; 3],
    filter: Val<'b>,
    results: [Val<'b>; 4],
) -> [Val<'b>; 4] {
    let b = cx.b;
    let is_finite = |value: Val<'b>| value.unary(UnaryOp::Abs).less(b.float(f32::INFINITY));
    let all_finite = results.map(is_finite).map(Some).into_iter().fold(None, Val::both);
    let sums = results.map(|_| b.var(b.float(0.0)));
    b.when(all_finite.map(|it| it.unary(UnaryOp::Not)), || {
        let layout = &winograd.weights.layout;
        let first = b.offset(&layout.offset) + filter * &layout.strides[1];
        b.repeat(b.index(0), &winograd.input[1], 1, |channel| {
            let weight = |plane: usize| {
                let step = b.size(&layout.strides[0]) * plane as u32;
                let address = first + channel * &layout.strides[2] + step;
                b.load(cx.array(winograd.weights.operand), address, 1, None)[0]
            };
            let transformed = from_fn(|row| from_fn(|column| weight(4 * row + column)));
            // Three taps `g` became `[g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2]`, which this undoes.
            let taps = both_ways(transformed, |u| [u[0], u[1] - u[2], u[3]]);
            let patch = inputs(cx, winograd, corner, channel, None);
            for (index, sum) in sums.iter().enumerate() {
                // Result `index` of the 2x2 starts at its own place in the patch, and takes 3x3 from there.
                let terms = taps.as_flattened().iter().enumerate();
                sum.set(terms.fold(sum.get(), |sum, (tap, weight)| {
                    weight.mul_add(patch[index / 2 + tap / 3][index % 2 + tap % 3], sum)
                }));
            }
        });
    });
    from_fn(|index| is_finite(results[index]).select(results[index], sums[index].get()))
}

pub(super) fn input(cx: Context, winograd: &Winograd) -> Geometry {
    let b = cx.b;
    let pitch = &cx.problem.shape[2];
    let plane = &winograd.input[1] * pitch;
    cx.for_each(&plane, |item| {
        let channel = item / pitch;
        let tile = item % pitch;
        let exists = Some(tile.less(&Dim::product(&winograd.tiles())));
        let patch = inputs(cx, winograd, corner(b, winograd, tile), channel, exists);
        let spread = both_ways(patch, |d| [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]);
        for (index, value) in (0..).zip(spread.as_flattened()) {
            b.store(cx.array(cx.problem.store.operand), item + b.size(&plane) * index, &[*value]);
        }
    })
}

pub(super) fn output(cx: Context, winograd: &Winograd, products: &View) -> Geometry {
    let b = cx.b;
    let shape = &cx.problem.shape;
    let tiles = Dim::product(&winograd.tiles());
    let strides = &products.layout.strides;
    cx.for_each(&(&shape[1] * &tiles), |item| {
        let filter = item / &tiles;
        let tile = item % &tiles;
        let [image, top, left] = corner(b, winograd, tile);
        let patch = from_fn(|row| {
            from_fn(|column| {
                let address =
                    filter * &strides[1] + tile + b.size(&strides[0]) * (row * 4 + column) as u32;
                b.load(cx.array(products.operand), address, 1, None)[0]
            })
        });
        let results = both_ways(patch, |m| [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]);
        let results = from_fn(|index| results.as_flattened()[index]);
        for (index, value) in (0..).zip(&mended(cx, winograd, [image, top, left], filter, results))
        {
            let places = [(2, top, index / 2), (3, left, index % 2)];
            let exists = places.map(|(axis, first, step)| {
                below(first + step, &shape[axis], 2).filter(|_| step > 0)
            });
            let [row, column] = places.map(|(axis, first, step)| (axis..axis + 1, first + step));
            let point = Point::new([(0..1, image), (1..2, filter), row, column]);
            b.when(Val::both(exists[0], exists[1]), || {
                cx.store(&point, Given { core: &[*value], ..Given::default() })
            });
        }
    })
}
