//! Accepts requests, checks them, and gathers them into batches.

use std::sync::Arc;
use std::time::Instant;

use super::Dispatcher;
use crate::queue::ledger::{Batch, Ledger, Member, Reply, Timer};
use crate::queue::serving::serve;
use crate::queue::{Error, Request, batch};

impl Dispatcher {
    pub fn accept(
        self: &Arc<Self>,
        request: Request,
        reply: Reply,
        wait: bool,
    ) -> Result<u64, Error> {
        if matches!(reply, Reply::Listener) && self.options.listener.is_none() {
            return Err(Error::NoListener);
        }
        let mut ledger = self.ledger.lock();
        while ledger.accepting && ledger.requests.len() >= self.options.capacity {
            match request.deadline {
                _ if !wait => return Err(Error::Full),
                Some(at) if at <= Instant::now() => return Err(Error::Expired),
                Some(at) => _ = self.has_room.wait_until(&mut ledger, at),
                None => self.has_room.wait(&mut ledger),
            }
        }
        if !ledger.accepting {
            return Err(Error::Stopped);
        }
        if request.deadline.is_some() {
            self.timers_changed.notify_one();
        }
        let id = ledger.insert(request, reply);
        drop(ledger);
        self.spawn(&self.record, move |dispatcher| dispatcher.check_and_batch(id));
        Ok(id)
    }

    /// The record pool's step: checks a request, and sends it on alone or in a batch.
    fn check_and_batch(self: &Arc<Self>, id: u64) {
        let given = self
            .ledger
            .lock()
            .requests
            .get_mut(&id)
            .map(|it| std::mem::take(&mut it.request.inputs));
        let Some(given) = given else { return };
        let checked = match serve(|| self.rules.check(self.session.signature(), given)) {
            Ok(checked) => checked,
            Err(error) => return self.answer(id, Err(error.into())),
        };
        let ledger = &mut *self.ledger.lock();
        let Some(entry) = ledger.requests.get_mut(&id) else { return };
        entry.inputs = checked.inputs;
        entry.unforeseen = checked.unforeseen;
        let deadline = entry.request.deadline;
        let rows = batch::rows(&entry.inputs).filter(|_| entry.unforeseen.is_none());
        let batching = self.options.batching.zip(rows);
        let Some((batching, rows)) = batching.filter(|(it, rows)| *rows < it.max_rows) else {
            return self.route(ledger, vec![id]);
        };

        let row_shapes = batch::row_shapes(&entry.inputs);
        let fits =
            |it: &Batch| it.row_shapes == row_shapes && it.rows() + rows <= batching.max_rows;
        let key = ledger.batches.iter().find(|(_, it)| fits(it)).map_or(id, |(key, _)| *key);
        let batch = ledger.batches.entry(key).or_insert_with(|| {
            let due = Instant::now() + batching.delay;
            ledger.timers.insert((due, Timer::Batch(key)));
            self.timers_changed.notify_one();
            Batch { row_shapes, members: Vec::new(), due: Some(due) }
        });
        batch.members.push(Member { id, rows });
        // A run takes a while to begin, so a request spends at most half of its time on the delay.
        let now = Instant::now();
        let is_urgent = deadline.zip(batch.due).is_some_and(|(deadline, due)| {
            deadline.saturating_duration_since(now) / 2 < due.saturating_duration_since(now)
        });
        let is_full = batch.rows() == batching.max_rows;
        if is_full || is_urgent || batching.delay.is_zero() || id < ledger.stopped_at {
            self.release(ledger, key);
        }
    }

    /// Ends a batch's delay. It stays open to further requests until a run worker is free for it.
    pub(super) fn release(self: &Arc<Self>, ledger: &mut Ledger, key: u64) {
        if ledger.make_due(key) {
            self.spawn(&self.run, move |dispatcher| {
                let ids = dispatcher.ledger.lock().seal(key);
                dispatcher.run_or_wait(ids, None);
            });
        }
    }
}
