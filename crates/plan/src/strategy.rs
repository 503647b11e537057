//! Chooses among schedules and packings, trading predicted time against memory.

use streamloom_device_api::{Access, DeviceInfo, Region};

use crate::hazards::CommandId;
use crate::memory::Packing;
use crate::schedule::{MultiStreamPlan, StaticPlan, Timeline, Waits, peak_live_bytes, simulate};
use crate::workload::Workload;
use crate::{Error, MAX_STREAMS, Options, Result, Streams, hazards};

/// The numbers of streams that `Auto` tries, and how much faster each must be than the best before it.
const AUTO_STREAMS: [usize; 3] = [2, 4, MOST_AUTO_STREAMS];
const MOST_AUTO_STREAMS: usize = 8;
const AUTO_GAIN: f64 = 1.1;
/// Waits are added for the sake of memory only if the arena shrinks by this factor, and the run slows
/// by no more than that one.
const WORTHWHILE_SAVING: f64 = 1.1;
const TOLERABLE_DELAY: f64 = 1.01;

/// A schedule with its memory and its waits.
pub(crate) struct Candidate {
    pub plan: MultiStreamPlan,
    pub packing: Packing,
    pub waits: Waits,
    pub timeline: Timeline,
}

pub(crate) struct Choice {
    pub candidate: Candidate,
    pub peak_live_bytes: u64,
    /// The streams that the plan was free to use.
    pub allowed_streams: usize,
}

struct Chooser<'a> {
    workload: &'a Workload,
    device: &'a DeviceInfo,
    serial: StaticPlan,
    budget: u64,
}

pub(crate) fn choose(
    workload: &Workload,
    device: &DeviceInfo,
    options: &Options,
) -> Result<Choice> {
    let asked = match &options.streams {
        Streams::AtMost(count) => Some(*count),
        Streams::Custom(partition) => Some(partition.count),
        Streams::Auto | Streams::Full => None,
    };
    if let Some(count) = asked.filter(|count| !(1..=MAX_STREAMS).contains(count)) {
        return Err(Error::Invalid(format!(
            "a plan takes 1 to {MAX_STREAMS} streams, not {count}"
        )));
    }
    let budget = options.frame_budget.unwrap_or(u64::MAX);
    let chooser = Chooser { workload, device, serial: StaticPlan::new(workload), budget };
    let wanted = match &options.streams {
        Streams::Auto => chooser.automatic(),
        Streams::AtMost(cap) => chooser.listed(*cap),
        Streams::Full => MultiStreamPlan::fully_concurrent(&workload.dependencies)?,
        Streams::Custom(partition) => {
            MultiStreamPlan::partitioned(workload, &chooser.serial, partition)?
        }
    };
    let mut streams = wanted.streams;
    let mut candidate = chooser.pack(wanted, matches!(options.streams, Streams::Full));
    if !chooser.fits(&candidate) && matches!(options.streams, Streams::Custom(_)) {
        // The streams stay as asked, with whatever waits it takes to reuse memory as one stream would.
        candidate = chooser.pack_in_order(candidate.plan);
    } else {
        while !chooser.fits(&candidate) && streams > 1 {
            streams = (streams / 2).min(MOST_AUTO_STREAMS);
            candidate = chooser.pack(chooser.listed(streams), false);
        }
    }
    if !chooser.fits(&candidate) {
        return Err(Error::OverBudget { needed: chooser.frame_bytes(&candidate), allowed: budget });
    }
    let allowed_streams = asked.unwrap_or(candidate.plan.streams);
    Ok(Choice { candidate, peak_live_bytes: chooser.serial.peak_live_bytes, allowed_streams })
}

impl Chooser<'_> {
    fn frame_bytes(&self, candidate: &Candidate) -> u64 {
        candidate.packing.bytes() + self.workload.staging.bytes()
    }

    fn fits(&self, candidate: &Candidate) -> bool {
        self.frame_bytes(candidate) <= self.budget
    }

    /// Taking the longest path first goes through a wide graph breadth first, which can keep far more
    /// alive than each stream running its own part would. Then the one-stream order is tried too.
    fn listed(&self, cap: usize) -> MultiStreamPlan {
        let workload = self.workload;
        let serial = &self.serial;
        let list =
            |priority| MultiStreamPlan::listed(workload, cap, self.device.rates.wait_us, priority);
        let Some(plan) = (cap > 1).then(|| list(None)).filter(|plan| plan.streams > 1) else {
            return serial.into();
        };
        if peak_live_bytes(workload, &plan.order) <= serial.peak_live_bytes * plan.streams as u64 {
            return plan;
        }
        let deep = list(Some(&serial.order));
        let [wide_us, deep_us] =
            [&plan, &deep].map(|it| self.predict(it, &workload.dependencies).1.makespan_us);
        if deep_us <= wide_us * AUTO_GAIN { deep } else { plan }
    }

    fn predict(
        &self,
        plan: &MultiStreamPlan,
        dependencies: &[Vec<CommandId>],
    ) -> (Waits, Timeline) {
        let waits = Waits::new(plan, dependencies);
        let timeline = simulate(self.workload, plan, &waits, self.device.rates.wait_us);
        (waits, timeline)
    }

    fn automatic(&self) -> MultiStreamPlan {
        let timed = |cap| {
            let plan = self.listed(cap);
            (self.predict(&plan, &self.workload.dependencies).1.makespan_us, plan)
        };
        let caps = AUTO_STREAMS.into_iter().filter(|_| self.device.limits.concurrent_streams);
        caps.map(timed)
            .fold(timed(1), |best, next| if next.0 * AUTO_GAIN < best.0 { next } else { best })
            .1
    }

    /// Reuses only memory that the plan already orders, unless a few more waits are worth it or the
    /// budget demands them.
    fn pack(&self, plan: MultiStreamPlan, fewest_waits: bool) -> Candidate {
        if plan.streams == 1 {
            return self.pack_in_order(plan);
        }
        let workload = self.workload;
        let limits = &self.device.limits;
        let (waits, Timeline { ticks, .. }) = self.predict(&plan, &workload.dependencies);
        // Reuse follows predicted time, so the order that decides who waits for whom must too.
        let mut plan = plan;
        plan.order.sort_by_key(|command| ticks[*command][0]);
        let strict =
            self.complete(plan.clone(), Packing::new(workload, limits, &ticks, Some(&waits)));
        let is_tight =
            strict.packing.bytes() as f64 <= self.serial.peak_live_bytes as f64 * WORTHWHILE_SAVING;
        // A sweep takes no notice of waits, so packing again would give the same.
        if strict.packing.is_swept || (self.fits(&strict) && (fewest_waits || is_tight)) {
            return strict;
        }
        let timed = self.complete(plan, Packing::new(workload, limits, &ticks, None));
        let worthwhile = timed.packing.bytes() as f64 * WORTHWHILE_SAVING
            <= strict.packing.bytes() as f64
            && timed.timeline.makespan_us <= strict.timeline.makespan_us * TOLERABLE_DELAY;
        if worthwhile || !self.fits(&strict) { timed } else { strict }
    }

    /// Packs as if one stream ran the commands in the order of the static plan.
    fn pack_in_order(&self, mut plan: MultiStreamPlan) -> Candidate {
        plan.order.clone_from(&self.serial.order);
        let mut ticks = vec![[0; 2]; plan.order.len()];
        plan.order
            .iter()
            .enumerate()
            .for_each(|(position, command)| ticks[*command] = [position; 2]);
        self.complete(plan, Packing::new(self.workload, &self.device.limits, &ticks, None))
    }

    /// Derives the waits from the final addresses, so that each one guards bytes that are really shared.
    fn complete(&self, plan: MultiStreamPlan, packing: Packing) -> Candidate {
        let workload = self.workload;
        let accesses = |command: CommandId| {
            workload.commands[command].command.accesses().map(|Access { kind, region }| Access {
                kind,
                region: Region { first: packing.relocate(workload, region.first), ..region },
            })
        };
        let dependencies = match plan.streams {
            1 => vec![Vec::new(); plan.order.len()],
            _ => hazards::find(plan.order.iter().copied(), accesses, Some(&plan.stream_of)),
        };
        let (waits, timeline) = self.predict(&plan, &dependencies);
        Candidate { plan, packing, waits, timeline }
    }
}
