//! Pads an image of a few channels, such as a photograph's three, so that each tap of a window is one
//! copy to shared memory. Tensor cores multiply the added zeros in less time than gathering each element
//! by itself would take.

use streamloom_device_api::DeviceInfo;
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{Dim, Graph, IndexMap, Literal, Op, Result, Term, Value};

use super::{is_tiled, per_copy, tensor_core_factors};
use crate::fold::SMALL;

/// The most times that padding may multiply the work. A photograph may grow more, if its weights stay small.
const MOST_GROWTH: i64 = 4;
const PHOTOGRAPH: i64 = 3;

pub(super) fn pad(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    old.rewrite(|new, index| {
        let Some(Padding { channels, padded }) = padding(&old, index, device) else {
            return Ok(None);
        };
        let weights = new.value(old.input(index, 1));
        let mut added = new.shape(weights).to_vec();
        added[1] = (padded - channels).into();
        let dtype = new.dtype(weights);
        let zeros = new.filled(Literal::Int(0), dtype, &added)?;
        let weights = new.concat(&[weights, zeros], 1)?;
        let image = padded_image(&old, new, old.input(index, 0), channels, padded)?;
        let mut inputs = new.inputs(index);
        inputs[..2].copy_from_slice(&[image, weights]);
        Ok(Some(new.copy(index, inputs, old[index].dtype)))
    })
}

/// The channels that an image has, and those that it gets.
struct Padding {
    channels: i64,
    padded: i64,
}

/// How to pad the image of node `index`, if that is a convolution which gains by it.
fn padding(old: &OldGraph, index: usize, device: &DeviceInfo) -> Option<Padding> {
    let node = &old[index];
    let Op::Conv { groups: 1, windows } = &node.op else { return None };
    let padded = per_copy(tensor_core_factors(node, old.nodes(), device)?);
    let weights = old.input(index, 1);
    let channels = old[weights].shape[1].constant()?;
    let len = Dim::product(&old[weights].shape).constant()?;
    let is_small_photograph = channels == PHOTOGRAPH && len / channels * padded <= SMALL;
    let gains = is_tiled(node)
        && channels < padded
        && (channels >= padded / MOST_GROWTH || is_small_photograph)
        && windows.iter().any(|window| window.size > 1);
    let has_own_weights = old.uses(weights) == 1 && old.constant_view(weights).is_some();
    (gains && has_own_weights).then_some(Padding { channels, padded })
}

/// One map makes it, in which the channel picks among the image's planes. So it is one launch, which also
/// does a conversion that comes just before.
fn padded_image(
    old: &OldGraph,
    new: &mut Rewriter,
    image: usize,
    channels: i64,
    padded: i64,
) -> Result<Value> {
    let dtype = old[image].dtype;
    let is_cast = matches!(old[image].sole_term(), Some(Term::Cast(_))) && old.uses(image) == 1;
    let source = new.value(if is_cast { old.input(image, 0) } else { image });
    let mut shape = old[image].shape.clone();
    shape[1] = padded.into();
    let plane = |channel: i64| {
        let mut start = vec![Dim::ZERO; shape.len()];
        start[1] = channel.into();
        let map = IndexMap::new(&shape, start, |axis| (axis != 1).then_some((axis, Dim::ONE)));
        new.view(source, map, shape.clone())
    };
    let mut inputs = (0..channels).map(plane).collect::<Result<Vec<_>>>()?;
    let numbers = new.iota(padded)?;
    inputs.push(new.spread(numbers, 1, &shape)?);
    new.map_all(&inputs, |scalars| {
        let (own, planes) = scalars.split_last().expect("the channel is an input");
        let zero = planes[0].cast(dtype).constant(0);
        (0..).zip(planes).fold(zero, |others, (channel, plane): (i64, _)| {
            own.equal(channel).select(plane.cast(dtype), others)
        })
    })
}
