//! Pools, tasks and task graphs on real threads.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};

use streamloom_tasks::{Error, Manager, Pool, Scheduler, Task, TaskGraph, aside};

/// Occupies a worker of `pool` until the sender is dropped.
fn occupy(pool: &Pool) -> (Task<()>, mpsc::Sender<()>) {
    let (release, released) = mpsc::channel();
    let (begin, begun) = mpsc::channel();
    let task = pool.spawn(move || {
        begin.send(()).unwrap();
        let _ = released.recv();
    });
    begun.recv().unwrap();
    (task, release)
}

#[test]
fn random_graphs_run_each_task_once_and_in_order() {
    const TASKS: usize = 10_000;
    for (seed, workers) in [1, 2, 8].into_iter().cycle().take(6).enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let manager = Manager::new(workers, workers, workers).unwrap();
        let pools = [manager.record(), manager.generate(), manager.run()];
        let runs: Arc<Vec<AtomicUsize>> = Arc::new((0..TASKS).map(|_| 0.into()).collect());
        let mut tasks = Vec::<Task<bool>>::new();
        let mut held = Vec::new();
        for index in 0..TASKS {
            let reach = [3, 100, TASKS][random.usize(..3)];
            let before: Vec<usize> = (0..random.usize(..4).min(index))
                .map(|_| random.usize(index.saturating_sub(reach)..index))
                .collect();
            let pool = pools[random.usize(..3)];
            let runs = runs.clone();
            let needed = before.clone();
            let name = pool.name();
            let draft = pool.draft(move || {
                let in_order = needed.iter().all(|earlier| runs[*earlier].load(SeqCst) == 1);
                runs[index].fetch_add(1, SeqCst);
                in_order && std::thread::current().name() == Some(&name)
            });
            before.iter().for_each(|earlier| draft.after(&tasks[*earlier]).unwrap());
            tasks.push(draft.clone());
            // Submitting out of order has edges meet predecessors in every phase.
            held.push(draft);
            while !held.is_empty() && random.bool() {
                held.swap_remove(random.usize(..held.len())).submit();
            }
        }
        held.into_iter().for_each(|draft| drop(draft.submit()));
        manager.wait().unwrap();
        assert!(pools.iter().all(|pool| pool.is_empty()));
        assert!(tasks.iter().all(|task| task.result() == Ok(true)), "seed {seed}");
        assert!(runs.iter().all(|count| count.load(SeqCst) == 1), "seed {seed}");
    }
}

#[test]
fn a_pool_runs_as_many_tasks_at_once_as_it_has_workers() {
    let manager = Manager::new(1, 1, 8).unwrap();
    let barrier = Arc::new(Barrier::new(8));
    let meet = |_| {
        let barrier = barrier.clone();
        manager.run().spawn(move || barrier.wait().is_leader())
    };
    let tasks: Vec<_> = (0..8).map(meet).collect();
    assert_eq!(tasks.iter().filter(|task| task.result().unwrap()).count(), 1);
}

#[test]
fn bad_pools_and_edges_are_refused() {
    let scheduler = Scheduler::new();
    let other = Manager::new(1, 1, 1).unwrap();
    let pool = scheduler.pool("io", 1).unwrap();
    assert_eq!(scheduler.pool("io", 1).unwrap_err().to_string(), "pool `io`: the name is taken");
    assert!(scheduler.pool("idle", 0).is_err() && scheduler.pool("\0", 1).is_err());

    let [a, b, c] = [(); 3].map(|()| pool.draft(|| ()));
    b.after(&a).and(c.after(&b)).unwrap();
    assert_eq!([a.after(&c), a.after(&a)], [Err(Error::Cycle), Err(Error::Cycle)]);
    assert_eq!(a.after(&other.run().spawn(|| ())), Err(Error::Foreign));
    let [a, _, c] = [a, b, c].map(|draft| draft.submit());
    assert_eq!((c.take(), c.take()), (Ok(()), Err(Error::Taken)));
    assert_eq!(c.after(&a), Err(Error::Started));
}

/// Were each edge to search all that follows it, this would take minutes.
#[test]
fn a_long_chain_can_be_linked_in_any_order() {
    const TASKS: usize = 50_000;
    let backward: Vec<usize> = (1..TASKS).rev().collect();
    let mut shuffled = backward.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    for order in [backward, shuffled] {
        let manager = Manager::new(1, 1, 1).unwrap();
        let drafts: Vec<_> = (0..TASKS).map(|_| manager.run().draft(|| ())).collect();
        order.into_iter().for_each(|at| drafts[at].after(&drafts[at - 1]).unwrap());
        assert_eq!(drafts[0].after(&drafts[TASKS - 1]), Err(Error::Cycle));
        assert_eq!(drafts[TASKS - 1].after(&drafts[0]), Ok(()));
    }
}

#[test]
fn a_panic_fails_descendants_and_nothing_else() {
    let manager = Manager::new(1, 1, 1).unwrap();
    let root = manager.run().draft(|| panic!("boom"));
    let mut last: Task<()> = root.clone();
    for _ in 0..50_000 {
        let next = manager.record().draft(|| ());
        next.after(&last).unwrap();
        last = next.submit();
    }
    let root = root.submit();
    assert_eq!(root.wait(), Err(Error::Panicked("boom".into())));
    let late = manager.run().draft(|| ());
    late.after(&root).unwrap();
    for task in [last, late.submit()] {
        assert_eq!(task.wait(), Err(Error::AncestorPanicked("boom".into())));
    }
    assert_eq!(manager.run().spawn(|| 1).result(), Ok(1));
}

#[test]
fn cleared_tasks_are_cancelled_and_drop_what_they_hold() {
    let manager = Manager::new(1, 1, 1).unwrap();
    let (running, release) = occupy(manager.run());
    let held = Arc::new(());
    let hold = |pool: &Pool| {
        let held = held.clone();
        pool.draft(move || drop(held))
    };
    let queued = hold(manager.run()).submit();
    let draft = hold(manager.run());
    let child = hold(manager.record());
    child.after(&queued).unwrap();
    let child = child.submit();
    assert_eq!((manager.run().clear(), Arc::strong_count(&held)), (2, 1));
    assert!([queued, draft.submit(), child].iter().all(|it| it.wait() == Err(Error::Cancelled)));
    assert!(!manager.run().is_empty() && !running.cancel());
    drop(release);
    manager.run().join().unwrap();
    assert_eq!(running.wait(), Ok(()));
    assert_eq!(manager.run().spawn(|| ()).wait(), Err(Error::Cancelled));
    let dropped = hold(manager.record()).clone();
    assert_eq!(dropped.wait(), Err(Error::Cancelled));
}

#[test]
fn tasks_wait_for_their_children_on_one_worker() {
    fn fibonacci(pool: Pool, n: u32) -> u32 {
        let child = |n| {
            let same = pool.clone();
            pool.spawn(move || fibonacci(same, n))
        };
        if n < 2 {
            n
        } else {
            [child(n - 1), child(n - 2)].iter().map(|it| it.result().unwrap()).sum()
        }
    }
    fn descend(pool: Pool, n: u32) -> u32 {
        if n == 0 {
            0
        } else {
            1 + pool.clone().spawn(move || descend(pool, n - 1)).result().unwrap()
        }
    }
    let manager = Manager::new(1, 1, 1).unwrap();
    assert_eq!(fibonacci(manager.run().clone(), 15), 610);
    assert_eq!(descend(manager.run().clone(), 1000), 1000);
}

#[test]
fn a_wait_that_could_never_end_is_refused() {
    let manager = Manager::new(1, 1, 1).unwrap();
    let other = Manager::new(1, 1, 1).unwrap();
    let inside = |wait: Box<dyn FnOnce() -> Result<(), Error> + Send>| {
        manager.run().spawn(wait).result().unwrap()
    };
    let run = manager.run().clone();
    let same = manager.run().clone();
    let third = manager.run().clone();
    assert_eq!(inside(Box::new(move || run.wait())), Err(Error::Cycle));
    assert_eq!(inside(Box::new(move || same.join())), Err(Error::Cycle));
    assert_eq!(inside(Box::new(move || third.draft(|| ()).wait())), Err(Error::Unsubmitted));
    let (foreign, _release) = occupy(other.run());
    assert_eq!(inside(Box::new(move || foreign.wait())), Err(Error::Foreign));

    let waiter = |pool: &Pool| {
        let (send, receive) = mpsc::channel::<Task<bool>>();
        (pool.spawn(move || receive.recv().unwrap().wait() == Err(Error::Cycle)), send)
    };
    let (a, to_a) = waiter(manager.record());
    let (b, to_b) = waiter(manager.run());
    to_a.send(b.clone()).and(to_b.send(a.clone())).unwrap();
    assert_ne!(a.result(), b.result(), "exactly one of two mutual waits is refused");
}

#[test]
fn a_task_that_steps_aside_lets_another_run() {
    let manager = Manager::new(1, 1, 1).unwrap();
    let (send, receive) = mpsc::channel();
    let slow = manager.run().spawn(move || aside(|| receive.recv()));
    manager.run().spawn(move || send.send(3));
    assert_eq!(slow.result(), Ok(Ok(3)));
}

#[test]
fn a_task_may_drop_its_manager() {
    let manager = Manager::new(1, 1, 1).unwrap();
    assert_eq!(manager.run().clone().spawn(move || drop(manager)).wait(), Ok(()));
}

#[test]
fn a_graph_runs_again_after_a_reset_even_if_it_failed() {
    let manager = Manager::new(1, 1, 2).unwrap();
    let mut graph = TaskGraph::new();
    let rounds = AtomicUsize::new(0);
    let source = graph.add(manager.record(), move || match rounds.fetch_add(1, SeqCst) {
        1 => panic!("second round"),
        round => round,
    });
    let input = source.clone();
    let sink = graph.add(manager.run(), move || input.result().unwrap() * 10);
    graph.edge(&source, &sink).unwrap();
    assert_eq!(graph.edge(&sink, &source), Err(Error::Cycle));
    assert_eq!(TaskGraph::new().edge(&source, &sink), Err(Error::Foreign));
    assert_eq!((graph.run(), graph.run(), sink.result()), (Ok(()), Ok(()), Ok(0)));
    graph.reset().unwrap();
    assert_eq!(graph.run(), Err(Error::Panicked("second round".into())));
    graph.reset().and(graph.reset()).unwrap();
    assert_eq!((graph.run(), sink.result()), (Ok(()), Ok(20)));
}
