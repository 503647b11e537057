//! One iteration under way: how its stages and transfers are queued, and how it is waited for.

use std::collections::VecDeque;

use streamloom_device_api::{Device, Event, Stream};
use streamloom_graph::{Bindings, Tensor};

use super::lanes::{Lane, Lanes, Point};
use super::layout::{Layout, Stage};
use super::turn::Transfer;
use crate::engine::{Backup, Download, Engine, InFlight, StageRun};
use crate::pool::Lease;
use crate::{AnyTensor, DeviceTensor, Error, Outputs, Result};

/// An error, and the stage in which it arose.
pub(super) struct Fault {
    pub stage: usize,
    pub error: Error,
}

/// Nothing that it holds is reused until it has been [finished](Self::finish).
pub(super) struct Iteration<'r, D: Device> {
    layout: &'r Layout,
    engines: &'r [Engine<D>],
    pub number: u64,
    /// The number by which listeners know it.
    pub run: u64,
    /// The stage to be queued next, and whether the hook before it has been called.
    pub next: usize,
    pub is_announced: bool,
    bindings: Bindings,
    /// The static stages that have not been waited for, in order.
    flights: Vec<QueuedStage<'r, D>>,
    uploads: Vec<Lease<'r, D>>,
    downloads: VecDeque<PendingDownload<'r, D>>,
    registers: Vec<Option<Value>>,
    /// Values that have been brought from another device.
    imports: Vec<DeviceTensor>,
}

struct QueuedStage<'r, D: Device> {
    stage: usize,
    flight: InFlight<'r, D>,
}

/// What a register holds.
#[derive(Clone)]
struct Value {
    tensor: AnyTensor,
    /// If the tensor is on a device, that device's engine.
    engine: usize,
}

struct PendingDownload<'r, D: Device> {
    stage: usize,
    download: Download<'r, D>,
    then: Box<dyn FnOnce(Tensor)>,
}

impl<'r, D: Device> Iteration<'r, D> {
    pub fn new(
        layout: &'r Layout,
        engines: &'r [Engine<D>],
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
            flights: Vec::new(),
            uploads: Vec::new(),
            downloads: VecDeque::new(),
            registers,
            imports: Vec::new(),
        })
    }

    /// The lane of its executor for a stage.
    pub fn lane(&self, stage: usize) -> Lane {
        (self.number % self.layout.depth as u64) as usize * self.layout.stages.len() + stage
    }

    /// Where the stages queued so far end, unless they are known to be over.
    pub fn frontier(&self) -> Option<Point> {
        self.flights.last().map(|queued| Point::Computed(self.lane(queued.stage)))
    }

    /// The stage of the first download that has not been handed over.
    pub fn awaited(&self) -> Option<usize> {
        self.downloads.front().map(|pending| pending.stage)
    }

    /// Queues the next stage, which is static, after the one before it and after `points`.
    pub fn queue(
        &mut self,
        lanes: &mut Lanes<D>,
        mut points: Vec<Point>,
        backups: &mut Vec<Backup>,
    ) -> Result<()> {
        let position = self.next;
        let stage = &self.layout.stages[self.next];
        let inputs = self.gather(lanes, &mut points)?;
        let waits = points.iter().map(|point| lanes.event(*point)).collect();
        let mut flight = self.engines[stage.engine].queue_stage(
            StageRun { flow: stage.flow, number: self.run, kept: &stage.kept },
            &self.bindings,
            &inputs,
            waits,
            backups,
        )?;
        flight.stream().record(lanes.event(Point::Computed(self.lane(position))))?;
        for (register, tensor) in stage.outputs.iter().zip(flight.kept()) {
            self.registers[*register] =
                tensor.clone().map(|it| Value { tensor: it.into(), engine: stage.engine });
        }
        self.flights.push(QueuedStage { stage: position, flight });
        Ok(())
    }

    /// Runs the next stage, whose shapes or paths depend on data, to its end.
    pub fn run_dynamic(
        &mut self,
        lanes: &mut Lanes<D>,
        mut points: Vec<Point>,
        backups: &mut Vec<Backup>,
    ) -> Result<(), Fault> {
        // The outputs of a stage that has failed must not decide a size or a loop.
        self.wait_for_stages()?;
        let position = self.next;
        let stage = &self.layout.stages[self.next];
        let mut run = || {
            let inputs = self.gather(lanes, &mut points)?;
            points.iter().try_for_each(|point| lanes.event(*point).synchronize())?;
            let outputs = self.engines[stage.engine].run_stage(
                StageRun { flow: stage.flow, number: self.run, kept: &stage.kept },
                &mut self.bindings,
                inputs,
                backups,
            )?;
            self.store(stage, outputs);
            Ok(())
        };
        run().map_err(|error| Fault { stage: position, error })
    }

    /// The next stage's inputs, on its own device or on the host. Adds the point after which they are there.
    fn gather(&mut self, lanes: &mut Lanes<D>, points: &mut Vec<Point>) -> Result<Vec<AnyTensor>> {
        let lane = self.lane(self.next);
        let stage = &self.layout.stages[self.next];
        let engine = &self.engines[stage.engine];
        let mut inputs = Vec::new();
        let mut copies = Vec::new();
        for register in &stage.inputs {
            match self.registers[*register].as_ref().expect("an earlier stage has set it") {
                Value { tensor: AnyTensor::Device(tensor), engine: owner }
                    if *owner != stage.engine =>
                {
                    let copy = engine.allocate(tensor.dtype, tensor.shape.clone())?;
                    copies.push((self.engines[*owner].slice(tensor)?, copy.clone()));
                    self.imports.push(copy.clone());
                    inputs.push(copy.into());
                }
                value => inputs.push(value.tensor.clone()),
            }
        }
        if copies.is_empty() {
            points.extend(self.frontier());
            return Ok(inputs);
        }
        let stream = lanes.begin(lane, self.frontier().as_slice())?;
        for (from, to) in &copies {
            // SAFETY: the stream has waited for the stages that wrote the sources, and nothing reads the
            // copies before the record below. This iteration holds both until the stream is idle.
            unsafe { stream.copy(*from, engine.slice(to)?) }?;
        }
        points.push(lanes.end(lane)?);
        Ok(inputs)
    }

    fn store(&mut self, stage: &Stage, outputs: Vec<AnyTensor>) {
        for (register, tensor) in stage.outputs.iter().zip(outputs) {
            self.registers[*register] = Some(Value { tensor, engine: stage.engine });
        }
    }

    /// Queues `transfers` on the communication stream of `stage`, after `points`.
    ///
    /// # Safety
    ///
    /// Every other use of their variables precedes one of `points`, or follows the point returned.
    pub unsafe fn transfer(
        &mut self,
        lanes: &mut Lanes<D>,
        stage: usize,
        transfers: Vec<Transfer>,
        points: &[Point],
        backups: &mut Vec<Backup>,
    ) -> Result<Point> {
        let engine = &self.engines[self.layout.stages[stage].engine];
        let stream = lanes.begin(self.lane(stage), points)?;
        for transfer in transfers {
            // SAFETY: the caller's promise, and the staging is held until the stream is idle.
            unsafe {
                match transfer {
                    Transfer::Up(variable, value) => {
                        self.uploads.push(engine.queue_upload(stream, variable, &value, backups)?)
                    }
                    Transfer::Down(variable, then) => {
                        let download = engine.queue_download(stream, variable)?;
                        self.downloads.push_back(PendingDownload { stage, download, then });
                    }
                }
            }
        }
        lanes.end(self.lane(stage))
    }

    /// Waits for the first download, and hands it over if `is_wanted`.
    pub fn receive(&mut self, lanes: &mut Lanes<D>, is_wanted: bool) -> Result<(), Fault> {
        if let Some(PendingDownload { stage, download, then }) = self.downloads.pop_front() {
            let settled = lanes.settle(self.lane(stage));
            // SAFETY: the stream on which it was queued is idle.
            let tensor = settled.and_then(|()| unsafe { download.take() });
            let tensor = tensor.map_err(|error| Fault { stage, error })?;
            if is_wanted {
                then(tensor);
            }
        }
        Ok(())
    }

    /// Waits for the static stages that have been queued, and gives the first fault among them.
    fn wait_for_stages(&mut self) -> Result<(), Fault> {
        self.wait_through(usize::MAX)
    }

    /// The same for those up to stage `last`.
    pub fn wait_through(&mut self, last: usize) -> Result<(), Fault> {
        let mut outcome = Ok(());
        let count = self.flights.partition_point(|queued| queued.stage <= last);
        // Last first, which leaves the pool to lend each stage the frame that it had before.
        for at in (0..count).rev() {
            let QueuedStage { stage, flight } = self.flights.remove(at);
            match flight.finish(None) {
                Ok(outputs) => self.store(&self.layout.stages[stage], outputs),
                Err(error) => outcome = Err(Fault { stage, error }),
            }
        }
        outcome
    }

    /// Waits for all that has been queued. Downloads are handed over if `is_wanted` and no stage has failed.
    pub fn finish(&mut self, lanes: &mut Lanes<D>, is_wanted: bool) -> Result<(), Fault> {
        let waited = self.wait_for_stages();
        let is_wanted = is_wanted && waited.is_ok();
        let mut settle = || {
            while self.awaited().is_some() {
                self.receive(lanes, is_wanted)?;
            }
            for stage in 0..self.layout.stages.len() {
                lanes.settle(self.lane(stage)).map_err(|error| Fault { stage, error })?;
            }
            self.uploads.drain(..).for_each(Lease::give_back);
            Ok(())
        };
        waited.and(settle())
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
