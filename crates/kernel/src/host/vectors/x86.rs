//! AVX-512 and AVX2, each with or without VNNI's dot product.
//!
//! Without VNNI the usual instruction is `vpmaddubsw`, but it saturates where two large products meet.
//! So it serves only small bytes, and others are multiplied as 16-bit numbers.

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::*;

use super::{LANES, Vectors};

/// Runs intrinsics inside a method of the instruction set that has them.
macro_rules! proved {
    ($body:expr) => {
        // SAFETY: only `detect` makes the method's `self`, so the CPU has these instructions.
        unsafe { $body }
    };
}

#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Avx512<const VNNI: bool>(());

impl<const VNNI: bool> Avx512<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        let is_present = has!("avx512f") && has!("avx512bw") && (!VNNI || has!("avx512vnni"));
        is_present.then_some(Self(()))
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1_u32 << count) - 1) as __mmask16
}

// SAFETY: each type is one register of 16 such lanes.
unsafe impl<const VNNI: bool> Vectors for Avx512<VNNI> {
    type Floats = __m512;
    type Words = __m512i;

    const IS_ROOMY: bool = true;

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
        fn with_vnni(body: impl FnOnce()) {
            body();
        }
        #[target_feature(enable = "avx512f,avx512bw")]
        fn without_vnni(body: impl FnOnce()) {
            body();
        }
        proved!(if VNNI { with_vnni(body) } else { without_vnni(body) })
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        proved!(_mm512_set1_ps(value))
    }

    #[inline(always)]
    fn splat_word(self, value: u32) -> __m512i {
        proved!(_mm512_set1_epi32(value as i32))
    }

    #[inline(always)]
    unsafe fn load(self, from: *const f32, count: usize) -> __m512 {
        // SAFETY: the caller's promise covers the lanes in the mask, and `self` proves the instruction.
        unsafe { _mm512_maskz_loadu_ps(first_lanes(count), from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize, floats: __m512) {
        // SAFETY: as for `load`.
        unsafe { _mm512_mask_storeu_ps(to, first_lanes(count), floats) }
    }

    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        proved!(_mm512_add_ps(a, b))
    }

    #[inline(always)]
    fn min(self, a: __m512, b: __m512) -> __m512 {
        proved!(_mm512_mask_min_ps(a, _mm512_cmpord_ps_mask(a, a), a, b))
    }

    #[inline(always)]
    fn max(self, a: __m512, b: __m512) -> __m512 {
        proved!(_mm512_mask_max_ps(a, _mm512_cmpord_ps_mask(a, a), a, b))
    }

    #[inline(always)]
    fn sub(self, a: __m512, b: __m512) -> __m512 {
        proved!(_mm512_sub_ps(a, b))
    }

    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        proved!(_mm512_mul_ps(a, b))
    }

    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        proved!(_mm512_fmadd_ps(a, b, c))
    }

    #[inline(always)]
    fn widen_halves(self, bits: [u16; LANES]) -> __m512 {
        proved!(_mm512_cvtph_ps(bytemuck::cast(bits)))
    }

    #[inline(always)]
    fn widen_bytes(self, bytes: [u8; LANES]) -> __m512i {
        proved!(_mm512_cvtepu8_epi32(bytemuck::cast(bytes)))
    }

    #[inline(always)]
    fn to_floats(self, words: __m512i) -> __m512 {
        proved!(_mm512_cvtepi32_ps(words))
    }

    #[inline(always)]
    fn field(self, words: __m512i, shift: u32, mask: u32) -> __m512i {
        proved!(_mm512_and_si512(
            _mm512_srlv_epi32(words, self.splat_word(shift)),
            self.splat_word(mask)
        ))
    }

    #[inline(always)]
    fn dot(self, sums: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i {
        proved!({
            if VNNI {
                return _mm512_dpbusd_epi32(sums, unsigned, signed);
            }
            let even = _mm512_madd_epi16(
                _mm512_and_si512(unsigned, _mm512_set1_epi16(0xff)),
                _mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(signed)),
            );
            let odd =
                _mm512_madd_epi16(_mm512_srli_epi16::<8>(unsigned), _mm512_srai_epi16::<8>(signed));
            _mm512_add_epi32(_mm512_add_epi32(sums, even), odd)
        })
    }

    #[inline(always)]
    fn dot_small(self, sums: __m512i, small: __m512i, signed: __m512i) -> __m512i {
        proved!({
            if VNNI {
                return self.dot(sums, small, signed);
            }
            let pairs = _mm512_maddubs_epi16(small, signed);
            _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub(super) fn detect() -> Option<Self> {
        let is_present = has!("avx2") && has!("fma") && has!("f16c") && (!VNNI || has!("avxvnni"));
        is_present.then_some(Self(()))
    }

    /// `result`, but `a` where that is NaN. The instructions for bounds keep only their second operand's.
    #[inline(always)]
    fn keep_nan(self, a: Floats, result: Floats) -> Floats {
        proved!([
            _mm256_blendv_ps(result[0], a[0], _mm256_cmp_ps::<_CMP_UNORD_Q>(a[0], a[0])),
            _mm256_blendv_ps(result[1], a[1], _mm256_cmp_ps::<_CMP_UNORD_Q>(a[1], a[1]))
        ])
    }

    #[inline(always)]
    fn half_dot(self, sums: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i {
        proved!({
            if VNNI {
                return _mm256_dpbusd_avx_epi32(sums, unsigned, signed);
            }
            let even = _mm256_madd_epi16(
                _mm256_and_si256(unsigned, _mm256_set1_epi16(0xff)),
                _mm256_srai_epi16::<8>(_mm256_slli_epi16::<8>(signed)),
            );
            let odd =
                _mm256_madd_epi16(_mm256_srli_epi16::<8>(unsigned), _mm256_srai_epi16::<8>(signed));
            _mm256_add_epi32(_mm256_add_epi32(sums, even), odd)
        })
    }

    #[inline(always)]
    fn half_dot_small(self, sums: __m256i, small: __m256i, signed: __m256i) -> __m256i {
        proved!({
            if VNNI {
                return self.half_dot(sums, small, signed);
            }
            let pairs = _mm256_maddubs_epi16(small, signed);
            _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        })
    }
}

type Floats = [__m256; 2];
type Words = [__m256i; 2];

// SAFETY: each type is two registers of 8 such lanes.
unsafe impl<const VNNI: bool> Vectors for Avx2<VNNI> {
    type Floats = Floats;
    type Words = Words;

    const IS_ROOMY: bool = false;

    #[inline(always)]
    fn enable(self, body: impl FnOnce()) {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni(body: impl FnOnce()) {
            body();
        }
        #[target_feature(enable = "avx2,fma,f16c")]
        fn without_vnni(body: impl FnOnce()) {
            body();
        }
        proved!(if VNNI { with_vnni(body) } else { without_vnni(body) })
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        proved!([_mm256_set1_ps(value); 2])
    }

    #[inline(always)]
    fn splat_word(self, value: u32) -> Words {
        proved!([_mm256_set1_epi32(value as i32); 2])
    }

    #[inline(always)]
    fn add(self, a: Floats, b: Floats) -> Floats {
        proved!([_mm256_add_ps(a[0], b[0]), _mm256_add_ps(a[1], b[1])])
    }

    #[inline(always)]
    fn min(self, a: Floats, b: Floats) -> Floats {
        self.keep_nan(a, proved!([_mm256_min_ps(a[0], b[0]), _mm256_min_ps(a[1], b[1])]))
    }

    #[inline(always)]
    fn max(self, a: Floats, b: Floats) -> Floats {
        self.keep_nan(a, proved!([_mm256_max_ps(a[0], b[0]), _mm256_max_ps(a[1], b[1])]))
    }

    #[inline(always)]
    fn sub(self, a: Floats, b: Floats) -> Floats {
        proved!([_mm256_sub_ps(a[0], b[0]), _mm256_sub_ps(a[1], b[1])])
    }

    #[inline(always)]
    fn mul(self, a: Floats, b: Floats) -> Floats {
        proved!([_mm256_mul_ps(a[0], b[0]), _mm256_mul_ps(a[1], b[1])])
    }

    #[inline(always)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        proved!([_mm256_fmadd_ps(a[0], b[0], c[0]), _mm256_fmadd_ps(a[1], b[1], c[1])])
    }

    #[inline(always)]
    fn widen_halves(self, bits: [u16; LANES]) -> Floats {
        let [low, high] = bytemuck::cast(bits);
        proved!([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
    }

    #[inline(always)]
    fn widen_bytes(self, bytes: [u8; LANES]) -> Words {
        let bytes = bytemuck::cast(bytes);
        proved!([_mm256_cvtepu8_epi32(bytes), _mm256_cvtepu8_epi32(_mm_srli_si128::<8>(bytes))])
    }

    #[inline(always)]
    fn to_floats(self, words: Words) -> Floats {
        proved!([_mm256_cvtepi32_ps(words[0]), _mm256_cvtepi32_ps(words[1])])
    }

    #[inline(always)]
    fn field(self, words: Words, shift: u32, mask: u32) -> Words {
        let [shift, _] = self.splat_word(shift);
        let [mask, _] = self.splat_word(mask);
        proved!([
            _mm256_and_si256(_mm256_srlv_epi32(words[0], shift), mask),
            _mm256_and_si256(_mm256_srlv_epi32(words[1], shift), mask)
        ])
    }

    #[inline(always)]
    fn dot(self, sums: Words, unsigned: Words, signed: Words) -> Words {
        [
            self.half_dot(sums[0], unsigned[0], signed[0]),
            self.half_dot(sums[1], unsigned[1], signed[1]),
        ]
    }

    #[inline(always)]
    fn dot_small(self, sums: Words, small: Words, signed: Words) -> Words {
        [
            self.half_dot_small(sums[0], small[0], signed[0]),
            self.half_dot_small(sums[1], small[1], signed[1]),
        ]
    }
}
