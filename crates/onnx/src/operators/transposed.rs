//! The operators that spread each element of their input over a window.

use streamloom_graph::{Builder, DType, Dim, Value, Window};

use super::Table;
use super::compose::{blend, counting, padded, reversed, sizes_of};
use super::convolution::{biased, groups};
use super::window::{Padding, declared, kernel_shape, per_axis, positive, spatial};
use crate::attributes::required;
use crate::node::{Node, fixed};
use crate::{Result, invalid};

pub(super) const TABLE: Table = &[("Col2Im", col2im), ("ConvTranspose", conv_transpose)];

/// Along an axis of stride `s`, the outputs `p`, `p + s`, `p + 2s` and so on meet only the taps `p`,
/// `p + s` and so on. So each of these `s` phases is an ordinary convolution of the input as it is.
/// All are done as one, with `s` times the filters, and its channels are then interleaved.
fn conv_transpose(n: &mut Node) -> Result<Vec<Value>> {
    let (x, weights) = (n.input(0)?, n.input(1)?);
    let (sizes, groups) = (kernel_shape(n, weights)?, groups(n)?);
    let (inputs, taps) = (spatial(n, x, sizes.len())?, spatial(n, weights, sizes.len())?);
    let windows = declared(n, &sizes)?;
    let kept = kept_outputs(n, &inputs, &windows)?;

    let (mut of_phase, mut starts) = (Vec::new(), Vec::new());
    for (axis, (window, [start, len])) in windows.iter().zip(&kept).enumerate() {
        n.g.require_equal(&taps[axis], &window.size.into(), "the weights must match the window")?;
        n.g.require_at_most(&Dim::ZERO, start, "padding cannot be negative")?;
        n.g.require_at_most(&Dim::ONE, len, "the padding must leave an output")?;
        let mut phase = Window { stride: 1, ..window.clone() };
        if window.stride > 1 {
            let size = fixed(&window.span().ceil_div(window.stride), "a window's size")?;
            (phase.size, phase.dilation) = (positive(size, "a window's size")?, 1);
        }
        // Whole steps that the padding removes are not computed.
        let reach = phase.span() - 1;
        let skipped = start.floor_div(window.stride).minimum(&reach);
        let steps = (start + len).ceil_div(window.stride);
        phase.pads = [reach - &skipped, (steps - &inputs[axis]).maximum(0)];
        starts.push(start - skipped * window.stride);
        of_phase.push(phase);
    }
    let filters = &n.shape(weights)[1] * groups;
    let weights = phase_filters(n.g, weights, groups, &windows)?;
    let y = n.g.conv(x, weights, groups, &of_phase)?;

    let (shape, rank) = (n.shape(y), windows.len());
    let strides: Vec<Dim> = windows.iter().map(|window| window.stride.into()).collect();
    let outer = [shape[0].clone(), filters];
    let y = n.g.reshape(y, [&outer, &strides[..], &shape[2..]].concat())?;
    let pairs = (2..2 + rank).flat_map(|axis| [axis + rank, axis]);
    let y = n.g.transpose(y, &(0..2).chain(pairs).collect::<Vec<_>>())?;
    let y = biased(n, 2, y)?;
    let merged = shape[2..].iter().zip(&strides).map(|(steps, stride)| steps * stride);
    let mut y = n.g.reshape(y, outer.into_iter().chain(merged))?;
    for (axis, (start, [_, len])) in (2..).zip(starts.iter().zip(&kept)) {
        let rest = &n.shape(y)[axis] - start - len;
        y = n.g.split(y, axis, &[start.clone(), len.clone(), rest])?[1];
    }
    Ok(vec![y])
}

/// For each axis, where the result starts among all the positions that windows reach, and its size.
fn kept_outputs(n: &mut Node, inputs: &[Dim], windows: &[Window]) -> Result<Vec<[Dim; 2]>> {
    let (rank, padding) = (windows.len(), Padding::of(n)?);
    let extra = per_axis(n, "output_padding", rank, 0)?;
    let wanted = match n.attributes.ints("output_shape")?.unwrap_or_default() {
        sizes if sizes.len() == rank + 2 => sizes[2..].to_vec(),
        sizes if sizes.len() == rank || sizes.is_empty() => sizes,
        sizes => invalid!("`output_shape` must have {rank} values, not {}", sizes.len()),
    };
    let kept = |(axis, window): (usize, &Window)| {
        let all = (&inputs[axis] - 1) * window.stride + window.span() + extra[axis];
        let len = match (wanted.get(axis), padding) {
            (Some(len), _) => Dim::from(*len),
            (_, Padding::Upper | Padding::Lower) => &inputs[axis] * window.stride,
            (_, Padding::None) => all.clone(),
            (_, Padding::Explicit) => {
                let [before, after] = &window.pads;
                return [before.clone(), all - before - after];
            }
        };
        let [before, _] = padding.divide(&(all - &len).maximum(0));
        [before, len]
    };
    Ok(windows.iter().enumerate().map(kept).collect())
}

/// From `[channels, filters / groups, taps..]` to `[filters * phases, channels / groups, taps..]`,
/// with the taps of each phase in the opposite order.
fn phase_filters(
    g: &mut Builder,
    mut weights: Value,
    groups: u32,
    windows: &[Window],
) -> Result<Value> {
    let shape = g.shape(weights).to_vec();
    let (channels, mut filters) = (shape[0].floor_div(groups), &shape[1] * groups);
    g.require_equal(&shape[0], &(&channels * groups), "the channels must divide into the groups")?;
    let (mut split, mut taps) = (vec![groups.into(), channels.clone(), shape[1].clone()], vec![]);
    for (axis, window) in (2..).zip(windows) {
        if window.stride > 1 && window.dilation > 1 {
            weights = spread(g, weights, axis, window)?;
        }
        let size = g.shape(weights)[axis].clone();
        let steps = size.ceil_div(window.stride);
        weights = padded(g, weights, axis, [Dim::ZERO, &steps * window.stride - size], 0.0)?;
        split.extend([steps.clone(), window.stride.into()]);
        taps.push(steps);
        filters = filters * window.stride;
    }
    let tap_axes = (3..split.len()).step_by(2);
    weights = g.reshape(weights, split)?;
    for axis in tap_axes.clone() {
        weights = reversed(g, weights, axis)?;
    }
    let phase_axes = tap_axes.clone().map(|axis| axis + 1);
    let order: Vec<usize> =
        [0, 2].into_iter().chain(phase_axes).chain([1]).chain(tap_axes).collect();
    weights = g.transpose(weights, &order)?;
    Ok(g.reshape(weights, [filters, channels].into_iter().chain(taps))?)
}

/// Writes a dilation out, as zeros between the taps.
fn spread(g: &mut Builder, weights: Value, axis: usize, window: &Window) -> Result<Value> {
    let mut shape = g.shape(weights).to_vec();
    let apart = g.reshape(weights, [&shape[..=axis], &[Dim::ONE], &shape[axis + 1..]].concat())?;
    let apart = padded(g, apart, axis + 1, [Dim::ZERO, (window.dilation - 1).into()], 0.0)?;
    shape[axis] = &shape[axis] * window.dilation;
    let merged = g.reshape(apart, shape)?;
    Ok(g.slice(merged, axis, 0, window.span(), 1)?)
}

/// One axis after another, each position adds up the taps that fall on it.
fn col2im(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let [batch, rows, columns] = sizes_of(n.g, x, "input")?;
    let image = required("image_shape", n.sizes(1, "image shape")?)?;
    let block = required("block_shape", n.sizes(2, "block shape")?)?;
    if image.len() != block.len() {
        invalid!("its image has {} axes, and its blocks {}", image.len(), block.len());
    }
    // The size of a block need not be a constant, so these stand for its first tap.
    let (rank, windows) = (image.len(), declared(n, &vec![1; image.len()])?);
    let (g, mut counts) = (&mut *n.g, Vec::new());
    for ((window, size), taps) in windows.iter().zip(&image).zip(&block) {
        g.require_at_most(&Dim::ONE, taps, "a block cannot be empty")?;
        let count = g.abbreviate(window.count(&(size - (taps - 1) * window.dilation)));
        g.require_at_most(&Dim::ONE, &count, "a block must fit in the padded image")?;
        counts.push(count);
    }
    g.require_equal(&columns, &Dim::product(&counts), "there must be a column for each block")?;
    let outer = [batch, g.abbreviate(rows.floor_div(Dim::product(&block).maximum(1)))];
    let y = g.reshape(x, [&outer, &block[..], &counts].concat())?;
    let pairs = (2..2 + rank).flat_map(|axis| [axis, axis + rank]);
    let y = g.transpose(y, &(0..2).chain(pairs).collect::<Vec<_>>())?;
    let merged = block.iter().zip(&counts).map(|(taps, count)| taps * count);
    let mut y = g.reshape(y, outer.into_iter().chain(merged))?;
    for (axis, window) in windows.iter().enumerate() {
        let (tap, at) = (counting(g, &block[axis], 1)?, g.iota(&image[axis])?);
        let (count, stride) = (&counts[axis], i64::from(window.stride));
        let start =
            g.map([tap, at], |[tap, at]| at + &window.pads[0] - tap * i64::from(window.dilation))?;
        let hit = g.map([start], |[start]| {
            !start.less(0) & (start % stride).equal(0) & (start / stride).less(count)
        })?;
        let indices = g.map([tap, start, hit], |[tap, start, hit]| {
            hit.select(tap * count + start / stride, 0)
        })?;
        let weights = g.map([hit], |[hit]| hit.cast(DType::I32))?;
        y = blend(g, y, axis + 2, indices, weights)?;
    }
    Ok(vec![y])
}
