//! The forms of Gelu, and the biases that were fused with them.

use streamloom_graph::{Dim, Value};

use crate::node::Node;
use crate::operators::math::{gelu, gelu_by_tanh, sigmoid};
use crate::operators::table::{Table, operator};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("BiasAdd", bias_add).inputs(3),
    operator("BiasGelu", bias_gelu).inputs(2),
    operator("BiasSplitGelu", bias_split_gelu).inputs(2),
    operator("FastGelu", fast_gelu).inputs(2),
    operator("Gelu", |n| n.map(|[x]| gelu(x))),
    operator("QuickGelu", quick_gelu),
];

/// The size of the last axis of `x`.
pub(super) fn width(n: &Node, x: Value) -> Result<Dim> {
    match n.g.shape(x).last() {
        Some(width) => Ok(width.clone()),
        None => invalid!("its input must have an axis"),
    }
}

/// `x` plus `bias`, which has an element for each position along the last axis.
pub(super) fn with_bias(n: &mut Node, x: Value, bias: Value) -> Result<Value> {
    let width = width(n, x)?;
    let [len] = &n.shape(bias)[..] else { invalid!("its bias must be a vector") };
    n.g.require_equal(len, &width, "the bias must be as long as the last axis")?;
    Ok(n.g.map([x, bias], |[x, bias]| x + bias)?)
}

/// As [`with_bias`], for the optional input `position`.
pub(super) fn with_any_bias(n: &mut Node, x: Value, position: usize) -> Result<Value> {
    n.optional(position).map_or(Ok(x), |bias| with_bias(n, x, bias))
}

fn bias_add(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_bias(n, n.input(0)?, n.input(1)?)?;
    let skip = n.g.broadcast(n.input(2)?, &n.shape(x))?;
    Ok(vec![n.g.map([x, skip], |[x, skip]| x + skip)?])
}

fn bias_gelu(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_bias(n, n.input(0)?, n.input(1)?)?;
    Ok(vec![n.g.map([x], |[x]| gelu(x))?])
}

/// The second half of each row gates the first.
fn bias_split_gelu(n: &mut Node) -> Result<Vec<Value>> {
    let x = with_bias(n, n.input(0)?, n.input(1)?)?;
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
