//! Conversions between floats and scaled integers, and products of those integers.

use streamloom_graph::{DType, Dim, Reduction, Value};

use super::table::{Table, operator};
use crate::node::{Node, axis};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("DequantizeLinear", dequantize).own_types(),
    operator("DynamicQuantizeLinear", dynamic_quantize),
    operator("MatMulInteger", |n| Ok(vec![integer_product(n, [0, 2], [1, 3])?])),
    operator("QLinearMatMul", quantized_product),
    operator("QuantizeLinear", quantize).own_types(),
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
                let blocks = shape[along].ceil_div(block);
                n.g.require_equal(&sizes[along], &blocks, "there must be a scale for each block")?;
                let positions = n.g.iota(&shape[along])?;
                let blocks = n.g.map([positions], |[at]| at / i64::from(block))?;
                let parameter = n.g.gather(parameter, blocks, along)?;
                Ok(n.g.broadcast(parameter, &shape)?)
            }
            _ => {
                invalid!("a scale of rank {} does not suit a `block_size` of {block}", sizes.len())
            }
        }
    };
    let scale = spread(scale)?;
    let zero = zero.map(spread).transpose()?;
    let zero = zero.map_or_else(|| n.filled(0.0, quantized, &[]), Ok)?;
    if !quantized.is_integer() || n.g.dtype(zero) != quantized {
        invalid!(
            "it has {quantized} values and a zero point of {}, not one integer type",
            n.g.dtype(zero)
        );
    }
    Ok([scale, zero])
}

/// Rounds `steps`, adds `zero`, and saturates to its type.
fn settle(n: &mut Node, steps: Value, zero: Value) -> Result<Value> {
    Ok(n.g.map([steps, zero], |[steps, zero]| {
        (steps.round() + zero.cast(steps.dtype())).cast(zero.dtype())
    })?)
}

fn quantize(n: &mut Node) -> Result<Vec<Value>> {
    // This concerns only 8-bit floats.
    n.attributes.ignore("saturate");
    let x = n.input(0)?;
    let of_zero = n.optional(2).map(|zero| n.g.dtype(zero));
    let to = n.attributes.dtype("output_dtype")?.or(of_zero).unwrap_or(DType::U8);
    let [scale, zero] = parameters(n, x, to)?;
    let precision = match n.attributes.dtype("precision")? {
        Some(given) if given.is_float() => given,
        Some(given) => unsupported!("dividing with the precision of {given} is not supported"),
        None if n.opset >= 23 && n.g.dtype(scale).is_half() => n.g.dtype(scale),
        None => DType::F32,
    };
    let steps = n.g.map([x, scale], |[x, scale]| {
        (x.cast(precision) / scale.cast(precision)).cast(DType::F32)
    })?;
    Ok(vec![settle(n, steps, zero)?])
}

fn dequantize(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let [scale, zero] = parameters(n, x, n.g.dtype(x))?;
    let to = n.attributes.dtype("output_dtype")?.unwrap_or(n.g.dtype(scale));
    Ok(vec![n.g.map([x, scale, zero], |[x, scale, zero]| {
        let steps = x.cast(DType::I32) - zero.cast(DType::I32);
        (steps.cast(DType::F32) * scale.cast(DType::F32)).cast(to)
    })?])
}

fn dynamic_quantize(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axes: Vec<usize> = (0..n.shape(x).len()).collect();
    let [low, high] = [Reduction::Min, Reduction::Max]
        .map(|extreme| n.g.reduce(x, extreme, &axes).and_then(|it| n.g.reshape(it, [0; 0])));
    let low = n.g.map([low?], |[low]| low.min(0))?;
    let scale = n.g.map([low, high?], |[low, high]| {
        let range = high.max(0) - low;
        range.greater(0).select(range / 255.0, 1)
    })?;
    let zero = n.g.map([low, scale], |[low, scale]| (-low / scale).round().cast(DType::U8))?;
    let steps = n.g.map([x, scale], |[x, scale]| x / scale)?;
    Ok(vec![settle(n, steps, zero)?, scale, zero])
}

/// A scale or zero point of a factor. A vector has one for each row of the left factor, and for each
/// column of the right one.
fn of_factor(n: &mut Node, parameter: Value, is_left: bool) -> Result<Value> {
    Ok(match &n.shape(parameter)[..] {
        sizes if Dim::product(sizes) == 1 => n.g.reshape(parameter, [0; 0])?,
        [rows] if is_left => n.g.reshape(parameter, [rows, &Dim::ONE])?,
        _ => parameter,
    })
}

/// The int32 product of two factors, each given by its position and that of its zero point.
fn integer_product(n: &mut Node, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let mut centred = |[position, zero]: [usize; 2], is_left| -> Result<Value> {
        let x = n.input(position)?;
        if !n.g.dtype(x).is_integer() {
            invalid!("its factors must be integers, not {}", n.g.dtype(x));
        }
        let Some(zero) = n.optional(zero) else { return Ok(n.g.cast(x, DType::I32)?) };
        let zero = of_factor(n, zero, is_left)?;
        let zero = n.g.broadcast(zero, &n.shape(x))?;
        Ok(n.g.map([x, zero], |[x, zero]| x.cast(DType::I32) - zero.cast(DType::I32))?)
    };
    let a = centred(left, true)?;
    let b = centred(right, false)?;
    Ok(n.g.matmul(a, b)?)
}

fn quantized_product(n: &mut Node) -> Result<Vec<Value>> {
    let product = integer_product(n, [0, 2], [3, 5])?;
    let [left, right, scale, zero] = [1, 4, 6, 7].map(|position| -> Result<Value> {
        let parameter = of_factor(n, n.input(position)?, position == 1)?;
        Ok(n.g.broadcast(parameter, &n.shape(product))?)
    });
    let steps = n.g.map([product, left?, right?, scale?], |[product, left, right, scale]| {
        product.cast(DType::F32) * (left * right / scale)
    })?;
    Ok(vec![settle(n, steps, zero?)?])
}
