//! What a pipeline asks of an engine. The pipeline itself orders every use of the variables.
//!
//! A call that may change a variable adds to `backups`, even if it fails. The pipeline holds those until
//! the work is over.

use streamloom_device_api::{Device, Memory, Slice, Stream};
use streamloom_graph::flow::Action;
use streamloom_graph::{Bindings, Tensor};

use super::{Backup, Context, Engine, InFlight};
use crate::frame::Needs;
use crate::pool::Lease;
use crate::{AnyTensor, Error, Result};

/// A variable on its way to the host.
pub(crate) struct Download<'e, D: Device> {
    lease: Lease<'e, D>,
    like: &'e Tensor,
}

impl<D: Device> Download<'_, D> {
    /// # Safety
    ///
    /// The copy is over.
    pub unsafe fn take(mut self) -> Result<Tensor> {
        let staging = self.lease.parts().0.download();
        let tensor = Tensor::filled_by(self.like.dtype(), self.like.shape(), |bytes| {
            // SAFETY: the caller's promise, and the frame is this download's alone.
            unsafe { staging.read(&mut [(0, bytes)]) }.map_err(Error::from)
        });
        self.lease.give_back();
        tensor
    }
}

impl<D: Device> Engine<D> {
    pub fn hardware(&self) -> &D {
        &self.heap.device
    }

    /// Queues a static flow after `waits`, and does not wait for it.
    pub fn queue_stage(
        &self,
        (flow, run): (usize, u64),
        bindings: &Bindings,
        arguments: (&[AnyTensor], Vec<bool>),
        waits: Vec<&D::Event>,
        backups: &mut Vec<Backup>,
    ) -> Result<InFlight<'_, D>> {
        let [(Action::Run { segment, .. }, _)] = self.flows[flow].actions[..] else {
            unreachable!("a static flow is one segment")
        };
        let mut cx = Context { waits, ..Context::new(run) };
        let flight = self.start_segment(&self.segments[segment], bindings, arguments, &mut cx);
        backups.append(&mut cx.variables.backups);
        flight
    }

    /// Runs any flow to its end, and adds the sizes that it finds to `bindings`. The outputs that `kept`
    /// does not mark are on the host.
    pub fn run_stage(
        &self,
        (flow, run): (usize, u64),
        bindings: &mut Bindings,
        (inputs, kept): (Vec<AnyTensor>, &[bool]),
        backups: &mut Vec<Backup>,
    ) -> Result<Vec<AnyTensor>> {
        let mut cx = Context::new(run);
        cx.segments = &self.segments;
        let outputs = self.follow_bound(&self.flows[flow], bindings, inputs, kept, &mut cx);
        backups.append(&mut cx.variables.backups);
        let place = |(output, kept): (AnyTensor, &bool)| match kept {
            true => Ok(output),
            false => self.on_host(output, &mut cx).map(AnyTensor::Host),
        };
        outputs?.into_iter().zip(kept).map(place).collect()
    }

    /// Queues a copy of `value` into a variable of its type and shape. Gives the frame of its staging.
    ///
    /// # Safety
    ///
    /// Every other use of the variable is ordered against the copy, and the frame is not given back
    /// until that is over.
    pub unsafe fn queue_upload(
        &self,
        stream: &mut D::Stream,
        variable: usize,
        value: &Tensor,
        backups: &mut Vec<Backup>,
    ) -> Result<Lease<'_, D>> {
        let first = backups.len();
        backups.push(self.new_backup(variable)?);
        // SAFETY: the caller orders the variable, and holds the backup.
        unsafe { self.take_backups(stream, &mut backups[first..]) }?;
        let len = value.as_bytes().len() as u64;
        let mut lease = self.lease(&Needs::to_copy(len, 0))?;
        let staging = lease.parts().0.upload();
        let variable = &self.variables[variable];
        // SAFETY: the frame is idle and is this copy's alone, and the caller orders the variable.
        unsafe {
            staging.write(&[(0, value.as_bytes())])?;
            stream.copy(Slice::new(staging, 0, len)?, Slice::new(variable, 0, len)?)?;
        }
        Ok(lease)
    }

    /// Queues a copy of a variable to the host.
    ///
    /// # Safety
    ///
    /// Every write to the variable is ordered against the copy.
    pub unsafe fn queue_download(
        &self,
        stream: &mut D::Stream,
        variable: usize,
    ) -> Result<Download<'_, D>> {
        let like = &self.flows[0].signature.variables[variable].initial;
        let len = like.as_bytes().len() as u64;
        let mut lease = self.lease(&Needs::to_copy(0, len))?;
        let staging = lease.parts().0.download();
        let variable = &self.variables[variable];
        // SAFETY: the frame is this copy's alone, and the caller orders the variable.
        unsafe { stream.copy(Slice::new(variable, 0, len)?, Slice::new(staging, 0, len)?) }?;
        Ok(Download { lease, like })
    }
}
