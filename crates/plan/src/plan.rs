//! A finished plan: its program, where its inputs and outputs go, and what the model predicts of it.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use streamloom_device_api::{ByteRange, Command, MemoryKind, Position, Program, Slot, SlotId};
use streamloom_graph::{Bindings, MAX_ELEMENTS, Port, Signature};
use streamloom_kernel::Cost;

use crate::emit::emit;
use crate::fuse::{Check, FusedGraph};
use crate::schedule::critical_path_us;
use crate::strategy::Choice;
use crate::workload::{TaskId, Workload};
use crate::{Error, Planner, Profile, Result, draw, verify};

/// A verified program for one shape.
///
/// Its slots are the upload slot, the download slot, the planner's weight slots, and then its arenas.
#[derive(Debug)]
pub struct Plan {
    program: Program,
    staging: Staging,
    summary: Summary,
    pub(crate) tasks: Vec<Planned>,
    pub(crate) blocks: Vec<Block>,
}

/// A task as it was scheduled.
#[derive(Debug)]
pub(crate) struct Planned {
    pub label: Arc<str>,
    pub position: Position,
    /// It is a kernel if it has one.
    pub cost: Option<Cost>,
    pub times: [f64; 2],
    pub dependencies: Vec<TaskId>,
    pub waits: Vec<TaskId>,
}

/// An intermediate as it was packed.
#[derive(Debug)]
pub(crate) struct Block {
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
    /// Streams.
    pub streams: usize,
    /// Waits for events, those that fork and join included.
    pub waits: usize,
    /// Device memory for intermediates, inputs and outputs.
    pub arena_bytes: u64,
    /// The most bytes of those that are alive at once in the one-stream order.
    pub peak_live_bytes: u64,
    /// Device memory for constants.
    pub weight_bytes: u64,
    /// Pinned host memory for inputs and outputs.
    pub staging_bytes: u64,
    /// The time on one stream.
    pub serial_us: f64,
    /// The time as planned.
    pub makespan_us: f64,
    /// What no schedule can beat: the largest of the critical path, the serial time over the streams
    /// allowed, and the work weighted by its share of the device.
    pub bound_us: f64,
}

/// Where a run's inputs go in the upload slot, and where its results lie in the download slot.
#[derive(Debug)]
#[non_exhaustive]
pub struct Staging {
    /// For each input. It is empty for one that the graph does not use.
    pub inputs: Vec<ByteRange>,
    /// For each output.
    pub outputs: Vec<ByteRange>,
    /// The shape of each output.
    pub shapes: Vec<Vec<usize>>,
    /// The status words. See [`check`](Self::check).
    pub status: ByteRange,
    checks: Vec<(Check, i64)>,
    sizes: [u64; 2],
}

impl Staging {
    /// The slot that the host writes before a run.
    pub const UPLOAD: SlotId = SlotId(0);
    /// The slot that the host reads after it.
    pub const DOWNLOAD: SlotId = SlotId(1);
    /// How many slots come before the weights.
    pub const SLOTS: u32 = 2;

    pub(crate) fn new(
        signature: &Signature,
        graph: &FusedGraph,
        bindings: &Bindings,
    ) -> Result<Self> {
        let mut sizes = [0; 2];
        let mut append = |slot: SlotId, len: u64| {
            let offset = sizes[slot.index()];
            sizes[slot.index()] += len.next_multiple_of(64);
            ByteRange { slot, offset, len }
        };
        let bytes =
            |port: &Port| match streamloom_graph::Dim::product(&port.shape).eval(bindings)? {
                len @ 0..=MAX_ELEMENTS => Ok(len as u64 * port.dtype.size() as u64),
                len => Err(Error::Unsupported(format!(
                    "`{}` would have {len} elements; the limit is {MAX_ELEMENTS}",
                    port.name
                ))),
            };
        let mut inputs = vec![append(Self::UPLOAD, 0); signature.inputs.len()];
        for (port, _) in &graph.inputs {
            inputs[*port] = append(Self::UPLOAD, bytes(&signature.inputs[*port])?);
        }
        let outputs = signature.outputs.iter().map(|port| Ok(append(Self::DOWNLOAD, bytes(port)?)));
        let outputs = outputs.collect::<Result<_>>()?;
        let status = append(Self::DOWNLOAD, 4 * graph.checks.len() as u64);
        let shapes =
            signature.outputs.iter().map(|port| port.sizes(bindings)).collect::<Result<_, _>>()?;
        let checks =
            graph.checks.iter().map(|check| Ok((check.clone(), check.extent.eval(bindings)?)));
        Ok(Self { inputs, outputs, shapes, status, checks: checks.collect::<Result<_>>()?, sizes })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.sizes.iter().sum()
    }

    pub(crate) fn slots(&self) -> [Slot; 2] {
        [
            Slot { kind: MemoryKind::Upload, bytes: self.sizes[0], initialized: true },
            Slot { kind: MemoryKind::Download, bytes: self.sizes[1], initialized: false },
        ]
    }

    /// Reads the status words of a finished run. If this fails, the run's outputs mean nothing.
    pub fn check(&self, status: &[u8]) -> Result<()> {
        let words = status.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        match self.checks.iter().zip(words).find(|(_, word)| *word != 0) {
            Some(((check, extent), word)) => Err(Error::Invalid(check.message(word, *extent))),
            None => Ok(()),
        }
    }
}

impl Plan {
    pub(crate) fn new(planner: &Planner, workload: Workload, choice: Choice) -> Result<Self> {
        let (program, positions) = emit(&workload, &choice.candidate, &planner.weight_slots);
        verify(&program).map_err(|violation| Error::Unsound(Box::new(violation)))?;

        let crate::strategy::Candidate { plan, packing, waits, timeline } = choice.candidate;
        let estimates = || workload.tasks.iter().map(|task| task.estimate);
        let serial_us: f64 = estimates().map(|it| it.time_us).sum();
        let weighted_us: f64 = estimates().map(|it| it.time_us * it.share).sum();
        let is_kernel = |command: &Command| matches!(command, Command::Launch(_));
        let summary = Summary {
            device: planner.device.name.clone(),
            kernels: workload.tasks.iter().filter(|task| is_kernel(&task.command)).count(),
            profiled_kernels: workload.profiled,
            streams: plan.streams,
            waits: waits.count(),
            arena_bytes: packing.bytes(),
            peak_live_bytes: choice.peak_live_bytes,
            weight_bytes: planner.weight_slots.iter().sum(),
            staging_bytes: workload.staging.bytes(),
            serial_us,
            makespan_us: timeline.makespan_us,
            bound_us: critical_path_us(&workload)
                .max(serial_us / choice.allowed_streams as f64)
                .max(weighted_us),
        };
        let blocks =
            workload.intermediates.iter().zip(&packing.offsets).filter_map(|(value, offset)| {
                let times = value
                    .users
                    .iter()
                    .map(|task| timeline.times[*task])
                    .reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])?;
                Some(Block {
                    name: value.name.clone(),
                    offset: *offset,
                    bytes: value.bytes,
                    times,
                    stream: plan.stream_of[value.users[0]],
                })
            });
        let blocks = blocks.collect();
        let tasks =
            workload.tasks.into_iter().zip(workload.dependencies).zip(waits.before).enumerate();
        let tasks = tasks.map(|(id, ((task, dependencies), waits))| Planned {
            cost: is_kernel(&task.command).then_some(task.cost),
            label: task.label,
            position: positions[id],
            times: timeline.times[id],
            dependencies,
            waits,
        });
        Ok(Self { program, staging: workload.staging, summary, tasks: tasks.collect(), blocks })
    }

    /// The program, which has passed [`verify`].
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Where inputs and outputs go.
    pub fn staging(&self) -> &Staging {
        &self.staging
    }

    /// The figures.
    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    /// The position and label of every kernel, copy and fill.
    pub fn labels(&self) -> impl Iterator<Item = (Position, &Arc<str>)> {
        self.tasks.iter().map(|task| (task.position, &task.label))
    }

    /// A profile of this plan's kernels, given the microseconds measured for the command at a position.
    pub fn profile(&self, time_us: impl Fn(Position) -> f64) -> Profile {
        let kernels = self
            .tasks
            .iter()
            .filter_map(|task| Some((&task.label, task.cost.as_ref()?, time_us(task.position))));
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
        writeln!(f, "kernels  {kernels}")?;
        writeln!(f, "streams  {streams}, with {waits} waits")?;
        writeln!(
            f,
            "memory   {arena} of arena ({peak} alive at most on one stream), {weights} of weights"
        )?;
        write!(f, "time     {makespan} ({serial} on one stream, {bound} at best), {source}")
    }
}
