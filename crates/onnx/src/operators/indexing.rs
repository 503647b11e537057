//! Operators that pick, cut and join elements.

use streamloom_graph::{DType, Dim, Value};

use super::table::{Table, operator};
use crate::attributes::required;
use crate::axes::Axes;
use crate::node::{Node, axis};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("Concat", concat).own_types().since(4),
    operator("Gather", gather).own_types(),
    operator("GatherElements", gather_elements).own_types(),
    operator("ReverseSequence", reverse_sequence).own_types(),
    operator("Slice", slice).own_types(),
    operator("Split", split).own_types().since(2),
    operator("Trilu", trilu).own_types(),
];

fn concat(n: &mut Node) -> Result<Vec<Value>> {
    let parts = n.all_inputs()?;
    let axis = axis(required("axis", n.attributes.int("axis")?)?, n.shape(parts[0]).len())?;
    Ok(vec![n.g.concat(&parts, axis)?])
}

fn gather(n: &mut Node) -> Result<Vec<Value>> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let axis = n.axis(0, data)?;
    Ok(vec![n.g.gather(data, indices, axis)?])
}

fn gather_elements(n: &mut Node) -> Result<Vec<Value>> {
    let data = n.input(0)?;
    let indices = n.input(1)?;
    let axis = n.axis(0, data)?;
    Ok(vec![n.g.gather_elements(data, indices, axis)?])
}

fn reverse_sequence(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let batch = axis(n.attributes.int("batch_axis")?.unwrap_or(1), shape.len())?;
    let time = axis(n.attributes.int("time_axis")?.unwrap_or(0), shape.len())?;
    if batch == time {
        invalid!("its batch and its time must be different axes");
    }
    let lens = n.along(n.input(1)?, &shape, batch)?;
    let steps = n.positions(&shape, time)?;
    // A length that is negative or too great gives an index out of range, which fails the run.
    let sources = n.g.map([lens, steps], |[len, step]| {
        let step = step.cast(len.dtype());
        len.less(0).select(step + &shape[time], step.less(len).select(len - step - 1, step))
    })?;
    let sources = n.g.broadcast(sources, &shape)?;
    Ok(vec![n.g.gather_elements(x, sources, time)?])
}

fn slice(n: &mut Node) -> Result<Vec<Value>> {
    let mut x = n.input(0)?;
    let shape = n.shape(x);
    let starts = required("starts", n.list("starts", 10, 1)?)?;
    let ends = required("ends", n.list("ends", 10, 2)?)?;
    let axes = n
        .axes(10, 3, shape.len())?
        .map_or_else(|| Axes::first(n.g, starts.len(), shape.len()), Ok)?;
    let steps = n.sizes(4, "steps")?.unwrap_or(vec![Dim::ONE; starts.len()]);
    if [ends.len(), axes.len(), steps.len()] != [starts.len(); 3] {
        invalid!("its starts, ends, axes and steps must be equally many");
    }
    let [starts, ends, steps] = [(starts, 0), (ends, i64::MAX), (steps, 1)]
        .map(|(values, default)| axes.spread(n.g, &values, default));
    for (axis, size) in shape.iter().enumerate() {
        // Going backwards from before the first element, ONNX starts at the first, and Python nowhere.
        let start = match (steps[axis].constant(), starts[axis].constant()) {
            (Some(1..), _) | (_, Some(-1..)) => starts[axis].clone(),
            _ => starts[axis].maximum(size * -1),
        };
        x = n.g.slice(x, axis, start, &ends[axis], &steps[axis])?;
    }
    Ok(vec![x])
}

fn trilu(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let upper = n.attributes.flag("upper", true)?;
    let shape = n.shape(x);
    let Some(first) = shape.len().checked_sub(2) else {
        invalid!("its input must have at least 2 axes")
    };
    let row = n.positions(&shape, first)?;
    let column = n.positions(&shape, first + 1)?;
    let k = n.scalar(1)?.map_or_else(|| n.filled(0.0, DType::I32, &[]), Ok)?;
    Ok(vec![n.g.map([x, row, column, k], |[x, row, column, k]| {
        let diagonal = (column - row).cast(k.dtype());
        (if upper { k.less_or_equal(diagonal) } else { diagonal.less_or_equal(k) }).select(x, 0)
    })?])
}

fn split(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(0, x)?;
    let size = n.shape(x).swap_remove(axis);
    let count = n.outputs;
    if n.attributes.int("num_outputs")?.is_some_and(|declared| declared != count as i64) {
        invalid!("`num_outputs` differs from its {count} outputs");
    }
    let sizes =
        n.list("split", 13, 1)?.filter(|sizes| !sizes.is_empty()).unwrap_or_else(|| {
            match n.opset {
                ..18 => vec![size.floor_div(count); count],
                _ => {
                    let part = size.ceil_div(count);
                    let last = &size - &part * (count - 1);
                    std::iter::repeat_n(part, count - 1).chain([last]).collect()
                }
            }
        });
    if sizes.len() != count {
        invalid!("it has {} sizes for {count} outputs", sizes.len());
    }
    Ok(n.g.split(x, axis, &sizes)?)
}
