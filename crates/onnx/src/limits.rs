//! Bounds on what a file may ask for. Each is far above real use, and keeps a small file from taking
//! much time, memory or stack.

use crate::Error;

/// Nodes, once functions are expanded. A loop's body counts each time that it is read.
pub(crate) const MAX_NODES: usize = 1_000_000;
/// Branches and loops. A loop's body may be read more than once, so nested ones multiply.
pub(crate) const MAX_BODIES: usize = 100_000;
/// Graphs within graphs.
pub(crate) const MAX_NESTING: usize = 32;
/// Functions that call functions.
pub(crate) const MAX_CALL_DEPTH: usize = 64;
/// What expanding functions may add to a model's own size, and so may filling in sparse tensors.
pub(crate) const MAX_GROWTH: usize = 512 << 20;

pub(crate) fn too_many_nodes() -> Error {
    Error::Unsupported(format!("the model is over the limit of {MAX_NODES} nodes"))
}

pub(crate) fn too_deep() -> Error {
    Error::Unsupported(format!("the model's graphs nest deeper than the limit of {MAX_NESTING}"))
}
