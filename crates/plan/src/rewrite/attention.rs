//! Finds `softmax(scores(q × k)) × v`, where the scores are any maps, and makes one node of it.

use std::collections::HashMap;

use streamloom_device_api::{DeviceClass, DeviceInfo};
use streamloom_graph::rewrite::{OldGraph, Rewriter};
use streamloom_graph::{
    Attention, BinaryOp, DType, Dim, Formula, Graph, IndexMap, Op, Reduction, Result, Signature,
    Term, TermId, UnaryOp, Value, ZeroedRows,
};
use streamloom_kernel::{attention_fits, tensor_core_type};

use super::causal::{self, Extra};
use super::heads::{Factor, shared_heads};
use crate::fuse::is_free;

/// The most nodes between the two products.
const MAX_NODES: usize = 32;
/// How far apart the two may lie among the nodes, which bounds the search.
const REACH: usize = 1024;
/// The most tensors, such as masks and biases, that the scores may read.
const MAX_EXTRAS: usize = 3;
/// The most terms in a mask that is worked out for each score, and not stored.
const MAX_MASK_TERMS: usize = 24;

/// What a node between the products comes down to.
#[derive(Clone, Debug, PartialEq)]
enum Leaf {
    /// The first product.
    Product,
    Extra(Extra),
    /// A term reduced over the keys.
    Reduce(Reduction, TermId),
}

/// Writes what lies between the products as one formula.
struct Reader<'a> {
    old: &'a OldGraph<'a>,
    signature: &'a Signature,
    /// Every node that depends on the first product, and how many of its uses have been seen.
    inside: HashMap<usize, usize>,
    terms: HashMap<usize, TermId>,
    formula: Formula<Leaf>,
    /// Whether a mask that depends only on positions becomes part of the scores.
    inlines_masks: bool,
}

/// An attention in the old graph.
struct Found {
    /// The queries, the keys and the values.
    factors: [Factor; 3],
    extras: Vec<Extra>,
    score_shape: Vec<Dim>,
    attention: Attention,
}

pub(super) fn fuse(graph: &Graph, device: &DeviceInfo) -> Result<Graph> {
    let old = OldGraph::new(graph);
    // Each attention is found at its first product, and takes the place of its second.
    let mut pending: HashMap<usize, Found> = HashMap::new();
    old.rewrite(|new, index| {
        if let Some(found) = pending.remove(&index) {
            return emit(&old, new, index, found).map(Some);
        }
        if old[index].op == Op::MatMul && old[index].dtype == DType::F32 {
            pending.extend(find(&old, index, graph.signature(), device));
        }
        Ok(None)
    })
}

fn emit(old: &OldGraph, new: &mut Rewriter, second: usize, found: Found) -> Result<Value> {
    let Found { factors, extras, score_shape, mut attention } = found;
    let [q, k, v] = factors.map(|factor| factor.value(new));
    let (group, [k, v]) = shared_heads(new, k, v)?;
    attention.group = group;
    let mut inputs = vec![q, k, v];
    for Extra { node, map } in extras {
        let source = new.value(node);
        inputs.push(new.view(source, map, score_shape.clone())?);
    }
    Ok(new.primitive(
        Op::Attention(attention.into()),
        inputs,
        DType::F32,
        old[second].shape.clone(),
    ))
}

/// The attention that starts with the product `first`, if there is one, and its second product.
fn find(
    old: &OldGraph,
    first: usize,
    signature: &Signature,
    device: &DeviceInfo,
) -> Option<(usize, Found)> {
    let (second, inside) = region(old, first)?;
    let is_gpu = device.class == DeviceClass::Gpu;
    let mut reader = Reader {
        old,
        signature,
        inside,
        terms: HashMap::new(),
        formula: Formula::default(),
        inlines_masks: is_gpu,
    };
    let weights = reader.read(old.input(second, 0), first)?;
    // If anything else needs what lies between, it is computed anyway.
    reader.inside.iter().all(|(index, seen)| old.uses(*index) == *seen).then_some(())?;
    let formula = reader.formula;

    let inputs = [old.input(first, 0), old.input(first, 1), old.input(second, 1)];
    // On a GPU, a scaling of the queries or the keys would keep their products apart, or be a launch.
    let factors = [0, 1, 2].map(|at| Factor::of(old, inputs[at], is_gpu && at < 2));
    let stored = factors.each_ref().map(|factor| factor.dtype(old));
    let weights = match formula.terms()[weights.0] {
        (Term::StoreAs(exact), _) => exact,
        // Tensor cores round the weights as the cast would.
        (Term::Cast(exact), half) if tensor_core_type(device, &stored) == Some(half) => exact,
        _ => weights,
    };
    let (score, zeroed) = softmax_of(&formula, weights)?;
    let from_end = |index: usize, axis: usize| {
        let shape = &old[index].shape;
        u32::try_from(shape[shape.len() - axis].constant()?).ok()
    };
    attention_fits(device, &stored, from_end(inputs[1], 2)?, from_end(second, 1)?).then_some(())?;

    // The terms up to the score and its mask are all that it needs, and there is no reduction among them.
    let last = match zeroed {
        ZeroedRows::Masked(is_hidden) => is_hidden.0.max(score.0),
        _ => score.0,
    };
    let mut prefix = Formula::default();
    for (term, dtype) in &formula.terms()[..=last] {
        (!matches!(term, Term::Leaf(Leaf::Reduce(..))))
            .then(|| prefix.push(term.clone(), *dtype))?;
    }
    let mut scores = Formula::default();
    let mut extras = Vec::new();
    let ids = scores.inline(&prefix, |scores, leaf, dtype, _| {
        let Leaf::Extra(extra) = leaf else {
            let product = scores.push(Term::Leaf(0), dtype);
            return factors.iter().fold(product, |product, factor| factor.scale(scores, product));
        };
        extras.push(extra.clone());
        scores.push(Term::Leaf(2 + extras.len()), dtype)
    });
    let loaded = extras.iter().filter(|extra| !is_free(&old[extra.node])).count();
    (loaded <= MAX_EXTRAS && 3 + loaded < device.limits.max_bindings as usize).then_some(())?;
    let result = ids[score.0];
    let score_shape = old[first].shape.clone();
    let lookahead = causal::lookahead(old, &scores, result, &extras, score_shape.len());
    let zeroed = zeroed.moved(&ids);
    let attention = Attention { scores, result, zeroed, lookahead, group: 1 };
    Some((second, Found { factors, extras, score_shape, attention }))
}

/// The product whose first factor, and only that, follows from `first` through maps, views and
/// reductions; and the nodes on the way.
fn region(old: &OldGraph, first: usize) -> Option<(usize, HashMap<usize, usize>)> {
    let mut inside = HashMap::from([(first, 0)]);
    // Each node's first user leads on, since every path from the scores ends at the second product.
    let mut index = first;
    for _ in 0..MAX_NODES {
        let user = *old.users(index).first()?;
        match old[user].op {
            Op::MatMul if old[user].dtype == DType::F32 && user - first <= REACH => {
                let later = (first + 1..user).filter(|index| old.uses(*index) > 0);
                for index in later {
                    if old[index].inputs.iter().any(|input| inside.contains_key(&input.index())) {
                        inside.insert(index, 0);
                    }
                }
                let is_inside = |position| inside.contains_key(&old.input(user, position));
                return (inside.len() <= MAX_NODES && is_inside(0) && !is_inside(1))
                    .then_some((user, inside));
            }
            Op::Map { .. } | Op::View(_) | Op::Reduce { .. } => index = user,
            _ => return None,
        }
    }
    None
}

impl Reader<'_> {
    fn is_same(&self, a: &[Dim], b: &[Dim]) -> bool {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.signature.requires_equal(a, b))
    }

    /// The term for a node that has the scores' shape, or that shape with one key.
    fn read(&mut self, index: usize, first: usize) -> Option<TermId> {
        let old = self.old;
        let node = &old[index];
        let Some(seen) = self.inside.get_mut(&index) else { return self.outside(index, first) };
        *seen += 1;
        if let Some(term) = self.terms.get(&index) {
            return Some(*term);
        }
        let last = node.shape.len().checked_sub(1)?;
        let term = match &node.op {
            _ if index == first => self.formula.push(Term::Leaf(Leaf::Product), node.dtype),
            Op::Map { formula, result } => {
                let inputs = node.inputs.iter().map(|input| self.read(input.index(), first));
                let inputs: Vec<TermId> = inputs.collect::<Option<_>>()?;
                self.formula.inline(formula, |_, position, _, _| inputs[*position])[result.0]
            }
            Op::Reduce { reduction, axes } if *axes == [last] => {
                let of = self.read(old.input(index, 0), first)?;
                self.formula.push(Term::Leaf(Leaf::Reduce(*reduction, of)), node.dtype)
            }
            // It may only repeat a reduction along the keys, or rename sizes that are equal.
            Op::View(map) => {
                let from = &old[old.input(index, 0)].shape;
                let scores = &old[first].shape;
                let keeps = |axis: usize| (*from.get(axis)? != 1).then_some(axis);
                let is_plain = *map == IndexMap::along(&node.shape, from.len(), keeps)
                    && from.len() == last + 1
                    && self.is_same(&from[..last], &node.shape[..last])
                    && match from[last] == 1 {
                        true => scores[last] != 1,
                        false => self.is_same(&from[last..], &node.shape[last..]),
                    };
                is_plain.then_some(())?;
                self.read(old.input(index, 0), first)?
            }
            _ => return None,
        };
        self.terms.insert(index, term);
        Some(term)
    }

    fn outside(&mut self, index: usize, first: usize) -> Option<TermId> {
        let shape = &self.old[index].shape;
        let fits = self.old.literal(index).is_some() || shape.len() == self.old[first].shape.len();
        let mut budget = MAX_MASK_TERMS;
        let inlines = self.inlines_masks && is_of_positions(self.old, index, &mut budget);
        fits.then(|| self.extra(index, &IndexMap::identity(shape), inlines))
    }

    /// The term for a node that the scores see through `map`.
    fn extra(&mut self, index: usize, map: &IndexMap, inlines: bool) -> TermId {
        let old = self.old;
        let (node, view) = old.behind_view(index);
        let map = map.then(&view);
        let term = match (old.literal(node), &old[node].op) {
            (Some(value), _) => Term::Literal(value),
            (None, Op::Map { formula, result }) if inlines => {
                let input = |input: &Value| self.extra(input.index(), &map, true);
                let inputs: Vec<TermId> = old[node].inputs.iter().map(input).collect();
                return self.formula.inline(formula, |_, at, _, _| inputs[*at])[result.0];
            }
            _ => Term::Leaf(Leaf::Extra(Extra { node, map })),
        };
        self.formula.push(term, old[node].dtype)
    }
}

/// Whether a node follows from positions and single numbers alone, in at most `budget` terms.
fn is_of_positions(old: &OldGraph, index: usize, budget: &mut usize) -> bool {
    let node = &old[old.behind_view(index).0];
    match &node.op {
        _ if is_free(node) => true,
        Op::Map { formula, .. } if formula.terms().len() <= *budget => {
            *budget -= formula.terms().len();
            node.inputs.iter().all(|input| is_of_positions(old, input.index(), budget))
        }
        _ => false,
    }
}

/// The term of which `weights` is the softmax, and the rows that are then replaced by zeros.
fn softmax_of(formula: &Formula<Leaf>, weights: TermId) -> Option<(TermId, ZeroedRows)> {
    let term = |id: TermId| (!formula.dtype(id).is_half()).then(|| &formula.terms()[id.0].0);
    let is = |id: TermId, value: f64| matches!(term(id), Some(Term::Literal(it)) if it.as_f64() == value);
    let (test, weights) = match *term(weights)? {
        Term::Select(test, zero, kept) if is(zero, 0.0) => (Some(term(test)?), kept),
        _ => (None, weights),
    };
    let (powers, total) = match *term(weights)? {
        Term::Binary(BinaryOp::Div, powers, total) => (powers, total),
        Term::Binary(BinaryOp::Mul, powers, inverse) => match *term(inverse)? {
            Term::Binary(BinaryOp::Div, one, total) if is(one, 1.0) => (powers, total),
            _ => return None,
        },
        _ => return None,
    };
    let Term::Unary(UnaryOp::Exp, shifted) = *term(powers)? else { return None };
    let Term::Binary(BinaryOp::Sub, score, greatest) = *term(shifted)? else { return None };
    let zeroed = match test {
        None => ZeroedRows::None,
        Some(&Term::Unary(UnaryOp::IsNan, tested)) if tested == weights => ZeroedRows::All,
        Some(&Term::Binary(BinaryOp::Equal, tested, limit)) if is(limit, f64::NEG_INFINITY) => {
            let Term::Leaf(Leaf::Reduce(Reduction::Max, of)) = *term(tested)? else { return None };
            let Term::Select(is_hidden, hidden, visible) = *term(of)? else { return None };
            let is_mask = hidden == score && is(visible, 0.0) && !needs_product(formula, is_hidden);
            is_mask.then_some(ZeroedRows::Masked(is_hidden))?
        }
        Some(_) => return None,
    };
    (*term(total)? == Term::Leaf(Leaf::Reduce(Reduction::Sum, powers))
        && *term(greatest)? == Term::Leaf(Leaf::Reduce(Reduction::Max, score)))
    .then_some((score, zeroed))
}

/// Whether `target` depends on the first product.
fn needs_product(formula: &Formula<Leaf>, target: TermId) -> bool {
    let mut needs: Vec<bool> = Vec::new();
    for (term, _) in &formula.terms()[..=target.0] {
        let is_product = matches!(term, Term::Leaf(Leaf::Product | Leaf::Reduce(..)));
        needs.push(is_product || term.operands().any(|operand| needs[operand.0]));
    }
    needs[target.0]
}
