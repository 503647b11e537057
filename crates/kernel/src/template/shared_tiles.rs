//! Products and convolutions for a GPU.
//!
//! A block computes a square tile of the result. It stages slices of both factors in shared memory,
//! depth outermost, and each thread multiplies them into a square of registers. The next slice is
//! fetched from device memory while the present one is multiplied.

use std::ops::Range;

use streamloom_graph::Dim;

use super::hooks::{Given, Point};
use super::{Context, Geometry, below};
use crate::ir::{ArrayId, Type, Val, Var};
use crate::layout::collapse;
use crate::problem::{Factor, Product};

#[derive(Clone, Copy)]
struct Tile {
    /// The rows and the columns of a block's tile.
    side: u32,
    /// The depth of a slice.
    depth: u32,
    /// The rows and the columns of a thread's tile, in runs of 4.
    runs: u32,
}

/// Largest first. A larger tile loads less for each multiplication, but makes fewer blocks.
const TILES: [Tile; 3] = [
    Tile { side: 128, depth: 8, runs: 2 },
    Tile { side: 64, depth: 16, runs: 1 },
    Tile { side: 32, depth: 16, runs: 1 },
];

impl Tile {
    /// The threads along each side.
    fn across(self) -> u32 {
        self.side / (4 * self.runs)
    }

    fn threads(self) -> u32 {
        self.across() * self.across()
    }

    /// The distance between steps of a slice. The padding spreads transposing stores over the banks.
    fn pitch(self) -> u32 {
        self.side + 4
    }

    fn count(self, batch: &Dim, m: &Dim, n: &Dim) -> Dim {
        batch * m.ceil_div(self.side) * n.ceil_div(self.side)
    }
}

/// The most blocks that a product of these sizes can make.
pub(crate) fn smallest_tile_count(batch: &Dim, m: &Dim, n: &Dim) -> Dim {
    TILES[TILES.len() - 1].count(batch, m, n)
}

pub(super) fn build<'b>(cx: Context<'b>, product: &'b Product) -> Geometry {
    let b = cx.b;
    let [batch, m, n, k] = product.extents(&cx.problem.shape);
    let fills = |tile: &Tile| {
        let units = cx.device.limits.units_per_kernel * tile.runs;
        [&m, &n].iter().all(|size| cx.sizes.less(tile.side * 3 / 4 - 1, *size))
            && !cx.sizes.less(tile.count(&batch, &m, &n), units)
    };
    // Larger tiles of 8-byte elements would outgrow the registers.
    let ty = cx.element(&product.a.view);
    let larger = if matches!(ty, Type::F32 | Type::I32) { &TILES[..2] } else { &[] };
    let tile = larger.iter().copied().find(fills).unwrap_or(TILES[2]);
    let (down, across) = (m.ceil_div(tile.side), n.ceil_div(tile.side));
    cx.launch(tile.threads(), tile.count(&batch, &m, &n), |block| {
        let item = (0..product.m.start, block / &(&down * &across));
        let (top, left) = (block / &across % &down * tile.side, block % &across * tile.side);
        let stages = [(&product.a, &product.m, top), (&product.b, &product.n, left)].map(
            |(factor, axes, origin)| {
                Stage::new(cx, tile, product, factor, item.clone(), (axes.clone(), origin))
            },
        );

        // A thread's runs lie `4 × across` apart, so that a warp reads shared memory without conflicts.
        let starts = |thread: Val<'b>| -> Vec<Val<'b>> {
            (0..tile.runs).map(|run| thread * 4 + run * 4 * tile.across()).collect()
        };
        let (rows, columns) =
            (starts(b.thread() / tile.across()), starts(b.thread() % tile.across()));
        let side = 4 * tile.runs as usize;
        let sums: Vec<Var> = (0..side * side).map(|_| b.var(b.zero(ty))).collect();

        let fetched = stages.each_ref().map(|stage| {
            stage.fetch(b.index(0)).into_iter().map(|value| b.var(value)).collect::<Vec<_>>()
        });
        b.repeat(b.index(0), &k, tile.depth, |start| {
            for (stage, fetched) in stages.iter().zip(&fetched) {
                stage.publish(&fetched.iter().map(|var| var.get()).collect::<Vec<_>>());
            }
            b.barrier();
            for (stage, fetched) in stages.iter().zip(&fetched) {
                fetched
                    .iter()
                    .zip(stage.fetch(start + tile.depth))
                    .for_each(|(var, value)| var.set(value));
            }
            let mut totals: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
            for step in 0..tile.depth {
                let (of_a, of_b) = (stages[0].read(step, &rows), stages[1].read(step, &columns));
                for (index, total) in totals.iter_mut().enumerate() {
                    *total = of_a[index / side].mul_add(of_b[index % side], *total);
                }
            }
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
            b.barrier();
        });

        let width = if cx.is_wide_along(&cx.problem.store, &product.n, &[]) { 4 } else { 1 };
        for (index, sums) in sums.chunks(side).enumerate() {
            let row = top + rows[index / 4] + index as u32 % 4;
            b.when(below(row, &m, tile.side), || {
                for (index, sums) in (0..side).step_by(width).zip(sums.chunks(width)) {
                    let column = left + columns[index / 4] + index as u32 % 4;
                    let point = Point::new([
                        item.clone(),
                        (product.m.clone(), row),
                        (product.n.clone(), column),
                    ]);
                    let core: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
                    b.when(below(column, &n, tile.side), || {
                        cx.store(
                            &point.wide(width as u32),
                            Given { core: &core, ..Given::default() },
                        );
                    });
                }
            });
        }
    })
}

/// Moves slices of one factor from device memory, through registers, to shared memory.
struct Stage<'b> {
    cx: Context<'b>,
    tile: Tile,
    factor: &'b Factor,
    depth: &'b [Dim],
    shared: ArrayId,
    /// Whether neighbouring threads, and the lanes of one load, follow the depth.
    along_depth: bool,
    width: u32,
    /// This thread's loads: the point, its place along the tile's side, and its step in the slice.
    loads: Vec<(Point<'b>, Val<'b>, Val<'b>)>,
}

impl<'b> Stage<'b> {
    fn new(
        cx: Context<'b>,
        tile: Tile,
        product: &'b Product,
        factor: &'b Factor,
        item: (Range<usize>, Val<'b>),
        (axes, origin): (Range<usize>, Val<'b>),
    ) -> Self {
        let (view, depth, padded) = (&factor.view, &product.depth[..], factor.is_padded());
        let along_depth = factor.slides.is_empty()
            && collapse(depth, &factor.depth_strides).last().is_some_and(|run| run.1 == 1);
        let wide = match along_depth {
            true => cx.is_wide(view, (depth, &factor.depth_strides), &view.layout.strides),
            false => !padded && cx.is_wide_along(view, &axes, &factor.depth_strides),
        };
        let width = if wide { 4 } else { 1 };
        let per_line = if along_depth { tile.depth } else { tile.side } / width;
        let (thread, extent) = (cx.b.thread(), Dim::product(&cx.problem.shape[axes.clone()]));
        let loads = (0..tile.side * tile.depth / (width * tile.threads())).map(|index| {
            let (within, line) =
                (thread % per_line * width, thread / per_line + index * tile.threads() / per_line);
            let (place, step) = if along_depth { (line, within) } else { (within, line) };
            let mut point = Point::new([item.clone(), (axes.clone(), origin + place)]);
            point.valid = below(origin + place, &extent, tile.side);
            (point, place, step)
        });
        let (loads, shared) =
            (loads.collect(), cx.b.shared(cx.element(view), tile.depth * tile.pitch()));
        Self { cx, tile, factor, depth, shared, along_depth, width, loads }
    }

    /// This thread's part of the slice from `start`. It is zero past the end of the depth.
    fn fetch(&self, start: Val<'b>) -> Vec<Val<'b>> {
        let Self { cx, factor, depth, .. } = *self;
        let load = |(point, _, step): &(Point<'b>, Val<'b>, Val<'b>)| {
            let step = start + *step;
            let (address, inside) = cx.locate(factor, point, depth, step);
            let exists = Val::both(point.valid, Some(step.less(&Dim::product(depth))));
            cx.b.load(cx.array(factor.view.operand), address, self.width, Val::both(exists, inside))
        };
        self.loads.iter().flat_map(load).collect()
    }

    fn publish(&self, values: &[Val<'b>]) {
        let (b, pitch) = (self.cx.b, self.tile.pitch());
        for ((_, place, step), values) in self.loads.iter().zip(values.chunks(self.width as usize))
        {
            let first = *step * pitch + *place;
            if self.along_depth {
                (0..).zip(values).for_each(|(lane, value)| {
                    b.store(self.shared, first + lane * pitch, &[*value])
                });
            } else {
                b.store(self.shared, first, values);
            }
        }
    }

    /// The runs of 4 at `starts` in one step of the slice.
    fn read(&self, step: u32, starts: &[Val<'b>]) -> Vec<Val<'b>> {
        let (b, width) = (self.cx.b, if self.cx.holds_floats(&self.factor.view) { 4 } else { 1 });
        let load = |start: &Val<'b>| {
            let first = *start + step * self.tile.pitch();
            (0..4 / width).flat_map(move |lane| b.load(self.shared, first + lane, width, None))
        };
        starts.iter().flat_map(load).collect()
    }
}
