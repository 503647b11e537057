//! Every instruction set that this CPU has gives the plain sums. Models reach only the fastest.

use half::f16;
use streamloom_graph::{Coding, DType};

use super::decode::{Codes, Floats, PerBlock, Scaling};
use super::floats::Plain;
use super::integers::{Bytes, Rounded};
use super::tiles::Patch;
use super::{Room, Rows, decoded, round_rows};
use crate::host::strips::Strips;
use crate::host::vectors::{Instructions, LANES};

/// A whole tile of panels and one more.
const PANELS: usize = 5;
const LINES: usize = PANELS * LANES;
/// More than one decoded slice.
const DEPTH: usize = 576;
const BLOCK: usize = 48;
/// Each height of tile is among these, or is left over by them.
const ROW_COUNTS: [usize; 5] = [1, 2, 3, 7, 9];

fn random<T>(len: usize, mut element: impl FnMut(&mut fastrand::Rng) -> T) -> Vec<T> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| element(&mut rng)).collect()
}

/// Small whole numbers, so that float32 sums are exact in any order.
fn whole_floats(len: usize, most: i32) -> Vec<f32> {
    random(len, |rng| rng.i32(-most..=most) as f32)
}

/// Row-major `lines` in panels, with `step` elements of a line together.
fn interleaved<T: Copy>(lines: &[T], step: usize) -> Vec<T> {
    let len = lines.len() / LINES;
    let mut panels = Vec::new();
    for panel in lines.chunks(LANES * len) {
        for start in (0..len).step_by(step) {
            panel.chunks(len).for_each(|line| panels.extend(&line[start..start + step]));
        }
    }
    panels
}

fn panels_of<T>(all: &[T]) -> Strips {
    Strips::dense(all.as_ptr(), all.len() / PANELS)
}

/// Checks that `multiply` gives the sums of `rows` times `lines`, with each instruction set.
fn check<Sum: Default + Copy + Into<f64>, X: Copy + Into<f64>, W: Copy + Into<f64>, Stored>(
    rows: &[X],
    lines: &[W],
    stored: &[Stored],
    multiply: impl Fn(Instructions, Patch),
) {
    let dot =
        |row: &[X], line: &[W]| row.iter().zip(line).map(|(x, w)| (*x).into() * (*w).into()).sum();
    let expected: Vec<f64> =
        rows.chunks(DEPTH).flat_map(|row| lines.chunks(DEPTH).map(|line| dot(row, line))).collect();
    for instructions in Instructions::available() {
        for row_count in ROW_COUNTS {
            let mut sums = vec![Sum::default(); row_count * LINES];
            let patch = Patch {
                rows: Strips::dense(rows.as_ptr(), DEPTH),
                row_count,
                weights: panels_of(stored),
                panel_count: PANELS,
                depth: DEPTH,
                outlet: None,
                upcoming: None,
                sums: Strips::dense(sums.as_mut_ptr(), LINES),
            };
            multiply(instructions, patch);
            let sums: Vec<f64> = sums.into_iter().map(Into::into).collect();
            assert_eq!(sums, expected[..sums.len()], "{instructions:?}, {row_count} rows");
        }
    }
}

#[test]
fn floats_and_halves() {
    let rows = whole_floats(9 * DEPTH, 50);
    let lines = whole_floats(LINES * DEPTH, 50);
    let singles = interleaved(&lines, 1);
    // SAFETY: `check` makes valid patches.
    check::<f32, _, _, _>(&rows, &lines, &singles, |set, patch| unsafe { set.run(Plain(patch)) });
    let halves: Vec<f16> = singles.into_iter().map(f16::from_f32).collect();
    // SAFETY: as above.
    check::<f32, _, _, _>(&rows, &lines, &halves, |set, patch| unsafe {
        decoded(set, patch, Floats::<true>(patch.weights), &mut Room::default())
    });
}

#[test]
fn the_largest_bytes_do_not_saturate() {
    let rows = random(9 * DEPTH, |rng| if rng.bool() { u8::MAX } else { rng.u8(..) });
    let lines = random(LINES * DEPTH, |rng| [i8::MIN, i8::MAX, rng.i8(..)][rng.usize(..3)]);
    let stored = interleaved(&lines, 4);
    // SAFETY: `check` makes valid patches.
    check::<i32, _, _, _>(&rows, &lines, &stored, |set, patch| unsafe { set.run(Bytes(patch)) });
}

#[test]
fn codes_of_four_and_eight_bits() {
    check_codes::<4>();
    check_codes::<8>();
}

fn check_codes<const BITS: u32>() {
    let greatest = ((1_u32 << BITS) - 1) as u8;
    let codes = random(LINES * DEPTH, |rng| rng.u8(..=greatest));
    let zeros = random(LINES * DEPTH / BLOCK, |rng| rng.u8(..=greatest));
    let scales = random(LINES * DEPTH / BLOCK, |rng| [-1.0, 0.5, 1.0][rng.usize(..3)]);
    let weight = |(at, code): (usize, &u8)| {
        (f32::from(*code) - f32::from(zeros[at / BLOCK])) * scales[at / BLOCK]
    };
    let lines: Vec<f32> = codes.iter().enumerate().map(weight).collect();
    let pack = |codes: &[u8]| codes.iter().rev().fold(0, |byte, code| (byte << 4) | code);
    let bytes: Vec<u8> = codes.chunks(8 / BITS as usize).map(pack).collect();
    let stored = interleaved(&bytes, 4);
    let zeros = interleaved(&zeros, 1);
    let scales: Vec<f16> = interleaved(&scales, 1).into_iter().map(f16::from_f32).collect();
    let coding = Coding { bits: BITS, block: BLOCK as u32, may_round: true };
    let scales = PerBlock { panels: panels_of(&scales), dtype: DType::F16 };
    let zeros = PerBlock { panels: panels_of(&zeros), dtype: DType::U8 };
    let scaling = &Scaling::new(coding, scales, Some(zeros));
    // With 127 in each block, rounding changes nothing.
    let mut rows = whole_floats(9 * DEPTH, 127);
    rows.chunks_mut(BLOCK).for_each(|block| block[5] = -127.0);

    // SAFETY: `check` makes valid patches, and the scales and zeros cover them.
    check::<f32, _, _, _>(&rows, &lines, &stored, |set, patch| unsafe {
        decoded(set, patch, Codes::<BITS> { words: patch.weights, scaling }, &mut Room::default())
    });
    // SAFETY: as above, and the rounded rows outlive the product.
    check::<f32, _, _, _>(&rows, &lines, &stored, |set, patch| unsafe {
        let mut rooms = Default::default();
        let Rows { elements, blocks } =
            round_rows(patch.rows, patch.row_count, DEPTH, coding, &mut rooms);
        let patch = Patch { rows: elements, ..patch };
        set.run(Rounded::<BITS> { patch, blocks: blocks.unwrap(), scaling })
    });
}
