//! Replaces parts of a graph by others that compute the same thing faster on one device.
//!
//! Each pass goes by structure and by kinds of shapes, and builds a new graph with the
//! [rewriter](streamloom_graph::rewrite). One that rearranges weights only adds the nodes that would do so,
//! and leaves the work to [folding](crate::fold).

mod affine;
mod attention;
mod causal;
mod channels_last;
mod few_channels;
mod filters;
mod heads;
mod narrow;
mod packing;
mod panel_filters;
mod panels;
mod quantized;
mod rounding;
mod siblings;
#[cfg(test)]
mod tests;
mod ties;

use streamloom_device_api::{DeviceClass, DeviceInfo};
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Dim, Graph, Literal, Node, Op, Value};
use streamloom_kernel::tensor_core_type;

use crate::Result;
use crate::fold::fold;

/// With fewer filters than this in a group, a convolution is no product: each thread walks a window.
const FEWEST_TILED_FILTERS: i64 = 4;

/// Folds constants, and runs each pass that the graph has something for.
pub(crate) fn rewrite(mut graph: Graph, device: &DeviceInfo) -> Result<Graph> {
    graph = ties::tie(graph)?;
    // This comes before folding, or that would widen the weights.
    if graph.nodes().iter().any(|node| node.dtype.is_half()) {
        graph = narrow::keep_narrow(&graph)?;
    }
    if graph.nodes().iter().any(|node| matches!(node.dtype, DType::U8 | DType::I8)) {
        graph = quantized::keep_quantized(&graph, device)?;
    }
    graph = fold(graph)?;
    let has_products =
        graph.nodes().iter().any(|node| matches!(node.op, Op::MatMul | Op::CodedMatMul(_)));
    let has_convolutions = graph.nodes().iter().any(|node| matches!(node.op, Op::Conv { .. }));
    if has_products {
        graph = attention::fuse(&graph, device)?;
    }
    if has_convolutions {
        graph = filters::prepare(&graph, device)?;
    }
    if !(has_products || has_convolutions) {
        return Ok(graph);
    }
    if device.class == DeviceClass::Cpu {
        if has_convolutions {
            graph = channels_last::turn(&graph, device)?;
        }
        graph = panels::lay_out(&graph)?;
        return fold(graph);
    }
    let may_turn = has_convolutions && !device.limits.matrix_shapes.is_empty();
    if device.class == DeviceClass::Gpu {
        graph = siblings::merge(&graph, device)?;
        if may_turn {
            graph = few_channels::pad(&graph, device)?;
        }
        if tensor_core_type(device, &[DType::F32]) == Some(DType::F16) {
            graph = rounding::round_factors(&graph)?;
            graph = narrow::keep_narrow(&graph)?;
        }
        graph = fold(graph)?;
    }
    graph = packing::pack(&graph, device)?;
    if may_turn {
        graph = channels_last::turn(&graph, device)?;
    }
    fold(graph)
}

/// If the second factor `index` of a product is one whole matrix, the same throughout the batch: that
/// node, and its axis that runs along the result's columns.
fn matrix_behind(old: &OldGraph, index: usize) -> Option<(usize, usize)> {
    let (source, map) = old.behind_view(index);
    let shape = &old[index].shape;
    let batch = shape.len() - 2;
    let inner = |axis: usize| {
        let (inner, step) = map.step(axis)?;
        (*step == 1 && old[source].shape[*inner] == shape[axis]).then_some(*inner)
    };
    let depth = inner(batch)?;
    let columns = inner(batch + 1)?;
    let is_whole = map.start() == [Dim::ZERO; 2] && depth != columns;
    (is_whole && (0..batch).all(|axis| map.step(axis).is_none())).then_some((source, columns))
}

/// `x` by way of a map that changes nothing, so that it is stored row-major.
fn copied(new: &mut Rewriter, x: Value) -> Value {
    new.formula(vec![x], |_, leaves| leaves[0])
}

/// `x` with zeros after it along `axis`, up to `len`.
fn padded(new: &mut Rewriter, x: Value, axis: usize, len: Dim) -> streamloom_graph::Result<Value> {
    let mut rest = new[x].shape.clone();
    rest[axis] = len - &rest[axis];
    if rest[axis] == 0 {
        return Ok(x);
    }
    let dtype = new[x].dtype;
    let zeros = new.filled(Literal::Int(0), dtype, &rest)?;
    new.concat(&[x, zeros], axis)
}

/// Whether `node` is a convolution of 8-bit integers.
fn convolves_bytes(node: &Node, nodes: &[Node]) -> bool {
    matches!(node.op, Op::Conv { .. }) && nodes[node.inputs[0].index()].dtype.size() == 1
}

/// The elements of a float32 constant.
fn floats(bytes: &[u8]) -> impl ExactSizeIterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes))
}

/// The elements of `dtype` in one copy to shared memory, which is how tensor cores get their factors.
fn per_copy(dtype: DType) -> i64 {
    16 / dtype.size() as i64
}

/// Whether `node` is a product or a convolution that is computed in tiles.
fn is_tiled(node: &Node) -> bool {
    match node.op {
        Op::MatMul | Op::Winograd(_) => true,
        Op::Conv { groups, .. } => {
            node.shape[1].floor_div(groups).constant().is_none_or(|it| it >= FEWEST_TILED_FILTERS)
        }
        _ => false,
    }
}

/// If `node` is a product or a convolution whose factors `device`'s tensor cores may take, their type there.
fn tensor_core_factors(node: &Node, nodes: &[Node], device: &DeviceInfo) -> Option<DType> {
    matches!(node.op, Op::MatMul | Op::Conv { .. }).then_some(())?;
    tensor_core_type(device, &[0, 1].map(|at| nodes[node.inputs[at].index()].dtype))
}
