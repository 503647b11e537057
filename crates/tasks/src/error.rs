use std::sync::Arc;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a task has no result, or why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The task panicked with this message.
    #[error("the task panicked: {0}")]
    Panicked(Arc<str>),
    /// The task never ran, because an ancestor panicked with this message.
    #[error("a task that this one follows panicked: {0}")]
    AncestorPanicked(Arc<str>),
    /// The task never ran, because it or an ancestor was cancelled, cleared or given to a joined pool.
    #[error("the task was cancelled")]
    Cancelled,
    /// The edge or the wait would make a task wait for itself.
    #[error("a task would wait for itself")]
    Cycle,
    /// An edge leads to a task that has already started.
    #[error("the task has already started; add its edges while it is a draft")]
    Started,
    /// A task tried to wait for a draft or a descendant of one, which might never run.
    #[error("a task cannot wait for work that has not been submitted")]
    Unsubmitted,
    /// An edge, or a wait inside a task, leads to another scheduler, where cycles cannot be seen.
    #[error("the tasks belong to different schedulers or task graphs")]
    Foreign,
    /// The result has been taken.
    #[error("the task's result has already been taken")]
    Taken,
    /// A pool cannot be made, or cannot start a thread.
    #[error("pool `{name}`: {reason}")]
    #[non_exhaustive]
    Pool {
        /// The pool's name.
        name: String,
        /// What went wrong.
        reason: String,
    },
}

impl Error {
    /// What the successors of a task that ended with this error end with.
    pub(crate) fn inherited(&self) -> Self {
        match self {
            Self::Panicked(message) => Self::AncestorPanicked(message.clone()),
            other => other.clone(),
        }
    }
}
