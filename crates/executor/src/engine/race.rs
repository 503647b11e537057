//! Times the candidates for one of a kernel's choices on the device.
//!
//! Trials run in a frame of their own, on noise, so they touch no input, weight or variable, and count
//! against the memory budget like any run.

use std::time::{Duration, Instant};

use streamloom_device_api::{self as device, Device, Memory, Program, Resources, Slice, Stream};
use streamloom_plan::{Picks, Staging, Tunable};

use super::Engine;
use crate::Result;
use crate::frame::Needs;

/// A kernel is repeated until it takes about this long, which dwarfs the wait for the device.
const SPAN: Duration = Duration::from_millis(1);
const MOST_REPEATS: u128 = 100;
/// The candidates take turns this many times, and each one's best time counts.
const ROUNDS: usize = 3;
/// The bytes of noise that are repeated through each operand.
const NOISE: u64 = 256 << 10;

/// Numbers of either sign between about 0.008 and 2, whichever float type they are read as. A GPU draws
/// less power on zeros, and so runs them at a higher clock than real data.
fn noise(bytes: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(0);
    let half = |_| (random.u16(..) & 0x83ff | 0x3c00).to_le_bytes();
    (0..bytes / 2).flat_map(half).collect()
}

/// Gives the slots of `trial` their first contents: `noise` in the kernel's operands, and zeros in its
/// scratch, where a candidate may count arrivals.
fn fill<D: Device>(
    resources: &mut Resources<D>,
    trial: &Program,
    operands: usize,
    noise: &D::Memory,
) -> Result<()> {
    let stream = &mut resources.streams[0];
    for (position, (memory, slot)) in resources.slots.iter().zip(&trial.slots).enumerate() {
        if position >= operands {
            // SAFETY: the frame is this race's alone, and all its work is on this stream.
            unsafe { stream.fill_zero(Slice::new(memory, 0, slot.bytes)?) }?;
            continue;
        }
        for offset in (0..slot.bytes).step_by(NOISE as usize) {
            let len = NOISE.min(slot.bytes - offset);
            // SAFETY: as above.
            unsafe { stream.copy(Slice::new(noise, 0, len)?, Slice::new(memory, offset, len)?) }?;
        }
    }
    Ok(stream.synchronize()?)
}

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
        let mut needs = Needs::of_arenas((0..).map_while(largest));
        let noise = noise(needs.sizes.iter().fold(0, |most, it| NOISE.min(*it).max(most)));
        needs.sizes[Staging::UPLOAD.index()] = noise.len() as u64;
        let mut lease = self.lease(&needs)?;
        let frame = lease.frame();
        // SAFETY: the frame is idle, and this race's alone.
        unsafe { frame.upload().write(&[(0, &noise)]) }?;
        let time = |resources: &mut Resources<D>, trial: &Program, replay: Option<&D::Replay>| {
            fill(resources, trial, kernel.operands(), frame.upload())?;
            self.time(resources, trial, replay)
        };
        let slots = &frame.slots(&[])[Staging::SLOTS as usize..];
        let streams = vec![stream];
        let resources = &mut Resources { kernels: &compiled[0], slots, events: &[], streams };

        // A kernel's first run may also finish its compilation.
        let first = time(resources, &single[0], None)?;
        let once = first.min(time(resources, &single[0], None)?);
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
            times[at] = times[at].min(time(resources, &repeated[at], replays.get(at))?);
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
