use streamloom_graph::{Builder, Reduction, Value};

use super::Table;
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
    let rank = n.shape(x).len();
    let mut axes = n.axes(since, 1, rank)?.unwrap_or_default();
    if axes.is_empty() && !none_if_empty {
        axes.extend(0..rank);
    }
    let y = build(n.g, x, &axes)?;
    let shape = n.shape(y).into_iter().enumerate().filter(|(axis, _)| keep || !axes.contains(axis));
    Ok(vec![n.g.reshape(y, shape.map(|(_, size)| size))?])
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
