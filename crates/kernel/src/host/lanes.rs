//! Functions of runs of float32 that several kernels share.

use rten_simd::{SimdOp, SimdUnaryOp};
use streamloom_graph::{BinaryOp, Reduction};

#[inline(always)]
pub(super) fn min(a: f32, b: f32) -> f32 {
    if a < b || a.is_nan() { a } else { b }
}

#[inline(always)]
pub(super) fn max(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// Replaces each score by the exponential of its distance below the greatest, and returns their sum.
/// If the greatest is not finite, the scores stay, and the sum is zero for minus infinity and else NaN.
#[inline(always)]
pub(super) fn exponentiate(scores: &mut [f32]) -> f32 {
    let greatest = reduce_floats(Reduction::Max, f64::NEG_INFINITY, scores) as f32;
    if !greatest.is_finite() {
        scores.fill(0.0);
        return if greatest == f32::NEG_INFINITY { 0.0 } else { f32::NAN };
    }
    scores.iter_mut().for_each(|score| *score -= greatest);
    rten_vecmath::Exp {}.map_mut(scores);
    rten_vecmath::Sum::new(scores).dispatch()
}

/// Joins `values` onto `total`, which is wider so that long sums stay accurate.
#[inline(always)]
pub(super) fn reduce_floats(reduction: Reduction, total: f64, values: &[f32]) -> f64 {
    match reduction.operator() {
        BinaryOp::Add => total + f64::from(fold(values, 0.0, |a, b| a + b)),
        BinaryOp::Mul => total * f64::from(fold(values, 1.0, |a, b| a * b)),
        // NaN is looked for apart, so that joining two lanes is one instruction.
        _ if values.iter().fold(total.is_nan(), |found, value| found | value.is_nan()) => f64::NAN,
        BinaryOp::Min => f64::from(fold(values, total as f32, |a, b| if a < b { a } else { b })),
        _ => f64::from(fold(values, total as f32, |a, b| if a > b { a } else { b })),
    }
}

#[inline(always)]
fn fold(values: &[f32], identity: f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut parts = [identity; 16];
    for chunk in chunks {
        parts = std::array::from_fn(|lane| join(parts[lane], chunk[lane]));
    }
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|lane| parts[lane] = join(parts[lane], parts[lane + half]));
    }
    rest.iter().fold(parts[0], |total, value| join(total, *value))
}
