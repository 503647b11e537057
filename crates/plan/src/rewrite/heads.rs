//! Finds the factors of an attention where they already lie in memory, behind what exporters put between.

use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{
    BinaryOp, DType, Dim, Formula, IndexMap, Literal, Op, Result, Term, TermId, Value,
};

/// A factor, as a node of the old graph times a constant.
pub(super) struct Factor {
    node: usize,
    scale: Option<f64>,
}

impl Factor {
    /// The node `index`. With `may_scale`, a scaling that only the product needs is taken apart.
    pub fn of(old: &OldGraph, index: usize, may_scale: bool) -> Self {
        let scaled = may_scale.then(|| Self::scaled(old, index)).flatten();
        scaled.unwrap_or(Self { node: index, scale: None })
    }

    fn scaled(old: &OldGraph, mut index: usize) -> Option<Self> {
        let dtype = old[index].dtype;
        if let Some(Term::StoreAs(_)) = old[index].sole_term() {
            old.sole_user(index)?;
            index = old.input(index, 0);
        }
        old.sole_user(index)?;
        let Op::Map { formula, result } = &old[index].op else { return None };
        let term = |id: TermId| &formula.terms()[id.0].0;
        let input = |id: TermId| {
            let leaf = match *term(id) {
                Term::Cast(narrow) if formula.dtype(narrow).is_half() => term(narrow),
                _ => term(id),
            };
            if let Term::Leaf(position) = leaf { Some(old.input(index, *position)) } else { None }
        };
        let constant = |id: TermId| match term(id) {
            Term::Literal(value) => Some(value.as_f64()),
            _ => Some(old.literal(input(id)?)?.as_f64()),
        };
        let (node, scale) = match formula.terms()[result.0] {
            (Term::Binary(BinaryOp::Div, x, by), DType::F32) => (input(x)?, constant(by)?.recip()),
            (Term::Binary(BinaryOp::Mul, a, b), DType::F32) => {
                input(a).zip(constant(b)).or_else(|| input(b).zip(constant(a)))?
            }
            _ => return None,
        };
        // A scale far from 1 may be what keeps the product in range.
        let is_tame = (1e-3..1e3).contains(&scale.abs());
        (is_tame && old[node].dtype.size() <= dtype.size())
            .then_some(Self { node, scale: Some(scale) })
    }

    pub fn dtype(&self, old: &OldGraph) -> DType {
        old[self.node].dtype
    }

    pub fn value(&self, new: &mut Rewriter) -> Value {
        new.value(self.node)
    }

    /// Applies its scale to the `product` that it is a factor of.
    pub fn scale(&self, scores: &mut Formula<usize>, product: TermId) -> TermId {
        let Some(scale) = self.scale else { return product };
        let scale = scores.push(Term::Literal(Literal::float(scale).cast(DType::F32)), DType::F32);
        scores.push(Term::Binary(BinaryOp::Mul, product, scale), DType::F32)
    }
}

/// Keys and values may be each head repeated for a group of neighbouring ones, which takes a copy. This
/// gives the size of a group, which is otherwise 1, and the two before they were repeated.
pub(super) fn shared_heads(new: &mut Rewriter, k: Value, v: Value) -> Result<(u32, [Value; 2])> {
    match [k, v].map(|factor| repetition(new, factor)) {
        [Some(keys), Some(values)] if keys.group == values.group => {
            let k = new.pick_axes(keys.repeated, &keys.axes)?;
            let v = new.pick_axes(values.repeated, &values.axes)?;
            Ok((keys.group, [k, v]))
        }
        _ => Ok((1, [k, v])),
    }
}

/// A factor that is `[batch.., heads, group, rows, columns]`, which does not move along the group, with
/// those two axes merged, and perhaps transposed.
struct Repetition {
    repeated: Value,
    group: u32,
    /// The axes of `repeated` that make the factor, without the group.
    axes: Vec<usize>,
}

fn repetition(new: &Rewriter, factor: Value) -> Option<Repetition> {
    let rank = new[factor].shape.len();
    let heads = rank.checked_sub(3)?;
    let mut order: Vec<usize> = (0..rank).collect();
    let mut merged = factor;
    if let Op::View(map) = &new[factor].op {
        order.swap(rank - 2, rank - 1);
        merged = new[factor].inputs[0];
        let [outer, inner] = [factor, merged].map(|it| &new[it].shape);
        let is_transposed = inner.len() == rank
            && order.iter().map(|axis| &inner[*axis]).eq(outer)
            && *map == IndexMap::along(outer, rank, |axis| Some(order[axis]));
        is_transposed.then_some(())?;
    }
    let repeated = *new[merged].inputs.first().filter(|_| new[merged].op == Op::Reshape)?;
    let Op::View(map) = &new[repeated].op else { return None };
    let mut shape = new[repeated].shape.clone();
    (shape.len() == rank + 1 && map.step(heads + 1).is_none()).then_some(())?;
    let group = u32::try_from(shape.remove(heads + 1).constant()?).ok().filter(|it| *it > 1)?;
    shape[heads] = &shape[heads] * Dim::from(group);
    (shape == new[merged].shape).then_some(())?;
    let axes = order.iter().map(|axis| axis + usize::from(*axis > heads)).collect();
    Some(Repetition { repeated, group, axes })
}
