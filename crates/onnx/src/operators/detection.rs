//! The operators of object detection, which work on boxes.

use streamloom_graph::{Builder, DType, Dim, Reduction, Tensor, Value};

use super::compose::{blend, counting, number, part, sizes_of, with_unit_axes};
use super::sampling::{Kernel, clamped};
use super::table::{Table, operator};
use super::window::positive;
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[
    operator("MaxRoiPool", roi_pool),
    operator("NonMaxSuppression", suppress),
    operator("RoiAlign", roi_align),
];

/// The greatest of `counts`, which has one for each box, and at least 1. Each run reads it back.
fn most(g: &mut Builder, counts: Value) -> Result<Dim> {
    let most = g.reduce(counts, Reduction::Max, &(0..g.shape(counts).len()).collect::<Vec<_>>())?;
    let most = g.map([most], |[most]| most.cast(DType::I32).max(1))?;
    Ok(g.read_size(most)?)
}

/// One reduction over `[boxes, channels, rows, columns, taps down, taps across]`. A small bin repeats
/// its last element.
fn roi_pool(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let boxes = n.input(1)?;
    let scale = n.attributes.float("spatial_scale")?.unwrap_or(1.0);
    let bins = required("pooled_shape", n.attributes.ints("pooled_shape")?)?;
    let &[rows @ 1..=i64::MAX, columns @ 1..=i64::MAX] = &bins[..] else {
        invalid!("`pooled_shape` must be two sizes")
    };
    let g = &mut *n.g;
    let [batch, channels, height, width] = sizes_of(g, x, "input")?;
    let [count, five] = sizes_of(g, boxes, "boxes")?;
    g.require_equal(&five, &5.into(), "a box must have an image and 4 coordinates")?;
    let boxes = with_unit_axes(g, boxes, 0, 4)?;
    let channel = counting(g, &channels, 4)?;
    let images = part(g, boxes, 1, 0)?;
    let images = g.cast(images, DType::I32)?;
    let images = g.checked_indices(images, &batch)?;
    let mut indices = g.map([images, channel], |[image, channel]| image * &channels + channel)?;
    let mut lengths = Vec::new();
    for (axis, (size, bins)) in [(&height, rows), (&width, columns)].into_iter().enumerate() {
        let [first, last] = [2 - axis, 4 - axis].map(|at| {
            let edge = part(g, boxes, 1, at)?;
            Result::<_>::Ok(g.map([edge], |[edge]| {
                let rounded = ((edge * scale).abs() + 0.5).floor();
                edge.less(0).select(-rounded, rounded)
            })?)
        });
        let operands = [first?, last?, counting(g, bins, 3 - axis)?];
        let [start, end] = [false, true].map(|is_end| {
            g.map(operands, |[first, last, cell]| {
                let bin = (last - first + 1.0).max(1) / bins;
                let at = (cell + i64::from(is_end)).cast(bin.dtype()) * bin;
                clamped(first + if is_end { at.ceil() } else { at.floor() }, &(size + 1))
            })
        });
        let start = start?;
        let end = end?;
        lengths.push(g.map([start, end], |[start, end]| end - start)?);
        let taps = most(g, lengths[axis])?;
        let tap = counting(g, taps, 1 - axis)?;
        indices = g.map([indices, start, end, tap], |[outer, start, end, tap]| {
            outer * size + (start + tap).min(end - 1).max(0)
        })?;
    }
    let flat = g.reshape(x, [batch * &channels * height * width])?;
    let picked = g.gather(flat, indices, 0)?;
    let y = g.reduce(picked, Reduction::Max, &[4, 5])?;
    let y = g.map([y, lengths[0], lengths[1]], |[y, a, b]| a.min(b).greater(0).select(y, 0))?;
    Ok(vec![g.reshape(y, [count, channels, rows.into(), columns.into()])?])
}

/// The taps are laid out as `[samples down, 2, samples across, 2, boxes, rows, columns]`, where each 2
/// is a sample's neighbours. Each tap picks all the channels of one position.
fn roi_align(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let boxes = n.input(1)?;
    let images = n.input(2)?;
    let reduction = n.one_of("mode", &[("avg", Reduction::Sum), ("max", Reduction::Max)])?;
    let shifts = [("half_pixel", 0.5), ("output_half_pixel", 0.0)];
    let shift =
        if n.opset < 16 { 0.0 } else { n.one_of("coordinate_transformation_mode", &shifts)? };
    let [rows, columns] = ["output_height", "output_width"]
        .map(|name| positive(n.attributes.int(name)?.unwrap_or(1), "the size of its output"));
    let bins = [rows?, columns?];
    let scale = n.attributes.float("spatial_scale")?.unwrap_or(1.0);
    let ratio = n.attributes.int("sampling_ratio")?.unwrap_or(0);
    let g = &mut *n.g;
    let [batch, channels, height, width] = sizes_of(g, x, "input")?;
    let [count, four] = sizes_of(g, boxes, "boxes")?;
    g.require_equal(&four, &4.into(), "a box must have 4 coordinates")?;
    let boxes = with_unit_axes(g, boxes, 0, 1)?;
    let images = g.reshape(images, [&count])?;
    let images = g.checked_indices(images, &batch)?;
    let mut indices = with_unit_axes(g, images, 0, 2)?;

    let mut axes = Vec::new();
    for (axis, size) in [&height, &width].into_iter().enumerate() {
        let [start, end] = [1 - axis, 3 - axis].map(|at| {
            let edge = part(g, boxes, 1, at)?;
            Result::<_>::Ok(g.map([edge], |[edge]| edge * scale - shift)?)
        });
        let start = start?;
        let end = end?;
        let bin = g.map([start, end], |[start, end]| {
            (if shift == 0.0 { (end - start).max(1) } else { end - start }) / i64::from(bins[axis])
        })?;
        // With no ratio, a bin has a sample for each element that it spans.
        let samples =
            g.map([bin], |[bin]| if ratio > 0 { bin.constant(ratio) } else { bin.ceil() })?;
        let most = if ratio > 0 { ratio.into() } else { most(g, samples)? };
        let cell = counting(g, bins[axis], 1 - axis)?;
        let sample = counting(g, most, 6 - 2 * axis)?;
        let sample = g.cast(sample, g.dtype(bin))?;
        let neighbour = counting(g, 2, 5 - 2 * axis)?;
        let taken = g.map([sample, samples], |[sample, samples]| sample.less(samples))?;
        let at =
            g.map([start, bin, cell, sample, samples], |[start, bin, cell, sample, samples]| {
                start + cell.cast(bin.dtype()) * bin + (sample + 0.5) * bin / samples
            })?;
        let inside = g.map([at], |[at]| at.max(0).min(&(size - 1)))?;
        let source = g.map([inside, neighbour], |[at, next]| at.floor() + next.cast(at.dtype()))?;
        let weight = g.map([at, inside, source, taken], |[at, inside, source, taken]| {
            let counts = taken & !at.less(-1) & at.less_or_equal(size);
            counts.select(Kernel::Linear.weight(source - inside), 0)
        })?;
        indices =
            g.map([indices, source], |[outer, source]| outer * size + clamped(source, size))?;
        axes.push([weight, taken, samples]);
    }
    let [[down, taken_down, rows], [across, taken_across, columns]] = [axes[0], axes[1]];
    let weights = g.map([down, across], |[down, across]| down * across)?;
    let shape = g.shape(indices).to_vec();
    let table = [Dim::product(&shape[..4]), Dim::product(&shape[4..])];
    let indices = g.reshape(indices, &table)?;
    let weights = g.reshape(weights, &table)?;
    let positions = g.transpose(x, &[0, 2, 3, 1])?;
    let positions = g.reshape(positions, [batch * height * width, channels.clone()])?;
    let y = match reduction {
        Reduction::Sum => blend(g, positions, 0, indices, weights)?,
        _ => {
            let taken = g.map([taken_down, taken_across], |[down, across]| down & across)?;
            let taken = g.broadcast(taken, &shape)?;
            let [weights, taken] =
                [weights, taken].map(|it| g.reshape(it, table.iter().chain([&Dim::ONE])));
            let operands = [g.gather(positions, indices, 0)?, weights?, taken?];
            let terms =
                g.map(operands, |[x, weight, taken]| taken.select(x * weight, f64::NEG_INFINITY))?;
            g.reduce(terms, reduction, &[0])?
        }
    };
    let y = g.reshape(y, [count, bins[0].into(), bins[1].into(), channels])?;
    let y = g.transpose(y, &[0, 3, 1, 2])?;
    let rows = with_unit_axes(g, rows, 0, 1)?;
    let columns = with_unit_axes(g, columns, 0, 1)?;
    Ok(vec![g.map([y, rows, columns], |[y, rows, columns]| {
        let y = if reduction == Reduction::Sum { y / (rows * columns) } else { y };
        rows.min(columns).greater(0).select(y, 0)
    })?])
}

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
