//! Reductions, softmax and layer normalisation.

use streamloom::graph::Reduction::{Max, Min, Product, Sum};

use crate::case::{Case, case};
use crate::twin::map;

/// Shapes, the axes that form their rows, and whether a quick run has them on every backend.
const ROWS: &[(&[usize], &[usize], bool)] = &[
    // Each side of each length at which the template changes, with and without vector loads.
    (&[5, 1], &[1], false),
    (&[5, 16], &[1], true),
    (&[5, 17], &[1], true),
    (&[5, 128], &[1], false),
    (&[5, 129], &[1], false),
    (&[3, 384], &[1], true),
    (&[3, 513], &[1], false),
    (&[2, 2048], &[1], false),
    (&[2, 2049], &[1], true),
    (&[2, 4100], &[1], true),
    (&[40, 3], &[0], false),
    (&[2, 33, 6], &[1], true),
    (&[20, 4100], &[0], false),
    (&[3, 6, 10], &[1, 2], false),
    (&[6, 3, 10], &[0, 2], true),
    (&[3, 4, 5], &[0, 1, 2], false),
];

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case("reductions of floats", |t| {
            let x = t.floats([3, 21, 4]);
            x.reduce(Sum, &[1]).output("sum");
            x.reduce(Min, &[0, 2]).output("min");
            x.reduce(Product, &[2]).output("product");
            x.mean(&[1, 2]).output("mean");
        })
        .launches(4)
        .symbolic(),
        case("maxima of negative numbers", |t| {
            t.drawn([5, 37], |rng| -1.0 - rng.f32()).reduce(Max, &[1]).output("y");
        }),
        case("NaN and infinities", |t| {
            let mut values = [1.0; 4 * 40];
            (values[39], values[40], values[85]) = (f32::NAN, f32::NAN, f32::INFINITY);
            values[120..].fill(f32::NEG_INFINITY);
            let x = t.given(&[4, 40], &values);
            x.reduce(Max, &[1]).output("max");
            x.reduce(Min, &[1]).output("min");
            x.reduce(Sum, &[1]).output("sum");
        }),
        case("reductions of integers", |t| {
            let (narrow, wide) =
                (t.drawn([3, 50], |rng| rng.i32(..)), t.drawn([3, 200], |rng| rng.i64(..)));
            narrow.reduce(Sum, &[1]).output("int32 sum");
            narrow.reduce(Max, &[0]).output("int32 max");
            wide.reduce(Min, &[1]).output("int64 min");
            wide.reduce(Product, &[0]).output("int64 product");
        }),
        case("softmax of large and masked values", |t| {
            let draw = |rng: &mut fastrand::Rng| match rng.bool() {
                true => 1000.0 + rng.i8(-20..20) as f32,
                false => f32::NEG_INFINITY,
            };
            t.drawn([3, 30], draw).softmax(&[1]).output("y");
        }),
        case("layer norm with a large mean", |t| {
            t.drawn([3, 64], |rng| 1000.0 + rng.i8(-8..8) as f32).standardize(&[1]).output("y");
        })
        .slow(),
        case("a long sum stays accurate", |t| {
            t.drawn([1, 300_000], |_| 0.1f32).reduce(Sum, &[1]).output("y");
        }),
        case("a reduction of a reduction", |t| {
            let x = t.floats([6, 6, 6]);
            x.reduce(Max, &[2]).reduce(Sum, &[0]).output("nested");
            let (down, across) = (x.reduce(Sum, &[1]), x.reduce(Max, &[2]));
            map!(x, down, across => x * down - across).output("crossed");
        })
        .slow(),
        case("a reduction spread along another axis", |t| {
            let x = t.floats([20, 20]);
            let sums = x.reduce(Sum, &[1]).transpose(&[1, 0]);
            map!(x, sums => x - sums).output("y");
        }),
        case("a reduction of a broadcast", |t| {
            t.floats([5]).repeat(1, 600).reduce(Sum, &[1]).output("y");
        })
        .slow(),
        case("statistics that are outputs too", |t| {
            let x = t.floats([4, 24]);
            x.standardize(&[1]).flip(1).output("y");
            x.mean(&[1]).output("mean");
        })
        .slow(),
        case("many reductions in a chain", |t| {
            let mut x = t.drawn([2, 40], |rng| rng.i64(-99..99));
            for _ in 0..24 {
                let largest = x.reduce(Max, &[1]);
                x = map([&x, &largest], |[x, y]| y - x, |[x, y]: [i64; 2]| y - x);
            }
            x.output("y");
        })
        .slow(),
    ];
    for &(shape, axes, quick) in ROWS {
        let input = move || shape.iter().copied();
        let softmax = case(format!("softmax of {shape:?} along {axes:?}"), move |t| {
            let x = t.floats(input());
            map!(x => x * 4.0).softmax(axes).output("y");
        });
        let norm = case(format!("layer norm of {shape:?} along {axes:?}"), move |t| {
            let x = t.floats(input());
            let residual = t.floats(input());
            let y = map!(x, residual => x + residual).standardize(axes);
            let [scale, bias] = [(); 2].map(|()| t.weights(&shape[shape.len() - 1..]));
            map!(y, scale, bias => y * scale + bias).output("y");
        });
        cases.extend([
            if quick { softmax } else { softmax.slow() }.launches(1),
            norm.slow().launches(1),
        ]);
    }
    cases
}
