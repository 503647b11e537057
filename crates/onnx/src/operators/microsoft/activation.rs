//! The forms of Gelu, and the biases that were fused with them.

use streamloom_graph::Value;

use super::operands::{width, with_any_bias, with_bias};
use crate::Result;
use crate::node::Node;
use crate::operators::math::{gelu, gelu_by_tanh, sigmoid};
use crate::operators::table::{Table, operator};

pub(super) const TABLE: Table = &[
    operator("BiasAdd", bias_add).inputs(3),
    operator("BiasGelu", bias_gelu).inputs(2),
    operator("BiasSplitGelu", bias_split_gelu).inputs(2),
    operator("FastGelu", fast_gelu).inputs(2),
    operator("Gelu", |n| n.map(|[x]| gelu(x))),
    operator("QuickGelu", quick_gelu),
];

fn bias_add(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_bias(n, n.input(0)?, 1)?;
    let skip = n.g.broadcast(n.input(2)?, &n.shape(x))?;
    Ok(vec![n.g.map([x, skip], |[x, skip]| x + skip)?])
}

fn bias_gelu(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_bias(n, n.input(0)?, 1)?;
    Ok(vec![n.g.map([x], |[x]| gelu(x))?])
}

/// The second half of each row gates the first.
fn bias_split_gelu(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_bias(n, n.input(0)?, 1)?;
    let width = width(n, x)?;
    let half = width.floor_div(2);
    n.g.require_equal(&width, &(&half * 2), "the last axis must divide into halves")?;
    let halves = n.g.split(x, n.shape(x).len() - 1, &[half.clone(), half])?;
    Ok(vec![n.g.map([halves[0], halves[1]], |[x, gate]| x * gelu(gate))?])
}

fn fast_gelu(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_any_bias(n, n.input(0)?, 1)?;
    Ok(vec![n.g.map([x], |[x]| gelu_by_tanh(x))?])
}

fn quick_gelu(n: &mut Node) -> Result<Vec<Value>> {
    let alpha = n.attributes.float("alpha")?.unwrap_or(1.702_f32.into());
    n.map(|[x]| x * sigmoid(x * alpha))
}
