//! Moves slices of one factor from device memory to shared memory, and from there into fragments.
//!
//! A line is a row of the left factor or a column of the right one. Depth past the end, and a
//! convolution's padding, are zeros, unless the factor names another value for both. Lines past the end
//! are zeros or repeat others, since their sums are never stored.

use streamloom_graph::{DType, Dim, UnaryOp};

use super::fragments::{Fragment, HALF_STRIP, Role, STRIP, paired_line};
use super::source::{Item, Route, Source};
use super::swizzle::{PIECE, Swizzle};
use crate::ir::{Caching, Offset, Val};
use crate::sizes::always_multiple_of;
use crate::template::context::WARP;

/// The slices that shared memory holds of a factor, and the threads that fill them.
#[derive(Clone, Copy)]
pub(in crate::template) struct Slices {
    /// Whole strips.
    pub lines: u32,
    /// Whole steps.
    pub depth: u32,
    pub slots: u32,
    pub threads: u32,
}

pub(in crate::template) struct Feed<'b> {
    pub(super) source: Source<'b>,
    /// The block's place in the batch.
    pub(super) item: Item<'b>,
    slices: Slices,
    swizzle: Swizzle,
    /// Where its slices start in the staging memory.
    start: u32,
    is_paired: bool,
}

/// One of the pieces that a thread moves in each slice.
struct Share<'b> {
    /// Its row is the sum of these. Shares have the first in common where they can, and so registers.
    row: Val<'b>,
    more_rows: u32,
    piece: Val<'b>,
    exists: Option<Val<'b>>,
}

/// What is left to do of fetching a slice: to store the pieces that pass through registers.
#[must_use]
pub(in crate::template) struct Fetched<'f, 'b> {
    feed: &'f Feed<'b>,
    slot: Val<'b>,
    pieces: Vec<(Share<'b>, Vec<Val<'b>>)>,
}

impl<'b> Feed<'b> {
    pub fn new(source: Source<'b>, item: Item<'b>, slices: Slices) -> Self {
        let swizzle = match source.route {
            Route::Transposed => {
                Swizzle { rows: slices.depth, pieces: slices.lines / source.per_piece() }
            }
            _ => Swizzle { rows: slices.lines, pieces: slices.depth / source.per_piece() },
        };
        let start = source.cx.b.reserve_staging(slices.slots * swizzle.bytes());
        Self { source, item, slices, swizzle, start, is_paired: false }
    }

    /// Orders each strip's lines, if the route allows, so that they are [paired](paired_line) as columns.
    pub fn pair_lines(&mut self) {
        self.is_paired = self.source.route != Route::Transposed;
    }

    pub fn is_paired(&self) -> bool {
        self.is_paired
    }

    /// The line that a row of shared memory holds, counted from the slice's first.
    pub(super) fn line_in(&self, row: Val<'b>) -> Val<'b> {
        if self.is_paired { paired_line(row) } else { row }
    }

    /// The offset in the staging memory of a place in this slot.
    fn offset(&self, slot: Val<'b>, place: Val<'b>, further: u32) -> Offset<Val<'b>> {
        Offset { varying: place + slot * self.swizzle.bytes(), constant: self.start + further }
    }

    /// Neighbouring threads take neighbouring elements of device memory, whichever way those run.
    fn shares(&self) -> Vec<Share<'b>> {
        let Swizzle { rows, pieces } = self.swizzle;
        let threads = self.slices.threads;
        let thread = self.source.cx.b.thread();
        let down_rows = matches!(self.source.route, Route::Registers { along_depth: false, .. });
        let share = |done: u32| {
            // Whole strips of rows move a piece by a constant, if whole rounds of the threads cover them.
            let is_period = |len: &u32| len.is_multiple_of(STRIP * pieces);
            let period = (1..).map(|rounds| rounds * threads).find(is_period).unwrap_or(u32::MAX);
            let skipped = if down_rows { 0 } else { done / period * period };
            let index = thread + (done - skipped);
            let (row, piece) = match () {
                () if down_rows && threads.is_multiple_of(rows) => (thread % rows, index / rows),
                () if down_rows => (index % rows, index / rows),
                () if threads.is_multiple_of(pieces) => (index / pieces, thread % pieces),
                () => (index / pieces, index % pieces),
            };
            Share {
                row,
                more_rows: skipped / pieces,
                piece,
                exists: (done + threads > rows * pieces).then(|| thread.less(rows * pieces - done)),
            }
        };
        (0..rows * pieces).step_by(threads as usize).map(share).collect()
    }

    /// Where a share goes in this slot.
    fn target(&self, slot: Val<'b>, share: &Share<'b>) -> Offset<Val<'b>> {
        let further = share.more_rows * self.swizzle.pieces * PIECE;
        self.offset(slot, self.swizzle.place(share.row, share.piece), further)
    }

    /// Starts to fill `slot` with the slice that begins at a line and at a depth.
    pub fn fetch(
        &self,
        slot: Val<'b>,
        first_line: Val<'b>,
        first_step: Val<'b>,
    ) -> Fetched<'_, 'b> {
        let source = &self.source;
        let b = source.cx.b;
        let array = source.cx.array(source.factor.view.operand);
        let windows_overlap =
            source.factor.slides.iter().any(|it| it.window.size > it.window.stride);
        let caching = if windows_overlap { Caching::Multiprocessor } else { Caching::Device };
        let unit = source.per_piece();
        let mut pieces = Vec::new();
        for share in self.shares() {
            // Its line and its step, but for the rows that it lies further on.
            let [line, step] = match source.route {
                Route::Transposed => [first_line + share.piece * unit, first_step + share.row],
                _ => [first_line + self.line_in(share.row), first_step + share.piece * unit],
            };
            if let Route::Registers { width, .. } = source.route {
                let line = self.clamped(line + share.more_rows, 1);
                let load = |lane: u32| {
                    let address = source.address(&self.item, line, step + lane);
                    let test = source.test(&self.item, line, step + lane);
                    source.cx.load_located(
                        &source.factor,
                        (address, Some(test)),
                        width,
                        share.exists,
                    )
                };
                let values = (0..unit).step_by(width as usize).flat_map(load).collect();
                pieces.push((share, values));
                continue;
            }
            let (index, test) = self.copy_source(line, step, share.more_rows);
            let target = self.target(slot, &share);
            // A copy can fill only with zeros, so any other padding is stored.
            if let Some(padding) = source.cx.padding(&source.factor) {
                let words = [Val::join_bytes(&[padding; 4]); 4];
                let bytes = self.bytes_from(step);
                let copies = Val::both(share.exists, Some(test));
                let fills = Val::both(share.exists, Some(test.unary(UnaryOp::Not)));
                b.when(copies, || b.start_copy(target, array, index, bytes, caching));
                b.when(fills, || b.store_words(target, &words));
                continue;
            }
            let bytes = test.select(self.bytes_from(step), b.index(0));
            b.when(share.exists, || b.start_copy(target, array, index, bytes, caching));
        }
        Fetched { feed: self, slot, pieces }
    }

    /// The first of `count` lines from `line` on, moved back if they would pass the end.
    pub(super) fn clamped(&self, line: Val<'b>, count: u32) -> Val<'b> {
        let extent = self.source.lines();
        if always_multiple_of(&extent, self.slices.lines) {
            line
        } else {
            line.min(&(extent - count))
        }
    }

    /// Where the piece lies that is `more_rows` on from a line and a step, and the test that it is to be
    /// read. If rows lie evenly apart, all of a thread's pieces share one address in a register.
    fn copy_source(
        &self,
        line: Val<'b>,
        step: Val<'b>,
        more_rows: u32,
    ) -> (Offset<Val<'b>>, Val<'b>) {
        let Self { source, item, .. } = self;
        let is_transposed = source.route == Route::Transposed;
        let (varying_rows, constant) = match source.row_pitch() {
            Some(pitch) => (0, more_rows * pitch),
            None => (more_rows, 0),
        };
        let (varying, test) = if is_transposed {
            let line = self.clamped(line, source.per_piece());
            (
                source.address(item, line, step + varying_rows),
                source.test(item, line, step + more_rows),
            )
        } else if source.row_pitch().is_some() {
            let test = source.test(item, line, step);
            let lines = source.lines();
            if lines != 0 && always_multiple_of(&lines, self.slices.lines) {
                (source.address(item, line, step), test)
            } else {
                // One count serves all the pieces, where a test for each would hold a register.
                let b = source.cx.b;
                let left = test.select(line.max(&lines) - line, b.index(0));
                (source.address(item, line, step), b.index(more_rows).less(left))
            }
        } else {
            let line = self.clamped(line + more_rows, 1);
            (source.address(item, line, step), source.test(item, line, step))
        };
        (Offset { varying, constant }, test)
    }

    /// The bytes to copy of the piece at `step`, which lies within the depth.
    fn bytes_from(&self, step: Val<'b>) -> Val<'b> {
        let Source { cx, depth, factors, route, .. } = &self.source;
        let unit = self.source.per_piece();
        let total = Dim::product(depth);
        match *route == Route::Transposed || cx.sizes.multiple_of(&total, unit) {
            true => cx.b.index(PIECE),
            false => (cx.b.size(&total) - step).min(unit) * factors.size() as u32,
        }
    }

    /// Loads a step of the strip that starts `line` lines after a warp's `first`. `first` is a multiple
    /// of a power of two that is above `line`.
    pub fn fragment(
        &self,
        slot: Val<'b>,
        first: Val<'b>,
        line: u32,
        step: u32,
        role: Role,
    ) -> Fragment<'b> {
        let b = self.source.cx.b;
        // Each eight threads name the rows of one quarter: half of the strip, by half of the step.
        let lane = b.thread() % WARP;
        let [line_half, step_half] = match role {
            Role::Left => [lane / HALF_STRIP % 2, lane / STRIP],
            Role::Right | Role::RightSpread => [lane / STRIP, lane / HALF_STRIP % 2],
        };
        let within = match role {
            Role::RightSpread => lane % 2 * 4 + lane % HALF_STRIP / 2,
            _ => lane % HALF_STRIP,
        };
        let is_transposed = self.source.route == Route::Transposed;
        let [row, piece] = match is_transposed {
            true => [step_half * HALF_STRIP + within, first / HALF_STRIP + line_half],
            false => [first + line_half * HALF_STRIP + within, step_half],
        };
        let [more_rows, more_pieces] =
            if is_transposed { [step * STRIP, line / HALF_STRIP] } else { [line, 2 * step] };
        // Only the pieces within a group are permuted. The rest is a constant, which costs no register.
        let permuted = more_pieces % self.swizzle.group();
        let further = (more_rows * self.swizzle.pieces + more_pieces - permuted) * PIECE;
        let offset = self.offset(slot, self.swizzle.place(row, piece + permuted), further);
        let words = b.load_matrices(offset, is_transposed);
        // A tensor core would cut off the low bits of a float32, which biases the sums.
        if self.source.factors == DType::F32 { words.map(Val::round_to_tf32) } else { words }
    }

    /// Loads `count` words for this thread alone, from `byte` of a row on. They lie within one piece, and
    /// the row's constant is whole half strips.
    pub(super) fn words(
        &self,
        slot: Val<'b>,
        row: Offset<Val<'b>>,
        byte: Offset<Val<'b>>,
        count: u32,
    ) -> Vec<Val<'b>> {
        let b = self.source.cx.b;
        let place = self.swizzle.place(row.varying, b.index(byte.constant / PIECE)) + byte.varying;
        let further = row.constant * self.swizzle.pieces * PIECE + byte.constant % PIECE;
        b.load_staged(self.offset(slot, place, further), count)
    }
}

impl Fetched<'_, '_> {
    pub fn finish(self) {
        let Source { cx, factors, .. } = &self.feed.source;
        for (share, values) in self.pieces {
            let word = |values: &[_]| match factors.is_float() {
                true => cx.b.pack(*factors, values),
                false => Val::join_bytes(values),
            };
            let words: Vec<Val> = values.chunks(values.len() / 4).map(word).collect();
            let offset = self.feed.target(self.slot, &share);
            cx.b.when(share.exists, || cx.b.store_words(offset, &words));
        }
    }
}
