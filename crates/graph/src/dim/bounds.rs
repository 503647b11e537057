//! What can be proved about an expression whatever its symbols are.

use super::{Atom, Dim, Repr};

/// Evaluation is checked, so no value that it returns lies outside this.
const ANY: (i64, i64) = (i64::MIN, i64::MAX);

impl Dim {
    /// Whether this provably never exceeds `other`. False says nothing.
    #[doc(hidden)]
    pub fn always_at_most(&self, other: &Dim) -> bool {
        if self.overflowed() || other.overflowed() {
            return false;
        }
        if self.bounds().1 <= other.bounds().0 || (other - self).bounds().0 >= 0 {
            return true;
        }
        // One level only: following both sides down would take exponential time.
        let plainly = |a: &Dim, b: &Dim| (b - a).bounds().0 >= 0;
        matches!(self.atom(), Some(Atom::Min(a, b)) if plainly(a, other) || plainly(b, other))
            || matches!(other.atom(), Some(Atom::Max(a, b)) if plainly(self, a) || plainly(self, b))
    }

    /// The least and greatest values that evaluation can return, or a wider range.
    pub(crate) fn bounds(&self) -> (i64, i64) {
        match &self.0 {
            Repr::Constant(value) => (*value, *value),
            Repr::Overflow => ANY,
            Repr::Sum { terms, .. } => terms.iter().fold((0i64, 0i64), |sum, term| {
                let start = (term.coefficient, term.coefficient);
                let (low, high) = term.factors.iter().map(Atom::bounds).fold(start, multiply);
                (sum.0.saturating_add(low), sum.1.saturating_add(high))
            }),
        }
    }
}

fn multiply(a: (i64, i64), b: (i64, i64)) -> (i64, i64) {
    [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)]
        .map(|(a, b)| a.saturating_mul(b))
        .into_iter()
        .fold((i64::MAX, i64::MIN), |(low, high), corner| (low.min(corner), high.max(corner)))
}

impl Atom {
    fn bounds(&self) -> (i64, i64) {
        let (a, b) = match self {
            Self::Symbol(symbol) => return symbol.range,
            Self::Less(..) | Self::Equal(..) => return (0, 1),
            Self::FloorDiv(a, b) | Self::Min(a, b) | Self::Max(a, b) | Self::Select([_, a, b]) => {
                (a.bounds(), b.bounds())
            }
        };
        match self {
            Self::Select(_) => (a.0.min(b.0), a.1.max(b.1)),
            Self::Min(..) => (a.0.min(b.0), a.1.min(b.1)),
            Self::Max(..) => (a.0.max(b.0), a.1.max(b.1)),
            _ if b.0 == b.1 && b.0 > 0 => (a.0.div_euclid(b.0), a.1.div_euclid(b.0)),
            _ if b.0 >= 0 => (a.0.min(0), a.1.max(0)),
            _ => ANY,
        }
    }
}
