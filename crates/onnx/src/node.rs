//! What an operator's function works with.

use streamloom_graph::{Builder, DType, Dim, Scalar, Value};

use crate::attributes::Attributes;
use crate::axes::Axes;
use crate::import::{Context, Names};
use crate::{Error, Result, invalid, proto};

/// An ONNX node that is being imported.
pub(crate) struct Node<'a, 'f> {
    pub g: &'a mut Builder,
    pub attributes: Attributes,
    pub opset: i64,
    pub inputs: Vec<Option<Value>>,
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

    pub fn constant(&mut self, tensor: &proto::Tensor) -> Result<Value> {
        let (dtype, shape, bytes) = self.context.reader.read(tensor)?;
        Ok(self.g.constant_bytes(dtype, &shape, bytes)?)
    }

    /// `value` in every element of a tensor.
    pub fn filled(&mut self, value: f64, dtype: DType, shape: &[Dim]) -> Result<Value> {
        let value = self.g.constant(streamloom_graph::Tensor::scalar(value as f32))?;
        let value = self.g.map([value], |[value]| value.cast(dtype))?;
        Ok(self.g.broadcast(value, shape)?)
    }

    /// The int32 position of each element along `axis`, shaped to broadcast against `shape`.
    pub fn positions(&mut self, shape: &[Dim], axis: usize) -> Result<Value> {
        let positions = self.g.iota(&shape[axis])?;
        Ok(self.g.reshape(
            positions,
            (axis..shape.len()).map(|at| if at == axis { &shape[axis] } else { &Dim::ONE }),
        )?)
    }

    /// An optional input that decides a shape. If it depends on data, each run reads it back.
    pub fn sizes(&mut self, position: usize, what: &str) -> Result<Option<Vec<Dim>>> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        if !self.g.dtype(value).is_integer() {
            invalid!("its {what} must be integers, not {}", self.g.dtype(value));
        }
        Ok(Some(self.g.read_ints(value)?))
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

/// A number that decides the graph's structure, and so cannot vary between runs.
pub(crate) fn fixed(dim: &Dim, what: &str) -> Result<i64> {
    dim.constant()
        .ok_or_else(|| Error::Unsupported(format!("{what} must be a constant, not {dim}")))
}
