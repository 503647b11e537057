//! Reductions, whole and running.

use streamloom_graph::{Builder, DType, Dim, Reduction, Scalar, Value};

use super::math::as_real;
use super::table::{Table, operator};
use crate::axes::Axes;
use crate::node::{Node, axis};
use crate::{Result, invalid};

type Built = streamloom_graph::Result<Value>;

pub(super) const TABLE: Table = &[
    operator("CumProd", |n| cumulative(n, Reduction::Product)),
    operator("CumSum", |n| cumulative(n, Reduction::Sum)),
    operator("GlobalAveragePool", |n| global(n, Builder::mean)),
    operator("GlobalMaxPool", |n| global(n, |g, x, axes| g.reduce(x, Reduction::Max, axes))),
    operator("ReduceL1", |n| reduce(n, 18, l1)),
    operator("ReduceL2", |n| reduce(n, 18, l2)),
    operator("ReduceLogSum", |n| reduce(n, 18, log_sum)),
    operator("ReduceLogSumExp", |n| reduce(n, 18, log_sum_exp)),
    operator("ReduceMax", |n| reduce(n, 18, |g, x, axes| extreme(g, x, Reduction::Max, axes))),
    operator("ReduceMean", |n| reduce(n, 18, Builder::mean)),
    operator("ReduceMin", |n| reduce(n, 18, |g, x, axes| extreme(g, x, Reduction::Min, axes))),
    operator("ReduceProd", |n| reduce(n, 18, |g, x, axes| g.reduce(x, Reduction::Product, axes))),
    operator("ReduceSum", |n| reduce(n, 13, |g, x, axes| g.reduce(x, Reduction::Sum, axes))),
    operator("ReduceSumSquare", |n| reduce(n, 18, sum_of_squares)),
];

/// The axes are an input from opset `since` on.
fn reduce(
    n: &mut Node,
    since: i64,
    build: fn(&mut Builder, Value, &[usize]) -> Built,
) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let keep = n.attributes.flag("keepdims", true)?;
    let none_if_empty = n.attributes.flag("noop_with_empty_axes", false)?;
    let shape = n.shape(x);
    let axes = match n.axes(since, 1, shape.len())?.filter(|axes| axes.len() > 0) {
        Some(axes) => axes,
        None => Axes::first(n.g, if none_if_empty { 0 } else { shape.len() }, shape.len())?,
    };
    // An axis that may or may not be reduced is split in two, of which one has size 1.
    let mut split = Vec::new();
    let mut reduced = Vec::new();
    let mut left = Vec::new();
    for (flag, size) in axes.flags(n.g).iter().zip(&shape) {
        left.push(n.g.abbreviate(flag.select(1, size)));
        if *flag != 1 {
            split.extend(left.last().cloned());
        }
        if *flag != 0 {
            reduced.push(split.len());
            split.push(n.g.abbreviate(flag.select(size, 1)));
        }
    }
    let x = n.g.reshape(x, split)?;
    let y = build(n.g, x, &reduced)?;
    let shape = if keep { left } else { axes.remove(n.g, &left) };
    Ok(vec![n.g.reshape(y, shape)?])
}

fn global(n: &mut Node, build: fn(&mut Builder, Value, &[usize]) -> Built) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let rank = n.shape(x).len();
    if rank < 2 {
        invalid!("its input must have a batch and channels");
    }
    Ok(vec![build(n.g, x, &(2..rank).collect::<Vec<_>>())?])
}

fn l1(g: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let magnitudes = g.map([x], |[x]| x.abs())?;
    g.reduce(magnitudes, Reduction::Sum, axes)
}

fn l2(g: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let sum = sum_of_squares(g, x, axes)?;
    g.map([sum], |[sum]| as_real(sum, Scalar::sqrt))
}

fn sum_of_squares(g: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let squares = g.map([x], |[x]| x * x)?;
    g.reduce(squares, Reduction::Sum, axes)
}

fn extreme(g: &mut Builder, x: Value, reduction: Reduction, axes: &[usize]) -> Built {
    let dtype = g.dtype(x);
    // The extremes of no unsigned numbers convert to those of no bools.
    let x = g.map([x], |[x]| if dtype == DType::Bool { x.cast(DType::U32) } else { x })?;
    let extreme = g.reduce(x, reduction, axes)?;
    g.cast(extreme, dtype)
}

fn log_sum(g: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let sum = g.reduce(x, Reduction::Sum, axes)?;
    g.map([sum], |[sum]| as_real(sum, Scalar::ln))
}

fn log_sum_exp(g: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let dtype = g.dtype(x);
    let x = g.map([x], |[x]| if dtype.is_float() { x } else { x.cast(DType::F64) })?;
    let largest = g.reduce(x, Reduction::Max, axes)?;
    // Subtracting an infinity from itself would give NaN.
    let shift = g.map([largest], |[x]| x.abs().less(f64::INFINITY).select(x, 0))?;
    let powers = g.map([x, shift], |[x, shift]| (x - shift).exp())?;
    let sum = g.reduce(powers, Reduction::Sum, axes)?;
    g.map([sum, shift], |[sum, shift]| (sum.ln() + shift).cast(dtype))
}

fn cumulative(n: &mut Node, reduction: Reduction) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let given = n.required_sizes(1, "axis")?;
    let (shape, [given]) = (n.shape(x), &given[..]) else { invalid!("it takes one axis") };
    let (mut x, along) = match given.constant() {
        Some(given) => (x, axis(given, shape.len())?),
        None => {
            // The axes before it and those after it are merged, so that it is always the second of three.
            let flags = Axes::new(n.g, std::slice::from_ref(given), shape.len())?.flags(n.g);
            let mut merged = [Dim::ONE; 3];
            let mut passed = Dim::ZERO;
            for (flag, size) in flags.iter().zip(&shape) {
                let places = [Dim::ONE - &passed - flag, flag.clone(), passed.clone()];
                for (product, here) in merged.iter_mut().zip(places) {
                    *product = n.g.abbreviate(here.select(&*product * size, &*product));
                }
                passed = n.g.abbreviate(passed + flag);
            }
            (n.g.reshape(x, merged)?, 1)
        }
    };
    let mut sizes = n.shape(x);
    let is_reversed = n.attributes.flag("reverse", false)?;
    let len = std::mem::replace(&mut sizes[along], Dim::ONE);
    let directed = |n: &mut Node, x| match is_reversed {
        true => n.narrow(x, along, &(&len - 1), &len, -1),
        false => Ok(x),
    };
    x = directed(n, x)?;
    if n.attributes.flag("exclusive", false)? {
        let dtype = n.g.dtype(x);
        let start = n.filled(reduction.identity(dtype).as_f64(), dtype, &sizes)?;
        x = n.g.concat(&[start, x], along)?;
        x = n.narrow(x, along, &Dim::ZERO, &len, 1)?;
    }
    x = n.g.scan(x, reduction, along)?;
    x = directed(n, x)?;
    Ok(vec![n.g.reshape(x, shape)?])
}
