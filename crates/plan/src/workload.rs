//! The commands of one run at one shape, before they have streams or addresses.
//!
//! Each intermediate value has a slot of its own here. Packing later moves it into an arena.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use streamloom_device_api::{ByteRange, Command, Kernel, KernelId, Launch, SlotId, Work};
use streamloom_kernel::{Cost, LaunchWork, Resized, SizedLaunch};

use crate::bind::{Binder, Resizer, cleared_buffers};
use crate::cost::{self, Estimate};
use crate::fuse::{BufferId, FusedKernel};
use crate::hazards::CommandId;
use crate::lengths::{binding_len, check_fits};
use crate::prepared::PreparedGraph;
use crate::room::Sizes;
use crate::sizes_block::{Entry, SizesBlock, bind_sizes};
use crate::{Options, Result, Staging, hazards};

/// A launch, copy or fill that has no stream yet, and whose intermediates have no addresses.
pub(crate) struct PendingCommand {
    pub label: Arc<str>,
    pub nodes: Arc<[Arc<str>]>,
    pub command: Command,
    pub cost: Cost,
    pub estimate: Estimate,
}

pub(crate) struct Intermediate {
    pub name: Arc<str>,
    pub bytes: u64,
    /// In ascending order.
    pub users: Vec<CommandId>,
}

pub(crate) struct Workload {
    /// In an order in which they can run.
    pub commands: Vec<PendingCommand>,
    /// The commands that each must follow.
    pub dependencies: Vec<Vec<CommandId>>,
    /// Intermediate `i` is in slot `first_slot + i`.
    pub intermediates: Vec<Intermediate>,
    pub first_slot: u32,
    pub kernels: Vec<Arc<Kernel>>,
    pub staging: Staging,
    /// How many kernels took their time from a profile.
    pub profiled: usize,
}

/// Where the parts of a graph went in a workload, so that their commands can be sized again.
#[derive(Debug, Default)]
pub(crate) struct Sites {
    /// The place of each buffer that is used.
    pub places: Vec<Option<ByteRange>>,
    /// One for each kernel. It has none if an extension makes it needless.
    pub kernels: Vec<Option<KernelSite>>,
    /// The copy of each input and output, if it passes through the host and is not empty.
    pub uploads: Vec<Option<CommandId>>,
    pub downloads: Vec<Option<CommandId>>,
}

#[derive(Debug)]
pub(crate) struct KernelSite {
    /// Its fills, and then its launches.
    pub commands: Range<CommandId>,
    pub scratch: Vec<ByteRange>,
    /// For each launch, where it reads its scalars, if they are not its arguments.
    pub entries: Vec<Option<Entry>>,
}

impl Workload {
    pub fn new(prepared: &PreparedGraph, sizes: Sizes, options: &Options) -> Result<(Self, Sites)> {
        let mut places = prepared.constants.clone();
        let staging = Staging::new(prepared, sizes, &options.placement, &mut places)?;
        let shared_slots = prepared.weight_slots.len() + staging.tensors.len();
        let workload = Self {
            commands: Vec::new(),
            dependencies: Vec::new(),
            intermediates: Vec::new(),
            first_slot: Staging::SLOTS + shared_slots as u32,
            kernels: Vec::new(),
            staging,
            profiled: 0,
        };
        let mut builder =
            Builder { prepared, sizes, options, workload, places, kernel_ids: HashMap::new() };
        let uploads = builder.uploads()?;
        let kernels = builder.kernels()?;
        let downloads = builder.downloads()?;
        builder.assignments()?;

        let Builder { mut workload, places, .. } = builder;
        let accesses = |command: CommandId| workload.commands[command].command.accesses();
        workload.dependencies = hazards::find(0..workload.commands.len(), accesses, None);
        Ok((workload, Sites { places, kernels, uploads, downloads }))
    }

    /// The intermediate that a slot holds, if it holds one.
    pub fn intermediate(&self, slot: SlotId) -> Option<usize> {
        slot.0.checked_sub(self.first_slot).map(|index| index as usize)
    }
}

/// A kernel with its launches, and the bytes to set aside for each of its scratch buffers.
struct SizedKernel<'a> {
    index: usize,
    kernel: &'a FusedKernel,
    resized: Rc<Resized>,
    scratch: Vec<u64>,
}

impl SizedKernel<'_> {
    /// Whether a scratch buffer holds counters, which must start as zeros.
    fn counts(&self, scratch: usize) -> bool {
        let mut uses = self.resized.launches.iter().flat_map(|launch| &launch.uses);
        uses.any(|it| it.atomic && it.operand == self.kernel.operands.len() + scratch)
    }
}

struct Builder<'a> {
    prepared: &'a PreparedGraph,
    sizes: Sizes<'a>,
    options: &'a Options,
    workload: Workload,
    places: Vec<Option<ByteRange>>,
    kernel_ids: HashMap<*const Kernel, KernelId>,
}

impl Builder<'_> {
    fn binder(&self) -> Binder<'_> {
        Binder { prepared: self.prepared, sizes: self.sizes, places: &self.places }
    }

    fn place(&mut self, buffer: BufferId) -> Result<ByteRange> {
        let found = &self.prepared.graph.buffers[buffer];
        let place = match self.places[buffer] {
            Some(place) => place,
            None => self.allocate(&found.name, self.sizes.reserved_for(found)?)?,
        };
        Ok(*self.places[buffer].insert(place))
    }

    fn allocate(&mut self, name: &Arc<str>, bytes: u64) -> Result<ByteRange> {
        let len = binding_len(bytes);
        let Workload { intermediates, first_slot, .. } = &mut self.workload;
        check_fits(name, len, &self.prepared.device.limits)?;
        let slot = SlotId(*first_slot + intermediates.len() as u32);
        intermediates.push(Intermediate { name: name.clone(), bytes: len, users: Vec::new() });
        Ok(ByteRange { slot, offset: 0, len })
    }

    fn push(&mut self, pending: PendingCommand) {
        let id = self.workload.commands.len();
        let ranges = match &pending.command {
            Command::Launch(launch) => launch.buffers.clone(),
            other => other.accesses().map(|access| access.region.first).collect(),
        };
        for range in ranges {
            if let Some(index) = self.workload.intermediate(range.slot) {
                self.workload.intermediates[index].users.push(id);
            }
        }
        self.workload.commands.push(pending);
    }

    /// Adds a copy or a fill, unless it has no bytes.
    fn transfer(&mut self, label: &str, command: Command, bytes: u64) -> Option<CommandId> {
        (bytes > 0).then(|| {
            let estimate = cost::transfer(&self.prepared.device, bytes);
            self.push(PendingCommand {
                label: label.into(),
                nodes: Arc::default(),
                command,
                cost: Cost::default(),
                estimate,
            });
            self.workload.commands.len() - 1
        })
    }

    /// Copies in the inputs that are on the host, and clears the status words.
    fn uploads(&mut self) -> Result<Vec<Option<CommandId>>> {
        let PreparedGraph { graph, signature, .. } = self.prepared;
        let mut uploads = vec![None; signature.inputs.len()];
        for &(port, buffer) in &graph.inputs {
            let from = self.workload.staging.inputs[port];
            if from.slot == Staging::UPLOAD {
                let to = ByteRange { len: from.len, ..self.place(buffer)? };
                let label = format!("upload {}", signature.inputs[port].name);
                uploads[port] = self.transfer(&label, Command::Copy { from, to }, from.len);
            }
        }
        if let Some(buffer) = graph.status.filter(|_| !self.options.placement.repeats) {
            let words = ByteRange { len: self.workload.staging.status.len, ..self.place(buffer)? };
            self.transfer("clear status", Command::FillZero(words), words.len);
        }
        Ok(uploads)
    }

    /// Copies out the outputs that go to the host, and the status words.
    fn downloads(&mut self) -> Result<Vec<Option<CommandId>>> {
        let PreparedGraph { graph, signature, .. } = self.prepared;
        let places = self.workload.staging.outputs.clone();
        let status = self.workload.staging.status;
        let mut download = |buffer: BufferId, name: &str, to: ByteRange| {
            if to.slot != Staging::DOWNLOAD {
                return Ok(None);
            }
            let from = ByteRange { len: to.len, ..self.place(buffer)? };
            Ok(self.transfer(&format!("download {name}"), Command::Copy { from, to }, to.len))
        };
        let outputs = graph.outputs.iter().zip(&signature.outputs).zip(places);
        let downloads = outputs.map(|((buffer, port), to)| download(*buffer, &port.name, to));
        let downloads = downloads.collect::<Result<_>>()?;
        graph.status.map(|buffer| download(buffer, "status", status)).transpose()?;
        Ok(downloads)
    }

    fn assignments(&mut self) -> Result<()> {
        let PreparedGraph { graph, signature, variables, .. } = self.prepared;
        for &(index, buffer) in &graph.assignments {
            let variable = &signature.variables[index];
            let from = self.place(buffer)?;
            let len = variable.initial.as_bytes().len() as u64;
            // Otherwise its kernel has updated it in place.
            if from != variables[index] {
                let from = ByteRange { len, ..from };
                let to = ByteRange { len, ..variables[index] };
                self.transfer(
                    &format!("assign {}", variable.name),
                    Command::Copy { from, to },
                    len,
                );
            }
        }
        Ok(())
    }

    fn kernels(&mut self) -> Result<Vec<Option<KernelSite>>> {
        let PreparedGraph { graph, lending, .. } = self.prepared;
        let mut is_needed = vec![true; graph.kernels.len()];
        for at in self.workload.staging.tensors.iter().filter_map(|tensor| tensor.extension) {
            is_needed[lending.extensions[at].kernel] = false;
        }
        let mut resizer = Resizer::new(self.prepared, self.sizes.bindings, &self.options.winners);
        let mut sized = Vec::new();
        for (index, kernel) in graph.kernels.iter().enumerate().filter(|it| is_needed[it.0]) {
            let resized = resizer.resize(index)?;
            let scratch = self.reserved_scratch(kernel, &resized)?;
            sized.push(SizedKernel { index, kernel, resized, scratch });
        }
        let mut counters = self.clear_counters(&sized)?;
        let block = self.upload_sizes(&sized)?;
        let mut sites = Vec::from_iter(graph.kernels.iter().map(|_| None));
        for kernel in &sized {
            sites[kernel.index] = Some(self.kernel(kernel, &mut counters, block.as_ref())?);
        }
        Ok(sites)
    }

    /// The bytes to set aside for each scratch buffer. It gets as much room to grow as any operand has.
    fn reserved_scratch(&self, kernel: &FusedKernel, resized: &Resized) -> Result<Vec<u64>> {
        let mut growth = 1.0f64;
        for buffer in kernel.operands.iter().filter(|_| self.sizes.room.is_some()) {
            let buffer = &self.prepared.graph.buffers[*buffer];
            let needed = buffer.bytes(self.sizes.bindings)?.max(1);
            growth = growth.max(self.sizes.reserved_for(buffer)? as f64 / needed as f64);
        }
        Ok(resized.scratch.iter().map(|bytes| (*bytes as f64 * growth).ceil() as u64).collect())
    }

    /// The counters of all kernels lie together, so that one command clears them. Returns the place of
    /// each, last first.
    fn clear_counters(&mut self, sized: &[SizedKernel]) -> Result<Vec<ByteRange>> {
        let alignment = self.prepared.device.limits.alignment;
        let mut lens = Vec::new();
        for kernel in sized {
            let own = kernel.scratch.iter().enumerate().filter(|(at, _)| kernel.counts(*at));
            lens.extend(own.map(|(_, bytes)| bytes.next_multiple_of(alignment)));
        }
        if lens.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.allocate(&"counters".into(), lens.iter().sum())?;
        self.transfer("clear counters", Command::FillZero(all), all.len);
        let mut offset = all.len;
        let place = |len: u64| {
            offset -= len;
            ByteRange { offset, len, ..all }
        };
        Ok(lens.into_iter().rev().map(place).collect())
    }

    /// The block of sizes and its place, if any launch reads one.
    fn upload_sizes(&mut self, sized: &[SizedKernel]) -> Result<Option<(SizesBlock, ByteRange)>> {
        let Some(room) = self.sizes.room else { return Ok(None) };
        let launches = sized.iter().flat_map(|kernel| &kernel.resized.launches);
        let block = SizesBlock::new(launches, room, self.prepared.device.limits.alignment);
        if block.len == 0 {
            return Ok(None);
        }
        self.workload.staging.add_sizes(block.len);
        let from = self.workload.staging.sizes;
        let to = self.allocate(&"sizes".into(), block.len)?;
        self.transfer("upload sizes", Command::Copy { from, to }, block.len);
        Ok(Some((block, to)))
    }

    fn kernel(
        &mut self,
        sized: &SizedKernel,
        counters: &mut Vec<ByteRange>,
        block: Option<&(SizesBlock, ByteRange)>,
    ) -> Result<KernelSite> {
        let kernel = sized.kernel;
        let first = self.workload.commands.len();
        for buffer in cleared_buffers(kernel) {
            self.place(buffer)?;
            let range = self.binder().whole(buffer)?;
            let label = format!("clear for {}", kernel.label);
            self.transfer(&label, Command::FillZero(range), range.len);
        }
        let place = |(at, bytes): (usize, &u64)| match counters.pop_if(|_| sized.counts(at)) {
            Some(cleared) => Ok(cleared),
            None => self.allocate(&kernel.label, *bytes),
        };
        let scratch: Vec<ByteRange> =
            sized.scratch.iter().enumerate().map(place).collect::<Result<_>>()?;
        let mut entries = Vec::new();
        for (index, sized) in sized.resized.launches.iter().enumerate() {
            let SizedLaunch { uses, cost, .. } = sized;
            for buffer in uses.iter().filter_map(|it| kernel.operands.get(it.operand)) {
                self.place(*buffer)?;
            }
            let (buffers, accesses) = self.binder().launch(kernel, &scratch, uses)?;
            let label = if index == 0 {
                kernel.label.clone()
            } else {
                format!("{} (part {})", kernel.label, index + 1).into()
            };
            let mut estimate = cost::kernel(&self.prepared.device, cost);
            if let Some(measured) =
                self.options.profile.as_ref().and_then(|profile| profile.time_us(&label, cost))
            {
                estimate.time_us = measured;
                self.workload.profiled += 1;
            }
            let entry = block.and_then(|(block, _)| block.entry(sized));
            let work = self.work(sized, entry.is_some());
            let mut launch = Launch { label: label.clone(), work, buffers, accesses };
            if let Some((Entry { offset, len }, (_, place))) = entry.zip(block) {
                bind_sizes(&mut launch, ByteRange { offset, len, ..*place });
            }
            entries.push(entry);
            let command = Command::Launch(launch);
            let nodes = kernel.nodes.clone();
            self.push(PendingCommand { label, nodes, command, cost: *cost, estimate });
        }
        Ok(KernelSite { commands: first..self.workload.commands.len(), scratch, entries })
    }

    fn work(&mut self, launch: &SizedLaunch, is_indirect: bool) -> Work {
        match &launch.work {
            LaunchWork::Gemm(gemm) => Work::Gemm(*gemm),
            LaunchWork::Kernel { kernel, grid, scalars } => {
                let (kernel, scalars) = match launch.indirect.as_ref().filter(|_| is_indirect) {
                    Some(indirect) => (&indirect.kernel, Vec::new()),
                    None => (kernel, scalars.clone()),
                };
                let kernels = &mut self.workload.kernels;
                let mut add = || {
                    kernels.push(kernel.clone());
                    KernelId(kernels.len() as u32 - 1)
                };
                // Over a range of sizes each launch may take another kernel, and so has its own entry.
                let id = match self.sizes.room {
                    Some(_) => add(),
                    None => *self.kernel_ids.entry(Arc::as_ptr(kernel)).or_insert_with(add),
                };
                Work::Kernel { kernel: id, grid: *grid, scalars }
            }
        }
    }
}
