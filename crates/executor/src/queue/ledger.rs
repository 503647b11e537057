//! The requests that have no answer yet, and the batches that they are forming. Plain data, behind the
//! queue's lock. Tasks carry only ids, so a request that is cancelled lets go of its inputs at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use streamloom_graph::Tensor;

use super::Request;
use super::batch::Shapes;
use super::long_runs::LongRuns;
use super::slot::AnswerSlot;

/// What a queue has done, and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Requests accepted.
    pub accepted: u64,
    /// Requests that have no answer yet.
    pub pending: usize,
    /// Runs begun, each for one request or for a batch.
    pub runs: u64,
    /// Those of them that were for several requests.
    pub batches: u64,
    /// Batches that failed, and whose requests were run again singly.
    pub failed_batches: u64,
}

/// Where an answer goes.
pub(super) enum Reply {
    Ticket(Arc<AnswerSlot>),
    Listener,
}

/// A request that has left the ledger. Whoever holds this must deliver its answer.
pub(super) struct Recipient {
    pub id: u64,
    pub reply: Reply,
}

pub(super) struct Entry {
    pub request: Request,
    /// In the signature's order, once they are checked.
    pub inputs: Vec<Tensor>,
    /// If they need a variant of the graph, their names. Such a request runs alone.
    pub unforeseen: Option<Vec<String>>,
    /// Its run, once that has begun, after which only the run answers it.
    pub run: Option<Arc<Run>>,
    /// Whether its owner no longer wants the outputs of that run.
    pub is_abandoned: bool,
    reply: Reply,
}

/// A run that has begun.
pub(super) struct Run {
    pub members: Vec<u64>,
    /// Set once all its members are abandoned.
    pub abandoned: Arc<AtomicBool>,
}

/// A pool in which runs take place.
#[derive(Clone, Copy)]
pub(super) enum RunPool {
    Run,
    /// For the first run at each shape of a graph that has no one plan.
    Generate,
}

/// Requests that will share a run.
pub(super) struct Batch {
    pub row_shapes: Shapes,
    pub members: Vec<Member>,
    /// When it stops waiting for more. Nothing once it waits only for a worker.
    pub due: Option<Instant>,
}

/// A request in a batch.
pub(super) struct Member {
    pub id: u64,
    pub rows: usize,
}

impl Batch {
    pub fn rows(&self) -> usize {
        self.members.iter().map(|member| member.rows).sum()
    }
}

/// What happens at an instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Deadline(u64),
    Batch(u64),
}

#[derive(Default)]
pub(super) struct Ledger {
    pub accepting: bool,
    pub dropped: bool,
    /// Requests with lower ids have been through a stop, and wait for no batch to fill.
    pub stopped_at: u64,
    pub requests: BTreeMap<u64, Entry>,
    /// Those, and the ones whose answers are on their way.
    pub undelivered: BTreeSet<u64>,
    /// By the id of the request that began each.
    pub batches: BTreeMap<u64, Batch>,
    pub timers: BTreeSet<(Instant, Timer)>,
    /// For each [`RunPool`].
    pub long_runs: [LongRuns; 2],
    pub counts: Stats,
}

impl Ledger {
    pub fn insert(&mut self, request: Request, reply: Reply) -> u64 {
        let id = self.counts.accepted;
        self.counts.accepted += 1;
        self.timers.extend(request.deadline.map(|at| (at, Timer::Deadline(id))));
        let entry = Entry {
            request,
            inputs: Vec::new(),
            unforeseen: None,
            run: None,
            is_abandoned: false,
            reply,
        };
        self.requests.insert(id, entry);
        self.undelivered.insert(id);
        id
    }

    pub fn remove(&mut self, id: u64) -> Option<Recipient> {
        let entry = self.requests.remove(&id)?;
        if let Some(at) = entry.request.deadline {
            self.timers.remove(&(at, Timer::Deadline(id)));
        }
        Some(Recipient { id, reply: entry.reply })
    }

    /// Removes a request whose run has not begun.
    pub fn withdraw(&mut self, id: u64) -> Option<Recipient> {
        self.requests.get(&id).filter(|entry| entry.run.is_none())?;
        let mut batches = self.batches.iter_mut();
        if let Some((&key, batch)) = batches.find(|(_, it)| it.members.iter().any(|it| it.id == id))
        {
            batch.members.retain(|member| member.id != id);
            if batch.members.is_empty() {
                self.seal(key);
            }
        }
        self.remove(id)
    }

    /// Marks a request whose run has begun as unwanted, and stops the run if no other request wants it.
    pub fn abandon(&mut self, id: u64) {
        let Some(entry) = self.requests.get_mut(&id) else { return };
        let Some(run) = entry.run.clone() else { return };
        entry.is_abandoned = true;
        if run.members.iter().all(|id| self.requests.get(id).is_none_or(|it| it.is_abandoned)) {
            run.abandoned.store(true, Relaxed);
        }
    }

    /// Ends a batch's wait for more requests. Says whether it was waiting.
    pub fn make_due(&mut self, key: u64) -> bool {
        let due = self.batches.get_mut(&key).and_then(|batch| batch.due.take());
        due.inspect(|at| _ = self.timers.remove(&(*at, Timer::Batch(key)))).is_some()
    }

    /// Closes a batch to further requests, and returns its members.
    pub fn seal(&mut self, key: u64) -> Vec<u64> {
        self.make_due(key);
        let members = self.batches.remove(&key).into_iter().flat_map(|batch| batch.members);
        members.map(|member| member.id).collect()
    }

    /// Drops from `ids` those that have their answers, and returns the inputs of the rest.
    pub fn inputs(&self, ids: &mut Vec<u64>) -> Vec<Vec<Tensor>> {
        ids.retain(|id| self.requests.contains_key(id));
        ids.iter().map(|id| self.requests[id].inputs.clone()).collect()
    }

    pub fn stats(&self) -> Stats {
        Stats { pending: self.requests.len(), ..self.counts.clone() }
    }
}
