//! Starts one static segment: plans it, lends it a frame, and issues or replays it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use streamloom_device_api::{ByteRange, Device, Memory, Slice, Stream};
use streamloom_graph::Bindings;
use streamloom_plan::{Placement, Staging, TensorSlot};

use super::context::RunContext;
use super::lend::{Offer, RunTensors};
use super::{Engine, Segment};
use crate::frame::Needs;
use crate::in_flight::{InFlight, Output, Work};
use crate::observe::Observer;
use crate::plans::Runnable;
use crate::recording::{Arguments, Recording};
use crate::{AnyTensor, ErrorKind, Result};

/// A run of a segment that has all the memory it needs.
pub(super) struct SegmentRun<'s, D: Device> {
    /// First, so that after an error it waits for the streams before the rest is dropped.
    pub work: Work<D>,
    segment: &'s Segment<D>,
    runnable: Runnable<D>,
    pub tensors: RunTensors<D>,
    slots: Vec<D::Memory>,
    recording: Option<Recording<D>>,
}

impl<D: Device> SegmentRun<'_, D> {
    /// Queues the clearing of the status words, which a plan that repeats leaves to its owner.
    pub fn clear_status(&mut self) -> Result<()> {
        let Some(ByteRange { slot, offset, len }) = self.runnable.staging().lasting_status else {
            return Ok(());
        };
        let words = Slice::new(&self.slots[slot.index()], offset, len)?;
        // SAFETY: the words are the frame's, and its programs fork from this stream.
        Ok(unsafe { self.work.stream().fill_zero(words) }?)
    }

    /// Ends the queueing.
    pub fn into_flight(mut self) -> InFlight<D> {
        self.work.lease.frame().recordings.extend(self.recording);
        let staging = self.runnable.staging();
        let ports = self.segment.planner.signature().outputs.iter().zip(&staging.shapes);
        let outputs = ports.zip(&staging.outputs).zip(self.tensors.kept);
        let outputs = outputs.map(|(((port, shape), place), kept)| match kept {
            Some(tensor) => Output::Tensor(tensor.into()),
            None => Output::Staged { dtype: port.dtype, shape: shape.clone(), place: *place },
        });
        InFlight { outputs: outputs.collect(), work: Some(self.work) }
    }
}

impl<D: Device> Engine<D> {
    /// Queues a segment. The outputs that `kept` marks stay on the device.
    pub(super) fn start_segment<'e>(
        &'e self,
        segment: &Segment<D>,
        bindings: &Bindings,
        inputs: &[AnyTensor],
        kept: Vec<bool>,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<InFlight<D>> {
        let inputs_on_device =
            inputs.iter().map(|input| matches!(input, AnyTensor::Device(_))).collect();
        let placement = Placement { inputs_on_device, outputs_on_device: kept, repeats: false };
        let mut run = self.prepare_segment(segment, bindings, inputs, placement, cx)?;
        self.queue_segment(&mut run, inputs)?;
        Ok(run.into_flight())
    }

    /// Does all that comes before a segment's program: it has its plan, its memory and any recording, its
    /// inputs on the host are staged, and its stream waits for what `cx` must follow.
    pub(super) fn prepare_segment<'e, 's>(
        &'e self,
        segment: &'s Segment<D>,
        bindings: &Bindings,
        inputs: &[AnyTensor],
        placement: Placement,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<SegmentRun<'s, D>> {
        let repeats = placement.repeats;
        let key = segment.key(bindings, placement);
        if let Some(run) = &cx.trace {
            // A variant's segments are not among these.
            let position = self.segments.iter().position(|own| std::ptr::eq(own, segment));
            run.trace.lock().visit(position, &key);
        }
        // What an observer reports comes from the plan, so that must be the shape's own.
        let runnable = match self.is_observed(cx) {
            true => self.exact_plan(segment, &key)?,
            false => self.any_plan(segment, &key, !cx.appendable.is_empty())?,
        };
        let staging = runnable.staging();
        let downloads = staging.outputs.iter().zip(&*staging.kept).filter(|(_, kept)| !**kept);
        cx.oversight.reserve(downloads.map(|(place, _)| place.len).sum())?;

        let grows = |slot: &TensorSlot| slot.input.and(slot.output).is_some();
        let has_room = runnable.shape.is_some() || staging.tensors.iter().any(grows);
        let first_backup = cx.backups.len();
        let mut run = match self.reserve(segment, runnable, inputs, false, cx) {
            // Room to grow may be all that stands in the way.
            Err(error) if has_room && error.kind() == ErrorKind::OutOfMemory => {
                cx.backups.truncate(first_backup);
                self.reserve(segment, self.exact_plan(segment, &key)?, inputs, true, cx)
            }
            reserved => reserved,
        }?;
        cx.appendable.retain(|buffer| !run.tensors.appended.contains(buffer));
        if run.work.observer.is_none() {
            self.find_recording(&mut run, repeats)?;
        }
        self.stage_inputs(&mut run, inputs, cx)?;
        // SAFETY: the plan forks from this stream, and `cx` orders it against other users of the
        // variables. The run holds its backups until its frames are idle.
        unsafe { self.take_backups(&mut run.work, &mut cx.backups[first_backup..]) }?;
        Ok(run)
    }

    pub(super) fn is_observed(&self, cx: &RunContext<D>) -> bool {
        cx.trace.is_some() || !self.kernel_listeners.is_empty()
    }

    /// Gets all the memory that a run of a segment needs, and queues nothing.
    fn reserve<'e, 's>(
        &'e self,
        segment: &'s Segment<D>,
        runnable: Runnable<D>,
        inputs: &[AnyTensor],
        is_frugal: bool,
        cx: &mut RunContext<'e, '_, D>,
    ) -> Result<SegmentRun<'s, D>> {
        let plan = &runnable.compiled.plan;
        let signature = segment.planner.signature();
        let offer = Offer { inputs, appendable: &cx.appendable, is_frugal };
        let tensors = self.run_tensors(runnable.staging(), &signature.outputs, &offer)?;
        let observer = self.is_observed(cx).then(|| {
            Observer::new(&*self.heap.device, plan, cx.number, &self.kernel_listeners, &cx.trace)
        });
        let observer = observer.transpose()?;
        if !signature.variables.is_empty() {
            self.lock_variables(cx)?;
        }
        for variable in &segment.assigned {
            cx.backups.push(self.new_backup(*variable)?);
        }
        cx.oversight.check_wanted()?;

        // The lease comes last, since a tensor may have to wait for every frame to come back.
        let mut shared = segment.shared.clone();
        shared.extend(tensors.slots.iter().map(|memory| D::Memory::clone(memory)));
        let mut work = Work::on(self.lease(&Needs::of(plan.program(), shared.len()))?);
        let slots = work.lease.frame().slots(&shared);
        work.observer = observer;
        work.staging = Some(runnable.staging().clone());
        work.oversight = cx.oversight.clone();
        let read = inputs.iter().filter_map(AnyTensor::as_device);
        let written = tensors.kept.iter().flatten().chain(tensors.moves.iter().map(|(_, to)| to));
        work.tensors.extend(read.chain(written).cloned());
        Ok(SegmentRun { work, segment, runnable, tensors, slots, recording: None })
    }

    /// A run that `repeats` always gains by a recording.
    fn find_recording(&self, run: &mut SegmentRun<D>, repeats: bool) -> Result<()> {
        let SegmentRun { work, segment, runnable, tensors, slots, recording } = run;
        let recurs = runnable.compiled.runs.fetch_add(1, Relaxed) > 0 || repeats;
        let mut find = || {
            let arguments = Arguments::new(runnable, &tensors.slots);
            self.recording(segment, work.lease.frame(), runnable, arguments, slots, recurs)
        };
        *recording = match find()? {
            // Arguments that an old recording cannot take get a new one when they come twice.
            None if repeats => find()?,
            found => found,
        };
        Ok(())
    }

    /// Writes the inputs that are on the host, and begins the work.
    fn stage_inputs(
        &self,
        run: &mut SegmentRun<D>,
        inputs: &[AnyTensor],
        cx: &mut RunContext<D>,
    ) -> Result<()> {
        let SegmentRun { work, runnable, slots, .. } = run;
        let staging = runnable.staging();
        // An observer issues the plan's own program, so that each upload is one span of a trace.
        let pieced = runnable.compiled.pieced.as_ref().filter(|_| work.observer.is_none());
        let mut staged = vec![(staging.sizes.offset, runnable.sizes())];
        let mut shared = Vec::new();
        for (position, (place, input)) in staging.inputs.iter().zip(inputs).enumerate() {
            if let AnyTensor::Host(tensor) = input
                && place.len > 0
                && !pieced.is_some_and(|it| it.uploads(position))
            {
                let parts = if place.slot == Staging::UPLOAD { &mut staged } else { &mut shared };
                parts.push((place.offset, tensor.as_bytes()));
            }
        }
        staged.retain(|(_, bytes)| !bytes.is_empty());
        let frame = work.lease.frame();
        if let Some(pieced) = pieced {
            // SAFETY: the frame is idle, fitted, and this run's alone.
            unsafe { pieced.upload(inputs, &mut frame.resources(runnable, slots)) }?;
        }
        // SAFETY: the frame is this run's alone. Only pieces are in flight, which read other bytes, and
        // which there are only on a device that allows this.
        unsafe { frame.upload().write(&staged) }?;
        if !shared.is_empty() {
            // SAFETY: the frame is this run's alone, and a plan that shares memory has no pieces.
            unsafe { frame.own(Staging::EXCHANGE).write(&shared) }?;
        }
        if let Some(flag) = &cx.oversight.abandoned {
            for stream in &mut frame.streams {
                // SAFETY: the flag is never cleared, and all the plan's streams get it. Once it is set
                // the run fails, so no later kernel reads its results.
                unsafe { stream.skip_kernels_when(Some(flag.clone())) };
            }
        }
        cx.begin(work)
    }

    /// Queues a prepared segment's program. Tensors on the device that have no slots of their own are
    /// copied in before it, and out after it.
    pub(super) fn queue_segment(
        &self,
        run: &mut SegmentRun<D>,
        inputs: &[AnyTensor],
    ) -> Result<()> {
        let started = Instant::now();
        let SegmentRun { work, runnable, tensors, slots, recording, .. } = run;
        let staging = runnable.staging();
        let placed =
            |place: &ByteRange| Slice::new(&slots[place.slot.index()], place.offset, place.len);
        let is_copied = |place: &ByteRange| place.len > 0 && !staging.is_lent(*place);
        let mut before = Vec::new();
        let mut after = Vec::new();
        for (from, to) in tensors.moves.iter().filter(|(from, _)| from.bytes() > 0) {
            before.push((self.slice(from)?, self.slice(to)?));
        }
        for (place, input) in staging.inputs.iter().zip(inputs).filter(|it| is_copied(it.0)) {
            if let AnyTensor::Device(tensor) = input {
                before.push((self.slice(tensor)?, placed(place)?));
            }
        }
        for (place, output) in
            staging.outputs.iter().zip(&tensors.kept).filter(|it| is_copied(it.0))
        {
            if let Some(tensor) = output {
                after.push((placed(place)?, self.slice(tensor)?));
            }
        }

        let frame = work.lease.frame();
        // SAFETY:
        // - The program has passed the verifier, or lies within one that has, and resizing checked each
        //   kernel against its buffers.
        // - It forks from stream 0 and joins it, so the copies on that stream are ordered against all of it.
        // - The frame, the tensors being made and the room after one that is appended to are this run's alone.
        // - Weights and input tensors are only read, and the stream has waited for what writes those, and
        //   for other users of the variables.
        unsafe {
            before.into_iter().try_for_each(|(from, to)| frame.streams[0].copy(from, to))?;
            match (&recording, &mut work.observer) {
                (Some(recording), _) => frame.streams[0].replay(&recording.replay),
                (None, Some(observer)) => observer.issue(&mut frame.resources(runnable, slots)),
                (None, None) => self
                    .heap
                    .device
                    .issue(runnable.program(), &mut frame.resources(runnable, slots)),
            }?;
            after.into_iter().try_for_each(|(from, to)| frame.streams[0].copy(from, to))?;
        }
        frame.streams[0].flush()?;
        self.counters.submit_ns.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        (if recording.is_some() { &self.counters.replayed } else { &self.counters.issued })
            .fetch_add(1, Relaxed);
        Ok(())
    }
}
