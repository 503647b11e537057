//! Vulkan's part in lowering commands: the objects that they name, and the barriers between them.

use std::sync::Arc;

use streamloom_device_api::check::Signature;
use streamloom_device_api::lowering::{self, Lowering};
use streamloom_device_api::{Limits, Position, Program, Resources, Result, watchdog};

use crate::context::Context;
use crate::kernel::Pipeline;
use crate::timer::Stamp;
use crate::{VulkanDevice, VulkanKernel, VulkanMemory, levels};

pub(crate) type Op = lowering::Op<Context>;
pub(crate) type Dispatch = lowering::Dispatch<Context>;
pub(crate) type Span = lowering::Span<VulkanMemory>;

impl Lowering for Context {
    type Memory = VulkanMemory;
    type Kernel = VulkanKernel;
    type Bound = Arc<Pipeline>;
    type Stamp = Stamp;

    fn limits(&self) -> &Limits {
        &self.physical.info.limits
    }

    fn check_memory(&self, memory: &VulkanMemory) -> Result<()> {
        self.owns(memory.context(), "the memory")
    }

    fn signature<'k>(&self, kernel: &'k VulkanKernel) -> Result<&'k Signature> {
        self.owns(&kernel.0.context, "a kernel")?;
        Ok(&kernel.0.signature)
    }

    /// The descriptor sets come later, from the pool of the recording that takes the dispatch.
    fn bind(&self, kernel: &VulkanKernel, _: &[Span]) -> Result<Arc<Pipeline>> {
        Ok(kernel.0.clone())
    }
}

/// All of a program's streams as one list, whose barriers stand in for the events.
pub(crate) fn lower(
    context: &Context,
    program: &Program,
    resources: &Resources<'_, VulkanDevice>,
) -> Result<Vec<Op>> {
    context.check()?;
    resources.check(program)?;
    let lower = |position| Op::command(context, program.command(position), resources);
    order(program)?.into_iter().map(|position| position.map_or(Ok(Op::Barrier), lower)).collect()
}

/// The command that each of those ops stands for, or nothing for a barrier.
pub(crate) fn order(program: &Program) -> Result<Vec<Option<Position>>> {
    let mut order = Vec::new();
    for group in levels::groups(program)? {
        order.extend((!order.is_empty()).then_some(None));
        order.extend(group.into_iter().map(Some));
    }
    Ok(order)
}

/// Cuts `ops` into batches that are each short enough to submit.
pub(crate) fn batches(context: &Context, ops: Vec<Op>) -> Vec<Vec<Op>> {
    let rates = &context.physical.info.rates;
    let lengths = watchdog::submission_lengths(rates, ops.iter().map(Op::bytes));
    let mut rest = ops.into_iter();
    lengths.into_iter().map(|length| rest.by_ref().take(length).collect()).collect()
}
