//! Arithmetic, logic and conversions, element by element.

use streamloom_graph::{DType, Scalar, Value};

use super::math;
use super::scaled::saturated;
use super::table::{Table, operator};
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("Abs", |n| n.map(|[x]| x.abs())),
    operator("Acos", |n| n.map(|[x]| math::acos(x))),
    operator("Acosh", |n| n.map(|[x]| math::acosh(x))),
    operator("Add", |n| n.map(|[a, b]| a + b)).aligned_by_attributes(),
    operator("And", |n| n.map(|[a, b]| a & b)).aligned_by_attributes(),
    operator("Asin", |n| n.map(|[x]| math::asin(x))),
    operator("Asinh", |n| n.map(|[x]| math::asinh(x))),
    operator("Atan", |n| n.map(|[x]| x.atan())),
    operator("Atanh", |n| n.map(|[x]| math::atanh(x))),
    operator("BitCast", bit_cast).own_types(),
    operator("BitShift", bit_shift),
    operator("BitwiseAnd", |n| n.map(|[a, b]| a & b)),
    operator("BitwiseNot", |n| n.map(|[x]| !x)),
    operator("BitwiseOr", |n| n.map(|[a, b]| a | b)),
    operator("BitwiseXor", |n| n.map(|[a, b]| a ^ b)),
    operator("Cast", cast).own_types().since(6),
    operator("CastLike", |n| convert(n, n.g.dtype(n.input(1)?))).own_types(),
    operator("Ceil", |n| n.map(|[x]| x.ceil())),
    operator("Clip", clip),
    operator("Cos", |n| n.map(|[x]| x.cos())),
    operator("Cosh", |n| n.map(|[x]| math::cosh(x))),
    operator("Div", |n| n.map(|[a, b]| a / b)).aligned_by_attributes(),
    operator("Equal", |n| n.map(|[a, b]| a.equal(b))).aligned_by_attributes(),
    operator("Erf", |n| n.map(|[x]| math::as_real(x, Scalar::erf))),
    operator("Exp", |n| n.map(|[x]| x.exp())),
    operator("Floor", |n| n.map(|[x]| x.floor())),
    operator("Greater", |n| n.map(|[a, b]| b.less(a))).aligned_by_attributes(),
    operator("GreaterOrEqual", |n| n.map(|[a, b]| b.less_or_equal(a))),
    operator("IsInf", is_inf),
    operator("IsNaN", |n| n.map(|[x]| x.is_nan())),
    operator("Less", |n| n.map(|[a, b]| a.less(b))).aligned_by_attributes(),
    operator("LessOrEqual", |n| n.map(|[a, b]| a.less_or_equal(b))),
    operator("Log", |n| n.map(|[x]| x.ln())),
    operator("Max", |n| fold(n, |[a, b]| a.max(b))),
    operator("Mean", mean),
    operator("Min", |n| fold(n, |[a, b]| a.min(b))),
    operator("Mod", modulo),
    operator("Mul", |n| n.map(|[a, b]| a * b)).aligned_by_attributes(),
    operator("Neg", |n| n.map(|[x]| -x)),
    operator("Not", |n| n.map(|[x]| !x)),
    operator("Or", |n| n.map(|[a, b]| a | b)).aligned_by_attributes(),
    operator("Pow", pow).aligned_by_attributes(),
    operator("Reciprocal", |n| n.map(|[x]| 1.0 / x)),
    operator("Round", |n| n.map(|[x]| x.round())),
    operator("Sign", |n| {
        n.map(|[x]| x.greater(0).select(x.constant(1), x.less(0).select(x.constant(-1), x)))
    }),
    operator("Sin", |n| n.map(|[x]| x.sin())),
    operator("Sinh", |n| n.map(|[x]| math::sinh(x))),
    operator("Sqrt", |n| n.map(|[x]| x.sqrt())),
    operator("Sub", |n| n.map(|[a, b]| a - b)).aligned_by_attributes(),
    operator("Sum", |n| fold(n, |[a, b]| a + b)),
    operator("Tan", |n| n.map(|[x]| x.sin() / x.cos())),
    operator("Tanh", |n| n.map(|[x]| x.tanh())),
    operator("Where", |n| n.map(|[condition, a, b]| condition.select(a, b))).own_types(),
    operator("Xor", |n| n.map(|[a, b]| !a.equal(b))).aligned_by_attributes(),
];

fn fold(n: &mut Node, join: for<'s> fn([Scalar<'s>; 2]) -> Scalar<'s>) -> Result<Vec<Value>> {
    let inputs = n.all_inputs()?;
    Ok(vec![inputs[1..].iter().try_fold(inputs[0], |a, b| n.g.map([a, *b], join))?])
}

fn mean(n: &mut Node) -> Result<Vec<Value>> {
    let sum = fold(n, |[a, b]| a + b)?[0];
    let count = n.inputs.len() as i64;
    Ok(vec![n.g.map([sum], |[sum]| sum / count)?])
}

fn cast(n: &mut Node) -> Result<Vec<Value>> {
    let to = required("to", n.attributes.dtype("to")?)?;
    convert(n, to)
}

fn convert(n: &mut Node, to: DType) -> Result<Vec<Value>> {
    let saturates = n.attributes.flag("saturate", true)?;
    // This concerns only float8e8m0.
    n.attributes.ignore("round_mode");
    Ok(vec![n.g.map([n.input(0)?], |[x]| match to {
        _ if x.dtype() == to => x,
        // The standard's tests have floats wrap, as integers do.
        DType::U4 | DType::I4 => x.cast(DType::I32).cast(to),
        _ if saturates => saturated(x, to),
        _ => x.cast(to),
    })?])
}

fn bit_cast(n: &mut Node) -> Result<Vec<Value>> {
    let from = n.g.dtype(n.input(0)?);
    let to = required("to", n.attributes.dtype("to")?)?;
    if (from.bits() == 4) != (to.bits() == 4) || from.size() != to.size() {
        invalid!("{from} and {to} differ in width");
    }
    // A cast keeps the bits only between integers.
    if from != to && (from.is_float() || to.is_float()) {
        unsupported!("reading the bits of {from} as {to} is not supported");
    }
    n.map(|[x]| x.cast(to))
}

fn bit_shift(n: &mut Node) -> Result<Vec<Value>> {
    match &*required("direction", n.attributes.string("direction")?)? {
        "LEFT" => n.map(|[x, bits]| x << bits),
        "RIGHT" => n.map(|[x, bits]| x >> bits),
        other => invalid!("there is no direction `{other}`"),
    }
}

fn clip(n: &mut Node) -> Result<Vec<Value>> {
    if n.opset < 11 {
        let low = n.attributes.float("min")?.unwrap_or(f32::MIN.into());
        let high = n.attributes.float("max")?.unwrap_or(f32::MAX.into());
        return n.map(|[x]| x.max(low).min(high));
    }
    let mut x = n.input(0)?;
    if let Some(low) = n.scalar(1)? {
        x = n.g.map([x, low], |[x, low]| x.max(low))?;
    }
    if let Some(high) = n.scalar(2)? {
        x = n.g.map([x, high], |[x, high]| x.min(high))?;
    }
    Ok(vec![x])
}

fn is_inf(n: &mut Node) -> Result<Vec<Value>> {
    let negative = n.attributes.flag("detect_negative", true)?;
    let positive = n.attributes.flag("detect_positive", true)?;
    n.map(|[x]| match (negative, positive) {
        (true, true) => x.abs().equal(f64::INFINITY),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => x.constant(0).cast(DType::Bool),
    })
}

fn modulo(n: &mut Node) -> Result<Vec<Value>> {
    match n.attributes.flag("fmod", false)? {
        true => n.map(|[a, b]| a % b),
        false => n.map(|[a, b]| math::modulo(a, b)),
    }
}

fn pow(n: &mut Node) -> Result<Vec<Value>> {
    let dtype = n.g.dtype(n.input(0)?);
    let exponent = n.input(1)?;
    // Products of floats round at each step, so only short ones stand in for a power.
    let most = if dtype.is_float() { 4.0 } else { 64.0 };
    match n.g.known_floats(exponent).as_deref() {
        Some(&[known]) if known.fract() == 0.0 && (0.0..=most).contains(&known) => {
            n.map(|[x, _]| math::power(x, known as u32))
        }
        _ if dtype.is_float() => n.map(|[x, exponent]| x.pow(exponent.cast(dtype))),
        _ if n.g.dtype(exponent).is_integer() => {
            n.map(|[x, exponent]| math::integer_power(x, exponent))
        }
        _ => n.map(|[x, exponent]| {
            // Truncating would turn a last bit that is too low into an error of 1.
            let real = x.cast(DType::F64).pow(exponent.cast(DType::F64));
            let is_whole = (real - real.round()).abs().less(real.abs() * 1e-13);
            is_whole.select(real.round(), real).cast(dtype)
        }),
    }
}
