//! Operators that make tensors or change their shape.

use streamloom_graph::{DType, Dim, Tensor, Value};

use super::Table;
use crate::attributes::required;
use crate::node::{Node, axis, distinct_axes};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("Expand", expand),
    ("Flatten", flatten),
    ("Range", range),
    ("Reshape", reshape),
    ("Shape", shape),
    ("Size", size),
    ("Squeeze", squeeze),
    ("Tile", tile),
    ("Transpose", transpose),
    ("Unsqueeze", unsqueeze),
];

/// A required input that decides a shape.
fn sizes(n: &Node, position: usize, what: &str) -> Result<Vec<Dim>> {
    n.input(position)?;
    Ok(n.sizes(position, what)?.unwrap_or_default())
}

fn constant(n: &mut Node) -> Result<Vec<Value>> {
    let tensor = if let Some(tensor) = n.attributes.tensor("value")? {
        return Ok(vec![n.constant(&tensor)?]);
    } else if let Some(value) = n.attributes.float("value_float")? {
        Tensor::scalar(value as f32)
    } else if let Some(value) = n.attributes.int("value_int")? {
        Tensor::scalar(value)
    } else if let Some(values) = n.attributes.floats("value_floats")? {
        Tensor::new([values.len()], values)?
    } else if let Some(values) = n.attributes.ints("value_ints")? {
        Tensor::new([values.len()], values)?
    } else {
        unsupported!("only dense, numeric constants are supported")
    };
    Ok(vec![n.g.constant(tensor)?])
}

fn constant_of_shape(n: &mut Node) -> Result<Vec<Value>> {
    let shape = sizes(n, 0, "sizes")?;
    let Some(tensor) = n.attributes.tensor("value")? else {
        return Ok(vec![n.filled(0.0, DType::F32, &shape)?]);
    };
    let value = n.constant(&tensor)?;
    let value = n.g.reshape(value, [0; 0])?;
    Ok(vec![n.g.broadcast(value, &shape)?])
}

fn expand(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.g.broadcast_shape(&[n.shape(x), sizes(n, 1, "sizes")?])?;
    Ok(vec![n.g.broadcast(x, &shape)?])
}

fn flatten(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let at = match n.attributes.int("axis")?.unwrap_or(1) {
        end if end == shape.len() as i64 => shape.len(),
        other => axis(other, shape.len())?,
    };
    Ok(vec![n.g.reshape(x, [&shape[..at], &shape[at..]].map(Dim::product))?])
}

fn range(n: &mut Node) -> Result<Vec<Value>> {
    let [start, limit, delta] = [n.input(0)?, n.input(1)?, n.input(2)?];
    let ints = [start, limit, delta].map(|value| n.g.known_ints(value));
    let floats = [start, limit, delta].map(|value| n.g.known_floats(value));
    let len = match (ints.each_ref().map(Option::as_deref), floats.each_ref().map(Option::as_deref))
    {
        (_, [_, _, Some([0.0])]) => invalid!("its step is 0"),
        ([Some([start]), Some([limit]), Some([delta])], _) => (limit - start).ceil_div(delta),
        (_, [Some([start]), Some([limit]), Some([delta])]) => {
            Dim::from(((limit - start) / delta).ceil() as i64)
        }
        _ => unsupported!(
            "its bounds must be scalars that follow from constants and shapes, not from the values of a tensor"
        ),
    };
    let steps = n.g.iota(len.maximum(0))?;
    let [start, delta] = [n.g.reshape(start, [0; 0])?, n.g.reshape(delta, [0; 0])?];
    Ok(vec![n.g.map([steps, start, delta], |[step, start, delta]| {
        step.cast(start.dtype()) * delta + start
    })?])
}

fn reshape(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let (from, mut shape) = (n.shape(x), sizes(n, 1, "sizes")?);
    if !n.attributes.flag("allowzero", false)? {
        for (size, old) in shape.iter_mut().zip(&from) {
            if *size == 0 {
                *size = old.clone();
            } else if size.constant().is_none() && size != old {
                // Were it 0 in some run, it would mean `old` there.
                n.g.require_at_most(
                    &old.minimum(1),
                    size,
                    "a computed size of a reshape cannot be 0",
                )?;
            }
        }
    }
    if let Some(unknown) = shape.iter().position(|size| *size == -1) {
        shape[unknown] = Dim::ONE;
        if shape.iter().any(|size| size.constant().is_some_and(|size| size <= 0)) {
            invalid!("the size -1 cannot be worked out beside another that is not positive");
        }
        shape[unknown] = Dim::product(&from).floor_div(Dim::product(&shape));
    }
    Ok(vec![n.g.reshape(x, shape)?])
}

fn shape(n: &mut Node) -> Result<Vec<Value>> {
    let shape = n.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let (start, end) = (
        n.attributes.int("start")?.map_or(0, place),
        n.attributes.int("end")?.map_or(shape.len(), place),
    );
    Ok(vec![n.g.dims(&shape[start..end.max(start)])?])
}

fn size(n: &mut Node) -> Result<Vec<Value>> {
    let count = n.g.dims(&[Dim::product(&n.shape(n.input(0)?))])?;
    Ok(vec![n.g.reshape(count, [0; 0])?])
}

fn squeeze(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let shape = n.shape(x);
    let axes = n.axes(13, 1, shape.len())?.filter(|axes| !axes.is_empty());
    let mut kept = Vec::new();
    for (axis, size) in shape.iter().enumerate() {
        if axes.as_ref().map_or(*size == 1, |axes| axes.contains(&axis)) {
            n.g.require_equal(size, &Dim::ONE, "a squeezed axis must have size 1")?;
        } else {
            if axes.is_none() {
                let purpose = "squeezing with no axes cannot remove one whose size varies, so that cannot be 1";
                n.g.require_equal(&size.is_equal(1), &Dim::ZERO, purpose)?;
            }
            kept.push(size);
        }
    }
    Ok(vec![n.g.reshape(x, kept)?])
}

fn unsqueeze(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let (mut shape, axes) = (n.shape(x), required("axes", n.list("axes", 13, 1)?)?);
    if axes.len() > streamloom_graph::MAX_RANK {
        unsupported!("it adds {} axes", axes.len());
    }
    let mut axes = distinct_axes(&axes, shape.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, Dim::ONE));
    Ok(vec![n.g.reshape(x, shape)?])
}

fn tile(n: &mut Node) -> Result<Vec<Value>> {
    let (mut x, repeats) = (n.input(0)?, sizes(n, 1, "repeats")?);
    let mut shape = n.shape(x);
    if repeats.len() != shape.len() {
        invalid!("it has {} repeats for {} axes", repeats.len(), shape.len());
    }
    let pairs = |first: &dyn Fn(&Dim) -> Dim| -> Vec<Dim> {
        repeats
            .iter()
            .zip(&shape)
            .flat_map(|(repeat, size)| {
                (*repeat != 1).then(|| first(repeat)).into_iter().chain([size.clone()])
            })
            .collect()
    };
    x = n.g.reshape(x, pairs(&|_| Dim::ONE))?;
    x = n.g.broadcast(x, &pairs(&Dim::clone))?;
    shape.iter_mut().zip(&repeats).for_each(|(size, repeat)| *size = &*size * repeat);
    Ok(vec![n.g.reshape(x, shape)?])
}

fn transpose(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let rank = n.shape(x).len();
    let order = match n.attributes.ints("perm")? {
        Some(order) => order.into_iter().map(|it| axis(it, rank)).collect::<Result<Vec<_>>>()?,
        None => (0..rank).rev().collect(),
    };
    Ok(vec![n.g.transpose(x, &order)?])
}
