use std::fmt;
use std::sync::Arc;

use crate::body::Closure;
use crate::error::{Error, Result};
use crate::shared::{Shared, is_worker};
use crate::state::PoolState;
use crate::task::{Draft, Task};

/// Owns pools whose tasks may depend on one another.
///
/// Dropping it cancels the drafts, lets the submitted tasks finish, and joins the threads. Dropped inside
/// a task, it does not wait for that.
#[derive(Default)]
pub struct Scheduler(Arc<Shared>);

impl Scheduler {
    /// A scheduler with no pools.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a pool that runs up to `workers` tasks at once. Its threads carry its name.
    pub fn pool(&self, name: &str, workers: usize) -> Result<Pool> {
        let refuse = |reason: &str| Err(Error::Pool { name: name.into(), reason: reason.into() });
        let mut state = self.0.lock();
        if workers == 0 {
            return refuse("it needs at least one worker");
        } else if name.contains('\0') {
            return refuse("a name cannot hold a NUL");
        } else if state.pools.iter().any(|pool| pool.name == name && !pool.closed) {
            return refuse("the name is taken");
        }
        let index = state.pools.len();
        state.pools.push(PoolState { name: name.into(), workers, ..PoolState::default() });
        match (0..workers).try_for_each(|_| self.0.start_thread(&mut state.pools[index], index)) {
            Ok(()) => Ok(Pool { shared: self.0.clone(), index }),
            Err(error) => {
                self.0.close(state, |pool| pool == index);
                Err(error)
            }
        }
    }

    /// Waits until all pools are empty at once.
    pub fn wait(&self) -> Result<()> {
        self.0.drain(|_| true).map(drop)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        if is_worker() || join(&self.0, |_| true).is_err() {
            self.0.close(self.0.lock(), |_| true);
        }
    }
}

fn join(shared: &Arc<Shared>, wanted: impl Fn(usize) -> bool + Copy) -> Result<()> {
    shared.cancel_drafts(wanted);
    let threads = shared.close(shared.drain(wanted)?, wanted);
    // The destructor of a result can get here on one of these very threads.
    if !is_worker() {
        threads.into_iter().for_each(|thread| drop(thread.join()));
    }
    Ok(())
}

/// A named set of workers, which start ready tasks oldest first. Clones are the same pool.
#[derive(Clone)]
pub struct Pool {
    shared: Arc<Shared>,
    index: usize,
}

impl Pool {
    /// Submits a task with no predecessors.
    pub fn spawn<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        self.add(work, true)
    }

    /// Makes a task that does not run until it is [submitted](Draft::submit), so it can be given edges.
    pub fn draft<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Draft<T> {
        Draft(Some(self.add(work, false)))
    }

    fn add<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        submitted: bool,
    ) -> Task<T> {
        let body = Arc::new(Closure::new(work));
        let id = self.shared.add(self.index, body.clone(), submitted);
        Task { shared: self.shared.clone(), id, body }
    }

    /// Its name.
    pub fn name(&self) -> String {
        self.shared.lock().pools[self.index].name.clone()
    }

    /// Whether every task that was submitted to it has ended.
    pub fn is_empty(&self) -> bool {
        self.shared.lock().pools[self.index].outstanding == 0
    }

    /// Waits until it is empty. Inside a task this can be refused, as [`Task::wait`] can.
    pub fn wait(&self) -> Result<()> {
        self.shared.drain(|pool| pool == self.index).map(drop)
    }

    /// Cancels its tasks that have not started, and says how many they were. Their descendants are
    /// cancelled too, in every pool.
    pub fn clear(&self) -> usize {
        self.shared.cancel_where(|entry| entry.pool as usize == self.index)
    }

    /// Cancels its drafts, waits until it is empty, and ends its threads. Later tasks end as cancelled.
    pub fn join(&self) -> Result<()> {
        join(&self.shared, |pool| pool == self.index)
    }
}

/// A [`Scheduler`] with the three pools that a request passes through.
#[derive(Debug)]
pub struct Manager {
    pools: [Pool; 3],
    scheduler: Scheduler,
}

impl Manager {
    /// Starts the pools with these numbers of workers.
    pub fn new(record: usize, generate: usize, run: usize) -> Result<Self> {
        let scheduler = Scheduler::new();
        let pool = |name, workers| scheduler.pool(name, workers);
        let pools = [pool("record", record)?, pool("generate", generate)?, pool("run", run)?];
        Ok(Self { pools, scheduler })
    }

    /// The pool that takes work in.
    pub fn record(&self) -> &Pool {
        &self.pools[0]
    }

    /// The pool that works out how to do it.
    pub fn generate(&self) -> &Pool {
        &self.pools[1]
    }

    /// The pool that does it.
    pub fn run(&self) -> &Pool {
        &self.pools[2]
    }

    /// Waits until all three are empty at once.
    pub fn wait(&self) -> Result<()> {
        self.scheduler.wait()
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").finish_non_exhaustive()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.name()).finish()
    }
}
