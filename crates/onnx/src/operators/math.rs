//! Functions that the graph lacks, written so that they neither lose small arguments to
//! cancellation nor overflow before their results do.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2};

use streamloom_graph::{DType, Scalar};

/// From here on, adding 1 to a square changes nothing, even in float64.
const LARGE: f64 = (1u64 << 28) as f64;

/// Applies `function` to `x` as a float, and converts back if it is an integer.
pub(super) fn as_real<'s>(
    x: Scalar<'s>,
    function: impl FnOnce(Scalar<'s>) -> Scalar<'s>,
) -> Scalar<'s> {
    let real = match x.dtype() {
        float if float.is_float() => float,
        narrow if narrow.size() <= 2 => DType::F32,
        _ => DType::F64,
    };
    function(x.cast(real)).cast(x.dtype())
}

/// The odd function that is `function` for arguments that are not negative.
fn odd<'s>(x: Scalar<'s>, function: impl FnOnce(Scalar<'s>) -> Scalar<'s>) -> Scalar<'s> {
    let y = function(x.abs());
    x.less(0).select(-y, y)
}

/// ln(1 + `x`).
pub(super) fn ln_1p(x: Scalar) -> Scalar {
    // Near 0 this is the series of 2 atanh(s). Correcting by (1 + x) - 1 would be shorter, but Metal's
    // compiler may simplify that to x.
    let s = x / (x + 2.0);
    let terms = if x.dtype() == DType::F64 { 10 } else { 5 };
    let coefficient = |term: i32| 2.0 / f64::from(2 * term + 1);
    let last = x.constant(coefficient(terms - 1));
    let series = (0..terms - 1).rev().fold(last, |sum, term| sum * (s * s) + coefficient(term));
    x.abs().less(0.25).select(s * series, (x + 1.0).ln())
}

/// exp(`x`) - 1, where `x` is at most 0.
pub(super) fn exp_m1(x: Scalar) -> Scalar {
    let t = (x * 0.5).tanh();
    t * 2.0 / (1.0 - t)
}

pub(super) fn sigmoid(x: Scalar) -> Scalar {
    1.0 / ((-x).exp() + 1.0)
}

/// The factor is halved before it meets `x`, whose double may overflow.
pub(super) fn gelu(x: Scalar) -> Scalar {
    x * (((x * FRAC_1_SQRT_2).erf() + 1.0) * 0.5)
}

pub(super) fn gelu_by_tanh(x: Scalar) -> Scalar {
    x * ((((x + x * x * x * 0.044715) * FRAC_2_PI.sqrt()).tanh() + 1.0) * 0.5)
}

pub(super) fn softplus(x: Scalar) -> Scalar {
    x.max(0.0) + ln_1p((-x.abs()).exp())
}

pub(super) fn asin(x: Scalar) -> Scalar {
    (x / (((1.0 - x) * (x + 1.0)).sqrt() + 1.0)).atan() * 2.0
}

pub(super) fn acos(x: Scalar) -> Scalar {
    ((1.0 - x) / (x + 1.0)).sqrt().atan() * 2.0
}

/// Half of exp(`x`).
fn half_exp(x: Scalar) -> Scalar {
    let root = (x * 0.5).exp();
    root * 0.5 * root
}

pub(super) fn sinh(x: Scalar) -> Scalar {
    odd(x, |x| {
        let t = (x * 0.5).tanh();
        let half = half_exp(x);
        x.less(1.0).select(t * 2.0 / (1.0 - t * t), half - 0.25 / half)
    })
}

pub(super) fn cosh(x: Scalar) -> Scalar {
    let half = half_exp(x.abs());
    half + 0.25 / half
}

pub(super) fn asinh(x: Scalar) -> Scalar {
    odd(x, |x| {
        let near = ln_1p(x + x * x / ((x * x + 1.0).sqrt() + 1.0));
        x.less(LARGE).select(near, x.ln() + LN_2)
    })
}

pub(super) fn acosh(x: Scalar) -> Scalar {
    let near = ln_1p((x - 1.0) + (x - 1.0).sqrt() * (x + 1.0).sqrt());
    x.less(LARGE).select(near, x.ln() + LN_2)
}

pub(super) fn atanh(x: Scalar) -> Scalar {
    odd(x, |x| ln_1p(x * 2.0 / (1.0 - x)) * 0.5)
}

/// The remainder that has the sign of `divisor`.
pub(super) fn modulo<'s>(x: Scalar<'s>, divisor: Scalar<'s>) -> Scalar<'s> {
    let rest = x % divisor;
    let wrong_sign = (rest.less(0) & divisor.greater(0)) | (rest.greater(0) & divisor.less(0));
    wrong_sign.select(rest + divisor, rest)
}

/// `x` to a constant power, by squaring.
pub(super) fn power(x: Scalar, exponent: u32) -> Scalar {
    match exponent {
        0 => x.constant(1),
        1 => x,
        _ if exponent.is_multiple_of(2) => power(x * x, exponent / 2),
        _ => power(x * x, exponent / 2) * x,
    }
}

/// One integer to the power of another, rounded towards zero.
pub(super) fn integer_power<'s>(x: Scalar<'s>, exponent: Scalar<'s>) -> Scalar<'s> {
    // Only the powers of 0, 1 and -1 go further without overflowing.
    const BITS: i64 = 6;
    let mut product = x.constant(1);
    let mut square = x;
    for bit in 0..BITS {
        product = (exponent & (1i64 << bit)).equal(0).select(product, product * square);
        square = square * square;
    }
    ((exponent >> BITS).equal(0) | x.abs().equal(1)).select(product, 0)
}
