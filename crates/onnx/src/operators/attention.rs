//! Attention, and the rotation of its queries and keys.

use streamloom_graph::{Builder, DType, Dim, Scalar, Value};

use super::compose::{counting, number, padded, sizes_of, widened, with_unit_axes};
use super::heads::{
    as_given, by_head, capped, grouped, if_hidden, rotated, scaled, scores, weighted_values,
    zero_hidden_rows,
};
use super::loops::{TimeStep, recurrence};
use super::normalization::softmax_along;
use super::table::OutputType::Like;
use super::table::{Table, operator};
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("Attention", attention).output_types(&[Like(0), Like(0), Like(2)]),
    operator("LinearAttention", linear).own_types(),
    operator("RotaryEmbedding", rotary),
];

/// The queries, keys and values, by head.
fn heads(n: &mut Node) -> Result<[Value; 3]> {
    let query_heads = n.attributes.int("q_num_heads")?;
    let key_heads = n.attributes.int("kv_num_heads")?;
    Ok([
        by_head(n.g, n.input(0)?, "q_num_heads", query_heads)?,
        by_head(n.g, n.input(1)?, "kv_num_heads", key_heads)?,
        by_head(n.g, n.input(2)?, "kv_num_heads", key_heads)?,
    ])
}

fn attention(n: &mut Node) -> Result<Vec<Value>> {
    let [q, mut k, mut v] = heads(n)?;
    let mut past = Dim::ZERO;
    match (n.optional(4), n.optional(5)) {
        (Some(keys), Some(values)) => {
            [_, _, past, _] = sizes_of(n.g, keys, "past keys")?;
            k = n.g.concat(&[keys, k], 2)?;
            v = n.g.concat(&[values, v], 2)?;
        }
        (None, None) => {}
        _ => invalid!("it must have both past keys and past values, or neither"),
    }
    let scale = n.attributes.float("scale")?;
    let cap = n.attributes.float("softcap")?.unwrap_or(0.0);
    let Ok(shown @ 0..4) = usize::try_from(n.attributes.int("qk_matmul_output_mode")?.unwrap_or(0))
    else {
        invalid!("`qk_matmul_output_mode` must be from 0 to 3")
    };
    // Nothing is computed in less than float32, so only float64, whose code is 11, asks for more.
    let given = n.g.dtype(q);
    let is_precise = n.attributes.int("softmax_precision")? == Some(11);
    let dtype = if is_precise || given == DType::F64 { DType::F64 } else { DType::F32 };
    let [batch, heads, len, _] = sizes_of(n.g, q, "queries")?;
    let [_, groups, total, _] = sizes_of(n.g, k, "keys")?;
    let [queries, keys, values] = [q, k, v].map(|x| n.g.cast(x, dtype));

    let scores = scores(n.g, queries?, keys?, scale)?;
    let capped = capped(n.g, scores, cap)?;
    let shape = [batch, heads, len, total];
    let masks = Masks::of(n, &groups, &shape, past)?;
    let masked = match &masks {
        Some(masks) => masks.apply(n.g, capped, |score, bias| score + bias)?,
        None => capped,
    };
    let mut weights = softmax_along(n.g, masked, &[4])?;
    // Causality alone leaves every query a key.
    if let Some(masks) = masks.filter(|_| n.optional(3).or(n.optional(6)).is_some()) {
        let of_hidden = masks.apply(n.g, masked, if_hidden)?;
        weights = zero_hidden_rows(n.g, weights, of_hidden)?;
    }
    let y = weighted_values(n.g, weights, values?)?;
    let mut outputs = vec![as_given(n.g, y, n.input(0)?)?, k, v];
    if n.outputs > 3 {
        let shown = n.g.cast([scores, capped, masked, weights][shown], given)?;
        outputs.push(n.g.reshape(shown, shape)?);
    }
    Ok(outputs)
}

/// What hides keys from queries. As the standard has it, it all comes down to a bias that is added to
/// the scores, so a score that is NaN stays so.
struct Masks {
    /// The mask that was given, and the positions of the queries and of the keys.
    given: Option<Value>,
    query: Value,
    key: Value,
    /// How many keys of each batch are not padding.
    lengths: Option<Value>,
    /// If it is causal, the number of past keys.
    past: Option<Dim>,
}

impl Masks {
    /// For scores in `groups`, whose `shape` is `[batch, heads, queries, keys]` otherwise.
    fn of(n: &mut Node, groups: &Dim, shape: &[Dim; 4], past: Dim) -> Result<Option<Self>> {
        let [batch, _, len, total] = shape;
        let past = n.attributes.flag("is_causal", false)?.then_some(past);
        if past.is_none() && n.optional(3).or(n.optional(6)).is_none() {
            return Ok(None);
        }
        let given = n.optional(3).map(|mut mask| {
            // From opset 24, a short mask hides the keys that it does not reach.
            if let (24.., [outer @ .., width]) = (n.opset, &n.shape(mask)[..]) {
                n.g.require_at_most(width, total, "the mask cannot be longer than the keys")?;
                let hidden = if n.g.dtype(mask) == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
                mask = padded(n.g, mask, outer.len(), [Dim::ZERO, total - width], hidden)?;
            }
            mask = n.g.broadcast(mask, shape)?;
            grouped(n.g, mask, groups)
        });
        let given = given.transpose()?;
        let query = counting(n.g, len, 1)?;
        let key = n.g.iota(total)?;
        let lengths = n.optional(6).map(|lengths| {
            let lengths = n.g.reshape(lengths, [batch])?;
            with_unit_axes(n.g, lengths, 0, 4)
        });
        Ok(Some(Self { given, query, key, lengths: lengths.transpose()?, past }))
    }

    /// Maps each score with its bias, which is worked out on the spot and never stored.
    fn apply(
        &self,
        g: &mut Builder,
        scores: Value,
        function: impl for<'a> FnOnce(Scalar<'a>, Scalar<'a>) -> Scalar<'a>,
    ) -> Result<Value> {
        let lengths = self.lengths.map_or_else(|| number(g, 0.0), Ok)?;
        let given = self.given.map_or_else(|| number(g, 0.0), Ok)?;
        let inputs = [scores, given, self.query, self.key, lengths];
        Ok(g.map(inputs, |[score, mask, query, key, length]| {
            let mut bias = score.constant(0);
            if mask.dtype() == DType::Bool {
                bias = mask.select(bias, f64::NEG_INFINITY);
            }
            if let Some(past) = &self.past {
                bias = key.less_or_equal(query + past).select(bias, f64::NEG_INFINITY);
            }
            if self.lengths.is_some() {
                bias = key.cast(length.dtype()).less(length).select(bias, f64::NEG_INFINITY);
            }
            if self.given.is_some() && mask.dtype() != DType::Bool {
                let is_alone = self.past.is_none() && self.lengths.is_none();
                let mask = mask.cast(score.dtype());
                bias = if is_alone { mask } else { mask + bias };
            }
            function(score, bias)
        })?)
    }
}

/// A matrix for each key head decays, learns each key's value, and answers the queries.
fn linear(n: &mut Node) -> Result<Vec<Value>> {
    // It is a hint for kernels that take several steps at once.
    n.attributes.ignore("chunk_size");
    let rules = [
        ("gated_delta", (true, true)),
        ("linear", (false, false)),
        ("gated", (true, false)),
        ("delta", (false, true)),
    ];
    let (decays, corrects) = n.one_of("update_rule", &rules)?;
    if (decays, corrects) != (n.optional(4).is_some(), n.optional(5).is_some()) {
        invalid!("it must have `decay` and `beta` exactly if its `update_rule` uses them");
    }
    let scale = n.attributes.float("scale")?.filter(|scale| *scale != 0.0);
    let [q, k, v] = heads(n)?;
    let [batch, heads, len, features] = sizes_of(n.g, q, "queries")?;
    let [_, groups, _, width] = sizes_of(n.g, v, "values")?;

    // Each becomes `[time, batch, groups, rows, columns]`.
    let mut items = Vec::new();
    for x in [q, k, v] {
        let x = grouped(n.g, x, &groups)?;
        items.push(n.g.transpose(x, &[3, 0, 1, 2, 4])?);
    }
    for gate in [n.optional(4), n.optional(5)].into_iter().flatten() {
        let [_, _, size] = sizes_of(n.g, gate, "gates")?;
        let own = if size == 1 { Dim::ONE } else { groups.clone() };
        let gate = n.g.reshape(gate, [&batch, &len, &own, &size.floor_div(&own), &Dim::ONE])?;
        items.push(n.g.transpose(gate, &[1, 0, 2, 3, 4])?);
    }
    let items = items.into_iter().map(|x| widened(n.g, x)).collect::<Result<Vec<_>>>()?;
    let past = n.optional(3).map_or_else(|| n.filled(0.0, n.g.dtype(q), &[]), Ok)?;
    let state = n.g.cast(past, n.g.dtype(items[0]))?;
    let state = n.g.broadcast(state, &[&batch, &groups, &features, &width].map(Dim::clone))?;

    let item = [&n.shape(items[0])[1..4], std::slice::from_ref(&width)].concat();
    let all = TimeStep { state: &[state], items: &items, shared: &[] };
    let (last, y) = recurrence(n, all, &item, &|g, TimeStep { state, items, .. }| {
        let mut state = state[0];
        let [query, key, mut value] = [0, 1, 2].map(|at| items[at]);
        if decays {
            state = g.map([state, items[3]], |[state, decay]| state * decay.exp())?;
        }
        if corrects {
            let recalled = g.matmul(key, state)?;
            let rate = items[items.len() - 1];
            value = g.map([value, recalled, rate], |[value, old, rate]| (value - old) * rate)?;
        }
        let key = g.transpose(key, &[0, 1, 3, 2])?;
        state = g.map([state, key, value], |[state, key, value]| state + key * value)?;
        Ok((vec![state], g.matmul(query, state)?))
    })?;
    let y = n.g.map([y], |[y]| scaled(y, scale, &features))?;
    let y = n.g.reshape(y, [len, batch, heads, width])?;
    let y = n.g.transpose(y, &[1, 2, 0, 3])?;
    Ok(vec![as_given(n.g, y, n.input(0)?)?, n.g.cast(last[0], n.g.dtype(past))?])
}

fn rotary(n: &mut Node) -> Result<Vec<Value>> {
    let heads = n.attributes.int("num_heads")?;
    let x = by_head(n.g, n.input(0)?, "num_heads", heads)?;
    let interleaved = n.attributes.flag("interleaved", false)?;
    let [_, _, _, features] = sizes_of(n.g, x, "input")?;
    let turned = match n.attributes.int("rotary_embedding_dim")? {
        None | Some(0) => features,
        Some(size) => size.into(),
    };
    let [cos, sin] = [1, 2].map(|position| {
        let mut table = n.input(position)?;
        if let Some(positions) = n.optional(3) {
            table = n.g.gather(table, positions, 0)?;
        }
        let [_, _, size] = sizes_of(n.g, table, "sines and cosines, by position,")?;
        n.g.require_equal(&turned, &(size * 2), "each pair of features must have one angle")?;
        // The table's own size may be symbolic, where the head's is a constant.
        n.narrow(table, 2, &Dim::ZERO, &turned.floor_div(2), 1)
    });
    let y = rotated(n.g, x, [cos?, sin?], interleaved)?;
    Ok(vec![as_given(n.g, y, n.input(0)?)?])
}
