//! A product that is finished by whichever of its blocks comes last.
//!
//! ```text
//! part 0   [tile]--store--.                 each block counts itself at its region's counter,
//! part 1   [tile]--store--+-> scratch       and the one that completes the count goes on:
//! part 2   [tile]--store--'      |
//!                                '-> part 0 + part 1 + part 2 -> formula -> result
//! ```
//!
//! No block waits for another. The sum is taken from scratch in the order of the parts, so its bits do
//! not depend on who came last.

use std::ops::Range;

use streamloom_graph::Dim;

use super::context::{Context, Geometry};
use super::hooks::Given;
use super::tiles::{Edge, Region};
use super::{rows, sequels, tiled_product};
use crate::fused::reductions;
use crate::problem::{Joined, Kind};

pub(super) fn build<'b>(cx: Context<'b>, joined: &'b Joined) -> Geometry {
    let Kind::Product(product) = &joined.parts.kind else {
        unreachable!("only products have parts")
    };
    let of_parts = Context { problem: &joined.parts, is_rounded: false, ..cx };
    tiled_product::build(of_parts, product, &|region| finish(cx, joined, &without_part(cx, region)))
}

/// The same tile, in the space that has no axis for the parts.
fn without_part<'b>(cx: Context<'b>, region: &Region<'b>) -> Region<'b> {
    let shifted = |axes: &Range<usize>| axes.start - 1..axes.end - 1;
    let (batch, item) = &region.item;
    let batch = 0..batch.end - 1;
    // The parts are the outermost axis of the batch, so the remainder is the place within one part.
    let item = *item % &Dim::product(&cx.problem.shape[batch.clone()]);
    let edges = region.edges.each_ref().map(|it| Edge { axes: shifted(&it.axes), ..it.clone() });
    Region { threads: region.threads, item: (batch, item), edges }
}

fn finish<'b>(cx: Context<'b>, joined: &Joined, region: &Region<'b>) {
    let b = cx.b;
    let [rows, columns] = &region.edges;
    let [down, across] = [rows, columns].map(|edge| edge.extent.ceil_div(edge.len));
    let counters = cx.array(joined.counters);
    let parts = &joined.parts.shape[0];
    let (_, item) = region.item;
    let band = item * &down + rows.origin / rows.len;
    // A band is complete once every part of all its tiles is stored; a tile, once its own parts are.
    if !reductions(&cx.problem.formula).is_empty() {
        let is_last = b.is_last_block(counters, band, b.size(&(parts * &across)));
        return b.when(Some(is_last), || rows::band(cx, region.threads, item * &rows.extent, rows));
    }
    let tile = band * &across + columns.origin / columns.len;
    let is_last = b.is_last_block(counters, tile, b.size(parts));
    let width =
        if columns.len % 4 == 0 && cx.sizes.multiple_of(&columns.extent, 4) { 4 } else { 1 };
    b.when(Some(is_last), || {
        let area = (rows.len * columns.len).into();
        b.repeat(b.thread() * width, &area, region.threads * width, |index| {
            let point = region.point([index / columns.len, index % columns.len]);
            cx.store(&point.wide(width), Given::default());
        });
        sequels::run(cx, columns.origin, columns.len);
    });
}
