//! One session at several shapes, which cross the sizes at which kernels change variant.

use streamloom::graph::Reduction::{Max, Sum};

use super::products::{many_units, one_unit};
use super::windows::slide;
use crate::case::{Case, case};
use crate::twin::concat;

pub fn cases() -> Vec<Case> {
    vec![
        case("maps and views", |t| {
            let (m, n) = (t.symbol("m", &[3, 4, 1, 0, 2, 5]), t.symbol("n", &[8, 7, 1, 4, 0, 12]));
            let (x, y) = (t.floats([&m, &n]), t.floats([&n]));
            let z = map!(x, y => x * y);
            z.output("map");
            z.slice(1, -2, i64::MIN, -2).merge(0).output("views");
        }),
        case("concatenation", |t| {
            let batch = t.symbol("batch", &[2, 1, 3, 300, 2]);
            let a = t.floats([batch.clone(), t.symbol("a", &[4, 3, 0, 1, 0])]);
            let b = t.floats([batch, t.symbol("b", &[8, 4, 5, 2, 0])]);
            concat(&[&a, &map!(b => -b)], 1).output("y");
        }),
        case("rows", |t| {
            let len = t.symbol("len", &[7, 1, 128, 129, 0, 600, 2049, 4097, 8]);
            let x = t.floats([t.symbol("rows", &[5, 1, 2]), len]);
            x.softmax(&[1]).output("y");
        }),
        case("columns", |t| {
            let x =
                t.floats([t.symbol("len", &[3, 0, 40, 1]), t.symbol("columns", &[5, 2, 4100, 1])]);
            x.reduce(Sum, &[0]).output("y");
        })
        .slow(),
        case("rows of a product", |t| {
            let x = t.floats([
                t.symbol("batch", &[1, 3, 2]),
                t.symbol("len", &[1, 17, 0, 4]),
                12.into(),
            ]);
            let (y, bias) = (x.matmul(&t.weights(&[12, 20])), t.weights(&[20]));
            map!(y, bias => y + bias).output("y");
        }),
        case("every side of a product", |t| {
            let m = t.symbol("m", &[8, 5, 1, 130, 70, 3]);
            let k = t.symbol("k", &[8, 7, 1, 9, 4, 0]);
            let n = t.symbol("n", &[8, 6, 1, 132, 50, 4]);
            t.floats([&m, &k]).matmul(&t.floats([&k, &n])).output("y");
        })
        .posing(one_unit)
        .slow(),
        case("a depth that is split or not", |t| {
            let k = t.symbol("k", &[1024, 1031, 40, 1026, 2048]);
            t.floats([3.into(), k.clone()]).matmul(&t.floats([k, 5.into()])).output("y");
        })
        .posing(many_units)
        .slow(),
        case("windows", |t| {
            let (height, width) = (t.symbol("height", &[7, 1, 12]), t.symbol("width", &[8, 1, 15]));
            let x = t.floats([t.symbol("batch", &[1, 3, 2]), 3.into(), height, width]);
            let y = x.conv(&t.weights(&[6, 3, 3, 3]), 1, &[slide(3, 1, 1, [1, 1]); 2]);
            y.pool(Max, &[slide(3, 2, 1, [1, 1]); 2]).mean(&[2, 3]).output("y");
        }),
    ]
}
