//! GroupQueryAttention: a decoder's whole attention, with the rotation of its queries and keys, and its cache.

use streamloom_graph::{Builder, Dim, Scalar, Value};

use super::cache::Lengths;
use super::operands::{
    count, pair, per_feature, refuse_flag, score_bias, score_scale, stored_like,
};
use super::rotary::angles_at;
use crate::node::Node;
use crate::operators::compose::{counting, number, padded, sizes_of, with_unit_axes};
use crate::operators::heads::{
    capped, grouped, if_hidden, join_heads, rotated, scores, split_heads, weighted_values,
    zero_hidden_rows,
};
use crate::operators::normalization::{inverse_rms, softmax_along};
use crate::operators::table::{Table, operator};
use crate::{Result, invalid, unsupported};

pub(super) const TABLE: Table = &[operator("GroupQueryAttention", attention).inputs(16)];

fn attention(n: &mut Node) -> Result<Vec<Value>> {
    refuse_other_caches(n)?;
    refuse_flag(n, "qk_output")?;
    let [q, k, v] = projections(n)?;
    let [batch, _, len, _] = sizes_of(n.g, q, "queries")?;
    let lengths = Lengths::of(n, &batch, &len)?;
    let [q, k] = normalized(n, [q, k])?;
    let [q, k] = turned(n, [q, k], &lengths)?;
    let q = stored_like(n, q, 0)?;
    let k = stored_like(n, k, 0)?;
    let past = pair(n, [3, 4], "past keys and past values")?;
    let keys = lengths.present(n, past.map(|[keys, _]| keys), k)?;
    let values = lengths.present(n, past.map(|[_, values]| values), v)?;
    let y = attend(n, [q, keys, values], &lengths)?;
    Ok(vec![join_heads(n.g, y)?, keys, values])
}

/// A cache that is quantised, or that holds only the window.
fn refuse_other_caches(n: &mut Node) -> Result<()> {
    for name in ["k_quant_type", "v_quant_type"] {
        if n.attributes.string(name)?.is_some_and(|kind| kind != "NONE") {
            unsupported!("attribute `{name}` is not supported, unless it is `NONE`");
        }
    }
    for (position, name) in [(12, "k_scale"), (13, "v_scale")] {
        if n.optional(position).is_some() {
            unsupported!("its input {position}, `{name}`, is not supported");
        }
    }
    // It only describes a quantised cache.
    n.attributes.ignore("kv_cache_bit_width");
    refuse_flag(n, "sliding_window_cache")
}

/// The new queries, keys and values, by head.
fn projections(n: &mut Node) -> Result<[Value; 3]> {
    let heads = count(n, "num_heads")?;
    let groups = count(n, "kv_num_heads")?;
    let Some([k, v]) = pair(n, [1, 2], "keys and values")? else {
        let packed = split_heads(n.g, n.input(0)?, &(&heads + &groups * 2))?;
        let parts = n.g.split(packed, 1, &[heads, groups.clone(), groups])?;
        return Ok([parts[0], parts[1], parts[2]]);
    };
    let q = split_heads(n.g, n.input(0)?, &heads)?;
    let [batch, _, len, features] = sizes_of(n.g, q, "queries")?;
    let [k, v] = [k, v].map(|x| {
        let [own_batch, own_len, width] = sizes_of(n.g, x, "keys and values")?;
        if own_len == 0 {
            unsupported!("a step that adds no keys to its cache is not supported");
        }
        n.g.require_equal(&own_batch, &batch, "the queries, keys and values must have one batch")?;
        n.g.require_equal(&own_len, &len, "each query must come with a key and a value")?;
        n.g.require_equal(&width, &(&groups * &features), "all heads must have one width")?;
        let x = n.g.reshape(x, [&batch, &len, &width])?;
        split_heads(n.g, x, &groups)
    });
    Ok([q, k?, v?])
}

/// The queries and keys, with each head divided by its root mean square if there are weights for that.
fn normalized(n: &mut Node, factors: [Value; 2]) -> Result<[Value; 2]> {
    let common = n.attributes.float("qk_norm_epsilon")?.unwrap_or(1e-6);
    let has_weights = pair(n, [14, 15], "`q_norm_weight` and `k_norm_weight`")?.is_some();
    let mut normalize = |x, position, attribute| {
        let epsilon = n.attributes.float(attribute)?.unwrap_or(common);
        if !has_weights {
            return Result::<_>::Ok(x);
        }
        let scale = per_feature(n, position, x, "weights of the norm")?;
        let inverse = inverse_rms(n.g, x, &[3], epsilon)?;
        let y = n.g.map([x, inverse, scale], |[x, inverse, scale]| x * inverse * scale)?;
        stored_like(n, y, 0)
    };
    let [q, k] = factors;
    Ok([normalize(q, 14, "q_norm_epsilon")?, normalize(k, 15, "k_norm_epsilon")?])
}

/// The queries and keys, rotated if the node says so.
fn turned(n: &mut Node, factors: [Value; 2], lengths: &Lengths) -> Result<[Value; 2]> {
    let interleaved = n.attributes.int("rotary_interleaved")? == Some(1);
    if n.attributes.int("do_rotary")? != Some(1) {
        return Ok(factors);
    }
    let Some(tables) = pair(n, [7, 8], "cosines and sines")? else {
        invalid!("`do_rotary` needs cosines and sines")
    };
    let positions = match n.optional(9) {
        Some(given) => given_positions(n, given, lengths)?,
        None => lengths.positions(n.g)?,
    };
    let angles = angles_at(n.g, tables, positions)?;
    let [q, k] = factors.map(|x| rotated(n.g, x, angles, interleaved));
    Ok([q?, k?])
}

/// `position_ids`. In the first prompt, every row counts up from the very first of them.
fn given_positions(n: &mut Node, given: Value, lengths: &Lengths) -> Result<Value> {
    let [batch, len] = sizes_of(n.g, given, "positions")?;
    n.g.require_at_most(&lengths.new, &len, "each new token must have a position")?;
    let own = n.narrow(given, 1, &Dim::ZERO, &lengths.new, 1)?;
    n.g.require_at_most(&Dim::ONE, &(batch * len), "there must be a first position")?;
    let first = n.narrow(given, 0, &Dim::ZERO, &Dim::ONE, 1)?;
    let first = n.narrow(first, 1, &Dim::ZERO, &Dim::ONE, 1)?;
    let steps = n.g.iota(&lengths.new)?;
    let is_first_prompt = lengths.total.is_equal(&lengths.new);
    Ok(n.g.map([own, first, steps], |[own, first, step]| {
        step.constant(&is_first_prompt).equal(1).select(first + step.cast(first.dtype()), own)
    })?)
}

/// The answers to the queries, by group and head, given the whole cache.
fn attend(n: &mut Node, [q, keys, values]: [Value; 3], lengths: &Lengths) -> Result<Value> {
    let [batch, heads, len, _] = sizes_of(n.g, q, "queries")?;
    let [_, groups, _, _] = sizes_of(n.g, keys, "keys")?;
    let sinks = sinks(n, &heads, &groups)?;
    // A sink is a key before the first, whose score is given and whose value is 0. So the softmax stays plain.
    let sink_count = Dim::from(i64::from(sinks.is_some()));
    let with_sink =
        |g: &mut Builder, x, axis| padded(g, x, axis, [sink_count.clone(), Dim::ZERO], 0.0);
    let [keys, values] = [keys, values].map(|cache| {
        let used = n.narrow(cache, 2, &Dim::ZERO, &lengths.total, 1)?;
        with_sink(n.g, used, 2)
    });
    let bias = score_bias(n, 10, &[batch, heads, len, lengths.total.clone()])?.map(|bias| {
        let bias = with_sink(n.g, bias, 3)?;
        grouped(n.g, bias, &groups)
    });
    let mask = Mask::of(n, lengths, &sink_count, bias.transpose()?)?;

    let scale = score_scale(n)?;
    let cap = n.attributes.float("softcap")?.unwrap_or(0.0);
    let scores = scores(n.g, q, keys?, scale)?;
    let mut scores = capped(n.g, scores, cap)?;
    if let Some(sinks) = sinks {
        let operands = [scores, sinks, mask.column];
        scores = n.g.map(operands, |[score, sink, column]| column.equal(0).select(sink, score))?;
    }
    let masked = mask.apply(n.g, scores, |score, bias| score + bias)?;
    let mut weights = softmax_along(n.g, masked, &[4])?;
    if sinks.is_none() && mask.may_hide_all() {
        let of_hidden = mask.apply(n.g, masked, if_hidden)?;
        weights = zero_hidden_rows(n.g, weights, of_hidden)?;
    }
    weighted_values(n.g, weights, values?)
}

/// The score that each head's softmax counts beside those of the keys, if any.
fn sinks(n: &mut Node, heads: &Dim, groups: &Dim) -> Result<Option<Value>> {
    let is_smooth = n.attributes.int("smooth_softmax")? == Some(1);
    let Some(sinks) = n.optional(11) else {
        return is_smooth.then(|| n.filled(0.0, n.g.dtype(n.input(0)?), &[])).transpose();
    };
    let [count] = sizes_of(n.g, sinks, "sinks")?;
    n.g.require_equal(&count, heads, "each head must have one sink")?;
    let sinks = with_unit_axes(n.g, sinks, 1, 2)?;
    grouped(n.g, sinks, groups).map(Some)
}

/// Which columns of the scores each query sees. A key's column is its position plus the number of sinks.
struct Mask {
    query: Value,
    column: Value,
    /// The last column of each query, and with a window the one before its first.
    last: Value,
    before: Option<Value>,
    /// If it is causal, no query sees further than its own number plus this. That follows from `last`, but it
    /// is what tells the planner that keys can be skipped.
    lookahead: Option<Dim>,
    has_sink: bool,
    bias: Option<Value>,
}

impl Mask {
    fn of(n: &mut Node, lengths: &Lengths, sinks: &Dim, bias: Option<Value>) -> Result<Self> {
        let is_causal = n.attributes.flag("causal", true)?;
        let window = n.attributes.int("local_window_size")?.filter(|size| *size >= 0);
        if window.is_some() && !is_causal {
            invalid!("`local_window_size` needs `causal`");
        }
        let g = &mut *n.g;
        let columns = &lengths.total + sinks;
        let query = counting(g, &lengths.new, 1)?;
        let starts = with_unit_axes(g, lengths.starts, 0, 3)?;
        let lasts = with_unit_axes(g, lengths.lasts, 0, 3)?;
        let last = match is_causal {
            true => g.map([starts, lasts, query], |[start, last, query]| {
                (start + query).min(last) + sinks
            })?,
            false => g.map([lasts], |[last]| last + sinks)?,
        };
        let before = window.map(|size| {
            let size = size.min(i32::MAX.into());
            g.map([starts, query], |[start, query]| start + query + sinks - size)
        });
        Ok(Self {
            query,
            column: g.iota(&columns)?,
            last,
            before: before.transpose()?,
            lookahead: is_causal.then(|| columns - &lengths.new),
            has_sink: *sinks != 0,
            bias,
        })
    }

    /// A window may lie wholly in a row's padding, and a bias may be minus infinity.
    fn may_hide_all(&self) -> bool {
        self.before.or(self.bias).is_some()
    }

    /// Maps each score with its bias, which is worked out on the spot and never stored.
    fn apply(
        &self,
        g: &mut Builder,
        scores: Value,
        function: impl for<'a> FnOnce(Scalar<'a>, Scalar<'a>) -> Scalar<'a>,
    ) -> Result<Value> {
        let zero = number(g, 0.0)?;
        let before = self.before.unwrap_or(zero);
        let inputs =
            [scores, self.bias.unwrap_or(zero), self.query, self.column, self.last, before];
        Ok(g.map(inputs, |[score, bias, query, column, last, before]| {
            let mut is_seen = column.less_or_equal(last);
            if self.before.is_some() {
                let is_near = before.less(column);
                is_seen = is_seen & if self.has_sink { is_near | column.equal(0) } else { is_near };
            }
            if let Some(lookahead) = &self.lookahead {
                is_seen = is_seen & column.less_or_equal(query + lookahead);
            }
            function(score, is_seen.select(bias.cast(score.dtype()), f64::NEG_INFINITY))
        })?)
    }
}
