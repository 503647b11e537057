//! Puts one step of a sequence together.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::start::first_state;
use super::{Sequence, States};
use crate::device_tensor::BufferId;
use crate::{AnyTensor, DeviceTensor, Outputs, Pending, Result};

/// A step of a [`Sequence`] that is being put together. Its methods are those of a [`Call`](crate::Call).
#[must_use = "nothing happens until `run` or `submit`"]
pub struct Step<'s> {
    sequence: &'s mut Sequence,
    inputs: Vec<(String, AnyTensor)>,
    kept: Vec<String>,
}

impl<'s> Step<'s> {
    pub(super) fn new(sequence: &'s mut Sequence) -> Self {
        Self { sequence, inputs: Vec::new(), kept: Vec::new() }
    }

    /// Gives an input that is not carried.
    pub fn input(self, name: impl AsRef<str>, tensor: impl Into<AnyTensor>) -> Self {
        self.inputs([(name, tensor)])
    }

    /// Gives several.
    pub fn inputs(
        mut self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyTensor>)>,
    ) -> Self {
        self.inputs.extend(inputs.into_iter().map(|(name, it)| (name.as_ref().into(), it.into())));
        self
    }

    /// Leaves an output that is not carried on the device.
    pub fn keep(mut self, name: impl AsRef<str>) -> Self {
        self.kept.push(name.as_ref().into());
        self
    }

    /// Takes the step, and waits for its outputs.
    pub fn run(mut self) -> Result<Outputs> {
        let outputs = self.start(false).and_then(|pending| self.sequence.session.wait(pending));
        self.sequence.settle(true);
        outputs
    }

    /// Hands the step to the device, and does not wait. The next can follow at once.
    ///
    /// If it fails, so does every step that is submitted before a wait has reported that. The state is
    /// then as it was before the first of them.
    pub fn submit(mut self) -> Result<Pending> {
        self.start(true)
    }

    fn start(&mut self, is_detached: bool) -> Result<Pending> {
        let sequence = &mut *self.sequence;
        sequence.settle(false);
        let session = sequence.session.clone();
        let signature = session.signature();
        let source = sequence.unsettled.back().map(|(flight, _)| flight.clone());
        let mut call = session.call().in_sequence(appendable(sequence));
        for (carry, state) in signature.carried.iter().zip(&sequence.states) {
            let state: AnyTensor = match state.clone() {
                Some(state) => DeviceTensor { source: source.clone(), ..state }.into(),
                None => first_state(signature, carry, &self.inputs)?.into(),
            };
            call = call.input(&carry.input, state).keep(&carry.output);
        }
        let given = self.inputs.iter().filter_map(|(_, tensor)| tensor.as_device());
        let mut shared = Vec::from_iter(given.map(DeviceTensor::buffer_id));
        let call = self.kept.iter().fold(call, |call, name| call.keep(name));
        let mut pending = call.inputs(mem::take(&mut self.inputs)).start(is_detached, None)?;

        let states: States =
            signature.carried.iter().map(|it| pending.withhold(&it.output)).collect();
        // A branch may hand on a buffer that the caller has too, or one that was never the sequence's.
        shared.extend(pending.kept.iter().flatten().map(DeviceTensor::buffer_id));
        shared.extend(sequence.states.iter().flatten().map(DeviceTensor::buffer_id));
        for buffer in states.iter().flatten().map(DeviceTensor::buffer_id) {
            if !shared.contains(&buffer) {
                sequence.claims.entry(buffer).or_default();
            }
        }
        for output in pending.kept.iter().flatten() {
            sequence.claims.remove(&output.buffer_id());
        }
        let before = mem::replace(&mut sequence.states, states);
        sequence.unsettled.push_back((pending.flight.clone(), before));
        Ok(pending)
    }
}

/// No step changes the bytes of a state, so it may write after those that nobody else can reach.
fn appendable(sequence: &Sequence) -> Vec<BufferId> {
    let all = Vec::from_iter(sequence.states.iter().flatten().map(DeviceTensor::buffer_id));
    let is_own = |buffer: &BufferId| {
        sequence.claims.get(buffer).is_some_and(|claim| Arc::strong_count(claim) == 1)
            && all.iter().filter(|other| *other == buffer).count() == 1
    };
    let states = sequence.carried().iter().zip(&sequence.states);
    let growing = states.filter(|(carry, _)| carry.axis.is_some()).flat_map(|(_, state)| state);
    let own = growing.map(DeviceTensor::buffer_id).filter(is_own).collect();
    // So that whatever the last other holder did comes before what this one does next.
    fence(Ordering::Acquire);
    own
}
