//! Operators that pick elements by their values, most of which give a shape that depends on data.

use streamloom_graph::{DType, Dim, Reduction, Value};

use super::table::{Table, operator};
use crate::attributes::required;
use crate::node::{Node, axis};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("ArgMax", |n| arg(n, Reduction::Max)),
    operator("ArgMin", |n| arg(n, Reduction::Min)),
    operator("Compress", compress).own_types(),
    operator("Hardmax", hardmax),
    operator("NonZero", nonzero),
    operator("TopK", top_k),
    operator("Unique", unique),
];

/// The order of axes that takes axis `from` to position `to`.
pub(super) fn moving(rank: usize, from: usize, to: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).filter(|axis| *axis != from).collect();
    order.insert(to, from);
    order
}

/// The input along the attribute `axis`, or flattened if there is none.
fn along_axis(n: &mut Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    match n.attributes.int("axis")? {
        Some(given) => Ok((x, axis(given, n.shape(x).len())?)),
        None => Ok((n.g.reshape(x, [Dim::product(&n.shape(x))])?, 0)),
    }
}

/// The int32 position of the first or the `last` extreme along `axis`, which stays with size 1. If
/// there is a NaN, it is the extreme.
pub(super) fn position_of_extreme(
    n: &mut Node,
    x: Value,
    extreme: Reduction,
    axis: usize,
    last: bool,
) -> Result<Value> {
    let best = n.g.reduce(x, extreme, &[axis])?;
    let positions = n.positions(&n.shape(x), axis)?;
    let (none, pick) = if last { (-1, Reduction::Max) } else { (i32::MAX.into(), Reduction::Min) };
    let hits = n
        .g
        .map([x, best, positions], |[x, best, at]| (x.equal(best) | x.is_nan()).select(at, none))?;
    Ok(n.g.reduce(hits, pick, &[axis])?)
}

fn arg(n: &mut Node, reduction: Reduction) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x)?;
    let mut shape = n.shape(x);
    let keep = n.attributes.flag("keepdims", true)?;
    let last = n.attributes.flag("select_last_index", false)?;
    n.g.require_at_most(&Dim::ONE, &shape[axis], "an empty axis has no extreme")?;
    let found = position_of_extreme(n, x, reduction, axis, last)?;
    let found = n.g.cast(found, DType::I64)?;
    shape.remove(axis);
    Ok(vec![if keep { found } else { n.g.reshape(found, shape)? }])
}

fn hardmax(n: &mut Node) -> Result<Vec<Value>> {
    let mut x = n.input(0)?;
    let axis = n.axis(if n.opset < 13 { 1 } else { -1 }, x)?;
    let shape = n.shape(x);
    // Before opset 13, the tensor counts as a matrix whose rows start at the axis.
    if n.opset < 13 {
        x = n.g.reshape(x, [&shape[..axis], &[Dim::product(&shape[axis..])]].concat())?;
    }
    let best = position_of_extreme(n, x, Reduction::Max, axis, false)?;
    let positions = n.positions(&n.shape(x), axis)?;
    let dtype = n.g.dtype(x);
    let hot = n.g.map([positions, best], |[at, best]| at.equal(best).cast(dtype))?;
    Ok(vec![n.g.reshape(hot, shape)?])
}

fn compress(n: &mut Node) -> Result<Vec<Value>> {
    let (x, axis) = along_axis(n)?;
    let kept = n.g.nonzero(n.input(1)?)?;
    Ok(vec![n.g.gather(x, kept, axis)?])
}

fn nonzero(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let positions = n.g.nonzero(x)?;
    let count = n.shape(positions).swap_remove(0);
    let positions = n.g.reshape(positions, [&Dim::ONE, &count])?;
    let mut rows = vec![n.filled(0.0, DType::I64, &[Dim::ZERO, count])?];
    for axis in 0..shape.len() {
        let size = &shape[axis];
        let inner = Dim::product(&shape[axis + 1..]);
        rows.push(n.g.map([positions], |[at]| (at / &inner % size).cast(DType::I64))?);
    }
    Ok(vec![n.g.concat(&rows, 0)?])
}

fn top_k(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(-1, x)?;
    let shape = n.shape(x);
    let k = match n.opset {
        ..10 => required("k", n.attributes.int("k")?)?.into(),
        _ => n.g.read_size(n.input(1)?)?,
    };
    n.g.require_at_most(&Dim::ZERO, &k, "`k` cannot be negative")?;
    n.g.require_at_most(&k, &shape[axis], "`k` cannot exceed the axis")?;
    // Sorted results are right either way.
    n.attributes.ignore("sorted");
    let rank = shape.len();
    let largest = n.attributes.flag("largest", true)?;
    let rows = n.g.transpose(x, &moving(rank, axis, rank - 1))?;
    let order = n.g.argsort_first(rows, k, largest)?;
    let order = n.g.transpose(order, &moving(rank, rank - 1, axis))?;
    Ok(vec![n.g.gather_elements(x, order, axis)?, n.g.cast(order, DType::I64)?])
}

fn unique(n: &mut Node) -> Result<Vec<Value>> {
    let (x, axis) = along_axis(n)?;
    let sorted = n.attributes.flag("sorted", true)?;
    let shape = n.shape(x);
    let g = &mut *n.g;
    if shape.is_empty() {
        invalid!("a scalar has no axis");
    }
    let len = &shape[axis];
    let items = g.transpose(x, &moving(shape.len(), axis, 0))?;
    let items = g.reshape(items, [Dim::ONE, len.clone(), Dim::product(&g.shape(items)[1..])])?;
    let order = g.argsort_items(items, false)?;
    let order = g.reshape(order, [len])?;

    // In sorted order, a group of equal items starts wherever an item differs from the one before.
    let at = g.iota(len)?;
    let before = g.map([at], |[at]| (at - 1).max(0))?;
    let before = g.gather(order, before, 0)?;
    let own = g.gather(items, order, 1)?;
    let previous = g.gather(items, before, 1)?;
    let differences = g.map([own, previous], |[a, b]| (!a.equal(b)).cast(DType::I32))?;
    let differences = g.reduce(differences, Reduction::Max, &[2])?;
    let differences = g.reshape(differences, [len])?;
    let is_start = g.map([differences, at], |[differences, at]| {
        (differences.greater(0) | at.equal(0)).cast(DType::I32)
    })?;
    let starts = g.nonzero(is_start)?;
    let begun = g.scan(is_start, Reduction::Sum, 0)?;
    let group = g.map([begun], |[begun]| begun - 1)?;
    let unsorted = g.argsort(order, false)?;
    let mut inverse = g.gather(group, unsorted, 0)?;

    let end = g.dims(std::slice::from_ref(len))?;
    let end = g.map([end], |[end]| end.cast(DType::I32))?;
    let bounds = g.concat(&[starts, end], 0)?;
    let ends = g.slice(bounds, 0, 1, i64::MAX, 1)?;
    let mut firsts = g.gather(order, starts, 0)?;
    let mut counts = g.map([ends, starts], |[end, start]| end - start)?;
    if !sorted {
        let seen = g.argsort(firsts, false)?;
        let renumbered = g.argsort(seen, false)?;
        firsts = g.gather(firsts, seen, 0)?;
        counts = g.gather(counts, seen, 0)?;
        inverse = g.gather(renumbered, inverse, 0)?;
    }
    Ok(vec![
        g.gather(x, firsts, axis)?,
        g.cast(firsts, DType::I64)?,
        g.cast(inverse, DType::I64)?,
        g.cast(counts, DType::I64)?,
    ])
}
