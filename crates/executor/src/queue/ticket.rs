use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use super::Answer;
use super::dispatcher::Dispatcher;
use super::slot::AnswerSlot;

/// The claim to a request's answer. [Wait](Self::wait) on it, or await it on any async runtime.
///
/// It may outlive its queue. Dropping it discards the answer, and does not cancel the request.
pub struct Ticket {
    id: u64,
    slot: Arc<AnswerSlot>,
    queue: Weak<Dispatcher>,
}

impl Ticket {
    pub(super) fn new(id: u64, slot: Arc<AnswerSlot>, queue: Weak<Dispatcher>) -> Self {
        Self { id, slot, queue }
    }

    /// The request's id, which is unique in its queue.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether the answer has come.
    pub fn is_answered(&self) -> bool {
        self.slot.is_answered()
    }

    /// As [`Queue::cancel`](super::Queue::cancel).
    pub fn cancel(&self) -> bool {
        self.queue.upgrade().is_some_and(|queue| queue.cancel(self.id))
    }

    /// As [`Queue::abandon`](super::Queue::abandon).
    pub fn abandon(&self) {
        if let Some(queue) = self.queue.upgrade() {
            queue.abandon(self.id);
        }
    }

    /// Waits for the answer.
    pub fn wait(self) -> Answer {
        self.slot.wait()
    }
}

impl Future for Ticket {
    type Output = Answer;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer> {
        self.slot.poll(cx)
    }
}

impl fmt::Debug for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket")
            .field("id", &self.id)
            .field("is_answered", &self.is_answered())
            .finish()
    }
}
