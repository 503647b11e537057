//! Marks the threads that are serving a request, on which a listener may call the queue again.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::ErrorKind;

thread_local! {
    static SERVING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a queue is waiting for this thread, which therefore must not wait for the queue.
pub(super) fn is_serving() -> bool {
    SERVING.get()
}

/// Runs code that may call the user's, and turns a panic into an error.
pub(super) fn serve<T>(work: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
    let before = SERVING.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    SERVING.set(before);
    result.unwrap_or_else(|_| {
        Err(crate::Error::new(ErrorKind::Internal, "serving the request panicked"))
    })
}
