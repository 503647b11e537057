//! A run that has been submitted.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use crate::engine::{AnyEngine, Backup, Job, Request, Submitted};
use crate::flight::{AnyFlight, Receiver};
use crate::listener::tell;
use crate::{AnyTensor, DeviceTensor, Error, ErrorKind, Listener, Outputs, Result};

/// A run that the device has been handed. [`wait`](Self::wait) for its outputs, or `await` them.
///
/// Dropping it neither waits for the run nor stops it.
#[must_use = "a run's failure shows only when it is waited for"]
pub struct Pending {
    pub(crate) flight: Arc<dyn AnyFlight>,
    report: Arc<Report>,
    names: Arc<[String]>,
    /// For each output that stays on the device, the tensor that receives it.
    pub(crate) kept: Vec<Option<DeviceTensor>>,
}

/// How a run has ended, from when it lands until its owner and the listeners have been told.
pub(crate) struct Report {
    run: u64,
    listeners: Arc<[Arc<dyn Listener>]>,
    result: Mutex<Option<Result<Vec<AnyTensor>>>>,
}

impl Report {
    pub fn new(run: u64, listeners: Arc<[Arc<dyn Listener>]>) -> Arc<Self> {
        Arc::new(Self { run, listeners, result: Mutex::default() })
    }

    pub fn receiver(self: &Arc<Self>) -> Receiver {
        let report = self.clone();
        Box::new(move |result| *report.result.lock() = Some(result))
    }

    /// Takes the result, if it has come, and tells the listeners.
    fn take(&self) -> Option<Result<Vec<AnyTensor>>> {
        let result = self.result.lock().take()?;
        tell(&self.listeners, |listener| listener.run_finished(self.run, result.as_ref().err()));
        Some(result)
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        self.take();
    }
}

impl Pending {
    pub(crate) fn new(submitted: Submitted, report: Arc<Report>, names: Arc<[String]>) -> Self {
        Self { flight: submitted.flight, report, names, kept: submitted.kept }
    }

    /// Submits a job that no listener hears of, and whose outputs have no names. See [`Request`].
    pub(crate) fn of(
        engine: &dyn AnyEngine,
        job: Job,
        after: Vec<Arc<dyn AnyFlight>>,
        changes: Option<&mut Vec<Backup>>,
    ) -> Result<Self> {
        let report = Report::new(0, Arc::default());
        let request =
            Request { job, after, changes, is_detached: false, receiver: report.receiver() };
        Ok(Self::new(engine.submit(request)?, report, Arc::default()))
    }

    /// The output called `name`, if the run keeps it on the device.
    ///
    /// It can be an input of another run at once. That one then follows this on the device, and fails if
    /// this does. Its address may be read only after a wait, or on a stream that is
    /// [held back](Self::hold_back_stream).
    pub fn on_device(&self, name: &str) -> Option<DeviceTensor> {
        let tensor = self.kept[self.position(name)?].clone()?;
        Some(DeviceTensor { source: Some(self.flight.clone()), ..tensor })
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }

    /// Whether the device has finished it, so that [`wait`](Self::wait) would return at once.
    pub fn is_finished(&self) -> bool {
        self.flight.is_over()
    }

    /// Makes what you queue next on a CUDA stream of your own follow this run, on the device. Other
    /// backends refuse. The stream goes on even if the run fails, which only waiting for it tells.
    ///
    /// # Safety
    ///
    /// `stream` is 0, for the default stream, or a live `CUstream` of the device's primary context that is
    /// not being captured.
    pub unsafe fn hold_back_stream(&self, stream: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.flight.hold_back_foreign(stream) }
    }

    /// Waits for the outputs.
    pub fn wait(mut self) -> Result<Outputs> {
        self.take()
    }

    /// Takes an output that stays on the device, and leaves it out of what the owner gets.
    pub(crate) fn withhold(&mut self, name: &str) -> Option<DeviceTensor> {
        let position = self.position(name)?;
        self.kept[position].take()
    }

    /// Waits for every output, in order.
    pub(crate) fn results(self) -> Result<Vec<AnyTensor>> {
        self.land()
    }

    fn land(&self) -> Result<Vec<AnyTensor>> {
        // The report has the same error.
        _ = self.flight.land();
        self.flight.mark_heard_of();
        let taken = || Error::new(ErrorKind::Invalid, "the run's outputs have been taken already");
        self.report.take().ok_or_else(taken)?
    }

    fn take(&mut self) -> Result<Outputs> {
        let outputs = self.land()?;
        let named = self.names.iter().zip(outputs).zip(std::mem::take(&mut self.kept));
        let given = named
            .filter(|((_, output), kept)| kept.is_some() || matches!(output, AnyTensor::Host(_)));
        Ok(Outputs::new(given.map(|((name, output), _)| (name.clone(), output))))
    }
}

/// It needs no particular runtime: the device's own thread wakes the task.
impl Future for Pending {
    type Output = Result<Outputs>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.flight.is_over_or_wake(cx.waker()) {
            true => Poll::Ready(self.take()),
            false => Poll::Pending,
        }
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("run", &self.report.run).finish_non_exhaustive()
    }
}
