//! Softmax and the normalisations. They are spelled out here, and fusion makes one kernel of each.

use streamloom_graph::{Builder, DType, Dim, Reduction, Value, Window};

use super::compose::with_unit_axes;
use super::pooling::p_norm;
use super::table::OutputType::{Float32, Like};
use super::table::{Table, operator};
use super::window::positive;
use crate::attributes::required;
use crate::node::{Node, axis};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("BatchNormalization", batch).output_types(&[Like(0), Like(3), Like(4)]),
    operator("GroupNormalization", group),
    operator("InstanceNormalization", instance),
    operator("LayerNormalization", layer).output_types(&[Like(0), Float32, Float32]),
    operator("LogSoftmax", |n| softmax(n, true)),
    operator("LpNormalization", unit_length),
    operator("LRN", local_response),
    operator("MeanVarianceNormalization", mean_variance),
    operator("RMSNormalization", |n| Ok(vec![root_mean_square(n)?[0]])).output_types(&[Like(1)]),
    operator("Softmax", |n| softmax(n, false)),
];

fn softmax(n: &mut Node, logarithm: bool) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    // Before opset 13, the tensor counts as a matrix whose rows start at the axis.
    let axes: Vec<usize> = match n.opset {
        ..13 => (n.axis(1, x)?..n.shape(x).len()).collect(),
        _ => vec![n.axis(-1, x)?],
    };
    Ok(vec![if logarithm { log_softmax_along } else { softmax_along }(n.g, x, &axes)?])
}

/// `x` less its maximum, the exponentials of that, and their sum.
fn exponentials(g: &mut Builder, x: Value, axes: &[usize]) -> Result<[Value; 3]> {
    let largest = g.reduce(x, Reduction::Max, axes)?;
    let shifted = g.map([x, largest], |[x, largest]| x - largest)?;
    let powers = g.map([shifted], |[x]| x.exp())?;
    Ok([shifted, powers, g.reduce(powers, Reduction::Sum, axes)?])
}

pub(super) fn softmax_along(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let [_, powers, total] = exponentials(g, x, axes)?;
    Ok(g.map([powers, total], |[x, total]| x * (1.0 / total))?)
}

pub(super) fn log_softmax_along(g: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let [shifted, _, total] = exponentials(g, x, axes)?;
    Ok(g.map([shifted, total], |[x, total]| x - total.ln())?)
}

/// `x` less its mean along `axes`, that mean, and the variance.
fn moments(g: &mut Builder, x: Value, axes: &[usize]) -> Result<[Value; 3]> {
    let mean = g.mean(x, axes)?;
    let centred = g.map([x, mean], |[x, mean]| x - mean)?;
    let squares = g.map([centred], |[x]| x * x)?;
    Ok([centred, mean, g.mean(squares, axes)?])
}

fn epsilon(n: &mut Node) -> Result<f64> {
    Ok(n.attributes.float("epsilon")?.unwrap_or(1e-5))
}

/// `x` with mean 0 and variance 1 along `axes`; its mean; and the inverse of its deviation.
pub(super) fn standardized(
    g: &mut Builder,
    x: Value,
    axes: &[usize],
    epsilon: f64,
) -> Result<[Value; 3]> {
    let [centred, mean, variance] = moments(g, x, axes)?;
    let inverse = g.map([variance], |[variance]| 1.0 / (variance + epsilon).sqrt())?;
    Ok([g.map([centred, inverse], |[x, inverse]| x * inverse)?, mean, inverse])
}

/// As [`standardized`], with the node's `epsilon`.
fn standardize(n: &mut Node, x: Value, axes: &[usize]) -> Result<[Value; 3]> {
    let epsilon = epsilon(n)?;
    standardized(n.g, x, axes, epsilon)
}

/// The first input, at least as precise as the `stash_type`; and that type.
fn stashed(n: &mut Node) -> Result<(Value, DType)> {
    let x = n.input(0)?;
    let stash = n.attributes.dtype("stash_type")?.unwrap_or(DType::F32);
    Ok((if stash == DType::F64 { n.g.cast(x, stash)? } else { x }, stash))
}

fn layer(n: &mut Node) -> Result<Vec<Value>> {
    let (x, stash) = stashed(n)?;
    let scale = n.input(1)?;
    let axes: Vec<usize> = (n.axis(-1, x)?..n.shape(x).len()).collect();
    let [mut y, mean, inverse] = standardize(n, x, &axes)?;
    y = n.g.map([y, scale], |[y, scale]| y * scale.cast(y.dtype()))?;
    if let Some(bias) = n.optional(2) {
        y = n.g.map([y, bias], |[y, bias]| y + bias.cast(y.dtype()))?;
    }
    let dtype = n.g.dtype(n.input(0)?);
    Ok(vec![n.g.cast(y, dtype)?, n.g.cast(mean, stash)?, n.g.cast(inverse, stash)?])
}

/// The inverse of the root mean square of `x` along `axes`.
pub(super) fn inverse_rms(
    g: &mut Builder,
    x: Value,
    axes: &[usize],
    epsilon: f64,
) -> Result<Value> {
    let squares = g.map([x], |[x]| x * x)?;
    let mean = g.mean(squares, axes)?;
    Ok(g.map([mean], |[mean]| 1.0 / (mean + epsilon).sqrt())?)
}

/// The normalised input, and the inverse of its root mean square.
pub(super) fn root_mean_square(n: &mut Node) -> Result<[Value; 2]> {
    let (x, stash) = stashed(n)?;
    let scale = n.input(1)?;
    let epsilon = epsilon(n)?;
    let axes: Vec<usize> = (n.axis(-1, x)?..n.shape(x).len()).collect();
    let inverse = inverse_rms(n.g, x, &axes, epsilon)?;
    let y = n.g.map([x, inverse, scale], |[x, inverse, scale]| {
        (x * inverse * scale.cast(x.dtype())).cast(scale.dtype())
    })?;
    Ok([y, n.g.cast(inverse, stash)?])
}

/// The batch, the channels and the other sizes of `x`.
fn channels_of(n: &Node, x: Value) -> Result<(Dim, Dim, Vec<Dim>)> {
    match &n.shape(x)[..] {
        [batch, channels, rest @ ..] => Ok((batch.clone(), channels.clone(), rest.to_vec())),
        _ => invalid!("its input must have a batch and channels"),
    }
}

/// Input `position`, a vector with one element for each channel of `x`, shaped to broadcast against it.
pub(super) fn per_channel(n: &mut Node, position: usize, x: Value) -> Result<Value> {
    let (_, channels, rest) = channels_of(n, x)?;
    let vector = n.g.reshape(n.input(position)?, [channels])?;
    with_unit_axes(n.g, vector, 0, rest.len())
}

fn instance(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let scale = per_channel(n, 1, x)?;
    let bias = per_channel(n, 2, x)?;
    let [y, ..] = standardize(n, x, &(2..n.shape(x).len()).collect::<Vec<_>>())?;
    Ok(vec![n.g.map([y, scale, bias], |[y, scale, bias]| y * scale + bias)?])
}

fn group(n: &mut Node) -> Result<Vec<Value>> {
    let (x, _) = stashed(n)?;
    let dtype = n.g.dtype(n.input(0)?);
    let (batch, channels, rest) = channels_of(n, x)?;
    let groups =
        positive(required("num_groups", n.attributes.int("num_groups")?)?, "`num_groups`")?;
    let members = channels.floor_div(groups);
    n.g.require_equal(&channels, &(&members * groups), "the channels must divide into the groups")?;
    // Before opset 21, a group has one scale and one bias.
    let parameters =
        [groups.into(), if n.opset < 21 { Dim::ONE } else { members.clone() }, Dim::ONE];
    let scale = n.g.reshape(n.input(1)?, &parameters)?;
    let bias = n.g.reshape(n.input(2)?, &parameters)?;
    let grouped = n.g.reshape(x, [batch, groups.into(), members, Dim::product(&rest)])?;
    let [y, ..] = standardize(n, grouped, &[2, 3])?;
    let y = n.g.map([y, scale, bias], |[y, scale, bias]| {
        (y * scale.cast(y.dtype()) + bias.cast(y.dtype())).cast(dtype)
    })?;
    Ok(vec![n.g.reshape(y, n.shape(x))?])
}

fn batch(n: &mut Node) -> Result<Vec<Value>> {
    let given = n.input(0)?;
    let epsilon = epsilon(n)?;
    let momentum = n.attributes.float("momentum")?.unwrap_or(0.9);
    let training = match n.opset {
        ..7 => !n.attributes.flag("is_test", false)?,
        7..14 => n.outputs > 1,
        _ => n.attributes.flag("training_mode", false)?,
    };
    // A vector is a batch of one channel. With `spatial` = 0, every position is a channel.
    let shape = n.shape(given);
    let x = match (n.attributes.flag("spatial", true)? && shape.len() > 1, shape.split_first()) {
        (false, Some((batch, rest))) => n.g.reshape(given, [batch, &Dim::product(rest)])?,
        _ => given,
    };
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| {
        let parameter = per_channel(n, position, x)?;
        Result::<_>::Ok(n.g.cast(parameter, n.g.dtype(x))?)
    });
    let mut statistics = [mean?, variance?];
    let mut running = Vec::new();
    if training {
        let axes: Vec<usize> = (0..n.shape(x).len()).filter(|axis| *axis != 1).collect();
        let [_, seen @ ..] = moments(n.g, x, &axes)?;
        for (position, (old, seen)) in (3..).zip(statistics.into_iter().zip(seen)) {
            let like = n.input(position)?;
            let new =
                n.g.map([old, seen], |[old, seen]| old * momentum + seen * (1.0 - momentum))?;
            let new = n.g.reshape(new, n.shape(like))?;
            running.push(n.g.cast(new, n.g.dtype(like))?);
        }
        statistics = seen;
    }
    let [mean, variance] = statistics;
    let factor =
        n.g.map([scale?, variance], |[scale, variance]| scale / (variance + epsilon).sqrt())?;
    let y =
        n.g.map([x, mean, factor, bias?], |[x, mean, factor, bias]| (x - mean) * factor + bias)?;
    Ok([vec![n.g.reshape(y, shape)?], running].concat())
}

fn unit_length(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = n.axis(-1, x)?;
    let norm = p_norm(n, x, |g, powers| g.reduce(powers, Reduction::Sum, &[axis]))?;
    Ok(vec![n.g.map([x, norm], |[x, norm]| norm.equal(0).select(norm, x / norm))?])
}

fn local_response(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let (batch, channels, rest) = channels_of(n, x)?;
    let size = positive(required("size", n.attributes.int("size")?)?, "`size`")?;
    let alpha = n.attributes.float("alpha")?.unwrap_or(1e-4) / f64::from(size);
    let beta = n.attributes.float("beta")?.unwrap_or(0.75);
    let bias = n.attributes.float("bias")?.unwrap_or(1.0);
    let windows = [size, 1].map(|size| Window {
        size,
        stride: 1,
        dilation: 1,
        pads: [(size - 1) / 2, size / 2].map(Dim::from),
    });
    let planes = n.g.reshape(x, [batch, Dim::ONE, channels, Dim::product(&rest)])?;
    let squares = n.g.map([planes], |[x]| x * x)?;
    let sums = n.g.pool(squares, Reduction::Sum, &windows)?;
    let y = n.g.map([planes, sums], |[x, sum]| x / (sum * alpha + bias).pow(beta))?;
    Ok(vec![n.g.reshape(y, n.shape(x))?])
}

fn mean_variance(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axes = n.attributes.ints("axes")?.unwrap_or(vec![0, 2, 3]);
    let axes = axes.iter().map(|it| axis(*it, n.shape(x).len())).collect::<Result<Vec<_>>>()?;
    let [centred, _, variance] = moments(n.g, x, &axes)?;
    Ok(vec![n.g.map([centred, variance], |[x, variance]| x / (variance.sqrt() + 1e-9))?])
}
