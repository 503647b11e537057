//! A request's way through the three pools.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use streamloom_graph::Tensor;
use streamloom_plan::Plan;
use streamloom_tasks::{Manager, Pool, in_place};

use super::batch::{self, Shapes};
use super::builder::Options;
use super::check::Rules;
use super::ledger::{Batch, Ledger, Owed, Reply, Run, Timer, Venue};
use super::long_runs::Estimate;
use super::{Answer, Error, Request, Stop};
use crate::oversight::Oversight;
use crate::{ErrorKind, Outputs, Session};

/// How many sets of shapes are remembered for a graph that has no one plan.
const MAX_SEEN: usize = 1024;

thread_local! {
    static SERVING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a queue is waiting for this thread, which therefore must not wait for the queue.
pub(super) fn is_serving() -> bool {
    SERVING.get()
}

/// Runs code that may call the user's, and turns a panic into an error.
fn serve<T>(work: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
    let before = SERVING.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    SERVING.set(before);
    result.unwrap_or_else(|_| {
        Err(crate::Error::new(ErrorKind::Internal, "serving the request panicked"))
    })
}

/// Shapes that do not go back to the generate pool, even if their plan has been evicted since.
struct Prepared {
    shapes: Shapes,
    estimate: Estimate,
    venue: Venue,
}

pub(super) struct Core {
    session: Arc<Session>,
    options: Options,
    rules: Rules,
    record: Pool,
    generate: Pool,
    run: Pool,
    /// Shapes that have been through the generate pool. A plan lives as long as the session caches it.
    warm: Mutex<HashMap<Shapes, Option<Weak<Plan>>>>,
    /// How many runs are under way.
    running: AtomicUsize,
    pub ledger: Mutex<Ledger>,
    has_room: Condvar,
    delivered: Condvar,
    pub timers_changed: Condvar,
}

impl Core {
    pub fn new(session: Arc<Session>, options: Options, rules: Rules, pools: &Manager) -> Self {
        Self {
            session,
            options,
            rules,
            record: pools.record().clone(),
            generate: pools.generate().clone(),
            run: pools.run().clone(),
            warm: Mutex::default(),
            running: AtomicUsize::new(0),
            ledger: Mutex::new(Ledger { accepting: true, ..Ledger::default() }),
            has_room: Condvar::new(),
            delivered: Condvar::new(),
            timers_changed: Condvar::new(),
        }
    }

    fn spawn(self: &Arc<Self>, pool: &Pool, step: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let core = self.clone();
        pool.spawn(move || step(&core));
    }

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
        self.spawn(&self.record, move |core| core.take_in(id));
        Ok(id)
    }

    /// The record pool's step: checks a request, and sends it on alone or in a batch.
    fn take_in(self: &Arc<Self>, id: u64) {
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
        batch.members.push((id, rows));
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
    fn release(self: &Arc<Self>, ledger: &mut Ledger, key: u64) {
        if ledger.make_due(key) {
            self.spawn(&self.run, move |core| {
                let ids = core.ledger.lock().seal(key);
                core.issue(ids, None);
            });
        }
    }

    fn is_warm(&self, shapes: &Shapes) -> bool {
        let warm = self.warm.lock();
        warm.get(shapes).is_some_and(|plan| plan.as_ref().is_none_or(|it| it.strong_count() > 0))
    }

    fn cached_plan(&self, shapes: &Shapes) -> Option<Arc<Plan>> {
        self.warm.lock().get(shapes)?.as_ref()?.upgrade()
    }

    fn mark_warm(&self, shapes: Shapes, plan: Option<&Arc<Plan>>) {
        let mut warm = self.warm.lock();
        let keep_seen = warm.len() < MAX_SEEN;
        warm.retain(|_, plan| plan.as_ref().map_or(keep_seen, |it| it.strong_count() > 0));
        warm.insert(shapes, plan.map(Arc::downgrade));
    }

    /// Sends the requests of one run to the pool that they need next.
    fn route(self: &Arc<Self>, ledger: &Ledger, mut ids: Vec<u64>) {
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        if self.is_warm(&batch::shapes(&requests)) {
            self.spawn(&self.run, move |core| core.issue(ids, None));
        } else {
            self.spawn(&self.generate, move |core| core.prepare(ids));
        }
    }

    /// The generate pool's step: plans a new shape, and compiles its kernels.
    fn prepare(self: &Arc<Self>, mut ids: Vec<u64>) {
        let ledger = self.ledger.lock();
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        let is_unforeseen = ledger.requests[&ids[0]].unforeseen.is_some();
        drop(ledger);
        let shapes = batch::shapes(&requests);
        let guess = Estimate::of_inputs(&requests);
        drop(requests);
        if is_unforeseen || !self.session.is_static {
            // Only a run can find the later plans of such a graph, so the first is made here.
            return self
                .issue(ids, Some(Prepared { shapes, estimate: guess, venue: Venue::Generate }));
        }
        match in_place(|| serve(|| self.session.plan(self.names().zip(&shapes)))) {
            Ok(plan) => {
                self.mark_warm(shapes.clone(), Some(&plan));
                let estimate = Estimate::of_plan(&plan);
                let prepared = Prepared { shapes, estimate, venue: Venue::Run };
                self.spawn(&self.run, move |core| core.issue(ids, Some(prepared)));
            }
            Err(error) => self.fail(ids, error),
        }
    }

    /// The run pool's step: runs requests, or if that will take long, has them wait their turn.
    fn issue(self: &Arc<Self>, mut ids: Vec<u64>, prepared: Option<Prepared>) {
        let mut ledger = self.ledger.lock();
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        let shapes = batch::shapes(&requests);
        let (estimate, venue) = match prepared.filter(|it| it.shapes == shapes) {
            Some(prepared) => (prepared.estimate, prepared.venue),
            None if self.is_warm(&shapes) => {
                let planned = self.cached_plan(&shapes).map(|plan| Estimate::of_plan(&plan));
                (planned.unwrap_or_else(|| Estimate::of_inputs(&requests)), Venue::Run)
            }
            None => return self.spawn(&self.generate, move |core| core.prepare(ids)),
        };
        drop(requests);
        if !estimate.is_long() {
            return self.perform(ledger, ids);
        }
        ledger.long_runs[venue as usize].add(ids, estimate);
        self.begin_long_runs(&mut ledger, venue);
    }

    fn begin_long_runs(self: &Arc<Self>, ledger: &mut Ledger, venue: Venue) {
        let [_, generate, run] = self.options.workers;
        let (pool, workers) = match venue {
            Venue::Run => (&self.run, run),
            Venue::Generate => (&self.generate, generate),
        };
        let long_runs = &mut ledger.long_runs[venue as usize];
        long_runs.prune(|id| ledger.requests.contains_key(id));
        while let Some((turn, ids)) = long_runs.begin_next(workers, self.session.frame_budget()) {
            self.spawn(pool, move |core| {
                core.perform(core.ledger.lock(), ids);
                let mut ledger = core.ledger.lock();
                ledger.long_runs[venue as usize].end(turn);
                core.begin_long_runs(&mut ledger, venue);
            });
        }
    }

    /// Runs those of `ids` that still wait, and answers them.
    fn perform(self: &Arc<Self>, mut ledger: MutexGuard<'_, Ledger>, mut ids: Vec<u64>) {
        let now = Instant::now();
        for id in &ids {
            let deadline = ledger.requests.get(id).and_then(|entry| entry.request.deadline);
            if deadline.is_some_and(|at| at <= now) {
                self.expire(&mut ledger, *id);
            }
        }
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        let shapes = batch::shapes(&requests);
        let is_warm = self.is_warm(&shapes);
        let begun = Arc::new(Run { members: ids.clone(), abandoned: Arc::default() });
        for id in &ids {
            ledger.requests.entry(*id).and_modify(|entry| entry.run = Some(begun.clone()));
        }
        let reserves = ids.iter().map(|id| ledger.requests[id].request.reserve.clone()).collect();
        let oversight = Oversight {
            abandoned: Some(begun.abandoned.clone()),
            reserve: batch::share_reserves(reserves, &requests),
        };
        let unforeseen = ledger.requests[&ids[0]].unforeseen.clone();
        ledger.counts.runs += 1;
        ledger.counts.batches += u64::from(ids.len() > 1);
        drop(ledger);

        // A run that must plan a late shape steps aside for warm ones. Each that does so adds a thread and
        // a frame, so only a few may, and none that is in the generate pool for that very purpose.
        let [_, generate, run] = self.options.workers;
        let execute = || serve(|| self.execute(&requests, unforeseen.as_deref(), oversight));
        let may_step_aside = self.running.fetch_add(1, Relaxed) + 1 < run + generate && is_warm;
        let result = if may_step_aside { execute() } else { in_place(execute) };
        self.running.fetch_sub(1, Relaxed);
        match result {
            Ok(answers) => {
                if !is_warm && (unforeseen.is_some() || !self.session.is_static) {
                    self.mark_warm(shapes, None);
                }
                ids.into_iter().zip(answers).for_each(|(id, outputs)| self.answer(id, Ok(outputs)));
            }
            Err(_) if begun.abandoned.load(Relaxed) => {
                ids.into_iter().for_each(|id| self.answer(id, Err(Error::Cancelled)));
            }
            Err(error) => self.fail(ids, error),
        }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.session.signature().inputs.iter().map(|port| port.name.as_str())
    }

    fn execute(
        &self,
        requests: &[Vec<Tensor>],
        names: Option<&[String]>,
        oversight: Oversight,
    ) -> crate::Result<Vec<Outputs>> {
        let names: Vec<&str> = match names {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => self.names().collect(),
        };
        let inputs = names.into_iter().zip(batch::join(requests)?);
        let outputs = self.session.call().inputs(inputs).overseen(oversight).run()?;
        batch::split(outputs, requests)
    }

    /// A batch's failure says nothing about any one of its requests, so each gets a run of its own.
    fn fail(self: &Arc<Self>, ids: Vec<u64>, error: crate::Error) {
        if let [only] = ids[..] {
            return self.answer(only, Err(error.into()));
        }
        tracing::debug!("a batch of {} failed, so its requests run singly: {error}", ids.len());
        let mut ledger = self.ledger.lock();
        ledger.counts.failed_batches += 1;
        if ledger.dropped {
            // If a listener dropped the queue, nothing waits for these, and the pools take no more tasks.
            drop(ledger);
            return ids.into_iter().for_each(|id| self.answer(id, Err(Error::Cancelled)));
        }
        let mut abandoned = Vec::new();
        // Between runs they are waiting again, and can be cancelled.
        for id in ids {
            match ledger.requests.get_mut(&id) {
                Some(entry) if entry.is_abandoned => abandoned.push(id),
                Some(entry) => {
                    entry.run = None;
                    self.route(&ledger, vec![id]);
                }
                None => {}
            }
        }
        drop(ledger);
        abandoned.into_iter().for_each(|id| self.answer(id, Err(Error::Cancelled)));
    }

    fn answer(&self, id: u64, answer: Answer) {
        let owed = self.ledger.lock().remove(id);
        if let Some(owed) = owed {
            self.deliver(owed, answer);
        }
    }

    fn deliver(&self, (id, reply): Owed, answer: Answer) {
        self.has_room.notify_one();
        let delivery = serve(|| {
            match (reply, &self.options.listener) {
                (Reply::Ticket(slot), _) => slot.fill(answer),
                (Reply::Listener, Some((model, listener))) => listener(*model, id, answer),
                (Reply::Listener, None) => unreachable!("posting needs a listener"),
            }
            Ok(())
        });
        if delivery.is_err() {
            tracing::error!(request = id, "a listener panicked");
        }
        self.ledger.lock().undelivered.remove(&id);
        self.delivered.notify_all();
    }

    pub fn cancel(&self, id: u64) -> bool {
        let owed = self.ledger.lock().withdraw(id);
        owed.map(|owed| self.deliver(owed, Err(Error::Cancelled))).is_some()
    }

    pub fn abandon(&self, id: u64) {
        let mut ledger = self.ledger.lock();
        let Some(owed) = ledger.withdraw(id) else { return ledger.abandon(id) };
        drop(ledger);
        self.deliver(owed, Err(Error::Cancelled));
    }

    /// The answer goes by the record pool, so that no listener runs under the lock or holds the timer up.
    fn expire(self: &Arc<Self>, ledger: &mut Ledger, id: u64) {
        if let Some(owed) = ledger.withdraw(id) {
            self.spawn(&self.record, move |core| core.deliver(owed, Err(Error::Expired)));
        }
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
        cancelled.into_iter().for_each(|owed| self.deliver(owed, Err(Error::Cancelled)));
        if !is_serving() {
            let is_owed = |it: &mut Ledger| it.undelivered.first().is_some_and(|id| *id < end);
            self.delivered.wait_while(&mut self.ledger.lock(), is_owed);
        }
    }

    /// The timer thread: expires requests and releases batches, until the queue is dropped.
    pub fn keep_time(self: &Arc<Self>) {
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
}
