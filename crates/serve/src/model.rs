//! A session, its queue, and the way of a request through that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use streamloom::queue::{self, Queue, Request, Stop, Ticket};
use streamloom::{Error, ErrorKind, Outputs, Port, Session};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::timeout;

use crate::datatype::Datatype;
use crate::metrics::Metrics;

/// How requests are joined into runs.
#[derive(Clone, Copy, Debug)]
pub struct Batching {
    /// The most rows in a run.
    pub rows: usize,
    /// How long a request may wait for others.
    pub delay: Duration,
}

/// A model that takes requests.
pub struct Model {
    pub(crate) session: Session,
    pub(crate) queue: Queue,
    pub(crate) batching: Option<Batching>,
    pub(crate) metrics: Metrics,
    /// Each request holds this from its headers until it is in the queue.
    intake: RwLock<()>,
    device_lost: AtomicBool,
}

/// A request that the queue will not be stopped ahead of.
pub struct Admission<'a> {
    model: &'a Model,
    intake: RwLockReadGuard<'a, ()>,
}

/// Cancels a request, or abandons its run, when its connection closes, which drops the future that waits for it.
struct Waiting<'a> {
    ticket: Ticket,
    metrics: &'a Metrics,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let Self { ticket, metrics } = self;
        if ticket.is_answered() {
            return;
        }
        if ticket.cancel() {
            metrics.cancelled.fetch_add(1, Relaxed);
        } else {
            ticket.abandon();
            metrics.abandoned.fetch_add(1, Relaxed);
        }
    }
}

impl Model {
    /// Starts a queue for `capacity` requests. It fails if the protocol has no datatype for one of the model's inputs
    /// or outputs.
    pub fn start(
        session: Session,
        capacity: usize,
        batching: Option<Batching>,
    ) -> streamloom::Result<Self> {
        let inputs = session.inputs().iter().chain(session.optional_inputs());
        if let Some(Port { name, dtype, .. }) =
            inputs.chain(session.outputs()).find(|it| Datatype::of(it.dtype).is_err())
        {
            let message = format!("`{name}` is {dtype}, for which the protocol has no datatype");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mut queue = session.queue().capacity(capacity);
        if let Some(Batching { rows, delay }) = batching {
            queue = queue.batching(rows, delay);
        }
        Ok(Self {
            queue: queue.start()?,
            session,
            batching,
            metrics: Metrics::default(),
            intake: RwLock::default(),
            device_lost: AtomicBool::new(false),
        })
    }

    /// Only a new process can use a device that was lost.
    pub(crate) fn is_healthy(&self) -> bool {
        !self.device_lost.load(Relaxed)
    }

    pub(crate) async fn admit(&self) -> Admission<'_> {
        Admission { model: self, intake: self.intake.read().await }
    }

    /// Lets the requests that are still arriving reach the queue, and runs all that it holds. What is
    /// left after `patience` is abandoned.
    pub(crate) async fn stop(self: Arc<Self>, patience: Duration) {
        let drain = async {
            drop(self.intake.write().await);
            self.stop_queue(Stop::Drain).await;
        };
        if timeout(patience, drain).await.is_err() {
            tracing::warn!(
                pending = self.queue.stats().pending,
                "abandoning what has not finished"
            );
            self.stop_queue(Stop::Abandon).await;
        }
    }

    async fn stop_queue(self: &Arc<Self>, how: Stop) {
        let model = self.clone();
        _ = tokio::task::spawn_blocking(move || model.queue.stop(how)).await;
    }
}

impl Admission<'_> {
    pub async fn run(self, request: Request) -> Result<Outputs, queue::Error> {
        let Self { model, intake } = self;
        let ticket = model.queue.try_enqueue(request)?;
        let mut waiting = Waiting { ticket, metrics: &model.metrics };
        drop(intake);
        let answer = (&mut waiting.ticket).await;
        if matches!(&answer, Err(queue::Error::Failed(it)) if it.kind() == ErrorKind::DeviceLost) {
            model.device_lost.store(true, Relaxed);
        }
        answer
    }
}
