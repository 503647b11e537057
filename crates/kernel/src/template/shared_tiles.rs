//! Products and convolutions for a GPU.
//!
//! A block computes a square tile of the result. It stages slices of both factors in shared memory,
//! depth outermost, and each thread multiplies them into a square of registers. The next slice is
//! fetched from device memory while the present one is multiplied.
//!
//! A small tile has too few squares to keep a multiprocessor busy. So its block has several teams of
//! threads, each of which takes some steps of every slice, and their sums are added at the end.

mod feed;

use streamloom_graph::Dim;

use self::feed::Feed;
use super::hooks::Given;
use super::tiles::{self, Region, Sequel};
use super::{Context, Geometry};
use crate::ir::{ArrayId, Type, Val, Var};
use crate::problem::Product;

#[derive(Clone, Copy)]
struct Tile {
    /// The rows and the columns of a block's tile.
    side: u32,
    /// The depth of a slice.
    depth: u32,
    /// The rows and the columns of a thread's tile, in runs of 4.
    runs: u32,
    teams: u32,
}

/// Largest first. A larger tile loads less for each multiplication, but makes fewer blocks.
const TILES: [Tile; 5] = [
    Tile { side: 128, depth: 8, runs: 2, teams: 1 },
    Tile { side: 64, depth: 16, runs: 1, teams: 1 },
    Tile { side: 32, depth: 16, runs: 1, teams: 1 },
    Tile { side: 32, depth: 32, runs: 1, teams: 4 },
    Tile { side: 16, depth: 64, runs: 1, teams: 16 },
];

impl Tile {
    fn choose(cx: Context, ty: Type, [batch, m, n, k]: &[Dim; 4]) -> Self {
        // Of 8-byte elements, the others would outgrow the registers or shared memory.
        if !matches!(ty, Type::F32 | Type::I32 | Type::U32) {
            return TILES[2];
        }
        let sizes = cx.sizes;
        let units = cx.device.limits.units_per_kernel;
        let makes = |tile: usize, blocks: u32| {
            !sizes.less(tile_count(TILES[tile].side, [batch, m, n]), blocks)
        };
        let covers = |tile: usize, side: u32| {
            [m, n].iter().all(|size| !sizes.less(*size, TILES[tile].side * side / 4))
        };
        let default = match () {
            () if covers(0, 3) && makes(0, 2 * units) => 0,
            () if covers(1, 3) && makes(1, units) => 1,
            () if sizes.less(k, 64) || makes(2, 8 * units) => 2,
            () if makes(3, units) => 3,
            () => 4,
        };
        let others = (0..TILES.len()).filter(|tile| covers(*tile, 1)).map(|tile| tile as u32);
        TILES[sizes.choose("tile", default, others) as usize]
    }

    /// The threads of a team along each side.
    fn across(self) -> u32 {
        self.side / (4 * self.runs)
    }

    fn threads(self) -> u32 {
        self.across() * self.across() * self.teams
    }

    /// The side of the part of the tile that one run of every thread covers.
    fn panel(self) -> u32 {
        4 * self.across()
    }

    /// A thread's team, and its row and column in that. Each four threads form a square, so they share
    /// their loads in pairs, and shared memory then serves twice as many of them in a pass.
    fn seat<'b>(self, thread: Val<'b>) -> [Val<'b>; 3] {
        let size = self.across() * self.across();
        let high = self.across() / 2;
        let square = thread % size / 4;
        let wide = high.min(4);
        let column = square / (wide * high) * wide + square % wide;
        let team = thread / size % self.teams;
        [team, square / wide % high * 2 + thread / 2 % 2, column * 2 + thread % 2]
    }
}

/// The blocks that tiles of this side make of a batch of results.
pub(crate) fn tile_count(side: u32, [batch, m, n]: [&Dim; 3]) -> Dim {
    batch * m.ceil_div(side) * n.ceil_div(side)
}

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
        let block = TileBlock { cx, tile, ty, region };
        let feeds = Feed::pair(&block, product, product.sides(cx.problem).map(|side| side.0));

        let wide = cx.is_wide_along(&cx.problem.store, &block.region.edges[1].axes, &[]);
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
