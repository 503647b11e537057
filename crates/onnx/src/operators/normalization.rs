//! Softmax and the normalisations. They are spelled out here, and fusion makes one kernel of each.

use streamloom_graph::{Dim, Reduction, Value};

use super::Table;
use crate::node::Node;
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[
    ("BatchNormalization", batch),
    ("InstanceNormalization", instance),
    ("LayerNormalization", layer),
    ("LogSoftmax", |n| softmax(n, true)),
    ("Softmax", |n| softmax(n, false)),
];

fn softmax(n: &mut Node, logarithm: bool) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    // Before opset 13, the tensor counts as a matrix whose rows start at the axis.
    let axes: Vec<usize> = match n.opset {
        ..13 => (n.axis(1, x)?..n.shape(x).len()).collect(),
        _ => vec![n.axis(-1, x)?],
    };
    let largest = n.g.reduce(x, Reduction::Max, &axes)?;
    let shifted = n.g.map([x, largest], |[x, largest]| x - largest)?;
    let powers = n.g.map([shifted], |[x]| x.exp())?;
    let total = n.g.reduce(powers, Reduction::Sum, &axes)?;
    Ok(vec![match logarithm {
        true => n.g.map([shifted, total], |[x, total]| x - total.ln())?,
        false => n.g.map([powers, total], |[x, total]| x * (1.0 / total))?,
    }])
}

/// `x` with mean 0 and variance 1 along `axes`; its mean; and the inverse of its deviation.
fn standardize(n: &mut Node, x: Value, axes: &[usize]) -> Result<[Value; 3]> {
    let epsilon = n.attributes.float("epsilon")?.unwrap_or(1e-5);
    let mean = n.g.mean(x, axes)?;
    let centred = n.g.map([x, mean], |[x, mean]| x - mean)?;
    let squares = n.g.map([centred], |[x]| x * x)?;
    let variance = n.g.mean(squares, axes)?;
    let inverse = n.g.map([variance], |[variance]| 1.0 / (variance + epsilon).sqrt())?;
    Ok([n.g.map([centred, inverse], |[x, inverse]| x * inverse)?, mean, inverse])
}

fn layer(n: &mut Node) -> Result<Vec<Value>> {
    let (x, scale) = (n.input(0)?, n.input(1)?);
    if n.attributes.int("stash_type")?.is_some_and(|code| code != 1) {
        unsupported!("only float32 is supported as the `stash_type`");
    }
    let axes: Vec<usize> = (n.axis(-1, x)?..n.shape(x).len()).collect();
    let [mut y, mean, inverse] = standardize(n, x, &axes)?;
    y = n.g.map([y, scale], |[y, scale]| y * scale)?;
    if let Some(bias) = n.optional(2) {
        y = n.g.map([y, bias], |[y, bias]| y + bias)?;
    }
    Ok(vec![y, mean, inverse])
}

/// Input `position`, a vector with one element for each channel of `x`, shaped to broadcast against it.
pub(super) fn per_channel(n: &mut Node, position: usize, x: Value) -> Result<Value> {
    let [_, channels, rest @ ..] = &n.shape(x)[..] else {
        invalid!("its input must have a batch and channels")
    };
    Ok(n.g.reshape(
        n.input(position)?,
        [channels].into_iter().chain(rest.iter().map(|_| &Dim::ONE)),
    )?)
}

fn instance(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let (scale, bias) = (per_channel(n, 1, x)?, per_channel(n, 2, x)?);
    let [y, ..] = standardize(n, x, &(2..n.shape(x).len()).collect::<Vec<_>>())?;
    Ok(vec![n.g.map([y, scale, bias], |[y, scale, bias]| y * scale + bias)?])
}

fn batch(n: &mut Node) -> Result<Vec<Value>> {
    n.attributes.ignore("momentum");
    if n.attributes.flag("training_mode", false)? || n.outputs > 1 {
        unsupported!("training mode is not supported");
    }
    if !n.attributes.flag("spatial", true)? {
        unsupported!("statistics for each position (`spatial` = 0) are not supported");
    }
    let (x, epsilon) = (n.input(0)?, n.attributes.float("epsilon")?.unwrap_or(1e-5));
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| per_channel(n, position, x));
    let factor =
        n.g.map([scale?, variance?], |[scale, variance]| scale / (variance + epsilon).sqrt())?;
    Ok(vec![
        n.g.map([x, mean?, factor, bias?], |[x, mean, factor, bias]| (x - mean) * factor + bias)?,
    ])
}
