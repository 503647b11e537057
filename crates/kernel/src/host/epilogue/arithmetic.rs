//! The routines that compute a term from other terms.

use std::mem::MaybeUninit;

use bytemuck::Pod;
use rten_simd::SimdUnaryOp;
use streamloom_graph::{BinaryOp, DType, Literal, UnaryOp, bf16, f16};

use super::super::halves::{Half, narrow};
use super::super::lanes::{max, min};
use super::functions::{LARGEST_ANGLE, arc_tangent, sine};
use super::routine::{Lane, Register, Routine, Segment, routine};

/// A function of lanes that a routine can hold.
pub(super) trait Shared: Send + Sync + 'static {}

impl<T: Send + Sync + 'static> Shared for T {}

fn map<A: Pod, T: Pod>(out: Register, a: Register, f: impl Fn(A) -> T + Shared) -> Routine {
    routine(
        #[inline(always)]
        move |segment| map_lanes(segment.write(out), segment.read(a), &f),
    )
}

#[inline(always)]
fn map_lanes<A: Copy, T>(out: &mut [T], a: &[A], f: impl Fn(A) -> T) {
    out.iter_mut().zip(a).for_each(|(out, a)| *out = f(*a));
}

fn zip<A: Pod, T: Pod>(
    out: Register,
    [a, b]: [Register; 2],
    f: impl Fn(A, A) -> T + Shared,
) -> Routine {
    routine(
        #[inline(always)]
        move |segment| zip_lanes(segment.write(out), segment.read(a), segment.read(b), &f),
    )
}

/// An operand of length 1 stands for that value in every lane.
#[inline(always)]
fn zip_lanes<A: Copy, B: Copy, T>(out: &mut [T], a: &[A], b: &[B], f: impl Fn(A, B) -> T) {
    match (a, b) {
        (_, &[b]) => map_lanes(out, a, |a| f(a, b)),
        (&[a], _) => map_lanes(out, b, |b| f(a, b)),
        _ => out.iter_mut().zip(a).zip(b).for_each(|((out, a), b)| *out = f(*a, *b)),
    }
}

fn zip3<A: Pod, B: Pod, C: Pod, T: Pod>(
    out: Register,
    [a, b, c]: [Register; 3],
    f: impl Fn(A, B, C) -> T + Shared,
) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let out = segment.write(out);
            match (segment.read(a), segment.read(b), segment.read(c)) {
                (a, &[b], &[c]) => map_lanes(out, a, |a| f(a, b, c)),
                (&[a], b, c) => zip_lanes(out, b, c, |b, c| f(a, b, c)),
                (a, &[b], c) => zip_lanes(out, a, c, |a, c| f(a, b, c)),
                (a, b, &[c]) => zip_lanes(out, a, b, |a, b| f(a, b, c)),
                (a, b, c) => {
                    let lanes = a.iter().zip(b).zip(c);
                    out.iter_mut().zip(lanes).for_each(|(out, ((a, b), c))| *out = f(*a, *b, *c));
                }
            }
        },
    )
}

/// Changes the lanes that `out` has just been given.
fn in_place<T: Pod>(out: Register, f: impl Fn(T) -> T + Shared) -> Routine {
    routine(
        #[inline(always)]
        move |segment| segment.write(out).iter_mut().for_each(|lane| *lane = f(*lane)),
    )
}

pub(super) fn literal(out: Register, value: Literal) -> Routine {
    routine(move |segment| set(segment, out, value))
}

pub(super) fn set(segment: &mut Segment, out: Register, value: Literal) {
    match out.lane() {
        Lane::F32 => segment.write(out).fill(value.as_f64() as f32),
        Lane::F64 => segment.write(out).fill(value.as_f64()),
        Lane::I32 => segment.write(out).fill(value.as_i64() as i32),
        Lane::I64 | Lane::U64 => segment.write(out).fill(value.as_i64()),
    }
}

/// Rounds or wraps what was just computed for `out`, if its lanes are wider than its type.
pub(super) fn fit(out: Register) -> Option<Routine> {
    Some(match out.dtype {
        DType::F16 => routine(move |segment| {
            for lanes in segment.write::<f32>(out).chunks_mut(64) {
                let halves = &mut [f16::ZERO; 64][..lanes.len()];
                narrow(lanes, halves);
                f16::widen(halves, lanes);
            }
        }),
        DType::BF16 => in_place(out, |lane| bf16::from_f32(lane).into()),
        DType::Bool => in_place(out, |lane: i32| lane & 1),
        DType::U32 => in_place(out, |lane: i64| i64::from(lane as u32)),
        DType::U16 => in_place(out, |lane: i32| i32::from(lane as u16)),
        DType::I16 => in_place(out, |lane: i32| i32::from(lane as i16)),
        DType::U8 => in_place(out, |lane: i32| i32::from(lane as u8)),
        DType::I8 => in_place(out, |lane: i32| i32::from(lane as i8)),
        _ => return None,
    })
}

pub(super) fn unary(op: UnaryOp, out: Register, a: Register) -> Routine {
    match (a.lane(), op) {
        (Lane::F32, _) => float_unary(op, out, a),
        (Lane::F64, _) => double_unary(op, out, a),
        (Lane::I32, UnaryOp::Neg) => map(out, a, i32::wrapping_neg),
        (Lane::I32, UnaryOp::Abs) => map(out, a, i32::wrapping_abs),
        (Lane::I32, _) => map(out, a, |a: i32| !a),
        (_, UnaryOp::Neg) => map(out, a, i64::wrapping_neg),
        (Lane::I64, UnaryOp::Abs) => map(out, a, i64::wrapping_abs),
        (_, UnaryOp::Abs) => map(out, a, |a: u64| a),
        _ => map(out, a, |a: i64| !a),
    }
}

fn float_unary(op: UnaryOp, out: Register, a: Register) -> Routine {
    match op {
        UnaryOp::Neg => map(out, a, |a: f32| -a),
        UnaryOp::Abs => map(out, a, f32::abs),
        UnaryOp::Sqrt => map(out, a, f32::sqrt),
        UnaryOp::Exp => approximated(out, a, rten_vecmath::Exp {}),
        UnaryOp::Tanh => approximated(out, a, rten_vecmath::Tanh {}),
        UnaryOp::Erf => approximated(out, a, rten_vecmath::Erf {}),
        UnaryOp::Log => approximated(out, a, rten_vecmath::Ln {}),
        UnaryOp::Sin => wave(out, a, 0.0, f32::sin),
        UnaryOp::Cos => wave(out, a, 0.5, f32::cos),
        UnaryOp::Atan => map(out, a, arc_tangent),
        UnaryOp::Floor => map(out, a, f32::floor),
        UnaryOp::Ceil => map(out, a, f32::ceil),
        UnaryOp::Round => map(out, a, f32::round_ties_even),
        UnaryOp::IsNan => map(out, a, |a: f32| i32::from(a.is_nan())),
        UnaryOp::Not => unreachable!("formulas are type-checked"),
    }
}

pub(super) fn sigmoid(out: Register, a: Register) -> Routine {
    approximated(out, a, rten_vecmath::Sigmoid {})
}

/// The sine, some `half_turns` ahead. `library` is the same for angles of any size.
fn wave(out: Register, a: Register, half_turns: f64, library: fn(f32) -> f32) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let out = segment.write::<f32>(out);
            let angles = segment.read::<f32>(a);
            let is_large = |angle: &f32| angle.abs() > LARGEST_ANGLE;
            map_lanes(out, angles, |angle| sine(angle, half_turns));
            if angles.iter().fold(false, |found, angle| found | is_large(angle)) {
                let large = out.iter_mut().zip(angles).filter(|(_, angle)| is_large(angle));
                large.for_each(|(out, angle)| *out = library(*angle));
            }
        },
    )
}

fn approximated(out: Register, a: Register, function: impl SimdUnaryOp<f32> + Shared) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let out = segment.write::<f32>(out);
            let a = segment.read::<f32>(a);
            // SAFETY: `MaybeUninit<f32>` has the layout of `f32`, and `map` writes only initialised values.
            function.map(a, unsafe { &mut *(std::ptr::from_mut(out) as *mut [MaybeUninit<f32>]) });
            // The approximations clamp their argument, which can lose a NaN.
            out.iter_mut().zip(a).for_each(|(out, a)| *out = if a.is_nan() { *a } else { *out });
        },
    )
}

fn double_unary(op: UnaryOp, out: Register, a: Register) -> Routine {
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
        UnaryOp::IsNan => return map(out, a, |a: f64| i32::from(a.is_nan())),
        UnaryOp::Not => unreachable!("formulas are type-checked"),
    };
    map(out, a, function)
}

pub(super) fn binary(op: BinaryOp, out: Register, operands: [Register; 2]) -> Routine {
    match (operands[0].lane(), op.compares()) {
        (Lane::F32, true) => compare::<f32>(op, out, operands),
        (Lane::F64, true) => compare::<f64>(op, out, operands),
        (Lane::I32, true) => compare::<i32>(op, out, operands),
        (Lane::I64, true) => compare::<i64>(op, out, operands),
        (Lane::U64, true) => compare::<u64>(op, out, operands),
        (Lane::F32, false) => float_binary(op, out, operands),
        (Lane::F64, false) => zip(out, operands, on_doubles(op)),
        (Lane::I32, false) if op == BinaryOp::Div => zip(out, operands, quotient),
        (Lane::I32, false) if op == BinaryOp::Rem => zip(out, operands, |a: i32, b| {
            if b == 0 { 0 } else { a.wrapping_sub(quotient(a, b).wrapping_mul(b)) }
        }),
        (Lane::I32, false) => binary_of_i32(op, out, operands),
        (Lane::I64, false) => binary_of_i64(op, out, operands),
        (Lane::U64, false) => binary_of_u64(op, out, operands),
    }
}

/// No CPU divides vectors of integers. But in float64, no quotient of these is rounded up to a whole number.
#[inline(always)]
fn quotient(a: i32, b: i32) -> i32 {
    // Dividing by -1 is the one way to leave the range.
    let is_plain = b != 0 && b != -1;
    // SAFETY: the quotient is finite, and no greater in size than `a`.
    let plain =
        unsafe { (f64::from(a) / f64::from(if is_plain { b } else { 1 })).to_int_unchecked() };
    if is_plain { plain } else { a.wrapping_mul(b) }
}

fn compare<T: Pod + PartialOrd>(op: BinaryOp, out: Register, operands: [Register; 2]) -> Routine {
    match op {
        BinaryOp::Equal => zip(out, operands, |a: T, b| i32::from(a == b)),
        BinaryOp::Less => zip(out, operands, |a: T, b| i32::from(a < b)),
        _ => zip(out, operands, |a: T, b| i32::from(a <= b)),
    }
}

fn float_binary(op: BinaryOp, out: Register, operands: [Register; 2]) -> Routine {
    let plain = |function: fn(f32, f32) -> f32| zip(out, operands, function);
    match op {
        BinaryOp::Add => zip(out, operands, |a: f32, b| a + b),
        BinaryOp::Sub => zip(out, operands, |a: f32, b| a - b),
        BinaryOp::Mul => zip(out, operands, |a: f32, b| a * b),
        BinaryOp::Div => zip(out, operands, |a: f32, b| a / b),
        BinaryOp::Rem => plain(|a, b| a % b),
        BinaryOp::Pow => plain(f32::powf),
        BinaryOp::Min => zip(out, operands, min),
        BinaryOp::Max => zip(out, operands, max),
        _ => unreachable!("formulas are type-checked"),
    }
}

pub(super) fn on_doubles(op: BinaryOp) -> fn(f64, f64) -> f64 {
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

macro_rules! integer_binary {
    ($name:ident, $type:ty) => {
        fn $name(op: BinaryOp, out: Register, operands: [Register; 2]) -> Routine {
            let plain = |function: fn($type, $type) -> $type| zip(out, operands, function);
            let amount = |b: $type| u32::try_from(b).unwrap_or(u32::MAX);
            match op {
                BinaryOp::Add => zip(out, operands, <$type>::wrapping_add),
                BinaryOp::Sub => zip(out, operands, <$type>::wrapping_sub),
                BinaryOp::Mul => zip(out, operands, <$type>::wrapping_mul),
                BinaryOp::Div => plain(|a, b| if b == 0 { 0 } else { a.wrapping_div(b) }),
                BinaryOp::Rem => plain(|a, b| a.checked_rem(b).unwrap_or(0)),
                BinaryOp::Min => zip(out, operands, <$type>::min),
                BinaryOp::Max => zip(out, operands, <$type>::max),
                BinaryOp::And => zip(out, operands, |a: $type, b| a & b),
                BinaryOp::Or => zip(out, operands, |a: $type, b| a | b),
                BinaryOp::Xor => zip(out, operands, |a: $type, b| a ^ b),
                BinaryOp::ShiftLeft => {
                    zip(out, operands, move |a: $type, b| a.unbounded_shl(amount(b)))
                }
                BinaryOp::ShiftRight => {
                    zip(out, operands, move |a: $type, b| a.unbounded_shr(amount(b)))
                }
                _ => unreachable!("formulas are type-checked"),
            }
        }
    };
}
integer_binary!(binary_of_i32, i32);
integer_binary!(binary_of_i64, i64);
integer_binary!(binary_of_u64, u64);

pub(super) fn select(out: Register, operands: [Register; 3]) -> Routine {
    match out.lane().size() {
        4 => zip3(out, operands, |flag: i32, a: u32, b| if flag != 0 { a } else { b }),
        _ => zip3(out, operands, |flag: i32, a: u64, b| if flag != 0 { a } else { b }),
    }
}

/// A cast to a 16-bit float must still be [fitted](fit).
pub(super) fn cast(out: Register, a: Register) -> Routine {
    macro_rules! from {
        ($lane:ty) => {
            match out.dtype {
                DType::F16 | DType::BF16 | DType::F32 => map(out, a, |a: $lane| a as f32),
                DType::F64 => map(out, a, |a: $lane| a as f64),
                DType::Bool => map(out, a, |a: $lane| i32::from(a != 0 as $lane)),
                DType::U64 => map(out, a, |a: $lane| a as u64),
                DType::I64 => map(out, a, |a: $lane| a as i64),
                DType::U32 => map(out, a, |a: $lane| i64::from(a as u32)),
                DType::I32 => map(out, a, |a: $lane| a as i32),
                DType::U16 => map(out, a, |a: $lane| i32::from(a as u16)),
                DType::I16 => map(out, a, |a: $lane| i32::from(a as i16)),
                DType::I8 => map(out, a, |a: $lane| i32::from(a as i8)),
                _ => map(out, a, |a: $lane| i32::from(a as u8)),
            }
        };
    }
    match a.lane() {
        Lane::F32 if out.dtype.is_integer() && out.dtype.size() < 4 => {
            map(out, a, saturating(out.dtype))
        }
        Lane::F32 if out.dtype == DType::I32 => map(out, a, truncated),
        Lane::F32 => from!(f32),
        Lane::F64 => from!(f64),
        Lane::I32 => from!(i32),
        Lane::I64 => from!(i64),
        Lane::U64 => from!(u64),
    }
}

/// `a as i32`, in a way that vectorises.
#[inline(always)]
fn truncated(a: f32) -> i32 {
    let fits = a.abs() < -(i32::MIN as f32);
    // SAFETY: it is a number within the range.
    let whole = unsafe { (if fits { a } else { 0.0 }).to_int_unchecked() };
    let beyond = if a > 0.0 { i32::MAX } else { i32::MIN };
    if fits || a.is_nan() { whole } else { beyond }
}

/// Casts floats to integers of 8 or 16 bits in a way that vectorises, which `as` does not.
fn saturating(dtype: DType) -> impl Fn(f32) -> i32 + Shared {
    let (least, most) = dtype.int_range();
    let least = least as f32;
    let most = most as f32;
    move |a| {
        let a = if a.is_nan() { 0.0 } else { a };
        let a = if a > least { a } else { least };
        let a = if a < most { a } else { most };
        // SAFETY: it is now a number within the range of 16 bits.
        unsafe { a.to_int_unchecked() }
    }
}

pub(super) fn quantize(out: Register, operands: [Register; 3]) -> Routine {
    let saturate = saturating(out.dtype);
    zip3(out, operands, move |x: f32, scale: f32, zero: f32| {
        saturate((x / scale).round_ties_even() + zero)
    })
}

pub(super) fn dequantize(out: Register, operands: [Register; 3]) -> Routine {
    zip3(out, operands, |code: i32, zero: i32, scale: f32| code.wrapping_sub(zero) as f32 * scale)
}
