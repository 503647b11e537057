//! Events and timers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUevent_flags, CUresult, CUstream};
use parking_lot::Mutex;
use streamloom_device_api::{Event, Result, Timer, check};

use crate::context::{Context, call};
use crate::driver::{Status, cu};
use crate::handle::Handle;
use crate::ledger::{Clock, Ledger};

/// An event of a [`CudaDevice`](crate::CudaDevice). Any CUDA device's streams may wait for it.
pub struct CudaEvent {
    handle: Handle<CUevent>,
    /// The point of the latest record. Locked around the driver's call, so that the two agree.
    latest: Mutex<Option<Arc<Clock>>>,
}

impl CudaEvent {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let handle = Handle::event(context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        Ok(Self { handle, latest: Mutex::new(None) })
    }

    /// Records this on `stream`, whose context is current and whose account is `ledger`.
    pub(crate) fn record(&self, stream: &Handle<CUstream>, ledger: &mut Ledger) -> Result<()> {
        let context = stream.context();
        context.owns(self.handle.context(), "the event")?;
        let mut latest = self.latest.lock();
        // SAFETY: both handles are live.
        unsafe { call!(context, cuEventRecord(self.handle.raw(), stream.raw())) }?;
        *latest = Some(Arc::new(ledger.cut().clone()));
        Ok(())
    }

    /// Makes `stream`, whose context is current and whose account is `ledger`, wait for this.
    pub(crate) fn hold_back(&self, stream: &Handle<CUstream>, ledger: &mut Ledger) -> Result<()> {
        self.handle.context().check_not_lost()?;
        let latest = self.latest.lock();
        let clock = latest.as_ref().ok_or_else(check::never_recorded)?;
        // SAFETY: both handles are live.
        unsafe { call!(stream.context(), cuStreamWaitEvent(stream.raw(), self.handle.raw(), 0)) }?;
        ledger.follow(clock);
        Ok(())
    }

    /// Whether `ask` finds the event complete. If so, what its work used is released.
    fn observe(&self, ask: impl FnOnce(&Context, CUevent) -> Status) -> Result<bool> {
        let context = self.handle.context();
        context.enter()?;
        let Some(asked) = self.latest.lock().clone() else { return Ok(true) };
        let status = context.driver.beside_captures(|| ask(context, self.handle.raw()));
        if status.is(CUresult::CUDA_ERROR_NOT_READY) {
            return Ok(false);
        }
        context.check(status)?;
        // If there has been another record since, the answer may be about that one.
        if self.latest.lock().as_ref().is_some_and(|latest| Arc::ptr_eq(latest, &asked)) {
            asked.release();
        }
        context.check_not_lost().map(|()| true)
    }
}

impl Event for CudaEvent {
    fn is_complete(&self) -> Result<bool> {
        // SAFETY: the event is live.
        self.observe(|context, raw| unsafe { cu!(context.driver, cuEventQuery(raw)) })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.observe(|context, raw| unsafe { cu!(context.driver, cuEventSynchronize(raw)) })
            .map(drop)
    }
}

/// A timer of a [`CudaDevice`](crate::CudaDevice).
pub struct CudaTimer {
    /// Each entry's event, and whether it has been recorded.
    stamps: Vec<(Handle<CUevent>, AtomicBool)>,
    context: Arc<Context>,
}

impl CudaTimer {
    pub(crate) fn new(context: &Arc<Context>, stamps: usize) -> Result<Self> {
        context.check_not_lost()?;
        let stamp =
            |_| Ok((Handle::event(context, CUevent_flags::CU_EVENT_DEFAULT)?, false.into()));
        Ok(Self {
            stamps: (0..stamps).map(stamp).collect::<Result<_>>()?,
            context: context.clone(),
        })
    }

    /// Records entry `index` on `stream`, whose context is current.
    pub(crate) fn stamp(&self, stream: &Handle<CUstream>, index: usize) -> Result<()> {
        stream.context().owns(&self.context, "the timer")?;
        let entry = self.stamps.get(index);
        let (event, stamped) =
            entry.ok_or_else(|| check::no_such_stamp(index, self.stamps.len()))?;
        // SAFETY: both handles are live.
        unsafe { call!(stream.context(), cuEventRecord(event.raw(), stream.raw())) }?;
        stamped.store(true, Relaxed);
        Ok(())
    }
}

impl Timer for CudaTimer {
    fn read(&self) -> Result<Vec<Duration>> {
        self.context.enter()?;
        if let Some(index) = self.stamps.iter().position(|(_, stamped)| !stamped.load(Relaxed)) {
            return Err(check::never_stamped(index));
        }
        let since_first = |(event, _): &(Handle<CUevent>, _)| {
            let mut ms = 0.0;
            let first = self.stamps[0].0.raw();
            // SAFETY: the pointer is valid, and both events are live.
            unsafe { call!(self.context, cuEventElapsedTime(&mut ms, first, event.raw())) }?;
            Ok(Duration::from_nanos((f64::from(ms) * 1e6) as u64))
        };
        self.context.driver.beside_captures(|| self.stamps.iter().map(since_first).collect())
    }
}
