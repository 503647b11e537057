//! What a request must satisfy before anything is planned or launched for it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use streamloom_graph::{DType, Element, Signature, Tensor};

use crate::{Error, ErrorKind, Result, arrange};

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
                let (low, high) = (range.start(), range.end());
                format!("has {value} at position {at}, but must be from {low} to {high}")
            }))
        };
        Self { dtype: T::DTYPE, is_empty, scan: Arc::new(scan) }
    }
}

/// The declared ranges, each with the position of its input.
pub(super) struct Rules(Vec<(usize, Range)>);

fn invalid(input: &str, fault: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("input `{input}` {fault}"))
}

impl Rules {
    pub fn new(signature: &Signature, ranges: Vec<(String, Range)>) -> Result<Self> {
        let place = |(name, range): (String, Range)| {
            let position = signature.inputs.iter().position(|port| port.name == name);
            let position = position
                .ok_or_else(|| invalid(&name, "has a range, but the model has no such input"))?;
            match signature.inputs[position].dtype {
                dtype if dtype != range.dtype => {
                    Err(invalid(&name, format!("is {dtype}, but its range is {}", range.dtype)))
                }
                _ if range.is_empty => Err(invalid(&name, "has an empty range")),
                _ => Ok((position, range)),
            }
        };
        ranges.into_iter().map(place).collect::<Result<_>>().map(Self)
    }

    /// The inputs in the signature's order, if their names, types, shapes and values are right.
    pub fn check(
        &self,
        signature: &Signature,
        inputs: Vec<(String, Tensor)>,
    ) -> Result<Vec<Tensor>> {
        let inputs = arrange(signature, inputs)?;
        for (port, input) in signature.inputs.iter().zip(&inputs) {
            if port.dtype != input.dtype() {
                return Err(invalid(
                    &port.name,
                    format!("is {}, but the model takes {}", input.dtype(), port.dtype),
                ));
            }
        }
        signature.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        for (position, range) in &self.0 {
            if let Some(fault) = (range.scan)(&inputs[*position])? {
                return Err(invalid(&signature.inputs[*position].name, fault));
            }
        }
        Ok(inputs)
    }
}
