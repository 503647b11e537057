//! Operators from scaled integers to scaled integers. Each dequantises, computes in float32 and
//! quantises, all of which fuses.

use streamloom_graph::{DType, Scalar, Value};

use crate::attributes::required;
use crate::node::{Node, axis};
use crate::operators::math::sigmoid;
use crate::operators::normalization::softmax_along;
use crate::operators::scaled::{Scaled, check_zero, dequantized, settled};
use crate::operators::table::{Table, operator};
use crate::operators::{pooling, quantization};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("DequantizeLinear", quantization::dequantize).own_types().inputs(3),
    operator("QLinearAdd", |n| binary(n, |[a, b]| a + b)).inputs(8),
    operator("QLinearAveragePool", |n| in_either_layout(n, average_pool)).inputs(5),
    operator("QLinearConcat", concat),
    operator("QLinearGlobalAveragePool", |n| in_either_layout(n, global_average_pool)).inputs(5),
    operator("QLinearLeakyRelu", leaky_relu).inputs(5),
    operator("QLinearMul", |n| binary(n, |[a, b]| a * b)).inputs(8),
    operator("QLinearReduceMean", mean).inputs(5),
    operator("QLinearSigmoid", |n| unary(n, |n, x| Ok(n.g.map([x], |[x]| sigmoid(x))?))).inputs(5),
    operator("QLinearSoftmax", softmax).inputs(5),
    operator("QLinearWhere", choice).inputs(9),
    operator("QuantizeLinear", |n| quantization::quantize(n, false)).own_types().inputs(3),
];

/// The input at `position` as float32. Its scale and its zero point follow it.
fn floats(n: &mut Node, position: usize) -> Result<Value> {
    let Scaled { values, scale, zero } = n.scaled([position, position + 1, position + 2])?;
    let scale = n.g.reshape(scale, [0; 0])?;
    let zero = n.g.reshape(zero, [0; 0])?;
    dequantized(n.g, Scaled { values, scale, zero }, DType::F32)
}

/// `y` in the type of the input `like`, by the scale at the position `scale` and the zero point after it.
fn requantized(n: &mut Node, y: Value, like: usize, scale: usize) -> Result<Vec<Value>> {
    let dtype = n.g.dtype(n.input(like)?);
    let zero = n.scalar(scale + 1)?.map_or_else(|| n.filled(0.0, dtype, &[]), Ok)?;
    check_zero(n.g, dtype, zero)?;
    let scale = n.required_scalar(scale)?;
    let steps = n.g.map([y, scale], |[y, scale]| y / scale)?;
    Ok(vec![settled(n.g, steps, zero)?])
}

fn unary(
    n: &mut Node,
    function: impl FnOnce(&mut Node, Value) -> Result<Value>,
) -> Result<Vec<Value>> {
    let x = floats(n, 0)?;
    let y = function(n, x)?;
    requantized(n, y, 0, 3)
}

fn binary(n: &mut Node, join: for<'s> fn([Scalar<'s>; 2]) -> Scalar<'s>) -> Result<Vec<Value>> {
    let operands = [floats(n, 0)?, floats(n, 3)?];
    let y = n.g.map(operands, join)?;
    requantized(n, y, 0, 6)
}

fn leaky_relu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = n.attributes.float("alpha")?.unwrap_or(0.01);
    unary(n, |n, x| Ok(n.g.map([x], |[x]| x.less(0).select(x * alpha, x))?))
}

fn softmax(n: &mut Node) -> Result<Vec<Value>> {
    let opset = required("opset", n.attributes.int("opset")?)?;
    unary(n, |n, x| {
        // As in Softmax, before opset 13 a row is every axis from `axis` on.
        let first = n.axis(-1, x)?;
        let end = if opset < 13 { n.shape(x).len() } else { first + 1 };
        softmax_along(n.g, x, &Vec::from_iter(first..end))
    })
}

fn choice(n: &mut Node) -> Result<Vec<Value>> {
    let operands = [n.input(0)?, floats(n, 1)?, floats(n, 4)?];
    let y = n.g.map(operands, |[condition, a, b]| condition.select(a, b))?;
    requantized(n, y, 1, 7)
}

/// Its inputs are the output's scale and zero point, and then three for each part.
fn concat(n: &mut Node) -> Result<Vec<Value>> {
    let along = required("axis", n.attributes.int("axis")?)?;
    let along = axis(along, n.shape(n.input(2)?).len())?;
    let mut parts = Vec::new();
    for position in (2..n.inputs.len()).step_by(3) {
        let part = floats(n, position)?;
        parts.extend(requantized(n, part, position, 0)?);
    }
    Ok(vec![n.g.concat(&parts, along)?])
}

fn mean(n: &mut Node) -> Result<Vec<Value>> {
    let keeps_axes = n.attributes.flag("keepdims", true)?;
    let listed = n.attributes.ints("axes")?.unwrap_or_default();
    unary(n, |n, x| {
        let rank = n.shape(x).len();
        let axes: Vec<usize> = match listed.is_empty() {
            true => (0..rank).collect(),
            false => listed.iter().map(|it| axis(*it, rank)).collect::<Result<_>>()?,
        };
        let y = n.g.mean(x, &axes)?;
        let sizes = n.shape(y).into_iter().enumerate();
        let kept = sizes.filter(|(axis, _)| keeps_axes || !axes.contains(axis));
        Ok(n.g.reshape(y, kept.map(|(_, size)| size))?)
    })
}

fn average_pool(n: &mut Node) -> Result<Vec<Value>> {
    unary(n, pooling::window_means)
}

fn global_average_pool(n: &mut Node) -> Result<Vec<Value>> {
    unary(n, |n, x| Ok(n.g.mean(x, &Vec::from_iter(2..n.shape(x).len()))?))
}

/// Runs `import`, which takes and gives `[batch, channels, spatial..]`, also if `channels_last` is set.
pub(super) fn in_either_layout(
    n: &mut Node,
    import: fn(&mut Node) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    if !n.attributes.flag("channels_last", false)? {
        return import(n);
    }
    let x = n.input(0)?;
    let rank = n.shape(x).len();
    if rank < 3 {
        invalid!("its input must have at least 3 axes");
    }
    let channels_first: Vec<usize> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    let channels_last: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
    n.inputs[0] = Some(n.g.transpose(x, &channels_first)?);
    import(n)?.into_iter().map(|y| Ok(n.g.transpose(y, &channels_last)?)).collect()
}
