//! What every request shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axum::extract::State;
use streamloom::queue::{self, Queue, Request, Stop, Ticket};
use streamloom::{ErrorKind, Outputs, Session};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::timeout;

use crate::Options;
use crate::budget::Budget;
use crate::metrics::Metrics;

/// The protocol lets a URL name a version, and a file has only one.
pub const VERSION: &str = "1";

pub struct Model {
    pub options: Options,
    pub session: Session,
    pub queue: Queue,
    pub metrics: Metrics,
    pub budget: Arc<Budget>,
    /// Each request holds this from its headers until it is in the queue.
    intake: RwLock<()>,
    device_lost: AtomicBool,
}

/// How a handler is given the model.
pub type SharedModel = State<Arc<Model>>;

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
    pub fn new(session: Session, queue: Queue, options: Options) -> Self {
        Self {
            budget: Budget::new(options.max_memory),
            options,
            session,
            queue,
            metrics: Metrics::default(),
            intake: RwLock::default(),
            device_lost: AtomicBool::new(false),
        }
    }

    /// Only a new process can use a device that was lost.
    pub fn is_healthy(&self) -> bool {
        !self.device_lost.load(Relaxed)
    }

    pub async fn admit(&self) -> Admission<'_> {
        Admission { model: self, intake: self.intake.read().await }
    }

    /// Lets the requests that are still arriving reach the queue, and runs all that it holds. What is
    /// left when the time for that is up is abandoned.
    pub async fn stop(self: &Arc<Self>) {
        let drain = async {
            drop(self.intake.write().await);
            self.stop_queue(Stop::Drain).await;
        };
        if timeout(self.options.stop_timeout, drain).await.is_err() {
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
