//! Lets products read quantised weights as they are stored, where the graph dequantises them first.

mod coded;
mod integers;
mod scaled;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{Graph, Op, Result, Value};

use self::scaled::Scaled;

pub(super) fn keep_quantized(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    let is_fixed = follow_from_constants(&old);
    old.rewrite(|new, index| {
        if let Op::Gather { .. } = old[index].op {
            return Ok(gather_first(&old, new, index));
        }
        let Some(weights) = Weights::of(&old, index, &is_fixed) else { return Ok(None) };
        match integers::multiply(&old, new, index, &weights, device)? {
            Some(product) => Ok(Some(product)),
            None => coded::multiply(&old, new, index, &weights),
        }
    })
}

/// Whether each node depends only on constants, and has elements.
fn follow_from_constants(old: &OldGraph) -> Vec<bool> {
    let mut is_fixed: Vec<bool> = Vec::with_capacity(old.nodes().len());
    for node in old.nodes() {
        is_fixed.push(
            !node.op.is_opaque()
                && node.shape.iter().all(|size| size.constant() > Some(0))
                && node.inputs.iter().all(|input| is_fixed[input.index()]),
        );
    }
    is_fixed
}

/// The quantised constants that a product or a convolution multiplies by.
struct Weights {
    scaled: Scaled,
    /// Their axis with a line for each column or filter of the result. The others are the depth.
    lines: usize,
}

impl Weights {
    fn of(old: &OldGraph, product: usize, is_fixed: &[bool]) -> Option<Self> {
        let node = &old[product];
        let factor = node.inputs.get(1)?.index();
        let (source, lines) = match node.op {
            Op::MatMul => super::matrix_behind(old, factor)?,
            Op::Conv { groups: 1, .. } => (factor, 0),
            _ => return None,
        };
        let scaled = Scaled::of(old, source).filter(|_| is_fixed[source])?;
        Some(Self { scaled, lines })
    }
}

/// Picks rows of a quantised table before they are dequantised, and not after.
fn gather_first(old: &OldGraph, new: &mut Rewriter, gather: usize) -> Option<Value> {
    let table = old.input(gather, 0);
    Scaled::of(old, table)?;
    let parts = &old[table].inputs;
    parts.iter().all(|part| old.constant_view(part.index()).is_some()).then_some(())?;
    let indices = new.value(old.input(gather, 1));
    let mut picked = Vec::new();
    for part in new.inputs(table) {
        let dtype = new[part].dtype;
        picked.push(new.copy(gather, vec![part, indices], dtype));
    }
    let Op::Map { formula, result } = &old[table].op else { return None };
    Some(
        new.formula(picked, |copy, leaves| {
            copy.inline(formula, |_, at, _, _| leaves[*at])[result.0]
        }),
    )
}
