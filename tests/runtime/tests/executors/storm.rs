//! Many threads, mixed requests, and a stop in the middle.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use libtest_mimic::Trial;
use streamloom::queue::{Error, Queue, Stop};
use streamloom::{Backend, Tensor};
use streamloom_runtime_tests::{Outcome, is_full, on_every_backend};

use crate::rig::{IDS, Model, complaint, ids, request};

const THREADS: usize = 16;
const CAPACITY: usize = 12;
/// Three run workers, two generate workers, and four runs that stepped aside to plan.
const MAX_RUNS: usize = 9;
const MODELS: [Model; 2] = [Model::Squares, Model::NonZero];

pub fn trials() -> Vec<Trial> {
    on_every_backend("storm::each request gets its own answer", storm)
}

#[derive(Default)]
struct Tally {
    sent: AtomicUsize,
    right: AtomicUsize,
    invalid: AtomicUsize,
    cancelled: AtomicUsize,
}

fn storm(backend: Backend) -> Outcome {
    let requests = match backend {
        Backend::Cpu => 10_000,
        _ if is_full() => 2_000,
        _ => 400,
    };
    let sessions = [MODELS[0].open(backend)?, MODELS[1].open(backend)?];
    let idle = sessions.each_ref().map(|session| session.stats().device_bytes);
    // The largest batch shows what one request in flight can need.
    let largest = sessions.each_ref().map(|session| {
        session.run([("ids", ids(4, 4, 1))]).unwrap();
        session.stats().peak_device_bytes
    });
    let queues = [
        sessions[0].queue().capacity(CAPACITY).batching(4, Duration::from_micros(200)).start()?,
        sessions[1].queue().capacity(CAPACITY).range("ids", 0..=IDS - 1).start()?,
    ];
    let tally = Tally::default();
    thread::scope(|scope| {
        for seed in 0..THREADS {
            let queues = &queues;
            let tally = &tally;
            scope.spawn(move || client(queues, tally, seed as u64, requests));
        }
    });

    let [right, invalid, cancelled] =
        [tally.right, tally.invalid, tally.cancelled].map(AtomicUsize::into_inner);
    assert_eq!(right + invalid + cancelled, requests);
    assert!(right > requests / 2 && invalid > 0 && cancelled > 0, "{right} {invalid} {cancelled}");
    queues.iter().for_each(|queue| queue.stop(Stop::Drain));
    let stats = queues.each_ref().map(Queue::stats);
    assert_eq!(
        (stats[0].accepted + stats[1].accepted, stats[0].pending + stats[1].pending),
        (requests as u64, 0)
    );
    assert!(stats[0].batches > 0);
    for ((session, idle), largest) in sessions.iter().zip(idle).zip(largest) {
        let stats = session.stats();
        assert!(stats.frames <= MAX_RUNS, "{stats:?}");
        assert!(
            stats.peak_device_bytes <= MAX_RUNS as u64 * largest,
            "{stats:?} against {largest}"
        );
        session.trim();
        assert_eq!(session.stats().device_bytes, idle);
    }
    Ok(())
}

fn client(queues: &[Queue; 2], tally: &Tally, seed: u64, requests: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..requests / THREADS {
        if tally.sent.fetch_add(1, SeqCst) == requests / 2 {
            queues[0].stop(Stop::Cancel);
            queues[1].stop(Stop::Drain);
            queues.iter().for_each(Queue::start);
        }
        let which = random.usize(..2);
        let shape = [random.usize(1..=2), random.usize(1..=4)];
        let mut values: Vec<i32> =
            (0..shape[0] * shape[1]).map(|_| random.i32(-IDS / 2..IDS).max(0)).collect();
        let is_invalid = random.u8(..16) == 0;
        if is_invalid {
            values[0] = IDS;
        }
        let x = Tensor::new(shape, values).unwrap();
        let ticket = loop {
            match queues[which].enqueue(request(&x)) {
                Err(Error::Stopped) => thread::yield_now(),
                accepted => break accepted.unwrap(),
            }
        };
        let is_cancelled = random.u8(..10) == 0 && ticket.cancel();
        let count = match ticket.wait() {
            // Only the first queue's stop cancels.
            Err(Error::Cancelled) if is_cancelled || which == 0 => &tally.cancelled,
            answer if is_cancelled => panic!("a cancelled request got {answer:?}"),
            answer if is_invalid => {
                complaint(answer);
                &tally.invalid
            }
            answer => {
                MODELS[which].check(&x, answer);
                &tally.right
            }
        };
        count.fetch_add(1, SeqCst);
    }
}
