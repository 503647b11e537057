//! The discrete Fourier transform of `[a, b, samples, parts]`, where the parts are real and perhaps imaginary.
//!
//! A short one is a product with a matrix of waves. A long one is split into short ones, as Cooley and Tukey
//! do, so every backend runs it with its product kernels. A length with a large prime factor is turned into
//! a convolution of a convenient length, as Bluestein does. So is a long one that is symbolic, in a variant of the graph
//! for each factor of two.

use std::f64::consts::FRAC_PI_2;

use streamloom_graph::{Builder, DType, Dim, Scalar, Value};

use super::compose::{counting, padded, part, reversed, sizes_of};
use crate::Result;

/// The longest period for which [`cosine`] stays within int32.
const MAX_PERIOD: i64 = 1 << 27;
/// Up to this length, one product is about as fast as several with transposes between them.
const LONGEST_PRODUCT: i64 = 512;
/// The length of the short transforms that a long one is split into, where its factors allow.
const RADIX: i64 = 32;

const ASSUMPTION: &str = "the length of a transform must suit the way that it is split";

/// The cosine of `steps / period` of a turn and `quarters` more, of which there are at least -1.
///
/// The angle is brought into the first quadrant in integers, so it loses nothing however many turns
/// it makes, and the zeros are exact.
pub(super) fn cosine<'a>(
    steps: Scalar<'a>,
    quarters: Scalar<'a>,
    period: &Dim,
    dtype: DType,
) -> Scalar<'a> {
    let quarter = steps.constant(period);
    let half = quarter * 2;
    let angle = (steps % quarter * 4 + (quarters + 1) * quarter) % (half * 2);
    let acute = (angle % half).min(half - angle % half);
    let sine = (acute.cast(dtype) / period * FRAC_PI_2).sin();
    angle.less(half).select(sine, -sine)
}

pub(super) fn require_period(g: &mut Builder, period: &Dim) -> Result<()> {
    g.require_at_most(&Dim::ONE, period, "the length must be at least 1")?;
    Ok(g.require_at_most(period, &MAX_PERIOD.into(), "the length is over its limit")?)
}

/// Transforms `x` as if it were cut or padded to `len` samples.
pub(super) fn transform(
    g: &mut Builder,
    x: Value,
    len: &Dim,
    inverse: bool,
    onesided: bool,
) -> Result<Value> {
    require_period(g, len)?;
    let [_, _, _, parts] = sizes_of(g, x, "input")?;
    let valid = parts.maximum(1).minimum(2);
    g.require_equal(&parts, &valid, "the last axis must hold a real or a complex number")?;
    let is_short = g.assume_equal(&len.is_less(LONGEST_PRODUCT + 1), &Dim::ONE, ASSUMPTION)?;
    let Some(long) = len.constant().or_else(|| g.hint(len)).filter(|_| !is_short) else {
        return by_product(g, x, len, inverse, onesided);
    };

    let dtype = g.dtype(x);
    let mut x = g.cast(x, if dtype.is_half() { DType::F32 } else { dtype })?;
    let half = len.floor_div(2) + 1;
    x = g.slice(x, 2, 0, if inverse && onesided { &half } else { len }, 1)?;
    let read = g.shape(x)[2].clone();
    if inverse && onesided {
        let from = counting(g, &read, 1)?;
        x = g.map([x, from], |[x, from]| is_paired(from, len).select(x * 2.0, x))?;
    }
    x = padded(g, x, 2, [Dim::ZERO, len - read], 0.0)?;
    let y = match len.constant().is_some_and(is_smooth) {
        true => by_factors(g, x, long, inverse)?,
        false => {
            let room = long.cast_unsigned().next_power_of_two().cast_signed();
            g.assume_equal(&(len - 1).floor_div(room / 2), &Dim::ONE, ASSUMPTION)?;
            by_convolution(g, x, len, 2 * room, inverse)?
        }
    };
    let y = match (onesided, inverse) {
        (false, _) => y,
        (true, false) => g.slice(y, 2, 0, half, 1)?,
        (true, true) => part(g, y, 3, 0)?,
    };
    Ok(g.cast(y, dtype)?)
}

/// In half a spectrum, each frequency but the first and the middle one stands for its mirror image too.
fn is_paired<'a>(frequency: Scalar<'a>, len: &Dim) -> Scalar<'a> {
    frequency.greater(0) & (frequency * 2).less(len)
}

fn by_product(
    g: &mut Builder,
    x: Value,
    len: &Dim,
    inverse: bool,
    onesided: bool,
) -> Result<Value> {
    let half = len.floor_div(2) + 1;
    let (read, written, results) = match (onesided, inverse) {
        (false, _) => (len, len, 2),
        (true, false) => (len, &half, 2),
        (true, true) => (&half, len, 1),
    };
    let x = g.slice(x, 2, 0, read, 1)?;
    let [a, b, read, parts] = sizes_of(g, x, "input")?;
    let dtype = g.dtype(x);

    let axes = [(&read, 3), (&parts, 2), (written, 1), (&results.into(), 0)];
    let [from, part, to, result] = axes.map(|(size, after)| counting(g, size, after));
    let waves = g.map([from?, part?, to?, result?], |[from, part, to, result]| {
        let wave =
            cosine(from * to, if inverse { part - result } else { result - part }, len, dtype);
        if inverse && onesided { is_paired(from, len).select(wave * 2.0, wave) } else { wave }
    })?;
    let waves = g.reshape(waves, [&read * &parts, written * results])?;
    let rows = g.reshape(x, [&a, &b, &(read * parts)])?;
    let y = g.matmul(rows, waves)?;
    let y = g.map([y], |[y]| if inverse { y / len } else { y })?;
    Ok(g.reshape(y, [a, b, written.clone(), results.into()])?)
}

/// Whether a product can take each prime factor of `len`.
fn is_smooth(mut len: i64) -> bool {
    for factor in 2..=LONGEST_PRODUCT {
        while len % factor == 0 {
            len /= factor;
        }
    }
    len == 1
}

/// For a [smooth](is_smooth) `len`, which `x` has. Seen as a matrix of `radix` rows, it is transformed down
/// the columns, turned by a wave, and transformed along the rows. The result is that matrix, transposed.
fn by_factors(g: &mut Builder, x: Value, len: i64, inverse: bool) -> Result<Value> {
    let mut radices = (2..=RADIX).rev().chain(RADIX + 1..=LONGEST_PRODUCT);
    let Some(radix) = radices.find(|it| len % it == 0).filter(|it| len > (*it).max(2 * RADIX))
    else {
        return by_product(g, x, &len.into(), inverse, false);
    };
    let rest = len / radix;
    let [a, b, _, parts] = sizes_of(g, x, "input")?;
    let matrix = g.reshape(x, [&a * &b, radix.into(), rest.into(), parts])?;
    let columns = g.transpose(matrix, &[0, 2, 1, 3])?;
    let columns = by_product(g, columns, &radix.into(), inverse, false)?;
    let rows = g.transpose(columns, &[0, 2, 1, 3])?;
    let row = counting(g, radix, 2)?;
    let column = counting(g, rest, 1)?;
    let steps = g.map([row, column], |[row, column]| row * column)?;
    let turns = waves(g, steps, &len.into(), inverse, g.dtype(x))?;
    let rows = times(g, rows, turns)?;
    let rows = by_factors(g, rows, rest, inverse)?;
    let y = g.transpose(rows, &[0, 2, 1, 3])?;
    Ok(g.reshape(y, [a, b, len.into(), 2.into()])?)
}

/// For any `len`, which `x` has. Since `2nk = n² + k² - (k - n)²`, the transform is a convolution with a
/// chirp, between two multiplications by its conjugate. That is done by transforms of `long`, which is a power of
/// two and at least twice the length.
fn by_convolution(g: &mut Builder, x: Value, len: &Dim, long: i64, inverse: bool) -> Result<Value> {
    let dtype = g.dtype(x);
    let period = len * 2;
    require_period(g, &long.into())?;
    let at = counting(g, long, 1)?;
    // The convolution is circular, so the far end stands for the negative distances.
    let steps = g.map([at], |[at]| square(at.min(at.constant(long) - at), long, &period))?;
    let chirp = waves(g, steps, &period, !inverse, dtype)?;
    let chirp = g.reshape(chirp, [1, 1, long, 2])?;
    let response = by_factors(g, chirp, long, false)?;
    let steps = g.slice(steps, 0, 0, len, 1)?;
    let conjugate = waves(g, steps, &period, inverse, dtype)?;

    let missing = Dim::from(2) - &g.shape(x)[3];
    let x = padded(g, x, 3, [Dim::ZERO, missing], 0.0)?;
    let x = times(g, x, conjugate)?;
    let x = padded(g, x, 2, [Dim::ZERO, Dim::from(long) - len], 0.0)?;
    let spectrum = by_factors(g, x, long, false)?;
    let spectrum = times(g, spectrum, response)?;
    let y = by_factors(g, spectrum, long, true)?;
    let y = g.slice(y, 2, 0, len, 1)?;
    let y = times(g, y, conjugate)?;
    Ok(g.map([y], |[y]| if inverse { y / len } else { y })?)
}

/// The square of an `x` that is under `bound`, modulo `period`. It takes one octal digit of a factor at a time, and
/// so stays within int32, which every device has.
fn square<'a>(x: Scalar<'a>, bound: i64, period: &Dim) -> Scalar<'a> {
    let digits = i64::from(bound.ilog2().div_ceil(3));
    (0..digits)
        .rev()
        .fold(x.constant(0), |sum, digit| (sum * 8 + x * (x >> (3 * digit) & 7)) % period)
}

/// The complex numbers that are `steps / period` of a turn from 1: clockwise, unless `inverse`. The last
/// axis of `steps` has size 1.
fn waves(
    g: &mut Builder,
    steps: Value,
    period: &Dim,
    inverse: bool,
    dtype: DType,
) -> Result<Value> {
    let part = g.iota(2)?;
    Ok(g.map([steps, part], |[steps, part]| {
        cosine(steps, if inverse { -part } else { part }, period, dtype)
    })?)
}

/// The product of complex numbers.
fn times(g: &mut Builder, x: Value, factor: Value) -> Result<Value> {
    let swapped = reversed(g, x, 3)?;
    let last = g.shape(factor).len() - 1;
    let real = part(g, factor, last, 0)?;
    let imaginary = part(g, factor, last, 1)?;
    let part = g.iota(2)?;
    let signed = g.map([imaginary, part], |[it, part]| part.equal(0).select(-it, it))?;
    Ok(g.map([x, real, swapped, signed], |[x, real, swapped, signed]| x * real + swapped * signed)?)
}
