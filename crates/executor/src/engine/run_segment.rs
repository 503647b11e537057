//! Runs one static segment: plans it, lends it a frame, and issues or replays it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use streamloom_device_api::{self as device, ByteRange, Device, Memory, Slice, Stream, Timer};
use streamloom_graph::{Bindings, Tensor};
use streamloom_plan::{Placement, Staging};

use super::context::{RunContext, RunTrace};
use super::{Engine, Segment};
use crate::frame::{Frame, Needs};
use crate::observe::Observer;
use crate::oversight::Oversight;
use crate::plans::{CompiledPlan, PlanKey};
use crate::pool::Lease;
use crate::uploads::PiecedProgram;
use crate::{AnyTensor, DeviceTensor, Error, Result};

/// A plan with what one run of it works on.
struct SegmentRun<'a, D: Device> {
    compiled: &'a Arc<CompiledPlan<D>>,
    shared: &'a [D::Memory],
    inputs: &'a [AnyTensor],
    /// For each output that stays on the device, the tensor that receives it.
    kept: &'a [Option<DeviceTensor>],
    /// Where its backups begin among those of the run.
    first_backup: usize,
}

/// A segment that has been queued, and not waited for.
pub(crate) struct InFlight<'e, D: Device> {
    /// First, so that after an error it waits for the streams before the rest is dropped.
    lease: Lease<'e, D>,
    observer: Observer<'e, D>,
    segment: &'e Segment<D>,
    compiled: Arc<CompiledPlan<D>>,
    kept: Vec<Option<DeviceTensor>>,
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
        &self.kept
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
        let plan = &self.compiled.plan;
        let ports = &self.segment.planner.signature().outputs;
        let staging = plan.staging();
        let mut status = vec![0; staging.status.len as usize];
        read(staging.status.offset, &mut status)?;
        let outputs = ports.iter().zip(&staging.shapes).zip(&staging.outputs);
        let results = outputs.zip(&self.kept).map(|(((port, shape), place), kept)| match kept {
            Some(tensor) => Ok(tensor.clone().into()),
            None => Tensor::filled_by(port.dtype, &shape[..], |bytes| read(place.offset, bytes))
                .map(AnyTensor::Host),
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
    /// The plan of a segment for these sizes, which is made and compiled the first time.
    pub(super) fn compiled_plan(
        &self,
        segment: &Segment<D>,
        bindings: &Bindings,
        placement: Placement,
    ) -> Result<Arc<CompiledPlan<D>>> {
        let key = PlanKey { bindings: bindings.only(&segment.symbols), placement };
        segment.plans.get(&key, || {
            let mut options = self.options.clone();
            options.placement = key.placement.clone();
            let backups = self.backup_bytes(&segment.assigned);
            options.frame_budget = options.frame_budget.map(|it| it.saturating_sub(backups));
            if let Some(cache) = &self.winners {
                options.winners = self.winners(cache, &segment.planner, &key.bindings)?.into();
            }
            let plan = Arc::new(segment.planner.plan(&key.bindings, &options)?);
            let kernels = self.kernels.compile_all(&self.heap.device, &plan.program().kernels)?;
            let pieced = PiecedProgram::of(&plan, &self.info.limits)?;
            self.counters.plans.fetch_add(1, Relaxed);
            Ok(CompiledPlan {
                plan,
                kernels,
                pieced,
                runs: AtomicU64::new(0),
                unrecordable: AtomicBool::new(false),
            })
        })
    }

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
        let compiled = self.compiled_plan(
            segment,
            bindings,
            Placement { inputs_on_device, outputs_on_device: kept },
        )?;
        let plan = &compiled.plan;
        let signature = segment.planner.signature();
        let staging = plan.staging();
        let downloads = staging.outputs.iter().filter(|place| place.slot == Staging::DOWNLOAD);
        cx.oversight.reserve(downloads.map(|place| place.len).sum())?;
        let outputs = signature.outputs.iter().zip(&staging.shapes).zip(&staging.outputs);
        let kept = outputs.map(|((port, shape), place)| {
            (place.slot != Staging::DOWNLOAD)
                .then(|| self.allocate(port.dtype, shape.clone()))
                .transpose()
        });
        let kept = kept.collect::<Result<Vec<_>>>()?;
        let timer = cx
            .trace
            .is_some()
            .then(|| self.heap.device.create_timer(1 + 2 * plan.labels().count()))
            .transpose()?;
        if self.is_shared && !signature.variables.is_empty() {
            self.lock_variables(&mut cx.variables)?;
        }
        let first_backup = cx.variables.backups.len();
        for variable in &segment.assigned {
            cx.variables.backups.push(self.new_backup(*variable)?);
        }
        cx.oversight.check_wanted()?;

        // The lease comes last, so that after an error it waits for the streams before the rest is dropped.
        let mut observer = Observer::new(cx.number, &self.kernel_listeners, timer);
        let mut lease = self.lease(&Needs::of(plan.program(), segment.shared.len()))?;
        let frame = lease.frame();
        let started = self.queue(
            frame,
            &SegmentRun {
                compiled: &compiled,
                shared: &segment.shared,
                inputs,
                kept: &kept,
                first_backup,
            },
            &mut observer,
            cx,
        )?;
        Ok(InFlight {
            lease,
            observer,
            segment,
            compiled,
            kept,
            started,
            oversight: cx.oversight.clone(),
        })
    }

    /// Queues a segment's run in a frame that has been fitted to it. Returns when it began to.
    fn queue(
        &self,
        frame: &mut Frame<D>,
        run: &SegmentRun<D>,
        observer: &mut Observer<D>,
        cx: &mut RunContext<D>,
    ) -> Result<Instant> {
        let compiled = run.compiled;
        let slots = frame.slots(run.shared);
        let staging = compiled.plan.staging();
        // An observer issues the plan's own program, so that each upload is one span of a trace.
        let pieced = compiled.pieced.as_ref().filter(|_| !observer.is_watching());
        let recurs = compiled.runs.fetch_add(1, Relaxed) > 0;
        let recording = if observer.is_watching() {
            None
        } else {
            self.recording(frame, compiled, &slots, recurs)?
        };

        let placed =
            |place: &ByteRange| Slice::new(&slots[place.slot.index()], place.offset, place.len);
        // The program knows only the frame's slots, so that a recording holds no address of the caller's.
        // Tensors on the device are copied in before it, and out after it.
        let mut staged = Vec::new();
        let mut before = Vec::new();
        let mut after = Vec::new();
        let inputs = staging.inputs.iter().zip(run.inputs).enumerate();
        for (position, (place, input)) in inputs.filter(|(_, (place, _))| place.len > 0) {
            match input {
                AnyTensor::Host(_) if pieced.is_some_and(|it| it.uploads(position)) => {}
                AnyTensor::Host(tensor) => staged.push((place.offset, tensor.as_bytes())),
                AnyTensor::Device(tensor) => before.push((self.slice(tensor)?, placed(place)?)),
            }
        }
        for (place, output) in
            staging.outputs.iter().zip(run.kept).filter(|(place, _)| place.len > 0)
        {
            if let Some(tensor) = output {
                after.push((placed(place)?, self.slice(tensor)?));
            }
        }
        if let Some(pieced) = pieced {
            // SAFETY: the frame is idle, fitted, and this run's alone.
            unsafe { pieced.upload(run.inputs, &mut frame.resources(compiled, &slots)) }?;
        }
        // SAFETY: the frame is this run's alone. Only pieces are in flight, which read other bytes, and
        // which there are only on a device that allows this.
        unsafe { frame.upload().write(&staged) }?;

        let started = Instant::now();
        if let Some(flag) = &cx.oversight.abandoned {
            for stream in &mut frame.streams {
                // SAFETY: the flag is never cleared, and all the plan's streams get it. Once it is set
                // the run fails, so no later kernel reads its results.
                unsafe { stream.skip_kernels_when(Some(flag.clone())) };
            }
        }
        cx.begin(&mut frame.streams[0])?;
        let backups = &mut cx.variables.backups[run.first_backup..];
        // SAFETY: the plan forks from this stream, and `cx` orders it against other users of the
        // variables. The run holds its backups until its frames are idle.
        unsafe { self.take_backups(&mut frame.streams[0], backups) }?;
        // SAFETY: the plan has passed the verifier, and resizing checked each kernel against its buffers.
        // It forks from stream 0 and joins it, so the copies on that stream are ordered against all of it.
        // The frame and the tensors being made are this run's alone; weights and input tensors are only
        // read; and `cx` orders it against other users of the variables.
        unsafe {
            before.into_iter().try_for_each(|(from, to)| frame.streams[0].copy(from, to))?;
            match recording {
                Some(position) => frame.streams[0].replay(&frame.replays[position].replay),
                None if observer.is_watching() => {
                    observer.issue(&compiled.plan, &mut frame.resources(compiled, &slots))
                }
                None => self
                    .heap
                    .device
                    .issue(compiled.program(), &mut frame.resources(compiled, &slots)),
            }?;
            after.into_iter().try_for_each(|(from, to)| frame.streams[0].copy(from, to))?;
        }
        frame.streams[0].flush()?;
        self.counters.submit_ns.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        (if recording.is_some() { &self.counters.replayed } else { &self.counters.issued })
            .fetch_add(1, Relaxed);
        Ok(started)
    }

    /// The recording to replay, if there is or should be one. A shape is recorded only when it recurs,
    /// since some workloads never repeat one.
    fn recording(
        &self,
        frame: &mut Frame<D>,
        compiled: &Arc<CompiledPlan<D>>,
        slots: &[D::Memory],
        recurs: bool,
    ) -> Result<Option<usize>> {
        let known = frame.recording(compiled);
        if known.is_some() || !self.replay || !recurs || compiled.unrecordable.load(Relaxed) {
            return Ok(known);
        }
        match frame.record(&self.heap.device, compiled, slots) {
            Ok(position) => {
                self.counters.recordings.fetch_add(1, Relaxed);
                Ok(Some(position))
            }
            Err(lost @ device::Error::Lost(_)) => Err(lost.into()),
            Err(error) => {
                compiled.unrecordable.store(true, Relaxed);
                if self.counters.failed_recordings.fetch_add(1, Relaxed) == 0 {
                    tracing::warn!("recording a plan failed, so it runs without replay: {error}");
                }
                Ok(None)
            }
        }
    }
}
