//! What tuning needs of a planner: the kernels that it may time, and a program that runs one alone.
//!
//! Nothing is timed here. The winners come back in [`Options`](crate::Options), like any other input.

use std::collections::HashSet;
use std::sync::Arc;

use streamloom_device_api::{
    Access, AccessKind, ByteRange, Command, KernelId, Launch, Limits, MemoryKind, Program, Slot,
    SlotId, Work,
};
use streamloom_graph::Bindings;
use streamloom_kernel::{LaunchWork, Lowering, Offer, Picks, SizedLaunch};

use crate::error::at_node;
use crate::lengths::{binding_len, check_fits};
use crate::prepared::PreparedKernel;
use crate::{Error, Planner, Result, verify};

/// A generated kernel at one shape.
#[derive(Debug)]
pub struct Tunable<'a> {
    /// The node that it is named after.
    pub label: &'a Arc<str>,
    /// Describes the device, the kernel and its sizes, roughly. Kernels of one class share their picks.
    pub class: String,
    limits: &'a Limits,
    lowering: &'a Lowering,
    bindings: &'a Bindings,
    bytes: Vec<u64>,
}

impl Planner {
    /// One kernel of each class that a plan for these `bindings` has.
    pub fn tunables<'a>(&'a self, bindings: &'a Bindings) -> Result<Vec<Tunable<'a>>> {
        let mut seen = HashSet::new();
        let mut all = Vec::new();
        for (kernel, prepared) in self.prepared.graph.kernels.iter().zip(&self.prepared.kernels) {
            if let PreparedKernel::Generated(lowering) = prepared
                && seen.insert(Arc::as_ptr(lowering))
            {
                let bytes = kernel
                    .operands
                    .iter()
                    .map(|it| self.prepared.graph.buffers[*it].bytes(bindings));
                let label = &kernel.label;
                let bytes = bytes.collect::<Result<_>>()?;
                let class = lowering.class(bindings).map_err(at_node(label))?;
                all.push(Tunable {
                    label,
                    class,
                    limits: &self.prepared.device.limits,
                    lowering,
                    bindings,
                    bytes,
                });
            }
        }
        Ok(all)
    }
}

impl Tunable<'_> {
    /// The choices that it has once these `picks` are made.
    pub fn offers(&self, picks: &Picks) -> Result<Vec<Offer>> {
        self.lowering.offers(self.bindings, &self.bytes, picks).map_err(at_node(self.label))
    }

    /// How many of a trial's slots are operands, which may hold anything. The rest are scratch.
    pub fn operands(&self) -> usize {
        self.bytes.len()
    }

    /// A verified program that runs it `times` times with these `picks`, on one stream. Each operand
    /// and scratch buffer is a slot of its own. Scratch must hold zeros at first.
    pub fn trial(&self, picks: &Picks, times: usize) -> Result<Program> {
        let resized = self.lowering.resize_with(self.bindings, &self.bytes, Some(picks));
        let resized = resized.map_err(at_node(self.label))?;
        let mut program = Program::default();
        let limits = self.limits;
        for bytes in self.bytes.iter().chain(&resized.scratch).copied().map(binding_len) {
            check_fits(self.label, bytes, limits)?;
            program.slots.push(Slot { kind: MemoryKind::Device, bytes, initialized: true });
        }
        let mut once = Vec::new();
        for SizedLaunch { work, uses, .. } in resized.launches {
            let mut buffers = Vec::new();
            let mut accesses = Vec::new();
            for it in uses {
                let whole = program.slots[it.operand].bytes;
                let [offset, len] = it.page.unwrap_or([0, whole]);
                let range = ByteRange {
                    slot: SlotId(it.operand as u32),
                    offset,
                    len: len.min(whole - offset),
                };
                if range.len > limits.max_binding {
                    let label = self.label;
                    return Err(Error::Unsupported(format!("`{label}` needs too large a binding")));
                }
                let kinds = [AccessKind::Read, AccessKind::Write, AccessKind::Atomic];
                let kinds =
                    kinds.into_iter().zip([it.reads, it.writes, it.atomic]).filter(|it| it.1);
                accesses.extend(kinds.map(|(kind, _)| Access { kind, region: range.into() }));
                buffers.push(range);
            }
            let work = match work {
                LaunchWork::Gemm(gemm) => Work::Gemm(gemm),
                LaunchWork::Kernel { kernel, grid, scalars } => {
                    program.kernels.push(kernel);
                    Work::Kernel {
                        kernel: KernelId(program.kernels.len() as u32 - 1),
                        grid,
                        scalars,
                    }
                }
            };
            once.push(Command::Launch(Launch {
                label: self.label.clone(),
                work,
                buffers,
                accesses,
            }));
        }
        program.streams = vec![once.iter().cycle().take(once.len() * times).cloned().collect()];
        verify(&program).map_err(|violation| Error::Unsound(violation.into()))?;
        Ok(program)
    }
}
