//! The masks of Attention and MultiHeadAttention, which come down to a bias that is added to the scores.

use streamloom_graph::{Builder, DType, Dim, Value};

use super::operands::score_bias;
use crate::node::Node;
use crate::operators::compose::{counting, number, with_unit_axes};
use crate::operators::heads::grouped;
use crate::{Result, invalid, unsupported};

/// Where both operators take the bias of their scores.
const SCORE_BIAS: usize = 5;
const LOWEST: f64 = f32::MIN as f64;

pub(super) struct Mask {
    /// `mask_filter_value` for each key that is padding, and otherwise 0.
    padding: Option<Value>,
    bias: Option<Value>,
    causal: Option<Causal>,
}

struct Causal {
    query: Value,
    key: Value,
    /// The number of keys before the first query's own.
    past: Dim,
    /// What a later key gets in place of its `padding`.
    penalty: f64,
}

impl Mask {
    /// For scores of `[batch, heads, queries, keys]`. The input that marks padding is at `position`.
    pub fn of(n: &mut Node, position: usize, is_causal: bool, shape: &[Dim; 4]) -> Result<Self> {
        let [_, heads, len, total] = shape;
        let filter = n.attributes.float("mask_filter_value")?.unwrap_or(-10000.0);
        let padding = n.optional(position).map(|mask| {
            let is_kept = kept_keys(n, mask, shape)?;
            let zero = number(n.g, 0.0)?;
            Result::<_>::Ok(
                n.g.map([is_kept, zero], |[is_kept, zero]| is_kept.select(zero, filter))?,
            )
        });
        let padding = padding.transpose()?;
        let bias = score_bias(n, SCORE_BIAS, shape)?;
        let bias = bias.map(|bias| grouped(n.g, bias, heads)).transpose()?;
        // ONNX Runtime gives later keys the lowest float. That only differs from minus infinity, which lets a
        // kernel skip them, where the earlier keys may be as low.
        let may_tie = bias.is_some() || (padding.is_some() && filter <= LOWEST);
        let causal = Causal {
            query: counting(n.g, len, 1)?,
            key: n.g.iota(total)?,
            past: total - len,
            penalty: if may_tie { LOWEST } else { f64::NEG_INFINITY },
        };
        Ok(Self { padding, bias, causal: is_causal.then_some(causal) })
    }

    /// The scores plus their bias, which is worked out on the spot and never stored.
    pub fn apply(&self, g: &mut Builder, scores: Value) -> Result<Value> {
        if self.padding.or(self.bias).is_none() && self.causal.is_none() {
            return Ok(scores);
        }
        let zero = number(g, 0.0)?;
        let [query, key] = self.causal.as_ref().map_or([zero; 2], |it| [it.query, it.key]);
        // It may be repeated to the shape of the scores, but must not stretch them.
        let shape = g.shape(scores).to_vec();
        let padding = g.broadcast(self.padding.unwrap_or(zero), &shape)?;
        let inputs = [scores, padding, self.bias.unwrap_or(zero), query, key];
        Ok(g.map(inputs, |[score, padding, bias, query, key]| {
            let mut sum = padding.cast(score.dtype());
            if let Some(causal) = &self.causal {
                sum = key.less_or_equal(query + &causal.past).select(sum, causal.penalty);
            }
            score + if self.bias.is_some() { sum + bias } else { sum }
        })?)
    }
}

/// Whether each key is not padding, shaped to broadcast against the scores.
fn kept_keys(n: &mut Node, mask: Value, shape: &[Dim; 4]) -> Result<Value> {
    let [batch, _, _, total] = shape;
    if n.g.dtype(mask) != DType::I32 {
        invalid!("its mask must be int32, not {}", n.g.dtype(mask));
    }
    let mask = match &n.shape(mask)[..] {
        [count] => return kept_by_bounds(n, mask, count, [batch, total]),
        [rows, keys] => n.g.reshape(mask, [rows, &Dim::ONE, &Dim::ONE, &Dim::ONE, keys])?,
        [rows, queries, keys] => n.g.reshape(mask, [rows, &Dim::ONE, &Dim::ONE, queries, keys])?,
        sizes => unsupported!("a mask of {} axes is not supported", sizes.len()),
    };
    Ok(n.g.map([mask], |[mask]| mask.greater(0))?)
}

/// For a vector of `count` elements that starts with where each row's keys end. If it has twice as many, the
/// rest are where they start. In its third form, the rest only repeat what the shapes say.
fn kept_by_bounds(n: &mut Node, bounds: Value, count: &Dim, sizes: [&Dim; 2]) -> Result<Value> {
    let [batch, total] = sizes;
    let key = n.g.iota(total)?;
    let row_from = |n: &mut Node, first: &Dim| {
        let row = n.narrow(bounds, 0, first, batch, 1)?;
        with_unit_axes(n.g, row, 0, 4)
    };
    let has_starts = if count == batch { Dim::ZERO } else { count.is_equal(batch * 2) };
    let forms = count.is_equal(batch) + &has_starts + count.is_equal(batch * 3 + 2);
    let purpose = "a mask of one axis must have batch, 2 × batch or 3 × batch + 2 elements";
    n.g.require_at_most(&Dim::ONE, &forms, purpose)?;
    let ends = row_from(n, &Dim::ZERO)?;
    if has_starts == 0 {
        return Ok(n.g.map([key, ends], |[key, end]| key.less(end))?);
    }
    let starts = row_from(n, &(&has_starts * batch))?;
    Ok(n.g.map([key, starts, ends], |[key, start, end]| {
        (start * &has_starts).less_or_equal(key) & key.less(end)
    })?)
}
