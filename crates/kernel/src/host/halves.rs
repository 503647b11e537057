//! Converts runs between float32 and the 16-bit floats.
//!
//! The `half` crate makes a call for every eight elements, which takes several times as long as the
//! conversion does. So on x86-64 it gets only the ends of float16 runs.

use half::slice::HalfFloatSliceExt;
use streamloom_graph::{bf16, f16};

/// A 16-bit float.
pub(super) trait Half: Copy + Default + 'static {
    /// The two have one length.
    fn widen(from: &[Self], out: &mut [f32]);
}

impl Half for bf16 {
    fn widen(from: &[Self], out: &mut [f32]) {
        from.convert_to_f32_slice(out);
    }
}

impl Half for f16 {
    fn widen(from: &[Self], out: &mut [f32]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("f16c") {
            // SAFETY: the CPU has the feature.
            return unsafe { x86::widen(from, out) };
        }
        from.convert_to_f32_slice(out);
    }
}

/// The two have one length.
pub(super) fn narrow(from: &[f32], out: &mut [f16]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        // SAFETY: the CPU has the feature.
        return unsafe { x86::narrow(from, out) };
    }
    out.convert_from_f32_slice(from);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::{_MM_FROUND_TO_NEAREST_INT, _mm256_cvtph_ps, _mm256_cvtps_ph};

    use bytemuck::cast;

    use super::{HalfFloatSliceExt, f16};

    #[target_feature(enable = "f16c")]
    pub fn widen(from: &[f16], out: &mut [f32]) {
        let (vectors, rest) = from.as_chunks::<8>();
        let (out, rest_out) = out.as_chunks_mut::<8>();
        for (out, vector) in out.iter_mut().zip(vectors) {
            *out = cast(_mm256_cvtph_ps(cast(*vector)));
        }
        if !rest.is_empty() {
            rest.convert_to_f32_slice(rest_out);
        }
    }

    #[target_feature(enable = "f16c")]
    pub fn narrow(from: &[f32], out: &mut [f16]) {
        let (vectors, rest) = from.as_chunks::<8>();
        let (out, rest_out) = out.as_chunks_mut::<8>();
        for (out, vector) in out.iter_mut().zip(vectors) {
            *out = cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(*vector)));
        }
        if !rest.is_empty() {
            rest_out.convert_from_f32_slice(rest);
        }
    }
}
