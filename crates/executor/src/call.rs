use std::sync::Arc;

use streamloom_graph::Tensor;

use crate::device_tensor::BufferId;
use crate::engine::Run;
use crate::inputs::{arrange, check_type};
use crate::observe::RunTrace;
use crate::oversight::Oversight;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Outputs, Pending, Result, Session, Trace};

/// A run that is being put together, for inputs and outputs that stay on the device.
#[must_use = "nothing happens until `run` or `submit`"]
pub struct Call<'s> {
    session: &'s Session,
    inputs: Vec<(String, AnyTensor)>,
    /// Each output that stays on the device, and the caller's memory that it is copied to, if any.
    kept: Vec<(String, Option<DeviceTensor>)>,
    after: Option<u64>,
    /// Present in a step of a sequence: the buffers of its state that it may append to.
    appendable: Option<Vec<BufferId>>,
    oversight: Oversight,
}

impl Session {
    /// Runs once, and waits for the outputs. If `traced`, it also times each kernel.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
        traced: bool,
    ) -> Result<(Outputs, Option<Trace>)> {
        let call = self.call().inputs(inputs);
        match traced {
            true => call.trace().map(|(outputs, trace)| (outputs, Some(trace))),
            false => call.run().map(|outputs| (outputs, None)),
        }
    }

    /// Starts putting a run together.
    pub fn call(&self) -> Call<'_> {
        Call::new(self)
    }
}

impl<'s> Call<'s> {
    fn new(session: &'s Session) -> Self {
        Self {
            session,
            inputs: Vec::new(),
            kept: Vec::new(),
            after: None,
            appendable: None,
            oversight: Oversight::default(),
        }
    }

    pub(crate) fn overseen(self, oversight: Oversight) -> Self {
        Self { oversight, ..self }
    }

    pub(crate) fn in_sequence(self, appendable: Vec<BufferId>) -> Self {
        Self { appendable: Some(appendable), ..self }
    }

    /// Gives an input, as a [`Tensor`] or a [`DeviceTensor`].
    pub fn input(mut self, name: impl AsRef<str>, tensor: impl Into<AnyTensor>) -> Self {
        self.inputs.push((name.as_ref().into(), tensor.into()));
        self
    }

    /// Gives several inputs.
    pub fn inputs(
        self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyTensor>)>,
    ) -> Self {
        inputs.into_iter().fold(self, |call, (name, tensor)| call.input(name, tensor))
    }

    /// Leaves an output on the device, where [`Outputs::on_device`] finds it.
    pub fn keep(mut self, name: impl AsRef<str>) -> Self {
        self.kept.push((name.as_ref().into(), None));
        self
    }

    /// As [`keep`](Self::keep), and also copies the output into `destination`, which must have its type
    /// and shape. Borrow the destination from your own memory.
    ///
    /// # Safety
    ///
    /// Nothing else reads or writes the destination's memory during the run, which if it is submitted lasts
    /// until it has been waited for. Only then may a run that fails have written there.
    pub unsafe fn output_into(mut self, name: impl AsRef<str>, destination: &DeviceTensor) -> Self {
        self.kept.push((name.as_ref().into(), Some(destination.clone())));
        self
    }

    /// Makes the run follow, on the device, the work queued so far on a CUDA stream of your own. Other
    /// backends refuse. The run is over when [`run`](Self::run) returns, so anything may follow it. One
    /// that is submitted can [hold a stream back](Pending::hold_back_stream).
    ///
    /// # Safety
    ///
    /// `stream` is 0, for the default stream, or a live `CUstream` of the device's primary context.
    pub unsafe fn after_stream(self, stream: u64) -> Self {
        Self { after: Some(stream), ..self }
    }

    /// Runs, and waits for the outputs.
    pub fn run(self) -> Result<Outputs> {
        let session = self.session;
        session.wait(self.start(false, None)?)
    }

    /// Hands the run to the device, and does not wait for it. An error in the inputs is reported here, and
    /// one on the device by the result.
    ///
    /// It does wait where the host must look at data before the run's last segment, for the last run
    /// that assigned a variable, for memory under a budget, and while 16 others are under way.
    pub fn submit(self) -> Result<Pending> {
        self.start(true, None)
    }

    /// Like [`run`](Self::run), but times every kernel on the device. Such a run is never a replay.
    pub fn trace(self) -> Result<(Outputs, Trace)> {
        let session = self.session;
        let run = Arc::new(RunTrace::new(&session.device().name));
        let outputs = session.wait(self.start(false, Some(run.clone()))?)?;
        Ok((outputs, run.trace.lock().clone()))
    }

    pub(crate) fn start(self, is_detached: bool, trace: Option<Arc<RunTrace>>) -> Result<Pending> {
        let session = self.session;
        session.submit(is_detached, |number| self.into_run(number, trace))
    }

    fn into_run(self, number: u64, trace: Option<Arc<RunTrace>>) -> Result<Run<'s>> {
        let signature = self.session.signature();
        if self.appendable.is_none() {
            self.session.check_nothing_is_carried()?;
        }
        let inputs = arrange(signature, self.inputs)?;
        inputs.iter().try_for_each(|(port, input)| check_type(port, input.dtype()))?;
        let inputs = inputs.into_iter().map(|(port, input)| (port.name.as_str(), input)).collect();
        let mut kept = vec![false; signature.outputs.len()];
        let mut destinations = Vec::new();
        for (name, destination) in self.kept {
            let position = signature.outputs.iter().position(|port| port.name == name);
            let position = position.ok_or_else(|| {
                Error::new(ErrorKind::Invalid, format!("there is no output called `{name}`"))
            })?;
            kept[position] = true;
            destinations.extend(destination.map(|tensor| (position, tensor)));
        }
        Ok(Run {
            number,
            inputs,
            part: None,
            kept,
            destinations,
            appendable: self.appendable.unwrap_or_default(),
            after_stream: self.after,
            trace,
            oversight: self.oversight,
        })
    }
}
