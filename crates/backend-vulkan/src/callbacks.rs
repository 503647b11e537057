//! The thread that runs a device's host callbacks, in the order in which they were queued.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use parking_lot::Mutex;
use streamloom_device_api::{Error, Result, check};

use crate::timeline::{Mark, Returned};

struct Call {
    after: Mark,
    function: Box<dyn FnOnce() + Send>,
    returned: Returned,
}

/// The thread starts at the first call, and ends with the sender.
#[derive(Default)]
pub(crate) struct Callbacks(Mutex<Option<Sender<Call>>>);

impl Callbacks {
    /// Queues `function` to run once `after` is reached.
    pub(crate) fn push(&self, after: Mark, function: Box<dyn FnOnce() + Send>) -> Result<Returned> {
        let mut slot = self.0.lock();
        let sender = match &mut *slot {
            Some(sender) => sender,
            None => {
                let (sender, calls) = channel();
                std::thread::Builder::new()
                    .name("streamloom-callbacks".into())
                    .spawn(move || calls.into_iter().for_each(Call::run))
                    .map_err(|error| Error::Driver(format!("cannot start a thread: {error}")))?;
                slot.insert(sender)
            }
        };
        let returned = Returned::default();
        let sent = sender.send(Call { after, function, returned: returned.clone() });
        sent.map(|()| returned).map_err(|_| Error::Driver("the callback thread has stopped".into()))
    }
}

impl Call {
    fn run(self) {
        let Self { mut after, function, returned } = self;
        let is_ready = after.block().is_ok();
        if let Err(panic) = catch_unwind(AssertUnwindSafe(move || is_ready.then(function))) {
            after.context.lose(check::panicked("a callback", &*panic));
        }
        // The stream holds the context until it has seen the call return. So this thread never
        // closes the device, which would race with the end of the process.
        drop(after);
        returned.get_or_init(|| ());
    }
}
