//! Convolutions, of floats and of quantised integers.

use streamloom_graph::{Dim, Value};

use super::compose::{padded, sizes_of, with_unit_axes};
use super::math::sigmoid;
use super::normalization::per_channel;
use super::scaled::{centred, rescaled, settled};
use super::table::{Table, operator};
use super::window::{declared, kernel_shape, positive, windows};
use crate::Result;
use crate::node::{Node, fixed};

pub(super) const TABLE: Table = &[
    operator("CausalConvWithState", causal),
    operator("Conv", conv),
    operator("ConvInteger", |n| Ok(vec![integer(n, [0, 2], [1, 3])?])),
    operator("QLinearConv", quantized),
];

pub(super) fn groups(n: &mut Node) -> Result<u32> {
    positive(n.attributes.int("group")?.unwrap_or(1), "`group`")
}

pub(super) fn convolve(n: &mut Node, x: Value, weights: Value) -> Result<Value> {
    let sizes = kernel_shape(n, weights)?;
    let windows = windows(n, x, &sizes)?;
    let groups = groups(n)?;
    Ok(n.g.conv(x, weights, groups, &windows)?)
}

/// Adds the optional input `position` to each channel of `y`.
pub(super) fn biased(n: &mut Node, position: usize, y: Value) -> Result<Value> {
    if n.optional(position).is_none() {
        return Ok(y);
    }
    let bias = per_channel(n, position, y)?;
    Ok(n.g.map([y, bias], |[y, bias]| y + bias)?)
}

fn conv(n: &mut Node) -> Result<Vec<Value>> {
    let y = convolve(n, n.input(0)?, n.input(1)?)?;
    Ok(vec![biased(n, 2, y)?])
}

/// An input that is one number, or one for each filter, followed by `after` axes of size 1.
fn per_filter(n: &mut Node, position: usize, after: usize) -> Result<Value> {
    let x = n.input(position)?;
    let x = n.g.reshape(x, [Dim::product(&n.shape(x))])?;
    with_unit_axes(n.g, x, 0, after)
}

/// The int32 convolution. The input and the weights are each a position, and that of its zero point.
fn integer(n: &mut Node, [x, x_zero]: [usize; 2], [weights, zero]: [usize; 2]) -> Result<Value> {
    let x_zero = n.scalar(x_zero)?;
    let x = centred(n.g, n.input(x)?, x_zero)?;
    let weights = n.input(weights)?;
    let after = n.shape(weights).len().saturating_sub(1);
    let zero = n.optional(zero).map(|_| per_filter(n, zero, after)).transpose()?;
    let weights = centred(n.g, weights, zero)?;
    convolve(n, x, weights)
}

pub(super) fn quantized(n: &mut Node) -> Result<Vec<Value>> {
    let sums = integer(n, [0, 2], [3, 5])?;
    let rank = n.shape(sums).len();
    let sums = biased(n, 8, sums)?;
    let scales = [n.required_scalar(1)?, per_filter(n, 4, rank - 2)?, n.required_scalar(6)?];
    let scale = n.g.map(scales, |[x, weights, y]| x * weights / y)?;
    let steps = rescaled(n.g, sums, scale)?;
    let zero = n.required_scalar(7)?;
    Ok(vec![settled(n.g, steps, zero)?])
}

/// A depthwise convolution over what came before, and the end of its input for the next call.
fn causal(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let weights = n.input(1)?;
    let gated = n.one_of("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let [_, _, len] = sizes_of(n.g, x, "input")?;
    let [channels, _, taps] = sizes_of(n.g, weights, "weights")?;
    let windows = declared(n, &[fixed(&taps, "a window's size")?])?;
    let whole = match n.optional(3) {
        Some(past) => {
            let [_, _, kept] = sizes_of(n.g, past, "state")?;
            n.g.require_equal(&kept, &(taps - 1), "the state must be 1 shorter than the window")?;
            n.g.concat(&[past, x], 2)?
        }
        None => padded(n.g, x, 2, [taps - 1, Dim::ZERO], 0.0)?,
    };
    let groups = positive(fixed(&channels, "the number of channels")?, "the number of channels")?;
    let y = n.g.conv(whole, weights, groups, &windows)?;
    let y = biased(n, 2, y)?;
    let y = n.g.map([y], |[y]| if gated { y * sigmoid(y) } else { y })?;
    Ok(vec![y, n.g.slice(whole, 2, len, i64::MAX, 1)?])
}
