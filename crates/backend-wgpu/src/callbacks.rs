//! The thread that runs host callbacks.
//!
//! wgpu runs its own callbacks only inside a poll, and a caller may never poll.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use parking_lot::{Condvar, Mutex};
use streamloom_device_api::{Error, Result, check};

use crate::context::{Context, Submission};

struct Call {
    after: Option<Submission>,
    function: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct Done {
    count: Mutex<u64>,
    advanced: Condvar,
}

/// One device's callbacks. They run in the order of their tickets, which count from 1.
#[derive(Default)]
pub(crate) struct Callbacks {
    /// The way to the thread, which starts at the first call and ends with the sender, and the
    /// last ticket given out.
    sender: Mutex<Option<(Sender<Call>, u64)>>,
    done: Arc<Done>,
}

impl Callbacks {
    /// Queues `function` to run once `after` is done, and returns its ticket.
    pub(crate) fn push(
        &self,
        context: &Arc<Context>,
        after: Option<Submission>,
        function: Box<dyn FnOnce() + Send>,
    ) -> Result<u64> {
        let mut slot = self.sender.lock();
        let (sender, ticket) = match &mut *slot {
            Some(started) => started,
            None => {
                let (sender, calls) = channel();
                let (context, done) = (Arc::downgrade(context), self.done.clone());
                std::thread::Builder::new()
                    .name("streamloom-callbacks".into())
                    .spawn(move || serve(&context, calls, &done))
                    .map_err(|error| Error::Driver(format!("cannot start a thread: {error}")))?;
                slot.insert((sender, 0))
            }
        };
        let sent = sender.send(Call { after, function });
        sent.map_err(|_| Error::Driver("the callback thread has stopped".into()))?;
        *ticket += 1;
        Ok(*ticket)
    }

    pub(crate) fn is_done(&self, ticket: u64) -> bool {
        *self.done.count.lock() >= ticket
    }

    pub(crate) fn wait(&self, ticket: u64) {
        self.done.advanced.wait_while(&mut self.done.count.lock(), |count| *count < ticket);
    }
}

/// The context is held only during a call, while a stream holds it too. So this thread never
/// closes the device, which would race with the end of the process.
fn serve(context: &std::sync::Weak<Context>, calls: Receiver<Call>, done: &Done) {
    for Call { after, function } in calls {
        if let Some(context) = context.upgrade() {
            let call = || {
                let ready = match &after {
                    Some(submission) => context.wait(submission, None).map(drop),
                    None => context.check(),
                };
                match ready {
                    Ok(()) => function(),
                    // A callback may be dropped only if the device is lost.
                    Err(error) => drop(context.lose(Error::Lost(error.to_string()))),
                }
            };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(call)) {
                context.lose(check::panicked("a callback", &*panic));
            }
        }
        *done.count.lock() += 1;
        done.advanced.notify_all();
    }
}
