//! The commands of one run at one shape, before they have streams or addresses.
//!
//! Each intermediate value has a slot of its own here. Packing later moves it into an arena.

use std::collections::HashMap;
use std::sync::Arc;

use streamloom_device_api::{
    Access, AccessKind, ByteRange, Command, Kernel, KernelId, Launch, Region, SlotId, Work,
};
use streamloom_graph::{Bindings, Dim, Initial};
use streamloom_kernel::{Cost, LaunchWork, Resized, SizedLaunch, Use};

use crate::cost::{self, Estimate};
use crate::error::at_node;
use crate::fuse::{BufferId, FusedKernel, Part};
use crate::hazards::CommandId;
use crate::lengths::{binding_len, check_fits};
use crate::prepared::{PreparedGraph, PreparedKernel};
use crate::{Error, Options, Result, Staging, hazards};

/// A part with more runs than this is declared as the whole range that it spans. That only adds
/// ordering, and keeps planning and verifying quick.
const MAX_RUNS: u64 = 256;

/// A launch, copy or fill that has no stream yet, and whose intermediates have no addresses.
pub(crate) struct PendingCommand {
    pub label: Arc<str>,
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

impl Workload {
    pub fn new(prepared: &PreparedGraph, bindings: &Bindings, options: &Options) -> Result<Self> {
        let graph = &prepared.graph;
        let mut places = prepared.constants.clone();
        let staging = Staging::new(
            &prepared.signature,
            graph,
            &prepared.device.limits,
            bindings,
            &options.placement,
            &mut places,
        )?;
        let first_slot = Staging::SLOTS + prepared.weight_slots.len() as u32;
        let workload = Self {
            commands: Vec::new(),
            dependencies: Vec::new(),
            intermediates: Vec::new(),
            first_slot,
            kernels: Vec::new(),
            staging,
            profiled: 0,
        };
        let mut builder =
            Builder { prepared, bindings, options, workload, places, kernel_ids: HashMap::new() };
        for (port, buffer) in &graph.inputs {
            let from = builder.workload.staging.inputs[*port];
            if from.slot != Staging::UPLOAD {
                continue;
            }
            let to = ByteRange { len: from.len, ..builder.place(*buffer)? };
            builder.transfer(
                &format!("upload {}", prepared.signature.inputs[*port].name),
                Command::Copy { from, to },
                from.len,
            );
        }
        let status = builder.workload.staging.status;
        if let Some(buffer) = graph.status {
            let words = ByteRange { len: status.len, ..builder.place(buffer)? };
            builder.transfer("clear status", Command::FillZero(words), words.len);
        }
        let kernels = graph.kernels.iter().zip(&prepared.kernels);
        let sized = kernels.map(|(kernel, code)| builder.resize(kernel, code));
        let sized: Vec<Resized> = sized.collect::<Result<_>>()?;
        let mut counters = builder.clear_counters(&sized)?;
        for (kernel, resized) in graph.kernels.iter().zip(sized) {
            builder.kernel(kernel, resized, &mut counters)?;
        }
        let outputs = graph
            .outputs
            .iter()
            .zip(&prepared.signature.outputs)
            .zip(builder.workload.staging.outputs.clone());
        let outputs = outputs.map(|((buffer, port), to)| (*buffer, port.name.as_str(), to));
        let outputs = outputs.filter(|(.., to)| to.slot == Staging::DOWNLOAD);
        for (buffer, name, to) in
            outputs.chain(graph.status.map(|buffer| (buffer, "status", status)))
        {
            let from = ByteRange { len: to.len, ..builder.place(buffer)? };
            builder.transfer(&format!("download {name}"), Command::Copy { from, to }, to.len);
        }
        for &(index, buffer) in &graph.assignments {
            let variable = &prepared.signature.variables[index];
            let from = builder.place(buffer)?;
            let len = variable.initial.as_bytes().len() as u64;
            // Otherwise its kernel has updated it in place.
            if from != prepared.variables[index] {
                let from = ByteRange { len, ..from };
                let to = ByteRange { len, ..prepared.variables[index] };
                builder.transfer(
                    &format!("assign {}", variable.name),
                    Command::Copy { from, to },
                    len,
                );
            }
        }
        let mut workload = builder.workload;
        let accesses = |command: CommandId| workload.commands[command].command.accesses();
        workload.dependencies = hazards::find(0..workload.commands.len(), accesses, None);
        Ok(workload)
    }

    /// The intermediate that a slot holds, if it holds one.
    pub fn intermediate(&self, slot: SlotId) -> Option<usize> {
        slot.0.checked_sub(self.first_slot).map(|index| index as usize)
    }
}

/// Whether a kernel's scratch buffer holds counters, which must start as zeros.
fn counts(kernel: &FusedKernel, resized: &Resized, scratch: usize) -> bool {
    let mut uses = resized.launches.iter().flat_map(|launch| &launch.uses);
    uses.any(|it| it.atomic && it.operand == kernel.operands.len() + scratch)
}

struct Builder<'a> {
    prepared: &'a PreparedGraph,
    bindings: &'a Bindings,
    options: &'a Options,
    workload: Workload,
    places: Vec<Option<ByteRange>>,
    kernel_ids: HashMap<*const Kernel, KernelId>,
}

impl Builder<'_> {
    fn bytes(&self, buffer: BufferId) -> Result<u64> {
        self.prepared.graph.buffers[buffer].bytes(self.bindings)
    }

    fn place(&mut self, buffer: BufferId) -> Result<ByteRange> {
        let place = match self.places[buffer] {
            Some(place) => place,
            None => {
                self.allocate(&self.prepared.graph.buffers[buffer].name, self.bytes(buffer)?)?
            }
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

    fn transfer(&mut self, label: &str, command: Command, bytes: u64) {
        if bytes > 0 {
            let estimate = cost::transfer(&self.prepared.device, bytes);
            self.push(PendingCommand {
                label: label.into(),
                command,
                cost: Cost::default(),
                estimate,
            });
        }
    }

    /// The bytes of a part of a buffer, unless there are none.
    fn region(&mut self, buffer: BufferId, part: &Part) -> Result<Option<Region>> {
        let place = self.place(buffer)?;
        let size = self.prepared.graph.buffers[buffer].dtype.size() as u64;
        let value = |dim: &Dim| dim.eval(self.bindings).map(|value| value as u64);
        let count = value(&part.count)?;
        let len = value(&part.len)? * size;
        if count == 0 || len == 0 {
            return Ok(None);
        }
        let offset = place.offset + value(&part.offset)? * size;
        let stride = value(&part.stride)? * size;
        Ok(Some(match count == 1 || count > MAX_RUNS || len == stride {
            true => ByteRange { offset, len: (count - 1) * stride + len, ..place }.into(),
            false => Region { first: ByteRange { offset, len, ..place }, count, stride },
        }))
    }

    /// The range that a launch binds for one operand, and the bytes of it that it touches.
    fn bind(
        &mut self,
        kernel: &FusedKernel,
        scratch: &[ByteRange],
        it: Use,
    ) -> Result<(ByteRange, Vec<Access>)> {
        let updates = if it.atomic { AccessKind::Atomic } else { AccessKind::Write };
        let buffer = kernel.operands.get(it.operand).copied();
        // A launch may read what an earlier one of its kernel has stored.
        let is_input = kernel.reads.iter().any(|(of, _)| Some(*of) == buffer);
        let kinds = [
            (it.reads, AccessKind::Read, if is_input { &kernel.reads } else { &kernel.writes }),
            (it.writes || it.atomic, updates, &kernel.writes),
        ];
        let mut range = buffer
            .map_or_else(|| Ok(scratch[it.operand - kernel.operands.len()]), |it| self.place(it))?;
        let mut accesses = Vec::new();
        for (_, kind, parts) in kinds.into_iter().filter(|(applies, ..)| *applies) {
            let Some(buffer) = buffer else {
                accesses.push(Access { kind, region: range.into() });
                continue;
            };
            for (_, part) in parts.iter().filter(|(of, _)| *of == buffer) {
                accesses.extend(self.region(buffer, part)?.map(|region| Access { kind, region }));
            }
        }
        // What a launch both writes and reads in a buffer that starts undefined, it has written itself.
        if it.writes && (buffer.is_none() || kernel.initial(it.operand) == Some(Initial::Undefined))
        {
            accesses.retain(|access| access.kind != AccessKind::Read);
        }
        if let Some([start, len]) = it.page {
            range = ByteRange {
                offset: range.offset + start,
                len: len.min(range.len - start),
                ..range
            };
            accesses.retain_mut(|Access { region, .. }| {
                let end =
                    region.first.offset + (region.count - 1) * region.stride + region.first.len;
                let offset = region.first.offset.max(range.offset);
                let end = end.min(range.offset + range.len);
                *region = ByteRange { offset, len: end.saturating_sub(offset), ..range }.into();
                offset < end
            });
        }
        match self.prepared.device.limits.max_binding {
            limit if range.len <= limit => Ok((range, accesses)),
            limit => Err(Error::Unsupported(format!(
                "cannot run node `{}`: it needs a buffer of {} bytes, and this device binds at most {limit} at once",
                kernel.label, range.len
            ))),
        }
    }

    fn resize(&self, kernel: &FusedKernel, code: &PreparedKernel) -> Result<Resized> {
        let sizes: Vec<u64> =
            kernel.operands.iter().map(|buffer| self.bytes(*buffer)).collect::<Result<_>>()?;
        code.resize(&self.prepared.device, self.bindings, &sizes, &self.options.winners)
            .map_err(at_node(&kernel.label))
    }

    /// The counters of all kernels lie together, so that one command clears them. Returns the place of
    /// each, last first.
    fn clear_counters(&mut self, sized: &[Resized]) -> Result<Vec<ByteRange>> {
        let mut lens = Vec::new();
        for (kernel, resized) in self.prepared.graph.kernels.iter().zip(sized) {
            let own = resized.scratch.iter().enumerate().filter(|it| counts(kernel, resized, it.0));
            lens.extend(
                own.map(|(_, bytes)| bytes.next_multiple_of(self.prepared.device.limits.alignment)),
            );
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

    fn kernel(
        &mut self,
        kernel: &FusedKernel,
        resized: Resized,
        counters: &mut Vec<ByteRange>,
    ) -> Result<()> {
        let starts_as_zero = |operand: &usize| kernel.initial(*operand) == Some(Initial::Zero);
        for buffer in
            (0..kernel.operands.len()).filter(starts_as_zero).map(|at| kernel.operands[at])
        {
            let range = ByteRange { len: self.bytes(buffer)?, ..self.place(buffer)? };
            self.transfer(
                &format!("clear for {}", kernel.label),
                Command::FillZero(range),
                range.len,
            );
        }
        let place = |(index, bytes): (usize, &u64)| match counters
            .pop_if(|_| counts(kernel, &resized, index))
        {
            Some(cleared) => Ok(cleared),
            None => self.allocate(&kernel.label, *bytes),
        };
        let scratch: Vec<ByteRange> =
            resized.scratch.iter().enumerate().map(place).collect::<Result<_>>()?;
        for (index, SizedLaunch { work, uses, cost }) in resized.launches.into_iter().enumerate() {
            let mut buffers = Vec::new();
            let mut accesses = Vec::new();
            for it in uses {
                let (range, touched) = self.bind(kernel, &scratch, it)?;
                buffers.push(range);
                accesses.extend(touched);
            }
            let label = if index == 0 {
                kernel.label.clone()
            } else {
                format!("{} (part {})", kernel.label, index + 1).into()
            };
            let mut estimate = cost::kernel(&self.prepared.device, &cost);
            if let Some(measured) =
                self.options.profile.as_ref().and_then(|profile| profile.time_us(&label, &cost))
            {
                estimate.time_us = measured;
                self.workload.profiled += 1;
            }
            let launch = Launch { label: label.clone(), work: self.work(work), buffers, accesses };
            self.push(PendingCommand { label, command: Command::Launch(launch), cost, estimate });
        }
        Ok(())
    }

    fn work(&mut self, work: LaunchWork) -> Work {
        match work {
            LaunchWork::Gemm(gemm) => Work::Gemm(gemm),
            LaunchWork::Kernel { kernel, grid, scalars } => {
                let kernels = &mut self.workload.kernels;
                let id = *self.kernel_ids.entry(Arc::as_ptr(&kernel)).or_insert_with(|| {
                    kernels.push(kernel);
                    KernelId(kernels.len() as u32 - 1)
                });
                Work::Kernel { kernel: id, grid, scalars }
            }
        }
    }
}
