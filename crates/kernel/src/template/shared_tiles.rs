//! Products and convolutions for a GPU.
//!
//! ```text
//! A tile of 128x128, in four panels      One panel, by threads
//!
//!     # . . . | # . . .                      0  1  4  5 ...
//!     . . . . | . . . .                      2  3  6  7          Each has 4x4 sums, at the same
//!     --------+--------                     16 17 20 21          place in every panel: thread 0
//!     # . . . | # . . .                     ...                  has those marked #. A smaller
//!     . . . . | . . . .                                          tile is one panel.
//! ```
//!
//! A block computes a square tile of the result. It copies slices of both factors to shared memory,
//! depth outermost, and each thread multiplies them into a square of registers. The next slice is
//! fetched from device memory while the present one is multiplied.
//!
//! A small tile has too few squares to keep a multiprocessor busy. So its block has several teams of
//! threads, each of which takes some steps of every slice, and their sums are added at the end.

mod feed;
mod tile;

use streamloom_graph::Dim;

use self::feed::Feed;
use self::tile::Tile;
pub(crate) use self::tile::tile_count;
use super::context::{Context, Geometry};
use super::hooks::Given;
use super::tiles::{self, Region, Sequel};
use crate::ir::{ArrayId, Type, Val, Var};
use crate::problem::Product;

/// One block's work.
struct TileBlock<'b> {
    cx: Context<'b>,
    tile: Tile,
    ty: Type,
    region: Region<'b>,
}

pub(super) fn build<'b>(cx: Context<'b>, product: &'b Product, then: Sequel<'_, 'b>) -> Geometry {
    let b = cx.b;
    let extents = product.extents(&cx.problem.shape);
    let ty = cx.element(&product.a.view);
    let tile = Tile::choose(cx, ty, &extents);
    let [.., k] = &extents;
    tiles::cover(cx, product, [tile.side; 2], tile.threads(), |region| {
        let feeds = Feed::pair(cx, tile, &region, product);
        let block = TileBlock { cx, tile, ty, region };

        let wide = cx.stores_fours_along(&block.region.edges[1].axes);
        let direct = wide && tile.teams == 1;
        let panels = if direct { 0 } else { tile.teams * tile.panel() * tile.panel() };
        let shared = b.shared(ty, feeds[1].end().max(panels));
        let sums = block.multiply(shared, &feeds, k);
        match direct {
            true => block.store_from_registers(&sums),
            false => block.store_through(shared, &sums, if wide { 4 } else { 1 }),
        }
        then(&block.region);
    })
}

impl<'b> TileBlock<'b> {
    /// This thread's sums, by rows. Its runs lie a panel apart.
    fn multiply(&self, shared: ArrayId, feeds: &[Feed<'b>; 2], k: &Dim) -> Vec<Val<'b>> {
        let b = self.cx.b;
        let tile = self.tile;
        let [team, row, column] = tile.seat(b.thread());
        let steps = tile.depth / tile.teams;
        let side = 4 * tile.runs as usize;
        let sums: Vec<Var> = (0..side * side).map(|_| b.var(b.zero(self.ty))).collect();
        let fetched = feeds.each_ref().map(|feed| {
            feed.fetch(b.index(0)).into_iter().map(|value| b.var(value)).collect::<Vec<_>>()
        });
        b.repeat(b.index(0), k, tile.depth, |start| {
            for (feed, fetched) in feeds.iter().zip(&fetched) {
                feed.publish(shared, &fetched.iter().map(|var| var.get()).collect::<Vec<_>>());
            }
            b.barrier();
            for (feed, fetched) in feeds.iter().zip(&fetched) {
                let next = feed.fetch(start + tile.depth);
                fetched.iter().zip(next).for_each(|(var, value)| var.set(value));
            }
            let mut totals: Vec<Val> = sums.iter().map(|sum| sum.get()).collect();
            for step in 0..steps {
                let [left, right] = [(&feeds[0], row), (&feeds[1], column)].map(|(feed, seat)| {
                    let first = feed.line(team * steps, step) + seat * 4;
                    let run = |run| self.read(shared, first + run * tile.panel(), 4);
                    (0..tile.runs).flat_map(run).collect::<Vec<_>>()
                });
                for (index, total) in totals.iter_mut().enumerate() {
                    *total = left[index / side].mul_add(right[index % side], *total);
                }
            }
            sums.iter().zip(totals).for_each(|(sum, total)| sum.set(total));
            b.barrier();
        });
        sums.iter().map(|sum| sum.get()).collect()
    }

    fn store_from_registers(&self, sums: &[Val<'b>]) {
        let tile = self.tile;
        let [_, row, column] = self.tile.seat(self.cx.b.thread());
        for (index, run) in (0..).zip(sums.chunks(4)) {
            // The sums go by rows, `runs` runs to each, and every four rows lie in another panel.
            let line = index / tile.runs;
            let right = index % tile.runs * tile.panel();
            self.store([row * 4 + (line / 4 * tile.panel() + line % 4), column * 4 + right], run);
        }
    }

    /// Passes each panel through shared memory, where the teams' sums are added in a fixed order, and
    /// from where neighbouring threads store neighbouring elements.
    fn store_through(&self, shared: ArrayId, sums: &[Val<'b>], width: u32) {
        let b = self.cx.b;
        let tile = self.tile;
        let panel = tile.panel();
        let across = tile.across();
        let [team, row, column] = tile.seat(b.thread());
        // Row `4i + j` is line `j × across + i`, and any four lines start a quarter of the banks apart.
        // So the threads of one pass meet in no bank, even where the result's edge leaves some idle.
        let place = |line: Val<'b>, column: Val<'b>| {
            line * panel + (column + line % 2 * 16 + line / 2 % 2 * 8) % panel
        };
        for part in 0..tile.runs * tile.runs {
            let down = part / tile.runs;
            let right = part % tile.runs;
            if part > 0 {
                b.barrier();
            }
            for line in 0..4 {
                let first = (((down * 4 + line) * tile.runs + right) * 4) as usize;
                let index = team * (panel * panel) + place(row + line * across, column * 4);
                self.write(shared, index, &sums[first..first + 4]);
            }
            b.barrier();
            b.repeat(
                b.thread() * width,
                &(panel * panel).into(),
                tile.threads() * width,
                |index| {
                    let line = index / panel;
                    let column = index % panel;
                    let of =
                        |team| self.read(shared, place(line, column) + team * panel * panel, width);
                    let total = (1..tile.teams).fold(of(0), |total, team| {
                        total.into_iter().zip(of(team)).map(|(total, part)| total + part).collect()
                    });
                    let row = line % across * 4 + line / across;
                    self.store([row + down * panel, column + right * panel], &total);
                },
            );
        }
    }

    /// Finishes one sum, or four, at a row and a column of the tile.
    fn store(&self, places: [Val<'b>; 2], core: &[Val<'b>]) {
        let mut point = self.region.point(places).wide(core.len() as u32);
        let inside = point.bounds.drain(..).fold(None, |all, (_, test)| Val::both(all, Some(test)));
        self.cx.b.when(inside, || self.cx.store(&point, Given { core, ..Given::default() }));
    }

    /// One element of shared memory, or four. Only floats form vectors.
    fn read(&self, shared: ArrayId, index: Val<'b>, count: u32) -> Vec<Val<'b>> {
        let width = if self.ty == Type::F32 { count } else { 1 };
        let load = |part| self.cx.b.load(shared, index + part, width, None);
        (0..count / width).flat_map(load).collect()
    }

    fn write(&self, shared: ArrayId, index: Val<'b>, values: &[Val<'b>]) {
        let parts = values.chunks(if self.ty == Type::F32 { 4 } else { 1 });
        (0..).zip(parts).for_each(|(part, values)| self.cx.b.store(shared, index + part, values));
    }
}
