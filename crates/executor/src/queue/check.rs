//! What a request must satisfy before anything is planned or launched for it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use streamloom_graph::{self as graph, DType, Element, Signature, Tensor};

use crate::inputs::{arrange, check_type};
use crate::{Error, ErrorKind, Result};

/// An element type that can bound a [range](super::QueueBuilder::range).
pub trait Bound: Element + PartialOrd + Display {}

impl<T: Element + PartialOrd + Display> Bound for T {}

/// Describes the first element that is out of range, if any is.
type Scan = dyn Fn(&Tensor) -> Result<Option<String>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Range {
    dtype: DType,
    is_empty: bool,
    scan: Arc<Scan>,
}

impl Range {
    pub fn new<T: Bound>(range: RangeInclusive<T>) -> Self {
        let is_empty = range.is_empty();
        let scan = move |tensor: &Tensor| {
            let mut elements = tensor.as_slice::<T>()?.iter().enumerate();
            Ok(elements.find(|(_, value)| !range.contains(value)).map(|(at, value)| {
                let low = range.start();
                let high = range.end();
                format!("has {value} at position {at}, but must be from {low} to {high}")
            }))
        };
        Self { dtype: T::DTYPE, is_empty, scan: Arc::new(scan) }
    }
}

/// The declared ranges, each with the name of its input.
pub(super) struct Rules(Vec<(String, Range)>);

/// A request's inputs, once they have passed.
pub(super) struct Checked {
    /// In the signature's order.
    pub inputs: Vec<Tensor>,
    /// If they need a variant of the graph, their names.
    pub unforeseen: Option<Vec<String>>,
}

fn invalid(input: &str, fault: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("input `{input}` {fault}"))
}

impl Rules {
    pub fn new(signature: &Signature, ranges: Vec<(String, Range)>) -> Result<Self> {
        let place = |(name, range): (String, Range)| {
            let port = signature
                .port(&name)
                .ok_or_else(|| invalid(&name, "has a range, but the model has no such input"))?;
            match port.dtype {
                dtype if dtype != range.dtype => {
                    Err(invalid(&name, format!("is {dtype}, but its range is {}", range.dtype)))
                }
                _ if range.is_empty => Err(invalid(&name, "has an empty range")),
                _ => Ok((name, range)),
            }
        };
        ranges.into_iter().map(place).collect::<Result<_>>().map(Self)
    }

    /// Checks the inputs' names, types, shapes and values. A variant checks shapes again when it runs.
    pub fn check(&self, signature: &Signature, inputs: Vec<(String, Tensor)>) -> Result<Checked> {
        let inputs = arrange(signature, inputs)?;
        inputs.iter().try_for_each(|(port, input)| check_type(port, input.dtype()))?;
        let given = inputs.iter().map(|(port, input)| (port.name.as_str(), input.shape()));
        let unforeseen = match signature.bind_given(&given.collect::<Vec<_>>()) {
            Ok(_) => None,
            Err(graph::Error::Unforeseen(_)) => {
                Some(inputs.iter().map(|(port, _)| port.name.clone()).collect())
            }
            Err(error) => return Err(error.into()),
        };
        for (name, range) in &self.0 {
            if let Some((_, input)) = inputs.iter().find(|(port, _)| port.name == *name)
                && let Some(fault) = (range.scan)(input)?
            {
                return Err(invalid(name, fault));
            }
        }
        Ok(Checked { inputs: inputs.into_iter().map(|(_, input)| input).collect(), unforeseen })
    }
}
