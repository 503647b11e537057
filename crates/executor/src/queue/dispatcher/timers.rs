//! Acts on the deadlines of requests, and the delays of batches.

use std::sync::Arc;
use std::time::Instant;

use super::Dispatcher;
use crate::queue::Error;
use crate::queue::ledger::{Ledger, Timer};

impl Dispatcher {
    /// The timer thread: expires requests and releases batches, until the queue is dropped.
    pub fn run_timers(self: &Arc<Self>) {
        let mut ledger = self.ledger.lock();
        while !ledger.dropped {
            match ledger.timers.first().copied() {
                None => self.timers_changed.wait(&mut ledger),
                Some((at, _)) if at > Instant::now() => {
                    _ = self.timers_changed.wait_until(&mut ledger, at)
                }
                Some((_, timer)) => {
                    ledger.timers.pop_first();
                    match timer {
                        Timer::Deadline(id) => self.expire(&mut ledger, id),
                        Timer::Batch(key) => self.release(&mut ledger, key),
                    }
                }
            }
        }
    }

    /// The answer goes by the record pool, so that no listener runs under the lock or holds the timer up.
    pub(super) fn expire(self: &Arc<Self>, ledger: &mut Ledger, id: u64) {
        if let Some(recipient) = ledger.withdraw(id) {
            self.spawn(&self.record, move |dispatcher| {
                dispatcher.deliver(recipient, Err(Error::Expired))
            });
        }
    }
}
