//! A count that only grows, which threads can wait on.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// About what it costs to put a thread to sleep and wake it again.
pub(crate) const SPIN: Duration = Duration::from_micros(50);

/// Polls `ready` for at most [`SPIN`], calling `pause` in between, and returns its last answer.
pub(crate) fn spin(pause: fn(), ready: impl Fn() -> bool) -> bool {
    if ready() {
        return true;
    }
    let start = Instant::now();
    while start.elapsed() < SPIN {
        pause();
        if ready() {
            return true;
        }
    }
    false
}

/// Advancing makes no system call unless it reaches what a sleeping thread waits for.
pub(crate) struct Counter {
    value: AtomicU64,
    /// The least value that a sleeper waits for. Written only under `lock`.
    wake_at: AtomicU64,
    lock: Mutex<()>,
    advanced: Condvar,
}

impl Default for Counter {
    fn default() -> Self {
        Self {
            value: AtomicU64::new(0),
            wake_at: AtomicU64::new(u64::MAX),
            lock: Mutex::new(()),
            advanced: Condvar::new(),
        }
    }
}

impl Counter {
    pub(crate) fn get(&self) -> u64 {
        self.value.load(SeqCst)
    }

    /// Adds one.
    pub(crate) fn advance(&self) {
        // This writes `value` and reads `wake_at`, and a sleeper does the reverse, so at least one
        // of the two sees the other.
        if self.value.fetch_add(1, SeqCst) + 1 >= self.wake_at.load(SeqCst) {
            let _guard = self.lock.lock();
            self.wake_at.store(u64::MAX, SeqCst);
            self.advanced.notify_all();
        }
    }

    /// Sleeps until the count reaches `target`.
    pub(crate) fn sleep_until(&self, target: u64) {
        if self.get() >= target {
            return;
        }
        let mut guard = self.lock.lock();
        loop {
            self.wake_at.fetch_min(target, SeqCst);
            if self.get() >= target {
                return;
            }
            self.advanced.wait(&mut guard);
        }
    }

    /// Waits for a `target` that is likely to come soon. The spin yields, so that it only takes a
    /// core that no other thread wants.
    pub(crate) fn spin_until(&self, target: u64) {
        if !spin(std::thread::yield_now, || self.get() >= target) {
            self.sleep_until(target);
        }
    }
}
