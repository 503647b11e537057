//! The two ends of a Winograd convolution. A thread transforms one tile of one channel.

use std::array::from_fn;

use streamloom_graph::Dim;

use super::hooks::{Given, Point};
use super::{Context, Geometry};
use crate::ir::{Builder, Val};
use crate::problem::Winograd;

/// The image that holds a tile, and the row and column of the tile's corner in the result.
fn corner<'b>(b: &'b Builder, winograd: &Winograd, tile: Val<'b>) -> [Val<'b>; 3] {
    let [images, down, across] = winograd.tiles();
    let (line, column) = (tile / &across, tile % &across * 2);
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

pub(super) fn input(cx: Context, winograd: &Winograd) -> Geometry {
    let (b, x, pitch) = (cx.b, &winograd.x, &cx.problem.shape[2]);
    let (plane, strides) = (&winograd.input[1] * pitch, &x.layout.strides);
    cx.for_each(&plane, |item| {
        let (channel, tile) = (item / pitch, item % pitch);
        let [image, top, left] = corner(b, winograd, tile);
        let first = b.offset(&x.layout.offset) + image * &strides[0] + channel * &strides[1];
        let exists = Some(tile.less(&Dim::product(&winograd.tiles())));
        let patch = from_fn(|row| {
            from_fn(|column| {
                // A coordinate before the start wraps, and so fails the same test as one past the end.
                let row = top + row as u32 - &winograd.pads[0];
                let column = left + column as u32 - &winograd.pads[1];
                let inside = [row.less(&winograd.input[2]), column.less(&winograd.input[3])];
                let inside = inside.map(Some).into_iter().fold(exists, Val::both);
                let address = first + row * &strides[2] + column * &strides[3];
                b.load(cx.array(x.operand), address, 1, inside)[0]
            })
        });
        let spread = both_ways(patch, |d| [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]);
        for (index, value) in (0..).zip(spread.as_flattened()) {
            b.store(cx.array(cx.problem.store.operand), item + b.size(&plane) * index, &[*value]);
        }
    })
}

pub(super) fn output(cx: Context, winograd: &Winograd) -> Geometry {
    let (b, shape, products) = (cx.b, &cx.problem.shape, &winograd.x);
    let (tiles, strides) = (Dim::product(&winograd.tiles()), &products.layout.strides);
    cx.for_each(&(&shape[1] * &tiles), |item| {
        let (filter, tile) = (item / &tiles, item % &tiles);
        let [image, top, left] = corner(b, winograd, tile);
        let patch = from_fn(|row| {
            from_fn(|column| {
                let address =
                    filter * &strides[1] + tile + b.size(&strides[0]) * (row * 4 + column) as u32;
                b.load(cx.array(products.operand), address, 1, None)[0]
            })
        });
        let results = both_ways(patch, |m| [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]);
        for (index, value) in (0..).zip(results.as_flattened()) {
            let places = [(2, top, index / 2), (3, left, index % 2)];
            let exists = places.map(|(axis, first, step)| {
                super::below(first + step, &shape[axis], 2).filter(|_| step > 0)
            });
            let [row, column] = places.map(|(axis, first, step)| (axis..axis + 1, first + step));
            let point = Point::new([(0..1, image), (1..2, filter), row, column]);
            b.when(Val::both(exists[0], exists[1]), || {
                cx.store(&point, Given { core: &[*value], ..Given::default() })
            });
        }
    })
}
