//! Issues a program one command at a time, with timestamps or callbacks around each.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use streamloom_device_api::{self as device, Command, Device, Resources, Stream, StreamId};
use streamloom_plan::Plan;

use crate::listener::tell;
use crate::{KernelEvent, Listener};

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

/// Those who watch one run. Dropping it ends every kernel that has started and not finished.
pub(crate) struct Observer<'a, D: Device> {
    run: u64,
    listeners: &'a Arc<[Arc<dyn Listener>]>,
    pub timer: Option<D::Timer>,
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

impl<'a, D: Device> Observer<'a, D> {
    /// The timer needs an entry for the start of the run, and then two for each labelled command.
    pub fn new(run: u64, listeners: &'a Arc<[Arc<dyn Listener>]>, timer: Option<D::Timer>) -> Self {
        Self { run, listeners, timer, watched: Vec::new() }
    }

    pub fn is_watching(&self) -> bool {
        self.timer.is_some() || !self.listeners.is_empty()
    }

    /// # Safety
    ///
    /// As for [`Device::issue`].
    pub unsafe fn issue(
        &mut self,
        plan: &Plan,
        resources: &mut Resources<'_, D>,
    ) -> device::Result<()> {
        let program = plan.program();
        resources.check(program)?;
        let entries: HashMap<_, _> = plan
            .labels()
            .enumerate()
            .map(|(index, (position, _))| (position, 1 + 2 * index))
            .collect();
        let stamp = |resources: &mut Resources<'_, D>, stream, entry: Option<usize>| match (
            &self.timer,
            entry,
        ) {
            (Some(timer), Some(entry)) => resources.stream(stream)?.stamp(timer, entry),
            _ => Ok(()),
        };
        // Every other stream forks from stream 0, so this holds them all.
        let _held =
            self.timer.as_ref().map(|_| hold(resources.stream(StreamId(0))?)).transpose()?;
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

impl<D: Device> Drop for Observer<'_, D> {
    fn drop(&mut self) {
        self.watched.iter().for_each(|watch| watch.finish(false));
    }
}
