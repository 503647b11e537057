//! Tickets, listeners, bounds, deadlines and stops.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use libtest_mimic::Trial;
use streamloom::queue::{Error, Queue, Request, Stop, Ticket};
use streamloom::{Backend, KernelEvent, Listener, Session, Streams, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend, trial};

use crate::rig::Model::{NonZero, Squares};
use crate::rig::{FOREVER, Gate, IDS, Model, complaint, ids, request};

pub fn trials() -> Vec<Trial> {
    let cpu = |name, test: fn(Backend) -> Outcome| trial(Backend::Cpu, name, test);
    let mut trials = vec![
        cpu("queue::a ticket is a future", future),
        cpu("queue::a listener hears each answer", listener),
        cpu("queue::a listener may use and drop its queue", reentrant_listener),
        cpu("queue::cancelling and deadlines", cancel_and_expire),
        cpu("queue::bad options are refused", bad_options),
        cpu("queue::a new shape holds up no warm one", new_shape),
        cpu("queue::a late shape holds up no warm one", late_shape),
        cpu("queue::planning keeps to its workers", planning_is_bounded),
        cpu("queue::requests are on the device at once", overlap),
    ];
    trials.extend(on_every_backend("queue::bad inputs launch nothing", bad_inputs));
    trials.extend(on_every_backend("queue::stop when idle, and start again", restart));
    trials.extend(on_every_backend("queue::drain when full", |it| stop_full(it, Stop::Drain)));
    trials.extend(on_every_backend("queue::cancel when full", |it| stop_full(it, Stop::Cancel)));
    trials.extend(on_every_backend("queue::results outlive everything", unclaimed));
    trials
}

fn future(backend: Backend) -> Outcome {
    struct Signal(mpsc::Sender<()>);

    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }

    let (session, gate) = Squares.gated(backend)?;
    let x = ids(2, 3, 1);
    let queue = session.queue().start()?;
    let mut ticket = pin!(queue.enqueue(request(&x))?);
    let (send, woken) = mpsc::channel();
    let mut poll = |waker: &Waker| ticket.as_mut().poll(&mut Context::from_waker(waker));
    assert!(poll(Waker::noop()).is_pending() && poll(&Arc::new(Signal(send)).into()).is_pending());
    gate.open();
    woken.recv()?;
    let Poll::Ready(answer) = poll(Waker::noop()) else { panic!("woken without an answer") };
    Squares.check(&x, answer);
    Ok(())
}

fn listener(backend: Backend) -> Outcome {
    let session = Squares.open(backend)?;
    let (send, heard) = mpsc::channel();
    let queue = session.queue().listener(7, move |model, id, answer| {
        send.send((model, id, answer)).unwrap();
        assert_ne!(id, 3, "this panic must harm no other request");
    });
    let queue = queue.start()?;
    for first in 0..20 {
        assert_eq!(queue.post(request(&ids(1, 2, first)))?, first as u64);
    }
    queue.stop(Stop::Drain);
    let mut missing: HashSet<u64> = (0..20).collect();
    for (model, id, answer) in heard.try_iter() {
        assert!(model == 7 && missing.remove(&id));
        Squares.check(&ids(1, 2, id as i32), answer);
    }
    assert!(missing.is_empty());
    assert_eq!(session.queue().start()?.post(request(&ids(1, 1, 0))), Err(Error::NoListener));
    Ok(())
}

fn reentrant_listener(backend: Backend) -> Outcome {
    let owner = Arc::new(Mutex::new(None::<Queue>));
    let (send, done) = mpsc::channel();
    let same = owner.clone();
    let builder = Squares.open(backend)?.queue().workers(1, 1, 1).capacity(1);
    let builder = builder.listener(0, move |_, _, _| {
        let queue = same.lock().unwrap().take().unwrap();
        // The only run worker is this thread, so the first stays in the queue until it is waited for.
        let ticket = queue.enqueue(request(&ids(1, 2, 5))).unwrap();
        let second = queue.enqueue(request(&ids(1, 2, 5))).err();
        let answer = ticket.wait();
        queue.stop(Stop::Drain);
        drop(queue);
        send.send((second, answer)).unwrap();
    });
    owner.lock().unwrap().insert(builder.start()?).post(request(&ids(1, 2, 0)))?;
    let (second, answer) = done.recv()?;
    assert_eq!(second, Some(Error::Full));
    Squares.check(&ids(1, 2, 5), answer);
    Ok(())
}

fn cancel_and_expire(backend: Backend) -> Outcome {
    let (session, gate) = Squares.gated(backend)?;
    let x = ids(1, 4, 0);
    let queue = session.queue().workers(1, 1, 1).capacity(2).start()?;
    let soon = || request(&x).deadline(Instant::now() + Duration::from_millis(5));
    let running = queue.enqueue(request(&x))?;
    gate.until_it_holds(1);
    let waiting = queue.enqueue(request(&x))?;
    assert_eq!(queue.enqueue(soon()).err(), Some(Error::Expired), "while it waited for room");
    assert_eq!((running.cancel(), waiting.cancel(), waiting.cancel()), (false, true, false));
    assert_eq!(waiting.wait(), Err(Error::Cancelled));
    assert_eq!(queue.try_enqueue(soon())?.wait(), Err(Error::Expired), "while workers were busy");
    let patient = queue.try_enqueue(request(&x).deadline(Instant::now() + FOREVER))?;
    gate.open();
    [running, patient].into_iter().for_each(|ticket| Squares.check(&x, ticket.wait()));
    assert_eq!(queue.enqueue(request(&x).deadline(Instant::now()))?.wait(), Err(Error::Expired));
    assert_eq!((queue.stats().runs, queue.stats().pending), (2, 0));
    Ok(())
}

fn bad_options(backend: Backend) -> Outcome {
    let session = Squares.open(backend)?;
    let low = 0;
    let high = 9;
    for (builder, message) in [
        (session.queue().capacity(0), "at least 1"),
        (session.queue().workers(1, 0, 1), "at least 1"),
        (session.queue().batching(0, Duration::MAX), "at least 1"),
        (session.queue().range("idz", low..=high), "no such input"),
        (session.queue().range("ids", 0.0f32..=9.0), "is int32, but its range is float32"),
        (session.queue().range("ids", high..=low), "empty range"),
    ] {
        let error = builder.start().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}

fn bad_inputs(backend: Backend) -> Outcome {
    let session = Squares.open(backend)?;
    let queue = session.queue().range("ids", 0..=IDS - 1).start()?;
    for (bad, message) in [
        (request(&ids(1, 3, IDS - 2)), "`ids` has 100 at position 2, but must be from 0 to 99"),
        (request(&Tensor::new([1, 1], vec![0.5f32])?), "is float32, but the model takes int32"),
        (request(&Tensor::scalar(1)), "has shape []"),
        (Request::new([("idz", ids(1, 1, 0))]), "no input called `idz`"),
    ] {
        let error = complaint(queue.enqueue(bad)?.wait());
        assert!(error.contains(message), "{error}");
    }
    assert_eq!((session.stats().plans, session.stats().issued_runs), (0, 0));
    let edge = ids(1, 2, IDS - 2);
    Squares.check(&edge, queue.enqueue(request(&edge))?.wait());
    Ok(())
}

/// A session whose planning passes a gate. It also tells which threads planned.
fn slow_to_plan(
    model: Model,
    backend: Backend,
) -> Outcome<(Session, Arc<Gate>, mpsc::Receiver<String>)> {
    let gate = Arc::new(Gate::default());
    let (send, planners) = mpsc::channel();
    let same = gate.clone();
    let streams = Streams::custom(1, move |_| {
        let _ = send.send(thread::current().name().unwrap_or_default().to_owned());
        same.pass();
        0
    });
    Ok((
        Session::builder().backend(backend).streams(streams).build(model.graph()?)?,
        gate,
        planners,
    ))
}

fn new_shape(backend: Backend) -> Outcome {
    let (session, gate, planners) = slow_to_plan(Squares, backend)?;
    let queue = session.queue().workers(1, 1, 1).start()?;
    overtake(&queue, &gate, Squares, [ids(1, 4, 0), ids(2, 5, 0)])?;
    assert_eq!(planners.try_iter().collect::<HashSet<_>>(), HashSet::from(["generate".into()]));
    Ok(())
}

fn late_shape(backend: Backend) -> Outcome {
    let (session, gate, _) = slow_to_plan(NonZero, backend)?;
    overtake(
        &session.queue().workers(1, 1, 1).start()?,
        &gate,
        NonZero,
        [ids(1, 4, 0), ids(1, 4, 1)],
    )
}

fn planning_is_bounded(backend: Backend) -> Outcome {
    for model in [Squares, NonZero] {
        let (session, gate, _) = slow_to_plan(model, backend)?;
        let queue = session.queue().workers(1, 1, 1).start()?;
        let warm = ids(1, 1, 1);
        model.check(&warm, queue.enqueue(request(&warm))?.wait());
        gate.close();
        let cold = [2, 3, 4, 5].map(|len| ids(1, len, 1));
        let tickets = cold.each_ref().map(|x| queue.enqueue(request(x)).unwrap());
        gate.until_it_holds(1);
        (0..20).for_each(|_| model.check(&warm, queue.enqueue(request(&warm)).unwrap().wait()));
        assert_eq!(gate.open(), 1, "threads that were planning");
        cold.iter().zip(tickets).for_each(|(x, ticket)| model.check(x, ticket.wait()));
    }
    Ok(())
}

/// Has a warm request answered while a cold one is stuck in planning.
fn overtake(queue: &Queue, gate: &Gate, model: Model, [warm, cold]: [Tensor; 2]) -> Outcome {
    model.check(&warm, queue.enqueue(request(&warm))?.wait());
    gate.close();
    let stuck = queue.enqueue(request(&cold))?;
    gate.until_it_holds(1);
    model.check(&warm, queue.enqueue(request(&warm))?.wait());
    assert!(!stuck.is_answered());
    gate.open();
    model.check(&cold, stuck.wait());
    Ok(())
}

fn overlap(backend: Backend) -> Outcome {
    /// Holds the stream of the first run at its first kernel.
    struct HoldFirst(Gate);

    impl Listener for HoldFirst {
        fn kernel_started(&self, kernel: &KernelEvent) {
            if kernel.run == 0 {
                self.0.pass();
            }
        }
    }

    let hold = Arc::new(HoldFirst(Gate::default()));
    hold.0.close();
    let session =
        Session::builder().backend(backend).listener(hold.clone()).build(Squares.graph()?)?;
    let queue = session.queue().start()?;
    let a = ids(2, 2, 0);
    let b = ids(2, 2, 9);
    let first = queue.enqueue(request(&a))?;
    hold.0.until_it_holds(1);
    Squares.check(&b, queue.enqueue(request(&b))?.wait());
    assert!(!first.is_answered());
    hold.0.open();
    Squares.check(&a, first.wait());
    Ok(())
}

fn restart(backend: Backend) -> Outcome {
    let queue = Squares.open(backend)?.queue().start()?;
    let x = ids(2, 2, 3);
    for (round, how) in [Stop::Drain, Stop::Cancel, Stop::Drain].into_iter().enumerate() {
        queue.stop(how);
        queue.stop(how);
        assert_eq!(queue.enqueue(request(&x)).err(), Some(Error::Stopped));
        queue.start();
        let ticket = queue.enqueue(request(&x))?;
        assert_eq!(ticket.id(), round as u64);
        Squares.check(&x, ticket.wait());
    }
    Ok(())
}

fn stop_full(backend: Backend, how: Stop) -> Outcome {
    let (session, gate) = Squares.gated(backend)?;
    let x = ids(1, 3, 2);
    let queue = session.queue().workers(1, 1, 1).capacity(4).start()?;
    let mut tickets = vec![queue.enqueue(request(&x))?];
    gate.until_it_holds(1);
    tickets.extend(std::iter::from_fn(|| queue.try_enqueue(request(&x)).ok()));
    assert_eq!((tickets.len(), queue.try_enqueue(request(&x)).err()), (4, Some(Error::Full)));
    thread::scope(|scope| {
        scope.spawn(|| queue.stop(how));
        assert_eq!(queue.enqueue(request(&x)).err(), Some(Error::Stopped));
        gate.open();
    });
    assert!(tickets.iter().all(Ticket::is_answered));
    for (position, ticket) in tickets.into_iter().enumerate() {
        match (position, how) {
            (1.., Stop::Cancel) => assert_eq!(ticket.wait(), Err(Error::Cancelled)),
            _ => Squares.check(&x, ticket.wait()),
        }
    }
    Ok(())
}

fn unclaimed(backend: Backend) -> Outcome {
    let (session, gate) = Squares.gated(backend)?;
    let x = ids(3, 2, 1);
    gate.open();
    let queue = session.queue().capacity(2).start()?;
    let held_by_session: Weak<Gate> = Arc::downgrade(&gate);
    drop((session, gate));
    let send = || (0..6).map(|_| queue.enqueue(request(&x))).collect::<Result<Vec<_>, _>>();
    let drained = send()?;
    send()?;
    queue.stop(Stop::Drain);
    queue.start();
    let cut_short = send()?;
    drop(queue);
    assert!(held_by_session.upgrade().is_none(), "tickets do not keep the session");
    assert!(cut_short.iter().all(|ticket| ticket.is_answered() && !ticket.cancel()));
    let answers = cut_short.into_iter().map(Ticket::wait).filter(|it| *it != Err(Error::Cancelled));
    answers.chain(drained.into_iter().map(Ticket::wait)).for_each(|it| Squares.check(&x, it));
    Ok(())
}
