//! Runs one static segment: plans it, lends it a frame, and issues or replays it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use streamloom_device_api::{ByteRange, Device, Memory, Slice, Stream, Timer};
use streamloom_graph::{Bindings, Tensor};
use streamloom_plan::{Placement, Staging, TensorSlot};

use super::context::{RunContext, RunTrace};
use super::lend::{Offer, RunTensors};
use super::{Engine, Segment};
use crate::frame::Needs;
use crate::observe::Observer;
use crate::oversight::Oversight;
use crate::plans::Runnable;
use crate::pool::Lease;
use crate::recording::Arguments;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Result};

/// A segment that has been queued, and not waited for.
pub(crate) struct InFlight<'e, D: Device> {
    /// First, so that after an error it waits for the streams before the rest is dropped.
    lease: Lease<'e, D>,
    observer: Observer<'e, D>,
    segment: &'e Segment<D>,
    runnable: Runnable<D>,
    tensors: RunTensors<D>,
    started: Instant,
    oversight: Oversight,
}

impl<D: Device> InFlight<'_, D> {
    /// The stream on which it ends.
    pub fn stream(&mut self) -> &mut D::Stream {
        &mut self.lease.frame().streams[0]
    }

    /// For each output that stays on the device, the tensor that will receive it.
    pub fn kept(&self) -> &[Option<DeviceTensor>] {
        &self.tensors.kept
    }

    /// Waits for it, gives its frame back, and adds its kernels to `trace` if they were timed.
    pub fn finish(mut self, trace: Option<&mut RunTrace>) -> Result<Vec<AnyTensor>> {
        let frame = self.lease.frame();
        // Stream 0 ends after all the others, but a timer wants each one synchronised.
        let waited = if self.observer.is_watching() { frame.streams.len() } else { 1 };
        frame.streams[..waited].iter_mut().try_for_each(Stream::synchronize)?;
        if self.oversight.abandoned.is_some() {
            // SAFETY: without a flag, nothing is skipped.
            frame.streams.iter_mut().for_each(|stream| unsafe { stream.skip_kernels_when(None) });
        }
        if let Err(abandoned) = self.oversight.check_wanted() {
            self.lease.give_back();
            return Err(abandoned);
        }

        let read = |offset, bytes: &mut [u8]| match bytes.is_empty() {
            true => Ok(()),
            // SAFETY: the run is over, and the frame is still its alone.
            false => unsafe { frame.download().read(&mut [(offset, bytes)]) }.map_err(Error::from),
        };
        let plan = &self.runnable.compiled.plan;
        let ports = &self.segment.planner.signature().outputs;
        let staging = self.runnable.staging();
        let mut status = vec![0; staging.status.len as usize];
        read(staging.status.offset, &mut status)?;
        let outputs = ports.iter().zip(&staging.shapes).zip(&staging.outputs);
        let results =
            outputs.zip(&self.tensors.kept).map(|(((port, shape), place), kept)| match kept {
                Some(tensor) => Ok(tensor.clone().into()),
                None => {
                    Tensor::filled_by(port.dtype, &shape[..], |bytes| read(place.offset, bytes))
                        .map(AnyTensor::Host)
                }
            });
        let results = results.collect::<Result<_>>()?;
        self.lease.give_back();
        staging.check(&status)?;
        if let (Some(RunTrace { origin, trace }), Some(timer)) = (trace, &self.observer.timer) {
            trace.add(plan, self.started - *origin, &timer.read()?[1..]);
        }
        Ok(results)
    }
}

impl<D: Device> Engine<D> {
    /// Runs a segment to its end. The outputs that `kept` marks stay on the device.
    pub(super) fn run_segment<'e>(
        &'e self,
        segment: &'e Segment<D>,
        bindings: &Bindings,
        inputs: &[AnyTensor],
        kept: Vec<bool>,
        cx: &mut RunContext<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let flight = self.start_segment(segment, bindings, inputs, kept, cx)?;
        flight.finish(cx.trace.as_mut())
    }

    /// Queues a segment. The caller holds the inputs until it is finished.
    pub(super) fn start_segment<'e: 'c, 'c>(
        &'e self,
        segment: &'e Segment<D>,
        bindings: &Bindings,
        inputs: &[AnyTensor],
        kept: Vec<bool>,
        cx: &mut RunContext<'c, D>,
    ) -> Result<InFlight<'e, D>> {
        let inputs_on_device =
            inputs.iter().map(|input| matches!(input, AnyTensor::Device(_))).collect();
        let key = segment.key(bindings, Placement { inputs_on_device, outputs_on_device: kept });
        // What an observer reports comes from the plan, so that must be the shape's own.
        let runnable = match cx.trace.is_some() || !self.kernel_listeners.is_empty() {
            true => self.exact_plan(segment, &key)?,
            false => self.any_plan(segment, &key, !cx.appendable.is_empty())?,
        };
        let staging = runnable.staging();
        let downloads = staging.outputs.iter().filter(|place| place.slot == Staging::DOWNLOAD);
        cx.oversight.reserve(downloads.map(|place| place.len).sum())?;

        let grows = |slot: &TensorSlot| slot.input.and(slot.output).is_some();
        let has_room = runnable.shape.is_some() || staging.tensors.iter().any(grows);
        let first_backup = cx.variables.backups.len();
        let mut flight = match self.reserve(segment, runnable, inputs, false, cx) {
            // Room to grow may be all that stands in the way.
            Err(error) if has_room && error.kind() == ErrorKind::OutOfMemory => {
                cx.variables.backups.truncate(first_backup);
                self.reserve(segment, self.exact_plan(segment, &key)?, inputs, true, cx)
            }
            reserved => reserved,
        }?;
        cx.appendable.retain(|buffer| !flight.tensors.appended.contains(buffer));
        self.queue(&mut flight, inputs, first_backup, cx)?;
        Ok(flight)
    }

    /// Gets all the memory that a run of a segment needs, and queues nothing.
    fn reserve<'e: 'c, 'c>(
        &'e self,
        segment: &'e Segment<D>,
        runnable: Runnable<D>,
        inputs: &[AnyTensor],
        is_frugal: bool,
        cx: &mut RunContext<'c, D>,
    ) -> Result<InFlight<'e, D>> {
        let plan = &runnable.compiled.plan;
        let signature = segment.planner.signature();
        let offer = Offer { inputs, appendable: &cx.appendable, is_frugal };
        let tensors = self.run_tensors(runnable.staging(), &signature.outputs, &offer)?;
        let timer = cx
            .trace
            .is_some()
            .then(|| self.heap.device.create_timer(1 + 2 * plan.labels().count()))
            .transpose()?;
        if self.is_shared && !signature.variables.is_empty() {
            self.lock_variables(&mut cx.variables)?;
        }
        for variable in &segment.assigned {
            cx.variables.backups.push(self.new_backup(*variable)?);
        }
        cx.oversight.check_wanted()?;

        // The lease comes last, since a tensor may have to wait for every frame to come back.
        let shared_slots = segment.shared.len() + tensors.slots.len();
        Ok(InFlight {
            lease: self.lease(&Needs::of(plan.program(), shared_slots))?,
            observer: Observer::new(cx.number, &self.kernel_listeners, timer),
            segment,
            runnable,
            tensors,
            started: Instant::now(),
            oversight: cx.oversight.clone(),
        })
    }

    /// Queues a run whose memory is reserved. Its backups begin at `first_backup` among those of `cx`.
    fn queue(
        &self,
        flight: &mut InFlight<D>,
        inputs: &[AnyTensor],
        first_backup: usize,
        cx: &mut RunContext<D>,
    ) -> Result<()> {
        let InFlight { lease, observer, segment, runnable, tensors, started, .. } = flight;
        let frame = lease.frame();
        let compiled = &runnable.compiled;
        let mut shared = segment.shared.clone();
        shared.extend(tensors.slots.iter().map(|memory| D::Memory::clone(memory)));
        let slots = frame.slots(&shared);
        let staging = runnable.staging();
        // An observer issues the plan's own program, so that each upload is one span of a trace.
        let pieced = compiled.pieced.as_ref().filter(|_| !observer.is_watching());
        let recurs = compiled.runs.fetch_add(1, Relaxed) > 0;
        let recording = if observer.is_watching() {
            None
        } else {
            let arguments = Arguments::new(runnable, &tensors.slots);
            self.recording(segment, frame, runnable, arguments, &slots, recurs)?
        };

        let placed =
            |place: &ByteRange| Slice::new(&slots[place.slot.index()], place.offset, place.len);
        // Tensors on the device that have no slots of their own are copied in before the program, and
        // out after it.
        let is_copied = |place: &ByteRange| place.len > 0 && !staging.is_lent(*place);
        let mut staged = Vec::new();
        let mut before = Vec::new();
        let mut after = Vec::new();
        for (from, to) in tensors.moves.iter().filter(|(from, _)| from.bytes() > 0) {
            before.push((self.slice(from)?, self.slice(to)?));
        }
        let places = staging.inputs.iter().zip(inputs).enumerate();
        for (position, (place, input)) in places.filter(|(_, (place, _))| is_copied(place)) {
            match input {
                AnyTensor::Host(_) if pieced.is_some_and(|it| it.uploads(position)) => {}
                AnyTensor::Host(tensor) => staged.push((place.offset, tensor.as_bytes())),
                AnyTensor::Device(tensor) => before.push((self.slice(tensor)?, placed(place)?)),
            }
        }
        for (place, output) in
            staging.outputs.iter().zip(&tensors.kept).filter(|(place, _)| is_copied(place))
        {
            if let Some(tensor) = output {
                after.push((placed(place)?, self.slice(tensor)?));
            }
        }
        if let Some(pieced) = pieced {
            // SAFETY: the frame is idle, fitted, and this run's alone.
            unsafe { pieced.upload(inputs, &mut frame.resources(runnable, &slots)) }?;
        }
        // SAFETY: the frame is this run's alone. Only pieces are in flight, which read other bytes, and
        // which there are only on a device that allows this.
        unsafe { frame.upload().write(&staged) }?;

        *started = Instant::now();
        if let Some(flag) = &cx.oversight.abandoned {
            for stream in &mut frame.streams {
                // SAFETY: the flag is never cleared, and all the plan's streams get it. Once it is set
                // the run fails, so no later kernel reads its results.
                unsafe { stream.skip_kernels_when(Some(flag.clone())) };
            }
        }
        cx.begin(&mut frame.streams[0])?;
        let backups = &mut cx.variables.backups[first_backup..];
        // SAFETY: the plan forks from this stream, and `cx` orders it against other users of the
        // variables. The run holds its backups until its frames are idle.
        unsafe { self.take_backups(&mut frame.streams[0], backups) }?;
        // SAFETY:
        // - The program has passed the verifier, or lies within one that has, and resizing checked each
        //   kernel against its buffers.
        // - It forks from stream 0 and joins it, so the copies on that stream are ordered against all of it.
        // - The frame, the tensors being made and the room after one that is appended to are this run's alone.
        // - Weights and input tensors are only read, and `cx` orders it against other users of the variables.
        unsafe {
            before.into_iter().try_for_each(|(from, to)| frame.streams[0].copy(from, to))?;
            match &recording {
                Some(recording) => frame.streams[0].replay(&recording.replay),
                None if observer.is_watching() => {
                    observer.issue(&compiled.plan, &mut frame.resources(runnable, &slots))
                }
                None => self
                    .heap
                    .device
                    .issue(runnable.program(), &mut frame.resources(runnable, &slots)),
            }?;
            after.into_iter().try_for_each(|(from, to)| frame.streams[0].copy(from, to))?;
        }
        frame.streams[0].flush()?;
        self.counters.submit_ns.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        (if recording.is_some() { &self.counters.replayed } else { &self.counters.issued })
            .fetch_add(1, Relaxed);
        frame.recordings.extend(recording);
        Ok(())
    }
}
