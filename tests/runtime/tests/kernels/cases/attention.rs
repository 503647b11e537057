//! Attention as one kernel, and its near misses.

use streamloom::DeviceClass;
use streamloom::graph::{Dim, Reduction};

use super::products::one_unit;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, map};

const MASKED: f32 = f32::NEG_INFINITY;

/// The scores of `heads` heads, whose keys are read through a transposition.
fn scores(t: &Twin, heads: usize, [m, keys]: [Dim; 2], depth: usize) -> Val<'_> {
    let q = t.floats([m, heads.into(), depth.into()]).transpose(&[1, 0, 2]);
    let products = q.matmul(&t.floats([keys, heads.into(), depth.into()]).transpose(&[1, 2, 0]));
    map!(products => products * 1.5)
}

fn plain(name: &str, [heads, m, keys, depth, width]: [usize; 5]) -> Case {
    let case = case(name, move |t| {
        let scores = scores(t, heads, [m.into(), keys.into()], depth);
        let bias = t.floats([m, keys]);
        let y = map!(scores, bias => scores + bias)
            .softmax(&[2])
            .matmul(&t.floats([heads, keys, width]));
        map!(y => y + 0.125).transpose(&[1, 0, 2]).output("y");
    });
    case.expect(move |launches, device| {
        let is_apart = m <= 8 && device.class == DeviceClass::Gpu && device.backend != "cuda";
        assert_eq!(launches.len(), if is_apart { 3 } else { 1 })
    })
}

fn masks(t: &Twin, m: usize) {
    // The first keys, the last keys, all of them, and a score that is NaN or infinite.
    let hides = |at: usize| match (at / 40, at % 40) {
        (0, ..36) | (1, 3..) | (2, _) => MASKED,
        (3, 7) => f32::NAN,
        (4, 38) => f32::INFINITY,
        (5, _) => f32::MIN,
        _ => 0.0,
    };
    let mask = t.given(&[m, 40], &(0..m * 40).map(hides).collect::<Vec<_>>());
    for zeroed in ["none", "masked", "all"] {
        let scores = scores(t, 2, [m.into(), 40.into()], 4);
        let sunk = last_query_sunk(t, m);
        let scores = map!(scores, sunk, mask => scores + sunk + mask);
        let weights = match zeroed {
            "none" => scores.softmax(&[2]),
            "masked" => softmax_or_zeros(&scores, &mask),
            _ => {
                let reference = |[x]: [f64; 1]| if x.is_nan() { 0.0 } else { x };
                map([&scores.softmax(&[2])], |[x]| x.is_nan().select(x.constant(0.0), x), reference)
            }
        };
        weights.matmul(&t.floats([40, 4])).output(&format!("zeroed: {zeroed}"));
    }
}

/// The softmax along the last of three axes, or zeros for a row that `mask`, a part of the `scores`,
/// hides wholly.
pub fn softmax_or_zeros<'t>(scores: &Val<'t>, mask: &Val<'t>) -> Val<'t> {
    let of_hidden = map(
        [scores, mask],
        |[score, mask]| mask.equal(f64::NEG_INFINITY).select(score, score.constant(0.0)),
        |[score, mask]: [f64; 2]| if mask == f64::NEG_INFINITY { score } else { 0.0 },
    );
    map(
        [&of_hidden.reduce(Reduction::Max, &[2]), &scores.softmax(&[2])],
        |[greatest, x]| greatest.equal(f64::NEG_INFINITY).select(x.constant(0.0), x),
        |[greatest, x]: [f64; 2]| if greatest == f64::NEG_INFINITY { 0.0 } else { x },
    )
}

/// One number for each of `m` queries, which is minus infinity for the last. Added to the scores, it
/// stands for data that is infinite.
pub fn last_query_sunk(t: &Twin, m: usize) -> Val<'_> {
    t.given(&[m, 1], &(1..=m).map(|row| if row == m { MASKED } else { 0.0 }).collect::<Vec<_>>())
}

pub fn cases() -> Vec<Case> {
    vec![
        plain("whole tiles", [2, 32, 64, 16, 16]),
        plain("ragged", [3, 19, 45, 5, 7]),
        plain("one query", [2, 1, 45, 8, 12]),
        plain("keys for several blocks", [2, 2, 300, 64, 64]).overlapping(),
        plain("keys for two trips of each block", [1, 1, 300, 128, 72]),
        plain("one block for each query", [3, 1, 150, 6, 5]).posing(one_unit),
        case("a cache that grows", |t| {
            let keys = t.symbol("keys", &[200, 1, 0, 128, 129]);
            let v = t.floats([keys.clone(), 8.into()]);
            scores(t, 2, [1.into(), keys], 8).softmax(&[2]).matmul(&v).output("y");
        })
        .symbolic(),
        case("few queries of heads that share a cache", |t| {
            let [k, v] = [(); 2].map(|()| t.floats([37, 4, 1, 83]).transpose(&[1, 2, 0, 3]));
            let products = t.floats([4, 3, 2, 83]).matmul(&k.transpose(&[0, 1, 3, 2]));
            map!(products => products * 0.25).softmax(&[3]).matmul(&v).output("y");
        }),
        plain("tall tiles", [1, 70, 33, 12, 36])
            .posing(one_unit)
            .only(|target, form| target != Target::WgpuFloor && form == Form::Plain),
        case("any length", |t| {
            let sizes = [t.symbol("m", &[20, 1, 3, 40]), t.symbol("keys", &[33, 1, 0, 70])];
            let v = t.floats([sizes[1].clone(), 8.into()]);
            scores(t, 2, sizes, 8).softmax(&[2]).matmul(&v).output("y");
        }),
        case("keys stored across", |t| {
            let products = t.floats([2, 10, 6]).matmul(&t.floats([2, 6, 40]));
            products.softmax(&[2]).matmul(&t.floats([2, 4, 40]).transpose(&[0, 2, 1])).output("y");
        })
        .launches(1),
        case("masks", |t| masks(t, 9)).launches(3),
        case("an infinite last value", |t| {
            let v = t.given(&[5, 1], &[1.0, 2.0, 3.0, 4.0, f32::INFINITY]);
            scores(t, 1, [9.into(), 5.into()], 4).softmax(&[2]).matmul(&v).output("y");
        })
        .launches(1),
        case("masks, and two queries", |t| masks(t, 2)).slow(),
        case("masks, and few queries", |t| masks(t, 7)).slow(),
        case("near misses", |t| {
            let (scores, v) = (|| scores(t, 2, [6.into(), 6.into()], 4), t.floats([6, 4]));
            scores().softmax(&[1]).matmul(&v).output("over the queries");
            scores().softmax(&[2]).transpose(&[0, 2, 1]).matmul(&v).output("transposed");
            scores().softmax(&[2]).slice(2, 0, 4, 1).matmul(&v.slice(0, 0, 4, 1)).output("sliced");
            let weights = scores().softmax(&[2]);
            weights.matmul(&v).output("shared");
            weights.output("weights");
        })
        .slow(),
    ]
}
