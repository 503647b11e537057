//! Work that has been submitted, as everything that depends on it shares it.
//!
//! A flight *lands* when some thread waits for it: its outputs are read, and its frame goes back. That may
//! be its owner, a later run that took its outputs, or the pool when it is short of memory.

use std::any::Any;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::Waker;

use parking_lot::{Condvar, Mutex};
use streamloom_device_api::{Device, Event, Stream};

use crate::in_flight::{InFlight, Work};
use crate::pool::Pool;
use crate::{AnyTensor, Result};

/// Is told once how a flight has ended, on the thread that lands it.
pub(crate) type Receiver = Box<dyn FnOnce(Result<Vec<AnyTensor>>) + Send>;

/// A [`Flight`] whose device's type is erased.
pub(crate) trait AnyFlight: Any + Send + Sync {
    /// Waits until it has landed, and says whether it succeeded.
    fn land(&self) -> Result<()>;

    /// The same with no wait, if it has landed.
    fn outcome(&self) -> Option<Result<()>>;

    /// Whether its owner has been given its outcome, once [`mark_heard_of`](Self::mark_heard_of) says so.
    fn is_heard_of(&self) -> bool;
    fn mark_heard_of(&self);

    /// Whether landing would not wait for the device. A failure counts, since landing will report it.
    fn is_over(&self) -> bool;

    /// Whether it is over. If not, `waker` is woken once it is.
    fn is_over_or_wake(&self, waker: &Waker) -> bool;

    /// # Safety
    ///
    /// As for [`Stream::hold_back_foreign`].
    unsafe fn hold_back_foreign(&self, stream: u64) -> Result<()>;
}

pub(crate) struct Flight<D: Device> {
    state: Mutex<State<D>>,
    landed: Condvar,
    alarm: Arc<Alarm>,
    /// The pool that lists it until it lands.
    pool: Weak<Pool<D>>,
    /// Whether its owner may do other things before it waits.
    pub is_detached: bool,
    is_heard_of: AtomicBool,
}

enum State<D: Device> {
    Flying(Box<InFlight<D>>, Receiver),
    /// A thread is waiting for it, without the lock.
    Landing,
    Landed(Result<()>),
}

/// Wakes a task that awaits a flight.
#[derive(Default)]
struct Alarm {
    is_set: AtomicBool,
    has_rung: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

/// Rings when it is dropped, since a lost device drops its callbacks without calling them.
struct Ringer(Arc<Alarm>);

impl Drop for Ringer {
    fn drop(&mut self) {
        self.0.has_rung.store(true, Ordering::Release);
        let waker = self.0.waker.lock().take();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<D: Device> Flight<D> {
    pub fn new(
        in_flight: InFlight<D>,
        receiver: Receiver,
        pool: &Arc<Pool<D>>,
        is_detached: bool,
    ) -> Arc<Self> {
        let flight = Arc::new(Self {
            state: Mutex::new(State::Flying(in_flight.into(), receiver)),
            landed: Condvar::new(),
            alarm: Arc::default(),
            pool: Arc::downgrade(pool),
            is_detached,
            is_heard_of: AtomicBool::new(false),
        });
        pool.list(&flight);
        flight
    }

    /// Makes later work on `stream` follow `flight`. If that is on another kind of device, the host waits.
    pub fn precede(flight: &Arc<dyn AnyFlight>, stream: &mut D::Stream) -> Result<()> {
        let follow = |work: &mut Work<D>| Ok(stream.wait(work.end()?)?);
        match (&**flight as &dyn Any).downcast_ref::<Self>() {
            Some(own) => own.with_work(follow),
            None => {
                // Whoever needs its results asks for the outcome again.
                _ = flight.land();
                Ok(())
            }
        }
    }

    /// Calls `act` if the device has work of it. Otherwise that work is over by the time this returns.
    fn with_work(&self, act: impl FnOnce(&mut Work<D>) -> Result<()>) -> Result<()> {
        let mut state = self.state.lock();
        self.landed.wait_while(&mut state, |state| matches!(state, State::Landing));
        match &mut *state {
            State::Flying(in_flight, _) => in_flight.work.as_mut().map_or(Ok(()), act),
            _ => Ok(()),
        }
    }
}

impl<D: Device> AnyFlight for Flight<D> {
    fn land(&self) -> Result<()> {
        let mut state = self.state.lock();
        self.landed.wait_while(&mut state, |state| matches!(state, State::Landing));
        if let State::Landed(outcome) = &*state {
            return outcome.clone();
        }
        let State::Flying(in_flight, receiver) = mem::replace(&mut *state, State::Landing) else {
            unreachable!("it is neither landing nor landed")
        };
        drop(state);

        let result = in_flight.finish();
        let outcome = result.as_ref().map(drop).map_err(Clone::clone);
        receiver(result);
        *self.state.lock() = State::Landed(outcome.clone());
        self.landed.notify_all();
        drop(Ringer(self.alarm.clone()));
        self.pool.upgrade().inspect(|pool| pool.unlist(self));
        outcome
    }

    fn outcome(&self) -> Option<Result<()>> {
        match &*self.state.lock() {
            State::Landed(outcome) => Some(outcome.clone()),
            _ => None,
        }
    }

    fn is_heard_of(&self) -> bool {
        self.is_heard_of.load(Ordering::Acquire)
    }

    fn mark_heard_of(&self) {
        self.is_heard_of.store(true, Ordering::Release);
    }

    fn is_over(&self) -> bool {
        match &mut *self.state.lock() {
            State::Flying(in_flight, _) => in_flight.work.as_mut().is_none_or(|work| {
                work.end().ok().is_none_or(|end| end.is_complete() != Ok(false))
            }),
            State::Landing => false,
            State::Landed(_) => true,
        }
    }

    fn is_over_or_wake(&self, waker: &Waker) -> bool {
        *self.alarm.waker.lock() = Some(waker.clone());
        if !self.alarm.is_set.swap(true, Ordering::Relaxed)
            && let State::Flying(in_flight, _) = &mut *self.state.lock()
        {
            let ringer = Ringer(self.alarm.clone());
            if let Some(work) = &mut in_flight.work {
                // After a failure it rings at once, and landing reports the cause.
                let stream = work.stream();
                _ = stream.callback(Box::new(move || drop(ringer))).and_then(|()| stream.flush());
            }
        }
        self.alarm.has_rung.load(Ordering::Acquire)
    }

    unsafe fn hold_back_foreign(&self, stream: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.with_work(|work| Ok(unsafe { work.stream().hold_back_foreign(stream) }?))
    }
}
