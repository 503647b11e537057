//! One plan for many shapes.
//!
//! Streams, memory and waits are planned once, for an *envelope*: a program in which each buffer has room
//! to grow, and each launch declares all the room of any buffer in which its bytes may move.
//!
//! ```text
//! envelope    | x ............ | y ............ |     verified, and never run
//! a shape     | x ...|         | y ...|               checked to lie inside it
//! another     | x .........|   | y .........|
//! ```
//!
//! A shape then costs only the sizing of its kernels. Their launches are those of its exact plan, so its
//! results are too. They take the place of the envelope's, if each touches only bytes that the one which it
//! replaces declared, and in the same way. Two of them that conflict then stand for two of the envelope's
//! that conflict, which the verifier has proved to be ordered. So its proof covers every shape that fits.

use std::collections::BTreeSet;
use std::sync::Arc;

use streamloom_device_api::{
    Access, ByteRange, Command, Kernel, Launch, Position, Program, Region, Work,
};
use streamloom_graph::{Bindings, Dim, Symbol};
use streamloom_kernel::{LaunchWork, Resized, SizedLaunch};

use crate::bind::{Binder, Resizer, cleared_buffers};
use crate::fuse::{Body, FusedGraph, FusedKernel};
use crate::hazards::CommandId;
use crate::lengths::binding_len;
use crate::prepared::PreparedGraph;
use crate::room::Sizes;
use crate::workload::{KernelSite, Sites, Workload};
use crate::{Options, Plan, Result, Room, Staging, Winners, strategy};

/// A verified plan for a range of shapes.
#[derive(Debug)]
pub struct RangePlan {
    envelope: Arc<Plan>,
    room: Room,
    /// With their final addresses.
    sites: Sites,
    /// The symbols that each kernel depends on.
    symbols: Vec<Vec<Symbol>>,
    winners: Arc<Winners>,
}

/// What a [`RangePlan`] runs for one shape.
#[derive(Debug)]
#[non_exhaustive]
pub struct SizedPlan {
    /// The shape.
    pub bindings: Bindings,
    /// It has the envelope's streams and events, with a command for each of the envelope's.
    pub program: Program,
    /// Where inputs and outputs go.
    pub staging: Staging,
}

impl RangePlan {
    pub(crate) fn new(
        prepared: &PreparedGraph,
        bindings: &Bindings,
        room: Room,
        options: &Options,
    ) -> Result<Self> {
        let sizes = Sizes { bindings, room: Some(&room) };
        let (workload, mut sites) = Workload::new(prepared, sizes, options)?;
        let choice = strategy::choose(&workload, &prepared.device, options)?;
        let scratch = sites.kernels.iter_mut().flatten().flat_map(|site| &mut site.scratch);
        for place in sites.places.iter_mut().flatten().chain(scratch) {
            *place = choice.candidate.packing.relocate(&workload, *place);
        }
        let graph = &prepared.graph;
        Ok(Self {
            envelope: Arc::new(Plan::new(prepared, workload, choice)?),
            room,
            sites,
            symbols: graph.kernels.iter().map(|kernel| symbols_of(kernel, graph)).collect(),
            winners: options.winners.clone(),
        })
    }

    /// What was verified. It tells how much memory a run needs, but must not be run itself.
    pub fn envelope(&self) -> &Arc<Plan> {
        &self.envelope
    }

    pub(crate) fn resize(
        &self,
        prepared: &PreparedGraph,
        bindings: &Bindings,
        near: Option<&SizedPlan>,
    ) -> Option<SizedPlan> {
        if !self.room.spans(bindings) {
            return None;
        }
        let staging = self.envelope.staging().resized(prepared, bindings)?;
        let mut program = near.map_or(self.envelope.program(), |near| &near.program).clone();
        for tensor in &staging.tensors {
            program.slots[tensor.slot.index()].bytes = tensor.bytes;
        }
        let uploads = staging.inputs.iter().zip(&self.sites.uploads);
        let downloads = staging.outputs.iter().zip(&self.sites.downloads);
        for (place, copy) in uploads.chain(downloads) {
            if [Staging::UPLOAD, Staging::DOWNLOAD].contains(&place.slot) {
                self.resize_copy(&mut program, *copy, place.len)?;
            }
        }

        let sizes = Sizes { bindings, room: None };
        let binder = Binder { prepared, sizes, places: &self.sites.places };
        let mut resizer = Resizer::new(prepared, bindings, &self.winners);
        for (index, site) in self.sites.kernels.iter().enumerate() {
            let is_sized = |near: &SizedPlan| {
                self.symbols[index].iter().all(|it| near.bindings.get(it) == bindings.get(it))
            };
            if let Some(site) = site.as_ref().filter(|_| !near.is_some_and(is_sized)) {
                let resized = resizer.resize(index).ok()?;
                self.place(&mut program, &binder, &prepared.graph.kernels[index], site, &resized)?;
            }
        }
        Some(SizedPlan { bindings: bindings.clone(), program, staging })
    }

    fn position(&self, command: CommandId) -> Position {
        self.envelope.commands[command].position
    }

    /// Shortens a port's copy to `len`, which is within its place. A copy cannot appear or vanish.
    fn resize_copy(&self, program: &mut Program, copy: Option<CommandId>, len: u64) -> Option<()> {
        let Some(copy) = copy else { return (len == 0).then_some(()) };
        let Command::Copy { from, to } = command_at(program, self.position(copy)) else {
            unreachable!("a port passes through the host by a copy")
        };
        from.len = len;
        to.len = len;
        (len > 0).then_some(())
    }

    /// Puts a kernel's commands in the place of the envelope's, if they fit.
    fn place(
        &self,
        program: &mut Program,
        binder: &Binder,
        kernel: &FusedKernel,
        site: &KernelSite,
        resized: &Resized,
    ) -> Option<()> {
        let envelope = self.envelope.program();
        let mut positions = site.commands.clone().map(|command| self.position(command));
        for buffer in cleared_buffers(kernel) {
            let range = binder.whole(buffer).ok()?;
            if range.len > 0 {
                let position = positions.next()?;
                let Command::FillZero(room) = envelope.command(position) else { return None };
                starts_within(range, *room).then_some(())?;
                *command_at(program, position) = Command::FillZero(range);
            }
        }
        if positions.len() != resized.launches.len() || site.scratch.len() < resized.scratch.len() {
            return None;
        }
        let scratch = site.scratch.iter().zip(&resized.scratch);
        let scratch: Vec<ByteRange> = scratch
            .map(|(place, bytes)| ByteRange { len: binding_len(*bytes), ..*place })
            .collect();
        for (position, SizedLaunch { work, uses, .. }) in positions.zip(&resized.launches) {
            let Command::Launch(room) = envelope.command(position) else { return None };
            let work = match (work, &room.work) {
                (LaunchWork::Gemm(gemm), Work::Gemm(_)) => Work::Gemm(*gemm),
                (LaunchWork::Kernel { kernel, grid, scalars }, Work::Kernel { kernel: id, .. }) => {
                    starts_alike(kernel, &envelope.kernels[id.index()]).then_some(())?;
                    program.kernels[id.index()] = kernel.clone();
                    Work::Kernel { kernel: *id, grid: *grid, scalars: scalars.clone() }
                }
                _ => return None,
            };
            let (buffers, accesses) = binder.launch(kernel, &scratch, uses).ok()?;
            let launch = Launch { label: room.label.clone(), work, buffers, accesses };
            lies_within(&launch, room).then_some(())?;
            *command_at(program, position) = Command::Launch(launch);
        }
        Some(())
    }
}

fn command_at(program: &mut Program, position: Position) -> &mut Command {
    &mut program.streams[position.stream.index()][position.index]
}

/// Every symbol on which a kernel's commands can depend.
fn symbols_of(kernel: &FusedKernel, graph: &FusedGraph) -> Vec<Symbol> {
    let mut symbols = BTreeSet::new();
    let visit = &mut |symbol: &Symbol| _ = symbols.insert(symbol.clone());
    let mut dims: Vec<&Dim> = kernel.operands.iter().map(|it| &graph.buffers[*it].len).collect();
    for (_, part) in kernel.reads.iter().chain(&kernel.writes) {
        dims.extend([&part.offset, &part.len, &part.count, &part.stride]);
    }
    match &kernel.body {
        Body::Fused(fused) => fused.for_each_symbol(visit),
        Body::Unfused(node) => {
            dims.extend(node.inputs.iter().chain(&node.outputs).flat_map(|(_, shape)| shape));
        }
    }
    dims.into_iter().for_each(|dim| dim.for_each_symbol(visit));
    symbols.into_iter().collect()
}

/// The verifier has proved the early reads of `verified`, and no others.
fn starts_alike(kernel: &Kernel, verified: &Kernel) -> bool {
    kernel.early_reads == verified.early_reads
}

fn starts_within(range: ByteRange, room: ByteRange) -> bool {
    range.slot == room.slot && range.offset == room.offset && range.len <= room.len
}

/// Whether `launch` has the buffers of `room`, and touches only bytes that `room` does in the same way.
fn lies_within(launch: &Launch, room: &Launch) -> bool {
    let is_declared = |access: &Access| {
        let mut alike = room.accesses.iter().filter(|declared| declared.kind == access.kind);
        alike.any(|declared| covers(declared.region, access.region))
    };
    launch.buffers.len() == room.buffers.len()
        && launch.buffers.iter().zip(&room.buffers).all(|(own, room)| starts_within(*own, *room))
        && launch.accesses.iter().all(is_declared)
}

fn covers(outer: Region, inner: Region) -> bool {
    let inner_end = inner.first.offset + (inner.count - 1) * inner.stride + inner.first.len;
    let is_in_first_run = outer.first.slot == inner.first.slot
        && outer.first.offset <= inner.first.offset
        && inner_end <= outer.first.offset + outer.first.len;
    is_in_first_run || outer == inner
}
