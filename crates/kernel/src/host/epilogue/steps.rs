//! What is done for each term of a formula. Most terms are a step as they stand, but some need no work,
//! and the sigmoid, quantising and dequantising, which are several terms each, take one pass over their lanes.

use streamloom_graph::{BinaryOp, DType, Formula, Term, TermId, UnaryOp};

use super::routine::Lane;
use crate::Leaf;

#[derive(Clone, Copy)]
pub(super) enum Step<'f> {
    Plain(&'f Term<Leaf>),
    /// It has the very lanes of that term.
    Renamed(TermId),
    /// `1 / (exp(-x) + 1)`.
    Sigmoid(TermId),
    /// `round(x / scale) + zero`, saturated to an integer of 8 or 16 bits.
    Quantize([TermId; 3]),
    /// `float32(code - zero) * scale`.
    Dequantize([TermId; 3]),
}

impl<'f> Step<'f> {
    /// One for each term.
    pub fn all(formula: &'f Formula<Leaf>) -> Vec<Self> {
        (0..formula.terms().len()).map(|id| Self::of(formula, TermId(id))).collect()
    }

    fn of(formula: &'f Formula<Leaf>, id: TermId) -> Self {
        let (term, dtype) = &formula.terms()[id.0];
        let is_widening = |a| {
            matches!(dtype, DType::F32 | DType::I32)
                && Lane::of(formula.dtype(a)) == Lane::of(*dtype)
        };
        match *term {
            Term::StoreAs(a) => Self::Renamed(a),
            Term::Cast(a) if is_widening(a) => Self::Renamed(a),
            Term::Cast(a) if dtype.is_integer() && dtype.size() < 4 => {
                quantize(formula, a).unwrap_or(Self::Plain(term))
            }
            _ => dequantize(formula, id)
                .or_else(|| sigmoid(formula, id))
                .unwrap_or(Self::Plain(term)),
        }
    }

    /// The terms that it reads at the same point.
    pub fn operands(self) -> impl Iterator<Item = TermId> {
        let mut operands = [None; 3];
        match self {
            Self::Plain(Term::Leaf(Leaf::Gather { index, .. })) => operands[0] = Some(*index),
            Self::Plain(term) => {
                operands.iter_mut().zip(term.operands()).for_each(|(to, a)| *to = Some(a))
            }
            Self::Renamed(a) | Self::Sigmoid(a) => operands[0] = Some(a),
            Self::Quantize(all) | Self::Dequantize(all) => operands = all.map(Some),
        }
        operands.into_iter().flatten()
    }
}

/// The operands of term `id`, if it is `op` on `dtype`.
fn binary(formula: &Formula<Leaf>, id: TermId, op: BinaryOp, dtype: DType) -> Option<[TermId; 2]> {
    match formula.terms()[id.0] {
        (Term::Binary(own, a, b), own_type) if own == op && own_type == dtype => Some([a, b]),
        _ => None,
    }
}

fn sigmoid<'f>(formula: &Formula<Leaf>, quotient: TermId) -> Option<Step<'f>> {
    let term = |id: TermId| &formula.terms()[id.0].0;
    let is_one = |id| matches!(term(id), Term::Literal(value) if value.as_f64() == 1.0);
    let [numerator, sum] = binary(formula, quotient, BinaryOp::Div, DType::F32)?;
    let [power, addend] = binary(formula, sum, BinaryOp::Add, DType::F32)?;
    let Term::Unary(UnaryOp::Exp, exponent) = *term(power) else { return None };
    let Term::Unary(UnaryOp::Neg, x) = *term(exponent) else { return None };
    (is_one(numerator) && is_one(addend)).then_some(Step::Sigmoid(x))
}

fn quantize<'f>(formula: &Formula<Leaf>, sum: TermId) -> Option<Step<'f>> {
    let [rounded, zero] = binary(formula, sum, BinaryOp::Add, DType::F32)?;
    let Term::Unary(UnaryOp::Round, quotient) = formula.terms()[rounded.0].0 else { return None };
    let [x, scale] = binary(formula, quotient, BinaryOp::Div, DType::F32)?;
    Some(Step::Quantize([x, scale, zero]))
}

fn dequantize<'f>(formula: &Formula<Leaf>, product: TermId) -> Option<Step<'f>> {
    let [steps, scale] = binary(formula, product, BinaryOp::Mul, DType::F32)?;
    let Term::Cast(centred) = formula.terms()[steps.0].0 else { return None };
    let [code, zero] = binary(formula, centred, BinaryOp::Sub, DType::I32)?;
    Some(Step::Dequantize([code, zero, scale]))
}

/// Whether computing `target` at one point takes each of the `steps`. A reduction counts as given.
pub(super) fn needed(steps: &[Step], target: TermId) -> Vec<bool> {
    let mut is_needed = vec![false; steps.len()];
    is_needed[target.0] = true;
    for (id, step) in steps.iter().enumerate().rev() {
        if is_needed[id] {
            step.operands().for_each(|operand| is_needed[operand.0] = true);
        }
    }
    is_needed
}

/// For each step, the last that reads its lanes, under any name.
pub(super) fn last_uses(steps: &[Step], result: TermId) -> Vec<usize> {
    let mut last_uses = vec![0; steps.len()];
    last_uses[result.0] = usize::MAX;
    for (id, step) in steps.iter().enumerate().rev() {
        let until = if let Step::Renamed(_) = step { last_uses[id] } else { id };
        step.operands().for_each(|a| last_uses[a.0] = last_uses[a.0].max(until));
    }
    last_uses
}
