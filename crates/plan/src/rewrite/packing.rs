//! Lays constant factors out once, in the order in which their kernel reads them.

use streamloom_device_api::DeviceInfo;
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{Dim, Graph, IndexMap, Literal, Op, Result, Value};
use streamloom_kernel::Layout;

use super::{is_tiled, per_copy, tensor_core_factors};

/// A line is padded to whole copies if it is this many long, so that this adds at most a tenth.
const SHORTEST_PADDED: i64 = 10;

/// How a kernel wants a factor: as lines that lie one after the other.
#[derive(PartialEq)]
struct Packing {
    /// The axes that make up a line, outermost first.
    line: Vec<usize>,
    is_padded: bool,
}

pub(super) fn pack(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    old.rewrite(|new, index| match agreed_packing(&old, index, device) {
        Some(packing) => repack(&old, new, index, &packing),
        None => Ok(None),
    })
}

/// If a node is a constant, or a view of one, how all its users want it.
fn agreed_packing(old: &OldGraph, index: usize, device: &DeviceInfo) -> Option<Packing> {
    let (source, _) = old.constant_view(index)?;
    // Weights that serve in several ways stay as one copy.
    (!old.is_root(index) && (source == index || old.uses(source) == 1)).then_some(())?;
    let mut wanted = old.users(index).iter().map(|user| wanted(old, *user, index, device));
    let packing = wanted.next()??;
    wanted.all(|other| other.as_ref() == Some(&packing)).then_some(packing)
}

/// How `user` wants its input `index`, if it has a wish.
fn wanted(old: &OldGraph, user: usize, index: usize, device: &DeviceInfo) -> Option<Packing> {
    let node = &old[user];
    let position = node.inputs.iter().position(|input| input.index() == index)?;
    let rank = old[index].shape.len();
    let on_tensor_cores = tensor_core_factors(node, old.nodes(), device).is_some();
    let along = |line: Vec<usize>, is_padded| Some(Packing { line, is_padded });
    match (&node.op, position) {
        // Tensor cores read along the depth, which for a convolution is tap by tap.
        (Op::MatMul, _) if on_tensor_cores => along(vec![rank - 1 - position], true),
        (Op::Conv { .. }, 1) if on_tensor_cores && is_tiled(node) => {
            along((2..rank).chain([1]).collect(), true)
        }
        // Other kernels' threads read neighbouring filters at once. So do those of a depthwise
        // convolution whose channels lie last.
        (Op::Conv { .. }, 1) if on_tensor_cores || is_tiled(node) => along(vec![0], false),
        (Op::Winograd(_), 1) => along(vec![1], false),
        _ => None,
    }
}

/// A view, like `index`, of a new constant. There is none if the old one lies so already.
fn repack(
    old: &OldGraph,
    new: &mut Rewriter,
    index: usize,
    packing: &Packing,
) -> Result<Option<Value>> {
    let (source, map) = old.behind_view(index);
    let shape = &old[index].shape;
    let dtype = old[index].dtype;
    // What is only repeated stays so.
    let moves = |axis: &usize| map.step(*axis).is_some();
    let line: Vec<usize> = packing.line.iter().copied().filter(moves).collect();
    let outer: Vec<usize> = (0..shape.len()).filter(|it| moves(it) && !line.contains(it)).collect();
    let count = |axes: &[usize]| Dim::product(axes.iter().map(|axis| &shape[*axis]));
    let lines = count(&outer);
    let len = count(&line);
    let unit = per_copy(dtype);
    let pads = packing.is_padded && len.constant() >= Some(SHORTEST_PADDED * unit);
    let pitch = if pads { len.ceil_div(unit) * unit } else { len.clone() };

    let packed = IndexMap::new(shape, vec![Dim::ZERO; 2], |axis| {
        [&outer, &line].into_iter().enumerate().find_map(|(side, axes)| {
            let position = axes.iter().position(|it| *it == axis)?;
            Some((side, count(&axes[position + 1..])))
        })
    });
    let rank = shape.len();
    let before = Layout::dense(&old[source].shape).through(&map, rank);
    let after = Layout::dense(&[lines.clone(), pitch.clone()]).through(&packed, rank);
    if before == after || shape.contains(&Dim::ZERO) {
        return Ok(None);
    }

    let weights = new.value(index);
    let ordered = new.pick_axes(weights, &[&outer[..], &line].concat())?;
    // The builder would make a view of a reshape that merges no axes, and nothing would move.
    let mut matrix =
        new.primitive(Op::Reshape, vec![ordered], dtype, vec![lines.clone(), len.clone()]);
    if pitch != len {
        let zeros = new.filled(Literal::Int(0), dtype, &[lines, pitch - len])?;
        matrix = new.concat(&[matrix, zeros], 1)?;
    }
    new.view(matrix, packed, shape.clone()).map(Some)
}
