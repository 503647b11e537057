//! Sizes as checked integer expressions over symbols.
//!
//! A [`Dim`] is kept as a polynomial in canonical form, so that sizes which ordinary algebra makes
//! equal also compare equal. Division, comparison and choice are opaque factors of that polynomial.

mod arithmetic;
mod bounds;

use std::fmt;
use std::sync::Arc;

use crate::{Error, Result};

/// The most factors in an expression, counting nested ones. It bounds the time and the recursion
/// that a hostile file can cause.
const MAX_WEIGHT: usize = 512;

/// How the name of a symbol begins that stands for a long expression.
pub(crate) const ABBREVIATION: &str = "a size of ";

/// An integer that is not known until a run, such as the size of an input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    pub(crate) index: usize,
    pub(crate) name: Arc<str>,
    /// The least and greatest values that it may be bound to.
    pub(crate) range: (i64, i64),
}

impl Symbol {
    /// The symbol's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// The values that a graph's symbols have so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bindings(pub(crate) Vec<Option<i64>>);

impl Bindings {
    /// Bindings for [`Dim::parameter`]s 0, 1 and so on.
    pub fn of_parameters(values: &[i64]) -> Self {
        Self(values.iter().copied().map(Some).collect())
    }

    /// The value of `symbol`, if it has one.
    pub fn get(&self, symbol: &Symbol) -> Option<i64> {
        *self.0.get(symbol.index)?
    }

    /// Gives `symbol` a value, which must be within its range.
    pub fn set(&mut self, symbol: &Symbol, value: i64) -> Result<()> {
        let Symbol { index, name, range: (low, high) } = symbol;
        crate::error::ensure!(
            (*low..=*high).contains(&value),
            "`{name}` is {value}, but must be from {low} to {high}"
        );
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[*index] = Some(value);
        Ok(())
    }

    /// The values of `symbols` alone, so that the others make no difference to a cache.
    pub fn only(&self, symbols: &[Symbol]) -> Self {
        let mut values = vec![None; self.0.len()];
        symbols
            .iter()
            .filter(|symbol| symbol.index < self.0.len())
            .for_each(|symbol| values[symbol.index] = self.0[symbol.index]);
        Self(values)
    }
}

/// An integer expression over symbols. Arithmetic never panics: a result that overflows, or grows
/// too complex, is remembered as such and fails when it is evaluated.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dim(Repr);

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Repr {
    Constant(i64),
    /// Sorted, with no zero coefficient and no two equal products.
    Sum {
        terms: Arc<[Monomial]>,
        weight: usize,
    },
    Overflow,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Monomial {
    /// Sorted.
    factors: Vec<Atom>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Symbol),
    FloorDiv(Dim, Dim),
    Min(Dim, Dim),
    Max(Dim, Dim),
    /// 1 or 0.
    Less(Dim, Dim),
    Equal(Dim, Dim),
    /// The second unless the first is 0, else the third. Only that one is evaluated.
    Select([Dim; 3]),
}

impl Dim {
    /// 0.
    pub const ZERO: Self = Self(Repr::Constant(0));
    /// 1.
    pub const ONE: Self = Self(Repr::Constant(1));
    const OVERFLOW: Self = Self(Repr::Overflow);

    /// A size that belongs to no graph, for a kernel that is generic over its sizes.
    #[doc(hidden)]
    pub fn parameter(index: usize) -> Self {
        Symbol { index, name: format!("p{index}").into(), range: (0, crate::MAX_ELEMENTS) }.into()
    }

    /// Visits each symbol in it, perhaps more than once.
    #[doc(hidden)]
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let Repr::Sum { terms, .. } = &self.0 else { return };
        for atom in terms.iter().flat_map(|term| &term.factors) {
            if let Atom::Symbol(symbol) = atom {
                visit(symbol);
            }
            atom.operands().for_each(|operand| operand.for_each_symbol(visit));
        }
    }

    /// Whether all of its symbols have values.
    pub(crate) fn is_bound(&self, bindings: &Bindings) -> bool {
        let mut bound = true;
        self.for_each_symbol(&mut |symbol| bound &= bindings.get(symbol).is_some());
        bound
    }

    /// The value, if it depends on no symbol.
    pub fn constant(&self) -> Option<i64> {
        match self.0 {
            Repr::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// The symbol, if the expression is just that.
    pub fn symbol(&self) -> Option<&Symbol> {
        match self.atom()? {
            Atom::Symbol(symbol) => Some(symbol),
            _ => None,
        }
    }

    /// Whether computing this overflowed.
    #[doc(hidden)]
    pub fn overflowed(&self) -> bool {
        self.0 == Repr::Overflow
    }

    /// The product of `dims`.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Self {
        dims.into_iter().fold(Self::ONE, |product, dim| product * dim)
    }

    /// The value under `bindings`.
    #[doc(hidden)]
    pub fn eval(&self, bindings: &Bindings) -> Result<i64> {
        self.value(bindings)
            .ok_or_else(|| Error::Invalid(format!("the size {self} overflows or divides by zero")))
    }

    fn value(&self, bindings: &Bindings) -> Option<i64> {
        match &self.0 {
            Repr::Constant(value) => Some(*value),
            Repr::Overflow => None,
            Repr::Sum { terms, .. } => terms.iter().try_fold(0i64, |sum, term| {
                let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                    product.checked_mul(atom.value(bindings)?)
                })?;
                sum.checked_add(product)
            }),
        }
    }

    /// A measure of complexity: the number of factors, nested ones included.
    pub(crate) fn weight(&self) -> usize {
        match self.0 {
            Repr::Sum { weight, .. } => weight,
            _ => 0,
        }
    }

    /// Whether it means something to a user: a short sum of products of sizes that the model names.
    pub(crate) fn is_plain(&self) -> bool {
        let Repr::Sum { terms, weight } = &self.0 else { return true };
        let is_named =
            |atom: &Atom| matches!(atom, Atom::Symbol(it) if !it.name.starts_with(ABBREVIATION));
        *weight <= 4 && terms.iter().flat_map(|term| &term.factors).all(is_named)
    }

    /// Whether it is the truth of a comparison, and so no size.
    pub(crate) fn is_flag(&self) -> bool {
        matches!(self.atom(), Some(Atom::Less(..) | Atom::Equal(..)))
    }

    pub(crate) fn term_count(&self) -> usize {
        if let Repr::Sum { terms, .. } = &self.0 { terms.len() } else { 1 }
    }

    fn atom(&self) -> Option<&Atom> {
        let Repr::Sum { terms, .. } = &self.0 else { return None };
        match &**terms {
            [Monomial { factors, coefficient: 1 }] if factors.len() == 1 => factors.first(),
            _ => None,
        }
    }

    fn terms(&self) -> Option<Vec<Monomial>> {
        match &self.0 {
            Repr::Constant(0) => Some(Vec::new()),
            Repr::Constant(value) => Some(vec![Monomial { factors: vec![], coefficient: *value }]),
            Repr::Sum { terms, .. } => Some(terms.to_vec()),
            Repr::Overflow => None,
        }
    }

    fn from_atom(atom: Atom) -> Self {
        if atom.operands().any(Self::overflowed) {
            return Self::OVERFLOW;
        }
        Self::from_terms(vec![Monomial { factors: vec![atom], coefficient: 1 }])
    }

    /// Terms are sorted by degree first. Multiplication preserves that order, which exact division needs.
    fn from_terms(mut terms: Vec<Monomial>) -> Self {
        terms.sort_by(|a, b| (a.factors.len(), &a.factors).cmp(&(b.factors.len(), &b.factors)));
        let mut merged: Vec<Monomial> = Vec::with_capacity(terms.len());
        for term in terms {
            match merged.last_mut() {
                Some(last) if last.factors == term.factors => {
                    let Some(sum) = last.coefficient.checked_add(term.coefficient) else {
                        return Self::OVERFLOW;
                    };
                    last.coefficient = sum;
                }
                _ => merged.push(term),
            }
        }
        merged.retain(|term| term.coefficient != 0);
        let weight = merged.iter().flat_map(|term| &term.factors).map(Atom::weight).sum();
        match weight {
            0 => merged.first().map_or(0, |term| term.coefficient).into(),
            1..=MAX_WEIGHT => Self(Repr::Sum { terms: merged.into(), weight }),
            _ => Self::OVERFLOW,
        }
    }
}

impl Atom {
    fn operands(&self) -> impl Iterator<Item = &Dim> {
        let operands = match self {
            Self::Symbol(_) => [None; 3],
            Self::FloorDiv(a, b) | Self::Min(a, b) | Self::Max(a, b) => [Some(a), Some(b), None],
            Self::Less(a, b) | Self::Equal(a, b) => [Some(a), Some(b), None],
            Self::Select(all) => all.each_ref().map(Some),
        };
        operands.into_iter().flatten()
    }

    fn weight(&self) -> usize {
        1 + self.operands().map(Dim::weight).sum::<usize>()
    }

    fn value(&self, bindings: &Bindings) -> Option<i64> {
        match self {
            Self::Symbol(symbol) => bindings.get(symbol),
            Self::FloorDiv(a, b) => arithmetic::floor_div(a.value(bindings)?, b.value(bindings)?),
            Self::Min(a, b) => Some(a.value(bindings)?.min(b.value(bindings)?)),
            Self::Max(a, b) => Some(a.value(bindings)?.max(b.value(bindings)?)),
            Self::Less(a, b) => Some(i64::from(a.value(bindings)? < b.value(bindings)?)),
            Self::Equal(a, b) => Some(i64::from(a.value(bindings)? == b.value(bindings)?)),
            Self::Select([flag, a, b]) => {
                (if flag.value(bindings)? != 0 { a } else { b }).value(bindings)
            }
        }
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::from_atom(Atom::Symbol(symbol))
    }
}

impl From<&Dim> for Dim {
    fn from(dim: &Dim) -> Self {
        dim.clone()
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self(Repr::Constant(value))
    }
}

impl From<i32> for Dim {
    fn from(value: i32) -> Self {
        i64::from(value).into()
    }
}

impl From<u32> for Dim {
    fn from(value: u32) -> Self {
        i64::from(value).into()
    }
}

impl From<usize> for Dim {
    fn from(value: usize) -> Self {
        i64::try_from(value).map_or(Self::OVERFLOW, Self::from)
    }
}

impl PartialEq<i64> for Dim {
    fn eq(&self, other: &i64) -> bool {
        self.constant() == Some(*other)
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = match &self.0 {
            Repr::Constant(value) => return write!(f, "{value}"),
            Repr::Overflow => return f.write_str("(too large)"),
            Repr::Sum { terms, .. } => terms,
        };
        for (position, term) in terms.iter().rev().enumerate() {
            f.write_str(match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            let magnitude = term.coefficient.unsigned_abs();
            let number = (magnitude != 1 || term.factors.is_empty()).then(|| magnitude.to_string());
            let factors = term.factors.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => symbol.name.to_string(),
                Atom::FloorDiv(a, b) => format!("div({a}, {b})"),
                Atom::Min(a, b) => format!("min({a}, {b})"),
                Atom::Max(a, b) => format!("max({a}, {b})"),
                Atom::Less(a, b) => format!("({a} < {b})"),
                Atom::Equal(a, b) => format!("({a} == {b})"),
                Atom::Select([flag, a, b]) => format!("({flag} ? {a} : {b})"),
            });
            f.write_str(&number.into_iter().chain(factors).collect::<Vec<_>>().join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests;
