//! Scans and scatters.

use streamloom::DType;
use streamloom::graph::Reduction::{Max, Min, Product, Sum};

use super::types::numbers;
use crate::case::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case("scan, short and long", |t| {
            let len = t.symbol("len", &[5, 0, 1, 256, 257, 1000]);
            let x = t.floats([2.into(), len, 3.into()]);
            x.scan(Sum, 1).output("sum");
            x.transpose(&[1, 2, 0]).scan(Product, 2).output("product");
        }),
        case("scan, very long", |t| numbers(t, &[70_001], DType::I32).scan(Sum, 0).output("sum")),
        case("scan, past NaN", |t| {
            t.given(&[4], &[2.0, 1.0, f32::NAN, 0.0]).scan(Min, 0).output("min")
        })
        .slow(),
        case("scatter, with repeats", |t| {
            let count = t.symbol("count", &[40, 0, 1, 300]);
            let (data, indices) = (t.floats([9, 5]), t.indices([count.clone()], 9));
            let updates = t.floats([count, 5.into()]);
            for reduction in [None, Some(Sum), Some(Max)] {
                data.scatter(&indices, &updates, reduction).output(&format!("{reduction:?}"));
            }
            data.output("unchanged");
        }),
        case("scatter, of a value into itself", |t| {
            let x = t.floats([6]);
            let x = map!(x => x * 2.0);
            x.scatter(&t.given(&[6], &[5, 4, 3, 2, 1, 0]), &x, None).output("reversed");
        }),
    ]
}
