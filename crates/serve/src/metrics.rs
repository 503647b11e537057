//! Counts of what a model has done.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

/// What proxies log for a request whose client left before the answer.
const CLIENT_LEFT: u16 = 499;

/// The upper bounds of the histogram, in seconds.
pub const BUCKETS: [f64; 14] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

#[derive(Default)]
pub struct Metrics {
    pub cancelled: AtomicU64,
    pub abandoned: AtomicU64,
    requests: Mutex<Requests>,
}

#[derive(Clone, Default)]
pub struct Requests {
    pub by_status: BTreeMap<u16, u64>,
    /// Of those that succeeded: how many were within each bound, and their total time.
    pub within: [u64; BUCKETS.len()],
    pub succeeded: Duration,
    pub phases: Phases,
    /// Where requests are batched, the rows of those that succeeded, and otherwise their number.
    pub rows: u64,
    /// The total time of the others.
    pub failed: Duration,
    pub last: Option<SystemTime>,
}

/// Where the time of requests goes, once their bodies have arrived.
#[derive(Clone, Copy, Default)]
pub struct Phases {
    pub input: Duration,
    pub queue: Duration,
    pub run: Duration,
    pub output: Duration,
}

/// Counts an inference request when it is dropped, which it is however the request ends.
pub struct Timing<'a> {
    metrics: &'a Metrics,
    started: Instant,
    pub status: u16,
    pub phases: Phases,
    pub rows: u64,
}

impl Metrics {
    pub fn requests(&self) -> Requests {
        self.requests.lock().clone()
    }

    pub fn time_request(&self) -> Timing<'_> {
        Timing {
            metrics: self,
            started: Instant::now(),
            status: CLIENT_LEFT,
            phases: Phases::default(),
            rows: 1,
        }
    }
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let time = self.started.elapsed();
        let requests = &mut *self.metrics.requests.lock();
        *requests.by_status.entry(self.status).or_default() += 1;
        requests.last = Some(SystemTime::now());
        if self.status != 200 {
            requests.failed += time;
            return;
        }
        requests.succeeded += time;
        requests.rows += self.rows;
        requests.phases.input += self.phases.input;
        requests.phases.queue += self.phases.queue;
        requests.phases.run += self.phases.run;
        requests.phases.output += self.phases.output;
        for (count, bound) in requests.within.iter_mut().zip(BUCKETS) {
            *count += u64::from(time.as_secs_f64() <= bound);
        }
    }
}
