//! Queued work, and when it runs: as late as possible, in an order drawn from the seed.
//!
//! A thread that waits runs the work that it waits for. What nobody waits for runs on a background
//! thread, once the host has stopped queueing. Host functions run one at a time on a third thread,
//! without the lock, so one that blocks holds up only the work behind it and other host functions.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::panic::catch_unwind;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use super::overlap::{Edge, Leftovers, Overlap};
use super::{Driver, Guard, Handle, HostFunction, Work, lock};
use crate::fault;
use crate::order::{Chains, Clock, Stamp};
use crate::ptx::Actors;
use crate::shadow::Actor;

/// The background thread starts once nothing has been queued for this long,
const QUIET: Duration = Duration::from_millis(2);
/// or when work has been held back for this long by a host that keeps queueing.
const PATIENCE: Duration = Duration::from_millis(50);

/// Signalled when a host function returns, or work finishes.
static FINISHED: Condvar = Condvar::new();
static QUEUED: Condvar = Condvar::new();
static CALL_DUE: Condvar = Condvar::new();

thread_local!(static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) });

pub fn in_host_function() -> bool {
    IN_HOST_FUNCTION.get()
}

/// A piece of work that was queued, with everything that precedes it.
#[derive(Clone)]
pub struct Point {
    stamp: Stamp,
    pub(super) clock: Arc<Clock>,
    /// Known once the work has run.
    pub(super) leftovers: Arc<OnceLock<Leftovers>>,
}

/// Work that has been queued, and has not finished.
struct Pending {
    work: Arc<Work>,
    context: Handle,
    point: Point,
    after: Vec<Edge>,
    /// What the host had seen finish when it queued this.
    seen: Clock,
    queued: Instant,
    unfinished_dependencies: usize,
    dependents: Vec<u64>,
}

#[derive(Default)]
pub struct Queue {
    chains: Chains,
    /// What the host has seen finish, and so precedes whatever it queues from now on.
    seen: Clock,
    /// Unfinished work, by tick.
    unfinished: HashMap<u64, Pending>,
    ready: Vec<Stamp>,
    calls: VecDeque<(u64, HostFunction)>,
    /// When work was last queued. The threads start with the first.
    last_queued: Option<Instant>,
}

impl Queue {
    pub fn push(&mut self, work: Arc<Work>, context: Handle, after: Vec<Edge>) -> Point {
        let mut clock = self.seen.clone();
        after.iter().for_each(|edge| clock.join(&edge.from.clock));
        let stamp = self.chains.extend(&mut clock);
        let point = Point { stamp, clock: Arc::new(clock), leftovers: Arc::default() };

        let mut unfinished_dependencies = 0;
        for edge in &after {
            if let Some(pending) = self.unfinished.get_mut(&edge.from.stamp.tick) {
                pending.dependents.push(stamp.tick);
                unfinished_dependencies += 1;
            }
        }
        if unfinished_dependencies == 0 {
            self.ready.push(stamp);
            QUEUED.notify_one();
        }
        let queued = Instant::now();
        if self.last_queued.replace(queued).is_none() {
            spawn(run_in_background);
            spawn(call_host_functions);
        }
        let dependents = Vec::new();
        let pending = Pending {
            work,
            context,
            point: point.clone(),
            after,
            seen: self.seen.clone(),
            queued,
            unfinished_dependencies,
            dependents,
        };
        self.unfinished.insert(stamp.tick, pending);
        point
    }

    /// Whether the work has finished, which the host then knows.
    pub fn observe(&mut self, point: &Point) -> bool {
        let finished = !self.unfinished.contains_key(&point.stamp.tick);
        if finished {
            self.seen.join(&point.clock);
        }
        finished
    }

    pub fn was_seen(&self, point: &Point) -> bool {
        self.seen.covers(point.stamp)
    }

    fn finish(&mut self, tick: u64) {
        for dependent in
            self.unfinished.remove(&tick).into_iter().flat_map(|pending| pending.dependents)
        {
            let pending = self.unfinished.get_mut(&dependent).expect("it could not have run yet");
            pending.unfinished_dependencies -= 1;
            if pending.unfinished_dependencies == 0 {
                self.ready.push(pending.point.stamp);
                QUEUED.notify_one();
            }
        }
        FINISHED.notify_all();
    }
}

impl Driver {
    /// Runs the ready work at `position`. In a ruined context it is skipped.
    fn step(&mut self, position: usize) {
        let stamp = self.queue.ready.swap_remove(position);
        let pending = &self.queue.unfinished[&stamp.tick];
        let work = pending.work.clone();
        let context = pending.context;
        let point = pending.point.clone();
        let overlap = Overlap::new(&pending.after, &pending.seen);
        if self.healthy(context).is_ok() {
            if let Work::Host(function) = *work {
                self.queue.calls.push_back((stamp.tick, function));
                CALL_DUE.notify_one();
                return;
            }
            let late = Actor {
                stamp,
                clock: &point.clock,
                overlapped: &overlap.after_wait,
                early: false,
                context,
                name: work.name(),
            };
            let early = Actor {
                overlapped: &overlap.at_start,
                early: work.is_programmatic(),
                ..late.clone()
            };
            match self.perform(&work, &Actors { early, late }) {
                Ok(signals) => _ = point.leftovers.set(overlap.leftovers(&work, stamp, signals)),
                Err(fault) => {
                    self.ruin(context, fault.status);
                    if let Some(message) = fault.at(format_args!("in `{}`", work.name())).message {
                        fault::report(message);
                    }
                }
            }
        }
        self.queue.finish(stamp.tick);
    }
}

/// Blocks until `point` has finished.
pub fn wait(driver: &mut Guard, point: &Point) {
    while !driver.queue.observe(point) {
        // Other work sometimes slips in, but mostly stays behind for a missing wait to trip over.
        let anything = driver.random.u8(..4) == 0;
        let ready = driver.queue.ready.iter().enumerate();
        let choices = ready.filter(|(_, stamp)| anything || point.clock.covers(**stamp));
        let choices: Vec<usize> = choices.map(|(position, _)| position).collect();
        match driver.random.choice(choices) {
            Some(position) => {
                driver.step(position);
                Guard::bump(driver);
            }
            None => FINISHED.wait(driver),
        }
    }
}

fn spawn(body: fn()) {
    // A thread that died quietly would leave its callers hanging.
    std::thread::spawn(move || catch_unwind(body).unwrap_or_else(|_| std::process::abort()));
}

fn run_in_background() {
    let mut driver = lock();
    loop {
        let queue = &driver.queue;
        let Some(oldest) =
            queue.ready.iter().map(|stamp| queue.unfinished[&stamp.tick].queued).min()
        else {
            QUEUED.wait(&mut driver);
            continue;
        };
        if queue.last_queued.is_some_and(|last| last.elapsed() < QUIET)
            && oldest.elapsed() < PATIENCE
        {
            Guard::unlocked(&mut driver, || std::thread::sleep(QUIET));
            continue;
        }
        let choices = queue.ready.len();
        let position = driver.random.usize(..choices);
        driver.step(position);
        Guard::bump(&mut driver);
    }
}

fn call_host_functions() {
    IN_HOST_FUNCTION.set(true);
    let mut driver = lock();
    loop {
        let Some((tick, call)) = driver.queue.calls.pop_front() else {
            CALL_DUE.wait(&mut driver);
            continue;
        };
        // The function may tell any thread that the work before it is done.
        let Queue { unfinished, seen, .. } = &mut driver.queue;
        seen.join(&unfinished[&tick].point.clock);
        Guard::unlocked(&mut driver, || call.call());
        driver.queue.finish(tick);
    }
}
