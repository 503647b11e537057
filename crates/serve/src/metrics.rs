//! Counts of what the server has done.

use std::collections::BTreeMap;

use std::sync::atomic::AtomicU64;
use std::time::Instant;

use parking_lot::Mutex;

/// What proxies log for a request whose client left before the answer.
const CLIENT_LEFT: u16 = 499;

/// The upper bounds of the histogram, in seconds.
pub const BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Default)]
pub struct Metrics {
    pub connections: AtomicU64,
    pub cancelled: AtomicU64,
    pub abandoned: AtomicU64,
    pub refused_connections: AtomicU64,
    requests: Mutex<Requests>,
}

#[derive(Clone, Default)]
pub struct Requests {
    pub by_status: BTreeMap<u16, u64>,
    /// Of those that succeeded: how many were within each bound, and their total time.
    pub within: [u64; BUCKETS.len()],
    pub seconds: f64,
}

/// Counts an inference request when it is dropped, which it is however the request ends.
pub struct Timing<'a> {
    metrics: &'a Metrics,
    started: Instant,
    pub status: u16,
}

impl Metrics {
    pub fn requests(&self) -> Requests {
        self.requests.lock().clone()
    }

    pub fn time_request(&self) -> Timing<'_> {
        Timing { metrics: self, started: Instant::now(), status: CLIENT_LEFT }
    }
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let seconds = self.started.elapsed().as_secs_f64();
        let mut requests = self.metrics.requests.lock();
        *requests.by_status.entry(self.status).or_default() += 1;
        if self.status == 200 {
            requests.seconds += seconds;
            for (count, bound) in requests.within.iter_mut().zip(BUCKETS) {
                *count += u64::from(seconds <= bound);
            }
        }
    }
}
