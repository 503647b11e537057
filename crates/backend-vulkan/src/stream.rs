//! Streams.
//!
//! A stream holds commands back, and submits them as one batch, or as several if they would take
//! long. Each batch waits on the device for the one before it and for the events since, so it does not
//! matter which streams share a queue.
//! Only what has been submitted is ever waited for: the host holds a batch back until the callbacks
//! that precede it have returned, so that no queue stalls on the host.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use streamloom_device_api::callbacks::EarlierWork;
use streamloom_device_api::{Result, Slice, Stream, check};

use crate::context::Context;
use crate::op::{self, Op};
use crate::recording::Recording;
use crate::timeline::{Mark, Timeline};
use crate::{VulkanEvent, VulkanKernel, VulkanMemory, VulkanReplay, VulkanTimer};

/// How many finished recordings a stream keeps, so that a warm run creates none.
const MAX_SPARE: usize = 8;

/// What a submitted batch keeps alive.
struct Batch {
    number: u64,
    recording: Arc<Recording>,
    _awaited: Vec<(Arc<Timeline>, u64)>,
}

/// A stream of a [`VulkanDevice`](crate::VulkanDevice).
pub struct VulkanStream {
    held: Vec<Op>,
    /// All that precedes the held commands.
    mark: Mark,
    timeline: Arc<Timeline>,
    submitted: u64,
    /// Chosen at the first batch, since a program's side streams never submit one.
    queue: Option<usize>,
    in_flight: VecDeque<Batch>,
    spare: Vec<Recording>,
}

impl VulkanStream {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        context.check()?;
        Ok(Self {
            held: Vec::new(),
            mark: Mark::new(context.clone()),
            timeline: Arc::new(Timeline::new(context)?),
            submitted: 0,
            queue: None,
            in_flight: VecDeque::new(),
            spare: Vec::new(),
        })
    }

    pub(crate) fn context(&self) -> &Context {
        &self.mark.context
    }

    /// Queues `ops` after all that is held already.
    pub(crate) fn hold(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<()> {
        self.context().check()?;
        self.held.extend((!self.held.is_empty()).then_some(Op::Barrier));
        self.held.extend(ops);
        Ok(())
    }

    /// Makes later work on this stream follow all the work of `other`.
    pub(crate) fn follow(&mut self, other: &mut Self) -> Result<()> {
        other.flush()?;
        self.wait_for(&other.mark)
    }

    fn wait_for(&mut self, mark: &Mark) -> Result<()> {
        self.context().owns(&mark.context, "a stream or an event")?;
        if !mark.is_empty() {
            // What is held need not wait.
            self.flush()?;
            self.mark.extend(mark);
        }
        self.context().check()
    }

    fn submit(&mut self, recording: Arc<Recording>) -> Result<()> {
        self.mark.wait_for_callbacks();
        let Mark { context, batches, .. } = &mut self.mark;
        context.check()?;
        let (awaited, values): (Vec<_>, Vec<_>) =
            batches.iter().map(|(timeline, batch)| (timeline.raw, *batch)).unzip();
        let stages = vec![vk::PipelineStageFlags::ALL_COMMANDS; awaited.len()];
        let number = self.submitted + 1;
        let mut timelines = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&values)
            .signal_semaphore_values(std::slice::from_ref(&number));
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&awaited)
            .wait_dst_stage_mask(&stages)
            .command_buffers(std::slice::from_ref(&recording.commands))
            .signal_semaphores(std::slice::from_ref(&self.timeline.raw))
            .push_next(&mut timelines);
        let queue = context.queue(&mut self.queue).lock();
        // SAFETY: the queue is locked; every value waited for has been submitted; the stream's last
        // batch is among them or is done, so its values rise; and `in_flight` holds all that is named.
        let outcome = unsafe { context.device.queue_submit(*queue, &[info], vk::Fence::null()) };
        drop(queue);
        context.outcome("vkQueueSubmit", outcome)?;
        self.submitted = number;
        let awaited = std::mem::replace(batches, vec![(self.timeline.clone(), number)]);
        self.in_flight.push_back(Batch { number, recording, _awaited: awaited });
        Ok(())
    }

    /// Lets go of what the finished batches held.
    fn retire(&mut self) {
        let is_done = |batch: &mut Batch| self.timeline.wait(batch.number, 0) == Ok(true);
        while let Some(batch) = self.in_flight.pop_front_if(is_done) {
            if let Some(recording) = Arc::into_inner(batch.recording)
                && self.spare.len() < MAX_SPARE
            {
                // SAFETY: this batch is done, and any other that used the recording would hold it.
                self.spare.extend(unsafe { recording.cleared() });
            }
        }
    }
}

impl Stream for VulkanStream {
    type Memory = VulkanMemory;
    type Event = VulkanEvent;
    type Kernel = VulkanKernel;
    type Timer = VulkanTimer;
    type Replay = VulkanReplay;

    unsafe fn launch(
        &mut self,
        kernel: &VulkanKernel,
        grid: [u32; 3],
        buffers: &[Slice<'_, VulkanMemory>],
        scalars: &[u32],
    ) -> Result<()> {
        self.hold([Op::launch(self.context(), kernel, grid, buffers, scalars)?])
    }

    unsafe fn copy(
        &mut self,
        from: Slice<'_, VulkanMemory>,
        to: Slice<'_, VulkanMemory>,
    ) -> Result<()> {
        self.hold([Op::copy(self.context(), from, to)?])
    }

    unsafe fn fill_zero(&mut self, slice: Slice<'_, VulkanMemory>) -> Result<()> {
        self.hold([Op::fill_zero(self.context(), slice)?])
    }

    unsafe fn replay(&mut self, replay: &VulkanReplay) -> Result<()> {
        self.context().owns(&replay.context, "a replay")?;
        self.flush()?;
        self.retire();
        replay.batches.iter().try_for_each(|batch| self.submit(batch.clone()))
    }

    fn record(&mut self, event: &VulkanEvent) -> Result<()> {
        self.flush()?;
        event.set(self.mark.clone());
        Ok(())
    }

    fn wait(&mut self, event: &VulkanEvent) -> Result<()> {
        self.context().check()?;
        self.wait_for(&event.latest().ok_or_else(check::never_recorded)?)
    }

    fn callback(&mut self, function: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.flush()?;
        self.mark.last_callback = self.context().callbacks.push(self.mark.clone(), function)?;
        Ok(())
    }

    fn stamp(&mut self, timer: &VulkanTimer, index: usize) -> Result<()> {
        self.hold([timer.stamp(self.context(), index)?])
    }

    fn flush(&mut self) -> Result<()> {
        let ops = std::mem::take(&mut self.held);
        self.context().check()?;
        if ops.is_empty() {
            return Ok(());
        }
        self.retire();
        for batch in op::batches(self.context(), ops) {
            let blank = self.spare.pop().map_or_else(|| Recording::new(&self.mark.context), Ok)?;
            self.submit(Arc::new(blank.of(batch, vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT)?))?;
        }
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        // Earlier batches must be waited for even if this one is refused.
        let flushed = self.flush();
        let waited = self.mark.wait_until_done();
        self.retire();
        waited.and(flushed)
    }
}

impl Drop for VulkanStream {
    fn drop(&mut self) {
        let Err(error) = self.synchronize() else { return };
        tracing::debug!(%error, "a dropped stream's work failed");
        // A device that the driver has lost uses nothing. After any other failure to wait, it may.
        let waited = self.timeline.wait(self.submitted, u64::MAX);
        if waited.is_err_and(|code| code != vk::Result::ERROR_DEVICE_LOST) {
            std::mem::forget((std::mem::take(&mut self.in_flight), self.timeline.clone()));
        }
    }
}
