//! How a graph has been divided into stages. Nothing here changes from run to run.

use std::sync::Arc;

use streamloom_graph::flow::Register;
use streamloom_graph::stages::Home;
use streamloom_graph::{Bindings, Signature, Tensor, Variable};

use crate::{Error, ErrorKind, Listener, Result};

/// What a pipeline knows of its graph.
pub(super) struct Layout {
    pub signature: Signature,
    pub stages: Vec<Stage>,
    pub registers: usize,
    pub outputs: Vec<Register>,
    pub variables: Vec<Home>,
    pub depth: usize,
    pub listeners: Vec<Arc<dyn Listener>>,
}

impl Layout {
    /// Checks the inputs of an iteration, and gives the symbols their values.
    pub fn bind(&self, inputs: &[Tensor]) -> Result<Bindings> {
        let mut pairs = self.signature.inputs.iter().zip(inputs);
        if let Some((port, input)) = pairs.find(|(port, input)| port.dtype != input.dtype()) {
            let name = &port.name;
            let given = input.dtype();
            let taken = port.dtype;
            let message = format!("input `{name}` is {given}, but the model takes {taken}");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(self.signature.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?)
    }

    /// The last stage of earlier iterations on whose results `stage` may depend.
    pub fn last_followed(&self, stage: usize) -> usize {
        let mut last = stage;
        for (position, earlier) in self.stages.iter().enumerate() {
            if position <= last {
                last = earlier.follows.iter().copied().fold(last, usize::max);
            }
        }
        last
    }

    /// Finds a variable, and checks that it could hold `value`.
    pub fn home(&self, name: &str, value: Option<&Tensor>) -> Result<&Home> {
        let mut variables = self.signature.variables.iter().zip(&self.variables);
        let message = match (variables.find(|(variable, _)| variable.name == name), value) {
            (None, _) => format!("there is no variable called `{name}`"),
            (Some((Variable { initial: like, .. }, _)), Some(value))
                if (like.dtype(), like.shape()) != (value.dtype(), value.shape()) =>
            {
                format!("variable `{name}` is a {like:?}, and cannot be set to a {value:?}")
            }
            (Some((_, home)), _) => return Ok(home),
        };
        Err(Error::new(ErrorKind::Invalid, message))
    }
}

pub(super) struct Stage {
    pub engine: usize,
    /// Its position among that engine's flows.
    pub flow: usize,
    /// Whether it can be queued without the host looking at any data.
    pub is_static: bool,
    pub inputs: Vec<Register>,
    pub outputs: Vec<Register>,
    /// For each output, whether it stays on the device.
    pub kept: Vec<bool>,
    /// The later stages whose previous iteration it follows.
    pub follows: Vec<usize>,
}
