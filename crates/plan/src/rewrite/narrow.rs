//! Keeps 16-bit floats narrow in memory.
//!
//! Operators compute them as float32, so a graph widens them before each use. Here each widening sinks
//! past whatever only moves elements, and into the nodes that compute, which widen as they load.

use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{DType, Graph, Node, Op, Result, Term, TermId, Value};

pub(super) fn keep_narrow(graph: &Graph) -> Result<Graph> {
    let old = OldGraph::new(graph);
    old.rewrite(|new, index| {
        let node = &old[index];
        let inputs = new.inputs(index);
        if let Some(term @ (Term::Cast(_) | Term::StoreAs(_))) = node.sole_term()
            && node.dtype.is_half()
        {
            match unwidened(new, inputs[0]) {
                Some(narrow) if new[narrow].dtype == node.dtype => return Ok(Some(narrow)),
                None if matches!(term, Term::StoreAs(_)) => {
                    return store_early(new, inputs[0], node.dtype).map(Some);
                }
                _ => {}
            }
        }
        match inputs.iter().find_map(|input| unwidened(new, *input)) {
            Some(narrow) => sink(new, node, index, &inputs, new[narrow].dtype),
            None => Ok(None),
        }
    })
}

/// Rebuilds the old `node` at `index`, of whose `inputs` some are widenings of `half`, on the narrow values.
fn sink(
    new: &mut Rewriter,
    node: &Node,
    index: usize,
    inputs: &[Value],
    half: DType,
) -> Result<Option<Value>> {
    let narrow: Vec<Value> = inputs.iter().map(|it| unwidened(new, *it).unwrap_or(*it)).collect();
    Ok(Some(match &node.op {
        Op::View(_) | Op::Reshape | Op::Gather { .. } => {
            let moved = new.copy(index, narrow, half);
            new.cast(moved, DType::F32)?
        }
        Op::Concat(_) => {
            let parts = narrow.into_iter().map(|part| exactly_as(new, part, half));
            let Some(parts) = parts.collect::<Result<_>>()? else { return Ok(None) };
            let joined = new.copy(index, parts, half);
            new.cast(joined, DType::F32)?
        }
        Op::Map { formula, result } => new.formula(narrow, |fused, leaves| {
            let input = |fused: &mut _, at: &usize, dtype, _: &_| cast(fused, leaves[*at], dtype);
            fused.inline(formula, input)[result.0]
        }),
        // A widening of its own can always join its kernel, where a shared one would be stored.
        Op::Reduce { .. } => {
            let own = new.cast(narrow[0], DType::F32)?;
            new.copy(index, vec![own], node.dtype)
        }
        Op::MatMul | Op::CodedMatMul(_) | Op::Conv { .. } | Op::Pool { .. } => {
            new.copy(index, narrow, node.dtype)
        }
        // The further inputs are leaves of its formula, and keep their types.
        Op::Attention(_) => new.copy(index, [&narrow[..3], &inputs[3..]].concat(), node.dtype),
        _ => return Ok(None),
    }))
}

fn cast(formula: &mut streamloom_graph::Formula<usize>, term: TermId, dtype: DType) -> TermId {
    if formula.dtype(term) == dtype { term } else { formula.push(Term::Cast(term), dtype) }
}

/// The 16-bit value that `value` is the widening of, if it is one.
fn unwidened(new: &Rewriter, value: Value) -> Option<Value> {
    let node = &new[value];
    let is_cast = node.dtype == DType::F32 && matches!(node.sole_term(), Some(Term::Cast(_)));
    is_cast.then(|| node.inputs[0]).filter(|input| new[*input].dtype.is_half())
}

/// A part of a concatenation as `half`, if it is that, or is padding with a value that `half` has.
fn exactly_as(new: &mut Rewriter, part: Value, half: DType) -> Result<Option<Value>> {
    if new[part].dtype == half {
        return Ok(Some(part));
    }
    let shape = new[part].shape.clone();
    let value = new.literal(part).filter(|value| value.cast(half) == *value);
    value.map(|value| new.filled(value, half, &shape)).transpose()
}

/// `value` to be stored as `half`. A reshape ends a kernel, so the rounding goes before any.
fn store_early(new: &mut Rewriter, value: Value, half: DType) -> Result<Value> {
    let mut moves = Vec::new();
    let mut source = value;
    let mut earliest = (value, 0);
    while matches!(new[source].op, Op::View(_) | Op::Reshape) {
        moves.push(source);
        let is_reshape = new[source].op == Op::Reshape;
        source = new[source].inputs[0];
        if is_reshape {
            earliest = (source, moves.len());
        }
    }
    let (source, count) = earliest;
    let stored = new.store_as(source, half)?;
    Ok(moves[..count].iter().rev().fold(stored, |input, moved| {
        let Node { op, shape, .. } = new[*moved].clone();
        new.primitive(op, vec![input], half, shape)
    }))
}
