//! Keeps the channels of an image side by side in memory, wherever tensor cores or a CPU's panels
//! convolve it.
//!
//! A node is stored row-major, so a stretch of the graph is rebuilt with the shape `[batch, spatial..,
//! channels]`, and each old node becomes a transposed view of its new one. Within the stretch those views
//! cancel. At its ends they join the neighbouring kernels, as any view does.

use std::collections::hash_map::{Entry, HashMap};

use streamloom_device_api::{DeviceClass, DeviceInfo};
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Dim, Graph, Op, Result, Value, Window};
use streamloom_kernel::Layout;

use super::panel_filters::wants_channels_last;
use super::{copied, is_tiled, per_copy, tensor_core_factors};

/// A pool sums in float32 from start to end, which is accurate for this many pixels.
const MOST_POOLED: i64 = 1024;

pub(super) fn turn(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    // Whether each node lies in a stretch, and the turned copy of each that only leads into one.
    let mut is_turned = vec![false; old.nodes().len()];
    let mut entries: HashMap<usize, Value> = HashMap::new();
    old.rewrite(|new, index| {
        let node = &old[index];
        let follows = node.inputs.iter().any(|input| is_turned[input.index()]);
        // How many channels a convolution reads at once, if it wants them last.
        let unit = match device.class {
            DeviceClass::Cpu => wants_channels_last(&old, index).then_some(1),
            _ => tensor_core_factors(node, old.nodes(), device)
                .filter(|_| is_tiled(node))
                .map(per_copy),
        };
        let mut inputs = new.inputs(index);
        let value = match (&node.op, unit) {
            (Op::Conv { groups, .. }, Some(unit)) => {
                let channels = new[inputs[0]].shape[1].floor_div(*groups).constant();
                // Channels that do not fill whole copies gain nothing by lying last.
                let gains = unit == 1 || channels.is_some_and(|it| it % unit == 0);
                if gains && !has_channels_last(new, inputs[0]) {
                    inputs[0] = match entries.entry(old.input(index, 0)) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(place) => *place.insert(stored_turned(new, inputs[0])?),
                    };
                }
                let result = new.copy(index, inputs, node.dtype);
                stored_turned(new, result)?
            }
            _ if !follows => return Ok(None),
            (Op::Conv { .. } | Op::Pool { .. }, _) => {
                let result = new.copy(index, inputs, node.dtype);
                stored_turned(new, result)?
            }
            // A CPU reduces rows one at a time, but a pool takes a vector of channels.
            (Op::Reduce { reduction, .. }, _)
                if device.class == DeviceClass::Cpu
                    && let Some(pools) = whole_image(&old, index) =>
            {
                pools.iter().try_fold(inputs[0], |image, windows| {
                    let result = new.pool(image, *reduction, windows)?;
                    stored_turned(new, result)
                })?
            }
            (Op::Map { .. } | Op::Concat(_), _) => {
                let order = channels_to_end(node.shape.len());
                let inputs = inputs.into_iter().map(|input| new.transpose(input, &order));
                let inputs = inputs.collect::<Result<_>>()?;
                let op = match node.op {
                    Op::Concat(axis) => {
                        Op::Concat(order.iter().take_while(|it| **it != axis).count())
                    }
                    ref map => map.clone(),
                };
                let shape = order.iter().map(|axis| node.shape[*axis].clone()).collect();
                let turned = new.primitive(op, inputs, node.dtype, shape);
                turned_back(new, turned)?
            }
            // A slice or a broadcast stays in the stretch.
            (Op::View(map), _) if node.shape.len() == new[inputs[0]].shape.len() => {
                let keeps = |axis| map.step(axis).is_none_or(|(inner, _)| *inner == axis);
                is_turned[index] = (0..node.shape.len()).all(keeps);
                return Ok(None);
            }
            _ => return Ok(None),
        };
        is_turned[index] = true;
        Ok(Some(value))
    })
}

/// The windows of pools that do what the reduction `index` does, if it is of each channel of an image. A
/// large image takes a pool for each axis.
fn whole_image(old: &OldGraph, index: usize) -> Option<Vec<Vec<Window>>> {
    let node = &old[index];
    let (channels, image) = old[old.input(index, 0)].shape.split_at(2);
    let sizes: Vec<i64> = image.iter().map(Dim::constant).collect::<Option<_>>()?;
    let suits = node.dtype == DType::F32
        && node.shape[..2] == *channels
        && node.shape[2..].iter().all(|size| *size == 1)
        && sizes.iter().all(|size| (1..=MOST_POOLED).contains(size));
    let along = |only: Option<usize>| {
        let window = |(axis, size): (usize, &i64)| {
            let size = if only.is_none_or(|only| only == axis) { *size as u32 } else { 1 };
            Window { size, stride: 1, dilation: 1, pads: [Dim::ZERO; 2] }
        };
        sizes.iter().enumerate().map(window).collect()
    };
    suits.then(|| match sizes.iter().product::<i64>() {
        ..=MOST_POOLED => vec![along(None)],
        _ => (0..sizes.len()).rev().map(Some).map(along).collect(),
    })
}

pub(super) fn channels_to_end(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

pub(super) fn turned_back(new: &mut Rewriter, turned: Value) -> Result<Value> {
    let last = new[turned].shape.len() - 1;
    new.transpose(turned, &[0, last].into_iter().chain(1..last).collect::<Vec<_>>())
}

/// `x`, by way of a map that changes nothing but has its channels last.
fn stored_turned(new: &mut Rewriter, x: Value) -> Result<Value> {
    let order = channels_to_end(new[x].shape.len());
    let seen = new.transpose(x, &order)?;
    let turned = copied(new, seen);
    turned_back(new, turned)
}

pub(super) fn has_channels_last(new: &Rewriter, x: Value) -> bool {
    let node = &new[x];
    let layout = match &node.op {
        Op::View(map) => Layout::dense(&new[node.inputs[0]].shape).through(map, node.shape.len()),
        _ => Layout::dense(&node.shape),
    };
    layout.strides[1] == 1
}
