//! A task's closure and then its result, in one allocation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::error::{Error, Result};

/// How a task ended. The error is boxed to keep tasks small.
pub(crate) type Status = Result<(), Box<Error>>;

/// What the scheduler sees of a task. Running, discarding and dropping it all run the user's code, so
/// none may happen under the scheduler's lock.
pub(crate) trait Body: Send + Sync {
    fn run(&self) -> Status;
    fn discard(&self);
    /// Set under the scheduler's lock, as the task leaves it.
    fn status(&self) -> &OnceLock<Status>;
}

/// What a handle sees of it.
pub(crate) trait TypedBody<T>: Body {
    fn value(&self) -> &Mutex<Option<T>>;
}

pub(crate) struct Closure<F, T> {
    work: Mutex<Option<F>>,
    value: Mutex<Option<T>>,
    status: OnceLock<Status>,
}

impl<F, T> Closure<F, T> {
    pub fn new(work: F) -> Self {
        Self { work: Mutex::new(Some(work)), value: Mutex::new(None), status: OnceLock::new() }
    }
}

impl<F: FnOnce() -> T + Send, T: Send> Body for Closure<F, T> {
    fn run(&self) -> Status {
        let work = self.work.lock().take().expect("a task is claimed once");
        let value = catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied());
            let error = Error::Panicked(text.unwrap_or("(no message)").into());
            drop_quietly(payload);
            error
        })?;
        *self.value.lock() = Some(value);
        Ok(())
    }

    fn discard(&self) {
        let work = self.work.lock().take();
        drop_quietly(work);
    }

    fn status(&self) -> &OnceLock<Status> {
        &self.status
    }
}

impl<F: FnOnce() -> T + Send, T: Send> TypedBody<T> for Closure<F, T> {
    fn value(&self) -> &Mutex<Option<T>> {
        &self.value
    }
}

/// Drops something of the user's, whose panic must not take a worker with it.
pub(crate) fn drop_quietly<T>(value: T) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}
