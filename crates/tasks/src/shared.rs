//! What the pools of a scheduler share: one lock over all tasks, and the workers' and waiters' use of it.
//!
//! One lock makes each step atomic, so an edge can never miss the end of its predecessor, and a cycle can
//! be found across pools. None of the user's code runs under it.

use std::cell::RefCell;
use std::sync::Arc;

use crate::body::{Body, Status, drop_quietly};
use crate::error::{Error, Result};
use crate::state::{Doomed, Entry, Id, Phase, PoolState, State};
use crate::sync::{self, Condvar, Mutex, MutexGuard, SPINS, thread, thread_local};

/// How many waiting tasks one thread's stack may hold.
const MAX_NESTING: usize = 32;

pub(crate) type Guard<'a> = MutexGuard<'a, State>;

#[derive(Default)]
pub(crate) struct Shared {
    state: Mutex<State>,
    /// Signals that a watched task or pool is done, or that a pool has room for a resuming task.
    changed: Condvar,
}

/// What a worker thread is doing.
struct Worker {
    shared: Arc<Shared>,
    pool: usize,
    /// The tasks on its stack, each but the last waiting for the next.
    tasks: Vec<Id>,
    /// Whether it has given up its place in the pool.
    aside: bool,
    /// Whether [`in_place`] forbids that.
    stays: bool,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro takes no const block")]
    static WORKER: RefCell<Option<Worker>> = RefCell::new(None);
}

/// Gives nothing on other threads, also while their locals are being destroyed.
fn with_worker<R>(act: impl FnOnce(&mut Worker) -> R) -> Option<R> {
    WORKER.try_with(|worker| worker.borrow_mut().as_mut().map(act)).ok().flatten()
}

pub(crate) fn is_worker() -> bool {
    with_worker(|_| ()).is_some()
}

/// Runs `slow` without counting against the current task's pool, so another task can run meanwhile.
/// Use it round anything long that a task only sometimes does. Outside a task it just calls `slow`.
///
/// The task carries on at once afterwards, since it may hold locks. So the pool can briefly run more tasks
/// than it has workers.
pub fn aside<R>(slow: impl FnOnce() -> R) -> R {
    /// Counts the task as running again, even if `slow` panics.
    struct Resume {
        shared: Arc<Shared>,
        pool: usize,
    }

    impl Drop for Resume {
        fn drop(&mut self) {
            let pool = &mut self.shared.lock().pools[self.pool];
            pool.suspended -= 1;
            pool.running += 1;
            with_worker(|worker| worker.aside = false);
        }
    }

    let place = with_worker(|it| {
        (!it.aside && !it.stays && !it.tasks.is_empty()).then(|| (it.shared.clone(), it.pool))
    });
    let _resume = place.flatten().and_then(|(shared, pool)| {
        // With no thread to stand in, the task keeps its place.
        shared.suspend(&mut shared.lock(), pool).ok()?;
        with_worker(|worker| worker.aside = true);
        Some(Resume { shared, pool })
    });
    slow()
}

/// Runs `work` so that any [`aside`] within it keeps the task's place, for a caller that counts on its
/// pool's limit.
pub fn in_place<R>(work: impl FnOnce() -> R) -> R {
    struct RestoreStays(bool);

    impl Drop for RestoreStays {
        fn drop(&mut self) {
            with_worker(|worker| worker.stays = self.0);
        }
    }

    let _restore = with_worker(|worker| RestoreStays(std::mem::replace(&mut worker.stays, true)));
    work()
}

impl Shared {
    pub fn lock(&self) -> Guard<'_> {
        self.state.lock()
    }

    pub fn start_thread(self: &Arc<Self>, pool: &mut PoolState, index: usize) -> Result<()> {
        let shared = self.clone();
        let builder = thread::Builder::new().name(pool.name.clone());
        let thread = builder.spawn(move || shared.work(index));
        let refuse = |error| Error::Pool {
            name: pool.name.clone(),
            reason: format!("cannot start a thread: {error}"),
        };
        pool.threads.push(thread.map_err(refuse)?);
        pool.thread_count += 1;
        Ok(())
    }

    fn work(self: Arc<Self>, index: usize) {
        let worker = Worker {
            shared: self.clone(),
            pool: index,
            tasks: Vec::new(),
            aside: false,
            stays: false,
        };
        WORKER.with(|slot| slot.replace(Some(worker)));
        let mut state = self.lock();
        // The last task is let go of at the next unlocking, which saves taking the lock twice for each.
        let mut last = None;
        let mut spins = SPINS;
        loop {
            if let Some((id, body)) = state.claim_next(index) {
                drop(state);
                drop_quietly(last.take());
                state = self.execute(id, &*body);
                self.vacate(&mut state.pools[index]);
                last = Some(body);
                spins = SPINS;
            } else if last.is_some() {
                drop(state);
                drop_quietly(last.take());
                state = self.lock();
            } else if state.pools[index].is_finished() {
                break;
            } else if spins > 0 {
                spins -= 1;
                state.pools[index].searching += 1;
                drop(state);
                thread::yield_now();
                state = self.lock();
                state.pools[index].searching -= 1;
            } else {
                let work = state.pools[index].work.clone();
                state.pools[index].sleeping += 1;
                while state.pools[index].wakes == 0 && !state.pools[index].is_finished() {
                    state = sync::wait(&work, state);
                }
                let pool = &mut state.pools[index];
                pool.sleeping -= 1;
                pool.wakes = pool.wakes.saturating_sub(1);
            }
        }
        drop(state);
        WORKER.with(|slot| slot.take());
    }

    /// Runs a claimed task, and ends it.
    fn execute(&self, id: Id, body: &dyn Body) -> Guard<'_> {
        with_worker(|worker| worker.tasks.push(id));
        let status = body.run();
        with_worker(|worker| worker.tasks.pop());
        let mut state = self.lock();
        let mut doomed = Vec::new();
        self.end(&mut state, id, body, status, &mut doomed);
        self.bury(state, doomed)
    }

    /// Removes a task, and releases its successors or adds them to `doomed`.
    fn end(
        &self,
        state: &mut State,
        id: Id,
        body: &dyn Body,
        status: Status,
        doomed: &mut Vec<Doomed>,
    ) {
        let entry = state.tasks.remove(id);
        for successor in entry.edges.into_iter().flat_map(|edges| edges.successors) {
            if let Err(error) = &status {
                doomed.extend(state.doom(successor, error.inherited()));
            } else if let Some(waiting) =
                state.tasks.get_mut(successor).filter(|it| it.body.is_some())
            {
                waiting.edges().blockers -= 1;
                state.offer(successor);
            }
        }
        let _ = body.status().set(status);
        let pool = &mut state.pools[entry.pool as usize];
        pool.outstanding -= usize::from(entry.counted);
        if (pool.outstanding == 0 && std::mem::take(&mut pool.watched)) || entry.watched {
            self.changed.notify_all();
        }
        if pool.is_finished() {
            pool.work.notify_all();
        }
    }

    /// Ends tasks that will never run, and their descendants. Each drops what it holds before it is seen
    /// to have ended.
    fn bury<'a>(&'a self, mut state: Guard<'a>, mut doomed: Vec<Doomed>) -> Guard<'a> {
        while !doomed.is_empty() {
            drop(state);
            doomed.iter().for_each(|task| task.body.discard());
            state = self.lock();
            for Doomed { id, body, error } in std::mem::take(&mut doomed) {
                self.end(&mut state, id, &*body, Err(error.into()), &mut doomed);
            }
        }
        state
    }

    pub fn add(&self, pool: usize, body: Arc<dyn Body>, submitted: bool) -> Id {
        let mut state = self.lock();
        let phase = Phase::Draft;
        let body = Some(body);
        let entry =
            Entry { pool: pool as u32, phase, counted: false, watched: false, body, edges: None };
        let id = state.tasks.insert(entry);
        if submitted || state.pools[pool].closed {
            self.submit(state, id);
        }
        id
    }

    pub fn submit<'a>(&'a self, mut state: Guard<'a>, id: Id) {
        let State { tasks, pools } = &mut *state;
        let Some(entry) = tasks.get_mut(id).filter(|it| it.phase == Phase::Draft) else { return };
        let pool = &mut pools[entry.pool as usize];
        if pool.closed {
            self.cancel(state, [id]);
        } else {
            entry.phase = Phase::Submitted;
            entry.counted = true;
            pool.outstanding += 1;
            state.offer(id);
        }
    }

    /// Cancels those of `ids` that have not started, and says how many they were.
    pub fn cancel<'a>(&'a self, mut state: Guard<'a>, ids: impl IntoIterator<Item = Id>) -> usize {
        let doomed: Vec<_> =
            ids.into_iter().filter_map(|id| state.doom(id, Error::Cancelled)).collect();
        let count = doomed.len();
        drop(self.bury(state, doomed));
        count
    }

    pub fn cancel_where(&self, wanted: impl Fn(&Entry) -> bool) -> usize {
        let state = self.lock();
        let ids = state.tasks.select(wanted);
        self.cancel(state, ids)
    }

    pub fn link(
        &self,
        earlier: Id,
        earlier_body: &dyn Body,
        later: Id,
        later_body: &dyn Body,
    ) -> Result<()> {
        let mut state = self.lock();
        match (state.tasks.get(later).map(|entry| entry.phase), later_body.status().get()) {
            (Some(Phase::Draft | Phase::Submitted), _) => {}
            (Some(Phase::Running), _) | (_, Some(Ok(()))) => return Err(Error::Started),
            (_, Some(Err(error))) if matches!(**error, Error::Panicked(_)) => {
                return Err(Error::Started);
            }
            // A task that never runs follows everything.
            _ => return Ok(()),
        }
        match earlier_body.status().get() {
            Some(Ok(())) => {}
            Some(Err(error)) => {
                let doomed = state.doom(later, error.inherited());
                drop(self.bury(state, doomed.into_iter().collect()));
            }
            None if state.tasks.leads_to(later, earlier) => return Err(Error::Cycle),
            None => {
                state
                    .tasks
                    .get_mut(earlier)
                    .expect("it has not ended")
                    .edges()
                    .successors
                    .push(later);
                let edges = state.tasks.get_mut(later).expect("it has not started").edges();
                edges.blockers += 1;
                edges.predecessors.push(earlier);
            }
        }
        Ok(())
    }

    /// Waits until a task has ended.
    pub fn wait(self: &Arc<Self>, id: Id) -> Result<()> {
        let mut state = self.lock();
        let Some(target_pool) = state.tasks.get(id).map(|entry| entry.pool as usize) else {
            return Ok(());
        };
        let caller = with_worker(|it| {
            Some((
                Arc::ptr_eq(&it.shared, self),
                it.pool,
                *it.tasks.last()?,
                it.tasks.len(),
                it.aside,
            ))
        });
        let Some((is_ours, pool, caller, depth, aside)) = caller.flatten() else {
            drop(self.sleep_until_ended(state, id));
            return Ok(());
        };
        if !is_ours {
            return Err(Error::Foreign);
        } else if state.tasks.leads_to(caller, id) {
            return Err(Error::Cycle);
        } else if state.tasks.needs_a_draft(id) {
            return Err(Error::Unsubmitted);
        }

        // Only the awaited task may run on this stack: any other might come to wait for the caller.
        let body = (pool == target_pool && depth < MAX_NESTING && !aside)
            .then(|| state.claim(id))
            .flatten();
        let suspends = body.is_none() && !aside;
        if suspends {
            self.suspend(&mut state, pool)?;
        }
        state.tasks.get_mut(id).expect("it has not ended").edges().successors.push(caller);
        state.tasks.get_mut(caller).expect("it is running").edges().awaited = Some(id);
        if let Some(body) = body {
            drop(state);
            drop(self.execute(id, &*body));
            drop_quietly(body);
            return Ok(());
        }
        state = self.sleep_until_ended(state, id);
        if suspends {
            state.pools[pool].resuming += 1;
            while state.pools[pool].running >= state.pools[pool].workers {
                state = sync::wait(&self.changed, state);
            }
            let pool = &mut state.pools[pool];
            pool.resuming -= 1;
            pool.suspended -= 1;
            pool.running += 1;
        }
        Ok(())
    }

    fn sleep_until_ended<'a>(&self, mut state: Guard<'a>, id: Id) -> Guard<'a> {
        while let Some(entry) = state.tasks.get_mut(id) {
            entry.watched = true;
            state = sync::wait(&self.changed, state);
        }
        state
    }

    /// Gives the calling task's place to another thread, which is started if need be.
    fn suspend(self: &Arc<Self>, state: &mut State, index: usize) -> Result<()> {
        let pool = &mut state.pools[index];
        if pool.thread_count - pool.suspended <= pool.workers {
            self.start_thread(pool, index)?;
        }
        pool.suspended += 1;
        self.vacate(pool);
        pool.wake();
        Ok(())
    }

    fn vacate(&self, pool: &mut PoolState) {
        pool.running -= 1;
        if pool.resuming > 0 {
            self.changed.notify_all();
        }
    }

    /// Waits until the pools that `wanted` picks are all empty at once.
    pub fn drain(self: &Arc<Self>, wanted: impl Fn(usize) -> bool) -> Result<Guard<'_>> {
        let in_task = with_worker(|worker| !worker.tasks.is_empty()) == Some(true);
        let mut state = self.lock();
        loop {
            let mut pools = state.pools.iter_mut().enumerate();
            let Some((_, busy)) = pools.find(|(index, it)| wanted(*index) && it.outstanding > 0)
            else {
                return Ok(state);
            };
            if in_task {
                // One by one, so that each wait is checked for cycles.
                let ids = state.tasks.select(|entry| entry.counted && wanted(entry.pool as usize));
                drop(state);
                ids.into_iter().try_for_each(|id| self.wait(id))?;
                state = self.lock();
            } else {
                busy.watched = true;
                state = sync::wait(&self.changed, state);
            }
        }
    }

    /// Makes the pools that `wanted` picks refuse new tasks, and returns their threads, which end with the
    /// last task.
    pub fn close(
        &self,
        mut state: Guard<'_>,
        wanted: impl Fn(usize) -> bool,
    ) -> Vec<thread::JoinHandle<()>> {
        let mut threads = Vec::new();
        for (_, pool) in state.pools.iter_mut().enumerate().filter(|(index, _)| wanted(*index)) {
            pool.closed = true;
            pool.work.notify_all();
            threads.append(&mut pool.threads);
        }
        drop(state);
        self.cancel_drafts(wanted);
        threads
    }

    pub fn cancel_drafts(&self, wanted: impl Fn(usize) -> bool) {
        self.cancel_where(|entry| entry.phase == Phase::Draft && wanted(entry.pool as usize));
    }
}
