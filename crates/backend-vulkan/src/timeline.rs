//! Points in the work of streams, and events, which are sets of them.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use parking_lot::Mutex;
use streamloom_device_api::callbacks::{EarlierWork, Ticket};
use streamloom_device_api::{Error, Event, Result};

use crate::context::Context;

/// A timeline semaphore that counts one stream's finished batches.
pub(crate) struct Timeline {
    pub(crate) raw: vk::Semaphore,
    context: Arc<Context>,
}

impl Timeline {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device was opened with timeline semaphores.
        let raw = unsafe { context.device.create_semaphore(&info, None) };
        Ok(Self { raw: context.outcome("vkCreateSemaphore", raw)?, context: context.clone() })
    }

    /// Whether `batch`, which has been submitted, is done within `timeout_ns`. A failure loses the
    /// device, since nothing can then be said of its work.
    pub(crate) fn wait(&self, batch: u64, timeout_ns: u64) -> VkResult<bool> {
        let semaphores = [self.raw];
        let values = [batch];
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is a live timeline of this device.
        match unsafe { self.context.device.wait_semaphores(&info, timeout_ns) } {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(code) => {
                self.context.lose(Error::Lost(format!("vkWaitSemaphores failed with {code:?}")));
                Err(code)
            }
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: each batch in flight that waits for it or signals it holds it.
        unsafe { self.context.device.destroy_semaphore(self.raw, None) };
    }
}

/// Batches and callbacks, all handed over already, that some later work must follow.
#[derive(Clone)]
pub(crate) struct Mark {
    pub(crate) context: Arc<Context>,
    /// At most one for each timeline.
    pub(crate) batches: Vec<(Arc<Timeline>, u64)>,
    pub(crate) last_callback: Ticket,
}

impl Mark {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, batches: Vec::new(), last_callback: Ticket::default() }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        for (timeline, batch) in &other.batches {
            match self.batches.iter_mut().find(|(known, _)| Arc::ptr_eq(known, timeline)) {
                Some((_, known)) => *known = (*known).max(*batch),
                None => self.batches.push((timeline.clone(), *batch)),
            }
        }
        self.last_callback = self.last_callback.max(other.last_callback);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.batches.is_empty() && self.last_callback == Ticket::default()
    }

    pub(crate) fn wait_for_callbacks(&mut self) {
        self.context.callbacks.wait(std::mem::take(&mut self.last_callback));
    }

    fn is_reached(&self) -> Result<bool> {
        let reached = self.context.callbacks.is_done(self.last_callback)
            && self.batches.iter().all(|(timeline, batch)| timeline.wait(*batch, 0) == Ok(true));
        self.context.check().map(|()| reached)
    }
}

impl EarlierWork for Mark {
    /// Blocks even if the device is lost, for a callback's panic does not stop the queues.
    fn wait_until_done(&mut self) -> Result<()> {
        self.wait_for_callbacks();
        self.batches.iter().for_each(|(timeline, batch)| _ = timeline.wait(*batch, u64::MAX));
        self.context.check()
    }

    fn lose_device(&self, cause: Error) {
        self.context.lose(cause);
    }
}

/// An event of a [`VulkanDevice`](crate::VulkanDevice): values of its streams' timeline semaphores.
pub struct VulkanEvent(Mutex<Option<Mark>>);

impl VulkanEvent {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub(crate) fn set(&self, mark: Mark) {
        *self.0.lock() = Some(mark);
    }

    pub(crate) fn latest(&self) -> Option<Mark> {
        self.0.lock().clone()
    }
}

impl Event for VulkanEvent {
    fn is_complete(&self) -> Result<bool> {
        self.latest().map_or(Ok(true), |mark| mark.is_reached())
    }

    fn synchronize(&self) -> Result<()> {
        self.latest().map_or(Ok(()), |mut mark| mark.wait_until_done())
    }
}
