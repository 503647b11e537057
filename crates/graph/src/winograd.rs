//! The weights of a 3x3 convolution, as Winograd's transforms want them.
//!
//! A tile of `N` by `N` inputs gives `N - 2` by `N - 2` results, with `N²` multiplications for each channel
//! and filter. Along an axis the three weights are a polynomial, which is evaluated at `N` points: zero,
//! pairs of opposite numbers, and infinity. `N` is 4, where the pair is ±1, or 6.

use std::array::from_fn;

/// The first pair of points for tiles of 6. With [`FAR`], it loses less to rounding than 1 and 2 do, and
/// every power that the transforms need is exact in float32.
pub const NEAR: f32 = 0.625;
/// The second pair.
pub const FAR: f32 = 1.5;

/// The point at `place`, which is not the last, and the product of its distances from the other finite ones.
fn point<const N: usize>(place: usize) -> [f64; 2] {
    let [near, far] = [NEAR, FAR].map(f64::from);
    let sign = if place % 2 == 1 { 1.0 } else { -1.0 };
    match (N, place) {
        (4, 0) => [0.0, 1.0],
        (4, _) => [sign, 2.0],
        (_, 0) => [0.0, near * near * far * far],
        (_, 1 | 2) => [sign * near, 2.0 * near * near * (near * near - far * far)],
        _ => [sign * far, 2.0 * far * far * (far * far - near * near)],
    }
}

/// The `N` by `N` planes of a row-major kernel.
#[inline]
pub fn transformed<const N: usize>(kernel: &[f32; 9]) -> [[f32; N]; N] {
    let evaluate = |[a, b, c]: [f64; 3], place: usize| {
        let [at, divisor] = point::<N>(place);
        if place + 1 == N { c } else { ((a + c * at * at) + b * at) * divisor.recip() }
    };
    let rows: [[f64; N]; 3] = from_fn(|row| {
        from_fn(|place| evaluate(from_fn(|tap| kernel[3 * row + tap].into()), place))
    });
    from_fn(|row| from_fn(|column| evaluate(from_fn(|tap| rows[tap][column]), row) as f32))
}

/// The kernel that [`transformed`] made these row-major planes of, but for rounding. A weight that is no
/// larger than that rounding is taken to have been zero, which matters where it meets an infinity.
pub fn untransformed<const N: usize>(plane: impl Fn(usize) -> f32) -> [[f32; 3]; 3] {
    let [_, at_zero] = point::<N>(0);
    let [first, divisor] = point::<N>(1);
    let taps = |at: &dyn Fn(usize) -> f64| {
        [at(0) * at_zero, (at(1) - at(2)) * divisor / (2.0 * first), at(N - 1)]
    };
    let rows: [[f64; 3]; N] = from_fn(|row| taps(&|column| plane(row * N + column).into()));
    let columns: [[f64; 3]; 3] = from_fn(|column| taps(&|row| rows[row][column]));
    let largest = columns.as_flattened().iter().fold(0.0, |largest, it| it.abs().max(largest));
    let noise = largest * 8.0 * f64::from(f32::EPSILON);
    let cleaned = |weight: f64| if weight.abs() <= noise { 0.0 } else { weight as f32 };
    from_fn(|row| from_fn(|column| cleaned(columns[column][row])))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<const N: usize>() {
        let kernel = [0.5, -1.25, 3.0, 0.0, 0.0, -0.75, 2.0, 0.0, 0.125];
        let planes = transformed::<N>(&kernel);
        let again = untransformed::<N>(|plane| planes[plane / N][plane % N]);
        for (again, weight) in again.as_flattened().iter().zip(kernel) {
            assert!((again - weight).abs() <= 1e-5 * weight.abs(), "{N}: {again} for {weight}");
        }
    }

    #[test]
    fn the_weights_can_be_taken_back_out() {
        round_trip::<4>();
        round_trip::<6>();
    }
}
