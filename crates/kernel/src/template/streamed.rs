//! Products of a few rows and coded weights, on a GPU.
//!
//! ```text
//! Which thread loads each 16-byte chunk of codes, were a block two teams of four, with two lines each
//!
//!          slice 0     slice 1
//! line 0   0 1 2 3     0 1 2 3    ...
//! line 1   4 5 6 7     4 5 6 7    ...
//! line 2   0 1 2 3     0 1 2 3    ...
//! line 3   4 5 6 7     4 5 6 7    ...
//! ```
//!
//! The time is that of reading the codes, so each goes straight to a register, once, and a thread asks for
//! the chunks of all its lines before it uses any. Those meet the same elements of the rows, which the
//! block reads once and shares. A block of codes is scaled after it is summed.

use streamloom_graph::{BinaryOp, Dim};

use super::codes::BlockScale;
use super::context::{Context, Geometry, WARP};
use super::hooks::{Given, Point};
use super::tiles::{self, Edge, Region, Sequel};
use crate::ir::{ArrayId, Type, Val, Var};
use crate::problem::{Codes, Product};
use crate::streaming::{BLOCKS_PER_UNIT, CHUNK, SUMS_AT_ONCE, Streaming, THREADS};

/// The values that a thread can hold besides its addresses, where [`BLOCKS_PER_UNIT`] share the registers.
const SHARED_REGISTERS: u32 = 84;

/// One block's work.
struct StreamBlock<'b> {
    cx: Context<'b>,
    product: &'b Product,
    codes: &'b Codes,
    streaming: Streaming,
    region: Region<'b>,
    /// Which of the region's edges is the rows, and which the lines.
    sides: [usize; 2],
    /// The steps in a chunk.
    per_chunk: u32,
    /// The depth of this block's part.
    end: Val<'b>,
    /// It holds a slice of the rows, and in the end the sums.
    shared: ArrayId,
}

/// A thread's chunk of one line, and the scale of each run of its codes.
struct Chunk<'b> {
    words: Vec<Val<'b>>,
    scales: Vec<BlockScale<'b>>,
}

pub(super) fn build<'b>(
    cx: Context<'b>,
    product: &'b Product,
    streaming: Streaming,
    then: Sequel<'_, 'b>,
) -> Geometry {
    let b = cx.b;
    let codes = product.b.codes.as_deref().expect("only codes are streamed");
    let Streaming { rows, seats, lines_per_team, .. } = streaming;
    let per_chunk = CHUNK * 8 / codes.coding.bits;
    let slice = seats * per_chunk;
    let depth = &product.depth[0];
    let sides = if product.is_turned(cx.problem) { [1, 0] } else { [0, 1] };
    let lens = sides.map(|side| [rows, streaming.lines()][side]);
    b.summarize(format!("codes streamed by {} lines of {slice}", streaming.lines()));
    product.b.views().for_each(|view| b.load_early(cx.array(view.operand)));
    // Left alone, a compiler takes all the registers, to decode far ahead. A line needs its chunk with
    // its scales and two sums for each row, and a row needs four elements.
    let scales = per_chunk / codes.run_within(per_chunk) * codes.per_block().count() as u32;
    if lines_per_team * (4 + scales + 2 * rows) + 4 * rows <= SHARED_REGISTERS {
        b.fit_blocks(BLOCKS_PER_UNIT);
    }

    // Weights do not depend on earlier launches, so they can be on their way while those still run.
    let is_one_slice = depth.constant().is_some_and(|depth| depth <= slice.into());
    let fetches_early = is_one_slice && cx.is_constant(&product.b);
    if !fetches_early {
        cx.await_inputs();
    }
    tiles::cover(cx, product, lens, THREADS, |region| {
        let sums_len = rows.min(SUMS_AT_ONCE / lines_per_team) * lines_per_team * THREADS;
        let shared = b.shared(Type::F32, sums_len.max(rows * slice));
        let end = part_depth(cx, product, streaming, &region);
        let block =
            StreamBlock { cx, product, codes, streaming, region, sides, per_chunk, end, shared };
        let sums: Vec<Var> = (0..rows * lines_per_team).map(|_| b.var(b.float(0.0))).collect();
        b.repeat(b.index(0), depth, slice, |start| {
            if streaming.short_part.is_some() && !is_one_slice {
                b.leave_if(end.binary(BinaryOp::LessOrEqual, start));
            }
            let chunks: Vec<Chunk> = (0..lines_per_team).map(|it| block.fetch(start, it)).collect();
            if fetches_early {
                cx.await_inputs();
            }
            block.share_rows(start);
            b.barrier();
            block.multiply(&chunks, &sums);
            b.barrier();
        });
        block.store(&sums);
        then(&block.region);
    })
}

/// The depth that a block sums. The parts are the outermost axis of the batch.
fn part_depth<'b>(
    cx: Context<'b>,
    product: &Product,
    streaming: Streaming,
    region: &Region<'b>,
) -> Val<'b> {
    let whole = cx.b.size(&product.depth[0]);
    let Some(short) = streaming.short_part else { return whole };
    let (batch, item) = &region.item;
    let shape = &cx.problem.shape;
    let in_whole_parts = (&shape[0] - 1) * Dim::product(&shape[1..batch.end]);
    item.less(&in_whole_parts).select(whole, cx.b.index(short))
}

impl<'b> StreamBlock<'b> {
    /// The point at a place along one of the block's edges, with the test that there is one.
    fn along(&self, side: usize, place: Val<'b>) -> Point<'b> {
        let edge: &Edge = &self.region.edges[side];
        let position = edge.origin + place;
        let point = Point::new([self.region.item.clone(), (edge.axes.clone(), position)]);
        Point { valid: edge.test(position), ..point }
    }

    /// The test that this thread has a team. The few that do not must still reach the barriers.
    fn is_seated(&self) -> Option<Val<'b>> {
        let seated = self.streaming.teams() * self.streaming.seats;
        (seated < THREADS).then(|| self.cx.b.thread().less(seated))
    }

    /// The test that a place has a line, unless all do.
    fn is_filled(&self, place: Val<'b>) -> Option<Val<'b>> {
        let lines = self.streaming.lines();
        (lines < self.streaming.places()).then(|| place.less(lines))
    }

    /// The test that a step lies within the depth, unless slices always end with it.
    fn has_step(&self, step: Val<'b>) -> Option<Val<'b>> {
        let slice = self.streaming.seats * self.per_chunk;
        let is_sure = self.end.constant().is_some_and(|end| end.is_multiple_of(slice));
        (!is_sure).then(|| step.less(self.end))
    }

    /// This thread's chunk of one of its lines, in the slice from `start`.
    fn fetch(&self, start: Val<'b>, line: u32) -> Chunk<'b> {
        let Self { cx, codes, streaming, per_chunk, .. } = *self;
        let thread = cx.b.thread();
        let step = start + thread % streaming.seats * per_chunk;
        let place = thread / streaming.seats + line * streaming.teams();
        let point = self.along(self.sides[1], place);
        let is_filled = Val::both(point.valid, self.is_filled(place));
        let exists = Val::both(Val::both(self.is_seated(), self.has_step(step)), is_filled);
        let view = &self.product.b.view;
        let address = cx.address(&view.layout, &point) + step / per_chunk * CHUNK;
        let words = cx.b.load_words(cx.array(view.operand), address, 4, exists);
        let runs = (0..per_chunk).step_by(codes.run_within(per_chunk) as usize);
        let scales = runs.map(|run| cx.load_block_scale(codes, &point, step + run, exists));
        Chunk { words, scales: scales.collect() }
    }

    /// Where the `index`th four of the rows' slices lies in shared memory. Eight neighbouring threads each
    /// read the same four of another chunk, so a chunk's fours are permuted to put those in different banks.
    fn place_of_four(&self, index: Val<'b>) -> Val<'b> {
        (index ^ (index / 8 % (self.per_chunk / 4))) * 4
    }

    /// Copies the rows' slices from `start` to shared memory, with zeros past the depth.
    fn share_rows(&self, start: Val<'b>) {
        let Self { cx, product, streaming, .. } = *self;
        let b = cx.b;
        let width = match streaming.short_part {
            Some(short) if !short.is_multiple_of(4) => 1,
            _ => cx.steps_at_once(&product.a, &product.depth, 4),
        };
        let per_row = streaming.seats * self.per_chunk / 4;
        let count = streaming.rows * per_row;
        let fetch = |done: u32| {
            let index = b.thread() + done;
            let is_needed = (done + THREADS > count).then(|| index.less(count));
            let point = self.along(self.sides[0], index / per_row);
            let load = |lane: u32| {
                let step = start + index % per_row * 4 + lane;
                let exists = Val::both(Val::both(is_needed, point.valid), self.has_step(step));
                cx.load_factor(&product.a, &point, &product.depth, step, width, exists)
            };
            let four: Vec<Val> = (0..4).step_by(width as usize).flat_map(load).collect();
            (index, is_needed, four)
        };
        let fetched: Vec<_> = (0..count).step_by(THREADS as usize).map(fetch).collect();
        for (index, is_needed, four) in fetched {
            b.when(is_needed, || b.store(self.shared, self.place_of_four(index), &four));
        }
    }

    /// Adds the products of `chunks` to `sums`, which has those of all the lines for each row in turn.
    fn multiply(&self, chunks: &[Chunk<'b>], sums: &[Var<'b>]) {
        let Self { cx, codes, streaming, per_chunk, .. } = *self;
        let per_word = 32 / codes.coding.bits;
        let run_len = codes.run_within(per_chunk);
        let seat = cx.b.thread() % streaming.seats;
        let load_four = |row: u32, step: u32| {
            let index = (seat + row * streaming.seats) * (per_chunk / 4) + step / 4;
            cx.b.load(self.shared, self.place_of_four(index), 4, None)
        };
        for (run, first) in (0..per_chunk).step_by(run_len as usize).enumerate() {
            let mut dots = vec![cx.b.float(0.0); sums.len()];
            for four in (first..first + run_len).step_by(4) {
                let rows: Vec<_> = (0..streaming.rows).map(|row| load_four(row, four)).collect();
                for (line, chunk) in chunks.iter().enumerate() {
                    for (lane, step) in (four..four + 4).enumerate() {
                        let word = chunk.words[(step / per_word) as usize];
                        let code = cx.centred(codes, word, step % per_word, chunk.scales[run].zero);
                        for (dots, row) in dots.chunks_mut(chunks.len()).zip(&rows) {
                            dots[line] = code.mul_add(row[lane], dots[line]);
                        }
                    }
                }
            }
            for ((sum, dot), chunk) in sums.iter().zip(dots).zip(chunks.iter().cycle()) {
                sum.set(dot.mul_add(chunk.scales[run].scale, sum.get()));
            }
        }
    }

    /// Passes the sums through shared memory, where each result's lie side by side. One thread adds them in
    /// a fixed order, so neighbouring threads store neighbouring results.
    fn store(&self, sums: &[Var<'b>]) {
        let Self { cx, streaming, shared, .. } = *self;
        let Streaming { seats, lines_per_team, .. } = streaming;
        let b = cx.b;
        let lines = streaming.places();
        let rows_at_once = SUMS_AT_ONCE / lines_per_team;
        for (round, sums) in (0..).zip(sums.chunks((rows_at_once * lines_per_team) as usize)) {
            if round > 0 {
                b.barrier();
            }
            b.when(self.is_seated(), || {
                for (index, sum) in (0..).zip(sums) {
                    b.store(shared, b.thread() + index * streaming.teams() * seats, &[sum.get()]);
                }
            });
            b.barrier();
            let results = sums.len() as u32 * streaming.teams();
            for done in (0..results).step_by(THREADS as usize) {
                let result = b.thread() + done;
                let exists = (done + THREADS > results).then(|| result.less(results));
                b.when(Val::both(exists, self.is_filled(result % lines)), || {
                    let places = [result / lines + round * rows_at_once, result % lines];
                    let point = self.region.point(self.sides.map(|side| places[side]));
                    cx.store(&point, Given { core: &[self.total(result)], ..Given::default() });
                });
            }
        }
    }

    /// The sum of what a team has left in shared memory for its `result`.
    fn total(&self, result: Val<'b>) -> Val<'b> {
        let seats = self.streaming.seats;
        // Threads whose sums start in the same bank each take the seats in another order.
        let turn = result % WARP / (WARP >> seats.trailing_zeros());
        let of =
            |seat: u32| self.cx.b.load(self.shared, result * seats + (turn ^ seat), 1, None)[0];
        (1..seats).fold(of(0), |total, seat| total + of(seat))
    }
}
