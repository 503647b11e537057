//! Times the candidates for one of a kernel's choices on the device.
//!
//! Trials run in a frame of their own, on zeros, so they touch no input, weight or variable, and count
//! against the memory budget like any run.

use std::time::{Duration, Instant};

use streamloom_device_api::{self as device, Device, Program, Resources, Slice, Stream};
use streamloom_plan::{Picks, Staging, Tunable};

use super::Engine;
use crate::Result;
use crate::frame::Needs;

/// A kernel is repeated until it takes about this long, which dwarfs the wait for the device.
const SPAN: Duration = Duration::from_millis(1);
const MOST_REPEATS: u128 = 100;
/// The candidates take turns this many times, and each one's best time counts.
const ROUNDS: usize = 3;

impl<D: Device> Engine<D> {
    /// The time that each candidate takes, for one number of repeats. `stream` is idle.
    pub(super) fn race(
        &self,
        kernel: &Tunable,
        candidates: &[Picks],
        stream: &mut D::Stream,
    ) -> Result<Vec<Duration>> {
        let trials = |times| -> Result<Vec<Program>> {
            candidates.iter().map(|picks| Ok(kernel.trial(picks, times)?)).collect()
        };
        let device = &self.heap.device;
        let single = trials(1)?;
        let compiled = single.iter().map(|it| self.kernels.compile_all(device, &it.kernels));
        let compiled = compiled.collect::<Result<Vec<_>, _>>()?;

        let largest =
            |slot| single.iter().filter_map(|it| Some(it.slots.get::<usize>(slot)?.bytes)).max();
        // The lease is not given back, so its memory goes when the race is over.
        let mut lease = self.lease(&Needs::of_arenas((0..).map_while(largest)))?;
        let slots = &lease.parts().0.slots(&[])[Staging::SLOTS as usize..];
        let streams = vec![stream];
        let resources = &mut Resources { kernels: &compiled[0], slots, events: &[], streams };

        // A kernel's first run may also finish its compilation.
        let first = self.time(resources, &single[0], None)?;
        let once = first.min(self.time(resources, &single[0], None)?);
        let repeats = (SPAN.as_nanos() / once.as_nanos().max(1)).clamp(1, MOST_REPEATS);
        let repeated = trials(repeats as usize)?;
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
            times[at] = times[at].min(self.time(resources, &repeated[at], replays.get(at))?);
        }
        Ok(times)
    }

    /// Runs one trial, by way of its recording if it has one.
    fn time(
        &self,
        resources: &mut Resources<D>,
        trial: &Program,
        replay: Option<&D::Replay>,
    ) -> Result<Duration> {
        // Candidates share the slots, and one may count arrivals where another has left its sums.
        for (memory, slot) in resources.slots.iter().zip(&trial.slots) {
            // SAFETY: the frame is this race's alone, and all its work is on this stream.
            unsafe { resources.streams[0].fill_zero(Slice::new(memory, 0, slot.bytes)?) }?;
        }
        resources.streams[0].synchronize()?;

        let started = Instant::now();
        // SAFETY: the program is verified, and resizing checked its kernels against these sizes.
        // Nothing else uses the frame, and a replay was prepared with this stream.
        unsafe {
            match replay {
                Some(replay) => resources.streams[0].replay(replay),
                None => self.heap.device.issue(trial, resources),
            }
        }?;
        resources.streams[0].synchronize()?;
        Ok(started.elapsed())
    }
}
