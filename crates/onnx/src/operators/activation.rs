//! Activation functions.

use streamloom_graph::{Dim, Value};

use super::math::{self, as_real, exp_m1, sigmoid, softplus};
use super::table::{Table, operator};
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("Celu", celu),
    operator("Elu", elu),
    operator("Gelu", gelu),
    operator("HardSigmoid", hard_sigmoid),
    operator("HardSwish", |n| n.map(|[x]| x * (x / 6.0 + 0.5).min(1.0).max(0.0))),
    operator("LeakyRelu", leaky_relu),
    operator("Mish", |n| n.map(|[x]| x * softplus(x).tanh())),
    operator("PRelu", prelu),
    operator("Relu", |n| n.map(|[x]| x.max(0))),
    operator("Selu", selu).since(6),
    operator("Shrink", shrink),
    operator("Sigmoid", |n| n.map(|[x]| sigmoid(x))),
    operator("Softplus", |n| n.map(|[x]| softplus(x))),
    operator("Softsign", |n| n.map(|[x]| x / (x.abs() + 1.0))),
    operator("Swish", swish),
    operator("ThresholdedRelu", thresholded_relu),
];

fn alpha(n: &mut Node, default: f64) -> Result<f64> {
    Ok(n.attributes.float("alpha")?.unwrap_or(default))
}

fn celu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 1.0)?;
    n.map(|[x]| {
        let growth = if alpha > 0.0 { exp_m1(x / alpha) } else { (x / alpha).exp() - 1.0 };
        x.less(0.0).select(growth * alpha, x)
    })
}

fn elu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 1.0)?;
    n.map(|[x]| x.less(0.0).select(exp_m1(x) * alpha, x))
}

fn gelu(n: &mut Node) -> Result<Vec<Value>> {
    match n.attributes.string("approximate")?.as_deref() {
        None | Some("none") => n.map(|[x]| math::gelu(x)),
        Some("tanh") => n.map(|[x]| math::gelu_by_tanh(x)),
        Some(other) => invalid!("there is no approximation `{other}`"),
    }
}

fn hard_sigmoid(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 0.2)?;
    let beta = n.attributes.float("beta")?.unwrap_or(0.5);
    n.map(|[x]| (x * alpha + beta).min(1.0).max(0.0))
}

fn leaky_relu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 0.01)?;
    n.map(|[x]| x.less(0.0).select(x * alpha, x))
}

fn prelu(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let slope = n.input(1)?;
    let mut shape = n.shape(slope);
    // Before opset 7, a vector has one slope for each channel.
    if n.opset < 7 && shape.len() == 1 {
        shape.resize(n.shape(x).len().max(2) - 1, Dim::ONE);
    }
    let slope = n.g.reshape(slope, shape)?;
    Ok(vec![n.g.map([x, slope], |[x, slope]| x.less(0).select(x * slope, x))?])
}

fn selu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 1.673_263_2_f32.into())?;
    let gamma = n.attributes.float("gamma")?.unwrap_or(1.050_701_f32.into());
    n.map(|[x]| x.less(0.0).select(exp_m1(x) * alpha, x) * gamma)
}

fn shrink(n: &mut Node) -> Result<Vec<Value>> {
    let bias = n.attributes.float("bias")?.unwrap_or(0.0);
    let lambda = n.attributes.float("lambd")?.unwrap_or(0.5);
    n.map(|[x]| {
        as_real(x, |x| x.less(-lambda).select(x + bias, x.greater(lambda).select(x - bias, 0)))
    })
}

fn swish(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 1.0)?;
    n.map(|[x]| x * sigmoid(x * alpha))
}

fn thresholded_relu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = alpha(n, 1.0)?;
    n.map(|[x]| x.greater(alpha).select(x, 0))
}
