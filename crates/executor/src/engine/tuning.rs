//! Times a kernel's alternatives on the device, before the first plan that needs its class.
//!
//! Trials run in a frame of their own, on zeros, so they touch no input, weight or variable, and count
//! against the memory budget like any run.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use streamloom_device_api::{self as device, Device, Program, Resources, Slice, Stream};
use streamloom_graph::Bindings;
use streamloom_plan::{Picks, Planner, Staging, Tunable, Winners};

use super::Engine;
use crate::frame::Needs;
use crate::kernels::WinnerCache;
use crate::{ErrorKind, Result};

/// A kernel is repeated until it takes about this long, which dwarfs the wait for the device.
const SPAN: Duration = Duration::from_millis(1);
const MOST_REPEATS: u128 = 100;
/// The candidates take turns this many times, and each one's best time counts.
const ROUNDS: usize = 3;
/// An alternative wins only if it takes less than this much of the time, so that noise seldom decides.
const MARGIN: f64 = 0.95;

impl<D: Device> Engine<D> {
    /// The picks for each kernel of a plan. The lock keeps trials from disturbing each other.
    pub(super) fn winners(
        &self,
        cache: &Mutex<WinnerCache>,
        planner: &Planner,
        bindings: &Bindings,
    ) -> Result<Winners> {
        let mut winners = Winners::new();
        for kernel in planner.tunables(bindings)? {
            // An empty kernel offers nothing, though others of its class may.
            if kernel.offers(&Picks::new())?.is_empty() {
                continue;
            }
            let (cache, class) = (&mut *cache.lock(), &kernel.class);
            if cache.get(class).is_none() {
                match self.tune(&kernel) {
                    Ok(picks) => cache.keep(class, picks),
                    Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                        tracing::warn!("there is no room to tune `{}`: {error}", kernel.label);
                        cache.hold(class, Picks::new());
                    }
                    Err(error) => return Err(error),
                }
            }
            winners.extend(cache.get(class).map(|picks| (kernel.class, picks)));
        }
        Ok(winners)
    }

    /// Settles one choice after another, since each may change those that follow.
    fn tune(&self, kernel: &Tunable) -> Result<Picks> {
        let _span = tracing::info_span!("tune", kernel = &**kernel.label).entered();
        let (mut best, mut settled) = (Picks::new(), Vec::new());
        while let Some(offer) =
            kernel.offers(&best)?.into_iter().find(|it| !settled.contains(&it.name))
        {
            settled.push(offer.name);
            let with =
                |value| best.clone().into_iter().chain([(offer.name.into(), value)]).collect();
            // One may be beyond the device's limits.
            let others =
                offer.others.iter().copied().map(with).filter(|it| kernel.trial(it, 1).is_ok());
            let mut candidates: Vec<Picks> = [best.clone()].into_iter().chain(others).collect();
            let times = self.race(kernel, &candidates)?;
            tracing::debug!(choice = offer.name, ?candidates, ?times, "timed");
            let faster = (1..times.len()).filter(|at| times[*at] < times[0].mul_f64(MARGIN));
            best = candidates.swap_remove(faster.min_by_key(|at| times[*at]).unwrap_or(0));
        }
        self.counters.tuned.fetch_add(1, Relaxed);
        Ok(best)
    }

    /// The time that each candidate takes, for one number of repeats.
    fn race(&self, kernel: &Tunable, candidates: &[Picks]) -> Result<Vec<Duration>> {
        let trials = |times| -> Result<Vec<Program>> {
            candidates.iter().map(|picks| Ok(kernel.trial(picks, times)?)).collect()
        };
        let (device, single) = (&self.heap.device, trials(1)?);
        let all: Vec<_> = single.iter().flat_map(|it| it.kernels.iter().cloned()).collect();
        let mut all = self.kernels.compile_all(device, &all)?.into_iter();
        let compiled: Vec<Vec<D::Kernel>> =
            single.iter().map(|it| all.by_ref().take(it.kernels.len()).collect()).collect();

        let mut needs = Needs::to_copy(0, 0);
        let largest =
            |slot| single.iter().filter_map(|it| Some(it.slots.get::<usize>(slot)?.bytes)).max();
        needs.sizes.extend((0..).map_while(largest));
        // The lease is not given back, so its memory goes when the race is over.
        let mut lease = self.lease(&needs)?;
        let (frame, _) = lease.parts();
        let slots = &frame.slots(&[])[Staging::SLOTS as usize..];
        let streams = &mut frame.streams[..1];
        for (memory, bytes) in slots.iter().zip(&needs.sizes[Staging::SLOTS as usize..]) {
            // SAFETY: the frame is this race's alone, and all its work is on this stream.
            unsafe { streams[0].fill_zero(Slice::new(memory, 0, *bytes)?) }?;
        }
        streams[0].synchronize()?;

        let time =
            |resources: &mut Resources<D>, program, replay: Option<&D::Replay>| -> Result<_> {
                let started = Instant::now();
                // SAFETY: the program is verified, and resizing checked its kernels against these sizes.
                // Nothing else uses the frame, and a replay was prepared with this stream.
                unsafe {
                    match replay {
                        Some(replay) => resources.streams[0].replay(replay),
                        None => device.issue(program, resources),
                    }
                }?;
                resources.streams[0].synchronize()?;
                Ok(started.elapsed())
            };
        let resources = &mut Resources { kernels: &compiled[0], slots, events: &[], streams };
        // A kernel's first run may also finish its compilation.
        let once = time(resources, &single[0], None)?.min(time(resources, &single[0], None)?);
        let repeated =
            trials((SPAN.as_nanos() / once.as_nanos().max(1)).clamp(1, MOST_REPEATS) as usize)?;
        let mut replays = Vec::new();
        for (program, kernels) in repeated.iter().zip(&compiled).filter(|_| self.replay) {
            resources.kernels = kernels;
            match device.prepare(program, resources) {
                Ok(replay) => replays.push(replay),
                Err(lost @ device::Error::Lost(_)) => return Err(lost.into()),
                // All are timed in the same way, so all are issued.
                Err(_) => {
                    replays.clear();
                    break;
                }
            }
        }
        let mut times = vec![Duration::MAX; candidates.len()];
        for at in (0..ROUNDS).flat_map(|_| 0..candidates.len()) {
            resources.kernels = &compiled[at];
            times[at] = times[at].min(time(resources, &repeated[at], replays.get(at))?);
        }
        Ok(times)
    }
}
