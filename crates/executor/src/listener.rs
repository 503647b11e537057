use std::sync::Arc;

use crate::Error;

/// Hears of runs and of their kernels as they start and end.
///
/// Every start is followed by exactly one end, also when the run fails, and a run's kernels lie
/// between its own start and end. A panic in a listener is logged, and harms no run.
pub trait Listener: Send + Sync {
    /// A run has been asked for. Its number is unique in the session.
    fn run_started(&self, run: u64) {
        let _ = run;
    }

    /// A run is over, with this error if it failed.
    fn run_finished(&self, run: u64, error: Option<&Error>) {
        let _ = (run, error);
    }

    /// Whether to call the two methods below. That takes two host callbacks for each kernel and rules
    /// out replay, so return false if runs are enough.
    fn hears_kernels(&self) -> bool {
        true
    }

    /// The device has reached a kernel. The stream waits for this call, which must not use the device.
    fn kernel_started(&self, kernel: &KernelEvent) {
        let _ = kernel;
    }

    /// A kernel is over, or if not `completed`, the run failed first. The same rule holds.
    fn kernel_finished(&self, kernel: &KernelEvent, completed: bool) {
        let _ = (kernel, completed);
    }
}

/// A kernel of one run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct KernelEvent {
    /// The run's number.
    pub run: u64,
    /// The kernel's label.
    pub label: Arc<str>,
    /// Its stream.
    pub stream: usize,
    /// Its place among that stream's commands.
    pub index: usize,
}

/// Tells each of `listeners`.
pub(crate) fn tell(listeners: &[Arc<dyn Listener>], news: impl Fn(&dyn Listener)) {
    for listener in listeners {
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| news(&**listener))).is_err() {
            tracing::error!("a listener panicked");
        }
    }
}
