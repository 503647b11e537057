//! Runs a request or a batch on the session.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::MutexGuard;
use streamloom_graph::Tensor;
use streamloom_tasks::in_place;

use super::Dispatcher;
use crate::Outputs;
use crate::oversight::Oversight;
use crate::queue::ledger::{Ledger, Run};
use crate::queue::options::Workers;
use crate::queue::serving::serve;
use crate::queue::{Error, batch};

impl Dispatcher {
    /// Runs those of `ids` that still wait, and answers them.
    pub(super) fn run_and_answer(
        self: &Arc<Self>,
        mut ledger: MutexGuard<'_, Ledger>,
        mut ids: Vec<u64>,
    ) {
        let now = Instant::now();
        for id in &ids {
            let deadline = ledger.requests.get(id).and_then(|entry| entry.request.deadline);
            if deadline.is_some_and(|at| at <= now) {
                self.expire(&mut ledger, *id);
            }
        }
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        let shapes = batch::shapes(&requests);
        let is_warm = self.warm.contains(&shapes);
        let begun = Arc::new(Run { members: ids.clone(), abandoned: Arc::default() });
        for id in &ids {
            ledger.requests.entry(*id).and_modify(|entry| entry.run = Some(begun.clone()));
        }
        let reserves = ids.iter().map(|id| ledger.requests[id].request.reserve.clone()).collect();
        let oversight = Oversight {
            abandoned: Some(begun.abandoned.clone()),
            reserve: batch::share_reserves(reserves, &requests),
        };
        let unforeseen = ledger.requests[&ids[0]].unforeseen.clone();
        ledger.counts.runs += 1;
        ledger.counts.batches += u64::from(ids.len() > 1);
        drop(ledger);

        // A run that must plan a late shape steps aside for warm ones. Each that does so adds a thread and
        // a frame, so only a few may, and none that is in the generate pool for that very purpose.
        let Workers { generate, run, .. } = self.options.workers;
        let execute = || serve(|| self.execute(&requests, unforeseen.as_deref(), oversight));
        let may_step_aside = self.running.fetch_add(1, Relaxed) + 1 < run + generate && is_warm;
        let result = if may_step_aside { execute() } else { in_place(execute) };
        self.running.fetch_sub(1, Relaxed);
        match result {
            Ok(answers) => {
                if !is_warm && (unforeseen.is_some() || !self.session.is_static) {
                    self.warm.insert(shapes, None);
                }
                ids.into_iter().zip(answers).for_each(|(id, outputs)| self.answer(id, Ok(outputs)));
            }
            Err(_) if begun.abandoned.load(Relaxed) => {
                ids.into_iter().for_each(|id| self.answer(id, Err(Error::Cancelled)));
            }
            Err(error) => self.fail(ids, error),
        }
    }

    fn execute(
        &self,
        requests: &[Vec<Tensor>],
        names: Option<&[String]>,
        oversight: Oversight,
    ) -> crate::Result<Vec<Outputs>> {
        let names: Vec<&str> = match names {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => self.input_names().collect(),
        };
        let inputs = names.into_iter().zip(batch::join(requests)?);
        let outputs = self.session.call().inputs(inputs).overseen(oversight).run()?;
        batch::split(outputs, requests)
    }

    /// A batch's failure says nothing about any one of its requests, so each gets a run of its own.
    pub(super) fn fail(self: &Arc<Self>, ids: Vec<u64>, error: crate::Error) {
        if let [only] = ids[..] {
            return self.answer(only, Err(error.into()));
        }
        tracing::debug!("a batch of {} failed, so its requests run singly: {error}", ids.len());
        let mut ledger = self.ledger.lock();
        ledger.counts.failed_batches += 1;
        if ledger.dropped {
            // If a listener dropped the queue, nothing waits for these, and the pools take no more tasks.
            drop(ledger);
            return ids.into_iter().for_each(|id| self.answer(id, Err(Error::Cancelled)));
        }
        let mut abandoned = Vec::new();
        // Between runs they are waiting again, and can be cancelled.
        for id in ids {
            match ledger.requests.get_mut(&id) {
                Some(entry) if entry.is_abandoned => abandoned.push(id),
                Some(entry) => {
                    entry.run = None;
                    self.route(&ledger, vec![id]);
                }
                None => {}
            }
        }
        drop(ledger);
        abandoned.into_iter().for_each(|id| self.answer(id, Err(Error::Cancelled)));
    }
}
