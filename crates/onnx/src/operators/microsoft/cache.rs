//! The cache of GroupQueryAttention, in which each row of the batch has a length of its own.
//!
//! ```text
//!            0         start        start + new             capacity
//! present:   | the past's | the new tokens' | zeros            |
//! ```
//!
//! `start` is the row's length less the number of new tokens. A row of the first prompt may be shorter than
//! that number: it starts at 0, and its last tokens are padding.

use streamloom_graph::{Builder, Dim, Value};

use super::operands::{from_start, stored_like};
use crate::Result;
use crate::node::Node;
use crate::operators::compose::{counting, sizes_of, with_unit_axes};

/// How far each row of the batch reaches in this step.
pub(super) struct Lengths {
    /// The number of new tokens.
    pub new: Dim,
    /// No row is longer.
    pub total: Dim,
    /// The position of each row's first new token, as int32 `[batch, 1]`.
    pub starts: Value,
    /// The position of each row's last token that is not padding, likewise.
    pub lasts: Value,
}

impl Lengths {
    /// From `seqlens_k` and `total_sequence_length`.
    pub fn of(n: &mut Node, batch: &Dim, new: &Dim) -> Result<Self> {
        let total = n.g.read_size(n.input(6)?)?;
        n.g.require_at_most(&Dim::ONE, new, "a step must have a token")?;
        n.g.require_at_most(new, &total, "the total length must include the new tokens")?;
        let lasts = n.g.reshape(n.input(5)?, [batch, &Dim::ONE])?;
        let lasts = from_start(n.g, lasts)?;
        let lasts = n.g.checked_indices(lasts, &total)?;
        let starts = n.g.map([lasts], |[last]| (last + 1 - new).max(0))?;
        Ok(Self { new: new.clone(), total, starts, lasts })
    }

    /// The position of each new token, as int32 `[batch, new]`.
    pub fn positions(&self, g: &mut Builder) -> Result<Value> {
        let steps = g.iota(&self.new)?;
        Ok(g.map([self.starts, steps], |[start, step]| start + step)?)
    }

    /// The cache after this step, given the `new` keys or values by head. It grows by the new tokens, or else
    /// has room for the total already, and keeps its size.
    pub fn present(&self, n: &mut Node, past: Option<Value>, new: Value) -> Result<Value> {
        let purpose = "the total length must be that of the cache and the new tokens together, \
                       or fit in the cache";
        let Some(past) = past else {
            n.g.require_equal(&self.total, &self.new, purpose)?;
            return Ok(new);
        };
        let [batch, heads, _, features] = sizes_of(n.g, new, "keys and values")?;
        let [past_batch, past_heads, held, past_features] = sizes_of(n.g, past, "cache")?;
        for (own, wanted) in
            [(past_batch, &batch), (past_heads, &heads), (past_features, &features)]
        {
            n.g.require_equal(&own, wanted, "the cache must agree with the new keys and values")?;
        }
        let capacity = self.total.maximum(&held);
        let added = &capacity - &held;
        let grows = held.is_less(&self.total);
        n.g.require_equal(&added, &(grows * &self.new), purpose)?;
        // A file may leave the width of a head symbolic, but an attention kernel needs the constant.
        let past = n.narrow(past, 3, &Dim::ZERO, &features, 1)?;
        let past = n.narrow(past, 1, &Dim::ZERO, &heads, 1)?;
        let past = n.narrow(past, 0, &Dim::ZERO, &batch, 1)?;

        // A single new token needs no gather, which would be most of the cost of a step with a long cache.
        // So the cache's positions go to one of two parts, and the other is empty.
        let for_one = self.new.is_equal(1) * &held;
        let for_several = &held - &for_one;
        let only = n.narrow(new, 2, &Dim::ZERO, &Dim::ONE, 1)?;
        let offsets = self.offsets(n.g, &Dim::ZERO, &for_one)?;
        let old = n.narrow(past, 2, &Dim::ZERO, &for_one, 1)?;
        let after_one = self.merged(n, old, only, offsets)?;

        let offsets = self.offsets(n.g, &for_one, &for_several)?;
        let old = n.narrow(past, 2, &for_one, &for_several, 1)?;
        let nearest = self.nearest(n.g, new, offsets)?;
        let after_several = self.merged(n, old, nearest, offsets)?;

        // No row starts beyond the cache, so nothing here is old.
        let offsets = self.offsets(n.g, &held, &added)?;
        let nearest = self.nearest(n.g, new, offsets)?;
        let further = self.merged(n, nearest, nearest, offsets)?;
        let present = n.g.concat(&[after_one, after_several, further], 2)?;
        let appended = self.appended(n, past, new, &held)?;
        n.g.offer_append(present, appended);
        Ok(present)
    }

    /// The cache as a sequence carries it, which can only be appended to. A row that would start anywhere
    /// but after all that it has `held` fails the run.
    fn appended(&self, n: &mut Node, past: Value, new: Value, held: &Dim) -> Result<Value> {
        // All layers share these nodes, and the message of a failure has the first one's name.
        let g = n.g.name("the distance of a row's length from that of its carried cache");
        let gaps = g.map([self.starts], |[start]| (start - held).abs())?;
        let gaps = n.g.name(&n.name).checked_indices(gaps, &Dim::ONE)?;
        let gaps = with_unit_axes(n.g, gaps, 0, 2)?;
        // The check is made only if something depends on it.
        let new = n.g.map([new, gaps], |[new, gap]| gap.equal(0).select(new, 0))?;
        let new = stored_like(n, new, 0)?;
        Ok(n.g.concat(&[past, new], 2)?)
    }

    /// How far each of `len` positions, from `first` on, lies after its row's start: `[batch, 1, len, 1]`.
    fn offsets(&self, g: &mut Builder, first: &Dim, len: &Dim) -> Result<Value> {
        let starts = with_unit_axes(g, self.starts, 0, 2)?;
        let steps = counting(g, len, 1)?;
        Ok(g.map([starts, steps], |[start, step]| step + first - start)?)
    }

    /// The `new` token at each of the `offsets`, or else the nearest to it.
    fn nearest(&self, g: &mut Builder, new: Value, offsets: Value) -> Result<Value> {
        let [batch, heads, _, features] = sizes_of(g, new, "keys and values")?;
        let [_, _, len, _] = sizes_of(g, offsets, "positions")?;
        let last = &self.new - 1;
        let indices = g.map([offsets], |[offset]| offset.min(&last).max(0))?;
        let indices = g.broadcast(indices, &[batch, heads, len, features])?;
        Ok(g.gather_elements(new, indices, 2)?)
    }

    /// A stretch of the cache after this step, from what is `old` and what is `new` at each of its `offsets`.
    fn merged(&self, n: &mut Node, old: Value, new: Value, offsets: Value) -> Result<Value> {
        let merged = n.g.map([old, new, offsets], |[old, new, offset]| {
            offset.less(0).select(old, offset.less(&self.new).select(new, 0))
        })?;
        stored_like(n, merged, 0)
    }
}
