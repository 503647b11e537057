//! Recognises a factor that is small integers, less a zero and perhaps times a scale.

use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{BinaryOp, DType, Formula, Literal, Op, Term, TermId};

/// A map of `(codes - zero) * scale`. The fields are nodes of the map's shape.
#[derive(Clone, Copy)]
pub(super) struct Scaled {
    pub codes: usize,
    pub zero: Option<usize>,
    pub scale: Option<usize>,
}

impl Scaled {
    pub fn of(old: &OldGraph, index: usize) -> Option<Self> {
        let Op::Map { formula, result } = &old[index].op else { return None };
        let term = |id: TermId| &formula.terms()[id.0].0;
        let input = |id: TermId| match term(before_widening(formula, id)) {
            Term::Leaf(position) => Some(old.input(index, *position)),
            _ => None,
        };
        // A 16-bit result is only how the product's factor would have been stored.
        let result = match *term(*result) {
            Term::Cast(wide) | Term::StoreAs(wide) if old[index].dtype.is_half() => wide,
            _ => *result,
        };
        let (centred, scale) = match *term(result) {
            Term::Binary(BinaryOp::Mul, centred, scale) if formula.dtype(result) == DType::F32 => {
                (before_widening(formula, centred), Some(input(scale)?))
            }
            _ => (result, None),
        };
        let (codes, zero) = match *term(centred) {
            Term::Binary(BinaryOp::Sub, codes, zero) if formula.dtype(centred) == DType::I32 => {
                (input(codes)?, Some(input(zero)?))
            }
            _ => (input(centred)?, None),
        };
        let dtype = old[codes].dtype;
        let suits = matches!(dtype, DType::U8 | DType::I8)
            && zero.is_none_or(|zero| old[zero].dtype == dtype)
            && scale.is_none_or(|scale| old[scale].dtype.is_float());
        suits.then_some(Self { codes, zero, scale })
    }

    /// The zero and the scale, as far as it has them.
    pub fn parameters(&self) -> impl Iterator<Item = usize> {
        self.zero.into_iter().chain(self.scale)
    }

    /// Whether the codes are cut to 4 bits, as those of a 4-bit type are.
    pub fn has_four_bits(&self, old: &OldGraph) -> bool {
        let mut node = &old[self.codes];
        while let Op::View(_) | Op::Reshape = node.op {
            node = &old[node.inputs[0].index()];
        }
        let Op::Map { formula, result } = &node.op else { return false };
        let Term::Binary(op, _, by) = formula.terms()[result.0].0 else { return false };
        let Term::Literal(Literal::Int(by)) = formula.terms()[by.0].0 else { return false };
        matches!(
            (node.dtype, op, by),
            (DType::U8, BinaryOp::And, 15) | (DType::I8, BinaryOp::ShiftRight, 4)
        )
    }

    /// Whether the zero is known to be `value` everywhere.
    pub fn has_zero(&self, old: &OldGraph, value: i64) -> bool {
        let Some(zero) = self.zero else { return value == 0 };
        let source = &old[old.behind_view(zero).0];
        let is_value = |byte: &u8| Literal::from_bytes(source.dtype, &[*byte]).as_i64() == value;
        matches!(&source.op, Op::Constant(bytes) if bytes.iter().all(is_value))
    }
}

/// The term behind any conversions that keep the values of small integers and of floats.
fn before_widening(formula: &Formula<usize>, mut id: TermId) -> TermId {
    while let (Term::Cast(from), to) = formula.terms()[id.0]
        && match to {
            DType::I32 => formula.dtype(from).is_integer() && formula.dtype(from).size() == 1,
            _ => to == DType::F32,
        }
    {
        id = from;
    }
    id
}

/// Whether node `index` may vary along no axis but `axis`.
pub(super) fn varies_only_along(old: &OldGraph, index: usize, axis: Option<usize>) -> bool {
    let (_, map) = old.behind_view(index);
    (0..old[index].shape.len()).all(|other| Some(other) == axis || map.step(other).is_none())
}
