//! The state of a sequence that has taken no step.

use streamloom_graph::{Carry, Dim, Signature, Tensor};

use super::invalid;
use crate::{AnyTensor, Result};

/// Zeros. A size that the model leaves open is taken from the other `inputs`, or from the output.
pub(super) fn first_state(
    signature: &Signature,
    carry: &Carry,
    inputs: &[(String, AnyTensor)],
) -> Result<Tensor> {
    let from_inputs = |dim: &Dim| {
        inputs.iter().find_map(|(name, tensor)| {
            let axis = signature.port(name)?.shape.iter().position(|other| other == dim)?;
            tensor.shape().get(axis).copied()
        })
    };
    let known = |dim: &Dim| dim.constant().map(|size| size as usize).or_else(|| from_inputs(dim));
    let port = signature.port(&carry.input).expect("what is carried is an input");
    let output = signature.outputs.iter().find(|output| output.name == carry.output);
    let output = output.expect("what is carried is an output");
    let mut shape = Vec::new();
    for (axis, (dim, next)) in port.shape.iter().zip(&output.shape).enumerate() {
        let size = match carry.axis {
            Some(_) if axis == 0 => Some(0),
            _ => known(dim).or_else(|| known(next)),
        };
        shape.push(size.ok_or_else(|| {
            invalid(format!(
                "no input tells the size `{dim}` of `{}`; give it, or start with `set_state`",
                port.name
            ))
        })?);
    }
    Tensor::filled_by(port.dtype, shape, |_| Ok(()))
}
