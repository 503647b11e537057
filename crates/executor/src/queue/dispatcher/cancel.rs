//! Ends requests early: at their owner's word, or because the queue stops.

use std::sync::Arc;

use super::Dispatcher;
use crate::queue::Error;
use crate::queue::ledger::Ledger;
use crate::queue::serving::is_serving;

/// What stopping does with accepted requests whose runs have not begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// Runs them, without waiting for batches to fill.
    Drain,
    /// Answers them with [`Error::Cancelled`].
    Cancel,
    /// Does the same, and also [abandons](crate::queue::Queue::abandon) the runs that have begun.
    Abandon,
}

impl Dispatcher {
    pub fn cancel(&self, id: u64) -> bool {
        let recipient = self.ledger.lock().withdraw(id);
        recipient.map(|recipient| self.deliver(recipient, Err(Error::Cancelled))).is_some()
    }

    pub fn abandon(&self, id: u64) {
        let mut ledger = self.ledger.lock();
        let Some(recipient) = ledger.withdraw(id) else { return ledger.abandon(id) };
        drop(ledger);
        self.deliver(recipient, Err(Error::Cancelled));
    }

    pub fn stop(self: &Arc<Self>, how: Stop) {
        let mut ledger = self.ledger.lock();
        // Requests accepted after another thread's `start` are not this stop's to wait for.
        let end = ledger.counts.accepted;
        ledger.accepting = false;
        ledger.stopped_at = end;
        self.has_room.notify_all();
        let mut cancelled = Vec::new();
        let ids: Vec<u64> = ledger.requests.keys().copied().collect();
        if how != Stop::Drain {
            cancelled.extend(ids.iter().filter_map(|id| ledger.withdraw(*id)));
        }
        if how == Stop::Abandon {
            ids.into_iter().for_each(|id| ledger.abandon(id));
        }
        for key in ledger.batches.keys().copied().collect::<Vec<_>>() {
            self.release(&mut ledger, key);
        }
        drop(ledger);
        cancelled.into_iter().for_each(|recipient| self.deliver(recipient, Err(Error::Cancelled)));
        if !is_serving() {
            let has_undelivered =
                |it: &mut Ledger| it.undelivered.first().is_some_and(|id| *id < end);
            self.delivered.wait_while(&mut self.ledger.lock(), has_undelivered);
        }
    }
}
