//! What several of ONNX Runtime's operators do with their inputs and attributes.

use streamloom_graph::{Builder, DType, Dim, Value};

use crate::attributes::required;
use crate::item::Item;
use crate::node::Node;
use crate::operators::compose::sizes_of;
use crate::operators::window::positive;
use crate::{Result, invalid, unsupported};

/// The size of the last axis of `x`.
pub(super) fn width(n: &Node, x: Value) -> Result<Dim> {
    match n.g.shape(x).last() {
        Some(width) => Ok(width.clone()),
        None => invalid!("its input must have an axis"),
    }
}

/// Input `position`, which must have an element for each position along the last axis of `x`.
pub(super) fn per_feature(n: &mut Node, position: usize, x: Value, what: &str) -> Result<Value> {
    let vector = n.input(position)?;
    let [len] = sizes_of(n.g, vector, what)?;
    let width = width(n, x)?;
    n.g.require_equal(&len, &width, "a scale or a bias must be as long as the last axis")?;
    Ok(vector)
}

/// `x` plus the bias that is input `position`, along the last axis.
pub(super) fn with_bias(n: &mut Node, x: Value, position: usize) -> Result<Value> {
    let bias = per_feature(n, position, x, "bias")?;
    Ok(n.g.map([x, bias], |[x, bias]| x + bias)?)
}

/// As [`with_bias`], for an optional input.
pub(super) fn with_any_bias(n: &mut Node, x: Value, position: usize) -> Result<Value> {
    n.optional(position).map_or(Ok(x), |_| with_bias(n, x, position))
}

/// The same value, but if it reaches memory it does so in the type that the file gives input `position`.
/// So what lies between the steps of one operator is as narrow as it would be between two operators.
pub(super) fn stored_like(n: &mut Node, x: Value, position: usize) -> Result<Value> {
    let given = n.items.get(position).and_then(Item::tensor).map(|input| n.g.dtype(input));
    let Some(half) = given.filter(|dtype| dtype.is_half()) else { return Ok(x) };
    let stored = n.g.store_as(x, half)?;
    Ok(n.g.cast(stored, DType::F32)?)
}

/// `indices`, with each negative one out of every range, where a gather would count it from the end.
pub(super) fn from_start(g: &mut Builder, indices: Value) -> Result<Value> {
    if !matches!(g.dtype(indices), DType::I32 | DType::I64) {
        invalid!("its indices must be int32 or int64, not {}", g.dtype(indices));
    }
    let beyond = i64::from(i32::MAX);
    Ok(g.map([indices], |[index]| index.less(0).select(index.constant(beyond), index))?)
}

/// The rows of a matrix. An index that is not one of them fails the run.
pub(super) fn rows_at(g: &mut Builder, table: Value, indices: Value, what: &str) -> Result<Value> {
    sizes_of::<2>(g, table, what)?;
    let indices = from_start(g, indices)?;
    Ok(g.gather(table, indices, 0)?)
}

/// A required attribute that counts something.
pub(super) fn count(n: &mut Node, name: &str) -> Result<Dim> {
    let count = required(name, n.attributes.int(name)?)?;
    Ok(positive(count, &format!("`{name}`"))?.into())
}

/// Accounts for an attribute that turns on something which is not supported, unless it is 0.
pub(super) fn refuse_flag(n: &mut Node, name: &str) -> Result<()> {
    if n.attributes.flag(name, false)? {
        unsupported!("attribute `{name}` is not supported, unless it is 0");
    }
    Ok(())
}

/// The attribute `scale` of an attention, where 0 stands for the default.
pub(super) fn score_scale(n: &mut Node) -> Result<Option<f64>> {
    Ok(n.attributes.float("scale")?.filter(|scale| *scale != 0.0))
}

/// The optional input `position`, which is added to scores of `[batch, heads, queries, keys]`, at that shape.
pub(super) fn score_bias(n: &mut Node, position: usize, shape: &[Dim; 4]) -> Result<Option<Value>> {
    let Some(bias) = n.optional(position) else { return Ok(None) };
    sizes_of::<4>(n.g, bias, "attention bias")?;
    Ok(Some(n.g.broadcast(bias, shape)?))
}

/// Two optional inputs that only come together.
pub(super) fn pair(n: &Node, positions: [usize; 2], what: &str) -> Result<Option<[Value; 2]>> {
    match positions.map(|position| n.optional(position)) {
        [Some(first), Some(second)] => Ok(Some([first, second])),
        [None, None] => Ok(None),
        _ => invalid!("it must have both {what}, or neither"),
    }
}
