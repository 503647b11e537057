//! Streams and events on one queue.
//!
//! A record submits what its stream has held back, and the queue runs batches in order. So a wait
//! has nothing to do on the device. Only callbacks run outside the queue: the host holds a batch
//! back until the callbacks that precede it have returned.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use streamloom_device_api::callbacks::{EarlierWork, Ticket};
use streamloom_device_api::{Error, Event, Position, Result, Slice, Stream, check, watchdog};

use crate::context::{Context, Submission};
use crate::op::{self, Op};
use crate::{WgpuKernel, WgpuMemory, WgpuTimer};

/// The submissions and callbacks up to some point.
#[derive(Clone)]
struct Mark {
    submission: Option<Submission>,
    last_callback: Ticket,
    context: Arc<Context>,
}

impl Mark {
    fn extend(&mut self, other: Self) {
        let serial = |mark: &Self| mark.submission.as_ref().map(|submission| submission.serial);
        self.last_callback = self.last_callback.max(other.last_callback);
        if serial(&other) > serial(self) {
            self.submission = other.submission;
        }
    }

    fn is_submission_done(&self, timeout: Option<Duration>) -> Result<bool> {
        match &self.submission {
            Some(submission) => self.context.wait(submission, timeout),
            None => self.context.check().map(|()| true),
        }
    }

    fn is_reached(&self) -> Result<bool> {
        let called = self.context.callbacks.is_done(self.last_callback);
        Ok(self.is_submission_done(Some(Duration::ZERO))? && called)
    }
}

impl EarlierWork for Mark {
    fn wait_until_done(&mut self) -> Result<()> {
        self.context.callbacks.wait(self.last_callback);
        self.is_submission_done(None).map(drop)
    }

    fn lose_device(&self, cause: Error) {
        self.context.lose(cause);
    }
}

/// An event of a [`WgpuDevice`](crate::WgpuDevice).
pub struct WgpuEvent(Mutex<Option<Mark>>);

impl WgpuEvent {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(None))
    }

    fn latest(&self) -> Option<Mark> {
        self.0.lock().clone()
    }
}

impl Event for WgpuEvent {
    fn is_complete(&self) -> Result<bool> {
        self.latest().map_or(Ok(true), |mark| mark.is_reached())
    }

    fn synchronize(&self) -> Result<()> {
        self.latest().map_or(Ok(()), |mut mark| mark.wait_until_done())
    }
}

/// A program prepared by a [`WgpuDevice`](crate::WgpuDevice). Its bind groups are built once; wgpu
/// cannot submit a command buffer twice, so each run encodes them anew.
pub struct WgpuReplay {
    pub(crate) ops: Vec<Op>,
    /// Where the op of each command is.
    pub(crate) turns: HashMap<Position, usize>,
    pub(crate) context: Arc<Context>,
}

/// A stream of a [`WgpuDevice`](crate::WgpuDevice).
pub struct WgpuStream {
    held: Vec<Op>,
    /// All that precedes the held commands.
    mark: Mark,
}

impl WgpuStream {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self {
            held: Vec::new(),
            mark: Mark { submission: None, last_callback: Ticket::default(), context },
        }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.mark.context
    }

    pub(crate) fn hold(&mut self, ops: impl IntoIterator<Item = Op>) -> Result<()> {
        self.context().check()?;
        self.held.extend(ops);
        Ok(())
    }

    /// Makes later work on this stream follow all the work of `other`.
    pub(crate) fn follow(&mut self, other: &mut Self) -> Result<()> {
        self.context().owns(other.context(), "a stream")?;
        other.flush()?;
        self.mark.extend(other.mark.clone());
        Ok(())
    }

    /// Submits the held commands and then `more`, in batches that are each short enough.
    fn submit(&mut self, more: &[Op]) -> Result<()> {
        if self.held.is_empty() && more.is_empty() {
            return self.context().check();
        }
        self.context().callbacks.wait(self.mark.last_callback);
        let held = std::mem::take(&mut self.held);
        let mut ops = held.iter().chain(more);
        let rates = &self.context().info.rates;
        for length in watchdog::submission_lengths(rates, ops.clone().map(Op::bytes)) {
            let batch = ops.by_ref().take(length);
            let submission = self.context().submit(|encoder| op::encode(encoder, batch))?;
            self.mark.submission = Some(submission);
        }
        Ok(())
    }
}

impl Stream for WgpuStream {
    type Memory = WgpuMemory;
    type Event = WgpuEvent;
    type Kernel = WgpuKernel;
    type Timer = WgpuTimer;
    type Replay = WgpuReplay;

    unsafe fn launch(
        &mut self,
        kernel: &WgpuKernel,
        grid: [u32; 3],
        buffers: &[Slice<'_, WgpuMemory>],
        scalars: &[u32],
    ) -> Result<()> {
        self.hold([Op::launch(self.context(), kernel, grid, buffers, scalars)?])
    }

    unsafe fn copy(
        &mut self,
        from: Slice<'_, WgpuMemory>,
        to: Slice<'_, WgpuMemory>,
    ) -> Result<()> {
        self.hold([Op::copy(self.context(), from, to)?])
    }

    unsafe fn fill_zero(&mut self, slice: Slice<'_, WgpuMemory>) -> Result<()> {
        self.hold([Op::fill_zero(self.context(), slice)?])
    }

    unsafe fn replay(&mut self, replay: &WgpuReplay) -> Result<()> {
        self.context().owns(&replay.context, "a replay")?;
        self.submit(&replay.ops)
    }

    fn record(&mut self, event: &WgpuEvent) -> Result<()> {
        self.flush()?;
        *event.0.lock() = Some(self.mark.clone());
        Ok(())
    }

    fn wait(&mut self, event: &WgpuEvent) -> Result<()> {
        self.context().check()?;
        let mark = event.latest().ok_or_else(check::never_recorded)?;
        self.context().owns(&mark.context, "an event")?;
        self.mark.extend(mark);
        Ok(())
    }

    fn callback(&mut self, function: Box<dyn FnOnce() + Send>) -> Result<()> {
        self.flush()?;
        self.mark.last_callback = self.context().callbacks.push(self.mark.clone(), function)?;
        Ok(())
    }

    fn stamp(&mut self, timer: &WgpuTimer, index: usize) -> Result<()> {
        self.hold([timer.stamp(self.context(), index)?])
    }

    fn flush(&mut self) -> Result<()> {
        self.submit(&[])
    }

    fn synchronize(&mut self) -> Result<()> {
        // Earlier batches must be waited for even if this one is refused.
        let flushed = self.flush();
        self.mark.wait_until_done().and(flushed)
    }
}

impl Drop for WgpuStream {
    fn drop(&mut self) {
        if let Err(error) = self.synchronize() {
            tracing::debug!(%error, "a dropped stream's work failed");
        }
    }
}
