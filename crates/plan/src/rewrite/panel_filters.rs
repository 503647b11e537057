//! Lays out the filters of a CPU's convolutions, for images that have their channels last.

use std::collections::HashMap;

use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Dim, Op, Panels, Result, Tensor, Value, Window, winograd};

use super::channels_last::{channels_to_end, has_channels_last, turned_back};
use super::panels::interleaved;
use super::{FEWEST_TILED_FILTERS, convolves_bytes, copied, floats, padded};

const LINES: usize = Panels::LINES;
/// From this many filters in a group on, panels are worth turning an image for.
const FEWEST_FILTERS: i64 = 8;
/// Winograd's transforms cost less than they save from this many channels and filters on. Its weights are
/// larger, so each must serve this many tiles.
const FEWEST_CHANNELS: usize = 16;
const FEWEST_TILES: i64 = 32;
/// Where the image's size is not known, a layer with more kernels than this is taken to have a small one.
const MOST_KERNELS_OF_LARGE_IMAGES: usize = 128 * 256;

/// Whether node `index` is a convolution that is faster with its channels last, though they must be turned.
pub(super) fn wants_channels_last(old: &OldGraph, index: usize) -> bool {
    convolves_bytes(&old[index], old.nodes())
        || filters_in_group(old, index).is_some_and(|count| count >= FEWEST_FILTERS)
}

/// If node `index` convolves floats with constants that may be laid out anew, the filters in each group.
fn filters_in_group(old: &OldGraph, index: usize) -> Option<i64> {
    let Op::Conv { groups, .. } = old[index].op else { return None };
    let source = old.input(index, 1);
    let suits = matches!(&old[source].op, Op::Constant(bytes) if !bytes.is_empty())
        && matches!(old[source].dtype, DType::F32 | DType::F16)
        && old[index].inputs.len() == 2
        && !old.is_root(source)
        && !old.is_shared(source);
    old[source].shape[0].floor_div(groups).constant().filter(|_| suits)
}

/// Whether the convolution `index` suits [`Panels::Narrow`].
fn has_narrow_groups(old: &OldGraph, index: usize) -> bool {
    let [x, filters] = [0, 1].map(|position| &old[old.input(index, position)]);
    matches!(old[index].op, Op::Conv { groups: 2.., .. })
        && (x.dtype, filters.dtype) == (DType::F32, DType::F32)
        && matches!(filters_in_group(old, index), Some(width @ (4 | 8)) if filters.shape[1] == width)
}

/// The panels of each old node of filters, by how many groups start a panel, so that its users share them.
#[derive(Default)]
pub(super) struct Filters(HashMap<(usize, u32), Value>);

impl Filters {
    /// What takes the place of node `index`, if it is a convolution that gains by its filters' layout.
    pub fn convolve(
        &mut self,
        old: &OldGraph,
        new: &mut Rewriter,
        index: usize,
    ) -> Result<Option<Value>> {
        let node = &old[index];
        let Op::Conv { groups, windows } = &node.op else { return Ok(None) };
        let mut inputs = new.inputs(index);
        let source = old.input(index, 1);
        if !wants_channels_last(old, index) {
            match filters_in_group(old, index).filter(|_| has_channels_last(new, inputs[0])) {
                Some(count) if *groups == 1 || count >= FEWEST_TILED_FILTERS => {}
                Some(1) if old.uses(source) == 1 => {
                    inputs[1] = side_by_side(new, inputs[1])?;
                    return Ok(Some(new.copy(index, inputs, node.dtype)));
                }
                _ => return Ok(None),
            }
        }

        let panels = if let Some((side, weights)) = transformed(old, index)? {
            inputs[1] = new.constant(weights)?;
            Panels::Winograd { windows: windows.clone(), side }
        } else {
            let is_narrow = has_narrow_groups(old, index);
            let apart = if is_narrow { 1 } else { *groups };
            inputs[1] = match self.0.get(&(source, apart)) {
                Some(known) => *known,
                None => in_panels(new, inputs[1], apart)?,
            };
            self.0.insert((source, apart), inputs[1]);
            match convolves_bytes(node, old.nodes()) {
                false if is_narrow => Panels::Narrow { windows: windows.clone(), groups: *groups },
                true => Panels::Bytes(windows.clone()),
                false => Panels::Floats { windows: windows.clone(), groups: *groups },
            }
        };
        let order = channels_to_end(node.shape.len());
        inputs[0] = new.transpose(inputs[0], &order)?;
        let shape = order.iter().map(|axis| node.shape[*axis].clone()).collect();
        let turned = new.primitive(Op::Panels(panels), inputs, node.dtype, shape);
        turned_back(new, turned).map(Some)
    }
}

/// Depthwise `filters`, stored so that each tap has all of them together.
fn side_by_side(new: &mut Rewriter, filters: Value) -> Result<Value> {
    let last = new[filters].shape.len() - 1;
    let seen = new.transpose(filters, &Vec::from_iter((1..=last).chain([0])))?;
    let stored = copied(new, seen);
    new.transpose(stored, &Vec::from_iter([last].into_iter().chain(0..last)))
}

/// Each group starts a panel, and a line goes tap by tap.
fn in_panels(new: &mut Rewriter, filters: Value, groups: u32) -> Result<Value> {
    let order = channels_to_end(new[filters].shape.len());
    let filters = new.transpose(filters, &order)?;
    let count = new[filters].shape[0].floor_div(groups);
    let depth = Dim::product(&new[filters].shape[1..]);
    let whole_panels = count.ceil_div(LINES) * LINES;
    let grouped = new.reshape(filters, [groups.into(), count, depth.clone()])?;
    let grouped = padded(new, grouped, 1, whole_panels.clone())?;
    let lines = new.reshape(grouped, [whole_panels * groups, depth])?;
    let step = Panels::step(new[lines].dtype);
    interleaved(new, lines, step)
}

/// If the convolution `index` gains by Winograd's transforms: the side of a tile of results, and the panels.
fn transformed(old: &OldGraph, index: usize) -> Result<Option<(u32, Tensor)>> {
    let source = old.input(index, 1);
    let (Op::Conv { groups: 1, windows }, Op::Constant(bytes), [images, _, height, width]) =
        (&old[index].op, &old[source].op, &old[index].shape[..])
    else {
        return Ok(None);
    };
    let size = |axis: usize| old[source].shape[axis].constant().unwrap_or(0) as usize;
    let filters = size(0);
    let channels = size(1);
    let is_plain = |window: &Window| (window.size, window.stride, window.dilation) == (3, 1, 1);
    let suits = windows.iter().all(is_plain)
        && [source, old.input(index, 0)].iter().all(|it| old[*it].dtype == DType::F32)
        && old.uses(source) == 1
        && filters.min(channels) >= FEWEST_CHANNELS
        && floats(bytes).all(f32::is_finite);
    let has_tiles = |side: u32| {
        let tiles = (height.ceil_div(side) * width.ceil_div(side)).constant()?;
        Some(tiles * images.constant().unwrap_or(1) >= FEWEST_TILES)
    };
    if !suits || has_tiles(2) == Some(false) {
        return Ok(None);
    }
    let weights: Vec<f32> = floats(bytes).collect();
    Ok(Some(match has_tiles(4).unwrap_or(filters * channels <= MOST_KERNELS_OF_LARGE_IMAGES) {
        true => (4, planes_in_panels::<6>(&weights, channels)?),
        false => (2, planes_in_panels::<4>(&weights, channels)?),
    }))
}

/// `[filters, channels, 3, 3]` as panels whose lines go plane by plane.
fn planes_in_panels<const N: usize>(weights: &[f32], channels: usize) -> Result<Tensor> {
    let (kernels, _) = weights.as_chunks::<9>();
    let count = kernels.len().div_ceil(channels * LINES);
    let len = N * N * channels * LINES;
    let mut panels = vec![0.0; count * len];
    for (panel, kernels) in panels.chunks_mut(len).zip(kernels.chunks(channels * LINES)) {
        let (steps, _) = panel.as_chunks_mut::<LINES>();
        for channel in 0..channels {
            // The planes lie far apart, so each is written a whole step at a time.
            let mut lines = [[[0.0; N]; N]; LINES];
            for (planes, kernel) in
                lines.iter_mut().zip(kernels[channel..].iter().step_by(channels))
            {
                *planes = winograd::transformed(kernel);
            }
            for plane in 0..N * N {
                steps[plane * channels + channel] =
                    std::array::from_fn(|line| lines[line].as_flattened()[plane]);
            }
        }
    }
    Tensor::new([count, len], panels)
}
