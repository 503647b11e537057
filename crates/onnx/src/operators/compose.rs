//! Small compositions that several operators share.

use streamloom_graph::{Builder, DType, Dim, Reduction, Tensor, Value, show_shape};

use crate::node::Node;
use crate::{Result, invalid};

/// `x` as float32, unless it is float64.
pub(super) fn widened(g: &mut Builder, x: Value) -> Result<Value> {
    Ok(g.cast(x, if g.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 })?)
}

/// A float32 scalar.
pub(super) fn number(g: &mut Builder, value: f64) -> Result<Value> {
    Ok(g.constant(Tensor::scalar(value as f32))?)
}

/// The shape of a value that must have `N` axes.
pub(super) fn sizes_of<const N: usize>(g: &Builder, x: Value, what: &str) -> Result<[Dim; N]> {
    match <[Dim; N]>::try_from(g.shape(x).to_vec()) {
        Ok(sizes) => Ok(sizes),
        Err(shape) => invalid!("its {what} must have {N} axes, not {}", show_shape(&shape)),
    }
}

/// `x` with `before` new axes of size 1 at the front, and `after` at the end.
pub(super) fn with_unit_axes(
    g: &mut Builder,
    x: Value,
    before: usize,
    after: usize,
) -> Result<Value> {
    let shape = [vec![Dim::ONE; before], g.shape(x).to_vec(), vec![Dim::ONE; after]];
    Ok(g.reshape(x, shape.concat())?)
}

/// The int32 numbers below `len`, followed by `after` axes of size 1.
pub(super) fn counting(g: &mut Builder, len: impl Into<Dim>, after: usize) -> Result<Value> {
    let numbers = g.iota(len)?;
    with_unit_axes(g, numbers, 0, after)
}

/// Position `at` of `axis`, which stays, with size 1.
pub(super) fn part(g: &mut Builder, x: Value, axis: usize, at: usize) -> Result<Value> {
    Ok(g.slice(x, axis, at, at + 1, 1)?)
}

pub(super) fn reversed(g: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    Ok(g.slice(x, axis, -1, i64::MIN, -1)?)
}

/// `x` with `value` laid before and after it along `axis`, which it must have.
pub(super) fn padded(
    g: &mut Builder,
    x: Value,
    axis: usize,
    widths: [Dim; 2],
    value: f64,
) -> Result<Value> {
    let dtype = g.dtype(x);
    let mut shape = g.shape(x).to_vec();
    let value = number(g, value)?;
    let value = g.cast(value, dtype)?;
    let [before, after] = widths.map(|width| {
        shape[axis] = width;
        g.broadcast(value, &shape)
    });
    Ok(g.concat(&[before?, x, after?], axis)?)
}

/// A sum over `count` taps. `terms` gives those from one position up to another, along `axis`, which
/// stays in the result with size 1. A few taps are added in a map, which is quicker than short rows.
pub(super) fn sum_of_taps(
    g: &mut Builder,
    count: &Dim,
    axis: usize,
    terms: impl Fn(&mut Builder, Dim, Dim) -> Result<Value>,
) -> Result<Value> {
    let Some(count @ 1..=16) = count.constant() else {
        let all = terms(g, Dim::ZERO, count.clone())?;
        return Ok(g.reduce(all, Reduction::Sum, &[axis])?);
    };
    let mut sum = terms(g, Dim::ZERO, Dim::ONE)?;
    for tap in 1..count {
        let term = terms(g, tap.into(), (tap + 1).into())?;
        sum = g.map([sum, term], |[sum, term]| sum + term)?;
    }
    Ok(sum)
}

/// A weighted value. A weight of 0 leaves it out, even if it is not finite.
pub(super) fn weighted(g: &mut Builder, x: Value, weights: Value) -> Result<Value> {
    Ok(g.map([x, weights], |[x, weight]| {
        let weight = weight.cast(x.dtype());
        weight.equal(0).select(weight, x * weight)
    })?)
}

/// Replaces `axis` of `x` by weighted sums of its elements. `indices` and `weights` are `[taps, size]`.
pub(super) fn blend(
    g: &mut Builder,
    x: Value,
    axis: usize,
    indices: Value,
    weights: Value,
) -> Result<Value> {
    let [taps, size] = sizes_of(g, indices, "taps")?;
    let mut shape = g.shape(x).to_vec();
    let weights = with_unit_axes(g, weights, 0, shape.len() - axis - 1)?;
    let sum = sum_of_taps(g, &taps, axis, |g, from, to| {
        let indices = g.slice(indices, 0, &from, &to, 1)?;
        let weights = g.slice(weights, 0, from, to, 1)?;
        let picked = g.gather(x, indices, axis)?;
        weighted(g, picked, weights)
    })?;
    shape[axis] = size;
    Ok(g.reshape(sum, shape)?)
}

impl Node<'_, '_> {
    /// What the string attribute `name` stands for among `choices`, of which the first is the default.
    pub(super) fn one_of<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(given) = self.attributes.string(name)? else { return Ok(choices[0].1) };
        match choices.iter().find(|(known, _)| *known == given) {
            Some((_, choice)) => Ok(*choice),
            None => invalid!("`{name}` cannot be `{given}`"),
        }
    }

    /// An optional input, unless it has no elements, which is how some files leave one out.
    pub(super) fn nonempty(&self, position: usize) -> Option<Value> {
        self.optional(position).filter(|x| Dim::product(self.g.shape(*x)) != 0)
    }
}
