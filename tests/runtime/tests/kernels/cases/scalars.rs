//! Every scalar function and cast, at the values where languages and drivers disagree.

use streamloom::{DType, Element, bf16, f16};

use crate::array::{maximum, minimum};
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

/// Each formula is also used further, since a store would hide a result that was not wrapped.
macro_rules! integers {
    ($type:ty, $values:expr) => {
        |t| {
            let [a, b] = pairs::<$type>(t, &$values.map(|it| it as $type));
            let amount = |b: $type| u32::try_from(i128::from(b)).unwrap_or(u32::MAX);
            let abs = |b: $type| i128::from(b).unsigned_abs() as $type;
            table! { [&a, &b], $type, [a, b],
                "add, sub": (a + b).max(a - b) => a.wrapping_add(b).max(a.wrapping_sub(b)),
                "mul": a * b / 2 => a.wrapping_mul(b) / 2,
                "div": (a / b) >> 1 => if b == 0 { 0 } else { a.wrapping_div(b) >> 1 },
                "rem": a % b => a.checked_rem(b).unwrap_or(0),
                "min, neg, max, abs": a.min(-b) ^ a.max(b.abs()) => a.min(b.wrapping_neg()) ^ a.max(abs(b)),
                "and, or, not": (a & b).max(!(a | b)) => (a & b).max(!(a | b)),
                "shifts": (a << b).max(a) - (a >> b) =>
                    a.unbounded_shl(amount(b)).max(a).wrapping_sub(a.unbounded_shr(amount(b))),
                "less, equal": a.less(b).select(a, a.equal(b).cast(a.dtype())) =>
                    if a < b { a } else { (a == b).into() },
                "overflow wraps": (a + 1).less_or_equal(a) | a.less_or_equal(b) =>
                    a == <$type>::MAX || a <= b,
            }
        }
    };
}

/// Values that become the edges of every narrower type.
const EDGES: [i64; 16] =
    [0, 1, -1, 2, 7, -7, 8, 31, 33, 64, 127, -128, 32_767, -32_768, i64::MAX, i64::MIN];

fn casts(x: Val) {
    DType::NATIVE.iter().for_each(|to| x.cast(*to).output(&to.to_string()));
}

fn functions(x: Val) {
    table! { [&x], f64, [x],
        "neg": -x => -x,
        "abs": x.abs() => x.abs(),
        "sqrt": x.sqrt() => x.sqrt(),
        "exp": x.exp() => x.exp(),
        "ln": x.ln() => x.ln(),
        "tanh": x.tanh() => x.tanh(),
        "floor": x.floor() => x.floor(),
        "ceil": x.ceil() => x.ceil(),
        "round": x.round() => x.round_ties_even(),
    }
}

fn operators([a, b]: [Val; 2]) {
    table! { [&a, &b], f64, [a, b],
        "add": a + b => a + b,
        "sub": a - b => a - b,
        "mul": a * b => a * b,
        "div": a / b => a / b,
        "rem": a % b => a % b,
        "pow": a.pow(b) => a.powf(b),
        "min": a.min(b) => minimum(a, b),
        "max": a.max(b) => maximum(a, b),
        "equal": a.equal(b) => a == b,
        "less": a.less(b) => a < b,
        "less or equal": a.less_or_equal(b) => a <= b,
        "not greater": !a.greater(b) => !a.gt(&b),
    }
}

pub fn cases() -> Vec<Case> {
    let cases = [
        case("unary", |t| {
            let x = t.given(&[FLOATS.len()], &FLOATS);
            map([&x], |[x]| x.erf(), |[x]: [f64; 1]| libm::erf(x)).output("erf");
            map!(x => x.atan()).output("atan");
            functions(x);
        }),
        case("unary float64", |t| {
            let more = [1e-305, 1e-299, 0.31, -700.0, 709.5, 710.0, 1e300];
            functions(t.given(&[FLOATS.len() + 7], &[&FLOATS.map(f64::from)[..], &more].concat()))
        }),
        case("unary float16", |t| functions(t.given(&[FLOATS.len()], &FLOATS.map(f16::from_f32))))
            .slow(),
        case("binary", |t| operators(pairs(t, &FLOATS))),
        case("binary float64", |t| operators(pairs(t, &FLOATS.map(f64::from)))).slow(),
        case("binary float16", |t| operators(pairs(t, &FLOATS.map(f16::from_f32)))).slow(),
        case("every float16, and the ties between them", |t| {
            let all: Vec<f16> = (0..=u16::MAX).map(f16::from_bits).collect();
            let x = t.given(&[all.len()], &all).cast(DType::F32);
            let next = t.given(&[all.len()], &[&all[1..], &all[..1]].concat()).cast(DType::F32);
            let between = map!(x, next => (x + next) * 0.5).cast(DType::F16);
            // In float64, so that the comparison is exact.
            between.cast(DType::F64).output("between");
            x.cast(DType::F64).output("same");
        }),
        case("every bfloat16, and the ties between them", |t| {
            // A device may flush float32's subnormal numbers, and a sum of the largest overflows.
            let is_kept = |it: &bf16| !it.is_finite() || (1e-30..1e38).contains(&it.to_f32().abs());
            let all: Vec<bf16> = (0..=u16::MAX).map(bf16::from_bits).filter(is_kept).collect();
            let x = t.given(&[all.len()], &all).cast(DType::F32);
            let next = t.given(&[all.len()], &[&all[1..], &all[..1]].concat()).cast(DType::F32);
            map!(x, next => (x + next) * 0.5).cast(DType::BF16).output("between");
            x.output("same");
        })
        .exact(),
        case("constant powers", |t| {
            table! { [&t.given(&[FLOATS.len()], &FLOATS)], f64, [x],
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
        case("int8", integers!(i8, EDGES)),
        case("uint8", integers!(u8, EDGES)).slow(),
        case("int16", integers!(i16, EDGES)).slow(),
        case("uint16", integers!(u16, EDGES)).slow(),
        case("uint32", integers!(u32, EDGES)).slow(),
        case("uint64", integers!(u64, EDGES)),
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
                "or, xor": (a | b) ^ b => (a || b) ^ b,
                "equal": a.equal(b) => a == b,
                "select": a.select(b, !b) => if a { b } else { !b },
            }
        }),
        case("casts of float32", |t| {
            let more = [
                127.9,
                -128.5,
                256.0,
                7e4,
                2_147_483_520.0,
                2_147_483_648.0,
                -3e9,
                5e9,
                1e19,
                2e19,
            ];
            casts(t.given(&[FLOATS.len() + 10], &[&FLOATS[..], &more].concat()))
        }),
        case("casts of bool", |t| casts(t.given(&[3], &[true, false, true]))).slow(),
        case("casts of int64", |t| casts(t.given(&[29], &[&INT64[..], &EDGES].concat()))),
    ];
    let from = |from: &'static DType| {
        let case = case(format!("casts of {from}"), move |t| match from.is_float() {
            true => casts(t.given(&[FLOATS.len()], &FLOATS).cast(*from)),
            false => casts(t.given(&[EDGES.len()], &EDGES).cast(*from)),
        });
        (!matches!(from, DType::Bool | DType::I64 | DType::F32)).then(|| case.slow())
    };
    let cases = cases.into_iter().chain(DType::NATIVE.iter().filter_map(from));
    let trigonometry = case("trigonometry", |t| {
        let x = t.given(&[11], &[0.0, 1e-4, 0.5, -1.0, 1.6, 3.0, -3.1, 7.0, -20.0, INF, f32::NAN]);
        map!(x => x.sin()).output("sin");
        map!(x => x.cos()).output("cos");
    })
    .scale(1.0);
    let cases = cases.map(|case| case.scale(0.02)).chain([trigonometry]);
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
