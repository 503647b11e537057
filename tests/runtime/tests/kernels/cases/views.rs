//! Views, concatenations and gathers.

use streamloom::graph::Reduction;
use streamloom::{DType, Tensor};

use crate::array::Slide;
use crate::case::{Case, case};
use crate::twin::{concat, map};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case("a chain of views is fused", |t| {
            let x = t.floats([3, 8, 10]).transpose(&[2, 0, 1]).slice(0, 8, 0, -3).unmerge(2, 4);
            let y = t.floats([3, 1, 4]);
            map!(x, y => x * y).flip(3).transpose(&[1, 0, 3, 2]).output("y");
        })
        .launches(1)
        .symbolic(),
        case("slices", |t| {
            let x = t.floats([5, 12]);
            x.slice(1, 3, i64::MAX, 1).output("to the largest int64");
            x.slice(1, i64::MAX, i64::MIN, -5).output("backwards");
            x.slice(0, -2, 100, i64::MAX).output("one step");
            x.slice(0, 3, 1, 1).output("empty");
            x.flip(1).slice(1, 1, -1, 2).flip(1).slice(0, -100, -1, 3).output("composed");
        }),
        case("vectors at every offset", |t| {
            let x = t.floats([3, 12]);
            let [a, b, c, d] = [0, 1, 2, 4].map(|start| x.slice(1, start, start + 8, 1));
            map!(a, b, c, d => a + b * 2.0 - c * d).output("y");
        })
        .launches(1),
        case("reshapes", |t| {
            let x = t.floats([4, 6, 5]);
            let merged = x.transpose(&[1, 0, 2]).merge(0);
            map!(merged => merged + 1.0).reshape(&[5, 8, 3]).flip(1).output("across a transpose");
            x.slice(0, 0, 4, 2).merge(1).unmerge(1, 10).output("within a run");
            x.slice(2, 0, 2, 1).repeat(1, 3).merge(0).merge(0).output("of a broadcast");
        }),
        case("one value through two views", |t| {
            let x = t.floats([7, 7]);
            let y = map!(x => x.exp());
            let (turned, flipped) = (y.transpose(&[1, 0]), y.flip(0));
            map!(y, turned, flipped => y - turned * flipped).output("y");
        }),
        case("broadcasts", |t| {
            let (a, b, c) = (t.floats([2, 1, 5, 1]), t.floats([3, 1, 4]), t.floats([0; 0]));
            map!(a, b, c => a * b + c).output("y");
        })
        .launches(1),
        case("positions and sizes", |t| {
            let x = t.floats([3, 6]);
            let (positions, sizes) = (x.positions(1).flip(0), x.sizes().unmerge(0, 1));
            map([&positions, &sizes], |[a, b]| a.cast(DType::I64) * b, |[a, b]: [i64; 2]| a * b)
                .output("y");
            x.sizes().output("sizes");
        })
        .symbolic(),
        case("nested concatenations", |t| {
            let (a, b) = (t.floats([2, 3, 4]), t.floats([2, 3, 4]));
            let (p, q) = (map!(a => a.abs()), map!(a, b => a * b));
            let inner = concat(&[&p, &q], 1);
            concat(&[&b, &inner, &p], 1).output("same axis");
            let across = concat(&[&concat(&[&q, &b], 2), &concat(&[&a, &a], 2)], 0);
            map!(across => -across).output("other axis");
            inner.reduce(Reduction::Sum, &[1]).output("inner");
        }),
        case("parts of a concatenation that others read", |t| {
            let (x, w) = (t.floats([2, 4, 6]), t.weights(&[6, 3]));
            let (p, q) = (map!(x => x + 1.0), map!(x => x * x));
            let whole = concat(&[&p, &q, &p], 1);
            map!(whole => whole * 2.0).output("whole");
            p.matmul(&w).output("product");
            let flat = q.merge(0);
            map!(flat => flat - 1.0).output("reshaped");
        })
        .slow(),
        case("producers write into a concatenation", |t| {
            let x = t.floats([2, 4, 5]);
            let slide = Slide { size: 3, stride: 1, dilation: 1, pads: [1, 1] };
            let conv = x.conv(&t.weights(&[5, 4, 3]), 1, &[slide]);
            let parts =
                [map!(conv => conv.max(0.0)), x.pool(Reduction::Max, &[slide]), x.softmax(&[1])];
            concat(&parts.each_ref(), 1).output("y");
        })
        .launches(3),
        case("bool concatenation of odd lengths", |t| {
            let flags = |len| {
                let x = t.floats([3, len]);
                map([&x], |[x]| x.less(0.0), |[x]: [f64; 1]| x < 0.0)
            };
            let given = t.drawn([3, 2], fastrand::Rng::bool);
            let all = concat(&[&flags(1), &given, &flags(6)], 1);
            all.output("all");
            map([&all.flip(1)], |[x]| !x, |[x]: [bool; 1]| !x).output("negated");
            given.slice(0, 0, 1, 1).output("first row");
        }),
        case("gathers", |t| {
            let x = t.floats([5, 6, 4]);
            x.gather(&t.indices([2, 3], 5), 0).output("first");
            x.flip(1).gather(&t.drawn([7], |rng| rng.i32(-6..6)), 1).output("middle, by int32");
            x.gather(&t.indices([0; 0], 4), 2).output("last, by a scalar");
            x.gather(&t.constant(Tensor::scalar(-2i64)), 1).output("by a constant");
            x.gather_elements(&t.indices([4, 9, 3], 6), 1).output("elements");
        })
        .symbolic(),
        case("gathers of other types, and of gathers", |t| {
            let indices = t.indices([9], 7).gather(&t.indices([5], 9), 0);
            t.drawn([7], fastrand::Rng::bool).gather(&indices, 0).output("bool");
            t.drawn([7, 2], |rng| rng.i64(..)).gather(&indices, 0).output("int64");
        }),
        case("embeddings are fused into a normalisation", |t| {
            let words = t.weights(&[11, 36]).gather(&t.indices([2, 3], 11), 0);
            let places = t.weights(&[5, 36]).gather(&words.positions(1), 0);
            map!(words, places => words + places).standardize(&[2]).output("y");
        })
        .launches(1)
        .symbolic(),
    ];
    cases.extend((0..3).map(|axis| {
        let case = case(format!("concatenation on axis {axis}"), move |t| {
            let part = |len| t.floats((0..3).map(|it| if it == axis { len } else { 2 + it }));
            let a = part(3);
            let b = part(4);
            concat(&[&a, &part(0), &map!(b => b * 2.0), &part(1).flip(2)], axis).output("y");
        });
        if axis == 1 { case.symbolic() } else { case.slow() }
    }));
    cases
}
