//! Runs one static segment: plans it, lends it a frame, and issues or replays it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use streamloom_device_api::{self as device, ByteRange, Device, Memory, Slice, Stream, Timer};
use streamloom_graph::{Bindings, Tensor};
use streamloom_plan::{Placement, Staging};

use super::{Context, Engine, Segment};
use crate::frame::{Frame, Needs};
use crate::observe::Observer;
use crate::oversight::Oversight;
use crate::plans::Ready;
use crate::pool::Lease;
use crate::uploads::PiecedProgram;
use crate::{AnyTensor, DeviceTensor, Error, Result, Trace};

/// A plan with what one run of it works on.
struct Job<'a, D: Device> {
    ready: &'a Arc<Ready<D>>,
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
    ready: Arc<Ready<D>>,
    kept: Vec<Option<DeviceTensor>>,
    started: Instant,
    oversight: Oversight,
}

impl<D: Device> InFlight<'_, D> {
    /// The stream on which it ends.
    pub fn stream(&mut self) -> &mut D::Stream {
        &mut self.lease.parts().0.streams[0]
    }

    /// For each output that stays on the device, the tensor that will receive it.
    pub fn kept(&self) -> &[Option<DeviceTensor>] {
        &self.kept
    }

    /// Waits for it, gives its frame back, and adds its kernels to `trace` if they were timed.
    pub fn finish(mut self, trace: Option<&mut (Instant, Trace)>) -> Result<Vec<AnyTensor>> {
        let (frame, _) = self.lease.parts();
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
        let plan = &self.ready.plan;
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
        if let (Some((origin, trace)), Some(timer)) = (trace, &self.observer.timer) {
            trace.add(plan, self.started - *origin, &timer.read()?[1..]);
        }
        Ok(results)
    }
}

impl<D: Device> Engine<D> {
    pub(super) fn ready(
        &self,
        segment: &Segment<D>,
        bindings: &Bindings,
        placement: Placement,
    ) -> Result<Arc<Ready<D>>> {
        let key = (bindings.only(&segment.symbols), placement);
        segment.plans.get(&key, || {
            let mut options = self.options.clone();
            options.placement = key.1.clone();
            let backups = self.backup_bytes(&segment.assigned);
            options.frame_budget = options.frame_budget.map(|it| it.saturating_sub(backups));
            if let Some(cache) = &self.winners {
                options.winners = self.winners(cache, &segment.planner, &key.0)?.into();
            }
            let plan = Arc::new(segment.planner.plan(&key.0, &options)?);
            let kernels = self.kernels.compile_all(&self.heap.device, &plan.program().kernels)?;
            let pieced = PiecedProgram::of(&plan, &self.info.limits)?;
            self.counters.plans.fetch_add(1, Relaxed);
            Ok(Ready {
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
        arguments: (&[AnyTensor], Vec<bool>),
        cx: &mut Context<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let flight = self.start_segment(segment, bindings, arguments, cx)?;
        flight.finish(cx.trace.as_mut())
    }

    /// Queues a segment. The caller holds the inputs until it is finished.
    pub(super) fn start_segment<'e: 'c, 'c>(
        &'e self,
        segment: &'e Segment<D>,
        bindings: &Bindings,
        (inputs, kept): (&[AnyTensor], Vec<bool>),
        cx: &mut Context<'c, D>,
    ) -> Result<InFlight<'e, D>> {
        let inputs_on_device =
            inputs.iter().map(|input| matches!(input, AnyTensor::Device(_))).collect();
        let ready =
            self.ready(segment, bindings, Placement { inputs_on_device, outputs_on_device: kept })?;
        let plan = &ready.plan;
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
        let (frame, _) = lease.parts();
        let started = self.queue(
            frame,
            &Job { ready: &ready, shared: &segment.shared, inputs, kept: &kept, first_backup },
            &mut observer,
            cx,
        )?;
        Ok(InFlight {
            lease,
            observer,
            segment,
            ready,
            kept,
            started,
            oversight: cx.oversight.clone(),
        })
    }

    /// Queues a job in a frame that has been fitted to it. Returns when it began to.
    fn queue(
        &self,
        frame: &mut Frame<D>,
        job: &Job<D>,
        observer: &mut Observer<D>,
        cx: &mut Context<D>,
    ) -> Result<Instant> {
        let ready = job.ready;
        let slots = frame.slots(job.shared);
        let staging = ready.plan.staging();
        // An observer issues the plan's own program, so that each upload is one span of a trace.
        let pieced = ready.pieced.as_ref().filter(|_| !observer.is_watching());
        let recurs = ready.runs.fetch_add(1, Relaxed) > 0;
        let recording = if observer.is_watching() {
            None
        } else {
            self.recording(frame, ready, &slots, recurs)?
        };

        let placed =
            |place: &ByteRange| Slice::new(&slots[place.slot.index()], place.offset, place.len);
        let mut staged = Vec::new();
        let mut before = Vec::new();
        let mut after = Vec::new();
        let inputs = staging.inputs.iter().zip(job.inputs).enumerate();
        for (position, (place, input)) in inputs.filter(|(_, (place, _))| place.len > 0) {
            match input {
                AnyTensor::Host(_) if pieced.is_some_and(|it| it.uploads(position)) => {}
                AnyTensor::Host(tensor) => staged.push((place.offset, tensor.as_bytes())),
                AnyTensor::Device(tensor) => before.push((self.slice(tensor)?, placed(place)?)),
            }
        }
        for (place, output) in
            staging.outputs.iter().zip(job.kept).filter(|(place, _)| place.len > 0)
        {
            if let Some(tensor) = output {
                after.push((placed(place)?, self.slice(tensor)?));
            }
        }
        if let Some(pieced) = pieced {
            // SAFETY: the frame is idle, fitted, and this run's alone.
            unsafe { pieced.upload(job.inputs, &mut frame.resources(ready, &slots)) }?;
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
        let backups = &mut cx.variables.backups[job.first_backup..];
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
                Some(position) => frame.streams[0].replay(&frame.replays[position].1),
                None if observer.is_watching() => {
                    observer.issue(&ready.plan, &mut frame.resources(ready, &slots))
                }
                None => {
                    self.heap.device.issue(ready.program(), &mut frame.resources(ready, &slots))
                }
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
        ready: &Arc<Ready<D>>,
        slots: &[D::Memory],
        recurs: bool,
    ) -> Result<Option<usize>> {
        let known = frame.recording(ready);
        if known.is_some() || !self.replay || !recurs || ready.unrecordable.load(Relaxed) {
            return Ok(known);
        }
        match frame.record(&self.heap.device, ready, slots) {
            Ok(position) => {
                self.counters.recordings.fetch_add(1, Relaxed);
                Ok(Some(position))
            }
            Err(lost @ device::Error::Lost(_)) => Err(lost.into()),
            Err(error) => {
                ready.unrecordable.store(true, Relaxed);
                if self.counters.failed_recordings.fetch_add(1, Relaxed) == 0 {
                    tracing::warn!("recording a plan failed, so it runs without replay: {error}");
                }
                Ok(None)
            }
        }
    }
}
