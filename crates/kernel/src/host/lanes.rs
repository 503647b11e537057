//! The scalar functions, applied to whole slices. Floats are `f32`; integers and bools are `i64`.

use std::mem::MaybeUninit;

use rten_simd::SimdUnaryOp;
use streamloom_graph::{BinaryOp, DType, Reduction, UnaryOp};

#[inline(always)]
pub(super) fn min(a: f32, b: f32) -> f32 {
    if a < b || a.is_nan() { a } else { b }
}

#[inline(always)]
pub(super) fn max(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

#[inline(always)]
pub(super) fn map<T: Copy, U>(out: &mut [U], a: &[T], f: impl Fn(T) -> U) {
    for (out, a) in out.iter_mut().zip(a) {
        *out = f(*a);
    }
}

/// An operand of length 1 stands for that value in every lane.
#[inline(always)]
fn zip<T: Copy, U>(out: &mut [U], a: &[T], b: &[T], f: impl Fn(T, T) -> U) {
    match (a, b) {
        (_, &[b]) => map(out, a, |a| f(a, b)),
        (&[a], _) => map(out, b, |b| f(a, b)),
        _ => {
            for ((out, a), b) in out.iter_mut().zip(a).zip(b) {
                *out = f(*a, *b);
            }
        }
    }
}

fn with(function: impl SimdUnaryOp<f32>, out: &mut [f32], a: &[f32]) {
    // SAFETY: `MaybeUninit<f32>` has the layout of `f32`, and `map` writes only initialised values.
    let uninit = unsafe { &mut *(std::ptr::from_mut(out) as *mut [MaybeUninit<f32>]) };
    function.map(a, uninit);
    // The approximations clamp their argument, which can lose a NaN.
    for (out, a) in out.iter_mut().zip(a) {
        *out = if a.is_nan() { *a } else { *out };
    }
}

#[inline(always)]
pub(super) fn float_unary(op: UnaryOp, out: &mut [f32], a: &[f32]) {
    match op {
        UnaryOp::Neg => map(out, a, |a| -a),
        UnaryOp::Abs => map(out, a, f32::abs),
        UnaryOp::Sqrt => map(out, a, f32::sqrt),
        UnaryOp::Exp => with(rten_vecmath::Exp {}, out, a),
        UnaryOp::Tanh => with(rten_vecmath::Tanh {}, out, a),
        UnaryOp::Erf => with(rten_vecmath::Erf {}, out, a),
        UnaryOp::Log => map(out, a, f32::ln),
        UnaryOp::Sin => map(out, a, f32::sin),
        UnaryOp::Cos => map(out, a, f32::cos),
        UnaryOp::Floor => map(out, a, f32::floor),
        UnaryOp::Ceil => map(out, a, f32::ceil),
        UnaryOp::Round => map(out, a, f32::round_ties_even),
        UnaryOp::Not | UnaryOp::IsNan => unreachable!("formulas are type-checked"),
    }
}

#[inline(always)]
pub(super) fn int_unary(op: UnaryOp, out: &mut [i64], a: &[i64]) {
    match op {
        UnaryOp::Neg => map(out, a, i64::wrapping_neg),
        UnaryOp::Abs => map(out, a, i64::wrapping_abs),
        UnaryOp::Not => map(out, a, |a| a ^ 1),
        _ => unreachable!("formulas are type-checked"),
    }
}

#[inline(always)]
pub(super) fn float_binary(op: BinaryOp, out: &mut [f32], a: &[f32], b: &[f32]) {
    match op {
        BinaryOp::Add => zip(out, a, b, |a, b| a + b),
        BinaryOp::Sub => zip(out, a, b, |a, b| a - b),
        BinaryOp::Mul => zip(out, a, b, |a, b| a * b),
        BinaryOp::Div => zip(out, a, b, |a, b| a / b),
        BinaryOp::Pow => zip(out, a, b, f32::powf),
        BinaryOp::Min => zip(out, a, b, min),
        BinaryOp::Max => zip(out, a, b, max),
        _ => unreachable!("formulas are type-checked"),
    }
}

pub(super) fn int_binary(op: BinaryOp, out: &mut [i64], a: &[i64], b: &[i64]) {
    match op {
        BinaryOp::Add => zip(out, a, b, i64::wrapping_add),
        BinaryOp::Sub => zip(out, a, b, i64::wrapping_sub),
        BinaryOp::Mul => zip(out, a, b, i64::wrapping_mul),
        BinaryOp::Div => zip(out, a, b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
        BinaryOp::Min | BinaryOp::And => zip(out, a, b, i64::min),
        BinaryOp::Max | BinaryOp::Or => zip(out, a, b, i64::max),
        _ => unreachable!("formulas are type-checked"),
    }
}

#[inline(always)]
pub(super) fn compare<T: Copy + PartialOrd>(op: BinaryOp, out: &mut [i64], a: &[T], b: &[T]) {
    match op {
        BinaryOp::Equal => zip(out, a, b, |a, b| i64::from(a == b)),
        BinaryOp::Less => zip(out, a, b, |a, b| i64::from(a < b)),
        _ => zip(out, a, b, |a, b| i64::from(a <= b)),
    }
}

#[inline(always)]
pub(super) fn select<T: Copy>(out: &mut [T], condition: &[i64], a: &[T], b: &[T]) {
    for (lane, out) in out.iter_mut().enumerate() {
        let from = if condition[lane.min(condition.len() - 1)] != 0 { a } else { b };
        *out = from[lane.min(from.len() - 1)];
    }
}

/// Brings results computed in 64 bits into the range of their type.
#[inline(always)]
pub(super) fn wrap(values: &mut [i64], dtype: DType) {
    match dtype {
        DType::Bool => values.iter_mut().for_each(|value| *value = i64::from(*value != 0)),
        DType::I32 => values.iter_mut().for_each(|value| *value = i64::from(*value as i32)),
        _ => {}
    }
}

#[inline(always)]
pub(super) fn float_to_int(out: &mut [i64], a: &[f32], dtype: DType) {
    match dtype {
        DType::Bool => map(out, a, |a| i64::from(a != 0.0)),
        DType::I32 => map(out, a, |a| i64::from(a as i32)),
        _ => map(out, a, |a| a as i64),
    }
}

/// Joins `values` onto `total`, which is wider so that long sums stay accurate.
#[inline(always)]
pub(super) fn float_reduce(reduction: Reduction, total: f64, values: &[f32]) -> f64 {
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
    match reduction.operator() {
        BinaryOp::Add => total + f64::from(fold(values, 0.0, |a, b| a + b)),
        BinaryOp::Mul => total * f64::from(fold(values, 1.0, |a, b| a * b)),
        BinaryOp::Min => f64::from(fold(values, total as f32, min)),
        _ => f64::from(fold(values, total as f32, max)),
    }
}

pub(super) fn int_reduce(reduction: Reduction, total: i64, values: &[i64]) -> i64 {
    let join = match reduction.operator() {
        BinaryOp::Add => i64::wrapping_add,
        BinaryOp::Mul => i64::wrapping_mul,
        BinaryOp::Min => i64::min,
        _ => i64::max,
    };
    values.iter().copied().fold(total, join)
}
