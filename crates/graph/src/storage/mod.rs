//! Keeps the 4-bit integers and the 8-bit floats from kernels, which see only their bytes.
//!
//! Whatever moves elements moves those bytes. A formula widens what it computes with, and narrows each result.

mod float8;

use std::cell::RefCell;

pub use self::float8::Float8;
use crate::rewrite::OldGraph;
use crate::{DType, Formula, Graph, IndexMap, Literal, Node, Op, Result, Scalar, Term, TermId};

impl Graph {
    /// The same static graph with only [native](DType::NATIVE) types in its nodes. Its signature stays.
    #[doc(hidden)]
    pub fn with_native_types(mut self) -> Result<Self> {
        if !self.nodes.iter().any(has_storage_type) {
            return Ok(self);
        }
        for node in &mut self.nodes {
            if !has_storage_type(node) {
                continue;
            }
            node.dtype = held_as(node.dtype);
            let Op::Map { formula, result } = &node.op else { continue };
            let (formula, result) = on_bytes(formula, *result);
            node.op = match formula.terms()[result.0] {
                // A 4-bit integer already is the 8-bit one that it was cast to.
                (Term::Leaf(position), _) => {
                    node.inputs = vec![node.inputs[position]];
                    Op::View(IndexMap::identity(&node.shape))
                }
                _ => Op::Map { formula, result },
            };
        }
        // Copying it merges those views with any others, and checks it.
        OldGraph::new(&self).rewrite(|_, _| Ok(None))
    }
}

fn has_storage_type(node: &Node) -> bool {
    match &node.op {
        Op::Map { formula, .. } => formula.terms().iter().any(|(_, dtype)| dtype.is_storage_only()),
        _ => node.dtype.is_storage_only(),
    }
}

/// The type that a kernel loads and stores in place of `dtype`.
fn held_as(dtype: DType) -> DType {
    if dtype.is_float8() { DType::U8 } else { dtype.native() }
}

/// `old` with each term of the type that it is [held as](held_as), and where `result` went.
fn on_bytes(old: &Formula<usize>, result: TermId) -> (Formula<usize>, TermId) {
    let formula = RefCell::new(Formula::default());
    let push =
        |term, dtype| Scalar { formula: &formula, id: formula.borrow_mut().push(term, dtype) };
    let mut held: Vec<Scalar> = Vec::with_capacity(old.terms().len());
    for (term, dtype) in old.terms() {
        let wide = |id: &TermId| widened(held[id.0], old.dtype(*id));
        let computed = |term| narrowed(push(term, dtype.native()), *dtype);
        held.push(match term {
            Term::Literal(value) => push(Term::Literal(bits_of(*value, *dtype)), held_as(*dtype)),
            Term::Leaf(_) | Term::Dim(_) => push(term.clone(), held_as(*dtype)),
            Term::Unary(op, a) => computed(Term::Unary(*op, wide(a).id)),
            Term::Binary(op, a, b) => computed(Term::Binary(*op, wide(a).id, wide(b).id)),
            Term::Select(condition, a, b) => held[condition.0].select(held[a.0], held[b.0]),
            Term::Cast(a) => narrowed(wide(a), *dtype),
            Term::StoreAs(a) => held[a.0].store_as(*dtype),
        });
    }
    let result = held[result.0].id;
    (formula.into_inner(), result)
}

fn bits_of(value: Literal, dtype: DType) -> Literal {
    match Float8::of(dtype) {
        Some(format) => Literal::Int(format.encode(value.as_f64() as f32).into()),
        None => value,
    }
}

/// The value that `held` stands for as a `dtype`.
fn widened(held: Scalar<'_>, dtype: DType) -> Scalar<'_> {
    Float8::of(dtype).map_or(held, |format| format.decoded(held))
}

/// What holds `value`, once that is cast to `dtype`.
fn narrowed(value: Scalar<'_>, dtype: DType) -> Scalar<'_> {
    let (least, most) = dtype.int_range();
    let native = value.cast(dtype.native());
    match dtype {
        _ if let Some(format) = Float8::of(dtype) => format.encoded(native),
        DType::U4 | DType::I4 if value.dtype().is_float() => {
            native.max(least as i64).min(most as i64)
        }
        DType::U4 => native & 15,
        DType::I4 => native << 4 >> 4,
        _ => native,
    }
}
