//! Programs that are recorded once, and brought up to date for other sizes and tensors.

use std::collections::HashSet;
use std::sync::Arc;

use ash::vk;
use streamloom_device_api::{Position, Program, Resources, Result, watchdog};

use crate::VulkanDevice;
use crate::context::Context;
use crate::op::{self, Op};
use crate::recording::Recording;

const USAGE: vk::CommandBufferUsageFlags = vk::CommandBufferUsageFlags::SIMULTANEOUS_USE;

/// A program prepared by a [`VulkanDevice`]: a command buffer for each batch,
/// which any number of runs may have in flight.
pub struct VulkanReplay {
    pub(crate) batches: Vec<Arc<Recording>>,
    pub(crate) context: Arc<Context>,
    /// The command of each op, or nothing for a barrier.
    order: Vec<Option<Position>>,
}

impl VulkanReplay {
    pub(crate) fn new(
        context: &Arc<Context>,
        program: &Program,
        resources: &Resources<'_, VulkanDevice>,
    ) -> Result<Self> {
        let ops = op::lower(context, program, resources)?;
        let record = |batch| Ok(Arc::new(Recording::new(context)?.of(batch, USAGE)?));
        let batches = op::batches(context, ops).into_iter().map(record).collect::<Result<_>>()?;
        Ok(Self { batches, context: context.clone(), order: op::order(program)? })
    }

    /// A command buffer cannot be patched, so those that have a changed command are encoded again. The
    /// other commands keep their descriptor sets, which are most of the work.
    ///
    /// # Safety
    ///
    /// As for `Device::update`.
    pub(crate) unsafe fn update(
        &mut self,
        program: &Program,
        changed: &[Position],
        resources: &Resources<'_, VulkanDevice>,
    ) -> Result<bool> {
        let context = &self.context;
        context.check()?;
        resources.check(program)?;
        // Other sizes may need barriers elsewhere.
        if op::order(program)? != self.order {
            return Ok(false);
        }
        let changed: HashSet<&Position> = changed.iter().collect();
        let mut order = self.order.iter();
        let mut replacements = Vec::new();
        let mut bytes = Vec::new();
        for batch in &self.batches {
            let mut own = Vec::new();
            for (index, (old, position)) in batch.ops().iter().zip(&mut order).enumerate() {
                let position = position.filter(|it| changed.contains(it));
                let new =
                    position.map(|at| Op::command(&**context, program.command(at), resources));
                let new = new.transpose()?;
                bytes.push(new.as_ref().unwrap_or(old).bytes());
                own.extend(new.map(|new| (index, new)));
            }
            replacements.push(own);
        }
        // They may also make a batch too long for the watchdog.
        let lengths = watchdog::submission_lengths(&context.physical.info.rates, bytes);
        if !lengths.into_iter().eq(self.batches.iter().map(|batch| batch.ops().len())) {
            return Ok(false);
        }
        // A stream lets go of a batch only when it finds it done.
        let Some(batches) = self.batches.iter_mut().map(Arc::get_mut).collect::<Option<Vec<_>>>()
        else {
            return Ok(false);
        };
        for (batch, own) in batches.into_iter().zip(replacements).filter(|it| !it.1.is_empty()) {
            // SAFETY: the caller says that it is not in flight, and that each command keeps its kind.
            unsafe { batch.replace(own, USAGE) }?;
        }
        Ok(true)
    }
}
