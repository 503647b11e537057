//! What an operator's function works with.

use streamloom_graph::{Builder, DType, Dim, IndexMap, Scalar, Value};

use crate::attributes::Attributes;
use crate::axes::Axes;
use crate::import::Context;
use crate::item::{Item, Names};
use crate::{Error, Result, invalid, proto};

/// An ONNX node that is being imported.
pub(crate) struct Node<'a, 'f> {
    pub g: &'a mut Builder,
    pub attributes: Attributes,
    /// The version of the standard domain, also for an operator of another.
    pub opset: i64,
    /// Those that are tensors.
    pub inputs: Vec<Option<Value>>,
    /// All of them, for the operators that also take sequences and optionals.
    pub items: Vec<Item>,
    /// How many outputs the file lists.
    pub outputs: usize,
    pub name: String,
    /// The values outside that its subgraphs refer to.
    pub captured: Names,
    pub context: &'a mut Context<'f>,
}

impl Node<'_, '_> {
    pub fn optional(&self, position: usize) -> Option<Value> {
        *self.inputs.get(position)?
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        self.optional(position)
            .ok_or_else(|| Error::Invalid(format!("input {position} is missing")))
    }

    /// An input of one element, without its axes.
    pub fn required_scalar(&mut self, position: usize) -> Result<Value> {
        Ok(self.g.reshape(self.input(position)?, [0; 0])?)
    }

    /// As [`required_scalar`](Self::required_scalar), for an optional input.
    pub fn scalar(&mut self, position: usize) -> Result<Option<Value>> {
        self.optional(position).map(|_| self.required_scalar(position)).transpose()
    }

    /// Every input, of an operator that takes any number.
    pub fn all_inputs(&self) -> Result<Vec<Value>> {
        (0..self.inputs.len().max(1)).map(|position| self.input(position)).collect()
    }

    pub fn shape(&self, value: Value) -> Vec<Dim> {
        self.g.shape(value).to_vec()
    }

    /// Applies a function to each element of the operator's `N` inputs.
    pub fn map<const N: usize>(
        &mut self,
        function: impl for<'s> FnOnce([Scalar<'s>; N]) -> Scalar<'s>,
    ) -> Result<Vec<Value>> {
        let inputs = <[Value; N]>::try_from(self.all_inputs()?);
        let inputs = inputs
            .map_err(|given| Error::Invalid(format!("it takes {N} inputs, not {}", given.len())))?;
        Ok(vec![self.g.map(inputs, function)?])
    }

    /// `len` elements along `axis`, which the caller has made sure exist. Unlike a slice, it clamps
    /// nothing, so its size stays as simple as `len`.
    pub fn narrow(
        &mut self,
        x: Value,
        axis: usize,
        from: &Dim,
        len: &Dim,
        step: i64,
    ) -> Result<Value> {
        let mut shape = self.shape(x);
        let mut start = vec![Dim::ZERO; shape.len()];
        shape[axis] = len.clone();
        start[axis] = from.clone();
        let step = |at| Some((at, Dim::from(if at == axis { step } else { 1 })));
        Ok(self.g.view(x, IndexMap::new(&shape, start, step), shape)?)
    }

    pub fn constant(&mut self, tensor: &proto::Tensor) -> Result<Value> {
        self.context.reader.read(tensor)?.into_constant(self.g)
    }

    /// `value` in every element of a tensor.
    pub fn filled(&mut self, value: f64, dtype: DType, shape: &[Dim]) -> Result<Value> {
        let value = self.g.constant(streamloom_graph::Tensor::scalar(value))?;
        let value = self.g.cast(value, dtype)?;
        Ok(self.g.broadcast(value, shape)?)
    }

    /// The int32 position of each element along `axis`, shaped to broadcast against `shape`.
    pub fn positions(&mut self, shape: &[Dim], axis: usize) -> Result<Value> {
        let positions = self.g.iota(&shape[axis])?;
        self.along(positions, shape, axis)
    }

    /// A vector with an element for each position along `axis`, shaped to broadcast against `shape`.
    pub fn along(&mut self, vector: Value, shape: &[Dim], axis: usize) -> Result<Value> {
        let size = |at| if at == axis { &shape[axis] } else { &Dim::ONE };
        Ok(self.g.reshape(vector, (axis..shape.len()).map(size))?)
    }

    /// An optional input that decides a shape. If it depends on data, each run reads it back.
    pub fn sizes(&mut self, position: usize, what: &str) -> Result<Option<Vec<Dim>>> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        if !self.g.dtype(value).is_integer() {
            invalid!("its {what} must be integers, not {}", self.g.dtype(value));
        }
        Ok(Some(self.g.read_ints(value)?))
    }

    /// As [`sizes`](Self::sizes), for a required input.
    pub fn required_sizes(&mut self, position: usize, what: &str) -> Result<Vec<Dim>> {
        self.input(position)?;
        Ok(self.sizes(position, what)?.unwrap_or_default())
    }

    /// A list that was the attribute `name` before opset `since`, and is input `position` from then on.
    pub fn list(&mut self, name: &str, since: i64, position: usize) -> Result<Option<Vec<Dim>>> {
        match self.opset < since {
            true => Ok(self
                .attributes
                .ints(name)?
                .map(|values| values.into_iter().map(Dim::from).collect())),
            false => self.sizes(position, name),
        }
    }

    /// As [`list`](Self::list), for axes of a tensor of `rank`. None may repeat.
    pub fn axes(&mut self, since: i64, position: usize, rank: usize) -> Result<Option<Axes>> {
        self.list("axes", since, position)?.map(|axes| Axes::new(self.g, &axes, rank)).transpose()
    }

    /// The attribute `axis`, as an axis of `value`.
    pub fn axis(&mut self, default: i64, value: Value) -> Result<usize> {
        axis(self.attributes.int("axis")?.unwrap_or(default), self.g.shape(value).len())
    }
}

/// An axis that may count from the end.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    if !(-rank..rank).contains(&axis) {
        invalid!("a tensor of rank {rank} has no axis {axis}");
    }
    Ok(axis.rem_euclid(rank) as usize)
}

/// A number that decides the graph's structure. If it varies, each shape of the inputs gets a variant.
pub(crate) fn fixed(dim: &Dim, what: &str) -> Result<i64> {
    dim.constant().ok_or_else(|| Error::Varies(format!("{what} must be a constant, not {dim}")))
}
