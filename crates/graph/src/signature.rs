//! What a graph takes and gives, and how real shapes give its symbols their values.

use std::fmt;
use std::sync::Arc;

use crate::error::ensure;
use crate::recipe::Recipe;
use crate::{Bindings, DType, Dim, Error, Guard, MAX_ELEMENTS, Result, Symbol, Tensor, show_shape};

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
    /// Whether the model leaves its rank open. Then `shape` is empty, and says nothing.
    pub any_rank: bool,
}

impl Port {
    /// A port whose rank is known.
    #[doc(hidden)]
    pub fn new(name: &str, dtype: DType, shape: Vec<Dim>) -> Self {
        Self { name: name.into(), dtype, shape, any_rank: false }
    }

    /// A port whose rank is not.
    #[doc(hidden)]
    pub fn of_any_rank(name: &str, dtype: DType) -> Self {
        Self { any_rank: true, ..Self::new(name, dtype, Vec::new()) }
    }

    /// Checks an input's rank and fixed sizes.
    #[doc(hidden)]
    pub fn check(&self, shape: &[usize]) -> Result<()> {
        let fits = |(dim, size): (&Dim, &usize)| dim.symbol().is_some() || *dim == Dim::from(*size);
        ensure!(
            self.any_rank
                || (self.shape.len() == shape.len() && self.shape.iter().zip(shape).all(fits)),
            "input `{}` has shape {}, but the model takes {}",
            self.name,
            show_shape(shape),
            show_shape(&self.shape)
        );
        Ok(())
    }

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
        match self.any_rank {
            true => write!(f, "{}: {} of any shape", self.name, self.dtype),
            false => write!(f, "{}: {}{}", self.name, self.dtype, show_shape(&self.shape)),
        }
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

/// An output that is an input of the next step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Carry {
    /// The output's name.
    pub output: String,
    /// The input's name.
    pub input: String,
    /// The axis along which it grows, if it does. A signature has that axis first in both ports.
    pub axis: Option<usize>,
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
    /// From earlier symbols, as the element at this position of what a recipe gives.
    Computed(Arc<Recipe>, usize),
}

impl Origin {
    /// The symbol's value, if it follows from those that `bindings` has.
    pub(crate) fn derive(&self, bindings: &Bindings) -> Option<Result<i64>> {
        match self {
            Self::Derived(dim) if dim.is_bound(bindings) => Some(dim.eval(bindings)),
            Self::Computed(recipe, position)
                if !recipe.depends_on(|symbol| bindings.get(symbol).is_none()) =>
            {
                Some(recipe.element(*position, bindings))
            }
            _ => None,
        }
    }
}

/// A graph's inputs and outputs, and the conditions on their sizes.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The inputs, in order. Each size is a constant or a symbol.
    pub inputs: Vec<Port>,
    /// The inputs that a run may add. Their sizes are for show: only a variant binds them.
    pub optional_inputs: Vec<Port>,
    /// The outputs, in order.
    pub outputs: Vec<Port>,
    /// The variables.
    pub variables: Vec<Variable>,
    /// What is carried from step to step.
    pub carried: Vec<Carry>,
    pub(crate) symbols: Vec<(Symbol, Origin)>,
    pub(crate) guards: Vec<Guard>,
    /// For an outline, why no graph could be built.
    pub(crate) outlined: Option<String>,
}

impl Signature {
    /// Whether two sizes are equal in every run that the guards let through.
    pub fn requires_equal(&self, a: &Dim, b: &Dim) -> bool {
        let says_so = |guard: &Guard| [(a, b), (b, a)].contains(&(&guard.left, &guard.right));
        a == b || self.guards.iter().any(|guard| guard.equal && says_so(guard))
    }

    /// The input of this name, be it required or optional.
    pub fn port(&self, name: &str) -> Option<&Port> {
        self.inputs.iter().chain(&self.optional_inputs).find(|port| port.name == name)
    }

    /// Gives the symbols their values from the shape of each input, in order, and checks the guards.
    pub fn bind(&self, shapes: &[&[usize]]) -> Result<Bindings> {
        let mut bindings = self.bind_inputs(shapes)?;
        if let Some(why) = &self.outlined {
            let message = format!("only a session can run this model, since {why}");
            return Err(Error::Unforeseen(message));
        }
        for (symbol, origin) in &self.symbols {
            ensure!(
                bindings.get(symbol).is_some() || !matches!(origin, Origin::Input),
                "no input has the size `{}`",
                symbol.name
            );
        }
        self.settle(&mut bindings)?;
        Ok(bindings)
    }

    /// The values of the symbols that stand in the inputs' shapes.
    pub(crate) fn bind_inputs(&self, shapes: &[&[usize]]) -> Result<Bindings> {
        let expected = self.inputs.len();
        ensure!(shapes.len() == expected, "{} shapes for {expected} inputs", shapes.len());
        self.inputs.iter().zip(shapes).try_for_each(|(port, shape)| port.check(shape))?;
        let mut bindings = Bindings(vec![None; self.symbols.len()]);
        for (port, shape) in self.inputs.iter().zip(shapes) {
            let name = &port.name;
            for (dim, &size) in port.shape.iter().zip(*shape) {
                let Some(symbol) = dim.symbol() else { continue };
                ensure!(
                    size <= MAX_ELEMENTS as usize,
                    "input `{name}` has {size} along `{dim}`; the limit is {MAX_ELEMENTS}"
                );
                match bindings.get(symbol) {
                    Some(first) if first != size as i64 => {
                        let owner = self.inputs.iter().find(|other| other.shape.contains(dim));
                        let owner = &owner.unwrap_or(port).name;
                        return Err(Error::Unforeseen(format!(
                            "input `{name}` has {size} along `{dim}`, but `{owner}` has {first}"
                        )));
                    }
                    _ => bindings.set(symbol, size as i64)?,
                }
            }
        }
        Ok(bindings)
    }

    /// Works out the sizes that follow from the symbols bound so far, and checks the guards on them.
    pub fn settle(&self, bindings: &mut Bindings) -> Result<()> {
        let derived = self.symbols.iter().try_for_each(|(symbol, origin)| {
            match bindings.get(symbol).is_none().then(|| origin.derive(bindings)).flatten() {
                Some(value) => bindings.set(symbol, value?),
                None => Ok(()),
            }
        });
        // A guard explains a failure better than the size that it spoilt.
        self.check_guards(bindings)?;
        derived
    }
}
