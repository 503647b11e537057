//! Functions of float32 with no branch and no call, so that a loop over them vectorises. Each is within
//! an ulp of the true value, which the sines of `rten-vecmath` are not near their zeros.

use std::f64::consts::{FRAC_1_PI, PI, SQRT_2};

/// [`sine`] takes angles up to this, for which its π has digits enough.
pub(super) const LARGEST_ANGLE: f32 = 8192.0;

/// The sine of `x` plus `half_turns` times π, where those are 0 or a half. It is computed in float64, so it
/// keeps its digits near each zero.
#[inline(always)]
pub(super) fn sine(x: f32, half_turns: f64) -> f32 {
    /// Adding this rounds to a whole number, which is left in the lowest bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    /// π as its first 33 bits, whose multiples are exact, and the rest.
    const HIGH: f64 = f64::from_bits(PI.to_bits() >> 20 << 20);
    const LOW: f64 = (PI - HIGH) + 1.224_646_799_147_353_2e-16;
    /// The divisors of the series, from x³ to x¹³.
    const FACTORIALS: [f64; 6] = [-6.0, 120.0, -5040.0, 362_880.0, -39_916_800.0, 6_227_020_800.0];

    let x = f64::from(x);
    let rounded = x * FRAC_1_PI + half_turns + ROUNDER;
    let taken = rounded - ROUNDER - half_turns;
    let angle = x - taken * HIGH - taken * LOW;
    let square = angle * angle;
    let series = FACTORIALS.iter().rev().fold(0.0, |sum, it| (sum + it.recip()) * square);
    // Each half turn that was taken off changes the sign.
    f64::from_bits((angle * (1.0 + series)).to_bits() ^ rounded.to_bits() << 63) as f32
}

#[inline(always)]
pub(super) fn arc_tangent(x: f32) -> f32 {
    /// The tangent of a sixteenth of a turn.
    const NEAR: f64 = SQRT_2 - 1.0;

    // The angle is measured from the nearest of the horizontal, the diagonal and the vertical.
    let slope = f64::from(x.abs());
    let [base, above, below] = match slope {
        ..NEAR => [0.0, slope, 1.0],
        _ if slope * NEAR < 1.0 => [PI / 4.0, slope - 1.0, slope + 1.0],
        _ => [PI / 2.0, -1.0, slope],
    };
    let t = above / below;
    let series = (0..9).rev().fold(0.0, |sum, term| 1.0 / f64::from(2 * term + 1) - t * t * sum);
    ((base + t * series) as f32).copysign(x)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Floats of every sign and size, and those that are special.
    fn floats() -> impl Iterator<Item = f32> {
        let special = [0.0, -0.0, 1.0, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::NAN];
        (0..=u32::MAX).step_by(4099).map(f32::from_bits).chain(special)
    }

    #[track_caller]
    fn check(x: f32, found: f32, exact: f64) {
        let exact = exact as f32;
        let is_near = found.to_bits().abs_diff(exact.to_bits()) <= 1;
        assert!(is_near || (found.is_nan() && exact.is_nan()), "{x:e}: {found:e}, not {exact:e}");
    }

    #[test]
    fn arc_tangents_are_within_an_ulp() {
        floats().for_each(|x| check(x, arc_tangent(x), f64::from(x).atan()));
    }

    #[test]
    fn sines_and_cosines_are_within_an_ulp_even_near_their_zeros() {
        let zeros = (1..5215).map(|quarters| (f64::from(quarters) * PI / 2.0) as f32);
        for x in floats().chain(zeros).filter(|x| x.abs() <= LARGEST_ANGLE) {
            check(x, sine(x, 0.0), f64::from(x).sin());
            check(x, sine(x, 0.5), f64::from(x).cos());
        }
    }
}
