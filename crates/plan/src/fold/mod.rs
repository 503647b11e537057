//! Computes what depends only on constants, once, with the host's kernels.

mod host;
mod worth;

use std::collections::HashMap;

use bytes::Bytes;
use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{Bindings, Dim, Graph, Node, Op};
use streamloom_kernel::Layout;

use crate::Result;
use crate::fuse::fuse;
pub(crate) use worth::{SMALL, foldable};

/// Turns the last constant node on each path to a result into an [`Op::Constant`].
///
/// Each constant that this leaves unused is freed as soon as it has been read.
pub(crate) fn fold(mut graph: Graph) -> Result<Graph> {
    if graph.nodes().iter().any(|node| reshaped_constant(node, graph.nodes()).is_some()) {
        graph = share_reshaped(&graph)?;
    }
    let Frontier { last, is_live } = Frontier::of(&graph);
    if last.is_empty() {
        return Ok(graph);
    }
    let device = host::device();
    let fused = fuse(graph.nodes(), &last, &[], &device);
    for index in (0..is_live.len()).filter(|index| !is_live[*index]) {
        graph.take_constant(index);
    }
    let folded: HashMap<usize, Bytes> = last.into_iter().zip(host::run(fused, device)?).collect();
    Ok(OldGraph::new(&graph).rewrite(|new, index| {
        let Some(buffer) = folded.get(&index) else { return Ok(None) };
        let Node { dtype, shape, .. } = &graph.nodes()[index];
        let len = Dim::product(shape).eval(&Bindings::default())? as usize * dtype.size();
        let constant = Op::Constant(buffer.slice(..len));
        Ok(Some(new.primitive(constant, Vec::new(), *dtype, shape.clone())))
    })?)
}

/// The nodes to fold, and what stays.
struct Frontier {
    last: Vec<usize>,
    /// Whether each node is still needed afterwards.
    is_live: Vec<bool>,
}

impl Frontier {
    fn of(graph: &Graph) -> Self {
        let nodes = graph.nodes();
        let foldable = foldable(nodes);
        let mut is_live = vec![false; nodes.len()];
        graph.results().into_iter().for_each(|result| is_live[result] = true);
        let mut last = Vec::new();
        for (index, node) in nodes.iter().enumerate().rev() {
            match node.op {
                _ if !is_live[index] => {}
                Op::Constant(_) | Op::Iota => {}
                _ if foldable[index] && !matches!(node.op, Op::View(_)) => last.push(index),
                _ => node.inputs.iter().for_each(|input| is_live[input.index()] = true),
            }
        }
        // What kernels can read in place from a constant that stays is not worth a second copy.
        last.retain(|&index| {
            let is_free = read_in_place(index, nodes).is_some_and(|constant| is_live[constant]);
            is_live[nodes[index].inputs.first().map_or(index, |view| view.index())] |= is_free;
            !is_free
        });
        Self { last, is_live }
    }
}

/// If node `index` reshapes a view of a constant in a way that needs no copy, that constant.
fn read_in_place(index: usize, nodes: &[Node]) -> Option<usize> {
    let node = Some(&nodes[index]).filter(|node| node.op == Op::Reshape)?;
    let view = &nodes[node.inputs[0].index()];
    let Op::View(map) = &view.op else { return None };
    let source = view.inputs[0].index();
    matches!(nodes[source].op, Op::Constant(_)).then_some(())?;
    let layout = Layout::dense(&nodes[source].shape).through(map, view.shape.len());
    layout.reshaped(&view.shape, &node.shape).map(|_| source)
}

/// If `node` is a constant's elements in their own order under a fixed shape, that constant.
fn reshaped_constant<'g>(node: &Node, nodes: &'g [Node]) -> Option<&'g Node> {
    let is_fixed = || node.shape.iter().all(|size| size.constant().is_some());
    (node.op == Op::Reshape && is_fixed()).then_some(())?;
    let input = &nodes[node.inputs[0].index()];
    let source = match &input.op {
        Op::View(map) => {
            let source = &nodes[input.inputs[0].index()];
            let layout = Layout::dense(&source.shape).through(map, input.shape.len());
            (layout == Layout::dense(&input.shape)).then_some(source)?
        }
        _ => input,
    };
    let is_whole = Dim::product(&source.shape) == Dim::product(&node.shape);
    (matches!(source.op, Op::Constant(_)) && is_whole).then_some(source)
}

/// Makes each such reshape a constant that has the same bytes.
fn share_reshaped(graph: &Graph) -> Result<Graph> {
    let old = OldGraph::new(graph);
    Ok(old.rewrite(|new, index| {
        let node = &old[index];
        Ok(reshaped_constant(node, old.nodes()).map(|source| {
            // Other segments know the weight by its name.
            new.name(&source.name);
            new.primitive(source.op.clone(), Vec::new(), node.dtype, node.shape.clone())
        }))
    })?)
}
