//! Where an answer waits for its ticket.

use std::task::{Context, Poll, Waker};

use parking_lot::{Condvar, Mutex};
use streamloom_tasks::aside;

use super::Answer;

#[derive(Default)]
pub(super) struct AnswerSlot {
    state: Mutex<State>,
    filled: Condvar,
}

#[derive(Default)]
struct State {
    is_answered: bool,
    answer: Option<Answer>,
    waker: Option<Waker>,
}

impl State {
    fn take(&mut self) -> Answer {
        self.answer.take().expect("a ticket is not used after it has given its answer")
    }
}

impl AnswerSlot {
    pub fn fill(&self, answer: Answer) {
        let filled = State { is_answered: true, answer: Some(answer), waker: None };
        let before = std::mem::replace(&mut *self.state.lock(), filled);
        self.filled.notify_one();
        before.waker.into_iter().for_each(Waker::wake);
    }

    pub fn is_answered(&self) -> bool {
        self.state.lock().is_answered
    }

    pub fn wait(&self) -> Answer {
        let mut state = self.state.lock();
        if !state.is_answered {
            // The caller may be a listener, on the very worker that the request needs.
            aside(|| self.filled.wait_while(&mut state, |state| !state.is_answered));
        }
        state.take()
    }

    pub fn poll(&self, cx: &mut Context<'_>) -> Poll<Answer> {
        let mut state = self.state.lock();
        if state.is_answered {
            return Poll::Ready(state.take());
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}
