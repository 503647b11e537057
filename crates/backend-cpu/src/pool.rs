//! Helper threads that take a share of each launch's blocks.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::thread::{self, JoinHandle, Thread};

use parking_lot::{Condvar, Mutex};
use streamloom_device_api::{Error, Result};

use crate::counter::spin;

/// What a panic carries.
pub(crate) type Panic = Box<dyn Any + Send>;

/// Starts a thread with as much stack as a main thread has, since kernels keep tiles there.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let builder = thread::Builder::new().name(name.into()).stack_size(8 << 20);
    builder.spawn(body).map_err(|error| Error::Driver(format!("cannot start a thread: {error}")))
}

/// One launch. It lives on the stack of its owner, the stream's thread.
struct Job<'a> {
    body: &'a (dyn Fn(u64) + Sync),
    blocks: u64,
    next: AtomicU64,
    /// The helpers that have claimed a block and not yet left.
    helpers: AtomicU32,
    owner: Thread,
    panic: Mutex<Option<Panic>>,
}

impl Job<'_> {
    fn claim(&self) -> Option<u64> {
        Some(self.next.fetch_add(1, Relaxed)).filter(|&block| block < self.blocks)
    }

    /// Runs block `first`, and then whichever it can claim. Never unwinds.
    fn work(&self, first: u64) {
        let blocks = std::iter::once(first).chain(std::iter::from_fn(|| self.claim()));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| blocks.for_each(self.body))) {
            self.next.fetch_max(self.blocks, Relaxed);
            self.panic.lock().get_or_insert(panic);
        }
    }
}

/// A job that helpers may join. Its owner keeps it alive while it is on the board, and after that
/// until its `helpers` is zero.
#[derive(Clone, Copy, PartialEq)]
struct Posted(*const Job<'static>);

// SAFETY: a `Job` is `Sync`, so its address may go to another thread.
unsafe impl Send for Posted {}

#[derive(Default)]
struct Board {
    jobs: Vec<Posted>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    board: Mutex<Board>,
    /// How many jobs were ever posted, for helpers to watch without the lock. Written under it.
    posts: AtomicU64,
    posted: Condvar,
    helpers_per_job: u32,
}

impl Shared {
    /// Claims a block of some job, and counts the caller among that job's helpers.
    fn join(&self, board: &Board) -> Option<(Posted, u64)> {
        board.jobs.iter().find_map(|&posted| {
            // SAFETY: the job is on the board, which is locked.
            let job = unsafe { &*posted.0 };
            if job.helpers.load(Relaxed) >= self.helpers_per_job {
                return None;
            }
            let block = job.claim()?;
            job.helpers.fetch_add(1, Relaxed);
            Some((posted, block))
        })
    }

    fn help(&self) {
        loop {
            let board = self.board.lock();
            if board.closed {
                return;
            }
            let seen = self.posts.load(Relaxed);
            let joined = self.join(&board);
            drop(board);
            let Some((posted, block)) = joined else {
                self.await_post(seen);
                continue;
            };
            // SAFETY: this thread is counted in `helpers` until its last use of the job.
            let job = unsafe { &*posted.0 };
            job.work(block);
            let owner = job.owner.clone();
            if job.helpers.fetch_sub(1, Release) == 1 {
                owner.unpark();
            }
        }
    }

    fn await_post(&self, seen: u64) {
        let fresh = || self.posts.load(Relaxed) != seen;
        if !spin(thread::yield_now, fresh) {
            self.posted.wait_while(&mut self.board.lock(), |board| !board.closed && !fresh());
        }
    }
}

/// The helpers of one device.
pub(crate) struct Pool {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Starts `helpers` threads, of which one launch may use `helpers_per_job`.
    pub(crate) fn new(helpers: u32, helpers_per_job: u32) -> Result<Self> {
        let shared = Arc::new(Shared { helpers_per_job, ..Shared::default() });
        let mut pool = Self { shared, threads: Vec::new() };
        for _ in 0..helpers {
            let shared = pool.shared.clone();
            pool.threads.push(spawn("streamloom-helper", move || shared.help())?);
        }
        Ok(pool)
    }

    /// Calls `body` once for each of `blocks` blocks, which is at least one. The caller works too,
    /// and waits only for blocks that a helper has already begun.
    pub(crate) fn run(&self, blocks: u64, body: &(dyn Fn(u64) + Sync)) -> Result<(), Panic> {
        let wanted = (blocks - 1).min(self.shared.helpers_per_job.into());
        if wanted == 0 {
            return catch_unwind(AssertUnwindSafe(|| (0..blocks).for_each(body)));
        }
        let job = Job {
            body,
            blocks,
            next: AtomicU64::new(1),
            helpers: AtomicU32::new(0),
            owner: thread::current(),
            panic: Mutex::new(None),
        };
        let posted = Posted((&raw const job).cast());
        {
            let mut board = self.shared.board.lock();
            board.jobs.push(posted);
            self.shared.posts.fetch_add(1, Relaxed);
        }
        for _ in 0..wanted {
            if !self.shared.posted.notify_one() {
                break;
            }
        }
        job.work(0);
        self.shared.board.lock().jobs.retain(|&other| other != posted);
        // The stream is on the critical path, so this spin does not give its core away.
        let alone = || job.helpers.load(Acquire) == 0;
        spin(std::hint::spin_loop, alone);
        while !alone() {
            thread::park();
        }
        job.panic.into_inner().map_or(Ok(()), Err)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.board.lock().closed = true;
        self.shared.posted.notify_all();
        for thread in self.threads.drain(..) {
            // Helpers catch every panic, so there is none to pass on.
            let _ = thread.join();
        }
    }
}
