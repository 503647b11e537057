//! Every primitive on every element type.

use streamloom::DType;
use streamloom::graph::Reduction::{Max, Min, Sum};

use super::windows::slide;
use crate::case::{Case, case};
use crate::twin::{Twin, Val, concat};

/// Floats between -1 and 1, or integers from all over their range.
pub fn numbers<'t>(t: &'t Twin, shape: &[usize], dtype: DType) -> Val<'t> {
    match dtype.is_float() {
        true => t.floats(shape.to_vec()).cast(dtype),
        false => t.drawn(shape.to_vec(), |rng| rng.i64(..)).cast(dtype),
    }
}

pub fn cases() -> Vec<Case> {
    let of = |&dtype: &DType| {
        let case = case(dtype.to_string(), move |t| {
            let x = numbers(t, &[1, 3, 5, 7], dtype);
            let weights = numbers(t, &[3, 1, 2, 2], dtype);
            let slides = [slide(2, 1, 2, [1, 0]), slide(2, 2, 1, [0, 1])];
            // Parts that start and end in the middle of a word.
            concat(&[&x, &x.flip(2).slice(3, 0, 2, 1)], 3).output("concat");
            x.gather(&t.indices([4], 5).cast(DType::I8), 2).output("gather");
            x.reduce(Min, &[1, 3]).output("min");
            x.reduce(Sum, &[2]).output("sum");
            x.scan(Max, 3).output("scan");
            let rows = x.merge(0);
            let updates = numbers(t, &[4, 5, 7], dtype);
            rows.scatter(&t.indices([4], 3), &updates, None).output("replaced");
            rows.scatter(&t.indices([4], 3), &updates, Some(Sum)).output("added");
            x.matmul(&numbers(t, &[7, 37], dtype)).output("matmul");
            x.conv(&weights, 3, &slides).output("conv");
            x.pool(Max, &slides).output("pool");
        });
        if matches!(dtype, DType::I8 | DType::F64) { case } else { case.slow() }
    };
    DType::NATIVE
        .iter()
        .filter(|dtype| !matches!(dtype, DType::Bool | DType::F32))
        .map(of)
        .collect()
}
