//! The routines of reductions. Totals of floats are kept as float64, so that long sums stay accurate.

use bytemuck::Pod;
use streamloom_graph::{BinaryOp, DType, Literal, Reduction};

use super::super::lanes::reduce_floats;
use super::Pass;
use super::arithmetic::{Shared, cast, literal, on_doubles, set};
use super::routine::{Lane, Register, Routine, routine};

/// A reduction of `terms` into `out`, whose segments lie along one row.
pub(super) fn along_a_row(reduction: Reduction, terms: Register, out: Register) -> Pass {
    let identity = reduction.identity(out.dtype);
    Pass {
        start: routine(move |segment| segment.total = identity),
        each_segment: vec![add_to_total(reduction, terms)],
        finish: routine(move |segment| match segment.total {
            total @ Literal::Int(_) => set(segment, out, total.cast(out.dtype)),
            total => set(segment, out, total),
        }),
    }
}

/// The same where a segment has a point of each of several rows. `totals` is a room for 8 bytes of each.
pub(super) fn abreast(
    reduction: Reduction,
    terms: Register,
    out: Register,
    totals: Register,
) -> Pass {
    let dtype = match terms.lane() {
        Lane::F32 | Lane::F64 => DType::F64,
        Lane::I32 | Lane::I64 => DType::I64,
        Lane::U64 => DType::U64,
    };
    let totals = Register { dtype, ..totals };
    macro_rules! joining {
        ($lane:ty, $total:ty, $add:expr, $multiply:expr) => {
            match reduction.operator() {
                BinaryOp::Add => accumulate::<$lane, $total>(totals, terms, $add),
                BinaryOp::Mul => accumulate::<$lane, $total>(totals, terms, $multiply),
                // Only a NaN is not comparable with itself.
                BinaryOp::Min => accumulate::<$lane, $total>(totals, terms, |a, b| {
                    if a < b || a.partial_cmp(&a).is_none() { a } else { b }
                }),
                _ => accumulate::<$lane, $total>(totals, terms, |a, b| {
                    if a > b || a.partial_cmp(&a).is_none() { a } else { b }
                }),
            }
        };
    }
    let join = match terms.lane() {
        Lane::F32 => joining!(f32, f64, |a, b| a + b, |a, b| a * b),
        Lane::F64 => joining!(f64, f64, |a, b| a + b, |a, b| a * b),
        Lane::I32 => joining!(i32, i64, i64::wrapping_add, i64::wrapping_mul),
        Lane::I64 => joining!(i64, i64, i64::wrapping_add, i64::wrapping_mul),
        Lane::U64 => joining!(u64, u64, u64::wrapping_add, u64::wrapping_mul),
    };
    Pass {
        start: literal(totals, reduction.identity(out.dtype)),
        each_segment: vec![join],
        finish: cast(out, totals),
    }
}

fn accumulate<L: Pod, T: Pod + From<L>>(
    totals: Register,
    terms: Register,
    join: impl Fn(T, T) -> T + Shared,
) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            let totals = segment.write::<T>(totals).iter_mut();
            match segment.read::<L>(terms) {
                &[term] => totals.for_each(|total| *total = join(*total, term.into())),
                terms => totals
                    .zip(terms)
                    .for_each(|(total, term)| *total = join(*total, (*term).into())),
            }
        },
    )
}

/// Joins a segment of `terms` onto the row's total.
fn add_to_total(reduction: Reduction, terms: Register) -> Routine {
    macro_rules! integers {
        ($lane:ty) => {
            match reduction.operator() {
                BinaryOp::Add => fold_integers(
                    terms,
                    |total| total as $lane,
                    <$lane>::wrapping_add,
                    |it| it as i64,
                ),
                BinaryOp::Mul => fold_integers(
                    terms,
                    |total| total as $lane,
                    <$lane>::wrapping_mul,
                    |it| it as i64,
                ),
                BinaryOp::Min => {
                    fold_integers(terms, |total| total as $lane, <$lane>::min, |it| it as i64)
                }
                _ => fold_integers(terms, |total| total as $lane, <$lane>::max, |it| it as i64),
            }
        };
    }
    match terms.lane() {
        Lane::F32 => fold(
            terms,
            #[inline(always)]
            move |total, lanes| Literal::float(reduce_floats(reduction, total.as_f64(), lanes)),
        ),
        Lane::F64 => {
            let join = on_doubles(reduction.operator());
            fold(terms, move |total, lanes| {
                Literal::float(lanes.iter().copied().fold(total.as_f64(), join))
            })
        }
        Lane::I32 => integers!(i32),
        Lane::I64 => integers!(i64),
        Lane::U64 => integers!(u64),
    }
}

fn fold_integers<T: Pod>(
    terms: Register,
    narrow: impl Fn(i64) -> T + Shared,
    join: impl Fn(T, T) -> T + Shared,
    widen: impl Fn(T) -> i64 + Shared,
) -> Routine {
    fold(
        terms,
        #[inline(always)]
        move |total, lanes: &[T]| {
            Literal::Int(widen(lanes.iter().copied().fold(narrow(total.as_i64()), &join)))
        },
    )
}

fn fold<T: Pod>(terms: Register, join: impl Fn(Literal, &[T]) -> Literal + Shared) -> Routine {
    routine(
        #[inline(always)]
        move |segment| {
            // The one lane of a uniform term stands for every point.
            for _ in 0..if terms.is_uniform { segment.len() } else { 1 } {
                segment.total = join(segment.total, segment.read(terms));
            }
        },
    )
}
