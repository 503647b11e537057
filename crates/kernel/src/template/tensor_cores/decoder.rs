//! Makes fragments of coded weights. Shared memory holds the codes as they lie, and a scale and a zero
//! for each run of a line's slice that is within one block.
//!
//! ```text
//! One step of a line, as 16-bit floats     0 1 | 2 3 | 4 5 | 6 7 || 8 9 | 10 11 | 12 13 | 14 15
//! The thread `4g + q` that decodes it     q = 0   1     2     3      0      1       2       3
//! ```
//!
//! A weight is computed in float32, and so is rounded only once.

use std::array::from_fn;

use streamloom_graph::{DType, Dim};

use super::feed::{Feed, Slices};
use super::fragments::{Fragment, HALF_STRIP, Role, seat, step_depth};
use crate::ir::{Offset, Val};
use crate::problem::Codes;
use crate::template::codes::BlockScale;
use crate::template::context::Context;

/// The bytes of a scale and its zero, and those that cover all the banks.
const PAIR: u32 = 8;
const BANKS: u32 = 128;

pub(super) struct Decoder<'b> {
    cx: Context<'b>,
    codes: &'b Codes,
    /// The type that tensor cores take.
    factors: DType,
    total_depth: &'b Dim,
    slices: Slices,
    /// The steps of the depth in a run, and the runs in a slice.
    run_len: u32,
    runs: u32,
    /// Where the pairs start in the staging memory, and the bytes from one run's to the next's.
    start: u32,
    pitch: u32,
}

/// A pair on its way to shared memory.
pub(super) struct FetchedScale<'b> {
    target: Offset<Val<'b>>,
    is_needed: Option<Val<'b>>,
    pair: BlockScale<'b>,
}

impl<'b> Decoder<'b> {
    pub fn new(
        cx: Context<'b>,
        codes: &'b Codes,
        factors: DType,
        total_depth: &'b Dim,
        slices: Slices,
    ) -> Self {
        let run_len = codes.run_within(slices.depth);
        let runs = slices.depth / run_len;
        // Neighbouring threads store the runs of one line, so each run starts in other banks.
        let pitch = slices.lines * PAIR + BANKS / runs;
        let start = cx.b.reserve_staging(slices.slots * runs * pitch);
        Self { cx, codes, factors, total_depth, slices, run_len, runs, start, pitch }
    }

    /// The codes in a byte.
    pub fn per_byte(&self) -> u32 {
        8 / self.codes.coding.bits
    }

    fn offset(&self, slot: Val<'b>, place: Val<'b>, further: u32) -> Offset<Val<'b>> {
        Offset { varying: place + slot * (self.runs * self.pitch), constant: self.start + further }
    }

    /// Loads this thread's pairs of the slice that begins at a line and at a depth. `bytes` feeds the codes.
    pub fn fetch(
        &self,
        bytes: &Feed<'b>,
        slot: Val<'b>,
        first_line: Val<'b>,
        first_step: Val<'b>,
    ) -> Vec<FetchedScale<'b>> {
        let Slices { lines, threads, .. } = self.slices;
        let thread = self.cx.b.thread();
        let run = thread % self.runs;
        let row = thread / self.runs;
        let step = first_step + run * self.run_len;
        let fetch = |more_rows: u32| {
            let is_needed =
                (more_rows + threads / self.runs > lines).then(|| row.less(lines - more_rows));
            let line = bytes.clamped(first_line + bytes.line_in(row) + more_rows, 1);
            let point = bytes.source.point(&bytes.item, line);
            let exists = Val::both(is_needed, Some(step.less(self.total_depth)));
            let pair = self.cx.load_block_scale(self.codes, &point, step, exists);
            let target = self.offset(slot, run * self.pitch + row * PAIR, more_rows * PAIR);
            FetchedScale { target, is_needed, pair }
        };
        (0..lines).step_by((threads / self.runs) as usize).map(fetch).collect()
    }

    pub fn store(&self, FetchedScale { target, is_needed, pair }: FetchedScale<'b>) {
        let b = self.cx.b;
        let words = [pair.scale, pair.zero].map(|it| b.pack(DType::F32, &[it]));
        b.when(is_needed, || b.store_words(target, &words));
    }

    /// As [`Feed::fragment`].
    pub fn fragment(
        &self,
        bytes: &Feed<'b>,
        slot: Val<'b>,
        first: Val<'b>,
        line: u32,
        step: u32,
        role: Role,
    ) -> Fragment<'b> {
        let [g, _] = seat(self.cx.b);
        let halves = [0, HALF_STRIP].map(|half| {
            self.decode(bytes, slot, Offset { varying: first + g, constant: line + half }, step)
        });
        from_fn(|word| match role {
            Role::Left => halves[word % 2][word / 2],
            _ => halves[word / 2][word % 2],
        })
    }

    /// This thread's word from each half of one step of a row.
    fn decode(
        &self,
        bytes: &Feed<'b>,
        slot: Val<'b>,
        row: Offset<Val<'b>>,
        step: u32,
    ) -> [Val<'b>; 2] {
        let Self { cx, codes, factors, .. } = *self;
        let b = cx.b;
        let run = step * step_depth(factors) / self.run_len;
        let place = self.offset(slot, row.varying * PAIR, run * self.pitch + row.constant * PAIR);
        let pair = b.load_staged(place, 2);
        let scale = pair[0].as_float();
        let zero = match codes.zeros {
            Some(_) => pair[1].as_float(),
            None => b.float(codes.coding.middle() as f32),
        };
        self.own_codes(bytes, slot, row, step).map(|word| {
            let per_word = 4 / factors.size() as u32;
            let weights = (0..per_word).map(|index| cx.centred(codes, word, index, zero) * scale);
            let packed = b.pack(factors, &weights.collect::<Vec<_>>());
            if factors == DType::F32 { packed.round_to_tf32() } else { packed }
        })
    }

    /// Two words, whose lowest codes are this thread's in each half of one step of a row.
    fn own_codes(
        &self,
        bytes: &Feed<'b>,
        slot: Val<'b>,
        row: Offset<Val<'b>>,
        step: u32,
    ) -> [Val<'b>; 2] {
        let b = self.cx.b;
        let [_, q] = seat(b);
        let step_bytes = step_depth(self.factors) / self.per_byte();
        let half_bits = step_bytes * 4;
        let own_bit = q * (half_bits / 4);
        let byte = |varying, more: u32| Offset { varying, constant: step * step_bytes + more };
        if half_bits > 32 {
            // A half is two words, of which this thread needs one.
            let load = |more| bytes.words(slot, row, byte(own_bit / 32 * 4, more), 1)[0];
            return [0, step_bytes / 2].map(|more| load(more) >> (own_bit % 32));
        }
        let words = bytes.words(slot, row, byte(b.index(0), 0), step_bytes / 4);
        [0, half_bits].map(|bit| words[(bit / 32) as usize] >> (own_bit + bit % 32))
    }
}
