//! Products and convolutions, with the transposes and activations that were fused with them.

use streamloom_graph::Value;

use crate::item::Item;
use crate::node::Node;
use crate::operators::convolution::{biased, convolve};
use crate::operators::linear::gemm;
use crate::operators::table::{Table, operator};
use crate::operators::{apply, standard};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    operator("FusedConv", fused_conv).inputs(4),
    operator("FusedGemm", fused_gemm).inputs(3),
    operator("FusedMatMul", fused_matmul).inputs(2),
    operator("NhwcConv", channels_last_conv).inputs(3),
];

/// The standard's operators that may follow a product, with their attributes in the order of `activation_params`.
const ACTIVATIONS: &[(&str, &[&str])] = &[
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("HardSwish", &[]),
    ("LeakyRelu", &["alpha"]),
    ("Relu", &[]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &["alpha"]),
];

fn attributes_of(activation: &str) -> Result<&'static [&'static str]> {
    match ACTIVATIONS.iter().find(|(name, _)| *name == activation) {
        Some((_, attributes)) => Ok(attributes),
        None => unsupported!("the activation `{activation}` is not supported"),
    }
}

/// Applies the standard's operator `name` to `x`. The node becomes one of that operator, so this comes last.
fn activate(n: &mut Node, name: &str, x: Value) -> Result<Vec<Value>> {
    let Some(operator) = standard().find(|operator| operator.name == name) else {
        unsupported!("the activation `{name}` is not supported")
    };
    n.inputs = vec![Some(x)];
    Ok(apply(operator, n)?.iter().filter_map(Item::tensor).collect())
}

fn fused_conv(n: &mut Node) -> Result<Vec<Value>> {
    let y = convolve(n, n.input(0)?, n.input(1)?)?;
    let mut y = biased(n, 2, y)?;
    if let Some(addend) = n.optional(3) {
        let addend = n.g.broadcast(addend, &n.shape(y))?;
        y = n.g.map([y, addend], |[y, addend]| y + addend)?;
    }
    let parameters = n.attributes.floats("activation_params")?.unwrap_or_default();
    let Some(name) = n.attributes.string("activation")? else { return Ok(vec![y]) };
    if name == "Clip" {
        let [least, most] = parameters[..] else { invalid!("Clip needs 2 `activation_params`") };
        return Ok(vec![n.g.map([y], |[y]| y.max(f64::from(least)).min(f64::from(most)))?]);
    }
    let attributes = attributes_of(&name)?;
    if parameters.len() < attributes.len() {
        invalid!("{name} needs {} `activation_params`", attributes.len());
    }
    for (attribute, value) in attributes.iter().zip(parameters) {
        n.attributes.add_float(attribute, value);
    }
    activate(n, &name, y)
}

fn fused_gemm(n: &mut Node) -> Result<Vec<Value>> {
    let y = gemm(n)?;
    let Some(name) = n.attributes.string("activation")? else { return Ok(y) };
    for attribute in attributes_of(&name)? {
        if let Some(value) = n.attributes.float(&format!("activation_{attribute}"))? {
            n.attributes.add_float(attribute, value as f32);
        }
    }
    activate(n, &name, y[0])
}

fn fused_matmul(n: &mut Node) -> Result<Vec<Value>> {
    let a = factor(n, 0, "A")?;
    let b = factor(n, 1, "B")?;
    let alpha = n.attributes.float("alpha")?.unwrap_or(1.0);
    let product = n.g.matmul(a, b)?;
    Ok(vec![n.g.map([product], |[x]| if alpha == 1.0 { x } else { x * alpha })?])
}

/// Input `position`, transposed as the attributes that end in `letter` say. A vector stays as it is.
fn factor(n: &mut Node, position: usize, letter: &str) -> Result<Value> {
    let x = n.input(position)?;
    let rank = n.shape(x).len();
    let mut order: Vec<usize> = (0..rank).collect();
    // The rows are then the first axis, before the batch.
    if n.attributes.flag(&format!("transBatch{letter}"), false)? {
        if rank < 3 {
            invalid!("`transBatch{letter}` needs at least 3 axes, not {rank}");
        }
        order[..rank - 1].rotate_left(1);
    }
    if n.attributes.flag(&format!("trans{letter}"), false)? && rank > 1 {
        order.swap(rank - 2, rank - 1);
    }
    Ok(n.g.transpose(x, &order)?)
}

/// The channels are the last axis of the input, of the weights and of the output.
fn channels_last_conv(n: &mut Node) -> Result<Vec<Value>> {
    let rank = n.shape(n.input(0)?).len();
    if rank < 3 {
        invalid!("its input must have at least 3 axes, not {rank}");
    }
    let mut to_first: Vec<usize> = (0..rank).collect();
    let mut to_last = to_first.clone();
    to_first[1..].rotate_right(1);
    to_last[1..].rotate_left(1);
    let x = n.g.transpose(n.input(0)?, &to_first)?;
    let weights = n.g.transpose(n.input(1)?, &to_first)?;
    let y = convolve(n, x, weights)?;
    let y = biased(n, 2, y)?;
    Ok(vec![n.g.transpose(y, &to_last)?])
}
