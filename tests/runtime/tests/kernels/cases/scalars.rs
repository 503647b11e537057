//! Every scalar function and cast, at the values where languages and drivers disagree.

use streamloom::{DType, Element};

use crate::array::{Lane, Number, maximum, minimum};
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, map};

const INF: f32 = f32::INFINITY;
#[rustfmt::skip]
const FLOATS: [f32; 27] = [
    0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, -2.0, 3.0, -3.0, 1e-4, -0.03, 0.19, 0.21,
    0.41, -0.9, 11.0, -20.0, 100.0, 1e30, -1e30, INF, -INF, f32::NAN,
];
const INT32: [i32; 11] = [0, 1, -1, 2, 7, -7, 46_341, -65_536, 16_777_217, i32::MAX, i32::MIN];
#[rustfmt::skip]
const INT64: [i64; 13] = [
    0, 1, -1, 7, -7, 1 << 31, -(1 << 31) - 1, 1 << 32, (1 << 32) + 5, 3_037_000_500, (1 << 53) + 1,
    i64::MAX, i64::MIN,
];

/// A column and a row, which broadcast to every pair of `values`.
fn pairs<'t, T: Element>(t: &'t Twin, values: &[T]) -> [Val<'t>; 2] {
    [t.given(&[values.len(), 1], values), t.given(&[values.len()], values)]
}

/// Makes an output of each row: a name, the formula, and what it means for elements of `$type`.
macro_rules! table {
    ($inputs:expr, $type:ty, $names:pat, $($name:literal: $formula:expr => $reference:expr,)+) => {
        $(map($inputs, |$names| $formula, |$names: [$type; _]| $reference).output($name);)+
    };
}

macro_rules! integers {
    ($type:ty, $values:expr) => {
        |t| {
            let [a, b] = pairs(t, &$values);
            table! { [&a, &b], $type, [a, b],
                "add": a + b => a.wrapping_add(b),
                "sub": a - b => a.wrapping_sub(b),
                "mul": a * b => a.wrapping_mul(b),
                "div": a / b => if b == 0 { 0 } else { a.wrapping_div(b) },
                "min, neg": a.min(-b) => a.min(b.wrapping_neg()),
                "max, abs": a.max(b.abs()) => a.max(b.wrapping_abs()),
                "less, equal": a.less(b).select(a, a.equal(b).cast(a.dtype())) =>
                    if a < b { a } else { (a == b).into() },
                "overflow wraps": (a + 1).less_or_equal(a) | a.less_or_equal(b) =>
                    a == <$type>::MAX || a <= b,
            }
        }
    };
}

fn casts<T: Element + Lane>(t: &Twin, values: &[T]) {
    let x = t.given(&[values.len()], values);
    for to in [DType::Bool, DType::I32, DType::I64, DType::F32] {
        let reference = |[x]: [Number; 1]| match (x, to) {
            (Number::Float(x), DType::Bool) => (x != 0.0).number(),
            (Number::Float(x), DType::I32) => (x as i32).number(),
            (Number::Float(x), DType::I64) => (x as i64).number(),
            (Number::Int(x), DType::Bool) => (x != 0).number(),
            (Number::Int(x), DType::I32) => (x as i32).number(),
            (Number::Int(x), DType::F32) => (x as f32).number(),
            _ => x,
        };
        map([&x], |[x]| x.cast(to), reference).output(&to.to_string());
    }
}

pub fn cases() -> Vec<Case> {
    let cases = [
        case("unary", |t| {
            let x = t.given(&[FLOATS.len()], &FLOATS);
            table! { [&x], f64, [x],
                "neg": -x => -x,
                "abs": x.abs() => x.abs(),
                "sqrt": x.sqrt() => x.sqrt(),
                "exp": x.exp() => x.exp(),
                "ln": x.ln() => x.ln(),
                "tanh": x.tanh() => x.tanh(),
                "erf": x.erf() => libm::erf(x),
                "floor": x.floor() => x.floor(),
                "ceil": x.ceil() => x.ceil(),
                "round": x.round() => x.round_ties_even(),
            }
        }),
        case("binary", |t| {
            let [a, b] = pairs(t, &FLOATS);
            table! { [&a, &b], f64, [a, b],
                "add": a + b => a + b,
                "sub": a - b => a - b,
                "mul": a * b => a * b,
                "div": a / b => a / b,
                "min": a.min(b) => minimum(a, b),
                "max": a.max(b) => maximum(a, b),
                "equal": a.equal(b) => a == b,
                "less": a.less(b) => a < b,
                "less or equal": a.less_or_equal(b) => a <= b,
                "not greater": !a.greater(b) => !a.gt(&b),
            }
        }),
        case("powers", |t| {
            let [a, b] = pairs(t, &FLOATS);
            map([&a, &b], |[a, b]| a.pow(b), |[a, b]: [f64; 2]| a.powf(b)).output("pow");
            table! { [&b], f64, [x],
                "square": x.pow(2.0) => x.powi(2),
                "cube": x.pow(3.0) => x.powi(3),
            }
        }),
        case("float literals", |t| {
            let x = t.given(&[FLOATS.len()], &FLOATS);
            table! { [&x], f64, [x],
                "is nan": !x.equal(x) => x.is_nan(),
                "relu": x.max(0.0) => maximum(x, 0.0),
                "times zero": x * 0.0 => x * 0.0,
                "over zero": x / 0.0 => x / 0.0,
                "masked": x.less(0.0).select(x, f64::NEG_INFINITY) =>
                    if x < 0.0 { x } else { f64::NEG_INFINITY },
                "overflowing": x.min(x.constant(1e30) * 1e30) => x,
                "sigmoid": 1.0 / (1.0 + (-x).exp()) => 1.0 / (1.0 + (-x).exp()),
            }
        }),
        case("int32", integers!(i32, INT32)),
        case("int64", integers!(i64, INT64)),
        case("integer literals", |t| {
            table! { [&t.given(&[INT32.len()], &INT32)], i32, [x],
                "over 0 and -1": x / 0 + x / -1 => x.wrapping_neg(),
                "least int32": x - i64::from(i32::MIN) => x.wrapping_sub(i32::MIN),
            }
            table! { [&t.given(&[INT64.len()], &INT64)], i64, [x],
                "wide": x / (1 << 32) + ((1 << 40) + 1) => x / (1 << 32) + (1 << 40) + 1,
                "extremes": x.equal(i64::MIN).select(x.constant(i64::MAX), x) =>
                    if x == i64::MIN { i64::MAX } else { x },
            }
        }),
        case("bool", |t| {
            let [a, b] = pairs(t, &[false, true, true]);
            table! { [&a, &b], bool, [a, b],
                "and, not": a & !b => a && !b,
                "or": a | b => a || b,
                "equal": a.equal(b) => a == b,
                "select": a.select(b, !b) => if a { b } else { !b },
            }
        }),
        case("casts of float32", |t| {
            casts(t, &[&FLOATS[..], &[2_147_483_520.0, 2_147_483_648.0, -3e9, 1e18, 1e19]].concat())
        }),
        case("casts of int32", |t| casts(t, &INT32)),
        case("casts of int64", |t| casts(t, &INT64)),
        case("casts of bool", |t| casts(t, &[true, false, false, true, true])),
    ];
    let trigonometry = case("trigonometry", |t| {
        let x = t.given(&[11], &[0.0, 1e-4, 0.5, -1.0, 1.6, 3.0, -3.1, 7.0, -20.0, INF, f32::NAN]);
        map!(x => x.sin()).output("sin");
        map!(x => x.cos()).output("cos");
    })
    .scale(1.0);
    let cases = cases.into_iter().map(|case| case.scale(0.02)).chain([trigonometry]);
    // Posing as a GPU changes no formula.
    cases
        .map(|case| {
            case.only(|target, form| match target {
                Target::Cpu => true,
                Target::WgpuFloor => false,
                _ => form == Form::Plain,
            })
        })
        .collect()
}
