//! The scalar functions, applied to whole slices. A lane of float16 is an `f32`, and one of an integer
//! that [fits](is_word) is an `i32`. That of a bool or of another integer is an `i64`, or for uint64 its bits.

use std::mem::MaybeUninit;

use rten_simd::{SimdOp, SimdUnaryOp};
use streamloom_graph::{BinaryOp, DType, Reduction, UnaryOp, bf16, f16};

/// Whether a lane of `dtype` is an `i32`.
#[inline(always)]
pub(super) fn is_word(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8 | DType::U16 | DType::I16 | DType::I32)
}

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
        UnaryOp::Atan => map(out, a, f32::atan),
        UnaryOp::Floor => map(out, a, f32::floor),
        UnaryOp::Ceil => map(out, a, f32::ceil),
        UnaryOp::Round => map(out, a, f32::round_ties_even),
        UnaryOp::Not | UnaryOp::IsNan => unreachable!("formulas are type-checked"),
    }
}

pub(super) fn double_unary(op: UnaryOp, out: &mut [f64], a: &[f64]) {
    let function = match op {
        UnaryOp::Neg => std::ops::Neg::neg,
        UnaryOp::Abs => f64::abs,
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Log => f64::ln,
        UnaryOp::Sin => f64::sin,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Atan => f64::atan,
        UnaryOp::Floor => f64::floor,
        UnaryOp::Ceil => f64::ceil,
        UnaryOp::Round => f64::round_ties_even,
        UnaryOp::Not | UnaryOp::IsNan => unreachable!("formulas are type-checked"),
    };
    map(out, a, function)
}

macro_rules! integer_unary {
    ($name:ident, $type:ty) => {
        #[inline(always)]
        pub(super) fn $name(op: UnaryOp, dtype: DType, out: &mut [$type], a: &[$type]) {
            match op {
                UnaryOp::Neg => map(out, a, <$type>::wrapping_neg),
                UnaryOp::Abs if dtype.is_signed() => map(out, a, <$type>::wrapping_abs),
                UnaryOp::Abs => out.copy_from_slice(a),
                UnaryOp::Not => map(out, a, |a| !a),
                _ => unreachable!("formulas are type-checked"),
            }
        }
    };
}
integer_unary!(word_unary, i32);
integer_unary!(int_unary, i64);

#[inline(always)]
pub(super) fn float_binary(op: BinaryOp, out: &mut [f32], a: &[f32], b: &[f32]) {
    match op {
        BinaryOp::Add => zip(out, a, b, |a, b| a + b),
        BinaryOp::Sub => zip(out, a, b, |a, b| a - b),
        BinaryOp::Mul => zip(out, a, b, |a, b| a * b),
        BinaryOp::Div => zip(out, a, b, |a, b| a / b),
        BinaryOp::Rem => zip(out, a, b, |a, b| a % b),
        BinaryOp::Pow => zip(out, a, b, f32::powf),
        BinaryOp::Min => zip(out, a, b, min),
        BinaryOp::Max => zip(out, a, b, max),
        _ => unreachable!("formulas are type-checked"),
    }
}

fn on_doubles(op: BinaryOp) -> fn(f64, f64) -> f64 {
    match op {
        BinaryOp::Add => |a, b| a + b,
        BinaryOp::Sub => |a, b| a - b,
        BinaryOp::Mul => |a, b| a * b,
        BinaryOp::Div => |a, b| a / b,
        BinaryOp::Rem => |a, b| a % b,
        BinaryOp::Pow => f64::powf,
        BinaryOp::Min => |a, b| if a < b || a.is_nan() { a } else { b },
        BinaryOp::Max => |a, b| if a > b || a.is_nan() { a } else { b },
        _ => unreachable!("formulas are type-checked"),
    }
}

pub(super) fn double_binary(op: BinaryOp, out: &mut [f64], a: &[f64], b: &[f64]) {
    zip(out, a, b, on_doubles(op))
}

macro_rules! integer_binary {
    ($name:ident, $type:ty) => {
        #[inline(always)]
        pub(super) fn $name(op: BinaryOp, out: &mut [$type], a: &[$type], b: &[$type]) {
            let amount = |b: $type| u32::try_from(b).unwrap_or(u32::MAX);
            match op {
                BinaryOp::Add => zip(out, a, b, <$type>::wrapping_add),
                BinaryOp::Sub => zip(out, a, b, <$type>::wrapping_sub),
                BinaryOp::Mul => zip(out, a, b, <$type>::wrapping_mul),
                BinaryOp::Div => zip(out, a, b, |a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                BinaryOp::Rem => zip(out, a, b, |a, b| a.checked_rem(b).unwrap_or(0)),
                BinaryOp::Min => zip(out, a, b, <$type>::min),
                BinaryOp::Max => zip(out, a, b, <$type>::max),
                BinaryOp::And => zip(out, a, b, |a, b| a & b),
                BinaryOp::Or => zip(out, a, b, |a, b| a | b),
                BinaryOp::Xor => zip(out, a, b, |a, b| a ^ b),
                BinaryOp::ShiftLeft => zip(out, a, b, |a, b| a.unbounded_shl(amount(b))),
                BinaryOp::ShiftRight => zip(out, a, b, |a, b| a.unbounded_shr(amount(b))),
                _ => unreachable!("formulas are type-checked"),
            }
        }
    };
}
integer_binary!(word_binary, i32);
integer_binary!(signed_binary, i64);
integer_binary!(unsigned_binary, u64);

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
    if let &[flag] = condition {
        return match if flag != 0 { a } else { b } {
            &[value] => out.fill(value),
            values => out.copy_from_slice(values),
        };
    }
    if [a.len(), b.len()] == [out.len(); 2] {
        let lanes = out.iter_mut().zip(condition).zip(a.iter().zip(b));
        return lanes.for_each(|((out, flag), (a, b))| *out = if *flag != 0 { *a } else { *b });
    }
    for (lane, out) in out.iter_mut().enumerate() {
        let from = if condition[lane.min(condition.len() - 1)] != 0 { a } else { b };
        *out = from[lane.min(from.len() - 1)];
    }
}

/// Brings results computed in 64 bits into the range of their type.
#[inline(always)]
pub(super) fn wrap(values: &mut [i64], dtype: DType) {
    let (least, most) = dtype.int_range();
    let mask = (most - least) as i64;
    let least = least as i64;
    values.iter_mut().for_each(|value| *value = (value.wrapping_sub(least) & mask) + least);
}

/// Brings results computed in 32 bits into the range of their type.
#[inline(always)]
pub(super) fn wrap_words(values: &mut [i32], dtype: DType) {
    let (least, most) = dtype.int_range();
    let mask = (most - least) as i32;
    let least = least as i32;
    values.iter_mut().for_each(|value| *value = (value.wrapping_sub(least) & mask) + least);
}

/// Casts floats to the integers of 8 or 16 bits of `dtype`, in a way that vectorises, which `as` does not.
#[inline(always)]
pub(super) fn saturate_to_words(out: &mut [i32], a: &[f32], dtype: DType) {
    let (least, most) = dtype.int_range();
    let least = least as i32 as f32;
    let most = most as i32 as f32;
    map(out, a, |a| {
        let a = if a.is_nan() { 0.0 } else { a };
        let a = if a > least { a } else { least };
        let a = if a < most { a } else { most };
        // SAFETY: it is now a number within the range of 16 bits.
        unsafe { a.to_int_unchecked() }
    });
}

pub(super) fn round_to_half(values: &mut [f32], dtype: DType) {
    match dtype {
        DType::BF16 => values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).into()),
        _ => values.iter_mut().for_each(|value| *value = f16::from_f32(*value).into()),
    }
}

/// Replaces each score by the exponential of its distance below the greatest, and returns their sum.
/// If the greatest is not finite, the scores stay, and the sum is zero for minus infinity and else NaN.
#[inline(always)]
pub(super) fn exponentiate(scores: &mut [f32]) -> f32 {
    let greatest = float_reduce(Reduction::Max, f64::NEG_INFINITY, scores) as f32;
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

pub(super) fn double_reduce(reduction: Reduction, total: f64, values: &[f64]) -> f64 {
    values.iter().copied().fold(total, on_doubles(reduction.operator()))
}

#[inline(always)]
pub(super) fn word_reduce(reduction: Reduction, total: i32, values: &[i32]) -> i32 {
    let values = values.iter().copied();
    match reduction.operator() {
        BinaryOp::Add => values.fold(total, i32::wrapping_add),
        BinaryOp::Mul => values.fold(total, i32::wrapping_mul),
        BinaryOp::Min => values.fold(total, i32::min),
        _ => values.fold(total, i32::max),
    }
}

pub(super) fn int_reduce(reduction: Reduction, dtype: DType, total: i64, values: &[i64]) -> i64 {
    let join: fn(i64, i64) -> i64 = match (reduction.operator(), dtype) {
        (BinaryOp::Add, _) => i64::wrapping_add,
        (BinaryOp::Mul, _) => i64::wrapping_mul,
        (BinaryOp::Min, DType::U64) => |a, b| (a as u64).min(b as u64) as i64,
        (BinaryOp::Min, _) => i64::min,
        (_, DType::U64) => |a, b| (a as u64).max(b as u64) as i64,
        _ => i64::max,
    };
    values.iter().copied().fold(total, join)
}
