//! Decides which values reach memory and where, and makes one kernel of the nodes between them.
//!
//! Nothing here depends on a shape's values, so it is done once for a graph.

mod build;
mod groups;
mod in_place;

use std::sync::Arc;

use bytes::Bytes;
use streamloom_graph::{DType, Dim, Node};
use streamloom_kernel::{Fused, Layout};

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
}

#[derive(Debug)]
pub(crate) struct FusedKernel {
    pub label: Arc<str>,
    pub fused: Fused,
    /// The buffer of each operand.
    pub operands: Vec<BufferId>,
    /// The parts of buffers that hold what it reads.
    pub reads: Vec<(BufferId, Part)>,
    /// The part of operand 0 that it writes.
    pub writes: Part,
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

/// Fuses what `outputs`, which are positions in `nodes`, depend on. No kernel takes more than
/// `max_operands` buffers, unless one node alone needs more.
pub(crate) fn fuse(nodes: &[Node], outputs: &[usize], max_operands: usize) -> FusedGraph {
    build::build(nodes, groups::partition(nodes, outputs, max_operands))
}
