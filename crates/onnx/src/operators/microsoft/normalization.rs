//! The normalisations, and the sums that were fused with them.

use streamloom_graph::{DType, Dim, Reduction, Value};

use super::operands::{count, pair, per_feature, rows_at, stored_like, with_any_bias, with_bias};
use crate::attributes::required;
use crate::node::Node;
use crate::operators::compose::{sizes_of, with_unit_axes};
use crate::operators::math::sigmoid;
use crate::operators::normalization::{inverse_rms, root_mean_square, standardized};
use crate::operators::table::OutputType::{Float32, Like};
use crate::operators::table::{Table, operator};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("EmbedLayerNormalization", embed).inputs(9).output_types(&[Like(2); 3]),
    operator("GroupNorm", plain_group).inputs(3),
    operator("SkipGroupNorm", skip_group).inputs(5),
    operator("SkipLayerNormalization", skip_layer).inputs(5).output_types(&[
        Like(0),
        Float32,
        Float32,
    ]),
    operator("SkipSimplifiedLayerNormalization", skip_simplified).inputs(4).output_types(&[
        Like(0),
        Float32,
        Float32,
    ]),
];

/// ONNX Runtime puts it in the standard domain, although the standard has no such operator.
pub(super) const OF_STANDARD_DOMAIN: Table =
    &[operator("SimplifiedLayerNormalization", |n| Ok(root_mean_square(n)?.into()))
        .inputs(2)
        .output_types(&[Like(1), Float32])];

/// That of the operators which come from BERT.
fn small_epsilon(n: &mut Node) -> Result<f64> {
    Ok(n.attributes.float("epsilon")?.unwrap_or(1e-12))
}

/// The input, the skipped input and any bias, which is at `bias`, added up.
fn skip_sum(n: &mut Node, bias: usize) -> Result<Value> {
    let x = with_any_bias(n, n.input(0)?, bias)?;
    let skip = n.g.broadcast(n.input(1)?, &n.shape(x))?;
    let sum = n.g.map([x, skip], |[x, skip]| x + skip)?;
    stored_like(n, sum, 0)
}

/// `x` standardised along its last axis and scaled by input `scale`; its mean; and the inverse of its deviation.
fn layer(n: &mut Node, x: Value, scale: usize) -> Result<[Value; 3]> {
    let scale = per_feature(n, scale, x, "scale")?;
    let epsilon = small_epsilon(n)?;
    let last = n.shape(x).len() - 1;
    let [y, mean, inverse] = standardized(n.g, x, &[last], epsilon)?;
    Ok([n.g.map([y, scale], |[y, scale]| y * scale)?, mean, inverse])
}

fn skip_layer(n: &mut Node) -> Result<Vec<Value>> {
    let sum = skip_sum(n, 4)?;
    let [y, mean, inverse] = layer(n, sum, 2)?;
    let y = with_any_bias(n, y, 3)?;
    Ok(vec![y, n.g.cast(mean, DType::F32)?, n.g.cast(inverse, DType::F32)?, sum])
}

fn skip_simplified(n: &mut Node) -> Result<Vec<Value>> {
    let sum = skip_sum(n, 3)?;
    let scale = per_feature(n, 2, sum, "scale")?;
    let epsilon = small_epsilon(n)?;
    let last = n.shape(sum).len() - 1;
    let inverse = inverse_rms(n.g, sum, &[last], epsilon)?;
    let y = n.g.map([sum, inverse, scale], |[x, inverse, scale]| x * inverse * scale)?;
    // The mean that was taken away.
    let mean = n.filled(0.0, DType::F32, &n.shape(inverse))?;
    Ok(vec![y, mean, n.g.cast(inverse, DType::F32)?, sum])
}

/// The embeddings of each token's word, position and segment, added up and normalised.
fn embed(n: &mut Node) -> Result<Vec<Value>> {
    // It only tells ONNX Runtime's inference of shapes about the second output.
    n.attributes.ignore("mask_index_type");
    let [batch, len] = sizes_of(n.g, n.input(0)?, "tokens")?;
    let words = rows_at(n.g, n.input(2)?, n.input(0)?, "embeddings of words")?;
    let positions = match n.optional(8) {
        Some(positions) => rows_at(n.g, n.input(3)?, positions, "embeddings of positions")?,
        None => {
            let [known, _] = sizes_of(n.g, n.input(3)?, "embeddings of positions")?;
            n.g.require_at_most(&len, &known, "each position must have an embedding")?;
            n.narrow(n.input(3)?, 0, &Dim::ZERO, &len, 1)?
        }
    };
    let segments = pair(n, [1, 4], "segments and their embeddings")?
        .map(|[segments, table]| rows_at(n.g, table, segments, "embeddings of segments"));
    let mut sum = words;
    for term in [Some(positions), segments.transpose()?].into_iter().flatten() {
        let term = n.g.broadcast(term, &n.shape(words))?;
        sum = n.g.map([sum, term], |[sum, term]| sum + term)?;
    }
    let [y, ..] = layer(n, sum, 5)?;
    Ok(vec![with_bias(n, y, 6)?, unmasked_counts(n, [batch, len])?, sum])
}

/// How many elements of each row of the mask are 1. With no mask, ONNX Runtime gives zeros.
fn unmasked_counts(n: &mut Node, shape: [Dim; 2]) -> Result<Value> {
    let Some(mask) = n.optional(7) else { return n.filled(0.0, DType::I32, &shape[..1]) };
    let mask = n.g.broadcast(mask, &shape)?;
    let ones = n.g.map([mask], |[mask]| mask.equal(1).cast(DType::I32))?;
    let counts = n.g.reduce(ones, Reduction::Sum, &[1])?;
    Ok(n.g.reshape(counts, &shape[..1])?)
}

/// The axis of an image's channels.
fn channel_axis(n: &mut Node) -> Result<usize> {
    Ok(if n.attributes.flag("channels_last", true)? { 3 } else { 1 })
}

fn plain_group(n: &mut Node) -> Result<Vec<Value>> {
    let axis = channel_axis(n)?;
    Ok(vec![group(n, n.input(0)?, axis)?])
}

/// Normalises each group of the channels, which lie along `axis`.
fn group(n: &mut Node, x: Value, axis: usize) -> Result<Value> {
    let shape = sizes_of::<4>(n.g, x, "input")?;
    let groups = count(n, "groups")?;
    let epsilon = n.attributes.float("epsilon")?.unwrap_or(1e-5);
    let is_gated = match required("activation", n.attributes.int("activation")?)? {
        0 => false,
        1 => true,
        other => invalid!("`activation` cannot be {other}"),
    };
    let members = shape[axis].floor_div(&groups);
    let purpose = "the channels must divide into the groups";
    n.g.require_equal(&shape[axis], &(&members * &groups), purpose)?;
    // Every step keeps the groups apart, since merging axes would end the kernel.
    let split = [&shape[..axis], &[groups, members], &shape[axis + 1..]].concat();
    let within: Vec<usize> = (1..5).filter(|other| *other != axis).collect();
    let grouped = n.g.reshape(x, &split)?;
    let [y, ..] = standardized(n.g, grouped, &within, epsilon)?;
    let [scale, bias] = [1, 2].map(|position| {
        let parameter = n.g.reshape(n.input(position)?, &split[axis..axis + 2])?;
        with_unit_axes(n.g, parameter, 0, 3 - axis)
    });
    let y = n.g.map([y, scale?, bias?], |[y, scale, bias]| {
        let y = y * scale + bias;
        if is_gated { y * sigmoid(y) } else { y }
    })?;
    Ok(n.g.reshape(y, shape)?)
}

fn skip_group(n: &mut Node) -> Result<Vec<Value>> {
    let axis = channel_axis(n)?;
    let x = n.input(0)?;
    let shape = sizes_of::<4>(n.g, x, "input")?;
    let mut skip = n.input(3)?;
    if let [batch, channels] = &n.shape(skip)[..] {
        let mut sizes = [batch, &Dim::ONE, &Dim::ONE, &Dim::ONE];
        sizes[axis] = channels;
        skip = n.g.reshape(skip, sizes)?;
    }
    let skip = n.g.broadcast(skip, &shape)?;
    let mut sum = n.g.map([x, skip], |[x, skip]| x + skip)?;
    if let Some(bias) = n.optional(4) {
        let bias = n.along(bias, &shape, axis)?;
        sum = n.g.map([sum, bias], |[sum, bias]| sum + bias)?;
    }
    let sum = stored_like(n, sum, 0)?;
    Ok(vec![group(n, sum, axis)?, sum])
}
