//! Rounds rows of float32 to int8, a block at a time, for weights whose [`Coding`] allows it.

use streamloom_graph::Coding;

/// The longest block whose integer sums cannot overflow.
pub(super) const LONGEST_BLOCK: u32 = 1 << 16;
/// Adding this leaves a small float's nearest integer in the low bits.
const ROUNDER: f32 = (3 << 22) as f32;

/// What a product needs to know of a block besides its integers.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RoundedBlock {
    /// What one unit stands for. It is not finite if some element is not.
    pub step: f32,
    pub minus_sum: f32,
}

/// Rounds `row` into `rounded`, and writes each [`RoundedBlock`] to `blocks`.
#[inline(always)]
pub(super) fn round_row(row: &[f32], coding: Coding, rounded: &mut [i8], blocks: &mut [[f32; 2]]) {
    const UNIT: usize = Coding::BLOCK_UNIT as usize;
    let len = coding.block as usize;
    let parts = row.chunks_exact(len).zip(rounded.chunks_exact_mut(len)).zip(blocks);
    for ((values, rounded), block) in parts {
        let (values, _) = values.as_chunks::<UNIT>();
        // The bits of magnitudes are in the same order as they are, and those of NaN come last.
        let mut greatest = [0; UNIT];
        for values in values {
            greatest = std::array::from_fn(|lane| greatest[lane].max(values[lane].abs().to_bits()));
        }
        let greatest = f32::from_bits(greatest.into_iter().fold(0, u32::max));
        // A block too small for this to be finite rounds to zeros.
        let inverse = Some(127.0 / greatest).filter(|it| it.is_finite()).unwrap_or(0.0);
        let mut sums = [0; UNIT];
        for (values, rounded) in values.iter().zip(rounded.as_chunks_mut::<UNIT>().0) {
            let units: [i8; UNIT] =
                std::array::from_fn(|lane| (values[lane] * inverse + ROUNDER).to_bits() as i8);
            sums = std::array::from_fn(|lane| sums[lane] + i32::from(units[lane]));
            // The low halves of a word's bytes are its even steps, and are multiplied first.
            const EVEN_FIRST: [usize; UNIT] =
                [0, 2, 4, 6, 1, 3, 5, 7, 8, 10, 12, 14, 9, 11, 13, 15];
            *rounded = units;
            if coding.bits == 4 {
                (0..UNIT).for_each(|lane| rounded[lane] = units[EVEN_FIRST[lane]]);
            }
        }
        *block = [greatest / 127.0, -sums.into_iter().sum::<i32>() as f32];
    }
}
