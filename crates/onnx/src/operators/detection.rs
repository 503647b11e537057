//! Non-maximum suppression.

use streamloom_graph::{Builder, DType, Dim, Tensor, Value};

use super::compose::{number, sizes_of, with_unit_axes};
use super::table::{Table, operator};
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[operator("NonMaxSuppression", suppress)];

/// The low and the high edge of each box along each of two axes, as `[batch, 4, boxes]`.
fn edges(g: &mut Builder, boxes: Value, centred: bool) -> Result<Value> {
    let boxes = g.transpose(boxes, &[0, 2, 1])?;
    let halves = g.split(boxes, 1, &[2.into(), 2.into()])?;
    let pair = [halves[0], halves[1]];
    let low = g.map(pair, |[a, b]| if centred { a - b * 0.5 } else { a.min(b) })?;
    let high = g.map(pair, |[a, b]| if centred { a + b * 0.5 } else { a.max(b) })?;
    Ok(g.concat(&[low, high], 1)?)
}

/// Each class of each image is a row of boxes, with the best first.
fn suppress(n: &mut Node) -> Result<Vec<Value>> {
    let boxes = n.input(0)?;
    let scores = n.input(1)?;
    let centred = match n.attributes.int("center_point_box")?.unwrap_or(0) {
        format @ (0 | 1) => format == 1,
        other => invalid!("`center_point_box` cannot be {other}"),
    };
    let [images, len, _] = sizes_of(n.g, boxes, "boxes")?;
    let [batch, classes, count] = sizes_of(n.g, scores, "scores")?;
    n.g.require_equal(&images, &batch, "the boxes and the scores must have the same batch")?;
    n.g.require_equal(&len, &count, "each box must have a score")?;
    if count == 0 || n.nonempty(2).is_none() {
        return Ok(vec![n.g.constant(Tensor::new([0, 3], Vec::<i64>::new())?)?]);
    }
    let limit = n.required_scalar(2)?;
    let edges = edges(n.g, boxes, centred)?;
    let overlap = if n.nonempty(3).is_some() { n.required_scalar(3)? } else { number(n.g, 0.0)? };
    let left = match n.nonempty(4) {
        Some(_) => {
            let least = n.required_scalar(4)?;
            n.g.map([scores, least], |[score, least]| score.greater(least))?
        }
        None => n.g.map([scores], |[score]| !score.is_nan())?,
    };

    let g = &mut *n.g;
    let rows = &batch * &classes;
    let order = g.argsort(scores, true)?;
    let left = g.gather_elements(left, order, 2)?;
    let left = g.reshape(left, [&rows, &count])?;
    let all = [batch.clone(), classes.clone(), 4.into(), count.clone()];
    let edges = g.reshape(edges, [&batch, &Dim::ONE, &all[2], &count])?;
    let edges = g.broadcast(edges, &all)?;
    let boxes = g.reshape(order, [&batch, &classes, &Dim::ONE, &count])?;
    let boxes = g.broadcast(boxes, &all)?;
    let edges = g.gather_elements(edges, boxes, 3)?;
    let edges = g.reshape(edges, [&rows, &all[2], &count])?;
    let kept = g.suppress(edges, left, overlap, limit)?;

    let places = g.nonzero(kept)?;
    let places = with_unit_axes(g, places, 0, 1)?;
    let order = g.reshape(order, [rows * &count])?;
    let columns = [
        g.map([places], |[at]| at / &count / &classes)?,
        g.map([places], |[at]| at / &count % &classes)?,
        g.gather(order, places, 0)?,
    ];
    let rows = g.concat(&columns, 1)?;
    Ok(vec![g.cast(rows, DType::I64)?])
}
