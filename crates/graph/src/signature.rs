//! What a graph takes and gives, and how real shapes give its symbols their values.

use std::fmt;
use std::sync::Arc;

use crate::error::ensure;
use crate::{Bindings, DType, Dim, Error, MAX_ELEMENTS, Result, Symbol, Tensor, show_shape};

/// An input or output of a graph.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<Dim>,
}

impl Port {
    /// The shape under `bindings`.
    #[doc(hidden)]
    pub fn sizes(&self, bindings: &Bindings) -> Result<Vec<usize>> {
        let size = |dim: &Dim| {
            usize::try_from(dim.eval(bindings)?)
                .map_err(|_| Error::Invalid(format!("`{}` has the negative size {dim}", self.name)))
        };
        self.shape.iter().map(size).collect()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}{}", self.name, self.dtype, show_shape(&self.shape))
    }
}

/// A tensor that stays on the device between runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Its value before the first run, which also fixes its type and shape.
    pub initial: Tensor,
}

/// Where a symbol gets its value.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// From the shape of an input.
    Input,
    /// From data, during a run.
    Late,
    /// From earlier symbols.
    Derived(Dim),
}

/// A condition on sizes that could not be proved while the graph was built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    pub(crate) node: Arc<str>,
    pub(crate) purpose: &'static str,
    pub(crate) left: Dim,
    pub(crate) right: Dim,
    /// Otherwise `left` must be at most `right`.
    pub(crate) equal: bool,
}

impl Guard {
    /// Says what is wrong under `bindings`, if anything.
    pub(crate) fn violation(&self, bindings: &Bindings) -> Result<Option<String>> {
        let (left, right) = (self.left.eval(bindings)?, self.right.eval(bindings)?);
        let show = |dim: &Dim, value| match dim.constant() {
            Some(_) => format!("{value}"),
            None => format!("{value} ({dim})"),
        };
        let holds = if self.equal { left == right } else { left <= right };
        Ok((!holds).then(|| {
            let relation = if self.equal { "differs from" } else { "is more than" };
            let (left, right) = (show(&self.left, left), show(&self.right, right));
            format!("{}, but {left} {relation} {right}", self.purpose)
        }))
    }
}

/// A graph's inputs and outputs, and the conditions on their sizes.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The inputs, in order. Each size is a constant or a symbol.
    pub inputs: Vec<Port>,
    /// The outputs, in order.
    pub outputs: Vec<Port>,
    /// The variables.
    pub variables: Vec<Variable>,
    pub(crate) symbols: Vec<(Symbol, Origin)>,
    pub(crate) guards: Vec<Guard>,
}

impl Signature {
    /// Whether two sizes are equal in every run that the guards let through.
    pub fn requires_equal(&self, a: &Dim, b: &Dim) -> bool {
        let says_so = |guard: &Guard| [(a, b), (b, a)].contains(&(&guard.left, &guard.right));
        a == b || self.guards.iter().any(|guard| guard.equal && says_so(guard))
    }

    /// Gives the symbols their values from the shape of each input, in order, and checks the guards.
    pub fn bind(&self, shapes: &[&[usize]]) -> Result<Bindings> {
        let expected = self.inputs.len();
        ensure!(shapes.len() == expected, "{} shapes for {expected} inputs", shapes.len());
        let mut found: Vec<Option<(usize, &str)>> = vec![None; self.symbols.len()];
        for (port, shape) in self.inputs.iter().zip(shapes) {
            let name = &port.name;
            let fits =
                |(dim, size): (&Dim, &usize)| dim.symbol().is_some() || *dim == Dim::from(*size);
            ensure!(
                port.shape.len() == shape.len() && port.shape.iter().zip(*shape).all(fits),
                "input `{name}` has shape {}, but the model takes {}",
                show_shape(shape),
                show_shape(&port.shape)
            );
            for (dim, &size) in port.shape.iter().zip(*shape) {
                let Some(symbol) = dim.symbol() else { continue };
                ensure!(
                    size <= MAX_ELEMENTS as usize,
                    "input `{name}` has {size} along `{dim}`; the limit is {MAX_ELEMENTS}"
                );
                let (first, owner) = *found[symbol.index].get_or_insert((size, name));
                ensure!(
                    first == size,
                    "input `{name}` has {size} along `{dim}`, but `{owner}` has {first}"
                );
            }
        }
        for (found, (symbol, origin)) in found.iter().zip(&self.symbols) {
            ensure!(
                found.is_some() || !matches!(origin, Origin::Input),
                "no input has the size `{}`",
                symbol.name
            );
        }
        let mut bindings =
            Bindings(found.iter().map(|found| found.map(|(size, _)| size as i64)).collect());
        self.settle(&mut bindings)?;
        Ok(bindings)
    }

    /// Works out the sizes that follow from the symbols bound so far, and checks the guards on them.
    pub fn settle(&self, bindings: &mut Bindings) -> Result<()> {
        let derived = self.symbols.iter().try_for_each(|(symbol, origin)| match origin {
            Origin::Derived(dim) if bindings.get(symbol).is_none() && dim.is_bound(bindings) => {
                bindings.set(symbol, dim.eval(bindings)?)
            }
            _ => Ok(()),
        });
        // A guard explains a failure better than the size that it spoilt.
        for guard in self
            .guards
            .iter()
            .filter(|it| it.left.is_bound(bindings) && it.right.is_bound(bindings))
        {
            if let Some(violation) =
                guard.violation(bindings).unwrap_or_else(|e| Some(e.to_string()))
            {
                let node = &guard.node;
                return Err(Error::Invalid(format!(
                    "the input shapes do not suit node `{node}`: {violation}"
                )));
            }
        }
        derived
    }
}
