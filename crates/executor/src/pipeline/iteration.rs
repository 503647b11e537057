//! One iteration under way: how its stages and transfers are submitted, and how it is waited for.

use std::collections::VecDeque;
use std::sync::Arc;

use streamloom_graph::{Bindings, Tensor};

use super::layout::{Layout, Stage};
use super::turn::Transfer;
use crate::engine::{AnyEngine, Backup, Job, Run};
use crate::flight::AnyFlight;
use crate::{AnyTensor, Error, Outputs, Pending, Result};

/// Something that later work can follow on the device.
pub(super) type Point = Arc<dyn AnyFlight>;

/// An error, and the stage in which it arose.
pub(super) struct Fault {
    pub stage: usize,
    pub error: Error,
}

/// Dropping it waits for all that it has submitted.
pub(super) struct Iteration<'r> {
    layout: &'r Layout,
    engines: &'r [Box<dyn AnyEngine>],
    pub number: u64,
    /// The number by which listeners know it.
    pub run: u64,
    /// The stage to be queued next, and whether the hook before it has been called.
    pub next: usize,
    pub is_announced: bool,
    bindings: Bindings,
    /// The static stages that have not been waited for, in order.
    stages: Vec<(usize, Pending)>,
    /// Copies into variables and between devices, each with its stage.
    uploads: Vec<(usize, Pending)>,
    downloads: VecDeque<Download>,
    registers: Vec<Option<Value>>,
}

/// What a register holds.
#[derive(Clone)]
struct Value {
    tensor: AnyTensor,
    /// If the tensor is on a device, that device's engine.
    engine: usize,
}

struct Download {
    stage: usize,
    pending: Pending,
    then: Box<dyn FnOnce(Tensor)>,
}

impl<'r> Iteration<'r> {
    pub fn new(
        layout: &'r Layout,
        engines: &'r [Box<dyn AnyEngine>],
        number: u64,
        run: u64,
        inputs: Vec<Tensor>,
    ) -> Result<Self> {
        let bindings = layout.bind(&inputs)?;
        let mut registers: Vec<_> =
            inputs.into_iter().map(|it| Some(Value { tensor: it.into(), engine: 0 })).collect();
        registers.resize(layout.registers, None);
        Ok(Self {
            layout,
            engines,
            number,
            run,
            next: 0,
            is_announced: false,
            bindings,
            stages: Vec::new(),
            uploads: Vec::new(),
            downloads: VecDeque::new(),
            registers,
        })
    }

    /// Where the stages queued so far end, unless they are known to be over.
    pub fn frontier(&self) -> Option<Point> {
        self.stages.last().map(|(_, pending)| pending.flight.clone())
    }

    /// The stage and the end of the first download that has not been handed over.
    pub fn awaited(&self) -> Option<(usize, Point)> {
        self.downloads.front().map(|it| (it.stage, it.pending.flight.clone()))
    }

    /// Queues the next stage, which is static, after the one before it and after `points`. Gives its end.
    pub fn queue(&mut self, points: Vec<Point>, backups: &mut Vec<Backup>) -> Result<Point> {
        let stage = &self.layout.stages[self.next];
        let pending = self.submit_stage(points, backups)?;
        for (register, tensor) in stage.outputs.iter().zip(&pending.kept) {
            self.registers[*register] =
                tensor.clone().map(|it| Value { tensor: it.into(), engine: stage.engine });
        }
        let end = pending.flight.clone();
        self.stages.push((self.next, pending));
        Ok(end)
    }

    /// Runs the next stage, whose shapes or paths depend on data, to its end.
    pub fn run_dynamic(
        &mut self,
        points: Vec<Point>,
        backups: &mut Vec<Backup>,
    ) -> Result<(), Fault> {
        // The outputs of a stage that has failed must not decide a size or a loop.
        self.wait_through(usize::MAX)?;
        let stage = self.next;
        let outputs = self.submit_stage(points, backups).and_then(Pending::results);
        self.store(&self.layout.stages[stage], outputs.map_err(|error| Fault { stage, error })?);
        Ok(())
    }

    /// Submits the next stage, and before it the copies of any inputs that are on another device.
    fn submit_stage(
        &mut self,
        mut after: Vec<Point>,
        backups: &mut Vec<Backup>,
    ) -> Result<Pending> {
        let stage = &self.layout.stages[self.next];
        let engine = &*self.engines[stage.engine];
        let mut inputs = Vec::new();
        for register in &stage.inputs {
            let Value { mut tensor, engine: owner } =
                self.registers[*register].clone().expect("an earlier stage has set it");
            if tensor.as_device().is_some() && owner != stage.engine {
                let written = Vec::from_iter(self.frontier());
                let copy = Pending::of(engine, Job::Upload(tensor), written, None)?;
                tensor = copy.kept[0].clone().expect("an upload stays on the device").into();
                after.push(copy.flight.clone());
                self.uploads.push((self.next, copy));
            }
            // A part of a graph takes its inputs by position.
            inputs.push(("", tensor));
        }
        after.extend(self.frontier());
        let run = Run {
            number: self.run,
            inputs,
            part: Some((stage.flow, &mut self.bindings)),
            kept: stage.kept.clone(),
            ..Run::default()
        };
        Pending::of(engine, Job::Run(run), after, Some(backups))
    }

    fn store(&mut self, stage: &Stage, outputs: Vec<AnyTensor>) {
        for (register, tensor) in stage.outputs.iter().zip(outputs) {
            self.registers[*register] = Some(Value { tensor, engine: stage.engine });
        }
    }

    /// Submits a transfer of one of the variables of `stage`, after `points`, and gives its end. Every other
    /// use of the variable must precede one of those, or follow that.
    pub fn transfer(
        &mut self,
        stage: usize,
        transfer: Transfer,
        points: Vec<Point>,
        backups: &mut Vec<Backup>,
    ) -> Result<Point> {
        let engine = &*self.engines[self.layout.stages[stage].engine];
        let (job, then) = match transfer {
            Transfer::Up(variable, value) => (Job::SetVariable(variable, value), None),
            Transfer::Down(variable, then) => (Job::GetVariable(variable), Some(then)),
        };
        let pending = Pending::of(engine, job, points, Some(backups))?;
        let end = pending.flight.clone();
        match then {
            Some(then) => self.downloads.push_back(Download { stage, pending, then }),
            None => self.uploads.push((stage, pending)),
        }
        Ok(end)
    }

    /// Waits for the first download, and hands it over if `is_wanted`.
    pub fn receive(&mut self, is_wanted: bool) -> Result<(), Fault> {
        if let Some(Download { stage, pending, then }) = self.downloads.pop_front() {
            let mut outputs = pending.results().map_err(|error| Fault { stage, error })?;
            if is_wanted {
                then(outputs.remove(0).into_host());
            }
        }
        Ok(())
    }

    /// Waits for the static stages up to `last` that have been queued, and gives the first fault among them.
    pub fn wait_through(&mut self, last: usize) -> Result<(), Fault> {
        let mut outcome = Ok(());
        let count = self.stages.partition_point(|(stage, _)| *stage <= last);
        // Last first, which leaves the pool to lend each stage the frame that it had before.
        for at in (0..count).rev() {
            let (stage, pending) = self.stages.remove(at);
            match pending.results() {
                Ok(outputs) => self.store(&self.layout.stages[stage], outputs),
                Err(error) => outcome = Err(Fault { stage, error }),
            }
        }
        outcome
    }

    /// Waits for all that has been queued. Downloads are handed over if `is_wanted` and nothing has failed.
    pub fn finish(&mut self, is_wanted: bool) -> Result<(), Fault> {
        let mut outcome = self.wait_through(usize::MAX);
        while !self.downloads.is_empty() {
            let received = self.receive(is_wanted && outcome.is_ok());
            outcome = outcome.and(received);
        }
        for (stage, pending) in self.uploads.drain(..) {
            outcome =
                outcome.and(pending.results().map(drop).map_err(|error| Fault { stage, error }));
        }
        outcome
    }

    /// The outputs, once every stage is finished.
    pub fn into_outputs(mut self) -> Outputs {
        let ports = self.layout.signature.outputs.iter().zip(&self.layout.outputs);
        Outputs::new(ports.map(|(port, register)| {
            (
                port.name.clone(),
                self.registers[*register].take().expect("its stage has set it").tensor,
            )
        }))
    }
}

impl Drop for Iteration<'_> {
    fn drop(&mut self) {
        // Anything is left only after a panic, when nobody is there to hear of a fault.
        _ = self.finish(false);
    }
}
