//! How a run of a pipeline ends.

use std::fmt;

use crate::Error;

/// How far a run got.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The iterations whose outputs the sink took.
    pub delivered: u64,
    /// For each stage, the iterations that it ran and that were not undone, and so how often it assigned
    /// its variables. It is one more than `delivered` for the stages that ran before a hook
    /// [ended](super::Turn::end) an iteration.
    pub stage_runs: Vec<u64>,
}

/// Why a run failed. Every iteration before the one that failed has been delivered, and the
/// variables are as the last of those left them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stopped {
    /// The cause. Of several, it is that of the first iteration, and then of its first stage.
    pub error: Error,
    /// The iteration that failed.
    pub iteration: u64,
    /// The stage that failed, or none if it was the source, the inputs or the sink.
    pub stage: Option<usize>,
    /// How far the run got.
    pub progress: Progress,
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { error, iteration, stage, .. } = self;
        match stage {
            Some(stage) => write!(f, "in stage {stage} of iteration {iteration}: {error}"),
            None => write!(f, "in iteration {iteration}: {error}"),
        }
    }
}

impl std::error::Error for Stopped {}

impl From<Stopped> for Error {
    fn from(stopped: Stopped) -> Self {
        Self::new(stopped.error.kind(), stopped.to_string())
    }
}
