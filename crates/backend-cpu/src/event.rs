//! Events and timers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use streamloom_device_api::{Event, Result, Timer, check};

use crate::worker::Mark;

/// An event of a [`CpuDevice`](crate::CpuDevice).
pub struct CpuEvent(Mutex<Option<Mark>>);

impl CpuEvent {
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

impl Event for CpuEvent {
    fn is_complete(&self) -> Result<bool> {
        self.latest().map_or(Ok(true), |mark| mark.is_reached())
    }

    fn synchronize(&self) -> Result<()> {
        self.latest().map_or(Ok(()), |mark| mark.sleep())
    }
}

/// A timer of a [`CpuDevice`](crate::CpuDevice).
pub struct CpuTimer(Arc<[Mutex<Option<Instant>>]>);

impl CpuTimer {
    pub(crate) fn new(stamps: usize) -> Self {
        Self((0..stamps).map(|_| Mutex::new(None)).collect())
    }

    /// A function that writes the time to entry `index`.
    pub(crate) fn stamper(&self, index: usize) -> Result<Box<dyn FnOnce() + Send>> {
        if index >= self.0.len() {
            return Err(check::no_such_stamp(index, self.0.len()));
        }
        let stamps = self.0.clone();
        Ok(Box::new(move || *stamps[index].lock() = Some(Instant::now())))
    }
}

impl Timer for CpuTimer {
    fn read(&self) -> Result<Vec<Duration>> {
        let time = |index: usize| self.0[index].lock().ok_or_else(|| check::never_stamped(index));
        (0..self.0.len()).map(|index| Ok(time(index)?.duration_since(time(0)?))).collect()
    }
}
