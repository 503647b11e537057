//! The steps that every form of attention is made of.
//!
//! Query heads that share a key head have an axis of their own, along which keys are broadcast. The two
//! products, the maps between them and the softmax are what the planner makes one kernel of.

use streamloom_graph::{Builder, Dim, Reduction, Scalar, Value};

use super::compose::{counting, reversed, sizes_of};
use super::window::positive;
use crate::attributes::required;
use crate::{Result, invalid};

/// `x` as `[batch, heads, positions, features]`. If it has 3 axes, the `heads` that `attribute` counts are
/// side by side in the last.
pub(super) fn by_head(
    g: &mut Builder,
    x: Value,
    attribute: &str,
    heads: Option<i64>,
) -> Result<Value> {
    match g.shape(x).len() {
        4 => Ok(x),
        3 => {
            let heads = positive(required(attribute, heads)?, "the number of heads")?;
            split_heads(g, x, &heads.into())
        }
        rank => invalid!("its inputs must have 3 or 4 axes, not {rank}"),
    }
}

/// From `[batch, positions, heads × features]` to `[batch, heads, positions, features]`.
pub(super) fn split_heads(g: &mut Builder, x: Value, heads: &Dim) -> Result<Value> {
    let [batch, len, width] = sizes_of(g, x, "inputs")?;
    let features = width.floor_div(heads.maximum(1));
    g.require_equal(&width, &(&features * heads), "the last axis must divide into the heads")?;
    let x = g.reshape(x, [&batch, &len, heads, &features])?;
    Ok(g.transpose(x, &[0, 2, 1, 3])?)
}

/// The parts of a shape that is by head, whose heads may be [`grouped`]: the batch, the heads, the positions and
/// the features.
fn head_sizes(g: &Builder, y: Value) -> Result<[Dim; 4]> {
    match g.shape(y) {
        [batch, heads @ .., len, features] => {
            Ok([batch.clone(), Dim::product(heads), len.clone(), features.clone()])
        }
        shape => invalid!("its output cannot have {} axes", shape.len()),
    }
}

/// Undoes [`split_heads`], and any [`grouped`] with it. As one reshape, that needs no copy.
pub(super) fn join_heads(g: &mut Builder, y: Value) -> Result<Value> {
    let [batch, heads, len, features] = head_sizes(g, y)?;
    let rank = g.shape(y).len();
    let mut order: Vec<usize> = (0..rank).collect();
    order[1..rank - 1].rotate_right(1);
    let y = g.transpose(y, &order)?;
    Ok(g.reshape(y, [batch, len, heads * features])?)
}

/// Undoes [`by_head`] and any [`grouped`], for an input that was `like`.
pub(super) fn as_given(g: &mut Builder, y: Value, like: Value) -> Result<Value> {
    let y = g.cast(y, g.dtype(like))?;
    if g.shape(like).len() == 4 {
        return Ok(g.reshape(y, head_sizes(g, y)?)?);
    }
    join_heads(g, y)
}

/// Splits the heads of `[batch, heads, rows, columns]` into `[groups, heads / groups]`.
pub(super) fn grouped(g: &mut Builder, x: Value, groups: &Dim) -> Result<Value> {
    let [batch, heads, rows, columns] = sizes_of(g, x, "inputs")?;
    let members = if heads == *groups { Dim::ONE } else { heads.floor_div(groups.maximum(1)) };
    g.require_equal(&heads, &(&members * groups), "the key heads must divide the query heads")?;
    Ok(g.reshape(x, [batch, groups.clone(), members, rows, columns])?)
}

pub(super) fn scaled<'a>(x: Scalar<'a>, scale: Option<f64>, features: &Dim) -> Scalar<'a> {
    match scale.or(features.constant().map(|size| 1.0 / (size as f64).sqrt())) {
        Some(scale) => x * scale,
        None => x / x.constant(features).sqrt(),
    }
}

/// The scaled products of queries and keys, as `[batch, groups, members, queries, keys]`.
pub(super) fn scores(g: &mut Builder, q: Value, k: Value, scale: Option<f64>) -> Result<Value> {
    let [_, _, _, features] = sizes_of(g, q, "queries")?;
    let [_, groups, _, _] = sizes_of(g, k, "keys")?;
    let queries = grouped(g, q, &groups)?;
    let keys = grouped(g, k, &groups)?;
    let keys = g.transpose(keys, &[0, 1, 2, 4, 3])?;
    let products = g.matmul(queries, keys)?;
    Ok(g.map([products], |[x]| scaled(x, scale, &features))?)
}

/// `scores` squeezed softly between `-cap` and `cap`, if that is positive.
pub(super) fn capped(g: &mut Builder, scores: Value, cap: f64) -> Result<Value> {
    Ok(g.map([scores], |[x]| if cap > 0.0 { (x / cap).tanh() * cap } else { x })?)
}

/// A masked score where its `bias` hides the key, and otherwise 0.
pub(super) fn if_hidden<'a>(score: Scalar<'a>, bias: Scalar<'a>) -> Scalar<'a> {
    bias.equal(f64::NEG_INFINITY).select(score, score.constant(0))
}

/// `weights` with zeros for each query whose every key is hidden. `of_hidden` is [`if_hidden`] of its scores.
pub(super) fn zero_hidden_rows(g: &mut Builder, weights: Value, of_hidden: Value) -> Result<Value> {
    // A key that the query may see, or a NaN, makes this something else than minus infinity.
    let greatest = g.reduce(of_hidden, Reduction::Max, &[4])?;
    Ok(g.map([greatest, weights], |[greatest, x]| {
        greatest.equal(f64::NEG_INFINITY).select(x.constant(0), x)
    })?)
}

/// The sums of values by `weights`, which have the shape of [`scores`]. Their heads are [`grouped`].
pub(super) fn weighted_values(g: &mut Builder, weights: Value, v: Value) -> Result<Value> {
    let [_, groups, _, _, _] = sizes_of(g, weights, "scores")?;
    let values = grouped(g, v, &groups)?;
    Ok(g.matmul(weights, values)?)
}

/// Turns pairs of the first features of `x`, which is by head. `angles` are the cosines and the sines, each
/// `[batch, positions, pairs]`. A pair is two neighbours if `interleaved`, and otherwise one of each half.
pub(super) fn rotated(
    g: &mut Builder,
    x: Value,
    angles: [Value; 2],
    interleaved: bool,
) -> Result<Value> {
    let [batch, heads, len, features] = sizes_of(g, x, "input")?;
    let [_, _, count] = sizes_of(g, angles[0], "sines and cosines, by position,")?;
    let width = &count * 2;
    g.require_at_most(&width, &features, "there cannot be more angles than pairs of features")?;
    let pair_axis = if interleaved { 4 } else { 3 };
    let mut shape = vec![batch.clone(), heads.clone(), len.clone(), count.clone()];
    shape.insert(pair_axis, 2.into());
    let [cos, sin] = angles.map(|table| {
        let [batch, len, size] = sizes_of(g, table, "sines and cosines, by position,")?;
        g.require_equal(&size, &count, "there must be as many sines as cosines")?;
        let mut own = vec![batch, Dim::ONE, len, size];
        own.insert(pair_axis, Dim::ONE);
        let table = g.reshape(table, own)?;
        Result::<_>::Ok(g.broadcast(table, &shape)?)
    });
    let parts = g.split(x, 3, &[width.clone(), features - &width])?;
    let pairs = g.reshape(parts[0], &shape)?;
    let partners = reversed(g, pairs, pair_axis)?;
    let place = counting(g, 2, 4 - pair_axis)?;
    let y = g.map([pairs, partners, cos?, sin?, place], |[x, partner, cos, sin, place]| {
        x * cos + partner * place.equal(0).select(-sin, sin)
    })?;
    let y = g.reshape(y, [batch, heads, len, width])?;
    Ok(g.concat(&[y, parts[1]], 3)?)
}
