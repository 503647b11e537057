//! Products and convolutions on tensor cores.
//!
//! ```text
//! A block's tile, by warps     A ring of slots in shared memory, each for a slice of the depth
//!
//!     warp 0 | warp 1          [ being multiplied ][ arrived ][ on its way ][ asked for now ]
//!     -------+-------
//!     warp 2 | warp 3          A slice is 128 bytes of each row and column: four steps.
//! ```
//!
//! Each warp holds its sums in registers. While it multiplies one step's fragments it loads the next
//! step's, across the end of a slice too, so the one barrier of a trip stands before its last step.
//!
//! A convolution is the same product. Its [feed] copies each window's taps from where they lie,
//! and zeros for the padding, so nothing is unfolded. Coded weights stay packed until a
//! [decoder] makes fragments of them.

mod decoder;
pub(super) mod feed;
pub(super) mod fragments;
pub(super) mod source;
mod supply;
mod swizzle;

use streamloom_graph::{DType, Dim};

use self::feed::Slices;
use self::fragments::{Fragment, Role, STRIP, Sums};
use self::source::Source;
use self::supply::Supply;
use super::context::{Context, Geometry, WARP};
use super::hooks::Given;
use super::tiles::{self, Region, Sequel};
use crate::ir::Val;
use crate::problem::Product;
use crate::tiling::{Tile, Tiling};

/// The steps in a slice. They make a line of 128 bytes, which is what the caches move.
const STEPS: u32 = 4;

pub(super) fn product<'b>(
    cx: Context<'b>,
    product: &'b Product,
    Tiling { factors, tile }: Tiling,
    then: Sequel<'_, 'b>,
) -> Geometry {
    let sides = product.sides(cx.problem);
    let sources = sides
        .map(|(factor, axes)| supply::source(cx, factor, axes.clone(), &product.depth, factors));
    let depth = STEPS * fragments::step_depth(factors);
    let total_depth = Dim::product(&product.depth);
    let decodes_columns = sides[1].0.codes.is_some();
    let tile = adapted(tile, &sources, decodes_columns, total_depth.ceil_div(depth).constant());
    let Tile { rows, columns, warps: [down, across], slots } = tile;
    let warps = down * across;
    // The summary is for readers of CUDA, who know the slots of the ring as stages.
    cx.b.summarize(format!("tile {rows}x{columns}x{depth}, {warps} warps, {slots} stages"));

    tiles::cover(cx, product, [rows, columns], warps * WARP, |region| {
        let mut supplies = [0, 1].map(|side| {
            let lines = region.edges[side].len;
            let slices = Slices { lines, depth, slots, threads: region.threads };
            let source = sources[side].clone();
            Supply::new(sides[side].0, source, &product.depth, factors, region.item.clone(), slices)
        });
        let is_wide = cx.sizes.multiple_of(&region.edges[1].extent, 4);
        if is_wide {
            supplies[1].feed.pair_lines();
        }
        let warp = cx.b.thread() / WARP;
        let lens = [rows / down, columns / across];
        let corner = [warp / across * lens[0], warp % across * lens[1]];
        let factors = sides.map(|(factor, _)| supply::taken_as(cx, factor, factors));
        let block = ProductBlock { cx, factors, slots, depth, region, supplies, corner, lens };
        let sums = block.multiply(&total_depth);
        block.store(&sums, is_wide);
        then(&block.region);
    })
}

/// `tile` as it suits these sources, and a depth of so many slices.
fn adapted(
    mut tile: Tile,
    sources: &[Source; 2],
    decodes_columns: bool,
    slices: Option<i64>,
) -> Tile {
    let warps = tile.warps[0] * tile.warps[1];
    if decodes_columns && tile.rows <= 64 && tile.columns >= warps * STRIP {
        // Warps that lay one above the other would decode the same columns.
        tile.warps = [1, warps];
    }
    if sources.iter().any(Source::passes_through_registers) {
        // Registers hold only one slice on its way, and a tall tile needs more threads to hold it.
        tile.slots = 2;
        tile.warps[0] *= if tile.rows > 64 { 2 } else { 1 };
    }
    if let Some(slices) = slices {
        tile.slots = (slices + 1).clamp(2, tile.slots.into()) as u32;
    }
    tile
}

/// One block's work.
struct ProductBlock<'b> {
    cx: Context<'b>,
    /// The types of the rows' fragments and of the columns'.
    factors: [DType; 2],
    slots: u32,
    /// The depth of a slice.
    depth: u32,
    region: Region<'b>,
    /// For the rows and for the columns: the supply, the first that this warp has, and how many.
    supplies: [Supply<'b>; 2],
    corner: [Val<'b>; 2],
    lens: [u32; 2],
}

/// A warp's fragments of one step, for each strip of its rows and of its columns.
type StepFragments<'b> = [Vec<Fragment<'b>>; 2];

impl<'b> ProductBlock<'b> {
    /// Asks for all the slices but one, and waits for the first.
    fn fill_ring(&self) {
        let b = self.cx.b;
        // What passes through registers is stored last, so that no load waits for an earlier one.
        let mut pending = Vec::new();
        let mut fill = |side: usize, slot: u32| {
            let first_line = self.region.edges[side].origin;
            pending.push(self.supplies[side].fetch(
                b.index(slot),
                first_line,
                b.index(slot * self.depth),
            ));
        };
        // Weights do not depend on earlier launches, so they can be on their way while those still run.
        let (early, late): (Vec<usize>, Vec<usize>) = (0..2)
            .partition(|side| self.cx.device.overlaps_launches && self.supplies[*side].is_constant);
        for side in early {
            (0..self.slots - 1).for_each(|slot| fill(side, slot));
        }
        self.cx.await_inputs();
        for slot in 0..self.slots - 1 {
            late.iter().for_each(|side| fill(*side, slot));
            b.commit_copies();
        }
        pending.into_iter().for_each(|it| it.finish());
        b.await_copies(self.slots - 2);
        b.barrier();
    }

    fn load_rows(&self, slot: Val<'b>, step: u32) -> Vec<Fragment<'b>> {
        let load = |line| self.supplies[0].fragment(slot, self.corner[0], line, step, Role::Left);
        (0..self.lens[0]).step_by(STRIP as usize).map(load).collect()
    }

    fn load_columns(&self, slot: Val<'b>, step: u32, strip: u32) -> Fragment<'b> {
        self.supplies[1].fragment(slot, self.corner[1], strip * STRIP, step, Role::Right)
    }

    /// Multiplies the `present` fragments, and loads those of a later step. Each strip of columns is
    /// loaded once its forerunner is used up: two whole steps leave a large tile no registers to spare.
    fn advance(
        &self,
        sums: &Sums<'b>,
        present: &StepFragments<'b>,
        slot: Val<'b>,
        step: u32,
    ) -> StepFragments<'b> {
        let left = self.load_rows(slot, step);
        let mut right = Vec::new();
        for (strip, fragment) in present[1].iter().enumerate() {
            sums.add_to_columns(strip, &present[0], *fragment);
            right.push(self.load_columns(slot, step, strip as u32));
        }
        [left, right]
    }

    fn multiply(&self, total_depth: &Dim) -> Sums<'b> {
        let b = self.cx.b;
        let sums = Sums::new(b, self.factors, self.lens);
        self.fill_ring();
        let columns = (0..self.lens[1] / STRIP).map(|it| self.load_columns(b.index(0), 0, it));
        let first = [self.load_rows(b.index(0), 0), columns.collect()];
        let carried: Vec<_> = first.iter().flatten().flatten().map(|word| b.var(*word)).collect();
        let reading = b.var(b.index(0));
        let filling = b.var(b.index(self.slots - 1));

        b.repeat(b.index(0), total_depth, self.depth, |start| {
            // The slot to fill is the one that the last trip read, before its barrier. Past the end of
            // the depth it is filled with zeros, which keeps the loop free of branches.
            let ahead = start + (self.slots - 1) * self.depth;
            let free = filling.get();
            let fetched = [0, 1]
                .map(|side| self.supplies[side].fetch(free, self.region.edges[side].origin, ahead));

            let mut present = first.clone();
            let words = present.iter_mut().flatten().flatten();
            words.zip(&carried).for_each(|(word, var)| *word = var.get());
            let slot = reading.get();
            for step in 1..STEPS {
                present = self.advance(&sums, &present, slot, step);
            }

            fetched.into_iter().for_each(|it| it.finish());
            b.commit_copies();
            b.await_copies(self.slots - 2);
            b.barrier();
            let following = slot.equal(self.slots - 1).select(b.index(0), slot + 1);
            filling.set(slot);
            reading.set(following);
            let next = self.advance(&sums, &present, following, 0);
            carried.iter().zip(next.iter().flatten().flatten()).for_each(|(var, it)| var.set(*it));
        });
        // No copy may outlive the block's shared memory.
        b.await_copies(0);
        sums
    }

    /// `is_wide` says that the rows are whole runs of four.
    fn store(&self, sums: &Sums<'b>, is_wide: bool) {
        for strip in 0..self.lens[0] / STRIP {
            let runs = match is_wide {
                true if self.supplies[1].feed.is_paired() => sums.paired_fours(strip),
                true => sums.fours(strip),
                false => sums.singles(strip),
            };
            let points = runs.iter().map(|run| {
                let point =
                    self.region.point([self.corner[0] + run.row, self.corner[1] + run.column]);
                (point.wide(run.sums.len() as u32), Given { core: &run.sums, ..Given::default() })
            });
            self.cx.store_all(&points.collect::<Vec<_>>());
        }
    }
}
