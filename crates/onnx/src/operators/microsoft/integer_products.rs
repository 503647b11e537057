//! Products and convolutions of 8-bit integers, with the scaling around them.

use streamloom_graph::{Dim, Value};

use super::attention::after_projection;
use super::qlinear::in_either_layout;
use crate::node::Node;
use crate::operators::convolution;
use crate::operators::recurrent::{self, Weights};
use crate::operators::scaled::{self, Scaled, centred, fitted_to_bytes, rescaled, settled};
use crate::operators::table::OutputType::Like;
use crate::operators::table::{Table, operator};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("DynamicQuantizeLSTM", |n| recurrent::lstm(n, Weights::Quantized)).inputs(12),
    operator("DynamicQuantizeMatMul", dynamic_product).inputs(5),
    operator("MatMulIntegerToFloat", product_as_floats).output_types(&[Like(2)]).inputs(7),
    operator("QAttention", attention).output_types(&[Like(2), Like(2)]).inputs(9),
    operator("QGemm", gemm).inputs(9),
    operator("QLinearConv", |n| in_either_layout(n, convolution::quantized)).inputs(9),
];

fn dynamic_product(n: &mut Node) -> Result<Vec<Value>> {
    let a = fitted_to_bytes(n.g, n.input(0)?, 0)?;
    let b = n.scaled([1, 2, 3])?;
    biased_product(n, a, b, 4)
}

fn product_as_floats(n: &mut Node) -> Result<Vec<Value>> {
    let a = n.scaled([0, 2, 4])?;
    let b = n.scaled([1, 3, 5])?;
    biased_product(n, a, b, 6)
}

/// `bias` is the position of an optional input.
fn biased_product(n: &mut Node, a: Scaled, b: Scaled, bias: usize) -> Result<Vec<Value>> {
    let y = scaled::product(n.g, a, b)?;
    let Some(bias) = n.optional(bias) else { return Ok(vec![y]) };
    let bias = n.g.broadcast(bias, &n.shape(y))?;
    Ok(vec![n.g.map([y, bias], |[y, bias]| y + bias)?])
}

fn attention(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.scaled([0, 3, 6])?;
    let weights = n.scaled([1, 4, 7])?;
    // The input, the weights, the bias, the mask and the past go where Attention has them.
    n.inputs = [0, 1, 2, 5, 8].map(|position| n.optional(position)).into();
    after_projection(n, |n| scaled::product(n.g, x, weights))
}

fn gemm(n: &mut Node) -> Result<Vec<Value>> {
    let a = n.scaled([0, 1, 2])?;
    let b = n.scaled([3, 4, 5])?;
    if Dim::product(&n.shape(a.scale)) != 1 || Dim::product(&n.shape(a.zero)) != 1 {
        invalid!("its first factor must have one scale and one zero point");
    }
    let mut factor = |x: Scaled, transposed| {
        if n.shape(x.values).len() != 2 {
            invalid!("its factors must be matrices");
        }
        let order = if n.attributes.flag(transposed, false)? { [1, 0] } else { [0, 1] };
        let values = n.g.transpose(x.values, &order)?;
        centred(n.g, values, Some(x.zero))
    };
    let left = factor(a, "transA")?;
    let right = factor(b, "transB")?;
    let mut sums = n.g.matmul(left, right)?;
    if let Some(c) = n.optional(6) {
        let c = n.g.broadcast(c, &n.shape(sums))?;
        sums = n.g.map([sums, c], |[sum, c]| sum + c)?;
    }
    let alpha = n.attributes.float("alpha")?.unwrap_or(1.0);
    let scale = n.g.map([a.scale, b.scale], |[a, b]| a * alpha * b)?;
    Ok(vec![match (n.scalar(7)?, n.scalar(8)?) {
        (None, None) => rescaled(n.g, sums, scale)?,
        (Some(step), Some(zero)) => {
            let scale = n.g.map([scale, step], |[scale, step]| scale / step)?;
            let steps = rescaled(n.g, sums, scale)?;
            settled(n.g, steps, zero)?
        }
        _ => invalid!("its output must have both a scale and a zero point, or neither"),
    }])
}
