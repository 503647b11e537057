//! Keeps alive what a stream's work uses, until the host learns that the work is done.
//!
//! This takes no driver call. A stream's records cut its work into epochs. Each stream and event
//! carries a vector clock of the epochs that precede it, so when the host has waited for one, it
//! can release those epochs on every stream, including streams that it never waits for.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

type Held = Arc<dyn Send + Sync>;

/// What one stream holds, by address, with the last epoch that uses it. An object is held once
/// however often it is used, so a stream that is never waited for does not grow.
#[derive(Default)]
struct Entries(Mutex<HashMap<usize, (u64, Held)>>);

/// For each of some streams, the last epoch that precedes some point.
#[derive(Clone, Default)]
pub(crate) struct Clock(Vec<(Weak<Entries>, u64)>);

impl Clock {
    fn include(&mut self, stream: &Weak<Entries>, epoch: u64) {
        match self.0.iter_mut().find(|(known, _)| known.ptr_eq(stream)) {
            Some((_, known)) => *known = epoch.max(*known),
            None => self.0.push((stream.clone(), epoch)),
        }
    }

    /// Releases what the work before this point used. That work must be done.
    pub(crate) fn release(&self) {
        for (stream, done) in &self.0 {
            if let Some(entries) = stream.upgrade() {
                // Freeing may block in the driver, so it happens after the lock is gone.
                let mut entries = entries.0.lock();
                let released: Vec<_> =
                    entries.extract_if(|_, (epoch, _)| *epoch <= *done).collect();
                drop(entries);
                drop(released);
            }
        }
    }
}

/// One stream's account.
#[derive(Default)]
pub(crate) struct Ledger {
    entries: Arc<Entries>,
    epoch: u64,
    clock: Clock,
}

impl Ledger {
    /// Holds `object` for the work that is about to be queued.
    pub(crate) fn hold<T: Send + Sync + 'static>(&self, object: &Arc<T>) {
        let mut entries = self.entries.0.lock();
        entries.entry(Arc::as_ptr(object).addr()).or_insert_with(|| (0, object.clone())).0 =
            self.epoch;
    }

    /// Notes that later work follows the point `other`.
    pub(crate) fn follow(&mut self, other: &Clock) {
        other.0.iter().for_each(|(stream, epoch)| self.clock.include(stream, *epoch));
        self.clock.0.retain(|(stream, _)| stream.strong_count() > 0);
    }

    /// Ends the epoch, and gives the point after all work so far.
    pub(crate) fn cut(&mut self) -> &Clock {
        self.clock.include(&Arc::downgrade(&self.entries), self.epoch);
        self.epoch += 1;
        &self.clock
    }

    /// Holds everything for ever, since it is not known when the work ends.
    pub(crate) fn abandon(&mut self) {
        std::mem::forget(std::mem::take(&mut *self.entries.0.lock()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_releases_exactly_what_precedes_it() {
        let [early, late, both, own] = [(); 4].map(|()| Arc::new(0));
        let held = || [&early, &late, &both, &own].map(|object| Arc::strong_count(object) > 1);
        let mut side = Ledger::default();
        let mut main = Ledger::default();
        side.hold(&early);
        side.hold(&both);
        main.follow(side.cut());
        side.hold(&late);
        side.hold(&both);
        main.hold(&own);
        assert_eq!(held(), [true; 4]);
        main.cut().release();
        assert_eq!(held(), [false, true, true, false]);
        side.cut().release();
        assert_eq!(held(), [false; 4]);
    }
}
