//! What comes of a request.

use crate::Outputs;

/// What an accepted request gets, exactly once.
pub type Answer = Result<Outputs, Error>;

/// Why a request was refused, or has no outputs.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Refused: the queue holds as many requests as it may.
    #[error("the queue is full")]
    Full,
    /// Refused: the queue is stopped.
    #[error("the queue is stopped")]
    Stopped,
    /// Refused: there is nobody to post the answer to.
    #[error("the queue has no listener; give it one, or use `enqueue`")]
    NoListener,
    /// It was cancelled before it ran, or its run was abandoned, by its owner or by a stop.
    #[error("the request was cancelled")]
    Cancelled,
    /// Its deadline passed before it ran.
    #[error("the request's deadline passed before it ran")]
    Expired,
    /// Its inputs are wrong, or its run failed.
    #[error(transparent)]
    Failed(#[from] crate::Error),
}
