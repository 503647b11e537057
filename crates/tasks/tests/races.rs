//! The crate's own source, compiled against loom, which tries the interleavings of each scenario.

#![allow(dead_code, reason = "the scenarios use only part of the crate")]

#[path = "../src/body.rs"]
mod body;
#[path = "../src/error.rs"]
mod error;
#[path = "../src/pool.rs"]
mod pool;
#[path = "../src/shared.rs"]
mod shared;
#[path = "../src/state.rs"]
mod state;
#[path = "../src/task.rs"]
mod task;

mod sync {
    pub(crate) use loom::sync::{Condvar, MutexGuard};
    pub(crate) use loom::{thread, thread_local};

    pub(crate) const SPINS: u32 = 0;

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }

    pub(crate) fn wait<'a, T>(condvar: &Condvar, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        condvar.wait(guard).unwrap()
    }
}

use std::sync::Arc;

use error::Error;
use loom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use loom::thread;
use pool::{Pool, Scheduler};

/// Explores `scenario` with one pool for each entry of `workers`. Loom fails it on any deadlock.
fn check<const N: usize>(workers: [usize; N], scenario: fn([Pool; N])) {
    let mut model = loom::model::Builder::new();
    let full = std::env::var_os("STREAMLOOM_TEST_FULL").is_some_and(|value| value == "1");
    model.preemption_bound = Some(if full { 3 } else { 2 });
    model.check(move || {
        let scheduler = Scheduler::new();
        scenario(std::array::from_fn(|at| scheduler.pool(&at.to_string(), workers[at]).unwrap()));
    });
}

/// A counter, and a closure that advances it and returns its value before.
fn counter() -> (Arc<AtomicUsize>, impl Fn() -> usize + Clone + Send) {
    let count = Arc::new(AtomicUsize::new(0));
    (count.clone(), move || count.fetch_add(1, SeqCst))
}

#[test]
fn an_edge_races_the_end_of_its_predecessor() {
    check([1, 1], |[a, b]| {
        let (_, tick) = counter();
        let first = a.spawn(tick.clone());
        let second = b.draft(tick);
        second.after(&first).unwrap();
        assert_eq!((second.submit().result(), first.result()), (Ok(1), Ok(0)));
    });
}

#[test]
fn an_edge_races_the_start_of_its_successor() {
    check([1], |[pool]| {
        let (_, tick) = counter();
        let first = pool.draft(tick.clone());
        let second = pool.spawn(tick);
        let edge = second.after(&first);
        first.submit();
        match edge {
            Ok(()) => assert_eq!(second.result(), Ok(1)),
            Err(error) => assert_eq!((error, second.result()), (Error::Started, Ok(0))),
        }
    });
}

#[test]
fn opposite_edges_race() {
    check([1], |[pool]| {
        let a = pool.draft(|| ());
        let b = pool.draft(|| ());
        let a2 = a.clone();
        let b2 = b.clone();
        let other = thread::spawn(move || a2.after(&b2));
        let results = [b.after(&a), other.join().unwrap()];
        assert!(results.contains(&Ok(())) && results.contains(&Err(Error::Cycle)));
        let tasks = [a.submit(), b.submit()];
        tasks.iter().for_each(|task| task.wait().unwrap());
    });
}

#[test]
fn clearing_races_an_edge_and_an_end() {
    check([1, 1], |[a, b]| {
        let (count, tick) = counter();
        let first = a.spawn(tick.clone());
        let second = b.draft(tick);
        let clearer = thread::spawn(move || a.clear());
        second.after(&first).unwrap();
        let results = (second.submit().result(), first.result());
        match clearer.join().unwrap() {
            0 => assert_eq!(results, (Ok(1), Ok(0))),
            _ => assert_eq!(results, (Err(Error::Cancelled), Err(Error::Cancelled))),
        }
        assert_eq!(Arc::strong_count(&count), 1, "ended tasks hold nothing");
    });
}

#[test]
fn joining_races_an_edge_and_a_submission() {
    check([1], |[pool]| {
        let (count, tick) = counter();
        let first = pool.spawn(tick.clone());
        let same = pool.clone();
        let joiner = thread::spawn(move || same.join());
        let second = pool.draft(tick);
        second.after(&first).unwrap();
        let second = second.submit();
        joiner.join().unwrap().unwrap();
        assert!(first.is_done() && second.is_done() && pool.is_empty());
        let seen = (second.result(), count.load(SeqCst));
        assert!(seen == (Ok(1), 2) || seen == (Err(Error::Cancelled), 1), "{seen:?}");
    });
}

#[test]
fn joining_races_clearing() {
    check([1], |[pool]| {
        let (count, tick) = counter();
        let tasks = [pool.spawn(tick.clone()), pool.spawn(tick)];
        let same = pool.clone();
        let clearer = thread::spawn(move || same.clear());
        pool.join().unwrap();
        assert!(tasks.iter().all(|task| task.is_done()));
        assert_eq!(clearer.join().unwrap() + count.load(SeqCst), 2);
    });
}

#[test]
fn no_wake_up_is_lost_between_two_workers() {
    check([2], |[pool]| {
        let (send, receive) = loom::sync::mpsc::channel();
        let blocked = pool.spawn(move || receive.recv().unwrap());
        pool.spawn(move || send.send(7).unwrap());
        assert_eq!(blocked.result(), Ok(7));
    });
}

#[test]
fn a_waiting_task_gives_up_its_place() {
    check([1], |[pool]| {
        let same = pool.clone();
        let outer = pool.spawn(move || {
            let first = same.spawn(|| ());
            let second = same.draft(|| 7);
            second.after(&first)?;
            second.submit().result()
        });
        assert_eq!(outer.result(), Ok(Ok(7)));
    });
}
