//! The two classification losses.

use streamloom_graph::{Dim, Reduction, Value};

use super::normalization::log_softmax_along;
use super::table::{Table, operator};
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("NegativeLogLikelihoodLoss", |n| Ok(vec![likelihood(n, n.input(0)?)?])),
    operator("SoftmaxCrossEntropyLoss", cross_entropy),
];

fn cross_entropy(n: &mut Node) -> Result<Vec<Value>> {
    let logarithms = log_softmax_along(n.g, n.input(0)?, &[1])?;
    Ok(vec![likelihood(n, logarithms)?, logarithms])
}

/// The loss, given the `logarithms` of the classes' probabilities along axis 1.
fn likelihood(n: &mut Node, logarithms: Value) -> Result<Value> {
    let labels = n.input(1)?;
    let dtype = n.g.dtype(logarithms);
    let sizes = n.shape(logarithms);
    let shape = n.shape(labels);
    if shape.is_empty() || shape.len() + 1 != sizes.len() {
        invalid!("its labels must have a batch, and one axis less than its scores");
    }
    let column = [&sizes[..1], &[Dim::ONE], &sizes[2..]].concat();
    for (given, needed) in shape.iter().zip(sizes[..1].iter().chain(&sizes[2..])) {
        n.g.require_equal(given, needed, "there must be a label for each sample")?;
    }
    let ignored = n.attributes.int("ignore_index")?;
    let counts = n.g.map([labels], |[label]| match ignored {
        Some(ignored) => !label.equal(ignored),
        None => label.equal(label),
    })?;
    let labels = n.g.map([labels, counts], |[label, counts]| counts.select(label, 0))?;
    let weights = match n.optional(2) {
        Some(weights) => {
            let weights = n.along(weights, &sizes[1..2], 0)?;
            n.g.gather(weights, labels, 0)?
        }
        None => n.filled(1.0, dtype, &shape)?,
    };
    let picks = n.g.reshape(labels, column)?;
    let picked = n.g.gather_elements(logarithms, picks, 1)?;
    let picked = n.g.reshape(picked, &shape)?;
    let losses = n.g.map([picked, weights, counts], |[picked, weight, counts]| {
        counts.select(-picked * weight, 0)
    })?;
    match n.attributes.string("reduction")?.as_deref() {
        Some("none") => Ok(losses),
        Some("sum") => total(n, losses),
        None | Some("mean") => {
            let weights =
                n.g.map([weights, counts], |[weight, counts]| counts.select(weight, 0))?;
            let totals = [total(n, losses)?, total(n, weights)?];
            Ok(n.g.map(totals, |[loss, weight]| loss / weight)?)
        }
        Some(other) => invalid!("there is no reduction `{other}`"),
    }
}

fn total(n: &mut Node, x: Value) -> Result<Value> {
    let sum = n.g.reduce(x, Reduction::Sum, &(0..n.shape(x).len()).collect::<Vec<_>>())?;
    Ok(n.g.reshape(sum, [0; 0])?)
}
