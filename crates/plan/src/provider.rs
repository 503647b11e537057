//! Who supplies the kernel for a node.
//!
//! The user's providers are asked first, in their order, and the first to accept wins. A product that
//! none takes goes to the device's library if that suits its shape. Anything else is generated.

use std::sync::Arc;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{DType, Dim, Graph, Initial, Op, PackCall, Reduction, Result, Window};
use streamloom_pack::Pack;

use crate::fold::foldable;

/// Supplies kernels in place of the built-in ones.
pub trait Provider: Send + Sync {
    /// The kernel for `node`, if this provider has one. It gets the node's inputs dense, in order and
    /// already broadcast, and nothing is fused into it.
    fn provide(&self, node: &NodeInfo<'_>) -> Option<Pack>;
}

/// A node that is offered to a [`Provider`].
#[derive(Debug)]
#[non_exhaustive]
pub struct NodeInfo<'a> {
    /// Its name.
    pub name: &'a str,
    /// What it computes.
    pub primitive: Primitive<'a>,
    /// The type and shape of each input.
    pub inputs: Vec<(DType, &'a [Dim])>,
    /// Those of its first output.
    pub output: (DType, &'a [Dim]),
    /// The device that it will run on.
    pub device: &'a DeviceInfo,
}

/// What an offered node computes. Each is as the [`Builder`](streamloom_graph::Builder) method of that name.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Primitive<'a> {
    /// A matrix product.
    MatMul,
    /// A convolution in this many groups.
    Conv(u32, &'a [Window]),
    /// A reduction over windows.
    Pool(Reduction, &'a [Window]),
    /// A reduction along these axes.
    Reduce(Reduction, &'a [usize]),
    /// The positions that sort the items of `[rows, items, width]`, and whether the greatest comes first.
    Argsort(bool),
    /// A running reduction along the middle axis of `[outer, items, inner]`.
    Scan(Reduction),
    /// Updates of the rows of `[rows, width]`. The other inputs are the row of each update, the positions
    /// that sort those, and the updates.
    Scatter(Option<Reduction>),
    /// A call of the pack with this name.
    Call(&'a str),
}

/// Turns each node that a provider accepts into a call of its kernel. What will be folded is not offered.
pub(crate) fn offer(
    graph: Graph,
    providers: &[Arc<dyn Provider>],
    device: &DeviceInfo,
) -> Result<Graph> {
    if providers.is_empty() {
        return Ok(graph);
    }
    let foldable = foldable(graph.nodes());
    let old = OldGraph::new(&graph);
    old.rewrite(|new, index| {
        let node = &old[index];
        let Some(primitive) = primitive(&old, index).filter(|_| !foldable[index]) else {
            return Ok(None);
        };
        let inputs = node.inputs.iter().map(|input| &old[input.index()]);
        let info = NodeInfo {
            name: &node.name,
            primitive,
            inputs: inputs.map(|it| (it.dtype, &it.shape[..])).collect(),
            output: (node.dtype, &node.shape),
            device,
        };
        let Some(pack) = providers.iter().find_map(|provider| provider.provide(&info)) else {
            return Ok(None);
        };
        // The pack decides how its outputs start. Their shapes are checked when it is resized.
        let mut outputs = node.unfused_outputs();
        for (output, initial) in outputs.iter_mut().zip(initials(&pack, &info.inputs)) {
            output.initial = initial;
        }
        let call = Op::Call(PackCall { pack: Arc::new(pack), outputs }.into());
        let inputs = new.inputs(index);
        Ok(Some(new.primitive(call, inputs, node.dtype, node.shape.clone())))
    })
}

/// How a provider sees node `index`, if that is offered at all.
fn primitive<'a>(old: &'a OldGraph, index: usize) -> Option<Primitive<'a>> {
    let sorts_all = || old[index].shape[1] == old[old.input(index, 0)].shape[1];
    Some(match &old[index].op {
        Op::MatMul => Primitive::MatMul,
        Op::Conv { groups, windows } => Primitive::Conv(*groups, windows),
        Op::Pool { reduction, windows } => Primitive::Pool(*reduction, windows),
        Op::Reduce { reduction, axes } => Primitive::Reduce(*reduction, axes),
        Op::Argsort { descending } if sorts_all() => Primitive::Argsort(*descending),
        Op::Scan(reduction) => Primitive::Scan(*reduction),
        Op::Scatter(reduction) => Primitive::Scatter(*reduction),
        Op::Call(call) => Primitive::Call(call.pack.name()),
        _ => return None,
    })
}

/// How the outputs of `pack` start, or nothing if it does not take such inputs, which resizing reports.
fn initials(pack: &Pack, inputs: &[(DType, &[Dim])]) -> Vec<Initial> {
    let mut g = streamloom_graph::Builder::new();
    let declare = |(position, (dtype, shape)): (usize, &(DType, &[Dim]))| {
        let size = |dim: &Dim| dim.constant().map_or_else(|| g.symbol(&dim.to_string()), Dim::from);
        let shape: Vec<Dim> = shape.iter().map(size).collect();
        g.input(&position.to_string(), *dtype, shape)
    };
    let inputs: Result<Vec<_>> = inputs.iter().enumerate().map(declare).collect();
    let outputs =
        inputs.and_then(|inputs| streamloom_graph::AnyPack::outputs(pack, &mut g, &inputs));
    outputs.unwrap_or_default().iter().map(|output| output.initial).collect()
}
