//! A session's workings, generic over its device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use streamloom_device_api::{self as device, Device, DeviceInfo, Memory, Stream, Timer};
use streamloom_graph::{Bindings, Graph, Signature, Tensor};
use streamloom_plan::{Options, Plan, Planner};

use crate::frame::{Frame, own_slots};
use crate::kernels::KernelCache;
use crate::observe::Observer;
use crate::plans::{PlanCache, Ready};
use crate::pool::FramePool;
use crate::{Config, Error, Listener, Result, Stats, Trace, weights};

/// An [`Engine`] whose device's type is erased.
pub(crate) trait Erased: Send + Sync {
    fn device(&self) -> &DeviceInfo;
    fn signature(&self) -> &Signature;
    fn plan(&self, bindings: &Bindings) -> Result<Arc<Plan>>;
    /// The inputs are in the signature's order and of its types, and `bindings` came from their shapes.
    fn run(
        &self,
        run: u64,
        bindings: &Bindings,
        inputs: &[Tensor],
        traced: bool,
    ) -> Result<(Vec<Tensor>, Option<Trace>)>;
    fn stats(&self) -> Stats;
    fn trim(&self);
}

pub(crate) struct Engine<D: Device> {
    frames: FramePool<D>,
    plans: PlanCache<D>,
    kernels: KernelCache<D>,
    weights: Vec<D::Memory>,
    device: D,
    planner: Planner,
    options: Options,
    replay: bool,
    kernel_listeners: Arc<[Arc<dyn Listener>]>,
    counters: Counters,
}

#[derive(Default)]
struct Counters {
    issued: AtomicU64,
    replayed: AtomicU64,
    plans: AtomicU64,
    recordings: AtomicU64,
    failed_recordings: AtomicU64,
    submit_ns: AtomicU64,
}

impl<D: Device> Engine<D> {
    pub fn new(device: D, graph: Graph, config: &Config) -> Result<Self> {
        let (planner, weights) = Planner::new(graph, device.info())?;
        let options = config.options(&weights)?;
        Ok(Self {
            frames: FramePool::new(options.frame_budget, device.info().limits.max_allocation),
            plans: PlanCache::new(),
            kernels: KernelCache::new(crate::kernels::default_directory()),
            weights: weights::upload(&device, weights)?,
            device,
            planner,
            options,
            replay: config.replay,
            kernel_listeners: config
                .listeners
                .iter()
                .filter(|it| it.hears_kernels())
                .cloned()
                .collect(),
            counters: Counters::default(),
        })
    }

    fn ready(&self, bindings: &Bindings) -> Result<Arc<Ready<D>>> {
        self.plans.get(bindings, || {
            let plan = Arc::new(self.planner.plan(bindings, &self.options)?);
            let kernels = self.kernels.compile_all(&self.device, &plan.program().kernels)?;
            self.counters.plans.fetch_add(1, Relaxed);
            Ok(Ready {
                plan,
                kernels,
                runs: AtomicU64::new(0),
                unrecordable: AtomicBool::new(false),
            })
        })
    }

    /// The recording to replay, if there is or should be one. A shape is recorded only when it recurs,
    /// since some workloads never repeat one.
    fn recording(
        &self,
        frame: &mut Frame<D>,
        ready: &Arc<Ready<D>>,
        recurs: bool,
    ) -> Result<Option<usize>> {
        let known = frame.recording(ready);
        if known.is_some() || !self.replay || !recurs || ready.unrecordable.load(Relaxed) {
            return Ok(known);
        }
        match frame.record(&self.device, ready) {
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

    /// Runs a plan to its end, in a frame that has been fitted to it.
    fn execute(
        &self,
        frame: &mut Frame<D>,
        ready: &Arc<Ready<D>>,
        inputs: &[Tensor],
        observer: &mut Observer<D>,
    ) -> Result<()> {
        let recurs = ready.runs.fetch_add(1, Relaxed) > 0;
        let recording =
            if observer.is_watching() { None } else { self.recording(frame, ready, recurs)? };
        let places = ready.plan.staging().inputs.iter().zip(inputs);
        let parts: Vec<_> = places
            .filter(|(place, _)| place.len > 0)
            .map(|(place, input)| (place.offset, input.as_bytes()))
            .collect();
        // SAFETY: the frame is idle, and is this run's alone.
        unsafe { frame.upload().write(&parts) }?;

        let started = Instant::now();
        // SAFETY: the plan has passed the verifier, and resizing checked each kernel against its buffers.
        // It writes only this frame's memory, which is this run's alone, and only reads the weights.
        unsafe {
            match recording {
                Some(position) => frame.streams[0].replay(&frame.replays[position].1),
                None if observer.is_watching() => {
                    observer.issue(&ready.plan, &mut frame.resources(ready))
                }
                None => self.device.issue(ready.plan.program(), &mut frame.resources(ready)),
            }
        }?;
        frame.streams[0].flush()?;
        self.counters.submit_ns.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        (if recording.is_some() { &self.counters.replayed } else { &self.counters.issued })
            .fetch_add(1, Relaxed);
        // Stream 0 ends after all the others, but a timer wants each one synchronised.
        let waited = if observer.is_watching() { frame.streams.len() } else { 1 };
        Ok(frame.streams[..waited].iter_mut().try_for_each(Stream::synchronize)?)
    }

    /// The outputs and the status words of a finished run.
    fn collect(&self, frame: &Frame<D>, plan: &Plan) -> Result<(Vec<Tensor>, Vec<u8>)> {
        let read = |offset, bytes: &mut [u8]| match bytes.is_empty() {
            true => Ok(()),
            // SAFETY: the run is over, and the frame is still its alone.
            false => unsafe { frame.download().read(&mut [(offset, bytes)]) }.map_err(Error::from),
        };
        let staging = plan.staging();
        let mut status = vec![0; staging.status.len as usize];
        read(staging.status.offset, &mut status)?;
        let outputs = self.signature().outputs.iter().zip(&staging.shapes).zip(&staging.outputs);
        let outputs = outputs.map(|((port, shape), place)| {
            Tensor::filled_by(port.dtype, &shape[..], |bytes| read(place.offset, bytes))
        });
        Ok((outputs.collect::<Result<_>>()?, status))
    }
}

impl<D: Device> Erased for Engine<D> {
    fn device(&self) -> &DeviceInfo {
        self.device.info()
    }

    fn signature(&self) -> &Signature {
        self.planner.signature()
    }

    fn plan(&self, bindings: &Bindings) -> Result<Arc<Plan>> {
        Ok(self.ready(bindings)?.plan.clone())
    }

    fn run(
        &self,
        run: u64,
        bindings: &Bindings,
        inputs: &[Tensor],
        traced: bool,
    ) -> Result<(Vec<Tensor>, Option<Trace>)> {
        let ready = self.ready(bindings)?;
        let (plan, program) = (&ready.plan, ready.plan.program());
        let timer =
            traced.then(|| self.device.create_timer(1 + 2 * plan.labels().count())).transpose()?;
        // Declared before the lease, so that after an error it outlives the wait for the streams.
        let mut observer = Observer::new(run, &self.kernel_listeners, timer);
        let needed: Vec<u64> =
            own_slots(program, self.weights.len()).map(|slot| slot.bytes).collect();
        let mut lease = self.frames.lease(&needed);
        let (frame, sizes) = lease.parts();
        match frame.fit(&self.device, program, &self.weights, sizes) {
            // Idle frames and room to grow may be all that stands in the way.
            Err(device::Error::OutOfMemory { .. }) => {
                drop(lease);
                self.frames.trim();
                lease = self.frames.lease(&needed);
                let (frame, sizes) = lease.parts();
                frame.fit(&self.device, program, &self.weights, sizes)?;
            }
            fitted => fitted?,
        }
        let (frame, _) = lease.parts();
        self.execute(frame, &ready, inputs, &mut observer)?;
        let (outputs, status) = self.collect(frame, plan)?;
        lease.give_back();
        plan.staging().check(&status)?;
        let stamps = observer.timer.as_ref().map(Timer::read).transpose()?;
        Ok((outputs, stamps.map(|stamps| Trace::new(plan.clone(), &stamps[1..]))))
    }

    fn stats(&self) -> Stats {
        let (counters, usage) = (&self.counters, self.frames.usage());
        let weights: u64 = self.weights.iter().map(Memory::size).sum();
        Stats {
            issued_runs: counters.issued.load(Relaxed),
            replayed_runs: counters.replayed.load(Relaxed),
            submit_time: Duration::from_nanos(counters.submit_ns.load(Relaxed)),
            plans: counters.plans.load(Relaxed),
            cached_plans: self.plans.len(),
            compiles: self.kernels.compiles(),
            recordings: counters.recordings.load(Relaxed),
            failed_recordings: counters.failed_recordings.load(Relaxed),
            frames: usage.frames,
            device_bytes: weights + usage.bytes,
            peak_device_bytes: weights + usage.peak_bytes,
        }
    }

    fn trim(&self) {
        self.frames.trim();
    }
}
