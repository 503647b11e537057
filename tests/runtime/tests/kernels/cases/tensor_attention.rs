//! Attention on tensor cores, and what the planner finds around it.

use streamloom::graph::Dim;
use streamloom::{DType, Tensor};

use super::attention::{last_query_sunk, softmax_or_zeros};
use super::halves::whole;
use super::products::one_unit;
use super::tensor_cores::{HALF, MODES, Mode};
use crate::case::{Case, case};
use crate::twin::{Form, Twin, Val, map};

const HIDDEN: f64 = f64::NEG_INFINITY;

/// `softmax(mask(q × k / 16)) × v`, where each lies as `[heads, positions, features]`.
fn attend<'t>([q, k, v]: [Val<'t>; 3], dtype: DType, mask: impl Fn(Val<'t>) -> Val<'t>) -> Val<'t> {
    let [q, k, v] = [q, k, v].map(|it| it.cast(DType::F32));
    let products = q.matmul(&k.transpose(&[0, 2, 1]));
    mask(map!(products => products * 0.0625)).softmax(&[2]).matmul(&v).cast(dtype)
}

fn factors(t: &Twin, dtype: DType, [heads, m, keys, depth, width]: [usize; 5]) -> [Val<'_>; 3] {
    [[heads, m, depth], [heads, keys, depth], [heads, keys, width]].map(|it| whole(t, dtype, it))
}

/// The weights are rounded, so the error is that of the values, which reach 3, and not of their mean.
fn one_launch(case: Case) -> Case {
    case.scale(3.0).launches(1)
}

/// Tensor cores skip hidden keys, after a launch that looks for numbers which forbid it.
fn surveyed(case: Case) -> Case {
    case.scale(3.0).expect(|launches, device| {
        assert_eq!(launches.len(), if device.limits.matrix_shapes.is_empty() { 1 } else { 2 });
    })
}

fn plain(mode: Mode, sizes: [usize; 5]) -> Case {
    one_launch(mode.case(&format!("{sizes:?}"), move |t, dtype| {
        let bias = t.floats([sizes[1], sizes[2]]);
        attend(factors(t, dtype, sizes), dtype, |x| map!(x, bias => x + bias)).output("y");
    }))
}

/// Hides each key past `query + lookahead`, by comparing their positions.
fn by_positions(scores: Val<'_>, lookahead: i64) -> Val<'_> {
    let query = scores.positions(1).unmerge(0, 1);
    let key = scores.positions(2);
    let visible = map(
        [&query, &key],
        |[query, key]| key.less_or_equal(query + lookahead),
        |[query, key]: [i64; 2]| key <= query + lookahead,
    );
    let mask = map(
        [&visible.cast(DType::F32)],
        |[visible]| visible.equal(0.0).select(visible.constant(HIDDEN), 0.0),
        |[visible]: [f64; 1]| if visible == 0.0 { HIDDEN } else { 0.0 },
    );
    map!(scores, mask => scores + mask)
}

fn causal() -> Vec<Case> {
    let masked = [0, 45, -70].map(|lookahead| {
        let case =
            HALF.case(&format!("causal, with a lookahead of {lookahead}"), move |t, dtype| {
                let factors = factors(t, dtype, [2, 260, 305, 16, 16]);
                attend(factors, dtype, |scores| by_positions(scores, lookahead)).output("y");
            });
        if lookahead == 45 { surveyed(case) } else { surveyed(case).slow() }
    });
    let stored = HALF.case("causal, by part of a stored triangle", |t, dtype| {
        let triangle =
            (0..330 * 330).map(|at| if at % 330 > at / 330 { f32::NEG_INFINITY } else { 0.0 });
        let triangle = t.constant(Tensor::new([330, 330], triangle.collect()).unwrap());
        let mask = triangle.slice(0, 65, 325, 1).slice(1, 0, 325, 1);
        attend(factors(t, dtype, [1, 260, 325, 16, 16]), dtype, |x| map!(x, mask => x + mask))
            .output("y");
    });
    let spoiled = [100, 260].map(|len| {
        HALF.case(
            &format!("causal, with numbers that are not finite, of {len}"),
            move |t, dtype| hidden_but_not_finite(t, dtype, len),
        )
        .scale(3.0)
    });
    masked.into_iter().chain([surveyed(stored)]).chain(spoiled).collect()
}

/// The last key is hidden from every other query, and yet spoils them all. Each head has another way
/// for it to do so, except the last.
fn hidden_but_not_finite(t: &Twin, dtype: DType, len: usize) {
    let with_last = |width: usize, lasts: [f32; 5]| {
        let element = |at: usize| match at % (len * width) + 1 == len * width {
            true => lasts[at / (len * width)],
            false => (at % 3) as f32 - 1.0,
        };
        t.given(&[5, len, width], &Vec::from_iter((0..5 * len * width).map(element)))
    };
    let q = with_last(16, [1.0; 5]).cast(dtype);
    let k = with_last(16, [f32::NAN, f32::INFINITY, 1.0, 1.0, 1.0]).cast(dtype);
    let v = with_last(16, [1.0, 1.0, f32::INFINITY, 1.0, 1.0]).cast(dtype);
    let bias = with_last(1, [0.0, 0.0, 0.0, f32::NAN, 0.0]).transpose(&[0, 2, 1]);
    attend([q, k, v], dtype, |x| by_positions(map!(x, bias => x + bias), 0)).output("y");
}

fn masks(t: &Twin, dtype: DType, zeroes_masked_rows: bool) {
    // The first keys, the last keys, all of them, a score that is NaN or infinite, and the lowest float.
    let hides = |at: usize| match (at / 140, at % 140) {
        (0, ..136) | (1, 3..) | (2, _) => f32::NEG_INFINITY,
        (3, 7) => f32::NAN,
        (4, 138) => f32::INFINITY,
        (5, _) => f32::MIN,
        _ => 0.0,
    };
    let mask = t.given(&[9, 140], &(0..9 * 140).map(hides).collect::<Vec<_>>());
    let [q, k, v] = factors(t, dtype, [2, 9, 140, 16, 16]).map(|it| it.cast(DType::F32));
    let products = q.matmul(&k.transpose(&[0, 2, 1]));
    let sunk = last_query_sunk(t, 9);
    let scores = map!(products, sunk, mask => products * 0.0625 + sunk + mask);
    let weights =
        if zeroes_masked_rows { softmax_or_zeros(&scores, &mask) } else { scores.softmax(&[2]) };
    weights.matmul(&v).cast(dtype).output("y");
}

/// Keys and values that are repeated for each three heads, and factors that are scaled beforehand.
fn grouped(t: &Twin, dtype: DType) {
    let shared = || whole(t, dtype, [2, 2, 21, 16]).cast(DType::F32).repeat(2, 3).merge(1);
    let q = whole(t, dtype, [2, 6, 19, 16]).cast(DType::F32);
    let k = shared().transpose(&[0, 1, 3, 2]);
    let scores = map!(q => q * 0.25).matmul(&map!(k => k / 4.0));
    let bias = t.floats([6, 19, 21]);
    map!(scores, bias => scores + bias).softmax(&[3]).matmul(&shared()).cast(dtype).output("y");
}

pub fn cases() -> Vec<Case> {
    let mut cases = causal();
    for mode in MODES {
        cases.extend([
            plain(mode, [2, 70, 150, 32, 32]).overlapping().quick_on(|_| true),
            plain(mode, [2, 19, 45, 5, 7]),
            plain(mode, [1, 33, 70, 80, 40]),
            plain(mode, [1, 20, 70, 128, 96]).slow(),
            plain(mode, [1, 20, 70, 256, 256]),
            one_launch(mode.case("masks", |t, dtype| masks(t, dtype, false))),
        ]);
    }
    cases.extend([
        plain(HALF, [2, 140, 70, 64, 64]).posing(one_unit).within("tall tiles"),
        one_launch(HALF.case("keys and values stored across", |t, dtype| {
            let across = |shape: [usize; 3]| whole(t, dtype, shape).transpose(&[0, 2, 1]);
            attend([across([2, 24, 40]), across([2, 24, 72]), across([2, 16, 72])], dtype, |x| x)
                .output("y");
        })),
        HALF.case("any length", |t, dtype| {
            let m = t.symbol("m", &[20, 1, 3, 70, 2]);
            let keys = t.symbol("keys", &[33, 1, 0, 130, 50]);
            let of = |len: &Dim| whole(t, dtype, [2.into(), len.clone(), 16.into()]);
            attend([of(&m), of(&keys), of(&keys)], dtype, |x| x).output("y");
        })
        .scale(3.0),
        one_launch(HALF.case("masks that give zeros", |t, dtype| masks(t, dtype, true))),
        one_launch(HALF.case("grouped keys", grouped)),
        case("causal in float32", |t| {
            let factors = factors(t, DType::F32, [2, 19, 45, 8, 8]);
            attend(factors, DType::F32, |scores| by_positions(scores, 3)).output("y");
        }),
        case("grouped keys in float32", |t| grouped(t, DType::F32))
            .only(|_, form| form == Form::Plain),
    ]);
    cases
}
