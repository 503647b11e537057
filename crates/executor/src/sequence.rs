//! State that one step of a model hands to the next, on the device.

use std::fmt;
use std::sync::Arc;

use streamloom_graph::{Carry, Dim, Port, Tensor};

use crate::inputs::check_type;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Outputs, Result, Session};

/// The steps of one text, stream or other sequence, with the state that they carry.
///
/// State stays on the device, and counts against the session's memory budget. What grows is appended to
/// where it lies. A clone is cheap: it shares the state, and the first of the two to take a step copies it.
#[derive(Clone)]
pub struct Sequence {
    session: Arc<Session>,
    /// One for each thing that is carried, with any axis that grows first. There is none at the start.
    states: Vec<Option<DeviceTensor>>,
}

impl Sequence {
    /// One that has taken no step.
    #[doc(hidden)]
    pub fn new(session: Arc<Session>) -> Self {
        Self { states: vec![None; session.signature().carried.len()], session }
    }

    /// Takes a step. It is given every input that is not carried, and gives every output that is not.
    ///
    /// State starts as zeros, and empty along the axis that grows. If the step fails, it is as it was.
    pub fn run(
        &mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyTensor>)>,
    ) -> Result<Outputs> {
        let inputs: Vec<(String, AnyTensor)> = inputs
            .into_iter()
            .map(|(name, tensor)| (name.as_ref().into(), tensor.into()))
            .collect();
        // No step changes the bytes of a state, so it may write after those that nobody else can reach.
        let own = self.growing().flatten().filter(|state| state.is_sole_holder());
        let mut call = self.session.call().in_sequence(own.map(DeviceTensor::buffer_id).collect());
        for (carry, state) in self.carried().iter().zip(&self.states) {
            let state: AnyTensor = match state {
                Some(state) => state.clone().into(),
                None => self.first_state(carry, &inputs)?.into(),
            };
            call = call.input(&carry.input, state).keep(&carry.output);
        }
        let mut outputs = call.inputs(inputs).run()?;
        self.states =
            self.carried().iter().map(|it| outputs.take_from_device(&it.output)).collect();
        Ok(outputs)
    }

    /// How far the state has grown: the least length of all that grows, or 0 if nothing does.
    pub fn len(&self) -> usize {
        self.growing().map(|state| state.map_or(0, |state| state.shape[0])).min().unwrap_or(0)
    }

    /// Whether [`len`](Self::len) is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Cuts the state back to its first `len` entries, so that the next step continues from there.
    ///
    /// It is an error if there are fewer, or if any state does not grow, since that keeps no past.
    pub fn truncate(&mut self, len: usize) -> Result<()> {
        if let Some(Carry { input, .. }) = self.carried().iter().find(|it| it.axis.is_none()) {
            return Err(invalid(format!(
                "`{input}` does not grow, so it cannot be cut back; keep a clone of the sequence instead"
            )));
        }
        if len > self.len() {
            return Err(invalid(format!("a sequence of {} cannot be cut to {len}", self.len())));
        }
        self.states.iter_mut().flatten().for_each(|state| state.shape[0] = len);
        Ok(())
    }

    /// Forgets every step, and gives the state's memory back to the session.
    pub fn reset(&mut self) {
        self.states.fill(None);
    }

    /// What the next step will get as the carried input `name`, unless it is yet to start as zeros.
    pub fn state(&self, name: &str) -> Result<Option<Tensor>> {
        let position = self.find(name)?;
        let Some(state) = &self.states[position] else { return Ok(None) };
        let axis = self.carried()[position].axis.unwrap_or(0);
        Ok(Some(self.session.download(state)?.with_axis_moved(0, axis)?))
    }

    /// Sets what the next step will get as the carried input `name`.
    pub fn set_state(&mut self, name: &str, value: &Tensor) -> Result<()> {
        let position = self.find(name)?;
        let carry = &self.carried()[position];
        let port = self.port(carry);
        check_type(port, value.dtype())?;
        let axis = carry.axis.unwrap_or(0);
        let mut declared = port.clone();
        if carry.axis.is_some() {
            declared.shape[..=axis].rotate_left(1);
        }
        declared.check(value.shape())?;
        self.states[position] = Some(self.session.upload(&value.with_axis_moved(axis, 0)?)?);
        Ok(())
    }

    fn carried(&self) -> &[Carry] {
        &self.session.signature().carried
    }

    fn growing(&self) -> impl Iterator<Item = Option<&DeviceTensor>> {
        let states = self.carried().iter().zip(&self.states);
        states.filter(|(carry, _)| carry.axis.is_some()).map(|(_, state)| state.as_ref())
    }

    fn find(&self, name: &str) -> Result<usize> {
        let position = self.carried().iter().position(|carry| carry.input == name);
        position.ok_or_else(|| invalid(format!("no input called `{name}` is carried")))
    }

    fn port(&self, carry: &Carry) -> &Port {
        self.session.signature().port(&carry.input).expect("what is carried is an input")
    }

    /// Zeros. A size that the model leaves open is taken from the other `inputs`, or from the output.
    fn first_state(&self, carry: &Carry, inputs: &[(String, AnyTensor)]) -> Result<Tensor> {
        let signature = self.session.signature();
        let from_inputs = |dim: &Dim| {
            inputs.iter().find_map(|(name, tensor)| {
                let axis = signature.port(name)?.shape.iter().position(|other| other == dim)?;
                tensor.shape().get(axis).copied()
            })
        };
        let known =
            |dim: &Dim| dim.constant().map(|size| size as usize).or_else(|| from_inputs(dim));
        let port = self.port(carry);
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
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

impl fmt::Debug for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sequence").field("len", &self.len()).finish_non_exhaustive()
    }
}
