//! Operators that address elements by several coordinates. Each coordinate is checked, and then
//! they are joined into one index into the flattened data.

use streamloom_graph::{DType, Dim, Reduction, Value, show_shape};

use super::math;
use super::table::{Table, operator};
use crate::node::{Node, fixed};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("GatherND", gather_nd).own_types(),
    operator("Scatter", scatter_elements).own_types(),
    operator("ScatterElements", scatter_elements).own_types(),
    operator("ScatterND", scatter_nd).own_types(),
    operator("TensorScatter", tensor_scatter).own_types(),
];

/// The row-major index, in a tensor of `sizes`, of `coordinates`, which broadcast to `shape`.
fn flat_index(n: &mut Node, coordinates: &[Value], sizes: &[Dim], shape: &[Dim]) -> Result<Value> {
    let mut index = n.filled(0.0, DType::I32, shape)?;
    for (coordinate, size) in coordinates.iter().zip(sizes) {
        index = n.g.map([index, *coordinate], |[index, coordinate]| index * size + coordinate)?;
    }
    Ok(index)
}

/// The index of each tuple along the last axis of `indices`, and how many axes of `data` it spans.
/// The first `batch` axes of the two go together.
fn tuple_index(n: &mut Node, data: Value, indices: Value, batch: usize) -> Result<(Value, usize)> {
    let sizes = n.shape(data);
    let mut shape = n.shape(indices);
    let Some(len) = shape.pop().filter(|_| batch <= shape.len()) else {
        invalid!("its indices must have more than {batch} axes")
    };
    let spanned = batch + fixed(&len, "the length of an index")? as usize;
    if spanned > sizes.len() {
        invalid!("it indexes {spanned} axes of a tensor of rank {}", sizes.len());
    }
    let mut coordinates = Vec::new();
    for (axis, size) in sizes[..spanned].iter().enumerate() {
        coordinates.push(if axis < batch {
            n.g.require_equal(size, &shape[axis], "the data and its indices must share a batch")?;
            n.positions(&shape, axis)?
        } else {
            let column = n.narrow(indices, shape.len(), &(axis - batch).into(), &Dim::ONE, 1)?;
            let column = n.g.reshape(column, &shape)?;
            n.g.checked_indices(column, size)?
        });
    }
    Ok((flat_index(n, &coordinates, &sizes, &shape)?, spanned))
}

/// `x` with its first `count` axes merged.
fn rows(n: &mut Node, x: Value, count: usize) -> Result<Value> {
    let shape = n.shape(x);
    Ok(n.g.reshape(x, [&[Dim::product(&shape[..count])], &shape[count..]].concat())?)
}

/// Updates `data` at each `index` into its first `spanned` axes.
fn scatter(
    n: &mut Node,
    data: Value,
    spanned: usize,
    index: Value,
    updates: Value,
    reduction: Option<Reduction>,
) -> Result<Vec<Value>> {
    let dtype = n.g.dtype(data);
    let shape = n.shape(data);
    let picks = n.shape(index);
    let given = n.shape(updates);
    let needed = [&picks, &shape[spanned..]].concat();
    if given.len() != needed.len() {
        invalid!("its updates have the shape {}, not {}", show_shape(&given), show_shape(&needed));
    }
    for (given, needed) in given.iter().zip(&needed) {
        n.g.require_equal(given, needed, "the updates must match the indices and the data")?;
    }
    let index = rows(n, index, picks.len())?;
    let updates = rows(n, updates, picks.len())?;
    let [data, updates] = [rows(n, data, spanned)?, updates].map(|x| match dtype {
        DType::Bool if reduction.is_some() => n.g.cast(x, DType::I32),
        _ => Ok(x),
    });
    let result = n.g.scatter(data?, index, updates?, reduction)?;
    let result = n.g.cast(result, dtype)?;
    Ok(vec![n.g.reshape(result, shape)?])
}

fn reduction(n: &mut Node) -> Result<Option<Reduction>> {
    Ok(match n.attributes.string("reduction")?.as_deref() {
        None | Some("none") => None,
        Some("add") => Some(Reduction::Sum),
        Some("mul") => Some(Reduction::Product),
        Some("min") => Some(Reduction::Min),
        Some("max") => Some(Reduction::Max),
        Some(other) => invalid!("there is no reduction `{other}`"),
    })
}

fn gather_nd(n: &mut Node) -> Result<Vec<Value>> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let Ok(batch) = usize::try_from(n.attributes.int("batch_dims")?.unwrap_or(0)) else {
        invalid!("`batch_dims` cannot be negative")
    };
    let (index, spanned) = tuple_index(n, data, indices, batch)?;
    let data = rows(n, data, spanned)?;
    Ok(vec![n.g.gather(data, index, 0)?])
}

fn scatter_nd(n: &mut Node) -> Result<Vec<Value>> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let updates = n.input(2)?;
    let reduction = reduction(n)?;
    let (index, spanned) = tuple_index(n, data, indices, 0)?;
    scatter(n, data, spanned, index, updates, reduction)
}

fn scatter_elements(n: &mut Node) -> Result<Vec<Value>> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let updates = n.input(2)?;
    let reduction = reduction(n)?;
    let along = n.axis(0, data)?;
    let sizes = n.shape(data);
    let shape = n.shape(indices);
    if sizes.len() != shape.len() {
        invalid!("the data and its indices must have the same rank");
    }
    let mut coordinates = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        coordinates.push(if axis == along {
            n.g.checked_indices(indices, size)?
        } else {
            n.g.require_at_most(&shape[axis], size, "the indices must fit in the data")?;
            n.positions(&shape, axis)?
        });
    }
    let index = flat_index(n, &coordinates, &sizes, &shape)?;
    scatter(n, data, sizes.len(), index, updates, reduction)
}

fn tensor_scatter(n: &mut Node) -> Result<Vec<Value>> {
    let cache = n.input(0)?;
    let update = n.input(1)?;
    let along = n.axis(-2, cache)?;
    let sizes = n.shape(cache);
    let given = n.shape(update);
    let is_circular = match n.attributes.string("mode")?.as_deref() {
        None | Some("linear") => false,
        Some("circular") => true,
        Some(other) => invalid!("there is no mode `{other}`"),
    };
    if along == 0 || given.len() != sizes.len() {
        invalid!("the cache and its update must have one rank, and a batch before the sequence");
    }
    let capacity = &sizes[along];
    let shape = [&sizes[..along], &given[along..=along]].concat();
    n.g.require_at_most(&given[along], capacity, "the update must fit in the cache")?;
    let mut coordinates =
        (0..=along).map(|axis| n.positions(&shape, axis)).collect::<Result<Vec<_>>>()?;
    if let Some(starts) = n.optional(2) {
        let starts = n.along(starts, &shape, 0)?;
        let places = n.g.map([starts, coordinates[along]], |[start, offset]| {
            let place = start + offset.cast(start.dtype());
            let capacity = start.constant(capacity);
            // A negative start is an error, and does not count from the end.
            if is_circular {
                math::modulo(place, capacity)
            } else {
                start.less(0).select(capacity, place)
            }
        })?;
        coordinates[along] = n.g.checked_indices(places, capacity)?;
    }
    let index = flat_index(n, &coordinates, &sizes, &shape)?;
    scatter(n, cache, along + 1, index, update, None)
}
