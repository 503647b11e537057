//! Hands answers over, with the ledger unlocked, since a listener may call the queue again.

use super::Dispatcher;
use crate::queue::Answer;
use crate::queue::ledger::{Recipient, Reply};
use crate::queue::serving::serve;

impl Dispatcher {
    pub(super) fn answer(&self, id: u64, answer: Answer) {
        let recipient = self.ledger.lock().remove(id);
        if let Some(recipient) = recipient {
            self.deliver(recipient, answer);
        }
    }

    pub(super) fn deliver(&self, recipient: Recipient, answer: Answer) {
        let Recipient { id, reply } = recipient;
        self.has_room.notify_one();
        let delivery = serve(|| {
            match (reply, &self.options.listener) {
                (Reply::Ticket(slot), _) => slot.fill(answer),
                (Reply::Listener, Some(listener)) => {
                    (listener.on_answer)(listener.model, id, answer)
                }
                (Reply::Listener, None) => unreachable!("posting needs a listener"),
            }
            Ok(())
        });
        if delivery.is_err() {
            tracing::error!(request = id, "a listener panicked");
        }
        self.ledger.lock().undelivered.remove(&id);
        self.delivered.notify_all();
    }
}
