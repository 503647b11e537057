//! Helper threads that take a share of each launch's blocks.
//!
//! The blocks are dealt into stretches. Each thread starts on its own, and then helps with the others. So from
//! launch to launch it gets the same part of a tensor, and finds in its cache what it has just written.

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

/// With more threads than this, some start on the same stretch.
const MOST_STRETCHES: usize = 32;

/// The blocks of a stretch that nobody has claimed yet.
#[derive(Default)]
struct Stretch {
    next: AtomicU64,
    end: u64,
}

impl Stretch {
    fn claim(&self) -> Option<u64> {
        // Looking first leaves a finished stretch in every thread's cache.
        (self.next.load(Relaxed) < self.end).then_some(())?;
        Some(self.next.fetch_add(1, Relaxed)).filter(|&block| block < self.end)
    }
}

/// A launch lives on the stack of its owner, the stream's thread.
struct Launch<'a> {
    body: &'a (dyn Fn(u64) + Sync),
    stretches: &'a [Stretch],
    /// The helpers that have claimed a block and not yet left.
    helpers: AtomicU32,
    owner: Thread,
    panic: Mutex<Option<Panic>>,
}

impl Launch<'_> {
    /// `seat` is 0 for the owner, and counts the helpers from 1.
    fn claim(&self, seat: usize) -> Option<u64> {
        let (others, own) = self.stretches.split_at(seat % self.stretches.len());
        own.iter().chain(others).find_map(Stretch::claim)
    }

    /// Runs block `first`, and then whichever it can claim. Never unwinds.
    fn work(&self, seat: usize, first: u64) {
        let blocks = std::iter::once(first).chain(std::iter::from_fn(|| self.claim(seat)));
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| blocks.for_each(self.body))) {
            self.stretches.iter().for_each(|it| _ = it.next.fetch_max(it.end, Relaxed));
            self.panic.lock().get_or_insert(panic);
        }
    }
}

/// A launch that helpers may join. Its owner keeps it alive while it is on the board, and after that
/// until its `helpers` is zero.
#[derive(Clone, Copy, PartialEq)]
struct Posted(*const Launch<'static>);

// SAFETY: a `Launch` is `Sync`, so its address may go to another thread.
unsafe impl Send for Posted {}

#[derive(Default)]
struct Board {
    launches: Vec<Posted>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    board: Mutex<Board>,
    /// How many launches were ever posted, for helpers to watch without the lock. Written under it.
    posts: AtomicU64,
    posted: Condvar,
    helpers_per_launch: u32,
}

impl Shared {
    /// Claims a block of some launch, and counts the caller among that launch's helpers.
    fn join(&self, board: &Board, seat: usize) -> Option<(Posted, u64)> {
        board.launches.iter().find_map(|&posted| {
            // SAFETY: the launch is on the board, which is locked.
            let launch = unsafe { &*posted.0 };
            if launch.helpers.load(Relaxed) >= self.helpers_per_launch {
                return None;
            }
            let block = launch.claim(seat)?;
            launch.helpers.fetch_add(1, Relaxed);
            Some((posted, block))
        })
    }

    fn help(&self, seat: usize) {
        loop {
            let board = self.board.lock();
            if board.closed {
                return;
            }
            let seen = self.posts.load(Relaxed);
            let joined = self.join(&board, seat);
            drop(board);
            let Some((posted, block)) = joined else {
                self.await_post(seen);
                continue;
            };
            // SAFETY: this thread is counted in `helpers` until its last use of the launch.
            let launch = unsafe { &*posted.0 };
            launch.work(seat, block);
            let owner = launch.owner.clone();
            if launch.helpers.fetch_sub(1, Release) == 1 {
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
    /// Starts `helpers` threads, of which one launch may use `helpers_per_launch`.
    pub(crate) fn new(helpers: u32, helpers_per_launch: u32) -> Result<Self> {
        let shared = Arc::new(Shared { helpers_per_launch, ..Shared::default() });
        let mut pool = Self { shared, threads: Vec::new() };
        for seat in 1..=helpers as usize {
            let shared = pool.shared.clone();
            pool.threads.push(spawn("streamloom-helper", move || shared.help(seat))?);
        }
        Ok(pool)
    }

    /// Calls `body` once for each of `blocks` blocks, which is at least one. The caller works too,
    /// and waits only for blocks that a helper has already begun.
    pub(crate) fn run(&self, blocks: u64, body: &(dyn Fn(u64) + Sync)) -> Result<(), Panic> {
        let wanted = (blocks - 1).min(self.shared.helpers_per_launch.into());
        if wanted == 0 {
            return catch_unwind(AssertUnwindSafe(|| (0..blocks).for_each(body)));
        }
        let mut stretches: [Stretch; MOST_STRETCHES] = Default::default();
        let stretches = &mut stretches[..MOST_STRETCHES.min(wanted as usize + 1)];
        let each = blocks.div_ceil(stretches.len() as u64);
        for (at, stretch) in (0..).zip(stretches.iter_mut()) {
            // The owner has the first block already.
            *stretch =
                Stretch { next: (at * each).max(1).into(), end: blocks.min((at + 1) * each) };
        }
        let launch = Launch {
            body,
            stretches,
            helpers: AtomicU32::new(0),
            owner: thread::current(),
            panic: Mutex::new(None),
        };
        let posted = Posted((&raw const launch).cast());
        {
            let mut board = self.shared.board.lock();
            board.launches.push(posted);
            self.shared.posts.fetch_add(1, Relaxed);
        }
        for _ in 0..wanted {
            if !self.shared.posted.notify_one() {
                break;
            }
        }
        launch.work(0, 0);
        self.shared.board.lock().launches.retain(|&other| other != posted);
        // The stream is on the critical path, so this spin does not give its core away.
        let alone = || launch.helpers.load(Acquire) == 0;
        spin(std::hint::spin_loop, alone);
        while !alone() {
            thread::park();
        }
        launch.panic.into_inner().map_or(Ok(()), Err)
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
