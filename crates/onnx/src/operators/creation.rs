//! Operators that make tensors from attributes and sizes.

use streamloom_graph::{DType, Dim, Tensor, Value};

use super::table::{Table, operator};
use crate::node::{Node, axis};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("Constant", constant),
    operator("ConstantOfShape", constant_of_shape),
    operator("EyeLike", eye_like).own_types(),
    operator("OneHot", one_hot).own_types(),
    operator("Range", range),
];

fn constant(n: &mut Node) -> Result<Vec<Value>> {
    let tensor = if let Some(tensor) = n.attributes.tensor("value")? {
        return Ok(vec![n.constant(&tensor)?]);
    } else if let Some(sparse) = n.attributes.sparse_tensor("sparse_value")? {
        return Ok(vec![n.context.reader.read_sparse(&sparse)?.into_constant(n.g)?]);
    } else if let Some(value) = n.attributes.float("value_float")? {
        Tensor::scalar(value as f32)
    } else if let Some(value) = n.attributes.int("value_int")? {
        Tensor::scalar(value)
    } else if let Some(values) = n.attributes.floats("value_floats")? {
        Tensor::new([values.len()], values)?
    } else if let Some(values) = n.attributes.ints("value_ints")? {
        Tensor::new([values.len()], values)?
    } else if n.attributes.string("value_string")?.is_some()
        || n.attributes.strings("value_strings")?.is_some()
    {
        unsupported!("the element type string is not supported")
    } else {
        invalid!("it has no value")
    };
    Ok(vec![n.g.constant(tensor)?])
}

fn constant_of_shape(n: &mut Node) -> Result<Vec<Value>> {
    let shape = n.required_sizes(0, "sizes")?;
    let Some(tensor) = n.attributes.tensor("value")? else {
        return Ok(vec![n.filled(0.0, DType::F32, &shape)?]);
    };
    let value = n.constant(&tensor)?;
    let value = n.g.reshape(value, [0; 0])?;
    Ok(vec![n.g.broadcast(value, &shape)?])
}

fn eye_like(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let dtype = n.attributes.dtype("dtype")?.unwrap_or(n.g.dtype(x));
    if shape.len() != 2 {
        invalid!("its input must be a matrix");
    }
    let k = n.attributes.int("k")?.unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into());
    let positions = [n.positions(&shape, 0)?, n.positions(&shape, 1)?];
    Ok(vec![n.g.map(positions, |[row, column]| (column - row).equal(k).cast(dtype))?])
}

fn one_hot(n: &mut Node) -> Result<Vec<Value>> {
    let indices = n.g.cast(n.input(0)?, DType::I64)?;
    let depth = n.g.cast(n.input(1)?, DType::I64)?;
    let depth = n.g.read_size(depth)?;
    let mut shape = n.shape(indices);
    let along = axis(n.attributes.int("axis")?.unwrap_or(-1), shape.len() + 1)?;
    shape.insert(along, Dim::ONE);
    let indices = n.g.reshape(indices, &shape)?;
    shape[along] = depth.clone();
    let classes = n.positions(&shape, along)?;
    let values = n.along(n.input(2)?, &[2.into()], 0)?;
    let [off, on] = [0, 1].map(|at| n.narrow(values, 0, &at.into(), &Dim::ONE, 1));
    let counts_from_end = n.opset >= 11;
    Ok(vec![n.g.map([indices, classes, on?, off?], |[index, class, on, off]| {
        let index =
            if counts_from_end { index.less(0).select(index + &depth, index) } else { index };
        index.equal(class.cast(DType::I64)).select(on, off)
    })?])
}

fn range(n: &mut Node) -> Result<Vec<Value>> {
    if let Some(stash) = n.attributes.dtype("stash_type")?.filter(|it| *it != DType::F32) {
        unsupported!("the `stash_type` {stash} is not supported");
    }
    let [start, limit, delta] = [0, 1, 2].map(|position| n.required_scalar(position));
    let bounds @ [start, _, delta] = [start?, limit?, delta?];
    let len = match n.g.dtype(start).is_float() {
        true => float_count(n, bounds)?,
        false => {
            let [start, limit, delta] =
                bounds.map(|value| n.g.read_ints(value).map(|mut it| it.swap_remove(0)));
            let delta = delta?;
            n.g.require_equal(&delta.is_equal(0), &Dim::ZERO, "the step of a range cannot be 0")?;
            (limit? - start?).ceil_div(delta)
        }
    };
    let steps = n.g.iota(len.maximum(0))?;
    Ok(vec![n.g.map([steps, start, delta], |[step, start, delta]| {
        step.cast(start.dtype()) * delta + start
    })?])
}

/// The length of a range of floats.
fn float_count(n: &mut Node, bounds @ [start, limit, delta]: [Value; 3]) -> Result<Dim> {
    match n.g.known_floats(delta).as_deref() {
        Some([0.0]) => invalid!("the step of a range cannot be 0"),
        Some([delta])
            if let (Some(start), Some(limit)) =
                (n.g.known_floats(start), n.g.known_floats(limit)) =>
        {
            return Ok(Dim::from(((limit[0] - start[0]) / delta).ceil() as i64));
        }
        _ => {}
    }
    let len = n.g.map(bounds, |[start, limit, delta]| {
        // A device's quotient may be a last bit too high, which must not add an element.
        let last = ((limit - start) / delta).ceil() - 1.0;
        let is_inside = (last * delta).abs().less((limit - start).abs());
        is_inside.select(last + 1.0, last).max(0.0).cast(DType::I64)
    })?;
    Ok(n.g.read_size(len)?)
}
