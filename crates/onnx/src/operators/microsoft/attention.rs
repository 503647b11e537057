//! Attention, which projects its input itself, and MultiHeadAttention, which is given the projections.

use streamloom_graph::{Builder, Dim, Value};

use super::mask::Mask;
use super::operands::{count, pair, refuse_flag, score_scale, stored_like, with_any_bias};
use crate::node::Node;
use crate::operators::compose::{part, sizes_of, with_unit_axes};
use crate::operators::heads::{join_heads, scores, split_heads, weighted_values};
use crate::operators::normalization::softmax_along;
use crate::operators::table::{Table, operator};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("Attention", attention).inputs(6),
    operator("MultiHeadAttention", multi_head).inputs(8),
];

fn attention(n: &mut Node) -> Result<Vec<Value>> {
    after_projection(n, |n| Ok(n.g.matmul(n.input(0)?, n.input(1)?)?))
}

/// Attention, where `project` gives the product of the first two inputs.
pub(super) fn after_projection(
    n: &mut Node,
    project: impl FnOnce(&mut Node) -> Result<Value>,
) -> Result<Vec<Value>> {
    refuse_flag(n, "past_present_share_buffer")?;
    refuse_flag(n, "do_rotary")?;
    // It only matters with `do_rotary`.
    n.attributes.ignore("rotary_embedding_dim");
    let heads = count(n, "num_heads")?;
    sizes_of::<3>(n.g, n.input(0)?, "input")?;
    let [_, width] = sizes_of(n.g, n.input(1)?, "weights")?;
    let widths = match n.attributes.ints("qkv_hidden_sizes")?.as_deref() {
        None | Some([]) => vec![width.floor_div(3); 3],
        Some(widths @ [_, _, _]) => widths.iter().copied().map(Dim::from).collect(),
        Some(widths) => invalid!("`qkv_hidden_sizes` must have 3 values, not {}", widths.len()),
    };
    let projected = project(n)?;
    let projected = with_any_bias(n, projected, 2)?;
    let projected = stored_like(n, projected, 0)?;
    let parts = n.g.split(projected, 2, &widths)?;
    let [q, k, v] = [0, 1, 2].map(|at| split_heads(n.g, parts[at], &heads));
    let mut cache = [k?, v?];
    if let Some(past) = n.optional(4) {
        let [both, sizes @ ..] = sizes_of::<5>(n.g, past, "past")?;
        n.g.require_equal(&both, &2.into(), "the past must hold keys and values")?;
        for (at, new) in cache.iter_mut().enumerate() {
            let held = part(n.g, past, 0, at)?;
            let held = n.g.reshape(held, &sizes)?;
            *new = n.g.concat(&[held, *new], 2)?;
        }
    }
    let [keys, values] = cache;
    let is_causal = is_causal(n)?;
    let mut outputs = vec![attend(n, [q?, keys, values], 3, is_causal)?];
    // Keys and values of different widths have no `present`.
    if widths[1] == widths[2] {
        let [keys, values] = cache.map(|x| with_unit_axes(n.g, x, 1, 0));
        outputs.push(n.g.concat(&[keys?, values?], 0)?);
    }
    Ok(outputs)
}

fn multi_head(n: &mut Node) -> Result<Vec<Value>> {
    let [q, mut keys, mut values] = projections(n)?;
    let [_, _, len, _] = sizes_of(n.g, q, "queries")?;
    let [_, _, new, _] = sizes_of(n.g, keys, "keys")?;
    if let Some([past_keys, past_values]) = pair(n, [6, 7], "past keys and past values")? {
        keys = n.g.concat(&[past_keys, keys], 2)?;
        values = n.g.concat(&[past_values, values], 2)?;
    }
    let is_causal = is_causal(n)?;
    if is_causal {
        let purpose = "`unidirectional` needs a new key for each query, or else a single query";
        n.g.require_equal(&((&len - 1) * (new - &len)), &Dim::ZERO, purpose)?;
    }
    Ok(vec![attend(n, [q, keys, values], 4, is_causal)?, keys, values])
}

fn is_causal(n: &mut Node) -> Result<bool> {
    Ok(n.attributes.int("unidirectional")? == Some(1))
}

/// The queries, keys and values of MultiHeadAttention, by head and with their biases.
fn projections(n: &mut Node) -> Result<[Value; 3]> {
    let heads = count(n, "num_heads")?;
    let query = n.input(0)?;
    let mut factors = match (n.optional(1), n.optional(2)) {
        (None, None) => unpacked(n.g, query, 3)?,
        (Some(packed), None) => {
            [vec![split_heads(n.g, query, &heads)?], unpacked(n.g, packed, 2)?].concat()
        }
        (Some(k), Some(v)) if n.shape(k).len() == 4 => vec![split_heads(n.g, query, &heads)?, k, v],
        (Some(k), Some(v)) => {
            [query, k, v].into_iter().map(|x| split_heads(n.g, x, &heads)).collect::<Result<_>>()?
        }
        (None, Some(_)) => invalid!("it has values, but no keys"),
    };
    let mut widths = Vec::new();
    for x in &factors {
        let [_, own, _, features] = sizes_of(n.g, *x, "queries, keys and values")?;
        n.g.require_equal(&own, &heads, "the queries, keys and values must have `num_heads`")?;
        widths.push(&heads * features);
    }
    if let Some(bias) = n.optional(3) {
        sizes_of::<1>(n.g, bias, "bias")?;
        let biases = n.g.split(bias, 0, &widths)?;
        // Keys and values that come by head are an earlier step's, and have their biases already.
        let is_cached = n.optional(1).is_some_and(|k| n.shape(k).len() == 4);
        for (x, bias) in factors.iter_mut().zip(biases).take(if is_cached { 1 } else { 3 }) {
            let bias = with_unit_axes(n.g, bias, 2, 0)?;
            let bias = split_heads(n.g, bias, &heads)?;
            let sum = n.g.map([*x, bias], |[x, bias]| x + bias)?;
            *x = stored_like(n, sum, 0)?;
        }
    }
    Ok([factors[0], factors[1], factors[2]])
}

/// The `count` tensors in `[batch, positions, heads, count, features]`, by head.
fn unpacked(g: &mut Builder, packed: Value, count: usize) -> Result<Vec<Value>> {
    let [batch, len, heads, _, features] = sizes_of(g, packed, "packed input")?;
    let parts = g.split(packed, 3, &vec![Dim::ONE; count])?;
    let by_head = |part| {
        let part = g.reshape(part, [&batch, &len, &heads, &features])?;
        Ok(g.transpose(part, &[0, 2, 1, 3])?)
    };
    parts.into_iter().map(by_head).collect()
}

/// The answers to the queries, with their heads joined. `mask` is the position of the input that marks padding.
fn attend(n: &mut Node, [q, k, v]: [Value; 3], mask: usize, is_causal: bool) -> Result<Value> {
    let [batch, heads, len, _] = sizes_of(n.g, q, "queries")?;
    let [_, _, total, _] = sizes_of(n.g, k, "keys")?;
    let mask = Mask::of(n, mask, is_causal, &[batch, heads, len, total])?;
    let scale = score_scale(n)?;
    let scores = scores(n.g, q, k, scale)?;
    let masked = mask.apply(n.g, scores)?;
    let weights = softmax_along(n.g, masked, &[4])?;
    let y = weighted_values(n.g, weights, v)?;
    join_heads(n.g, y)
}
