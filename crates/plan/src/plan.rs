//! A finished plan: its program, where its inputs and outputs go, and what the model predicts of it.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use streamloom_device_api::{Command, Position, Program};
use streamloom_kernel::Cost;

use crate::emit::emit;
use crate::hazards::CommandId;
use crate::prepared::PreparedGraph;
use crate::schedule::critical_path_us;
use crate::strategy::Choice;
use crate::workload::Workload;
use crate::{Error, Profile, Result, Staging, cost, draw, verify};

/// A verified program for one shape.
///
/// Its slots are the three that inputs and outputs pass through, the weights, one for each variable, any
/// tensors that it uses where they lie, and then its arenas.
#[derive(Debug)]
pub struct Plan {
    program: Program,
    staging: Arc<Staging>,
    summary: Summary,
    pub(crate) commands: Vec<ScheduledCommand>,
    pub(crate) values: Vec<PackedValue>,
}

/// A command as it was scheduled.
#[derive(Debug)]
pub(crate) struct ScheduledCommand {
    pub label: Arc<str>,
    pub nodes: Arc<[Arc<str>]>,
    /// The time that its work takes at the device's full rate.
    pub work_us: f64,
    pub position: Position,
    /// It is a kernel if it has one.
    pub cost: Option<Cost>,
    pub times: [f64; 2],
    pub dependencies: Vec<CommandId>,
    pub waits: Vec<CommandId>,
}

/// An intermediate as it was packed.
#[derive(Debug)]
pub(crate) struct PackedValue {
    pub name: Arc<str>,
    /// With the arenas laid end to end.
    pub offset: u64,
    pub bytes: u64,
    pub times: [f64; 2],
    pub stream: usize,
}

/// The figures of a plan. Times come from the cost model or a profile, and include the copies.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The device that it was planned for.
    pub device: String,
    /// Launches of kernels and library calls.
    pub kernels: usize,
    /// How many of those took their time from a profile.
    pub profiled_kernels: usize,
    /// The part of the multiply-adds in products, convolutions and attention that tensor cores do.
    pub tensor_core_share: f64,
    /// Streams.
    pub streams: usize,
    /// Waits for events, those that fork and join included.
    pub waits: usize,
    /// Device memory for intermediates, inputs and outputs.
    pub arena_bytes: u64,
    /// The most bytes of those that are alive at once in the one-stream order.
    pub peak_live_bytes: u64,
    /// Device memory for constants and variables.
    pub weight_bytes: u64,
    /// Memory that inputs and outputs pass through: pinned, unless they stay on the device.
    pub staging_bytes: u64,
    /// The time on one stream.
    pub serial_us: f64,
    /// The time as planned.
    pub makespan_us: f64,
    /// What no schedule can beat: the largest of the critical path, the serial time over the streams
    /// allowed, and the work weighted by its share of the device.
    pub bound_us: f64,
}

impl Plan {
    pub(crate) fn new(
        prepared: &PreparedGraph,
        workload: Workload,
        choice: Choice,
    ) -> Result<Self> {
        let (program, positions) = emit(&workload, &choice.candidate, &prepared.weight_slots);
        verify(&program).map_err(|violation| Error::Unsound(Box::new(violation)))?;

        let crate::strategy::Candidate { plan, packing, waits, timeline } = choice.candidate;
        let estimates = || workload.commands.iter().map(|it| it.estimate);
        let serial_us: f64 = estimates().map(|it| it.time_us).sum();
        let weighted_us: f64 = estimates().map(|it| it.time_us * it.share).sum();
        let is_kernel = |command: &Command| matches!(command, Command::Launch(_));
        let summary = Summary {
            device: prepared.device.name.clone(),
            kernels: workload.commands.iter().filter(|it| is_kernel(&it.command)).count(),
            profiled_kernels: workload.profiled,
            tensor_core_share: tensor_core_share(&workload),
            streams: plan.streams,
            waits: waits.count(),
            arena_bytes: packing.bytes(),
            peak_live_bytes: choice.peak_live_bytes,
            weight_bytes: prepared.weight_slots.iter().sum(),
            staging_bytes: workload.staging.bytes(),
            serial_us,
            makespan_us: timeline.makespan_us,
            bound_us: critical_path_us(&workload)
                .max(serial_us / choice.allowed_streams as f64)
                .max(weighted_us),
        };
        let values =
            workload.intermediates.iter().zip(&packing.offsets).filter_map(|(value, offset)| {
                let times = value
                    .users
                    .iter()
                    .map(|command| timeline.times[*command])
                    .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
                Some(PackedValue {
                    name: value.name.clone(),
                    offset: *offset,
                    bytes: value.bytes,
                    times,
                    stream: plan.stream_of[value.users[0]],
                })
            });
        let values = values.collect();
        let commands =
            workload.commands.into_iter().zip(workload.dependencies).zip(waits.before).enumerate();
        let commands = commands.map(|(id, ((it, dependencies), waits))| ScheduledCommand {
            cost: is_kernel(&it.command).then_some(it.cost),
            work_us: cost::work_us(&prepared.device.rates, &it.cost),
            label: it.label,
            nodes: it.nodes,
            position: positions[id],
            times: timeline.times[id],
            dependencies,
            waits,
        });
        Ok(Self {
            program,
            staging: workload.staging.into(),
            summary,
            commands: commands.collect(),
            values,
        })
    }

    /// The program, which has passed [`verify`].
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Where inputs and outputs go.
    #[doc(hidden)]
    pub fn staging(&self) -> &Arc<Staging> {
        &self.staging
    }

    /// The figures.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The position and label of every kernel, copy and fill.
    #[doc(hidden)]
    pub fn labels(&self) -> impl Iterator<Item = (Position, &Arc<str>)> {
        self.commands.iter().map(|it| (it.position, &it.label))
    }

    /// In the order of the [`labels`](Self::labels): the nodes that each computes, and the microseconds that its work
    /// takes at the device's full rate.
    #[doc(hidden)]
    pub fn work(&self) -> impl Iterator<Item = (&Arc<[Arc<str>]>, f64)> {
        self.commands.iter().map(|it| (&it.nodes, it.work_us))
    }

    /// A profile of this plan's kernels, given the microseconds measured for the command at a position.
    #[doc(hidden)]
    pub fn profile(&self, time_us: impl Fn(Position) -> f64) -> Profile {
        let kernels = self
            .commands
            .iter()
            .filter_map(|it| Some((&it.label, it.cost.as_ref()?, time_us(it.position))));
        Profile::new(&self.summary.device, kernels)
    }

    /// A picture of the streams and of the arena against predicted time.
    pub fn to_svg(&self) -> String {
        draw::svg(self)
    }

    /// The graph of kernels, in the language of Graphviz.
    pub fn to_dot(&self) -> String {
        draw::dot(self)
    }
}

fn tensor_core_share(workload: &Workload) -> f64 {
    let costs = || workload.commands.iter().map(|it| it.cost);
    let on_tensor_cores: f64 =
        costs().filter(|cost| cost.tensor_cores.is_some()).map(|cost| cost.multiply_adds).sum();
    let all: f64 = costs().map(|cost| cost.multiply_adds).sum();
    if on_tensor_cores > 0.0 { on_tensor_cores / all } else { 0.0 }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, kernels, profiled_kernels, streams, waits, .. } = self;
        let [arena, peak, weights] =
            [self.arena_bytes, self.peak_live_bytes, self.weight_bytes].map(draw::show_bytes);
        let [makespan, serial, bound] =
            [self.makespan_us, self.serial_us, self.bound_us].map(draw::show_time);
        let source = match profiled_kernels {
            0 => "modelled".into(),
            count => format!("modelled from measured times of {count} of the kernels"),
        };
        writeln!(f, "device   {device}")?;
        match self.tensor_core_share * 100.0 {
            0.0 => writeln!(f, "kernels  {kernels}")?,
            share => writeln!(
                f,
                "kernels  {kernels}, with {share:.0}% of the multiply-adds on tensor cores"
            )?,
        }
        writeln!(f, "streams  {streams}, with {waits} waits")?;
        writeln!(
            f,
            "memory   {arena} of arena ({peak} alive at most on one stream), {weights} of weights"
        )?;
        write!(f, "time     {makespan} ({serial} on one stream, {bound} at best), {source}")
    }
}
