use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use crate::body::TypedBody;
use crate::error::{Error, Result};
use crate::shared::Shared;
use crate::state::Id;

/// A handle to a task and its result. Clones are the same task, and dropping them does not cancel it.
pub struct Task<T> {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: Id,
    pub(crate) body: Arc<dyn TypedBody<T>>,
}

impl<T> Task<T> {
    /// Makes this task, which must not have started, follow `predecessor`, which may be at any point of
    /// its life. If that fails or has failed, so does this. A cycle is refused, and changes nothing.
    pub fn after<U>(&self, predecessor: &Task<U>) -> Result<()> {
        if !Arc::ptr_eq(&self.shared, &predecessor.shared) {
            return Err(Error::Foreign);
        }
        self.shared.link(predecessor.id, &*predecessor.body, self.id, &*self.body)
    }

    /// Cancels it and its descendants, unless it has started or ended. Says whether it did.
    pub fn cancel(&self) -> bool {
        self.shared.cancel(self.shared.lock(), [self.id]) > 0
    }

    /// Whether it has ended, in any way.
    pub fn is_done(&self) -> bool {
        self.body.status().get().is_some()
    }

    /// Waits until it has ended, and says how.
    ///
    /// A task that waits gives up its place in its pool meanwhile. A wait of a task that might never be over
    /// is refused with [`Error::Cycle`], [`Error::Unsubmitted`] or [`Error::Foreign`].
    pub fn wait(&self) -> Result<()> {
        if !self.is_done() {
            self.shared.wait(self.id)?;
        }
        self.body.status().get().expect("it has ended").clone().map_err(|error| *error)
    }

    /// [Waits](Self::wait), and clones its result.
    pub fn result(&self) -> Result<T>
    where
        T: Clone,
    {
        self.wait()?;
        self.body.value().lock().clone().ok_or(Error::Taken)
    }

    /// [Waits](Self::wait), and moves its result out.
    pub fn take(&self) -> Result<T> {
        self.wait()?;
        self.body.value().lock().take().ok_or(Error::Taken)
    }

    pub(crate) fn release(&self) {
        self.shared.submit(self.shared.lock(), self.id);
    }
}

impl<T> Clone for Task<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), id: self.id, body: self.body.clone() }
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("status", &self.body.status().get()).finish()
    }
}

/// A task that is held back until it is submitted. Dropping it instead cancels the task.
#[derive(Debug)]
#[must_use = "a draft is cancelled unless it is submitted"]
pub struct Draft<T>(pub(crate) Option<Task<T>>);

impl<T> Draft<T> {
    /// Lets it run once its predecessors are done.
    pub fn submit(mut self) -> Task<T> {
        let task = self.0.take().expect("a draft holds its task");
        task.release();
        task
    }
}

impl<T> Deref for Draft<T> {
    type Target = Task<T>;

    fn deref(&self) -> &Task<T> {
        self.0.as_ref().expect("a draft holds its task")
    }
}

impl<T> Drop for Draft<T> {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.cancel();
        }
    }
}
