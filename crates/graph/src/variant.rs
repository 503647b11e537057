//! Variants of a graph.
//!
//! Only a run can tell whether a size is 1, whether two sizes that share a name are equal, what rank an
//! input has, or which optional inputs are there. A graph is first built on the likely answers, and
//! guards them. A run that breaks one gets a variant, which is built on that run's own answers and
//! guards those in turn. So a variant serves every run that answers alike, and not just one shape.

use std::fmt::{self, Debug};
use std::sync::Arc;

use crate::{Bindings, Builder, Error, Graph, HostWeights, Port, Result, Signature, Value};

/// The name and shape of each input of a run: the required ones, and then any optional ones, each in
/// the signature's order.
pub type Given<'a> = [(&'a str, &'a [usize])];

/// Builds the variants of a graph.
#[doc(hidden)]
pub trait Source: Debug + Send + Sync {
    /// The graph again, built on what these inputs tell. They break none of its assumptions.
    /// It may borrow any of its weights from `held`.
    fn variant(&self, given: &Given, held: &HostWeights) -> Result<Graph>;
}

/// See [`Graph::with_head`].
pub type Head = dyn Fn(&mut Builder, Vec<(String, Value)>) -> Result<()> + Send + Sync;

struct Headed {
    inner: Arc<dyn Source>,
    head: Arc<Head>,
}

impl Debug for Headed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl Source for Headed {
    fn variant(&self, given: &Given, held: &HostWeights) -> Result<Graph> {
        self.inner.variant(given, held)?.with_head(self.head.clone())
    }
}

impl Graph {
    /// What builds its variants, if it has any.
    #[doc(hidden)]
    pub fn source(&self) -> Option<&Arc<dyn Source>> {
        self.source.as_ref()
    }

    /// Gives it a source of variants, if any run could need one.
    #[doc(hidden)]
    pub fn with_source(mut self, source: impl Source + 'static) -> Self {
        let signature = &self.signature;
        let sizes = signature.inputs.iter().flat_map(|port| &port.shape);
        let mut symbols: Vec<_> = sizes.filter_map(|size| size.symbol()).collect();
        symbols.sort();
        let shares_names = symbols.windows(2).any(|pair| pair[0] == pair[1]);
        if self.has_assumptions || shares_names || !signature.optional_inputs.is_empty() {
            self.source = Some(Arc::new(source));
        }
        self
    }

    /// This graph, and each of its variants, with other outputs. `head` is given the present ones by name,
    /// and names the new ones. It adds no input.
    #[doc(hidden)]
    pub fn with_head(self, head: Arc<Head>) -> Result<Self> {
        let mut graph = self;
        let source = graph.source.take();
        let names = std::mem::take(&mut graph.signature.outputs).into_iter().map(|port| port.name);
        let outputs = names.zip(std::mem::take(&mut graph.outputs)).collect();
        let mut g = Builder::reopen(graph);
        head(&mut g, outputs)?;
        let source = source.map(|inner| Arc::new(Headed { inner, head }) as _);
        Ok(Self { source, ..g.finish() })
    }

    /// Lists the inputs that a run may add.
    #[doc(hidden)]
    pub fn with_optional_inputs(mut self, ports: Vec<Port>) -> Self {
        self.signature.optional_inputs = ports;
        self
    }

    /// A graph that only describes a model, because nothing can be built before a run. `why` says so
    /// wherever variants cannot be had.
    #[doc(hidden)]
    pub fn outline(inputs: Vec<Port>, outputs: Vec<Port>, why: String) -> Self {
        let signature = Signature { inputs, outputs, outlined: Some(why), ..Signature::default() };
        Self { signature, has_assumptions: true, ..Self::default() }
    }

    /// This graph, or if the inputs break its assumptions, their variant. With the symbols' values.
    #[doc(hidden)]
    pub fn suited_to(self, given: &Given) -> Result<(Self, Bindings)> {
        match (self.signature.bind_given(given), &self.source) {
            (Err(Error::Unforeseen(_)), Some(source)) => {
                let explain = |error| self.signature.explain_refusal(given, error);
                let variant = source.variant(given, &HostWeights::default()).map_err(explain)?;
                let bindings = variant.signature.bind_given(given).map_err(explain)?;
                Ok((variant, bindings))
            }
            (bindings, _) => Ok((self, bindings?)),
        }
    }
}

impl Signature {
    /// As [`bind`](Self::bind), for inputs that may include optional ones.
    pub fn bind_given(&self, given: &Given) -> Result<Bindings> {
        let shapes: Vec<&[usize]> = given.iter().map(|(_, shape)| *shape).collect();
        if given.len() <= self.inputs.len() {
            return self.bind(&shapes);
        }
        for (name, shape) in given {
            self.port(name).map(|port| port.check(shape)).transpose()?;
        }
        let (name, _) = given[self.inputs.len()];
        Err(Error::Unforeseen(format!("the graph was built without the optional input `{name}`")))
    }

    /// Whether a variant's inputs have these names, ranks and fixed sizes.
    pub fn has_ports_for(&self, given: &Given) -> bool {
        let fits = |(port, (name, shape)): (&Port, &(&str, &[usize]))| {
            port.name == *name && port.check(shape).is_ok()
        };
        self.inputs.len() == given.len() && self.inputs.iter().zip(given).all(fits)
    }

    /// What to tell the user when a variant refuses the inputs too. If two of them disagree about a
    /// named size, that says more than the node at which it came to light.
    pub fn explain_refusal(&self, given: &Given, refusal: Error) -> Error {
        let required = given.iter().take(self.inputs.len()).map(|(_, shape)| *shape);
        match (self.bind_inputs(&required.collect::<Vec<_>>()), refusal) {
            (Err(conflict), Error::Invalid(_)) => Error::Invalid(conflict.to_string()),
            (_, refusal) => refusal,
        }
    }
}
