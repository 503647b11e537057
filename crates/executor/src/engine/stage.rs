//! What a pipeline asks of an engine. The pipeline itself orders every use of the variables.
//!
//! A call that may change a variable adds to `backups`, even if it fails. The pipeline holds those until
//! the work is over.

use streamloom_device_api::{Device, Memory, Slice, Stream};
use streamloom_graph::flow::Action;
use streamloom_graph::{Bindings, Tensor};

use super::context::RunContext;
use super::{Backup, Engine, InFlight};
use crate::frame::Needs;
use crate::pool::Lease;
use crate::{AnyTensor, Error, Result};

/// One stage of one iteration.
#[derive(Clone, Copy)]
pub(crate) struct StageRun<'a> {
    /// The stage's position among the engine's flows.
    pub flow: usize,
    /// The number by which listeners know the iteration.
    pub number: u64,
    /// For each output, whether it stays on the device.
    pub kept: &'a [bool],
}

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
        let staging = self.lease.frame().download();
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
        run: StageRun,
        bindings: &Bindings,
        inputs: &[AnyTensor],
        waits: Vec<&D::Event>,
        backups: &mut Vec<Backup>,
    ) -> Result<InFlight<'_, D>> {
        let [(Action::Run { segment, .. }, _)] = self.flows[run.flow].actions[..] else {
            unreachable!("a static flow is one segment")
        };
        let mut cx = RunContext { waits, ..RunContext::new(run.number) };
        let flight = self.start_segment(
            &self.segments[segment],
            bindings,
            inputs,
            run.kept.to_vec(),
            &mut cx,
        );
        backups.append(&mut cx.variables.backups);
        flight
    }

    /// Runs any flow to its end, and adds the sizes that it finds to `bindings`. The outputs that are
    /// not kept are on the host.
    pub fn run_stage(
        &self,
        run: StageRun,
        bindings: &mut Bindings,
        inputs: Vec<AnyTensor>,
        backups: &mut Vec<Backup>,
    ) -> Result<Vec<AnyTensor>> {
        let mut cx = RunContext::new(run.number);
        cx.segments = &self.segments;
        let outputs =
            self.run_bound_flow(&self.flows[run.flow], bindings, inputs, run.kept, &mut cx);
        backups.append(&mut cx.variables.backups);
        let place = |(output, kept): (AnyTensor, &bool)| match kept {
            true => Ok(output),
            false => self.on_host(output, &mut cx).map(AnyTensor::Host),
        };
        outputs?.into_iter().zip(run.kept).map(place).collect()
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
        let staging = lease.frame().upload();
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
        let staging = lease.frame().download();
        let variable = &self.variables[variable];
        // SAFETY: the frame is this copy's alone, and the caller orders the variable.
        unsafe { stream.copy(Slice::new(variable, 0, len)?, Slice::new(staging, 0, len)?) }?;
        Ok(Download { lease, like })
    }
}
