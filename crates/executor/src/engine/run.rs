//! One run of a session, from its checked inputs to its outputs.

use std::time::Instant;

use streamloom_device_api::Device;
use streamloom_graph::Bindings;
use streamloom_graph::flow::Flow;

use super::Engine;
use super::context::{RunContext, RunTrace};
use crate::device_tensor::{BufferId, byte_len};
use crate::oversight::Oversight;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result, Trace};

/// One run, as a [`Session`](crate::Session) has checked it.
pub(crate) struct RunRequest<'s> {
    pub number: u64,
    /// In the signature's order, with any optional ones last, and of its types.
    pub inputs: Vec<(&'s str, AnyTensor)>,
    /// For each output, whether it stays on the device, and the caller's memory that it is copied to.
    pub kept: Vec<bool>,
    pub destinations: Vec<(usize, DeviceTensor)>,
    /// The buffers of the inputs after which the run may write.
    pub appendable: Vec<BufferId>,
    /// A stream of the caller's whose work comes first.
    pub after: Option<u64>,
    pub traced: bool,
    pub oversight: Oversight,
}

impl<D: Device> Engine<D> {
    /// Runs the graph, or the variant that the inputs need. If that fails, no variable has changed.
    pub(super) fn run_request(
        &self,
        request: RunRequest,
    ) -> Result<(Vec<AnyTensor>, Option<Trace>)> {
        let given = request.inputs.iter().map(|(name, input)| (*name, input.shape()));
        self.with_suitable_graph(&given.collect::<Vec<_>>(), |flow, segments, bindings| {
            let mut cx = RunContext::new(request.number);
            cx.segments = segments;
            cx.after = request.after;
            cx.appendable.clone_from(&request.appendable);
            cx.oversight = request.oversight.clone();
            cx.trace = request
                .traced
                .then(|| RunTrace { origin: Instant::now(), trace: Trace::new(&self.info.name) });
            match self.run_and_place(flow, bindings, &request, &mut cx) {
                Ok(outputs) => {
                    cx.variables.backups.clear();
                    Ok((outputs, cx.trace.map(|it| it.trace)))
                }
                Err(error) => {
                    self.undo(cx.variables);
                    Err(error)
                }
            }
        })
    }

    /// Runs a flow, and puts each output where `request` wants it.
    fn run_and_place<'e>(
        &'e self,
        flow: &Flow,
        mut bindings: Bindings,
        request: &RunRequest,
        cx: &mut RunContext<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let inputs = request.inputs.iter().map(|(_, input)| input.clone()).collect();
        let outputs = self.run_bound_flow(flow, &mut bindings, inputs, &request.kept, cx)?;
        let for_host = outputs.iter().zip(&request.kept).filter(|(_, kept)| !**kept);
        cx.oversight.reserve(for_host.map(|(it, _)| byte_len(it.dtype(), it.shape())).sum())?;
        let placed = outputs.into_iter().zip(&request.kept).map(|(output, kept)| match kept {
            true => self.on_device(output, cx).map(AnyTensor::Device),
            false => self.on_host(output, cx).map(AnyTensor::Host),
        });
        let outputs = placed.collect::<Result<Vec<_>>>()?;
        for (position, destination) in &request.destinations {
            let name = &flow.signature.outputs[*position].name;
            let output = self.on_device(outputs[*position].clone(), cx)?;
            if (output.dtype(), output.shape()) != (destination.dtype(), destination.shape()) {
                let message =
                    format!("output `{name}` is {output:?}, and cannot go into {destination:?}");
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            self.join(&[output], destination, cx)?;
        }
        Ok(outputs)
    }
}
