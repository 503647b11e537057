use std::ops;

use super::{Atom, Dim, MAX_WEIGHT, Monomial};

pub(super) fn floor_div(a: i64, b: i64) -> Option<i64> {
    let quotient = a.checked_div(b)?;
    Some(quotient - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

fn add(a: &Dim, b: &Dim) -> Option<Dim> {
    Some(match (a.constant(), b.constant()) {
        (Some(a), Some(b)) => a.checked_add(b)?.into(),
        (Some(0), _) => b.clone(),
        (_, Some(0)) => a.clone(),
        _ => Dim::from_terms([a.terms()?, b.terms()?].concat()),
    })
}

fn sub(a: &Dim, b: &Dim) -> Option<Dim> {
    match (a.constant(), b.constant()) {
        (Some(a), Some(b)) => Some(a.checked_sub(b)?.into()),
        _ => add(a, &mul(b, &Dim::from(-1))?),
    }
}

fn mul(a: &Dim, b: &Dim) -> Option<Dim> {
    match (a.constant(), b.constant()) {
        (Some(a), Some(b)) => return Some(a.checked_mul(b)?.into()),
        (Some(1), _) => return Some(b.clone()),
        (_, Some(1)) => return Some(a.clone()),
        _ => {}
    }
    let a = a.terms()?;
    let b = b.terms()?;
    if a.len() * b.len() > 2 * MAX_WEIGHT {
        return None;
    }
    let mut terms = Vec::new();
    for (a, b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))) {
        let mut factors = [&a.factors[..], &b.factors[..]].concat();
        factors.sort();
        terms.push(Monomial { factors, coefficient: a.coefficient.checked_mul(b.coefficient)? });
    }
    Some(Dim::from_terms(terms))
}

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        impl<T: Into<Dim>> ops::$trait<T> for &Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                $method(self, &other.into()).unwrap_or(Dim::OVERFLOW)
            }
        }

        impl<T: Into<Dim>> ops::$trait<T> for Dim {
            type Output = Dim;
            fn $method(self, other: T) -> Dim {
                ops::$trait::$method(&self, other)
            }
        }
    };
}
operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);

impl Dim {
    /// The quotient, rounded down.
    pub fn floor_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        let (Some(terms), false) = (self.terms(), divisor.overflowed() || divisor == 0) else {
            return Self::OVERFLOW;
        };
        match (self.constant(), divisor.constant()) {
            (Some(a), Some(b)) => floor_div(a, b).map_or(Self::OVERFLOW, Self::from),
            (_, Some(step @ 1..)) => {
                let mut whole = Vec::new();
                let mut rest = Vec::new();
                for Monomial { factors, coefficient } in terms {
                    let quotient = match factors.is_empty() || coefficient % step == 0 {
                        true => coefficient.div_euclid(step),
                        false => 0,
                    };
                    let remainder =
                        if quotient == 0 { coefficient } else { coefficient.rem_euclid(step) };
                    whole.push(Monomial { factors: factors.clone(), coefficient: quotient });
                    rest.push(Monomial { factors, coefficient: remainder });
                }
                let whole = Self::from_terms(whole);
                let rest = Self::from_terms(rest);
                match rest.constant() {
                    Some(_) => whole,
                    None => whole + Self::from_atom(Atom::FloorDiv(rest, divisor)),
                }
            }
            _ => self
                .exact_div(&divisor)
                .unwrap_or_else(|| Self::from_atom(Atom::FloorDiv(self.clone(), divisor))),
        }
    }

    /// The quotient, rounded up.
    pub fn ceil_div(&self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match divisor.constant() {
            Some(step @ 1..) => (self + (step - 1)).floor_div(divisor),
            _ => (self * -1).floor_div(divisor) * -1,
        }
    }

    /// The quotient, if polynomial division leaves nothing over.
    fn exact_div(&self, divisor: &Dim) -> Option<Dim> {
        let leading = divisor.terms()?.pop()?;
        let mut quotient = Self::ZERO;
        let mut rest = self.clone();
        for _ in 0..MAX_WEIGHT {
            let Some(mut term) = rest.terms()?.pop() else { return Some(quotient) };
            if term.coefficient.checked_rem(leading.coefficient)? != 0 {
                return None;
            }
            term.coefficient /= leading.coefficient;
            for factor in &leading.factors {
                term.factors.remove(term.factors.iter().position(|atom| atom == factor)?);
            }
            let term = Self::from_terms(vec![term]);
            rest = rest - &term * divisor;
            quotient = quotient + term;
        }
        None
    }

    /// The lesser of the two.
    pub fn minimum(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(other.into(), true)
    }

    /// The greater of the two.
    pub fn maximum(&self, other: impl Into<Dim>) -> Dim {
        self.extreme(other.into(), false)
    }

    fn extreme(&self, other: Dim, least: bool) -> Dim {
        if self.overflowed() || other.overflowed() {
            return Self::OVERFLOW;
        }
        for (low, high) in [(self, &other), (&other, self)] {
            if low.always_at_most(high) {
                return if least { low.clone() } else { high.clone() };
            }
        }
        let (a, b) = if *self > other { (self.clone(), other) } else { (other, self.clone()) };
        Self::from_atom(if least { Atom::Min(a, b) } else { Atom::Max(a, b) })
    }

    /// 1 if this is less than `other`, else 0.
    pub fn is_less(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        if other.always_at_most(self) {
            Self::ZERO
        } else if self.always_below(&other) {
            Self::ONE
        } else {
            Self::from_atom(Atom::Less(self.clone(), other))
        }
    }

    /// 1 if this equals `other`, else 0.
    pub fn is_equal(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        if *self == other && !other.overflowed() {
            Self::ONE
        } else if self.always_below(&other) || other.always_below(self) {
            Self::ZERO
        } else {
            Self::from_atom(Atom::Equal(self.clone(), other))
        }
    }

    fn always_below(&self, other: &Dim) -> bool {
        self.bounds().1 < other.bounds().0 || (other - self).bounds().0 > 0
    }

    /// `otherwise` if this is 0, and else `then`.
    pub fn select(&self, then: impl Into<Dim>, otherwise: impl Into<Dim>) -> Dim {
        let then = then.into();
        let otherwise = otherwise.into();
        match self.constant() {
            Some(0) => otherwise,
            None if then != otherwise => {
                Self::from_atom(Atom::Select([self.clone(), then, otherwise]))
            }
            _ => then,
        }
    }
}
