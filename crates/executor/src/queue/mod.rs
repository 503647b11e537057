//! A bounded queue of requests in front of a session.
//!
//! ```text
//!            record pool       generate pool      run pool
//! accept --> check, batch --+--> plan, compile --+--> run --> deliver
//!                           +--- a warm shape ---+
//! ```
//!
//! Planning has a pool of its own, so that a new shape holds up no warm one. Each run worker borrows its
//! own frame, so their copies and kernels are on their own streams.
//!
//! A ledger holds each unanswered request. Whoever removes one answers it, so it is
//! answered exactly once, however cancelling, deadlines, stopping and running race.

mod answer;
mod batch;
mod builder;
mod check;
mod dispatcher;
mod ledger;
mod long_runs;
mod options;
mod request;
mod serving;
mod slot;
mod ticket;
mod warm;

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use streamloom_tasks::Manager;

pub use self::answer::{Answer, Error};
pub use self::builder::QueueBuilder;
pub use self::check::Bound;
use self::dispatcher::Dispatcher;
pub use self::dispatcher::Stop;
use self::ledger::Reply;
pub use self::ledger::Stats;
pub use self::request::Request;
use self::serving::is_serving;
use self::slot::AnswerSlot;
pub use self::ticket::Ticket;

/// Takes requests from any number of threads, and runs them on a session. Dropping it
/// [stops](Self::stop) it with [`Stop::Cancel`].
pub struct Queue {
    dispatcher: Arc<Dispatcher>,
    timer: Option<JoinHandle<()>>,
    _pools: Manager,
}

impl Queue {
    /// Accepts a request, waiting for room if the queue is full. A listener is never made to wait, since it
    /// may be what holds the queue up: it gets [`Error::Full`].
    pub fn enqueue(&self, request: Request) -> Result<Ticket, Error> {
        self.with_ticket(request, !is_serving())
    }

    /// Accepts a request, or says [`Error::Full`].
    pub fn try_enqueue(&self, request: Request) -> Result<Ticket, Error> {
        self.with_ticket(request, false)
    }

    /// Like [`enqueue`](Self::enqueue), but the answer goes to the [listener](QueueBuilder::listener),
    /// perhaps before this returns the request's id.
    pub fn post(&self, request: Request) -> Result<u64, Error> {
        self.dispatcher.accept(request, Reply::Listener, !is_serving())
    }

    /// Like [`post`](Self::post), but says [`Error::Full`] and does not wait.
    pub fn try_post(&self, request: Request) -> Result<u64, Error> {
        self.dispatcher.accept(request, Reply::Listener, false)
    }

    fn with_ticket(&self, request: Request, wait: bool) -> Result<Ticket, Error> {
        let slot = Arc::<AnswerSlot>::default();
        let id = self.dispatcher.accept(request, Reply::Ticket(slot.clone()), wait)?;
        Ok(Ticket::new(id, slot, Arc::downgrade(&self.dispatcher)))
    }

    /// Answers a request with [`Error::Cancelled`], unless its run has begun or it has its answer. Says
    /// whether it did.
    pub fn cancel(&self, request: u64) -> bool {
        self.dispatcher.cancel(request)
    }

    /// Like [`cancel`](Self::cancel), but also stops a run that has begun, at the next point where the
    /// device can. The request is then answered with [`Error::Cancelled`], and changes no variable. It still
    /// gets its outputs if its run was past that point, or is shared with a request that is wanted.
    pub fn abandon(&self, request: u64) {
        self.dispatcher.abandon(request);
    }

    /// Refuses requests from now on, also those that wait for room, and returns when each accepted one has
    /// its answer. Called by a listener, it returns without waiting.
    pub fn stop(&self, how: Stop) {
        self.dispatcher.stop(how);
    }

    /// Accepts requests again after a stop.
    pub fn start(&self) {
        self.dispatcher.ledger.lock().accepting = true;
    }

    /// What it has done, and what it holds.
    pub fn stats(&self) -> Stats {
        self.dispatcher.ledger.lock().stats()
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.dispatcher.ledger.lock().dropped = true;
        self.dispatcher.timers_changed.notify_one();
        self.stop(Stop::Cancel);
        self.timer.take().map(JoinHandle::join);
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.stats()).finish()
    }
}
