use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use streamloom_tasks::Manager;

use super::check::{Bound, Range, Rules};
use super::dispatcher::Dispatcher;
use super::options::{AnswerListener, Batching, Options, Workers};
use super::{Answer, Queue};
use crate::{Error, ErrorKind, Result, Session};

/// Far longer than any use, and short enough to add to any instant.
const MAX_DELAY: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Sets a [`Queue`] up.
#[derive(Clone)]
#[must_use]
pub struct QueueBuilder {
    session: Arc<Session>,
    options: Options,
    ranges: Vec<(String, Range)>,
}

impl QueueBuilder {
    #[doc(hidden)]
    pub fn new(session: Arc<Session>) -> Self {
        let workers = Workers { record: 1, generate: 2, run: 3 };
        let options = Options { capacity: 256, workers, batching: None, listener: None };
        Self { session, options, ranges: Vec::new() }
    }

    /// Holds at most this many unanswered requests, running ones included. The default is 256.
    pub fn capacity(mut self, requests: usize) -> Self {
        self.options.capacity = requests;
        self
    }

    /// How many requests are checked, planned and run at once. The default is 1, 2 and 3: with three runs
    /// under way, one can upload and one download while the third computes.
    pub fn workers(mut self, record: usize, generate: usize, run: usize) -> Self {
        self.options.workers = Workers { record, generate, run };
        self
    }

    /// Joins requests that differ only along their first axes into runs of up to `max_rows` rows. The first
    /// of a batch waits up to `delay` for others, and more may join until a worker is free. A request whose
    /// deadline is near ends the wait.
    pub fn batching(mut self, max_rows: usize, delay: Duration) -> Self {
        self.options.batching = Some(Batching { max_rows, delay: delay.min(MAX_DELAY) });
        self
    }

    /// Fails a request, before anything is launched for it, if an element of this input is outside `range`
    /// or is NaN.
    pub fn range<T: Bound>(mut self, input: &str, range: RangeInclusive<T>) -> Self {
        self.ranges.push((input.into(), Range::new(range)));
        self
    }

    /// Gives the answer of each [posted](Queue::post) request to `listener`, after `model`, which lets one
    /// listener tell queues apart, and the request's id. It is called on the queue's workers, or by whoever
    /// cancels. A panic in it is logged, and harms no other request.
    pub fn listener(
        mut self,
        model: u64,
        listener: impl Fn(u64, u64, Answer) + Send + Sync + 'static,
    ) -> Self {
        self.options.listener = Some(AnswerListener { model, on_answer: Arc::new(listener) });
        self
    }

    /// Starts the queue. Batching is refused unless the graph is proved to keep rows independent.
    pub fn start(self) -> Result<Queue> {
        let Self { session, options, ranges } = self;
        let Workers { record, generate, run } = options.workers;
        let max_rows = options.batching.map_or(1, |batching| batching.max_rows);
        if [options.capacity, max_rows, record, generate, run].contains(&0) {
            let message =
                "a queue's capacity, batch size and numbers of workers must be at least 1";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if options.batching.is_some() {
            session.independent_rows.clone()?;
        }
        let rules = Rules::new(session.signature(), ranges)?;
        let failed = |error: &dyn fmt::Display| {
            Error::new(ErrorKind::OutOfMemory, format!("cannot start the queue: {error}"))
        };
        let pools = Manager::new(record, generate, run).map_err(|error| failed(&error))?;
        let dispatcher = Arc::new(Dispatcher::new(session, options, rules, &pools));
        let timer = std::thread::Builder::new().name("queue-timer".into());
        let for_timer = dispatcher.clone();
        let timer = timer.spawn(move || for_timer.run_timers()).map_err(|error| failed(&error))?;
        Ok(Queue { dispatcher, timer: Some(timer), _pools: pools })
    }
}

impl fmt::Debug for QueueBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Workers { record, generate, run } = self.options.workers;
        f.debug_struct("QueueBuilder")
            .field("capacity", &self.options.capacity)
            .field("batching", &self.options.batching)
            .field("workers", &[record, generate, run])
            .finish_non_exhaustive()
    }
}
