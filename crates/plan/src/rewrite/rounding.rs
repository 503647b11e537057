//! Where float32 factors may be rounded to float16, stores them rounded if nothing else reads them. That
//! halves the weights, and lets tensor cores have such values copied in as they lie.

use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{DType, Graph, Op, Result};

use super::is_tiled;

/// Follows each such value by a rounding and a widening, for [`narrow`](super::narrow) to sink.
pub(super) fn round_factors(graph: &Graph) -> Result<Graph> {
    let old = OldGraph::new(graph);
    let only_moves =
        |index: usize| matches!(old[index].op, Op::View(_) | Op::Reshape | Op::Concat(_));
    let mut is_only_factor = vec![false; old.nodes().len()];
    for index in (0..old.nodes().len()).rev() {
        let multiplies = |user: &usize| match old[*user].op {
            Op::Attention(_) => old[*user].inputs[3..].iter().all(|extra| extra.index() != index),
            Op::CodedMatMul(_) => old[*user].inputs[1..].iter().all(|part| part.index() != index),
            _ if only_moves(*user) => is_only_factor[*user],
            _ => is_tiled(&old[*user]),
        };
        is_only_factor[index] = old[index].dtype == DType::F32
            && !old.is_root(index)
            && old.users(index).iter().all(multiplies);
    }
    old.rewrite(|new, index| {
        // Rounding what no generated kernel stores would take a launch of its own.
        if !is_only_factor[index] || only_moves(index) || old[index].op.is_opaque() {
            return Ok(None);
        }
        let exact = new.value(index);
        let rounded = new.store_as(exact, DType::F16)?;
        new.cast(rounded, DType::F32).map(Some)
    })
}
