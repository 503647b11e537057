//! Issues a program one command at a time, with timestamps or callbacks around each.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use streamloom_device_api::{self as device, Command, Device, Resources, Stream, StreamId, Timer};
use streamloom_plan::Plan;

use crate::listener::tell;
use crate::{KernelEvent, Listener, Result, Trace};

/// The longest that a timed run is held back. A driver whose queue is full makes the host wait for the
/// device, so the device cannot wait for the host without end.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

/// Keeps `stream` waiting until the result is dropped. Were it to start at once, it would catch up with
/// the host, and a small kernel's time would be mostly the wait for its own launch.
fn hold(stream: &mut impl Stream) -> device::Result<mpsc::Sender<()>> {
    let (held, released) = mpsc::channel();
    stream.callback(Box::new(move || _ = released.recv_timeout(LONGEST_HOLD)))?;
    Ok(held)
}

/// The trace of a run so far.
pub(crate) struct RunTrace {
    /// When the run began, from which the spans are measured.
    origin: Instant,
    pub trace: Mutex<Trace>,
}

impl RunTrace {
    pub fn new(device: &str) -> Self {
        Self { origin: Instant::now(), trace: Mutex::new(Trace::new(device)) }
    }
}

/// Those who watch one run of a plan. Dropping it ends every kernel that has started and not finished.
pub(crate) struct Observer<D: Device> {
    plan: Arc<Plan>,
    run: u64,
    listeners: Arc<[Arc<dyn Listener>]>,
    /// The timer has an entry for the start of the run, and then two for each labelled command.
    timing: Option<(D::Timer, Arc<RunTrace>)>,
    started: Instant,
    watched: Vec<Arc<Watch>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Queued,
    Started,
    Over,
}

/// One kernel's news. The lock keeps a late callback from speaking after the run has given up.
struct Watch {
    event: KernelEvent,
    listeners: Arc<[Arc<dyn Listener>]>,
    phase: Mutex<Phase>,
}

impl Watch {
    fn start(&self) {
        let mut phase = self.phase.lock();
        if *phase == Phase::Queued {
            *phase = Phase::Started;
            tell(&self.listeners, |listener| listener.kernel_started(&self.event));
        }
    }

    fn finish(&self, completed: bool) {
        let mut phase = self.phase.lock();
        if std::mem::replace(&mut *phase, Phase::Over) == Phase::Started {
            tell(&self.listeners, |listener| listener.kernel_finished(&self.event, completed));
        }
    }
}

impl<D: Device> Observer<D> {
    pub fn new(
        device: &D,
        plan: &Arc<Plan>,
        run: u64,
        listeners: &Arc<[Arc<dyn Listener>]>,
        trace: &Option<Arc<RunTrace>>,
    ) -> Result<Self> {
        let timer = |_| device.create_timer(1 + 2 * plan.labels().count());
        Ok(Self {
            plan: plan.clone(),
            run,
            listeners: listeners.clone(),
            timing: trace.as_ref().map(timer).transpose()?.zip(trace.clone()),
            started: Instant::now(),
            watched: Vec::new(),
        })
    }

    /// Adds the kernels to the run's trace, if they were timed. The streams have been synchronised.
    pub fn add_to_trace(&self) -> Result<()> {
        if let Some((timer, run)) = &self.timing {
            run.trace.lock().add(&self.plan, self.started - run.origin, &timer.read()?[1..]);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Device::issue`].
    pub unsafe fn issue(&mut self, resources: &mut Resources<'_, D>) -> device::Result<()> {
        self.started = Instant::now();
        let plan = &self.plan;
        let timer = self.timing.as_ref().map(|(timer, _)| timer);
        let program = plan.program();
        resources.check(program)?;
        let entries: HashMap<_, _> = plan
            .labels()
            .enumerate()
            .map(|(index, (position, _))| (position, 1 + 2 * index))
            .collect();
        let stamp =
            |resources: &mut Resources<'_, D>, stream, entry: Option<usize>| match (timer, entry) {
                (Some(timer), Some(entry)) => resources.stream(stream)?.stamp(timer, entry),
                _ => Ok(()),
            };
        // Every other stream forks from stream 0, so this holds them all.
        let _held = timer.map(|_| hold(resources.stream(StreamId(0))?)).transpose()?;
        stamp(resources, StreamId(0), Some(0))?;
        for position in program.issue_order()? {
            let stream = position.stream;
            let command = program.command(position);
            let entry = entries.get(&position).copied();
            let watch = match command {
                Command::Launch(launch) if !self.listeners.is_empty() => {
                    let event = KernelEvent {
                        run: self.run,
                        label: launch.label.clone(),
                        stream: stream.index(),
                        index: position.index,
                    };
                    Some(Arc::new(Watch {
                        event,
                        listeners: self.listeners.clone(),
                        phase: Mutex::new(Phase::Queued),
                    }))
                }
                _ => None,
            };
            if let Some(watch) = watch.clone() {
                self.watched.push(watch.clone());
                resources.stream(stream)?.callback(Box::new(move || watch.start()))?;
            }
            stamp(resources, stream, entry)?;
            // SAFETY: the caller's promise.
            unsafe { resources.submit(stream, command) }?;
            stamp(resources, stream, entry.map(|entry| entry + 1))?;
            if let Some(watch) = watch {
                resources.stream(stream)?.callback(Box::new(move || watch.finish(true)))?;
            }
        }
        Ok(())
    }
}

impl<D: Device> Drop for Observer<D> {
    fn drop(&mut self) {
        self.watched.iter().for_each(|watch| watch.finish(false));
    }
}
