//! What a queue was set up with.

use std::sync::Arc;
use std::time::Duration;

use super::Answer;

/// Takes the model's id, the request's id and the answer.
type OnAnswer = dyn Fn(u64, u64, Answer) + Send + Sync;

#[derive(Clone, Copy, Debug)]
pub(super) struct Batching {
    pub max_rows: usize,
    pub delay: Duration,
}

#[derive(Clone)]
pub(super) struct Options {
    pub capacity: usize,
    pub workers: Workers,
    pub batching: Option<Batching>,
    pub listener: Option<AnswerListener>,
}

/// How many workers each pool has.
#[derive(Clone, Copy)]
pub(super) struct Workers {
    pub record: usize,
    pub generate: usize,
    pub run: usize,
}

/// Takes the answers of posted requests.
#[derive(Clone)]
pub(super) struct AnswerListener {
    pub model: u64,
    pub on_answer: Arc<OnAnswer>,
}
