//! Conversions between floats and scaled integers or 8-bit floats, and products of those.

use streamloom_graph::{DType, Dim, Value};

use super::scaled::{self, Scaled, centred, dequantized, over_blocks, saturated, settled};
use super::table::{Table, operator};
use crate::node::{Node, axis};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("DequantizeLinear", dequantize).own_types(),
    operator("DynamicQuantizeLinear", dynamic_quantize),
    operator("MatMulInteger", |n| Ok(vec![product(n, [0, 2], [1, 3])?])),
    operator("QLinearMatMul", quantized_product),
    operator("QuantizeLinear", |n| quantize(n, n.opset >= 23)).own_types(),
];

/// The scale and the zero point, which are inputs 1 and 2, shaped to broadcast against `x`.
fn parameters(n: &mut Node, x: Value, quantized: DType) -> Result<[Value; 2]> {
    let shape = n.shape(x);
    let along = n.attributes.int("axis")?.unwrap_or(1);
    let Ok(block) = i32::try_from(n.attributes.int("block_size")?.unwrap_or(0)) else {
        invalid!("its `block_size` is out of range")
    };
    let scale = n.input(1)?;
    let zero = n.optional(2);
    let mut spread = |parameter: Value| -> Result<Value> {
        let sizes = n.shape(parameter);
        if Dim::product(&sizes) == 1 {
            return Ok(n.g.reshape(parameter, [0; 0])?);
        }
        let along = axis(along, shape.len())?;
        match block {
            0 if sizes.len() == 1 => n.along(parameter, &shape, along),
            1.. if sizes.len() == shape.len() => {
                over_blocks(n.g, parameter, &shape, along, block.cast_unsigned())
            }
            _ => {
                invalid!("a scale of rank {} does not suit a `block_size` of {block}", sizes.len())
            }
        }
    };
    let scale = spread(scale)?;
    let zero = zero.map(spread).transpose()?;
    let zero = zero.map_or_else(|| n.filled(0.0, quantized, &[]), Ok)?;
    scaled::check_zero(n.g, quantized, zero)?;
    Ok([scale, zero])
}

/// `divides_as_scale` says whether a 16-bit scale sets the precision, where no attribute does.
pub(super) fn quantize(n: &mut Node, divides_as_scale: bool) -> Result<Vec<Value>> {
    let saturates = n.attributes.flag("saturate", true)?;
    let x = n.input(0)?;
    let of_zero = n.optional(2).map(|zero| n.g.dtype(zero));
    let to = n.attributes.dtype("output_dtype")?.or(of_zero).unwrap_or(DType::U8);
    let [scale, zero] = parameters(n, x, to)?;
    let precision = match n.attributes.dtype("precision")? {
        Some(given) if given.is_float() => given,
        Some(given) => unsupported!("dividing with the precision of {given} is not supported"),
        None if divides_as_scale && n.g.dtype(scale).is_half() => n.g.dtype(scale),
        None => DType::F32,
    };
    let steps = n.g.map([x, scale], |[x, scale]| {
        (x.cast(precision) / scale.cast(precision)).cast(DType::F32)
    })?;
    if !to.is_float8() {
        return Ok(vec![settled(n.g, steps, zero)?]);
    }
    Ok(vec![n.g.map([steps, zero], |[steps, zero]| {
        let shifted = steps + zero.cast(DType::F32);
        if saturates { saturated(shifted, to) } else { shifted.cast(to) }
    })?])
}

pub(super) fn dequantize(n: &mut Node) -> Result<Vec<Value>> {
    let values = n.input(0)?;
    let [scale, zero] = parameters(n, values, n.g.dtype(values))?;
    let to = n.attributes.dtype("output_dtype")?.unwrap_or(n.g.dtype(scale));
    Ok(vec![dequantized(n.g, Scaled { values, scale, zero }, to)?])
}

fn dynamic_quantize(n: &mut Node) -> Result<Vec<Value>> {
    let Scaled { values, scale, zero } = scaled::fitted_to_bytes(n.g, n.input(0)?, 0)?;
    Ok(vec![values, scale, zero])
}

/// A scale or zero point of a factor. A vector has one for each row of the left factor, and for each
/// column of the right one.
fn of_factor(n: &mut Node, parameter: Value, is_left: bool) -> Result<Value> {
    let parameter = scaled::scalar_if_single(n.g, parameter)?;
    Ok(match &n.shape(parameter)[..] {
        [rows] if is_left => n.g.reshape(parameter, [rows, &Dim::ONE])?,
        _ => parameter,
    })
}

/// The int32 product of two factors, each given by its position and that of its zero point.
fn product(n: &mut Node, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let mut factor = |[position, zero]: [usize; 2], is_left| -> Result<Value> {
        let zero = n.optional(zero).map(|zero| of_factor(n, zero, is_left)).transpose()?;
        centred(n.g, n.input(position)?, zero)
    };
    let a = factor(left, true)?;
    let b = factor(right, false)?;
    Ok(n.g.matmul(a, b)?)
}

fn quantized_product(n: &mut Node) -> Result<Vec<Value>> {
    if let Some(dtype) =
        n.inputs.iter().flatten().map(|it| n.g.dtype(*it)).find(|it| it.is_float8())
    {
        unsupported!("a quantised product of {dtype} is not supported");
    }
    let product = product(n, [0, 2], [3, 5])?;
    let [left, right, scale, zero] = [1, 4, 6, 7].map(|position| -> Result<Value> {
        let parameter = of_factor(n, n.input(position)?, position == 1)?;
        Ok(n.g.broadcast(parameter, &n.shape(product))?)
    });
    let steps = n.g.map([product, left?, right?, scale?], |[product, left, right, scale]| {
        product.cast(DType::F32) * (left * right / scale)
    })?;
    Ok(vec![settled(n.g, steps, zero?)?])
}
