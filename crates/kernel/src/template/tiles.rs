//! What the GPU's templates for products share: each block computes one tile of the result.
//!
//! ```text
//! block 0 | block 1 | block 2      One matrix of the batch; the next starts at block 6.
//! --------+---------+--------
//! block 3 | block 4 | block 5      The last tile of each side may reach past the edge.
//! ```

use std::ops::Range;

use streamloom_graph::Dim;

use super::context::{Context, Geometry, below};
use super::hooks::Point;
use crate::ir::Val;
use crate::problem::Product;

/// The rows or the columns of the result, and a block's share of them.
#[derive(Clone)]
pub(super) struct Edge<'b> {
    pub axes: Range<usize>,
    /// How many there are in all.
    pub extent: Dim,
    /// The first that the block has, and how many. The last block may reach past the end.
    pub origin: Val<'b>,
    pub len: u32,
}

/// One block's tile.
#[derive(Clone)]
pub(super) struct Region<'b> {
    pub threads: u32,
    /// Its place in the batch.
    pub item: (Range<usize>, Val<'b>),
    /// Its rows and its columns.
    pub edges: [Edge<'b>; 2],
}

/// What a block does once it has stored its tile.
pub(super) type Sequel<'a, 'b> = &'a dyn Fn(&Region<'b>);

/// Runs `body` in a block of `threads` for each tile of these rows and columns. Neighbouring blocks have
/// the same rows, so the cache serves those to all but the first.
pub(super) fn cover<'b>(
    cx: Context<'b>,
    product: &Product,
    lens: [u32; 2],
    threads: u32,
    body: impl FnOnce(Region<'b>),
) -> Geometry {
    let shape = &cx.problem.shape;
    let axes = product.sides(cx.problem).map(|(_, axes)| axes);
    let extents = axes.map(|axes| Dim::product(&shape[axes.clone()]));
    let [down, across] = [0, 1].map(|side| extents[side].ceil_div(lens[side]));
    let batch = 0..product.m.start;
    cx.launch(threads, Dim::product(&shape[batch.clone()]) * &down * &across, |block| {
        let places = [block / &across % &down, block % &across];
        let edges = [0, 1].map(|side| Edge {
            axes: axes[side].clone(),
            extent: extents[side].clone(),
            origin: places[side] * lens[side],
            len: lens[side],
        });
        body(Region { threads, item: (batch, block / &(&down * &across)), edges });
    })
}

impl<'b> Edge<'b> {
    /// The test that a row or column of the block's exists, unless all do.
    pub fn test(&self, position: Val<'b>) -> Option<Val<'b>> {
        below(position, &self.extent, self.len)
    }
}

impl<'b> Region<'b> {
    /// The point at a row and a column of the tile, which may lie outside the result.
    pub fn point(&self, places: [Val<'b>; 2]) -> Point<'b> {
        let mut point = Point::new([self.item.clone()]);
        for (edge, place) in self.edges.iter().zip(places) {
            let position = edge.origin + place;
            point.groups.push((edge.axes.clone(), position));
            point.bounds.extend(edge.test(position).map(|test| (edge.axes.clone(), test)));
        }
        point
    }
}
