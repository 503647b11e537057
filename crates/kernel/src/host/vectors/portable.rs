//! Vectors as arrays, which the compiler maps to what every CPU of its target has: NEON, or SSE2.

use std::array::from_fn;

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use super::{LANES, Vectors};
use crate::host::lanes;

pub(super) type Words = [u32; LANES];
type Floats = [f32; LANES];

/// The one operation for which a compiler does not find the instruction.
pub(in super::super) trait Dot: Copy {
    /// As [`Vectors::enable`].
    fn enable(self, body: impl FnOnce());
    /// As [`Vectors::dot`].
    fn dot(self, sums: Words, unsigned: Words, signed: Words) -> Words;
    /// As [`Vectors::dot_small`].
    fn dot_small(self, sums: Words, small: Words, signed: Words) -> Words;
}

#[derive(Clone, Copy, Debug)]
pub(in super::super) struct PlainDot;

impl Dot for PlainDot {
    fn enable(self, body: impl FnOnce()) {
        body();
    }

    #[inline(always)]
    fn dot(self, mut sums: Words, unsigned: Words, signed: Words) -> Words {
        for shift in [0, 8, 16, 24] {
            for lane in 0..LANES {
                let a = i32::from((unsigned[lane] >> shift) as u8);
                let b = i32::from((signed[lane] >> shift) as i8);
                sums[lane] = sums[lane].wrapping_add_signed(a * b);
            }
        }
        sums
    }

    #[inline(always)]
    fn dot_small(self, sums: Words, small: Words, signed: Words) -> Words {
        self.dot(sums, small, signed)
    }
}

#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Arrays<D>(pub D);

// SAFETY: the types are those very arrays.
unsafe impl<D: Dot> Vectors for Arrays<D> {
    type Floats = Floats;
    type Words = Words;

    const IS_ROOMY: bool = false;

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        self.0.enable(body);
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline(always)]
    fn splat_word(self, value: u32) -> Words {
        [value; LANES]
    }

    #[inline(always)]
    fn add(self, a: Floats, b: Floats) -> Floats {
        from_fn(|lane| a[lane] + b[lane])
    }

    #[inline(always)]
    fn min(self, a: Floats, b: Floats) -> Floats {
        from_fn(|lane| lanes::min(a[lane], b[lane]))
    }

    #[inline(always)]
    fn max(self, a: Floats, b: Floats) -> Floats {
        from_fn(|lane| lanes::max(a[lane], b[lane]))
    }

    #[inline(always)]
    fn sub(self, a: Floats, b: Floats) -> Floats {
        from_fn(|lane| a[lane] - b[lane])
    }

    #[inline(always)]
    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|lane| a[lane] * b[lane])
    }

    #[inline(always)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        // Where the target may lack the instruction, `mul_add` is a slow call.
        match cfg!(target_arch = "aarch64") {
            true => from_fn(|lane| a[lane].mul_add(b[lane], c[lane])),
            false => from_fn(|lane| a[lane] * b[lane] + c[lane]),
        }
    }

    #[inline(always)]
    fn widen_halves(self, bits: [u16; LANES]) -> Floats {
        let mut floats = [0.0; LANES];
        bits.reinterpret_cast::<half::f16>().convert_to_f32_slice(&mut floats);
        floats
    }

    #[inline(always)]
    fn widen_bytes(self, bytes: [u8; LANES]) -> Words {
        bytes.map(u32::from)
    }

    #[inline(always)]
    fn to_floats(self, words: Words) -> Floats {
        words.map(|word| word as i32 as f32)
    }

    #[inline(always)]
    fn field(self, words: Words, shift: u32, mask: u32) -> Words {
        words.map(|word| (word >> shift) & mask)
    }

    #[inline(always)]
    fn dot(self, sums: Words, unsigned: Words, signed: Words) -> Words {
        self.0.dot(sums, unsigned, signed)
    }

    #[inline(always)]
    fn dot_small(self, sums: Words, small: Words, signed: Words) -> Words {
        self.0.dot_small(sums, small, signed)
    }
}
