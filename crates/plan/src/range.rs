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

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use streamloom_device_api::{
    Access, ByteRange, Command, Kernel, Launch, Position, Program, Region, Work,
};
use streamloom_graph::{Bindings, Dim, Symbol};
use streamloom_kernel::{LaunchWork, Resized, SizedLaunch};

use crate::bind::{Binder, Resizer, cleared_buffers};
use crate::fuse::{Body, FusedKernel};
use crate::hazards::CommandId;
use crate::lengths::binding_len;
use crate::prepared::PreparedGraph;
use crate::room::Sizes;
use crate::sizes_block::bind_sizes;
use crate::workload::{KernelSite, Sites, Workload};
use crate::{Options, Plan, Result, Room, Staging, Winners, strategy};

/// A verified plan for a range of shapes.
#[derive(Debug)]
pub struct RangePlan {
    envelope: Arc<Plan>,
    room: Room,
    /// With their final addresses.
    sites: Sites,
    pieces: Pieces,
    winners: Arc<Winners>,
}

/// What is sized as one: the copy of the input or output at a position, or a kernel.
#[derive(Clone, Copy, Debug)]
enum Piece {
    Upload(usize),
    Download(usize),
    Kernel(usize),
}

type Pieces = BTreeMap<Vec<Symbol>, Vec<Piece>>;

/// What a [`RangePlan`] runs for one shape.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SizedPlan {
    /// The shape.
    pub bindings: Bindings,
    /// It has the envelope's streams and events, with a command for each of the envelope's.
    pub program: Program,
    /// Where inputs and outputs go.
    pub staging: Arc<Staging>,
    /// The scalars that launches read from memory. A run puts them in [their place](Staging::sizes).
    pub sizes: Vec<u8>,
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
        Ok(Self {
            pieces: pieces_by_symbols(prepared, &workload.staging, &sites),
            envelope: Arc::new(Plan::new(prepared, workload, choice)?),
            room,
            sites,
            winners: options.winners.clone(),
        })
    }

    /// What was verified. It tells how much memory a run needs, but must not be run itself.
    pub fn envelope(&self) -> &Arc<Plan> {
        &self.envelope
    }

    /// Whether it is meant for this shape. Only [`Planner::resize`](crate::Planner::resize) tells if it fits.
    pub fn spans(&self, bindings: &Bindings) -> bool {
        self.room.spans(bindings)
    }

    /// The commands that may differ between the programs of two shapes.
    pub fn changes(&self, from: &Bindings, to: &Bindings) -> Vec<Position> {
        let commands = |piece: Piece| match piece {
            Piece::Upload(port) => self.sites.uploads[port].map(|copy| copy..copy + 1),
            Piece::Download(port) => self.sites.downloads[port].map(|copy| copy..copy + 1),
            Piece::Kernel(index) => {
                self.sites.kernels[index].as_ref().map(|it| it.commands.clone())
            }
        };
        let commands = self.stale_pieces(Some(from), to).filter_map(commands).flatten();
        commands.map(|command| self.position(command)).collect()
    }

    /// The pieces that must be sized for `to`, in a program that was sized for `from`, or not at all.
    fn stale_pieces(&self, from: Option<&Bindings>, to: &Bindings) -> impl Iterator<Item = Piece> {
        let is_stale = move |symbols: &[Symbol]| {
            from.is_none_or(|from| symbols.iter().any(|symbol| from.get(symbol) != to.get(symbol)))
        };
        let groups = self.pieces.iter().filter(move |(symbols, _)| is_stale(symbols));
        groups.flat_map(|(_, pieces)| pieces).copied()
    }

    pub(crate) fn resize(
        &self,
        prepared: &PreparedGraph,
        bindings: &Bindings,
        near: Option<SizedPlan>,
    ) -> Option<SizedPlan> {
        self.spans(bindings).then_some(())?;
        let staging = self.envelope.staging().resized(prepared, bindings)?;
        let from = near.as_ref().map(|near| near.bindings.clone());
        let (mut program, mut block) = match near {
            Some(near) => (near.program, near.sizes),
            None => (self.envelope.program().clone(), vec![0; staging.sizes.len as usize]),
        };
        for tensor in &staging.tensors {
            program.slots[tensor.slot.index()].bytes = tensor.bytes;
        }
        let sizes = Sizes { bindings, room: None };
        let binder = Binder { prepared, sizes, places: &self.sites.places };
        let mut resizer = Resizer::new(prepared, bindings, &self.winners);
        for piece in self.stale_pieces(from.as_ref(), bindings) {
            match piece {
                Piece::Upload(port) => self.resize_copy(
                    &mut program,
                    self.sites.uploads[port],
                    staging.inputs[port].len,
                ),
                Piece::Download(port) => {
                    let len = staging.outputs[port].len;
                    self.resize_copy(&mut program, self.sites.downloads[port], len)
                }
                Piece::Kernel(index) => {
                    let kernel = &prepared.graph.kernels[index];
                    let site = self.sites.kernels[index].as_ref()?;
                    let resized = resizer.resize(index).ok()?;
                    self.place(&mut program, &mut block, &binder, kernel, site, &resized)
                }
            }?;
        }
        Some(SizedPlan {
            bindings: bindings.clone(),
            program,
            staging: staging.into(),
            sizes: block,
        })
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
        block: &mut [u8],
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
        for ((position, launch), entry) in positions.zip(&resized.launches).zip(&site.entries) {
            let SizedLaunch { work, uses, indirect, .. } = launch;
            let Command::Launch(room) = envelope.command(position) else { return None };
            let work = match (work, &room.work) {
                (LaunchWork::Gemm(gemm), Work::Gemm(_)) => Work::Gemm(*gemm),
                (LaunchWork::Kernel { kernel, grid, scalars }, Work::Kernel { kernel: id, .. }) => {
                    let (kernel, scalars) = match entry {
                        Some(entry) => {
                            entry.write(scalars, block)?;
                            (&indirect.as_ref()?.kernel, Vec::new())
                        }
                        None => (kernel, scalars.clone()),
                    };
                    starts_alike(kernel, &envelope.kernels[id.index()]).then_some(())?;
                    program.kernels[id.index()] = kernel.clone();
                    Work::Kernel { kernel: *id, grid: *grid, scalars }
                }
                _ => return None,
            };
            let (buffers, accesses) = binder.launch(kernel, &scratch, uses).ok()?;
            let mut launch = Launch { label: room.label.clone(), work, buffers, accesses };
            if entry.is_some() {
                bind_sizes(&mut launch, *room.buffers.last()?);
            }
            lies_within(&launch, room).then_some(())?;
            *command_at(program, position) = Command::Launch(launch);
        }
        Some(())
    }
}

fn command_at(program: &mut Program, position: Position) -> &mut Command {
    &mut program.streams[position.stream.index()][position.index]
}

/// Every piece of a plan, by the symbols that it depends on.
fn pieces_by_symbols(prepared: &PreparedGraph, staging: &Staging, sites: &Sites) -> Pieces {
    let PreparedGraph { graph, signature, .. } = prepared;
    let mut pieces = Pieces::new();
    let mut add = |piece, dims: Vec<&Dim>, body: Option<&Body>| {
        let mut symbols = BTreeSet::new();
        let visit = &mut |symbol: &Symbol| _ = symbols.insert(symbol.clone());
        dims.into_iter().for_each(|dim| dim.for_each_symbol(visit));
        body.inspect(|body| body.for_each_symbol(visit));
        pieces.entry(symbols.into_iter().collect()).or_default().push(piece);
    };
    for (at, port) in signature.inputs.iter().enumerate() {
        if staging.inputs[at].slot == Staging::UPLOAD {
            add(Piece::Upload(at), port.shape.iter().collect(), None);
        }
    }
    for (at, port) in signature.outputs.iter().enumerate() {
        if staging.outputs[at].slot == Staging::DOWNLOAD {
            add(Piece::Download(at), port.shape.iter().collect(), None);
        }
    }
    for (at, kernel) in graph.kernels.iter().enumerate().filter(|it| sites.kernels[it.0].is_some())
    {
        let mut dims = Vec::from_iter(kernel.operands.iter().map(|it| &graph.buffers[*it].len));
        for (_, part) in kernel.reads.iter().chain(&kernel.writes) {
            dims.extend([&part.offset, &part.len, &part.count, &part.stride]);
        }
        add(Piece::Kernel(at), dims, Some(&kernel.body));
    }
    pieces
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
