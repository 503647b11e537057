//! What every request shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use streamloom::queue::{self, Queue, Request, Stop, Ticket};
use streamloom::{ErrorKind, Outputs, Session};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::Options;
use crate::metrics::Metrics;

/// The protocol lets a URL name a version, and a file has only one.
pub const VERSION: &str = "1";

pub struct Model {
    pub options: Options,
    pub session: Session,
    pub queue: Queue,
    pub metrics: Metrics,
    /// Each request holds this from its headers until it is in the queue.
    intake: RwLock<()>,
    device_lost: AtomicBool,
}

/// A request that the queue will not be stopped ahead of.
pub struct Admission<'a> {
    model: &'a Model,
    intake: RwLockReadGuard<'a, ()>,
}

/// Cancels a request when its connection closes, which drops the future that waits for it.
struct Waiting<'a>(Ticket, &'a Metrics);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if !self.0.is_answered() && self.0.cancel() {
            self.1.cancelled.fetch_add(1, Relaxed);
        }
    }
}

impl Model {
    pub fn new(session: Session, queue: Queue, options: Options) -> Self {
        let (metrics, intake, device_lost) = Default::default();
        Self { options, session, queue, metrics, intake, device_lost }
    }

    /// Only a new process can use a device that was lost.
    pub fn is_healthy(&self) -> bool {
        !self.device_lost.load(Relaxed)
    }

    pub async fn admit(&self) -> Admission<'_> {
        Admission { model: self, intake: self.intake.read().await }
    }

    /// Lets the requests that are still arriving reach the queue, and then runs all that it holds.
    pub async fn drain(self: &Arc<Self>) {
        drop(self.intake.write().await);
        let model = self.clone();
        _ = tokio::task::spawn_blocking(move || model.queue.stop(Stop::Drain)).await;
    }
}

impl Admission<'_> {
    pub async fn run(self, request: Request) -> Result<Outputs, queue::Error> {
        let Self { model, intake } = self;
        let mut waiting = Waiting(model.queue.try_enqueue(request)?, &model.metrics);
        drop(intake);
        let answer = (&mut waiting.0).await;
        if matches!(&answer, Err(queue::Error::Failed(it)) if it.kind() == ErrorKind::DeviceLost) {
            model.device_lost.store(true, Relaxed);
        }
        answer
    }
}
