//! Powers that are exact wherever their type can hold them.
//!
//! A device's own `pow` may be some units off in the last place, so that ten squared is 99.99999 and
//! becomes 99 as an integer.

use streamloom_graph::{BinaryOp, Literal, UnaryOp};

use super::context::Context;
use crate::ir::{Type, Val};

/// Only a power of two has an exact power beyond this one, and a longer product would lose accuracy.
const LONGEST_PRODUCT: f64 = 40.0;
/// The bits of the greatest exponent at which a power of two is finite.
const EXPONENT_BITS: u32 = 10;

pub(super) fn power<'b>(cx: Context<'b>, base: Val<'b>, exponent: Val<'b>) -> Val<'b> {
    let ty = base.ty();
    if ty == Type::F32 && cx.device.limits.float64 {
        // The errors of float64 vanish in the rounding, so a root such as 27^(1/3) is whole too.
        return power(cx, base.cast(Type::F64), exponent.cast(Type::F64)).cast(ty);
    }
    let number = |value: f64| cx.b.literal(Literal::float(value), ty);
    let and = |a: Val<'b>, b: Val<'b>| a.binary(BinaryOp::And, b);

    // The product by squaring, which starts from a root if the exponent ends in a half.
    let size = exponent.unary(UnaryOp::Abs);
    let is_whole = size.unary(UnaryOp::Floor).equal(size);
    let count = size.cast(Type::U32);
    let mut product = is_whole.select(number(1.0), base.unary(UnaryOp::Sqrt));
    let mut square = base;
    for bit in 0..EXPONENT_BITS {
        let is_clear = count.binary(BinaryOp::And, 1 << bit).equal(0);
        product = is_clear.select(product, product * square);
        square = square * square;
    }

    let twice = size + size;
    let is_in_halves = twice.unary(UnaryOp::Floor).equal(twice);
    let longest = is_power_of_two(cx, base)
        .select(number(f64::from(1u32 << EXPONENT_BITS)), number(LONGEST_PRODUCT));
    // The device's function knows what zeros, infinities and NaN give.
    let least = if ty == Type::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    let magnitude = product.unary(UnaryOp::Abs);
    let is_normal = and(number(least).less(magnitude), magnitude.less(number(f64::INFINITY)));
    let is_usable = and(and(is_in_halves, size.less(longest)), is_normal);

    let exact = exponent.less(number(0.0)).select(number(1.0) / product, product);
    is_usable.select(exact, base.binary(BinaryOp::Pow, exponent))
}

/// Whether a float has no bits after its leading one.
fn is_power_of_two<'b>(cx: Context<'b>, x: Val<'b>) -> Val<'b> {
    let bits = x.bits();
    let digits = if x.ty() == Type::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    let mask = cx.b.literal(Literal::Int((1 << (digits - 1)) - 1), bits.ty());
    bits.binary(BinaryOp::And, mask).equal(cx.b.zero(bits.ty()))
}
