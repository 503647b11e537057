//! Users' own kernels, called packs, which the graph treats as black boxes.

use std::any::Any;
use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use crate::{Builder, DType, Dim, Literal, Result, Value};

/// What the graph knows of a pack. Its code belongs to a later layer, which the planner knows.
pub trait AnyPack: Any + Send + Sync + Debug {
    /// Its name.
    fn name(&self) -> &str;

    /// The domain and type of the ONNX operator that it stands for.
    fn operator(&self) -> Option<(&str, &str)> {
        None
    }

    /// A copy that has a node's attributes, or none if it needs none. Unknown ones are refused.
    fn with_attributes(
        &self,
        attributes: &[(String, Literal)],
    ) -> Result<Option<Arc<dyn AnyPack>>> {
        crate::error::ensure!(attributes.is_empty(), "kernel `{}` has no attributes", self.name());
        Ok(None)
    }

    /// Checks the inputs, and gives the outputs, of which there is at least one.
    fn outputs(&self, g: &mut Builder, inputs: &[Value]) -> Result<Vec<PackOutput>>;
}

/// One output of a pack.
#[derive(Clone, Debug, PartialEq)]
pub struct PackOutput {
    /// Its type.
    pub dtype: DType,
    /// Its shape.
    pub shape: Vec<Dim>,
    /// What its buffer holds when the kernel starts.
    pub initial: Initial,
}

/// What an output's buffer holds when its kernel starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initial {
    /// Anything.
    Undefined,
    /// Zeros.
    Zero,
    /// This input, which the kernel updates in place.
    Input(usize),
}

/// A pack applied to particular inputs.
#[derive(Debug)]
pub struct PackCall {
    /// The pack.
    pub pack: Arc<dyn AnyPack>,
    /// Its outputs.
    pub outputs: Vec<PackOutput>,
}

/// Something too large to compare, so that it equals only itself.
#[derive(Debug)]
pub struct Unique<T>(Arc<T>);

impl<T> From<T> for Unique<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Clone for Unique<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Unique<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> PartialEq for Unique<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Unique<T> {}

impl<T> Hash for Unique<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
