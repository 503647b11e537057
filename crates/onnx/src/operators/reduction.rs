use streamloom_graph::{Builder, Reduction, Value};

use super::Table;
use crate::axes::Axes;
use crate::node::Node;
use crate::{Result, invalid, unsupported};

type Built = streamloom_graph::Result<Value>;

pub(super) const TABLE: Table = &[
    ("GlobalAveragePool", |n| global(n, Builder::mean)),
    ("GlobalMaxPool", |n| global(n, |g, x, axes| g.reduce(x, Reduction::Max, axes))),
    ("ReduceL1", |n| reduce(n, 18, l1)),
    ("ReduceL2", |n| reduce(n, 18, l2)),
    ("ReduceMax", |n| reduce(n, 18, |g, x, axes| g.reduce(x, Reduction::Max, axes))),
    ("ReduceMean", |n| reduce(n, 18, Builder::mean)),
    ("ReduceMin", |n| reduce(n, 18, |g, x, axes| g.reduce(x, Reduction::Min, axes))),
    ("ReduceProd", |n| reduce(n, 18, |g, x, axes| g.reduce(x, Reduction::Product, axes))),
    ("ReduceSum", |n| reduce(n, 13, |g, x, axes| g.reduce(x, Reduction::Sum, axes))),
    ("ReduceSumSquare", |n| reduce(n, 18, sum_of_squares)),
];

/// The axes are an input from opset `since` on.
fn reduce(
    n: &mut Node,
    since: i64,
    build: fn(&mut Builder, Value, &[usize]) -> Built,
) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    if n.g.dtype(x) == streamloom_graph::DType::Bool {
        unsupported!("reducing bool is not supported");
    }
    let (keep, none_if_empty) =
        (n.attributes.flag("keepdims", true)?, n.attributes.flag("noop_with_empty_axes", false)?);
    let shape = n.shape(x);
    let axes = match n.axes(since, 1, shape.len())?.filter(|axes| axes.len() > 0) {
        Some(axes) => axes,
        None => Axes::first(n.g, if none_if_empty { 0 } else { shape.len() }, shape.len())?,
    };
    // An axis that may or may not be reduced is split in two, of which one has size 1.
    let (mut split, mut reduced, mut left) = (Vec::new(), Vec::new(), Vec::new());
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
    g.map([sum], |[sum]| sum.sqrt())
}

fn sum_of_squares(g: &mut Builder, x: Value, axes: &[usize]) -> Built {
    let squares = g.map([x], |[x]| x * x)?;
    g.reduce(squares, Reduction::Sum, axes)
}
