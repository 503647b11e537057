//! Decides which values reach memory and where, and makes one kernel of the nodes between them.
//!
//! Nothing here depends on a shape's values, so it is done once for a graph.

mod build;
mod bundles;
mod cores;
mod group;
mod in_place;
mod partition;
mod reshapes;

use std::sync::Arc;

use bytes::Bytes;
use streamloom_device_api::DeviceInfo;
use streamloom_graph::{Bindings, DType, Dim, Initial, Node, Op, Symbol};
use streamloom_kernel::{Bundle, Fused, Layout};

pub(crate) use self::partition::is_free;

/// A position in [`FusedGraph::buffers`].
pub(crate) type BufferId = usize;

#[derive(Debug, Default)]
pub(crate) struct FusedGraph {
    pub buffers: Vec<Buffer>,
    /// In an order in which they can run.
    pub kernels: Vec<FusedKernel>,
    /// The position in the signature and the buffer of each input that is used.
    pub inputs: Vec<(usize, BufferId)>,
    /// Each output lies dense at the start of its buffer.
    pub outputs: Vec<BufferId>,
    /// Each variable that a run changes, and the buffer of its new value.
    pub assignments: Vec<(usize, BufferId)>,
    /// The buffer that has one word for each of `checks`.
    pub status: Option<BufferId>,
    pub checks: Vec<Check>,
}

#[derive(Debug)]
pub(crate) struct Buffer {
    pub name: Arc<str>,
    pub dtype: DType,
    pub len: Dim,
    pub constant: Option<Bytes>,
    pub variable: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct FusedKernel {
    pub label: Arc<str>,
    /// The names of the nodes that it computes, in order.
    pub nodes: Arc<[Arc<str>]>,
    pub body: Body,
    /// The buffer of each operand.
    pub operands: Vec<BufferId>,
    /// The parts of buffers that hold what it reads.
    pub reads: Vec<(BufferId, Part)>,
    /// Those that it writes or updates. For a fused kernel, the first is in operand 0.
    pub writes: Vec<(BufferId, Part)>,
}

#[derive(Debug)]
pub(crate) enum Body {
    Fused(Box<Fused>),
    Bundle(Box<Bundle>),
    Unfused(Arc<UnfusedNode>),
}

/// A pack, sort, scan or scatter. It takes its operands whole: its inputs and then its outputs, each dense at the start
/// of its buffer.
#[derive(Debug)]
pub(crate) struct UnfusedNode {
    pub op: Op,
    pub inputs: Vec<(DType, Vec<Dim>)>,
    pub outputs: Vec<(DType, Vec<Dim>)>,
    /// What each output holds when it starts.
    pub initials: Vec<Initial>,
}

impl Body {
    /// Visits each symbol that its launches depend on, perhaps more than once.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        match self {
            Self::Fused(fused) => fused.for_each_symbol(visit),
            Self::Bundle(bundle) => bundle.for_each_symbol(visit),
            Self::Unfused(node) => {
                let sizes = node.inputs.iter().chain(&node.outputs).flat_map(|(_, shape)| shape);
                sizes.for_each(|size| size.for_each_symbol(visit));
            }
        }
    }
}

impl FusedKernel {
    /// What an operand holds when the kernel starts, if it is an output of an unfused node.
    pub fn initial(&self, operand: usize) -> Option<Initial> {
        let Body::Unfused(site) = &self.body else { return None };
        site.initials.get(operand.checked_sub(site.inputs.len())?).copied()
    }
}

impl Buffer {
    fn new(name: &Arc<str>, dtype: DType, len: Dim) -> Self {
        Self { name: name.clone(), dtype, len, constant: None, variable: None }
    }

    pub fn bytes(&self, bindings: &Bindings) -> crate::Result<u64> {
        crate::lengths::byte_len(&self.name, &self.len, self.dtype.size(), bindings)
    }
}

/// `count` runs of `len` elements, `stride` apart.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub offset: Dim,
    pub len: Dim,
    pub count: Dim,
    pub stride: Dim,
}

/// An index that kernels check.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub node: Arc<str>,
    /// The node that the indices come from.
    pub source: Arc<str>,
    pub extent: Dim,
}

/// Where a value lies.
#[derive(Clone, Debug)]
struct Location {
    buffer: BufferId,
    layout: Layout,
    /// Holds all of it.
    part: Part,
}

impl Part {
    fn whole(len: &Dim) -> Self {
        Self { offset: Dim::ZERO, len: len.clone(), count: Dim::ONE, stride: len.clone() }
    }
}

impl Check {
    /// The message for a status word that is not zero.
    pub fn message(&self, word: u32, extent: i64) -> String {
        let Self { node, source, .. } = self;
        let index = word as i32;
        let beyond = if index == i32::MAX || index == i32::MIN { " or beyond" } else { "" };
        format!(
            "`{source}` holds the index {index}{beyond}, which is out of range: node `{node}` has {extent} entries to pick from"
        )
    }
}

/// Fuses what `roots`, which are positions in `nodes`, depend on. They are the outputs, and then the new
/// value of each of the `assigned` variables. No kernel takes more buffers than `device` allows, unless
/// one node alone needs more.
pub(crate) fn fuse(
    nodes: &[Node],
    roots: &[usize],
    assigned: &[usize],
    device: &DeviceInfo,
) -> FusedGraph {
    let mut groups = partition::partition(nodes, roots, device);
    let values = groups.graph.outputs.split_off(roots.len() - assigned.len());
    groups.graph.assignments = assigned.iter().copied().zip(values).collect();
    build::build(nodes, groups, device)
}
