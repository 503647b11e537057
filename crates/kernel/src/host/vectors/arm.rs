//! NEON's dot product, which takes only bytes of one sign.

use std::arch::aarch64::uint32x4_t;
use std::arch::{asm, is_aarch64_feature_detected};
use std::array::from_fn;

use super::LANES;
use super::portable::{Dot, Words};

#[derive(Clone, Copy, Debug)]
pub(in super::super) struct NeonDot(());

impl NeonDot {
    pub(super) fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }
}

#[inline]
#[target_feature(enable = "dotprod")]
fn signed_dot(mut sums: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
    // SAFETY: the function has the feature, and the instruction touches only these registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {a:v}.16b, {b:v}.16b",
            sums = inout(vreg) sums,
            a = in(vreg) a,
            b = in(vreg) b,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl Dot for NeonDot {
    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        #[target_feature(enable = "dotprod")]
        fn enabled(body: impl FnOnce()) {
            body();
        }
        // SAFETY: `self` proves that the CPU has the feature.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    fn dot(self, sums: Words, unsigned: Words, signed: Words) -> Words {
        // With its top bit flipped, a byte reads as 128 less. The rows of a tile share what that takes away.
        const TOP_BITS: u32 = 0x8080_8080;
        let lowered = self.dot_small(sums, unsigned.map(|word| word ^ TOP_BITS), signed);
        let taken = self.dot_small([0; LANES], [TOP_BITS; LANES], signed);
        from_fn(|lane| lowered[lane].wrapping_sub(taken[lane]))
    }

    #[inline(always)]
    fn dot_small(self, sums: Words, small: Words, signed: Words) -> Words {
        let mut sums: [uint32x4_t; 4] = bytemuck::cast(sums);
        let a: [uint32x4_t; 4] = bytemuck::cast(small);
        let b: [uint32x4_t; 4] = bytemuck::cast(signed);
        for part in 0..4 {
            // SAFETY: `self` proves that the CPU has the feature.
            sums[part] = unsafe { signed_dot(sums[part], a[part], b[part]) };
        }
        bytemuck::cast(sums)
    }
}
