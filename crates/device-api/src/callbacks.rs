//! The thread that runs a device's host callbacks, for drivers that have no such thread of their own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result, check};

/// The work on a device that a callback follows.
pub trait EarlierWork: Send + 'static {
    /// Blocks until it is done.
    fn wait_until_done(&mut self) -> Result<()>;

    /// Loses its device, unless that is lost already.
    fn lose_device(&self, cause: Error);
}

/// A callback's place in its device's order. Callbacks return in that order, so the greater of two
/// tickets stands for both. The default stands for no callback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// One device's callbacks. The thread starts at the first, and ends when this is dropped.
#[derive(Debug, Default)]
pub struct Callbacks {
    queue: Mutex<Option<Queue>>,
    progress: Arc<Progress>,
}

#[derive(Debug)]
struct Queue {
    sender: Sender<Callback>,
    last_queued: Ticket,
}

#[derive(Debug, Default)]
struct Progress {
    last_done: Mutex<Ticket>,
    advanced: Condvar,
}

struct Callback {
    after: Box<dyn EarlierWork>,
    function: Box<dyn FnOnce() + Send>,
}

impl Callbacks {
    /// Queues `function` to run once `after` is done. The caller keeps the device open until the ticket
    /// is done, since closing it on this thread would race with the end of the process.
    pub fn push(
        &self,
        after: impl EarlierWork,
        function: Box<dyn FnOnce() + Send>,
    ) -> Result<Ticket> {
        let mut queue = self.queue.lock();
        let queue = match &mut *queue {
            Some(queue) => queue,
            unstarted => unstarted.insert(self.start()?),
        };
        let sent = queue.sender.send(Callback { after: Box::new(after), function });
        sent.map_err(|_| Error::Driver("the callback thread has stopped".into()))?;
        queue.last_queued.0 += 1;
        Ok(queue.last_queued)
    }

    /// Whether the callback has returned, or has been dropped.
    pub fn is_done(&self, ticket: Ticket) -> bool {
        *self.progress.last_done.lock() >= ticket
    }

    /// Blocks until it has.
    pub fn wait(&self, ticket: Ticket) {
        let mut last_done = self.progress.last_done.lock();
        self.progress.advanced.wait_while(&mut last_done, |last_done| *last_done < ticket);
    }

    fn start(&self) -> Result<Queue> {
        let (sender, callbacks) = channel::<Callback>();
        let progress = self.progress.clone();
        let serve = move || {
            for callback in callbacks {
                // This consumes the callback, so the thread lets go of the device before a waiter does.
                callback.run();
                progress.last_done.lock().0 += 1;
                progress.advanced.notify_all();
            }
        };
        std::thread::Builder::new()
            .name("streamloom-callbacks".into())
            .spawn(serve)
            .map_err(|error| Error::Driver(format!("cannot start a thread: {error}")))?;
        Ok(Queue { sender, last_queued: Ticket::default() })
    }
}

impl Callback {
    fn run(self) {
        let Self { mut after, function } = self;
        match catch_unwind(AssertUnwindSafe(|| after.wait_until_done().map(|()| function()))) {
            Ok(Ok(())) => {}
            // A callback may be dropped uncalled only if the device is lost.
            Ok(Err(error)) => after.lose_device(Error::Lost(error.to_string())),
            Err(panic) => after.lose_device(check::panicked("a callback", &*panic)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::OnceLock;

    use super::*;

    struct FinishedWork {
        outcome: Result<()>,
        lost: Arc<OnceLock<Error>>,
    }

    impl EarlierWork for FinishedWork {
        fn wait_until_done(&mut self) -> Result<()> {
            self.outcome.clone()
        }

        fn lose_device(&self, cause: Error) {
            self.lost.get_or_init(|| cause);
        }
    }

    #[test]
    fn a_callback_after_failed_work_is_dropped_and_loses_the_device() {
        let callbacks = Callbacks::default();
        let lost = Arc::new(OnceLock::new());
        let (sender, called) = channel();
        let mut last = Ticket::default();
        for (name, outcome) in [("first", Ok(())), ("second", Err(Error::Driver("no".into())))] {
            let after = FinishedWork { outcome, lost: lost.clone() };
            let sender = sender.clone();
            last = callbacks.push(after, Box::new(move || sender.send(name).unwrap())).unwrap();
        }
        callbacks.wait(last);
        assert_eq!(Vec::from_iter(called.try_iter()), ["first"]);
        assert_eq!(lost.get(), Some(&Error::Lost("no".into())));
        assert_eq!(Arc::strong_count(&lost), 1, "the thread still holds the device");
    }
}
