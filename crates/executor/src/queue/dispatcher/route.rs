//! Sends a run to the pool that it needs next, and makes long runs wait their turn.

use std::sync::Arc;

use streamloom_plan::Plan;
use streamloom_tasks::in_place;

use super::Dispatcher;
use crate::queue::batch::{self, Shapes};
use crate::queue::ledger::{Ledger, RunPool};
use crate::queue::long_runs::Estimate;
use crate::queue::serving::serve;

/// Shapes that do not go back to the generate pool, even if their plan has been evicted since.
pub(super) struct PreparedShapes {
    shapes: Shapes,
    estimate: Estimate,
    pool: RunPool,
}

impl Dispatcher {
    /// Sends the requests of one run to the pool that they need next.
    pub(super) fn route(self: &Arc<Self>, ledger: &Ledger, mut ids: Vec<u64>) {
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        if self.warm.contains(&batch::shapes(&requests)) {
            self.spawn(&self.run, move |dispatcher| dispatcher.run_or_wait(ids, None));
        } else {
            self.spawn(&self.generate, move |dispatcher| dispatcher.prepare(ids));
        }
    }

    /// The generate pool's step: plans a new shape, and compiles its kernels.
    fn prepare(self: &Arc<Self>, mut ids: Vec<u64>) {
        let ledger = self.ledger.lock();
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        let is_unforeseen = ledger.requests[&ids[0]].unforeseen.is_some();
        drop(ledger);
        let shapes = batch::shapes(&requests);
        let guess = Estimate::of_inputs(&requests);
        drop(requests);
        if is_unforeseen || !self.session.is_static {
            // Only a run can find the later plans of such a graph, so the first is made here.
            return self.run_or_wait(
                ids,
                Some(PreparedShapes { shapes, estimate: guess, pool: RunPool::Generate }),
            );
        }
        match in_place(|| serve(|| self.plan(&shapes))) {
            Ok(plan) => {
                self.warm.insert(shapes.clone(), Some(&plan));
                let estimate = Estimate::of_plan(&plan);
                let prepared = PreparedShapes { shapes, estimate, pool: RunPool::Run };
                self.spawn(&self.run, move |dispatcher| {
                    dispatcher.run_or_wait(ids, Some(prepared))
                });
            }
            Err(error) => self.fail(ids, error),
        }
    }

    /// A range's plan tells a shape's time only roughly. So it serves where that cannot matter, which is
    /// also where a plan of its own would cost as much as the run. A shape that was prepared ahead is never planned.
    fn plan(&self, shapes: &Shapes) -> crate::Result<Arc<Plan>> {
        let named = || self.input_names().zip(shapes);
        let plan = self.session.find_plan(named(), true)?;
        let given = || Vec::from_iter(named().map(|(name, shape)| (name, &shape[..])));
        if Estimate::of_plan(&plan).is_far_from_long() || self.session.is_prepared(&given()) {
            Ok(plan)
        } else {
            self.session.plan(named())
        }
    }

    /// The run pool's step: runs requests, or if that will take long, has them wait their turn.
    pub(super) fn run_or_wait(
        self: &Arc<Self>,
        mut ids: Vec<u64>,
        prepared: Option<PreparedShapes>,
    ) {
        let mut ledger = self.ledger.lock();
        let requests = ledger.inputs(&mut ids);
        if requests.is_empty() {
            return;
        }
        // Members may have been cancelled since the shapes were prepared, which changes those of a batch.
        let shapes = batch::shapes(&requests);
        let (estimate, pool) = match prepared.filter(|it| it.shapes == shapes) {
            Some(prepared) => (prepared.estimate, prepared.pool),
            None if self.warm.contains(&shapes) => {
                let planned = self.warm.plan(&shapes).map(|plan| Estimate::of_plan(&plan));
                (planned.unwrap_or_else(|| Estimate::of_inputs(&requests)), RunPool::Run)
            }
            None => return self.spawn(&self.generate, move |dispatcher| dispatcher.prepare(ids)),
        };
        drop(requests);
        if !estimate.is_long() {
            return self.run_and_answer(ledger, ids);
        }
        ledger.long_runs[pool as usize].add(ids, estimate);
        self.begin_long_runs(&mut ledger, pool);
    }

    fn begin_long_runs(self: &Arc<Self>, ledger: &mut Ledger, pool: RunPool) {
        let (tasks, workers) = match pool {
            RunPool::Run => (&self.run, self.options.workers.run),
            RunPool::Generate => (&self.generate, self.options.workers.generate),
        };
        let long_runs = &mut ledger.long_runs[pool as usize];
        long_runs.prune(|id| ledger.requests.contains_key(id));
        while let Some((turn, ids)) = long_runs.begin_next(workers, self.session.frame_budget()) {
            self.spawn(tasks, move |dispatcher| {
                dispatcher.run_and_answer(dispatcher.ledger.lock(), ids);
                let mut ledger = dispatcher.ledger.lock();
                ledger.long_runs[pool as usize].end(turn);
                dispatcher.begin_long_runs(&mut ledger, pool);
            });
        }
    }
}
