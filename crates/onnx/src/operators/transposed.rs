//! The operators that spread each element of their input over a window.

use streamloom_graph::{Builder, DType, Dim, Value, Window};

use super::compose::{blend, counting, reversed, sizes_of};
use super::convolution::{biased, groups};
use super::table::{Table, operator};
use super::window::{Padding, declared, kernel_shape, per_axis, spatial};
use crate::attributes::required;
use crate::node::Node;
use crate::{Result, invalid};

pub(super) const TABLE: Table =
    &[operator("Col2Im", col2im), operator("ConvTranspose", conv_transpose)];

fn conv_transpose(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let weights = n.input(1)?;
    let sizes = kernel_shape(n, weights)?;
    let groups = groups(n)?;
    let inputs = spatial(n, x, sizes.len())?;
    let taps = spatial(n, weights, sizes.len())?;
    let windows = declared(n, &sizes)?;
    let kept = kept_outputs(n, &inputs, &windows)?;
    for ((window, taps), [start, len]) in windows.iter().zip(&taps).zip(&kept) {
        n.g.require_equal(taps, &window.size.into(), "the weights must match the window")?;
        n.g.require_at_most(&Dim::ZERO, start, "padding cannot be negative")?;
        n.g.require_at_most(&Dim::ONE, len, "the padding must leave an output")?;
    }
    let channels = n.shape(weights).swap_remove(0);
    let whole = channels.floor_div(groups) * groups;
    n.g.require_equal(&channels, &whole, "the channels must divide into the groups")?;

    // Phases with fewer taps than others would need weights of zero, which carry a NaN or an infinity
    // outside its window.
    let has_even_phases = |window: &Window| {
        window.stride == 1 || (window.dilation == 1 && window.size.is_multiple_of(window.stride))
    };
    // Phases also pad the input with zeros, of which a weight that is not finite would make NaN.
    let needs_no_padding = |axis: usize| {
        let window = &windows[axis];
        let [start, len] = &kept[axis];
        window.size == window.stride && start + len == &inputs[axis] * window.stride
    };
    let suits_phases = windows.iter().all(has_even_phases)
        && ((0..windows.len()).all(needs_no_padding) || n.g.follows_from_finite_constants(weights));
    let build = if suits_phases { by_phases } else { by_columns };
    Ok(vec![build(n, groups, &windows, &kept)?])
}

/// One product gives what each element of the input adds at each tap, and the overlaps are summed.
fn by_columns(n: &mut Node, groups: u32, windows: &[Window], kept: &[[Dim; 2]]) -> Result<Value> {
    let x = n.input(0)?;
    let weights = n.input(1)?;
    let shape = n.shape(x);
    let filter = n.shape(weights);
    let g = &mut *n.g;
    g.require_equal(&shape[1], &filter[0], "the channels must match the weights")?;
    let channels = filter[0].floor_div(groups);
    let area = Dim::product(&shape[2..]);
    let x = g.reshape(x, [shape[0].clone(), groups.into(), channels.clone(), area])?;
    let weights = g.reshape(weights, [groups.into(), channels, Dim::product(&filter[1..])])?;
    let weights = g.transpose(weights, &[0, 2, 1])?;
    let columns = g.matmul(weights, x)?;
    let outer = [shape[0].clone(), &filter[1] * groups];
    let columns = g.reshape(columns, [&outer, &filter[2..], &shape[2..]].concat())?;
    let y = sum_of_overlaps(g, columns, windows, kept)?;
    biased(n, 2, y)
}

/// Along an axis of stride `s`, the outputs `p`, `p + s`, `p + 2s` and so on meet only the taps `p`,
/// `p + s` and so on. So each of these `s` phases is an ordinary convolution of the input as it is.
/// All are done as one, with `s` times the filters, and its channels are then interleaved.
fn by_phases(n: &mut Node, groups: u32, windows: &[Window], kept: &[[Dim; 2]]) -> Result<Value> {
    let x = n.input(0)?;
    let weights = n.input(1)?;
    let inputs = spatial(n, x, windows.len())?;
    let mut of_phase = Vec::new();
    let mut starts = Vec::new();
    for (axis, (window, [start, len])) in windows.iter().zip(kept).enumerate() {
        let mut phase = Window { size: window.size / window.stride, stride: 1, ..window.clone() };
        // Whole steps that the padding removes are not computed.
        let reach = phase.span() - 1;
        let skipped = start.floor_div(window.stride).minimum(&reach);
        let steps = (start + len).ceil_div(window.stride);
        phase.pads = [reach - &skipped, (steps - &inputs[axis]).maximum(0)];
        starts.push(start - skipped * window.stride);
        of_phase.push(phase);
    }
    let filters = &n.shape(weights)[1] * groups;
    let weights = phase_filters(n.g, weights, groups, windows)?;
    let y = n.g.conv(x, weights, groups, &of_phase)?;

    let shape = n.shape(y);
    let rank = windows.len();
    let strides: Vec<Dim> = windows.iter().map(|window| window.stride.into()).collect();
    let outer = [shape[0].clone(), filters];
    let y = n.g.reshape(y, [&outer, &strides[..], &shape[2..]].concat())?;
    let pairs = (2..2 + rank).flat_map(|axis| [axis + rank, axis]);
    let y = n.g.transpose(y, &(0..2).chain(pairs).collect::<Vec<_>>())?;
    let y = biased(n, 2, y)?;
    let merged = shape[2..].iter().zip(&strides).map(|(steps, stride)| steps * stride);
    let mut y = n.g.reshape(y, outer.into_iter().chain(merged))?;
    for (axis, (start, [_, len])) in (2..).zip(starts.iter().zip(kept)) {
        let rest = &n.shape(y)[axis] - start - len;
        y = n.g.split(y, axis, &[start.clone(), len.clone(), rest])?[1];
    }
    Ok(y)
}

/// For each axis, where the result starts among all the positions that windows reach, and its size.
fn kept_outputs(n: &mut Node, inputs: &[Dim], windows: &[Window]) -> Result<Vec<[Dim; 2]>> {
    let rank = windows.len();
    let padding = Padding::of(n)?;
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
    let channels = shape[0].floor_div(groups);
    let mut filters = &shape[1] * groups;
    let mut split = vec![groups.into(), channels.clone(), shape[1].clone()];
    let mut taps = vec![];
    for window in windows {
        let steps = Dim::from(window.size / window.stride);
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

fn col2im(n: &mut Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let [batch, rows, columns] = sizes_of(n.g, x, "input")?;
    let image = required("image_shape", n.sizes(1, "image shape")?)?;
    let block = required("block_shape", n.sizes(2, "block shape")?)?;
    if image.len() != block.len() {
        invalid!("its image has {} axes, and its blocks {}", image.len(), block.len());
    }
    // The size of a block need not be a constant, so these stand for its first tap.
    let windows = declared(n, &vec![1; image.len()])?;
    let g = &mut *n.g;
    let mut counts = Vec::new();
    for ((window, size), taps) in windows.iter().zip(&image).zip(&block) {
        g.require_at_most(&Dim::ONE, taps, "a block cannot be empty")?;
        let count = g.abbreviate(window.count(&(size - (taps - 1) * window.dilation)));
        g.require_at_most(&Dim::ONE, &count, "a block must fit in the padded image")?;
        counts.push(count);
    }
    g.require_equal(&columns, &Dim::product(&counts), "there must be a column for each block")?;
    let outer = [batch, g.abbreviate(rows.floor_div(Dim::product(&block).maximum(1)))];
    let y = g.reshape(x, [&outer, &block[..], &counts].concat())?;
    let kept = windows.iter().zip(image).map(|(window, size)| [window.pads[0].clone(), size]);
    Ok(vec![sum_of_overlaps(g, y, &windows, &kept.collect::<Vec<_>>())?])
}

/// From `[batch, channels, taps.., windows..]` to `[batch, channels, positions..]`. One axis after another,
/// each position adds up the taps that fall on it. `kept` has the first position and the size of each axis.
fn sum_of_overlaps(
    g: &mut Builder,
    columns: Value,
    windows: &[Window],
    kept: &[[Dim; 2]],
) -> Result<Value> {
    let shape = g.shape(columns).to_vec();
    let rank = windows.len();
    let (block, counts) = shape[2..].split_at(rank);
    let pairs = (2..2 + rank).flat_map(|axis| [axis, axis + rank]);
    let y = g.transpose(columns, &(0..2).chain(pairs).collect::<Vec<_>>())?;
    let merged = block.iter().zip(counts).map(|(taps, count)| taps * count);
    let mut y = g.reshape(y, shape[..2].iter().cloned().chain(merged))?;
    for (axis, (window, [first, len])) in windows.iter().zip(kept).enumerate() {
        let count = &counts[axis];
        let stride = i64::from(window.stride);
        // With no dilation, only every `stride`th tap can fall on a position.
        let spacing = if window.dilation == 1 { stride } else { 1 };
        let candidate = counting(g, block[axis].ceil_div(spacing), 1)?;
        let at = g.iota(len)?;
        let tap = g.map([candidate, at], |[it, at]| it * spacing + (at + first) % spacing)?;
        let start = g.map([tap, at], |[tap, at]| at + first - tap * i64::from(window.dilation))?;
        let hit = g.map([tap, start], |[tap, start]| {
            let is_a_window = !start.less(0) & (start % stride).equal(0);
            tap.less(&block[axis]) & is_a_window & (start / stride).less(count)
        })?;
        let indices = g.map([tap, start, hit], |[tap, start, hit]| {
            hit.select(tap * count + start / stride, 0)
        })?;
        let weights = g.map([hit], |[hit]| hit.cast(DType::I32))?;
        y = blend(g, y, axis + 2, indices, weights)?;
    }
    Ok(y)
}
