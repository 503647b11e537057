//! Keeps long runs from taking all of a pool's workers, or from waiting for memory on one, since short
//! runs would then wait for them to end. Plain data, behind the queue's lock.

use std::collections::BTreeMap;

use streamloom_graph::Tensor;
use streamloom_plan::Plan;

/// A run that is expected to take longer than this is long.
const LONG_US: f64 = 100_000.0;

/// How many times as large as another the shapes of one range can be.
const RANGE_SPAN: f64 = 16.0;

/// A long run still counts as short beside runs that take this many times as long.
const MUCH_LONGER: f64 = 8.0;

/// The guess for a graph that has no one plan, by which 100 kB of inputs make a long run.
const US_PER_INPUT_BYTE: f64 = 1.0;

/// What a run is expected to take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Estimate {
    time_us: f64,
    frame_bytes: u64,
}

impl Estimate {
    pub fn of_plan(plan: &Plan) -> Self {
        let summary = plan.summary();
        let frame_bytes = summary.arena_bytes + summary.staging_bytes;
        Self { time_us: summary.makespan_us, frame_bytes }
    }

    pub fn of_inputs(requests: &[Vec<Tensor>]) -> Self {
        let bytes: usize = requests.iter().flatten().map(|input| input.as_bytes().len()).sum();
        Self { time_us: bytes as f64 * US_PER_INPUT_BYTE, frame_bytes: 0 }
    }

    pub fn is_long(&self) -> bool {
        self.time_us > LONG_US
    }

    /// Whether it would not be long even at the far end of a range of shapes.
    pub fn is_far_from_long(&self) -> bool {
        self.time_us * RANGE_SPAN <= LONG_US
    }
}

/// The long runs of one pool, each by its turn: the order in which it came.
#[derive(Default)]
pub(super) struct LongRuns {
    under_way: BTreeMap<u64, Estimate>,
    /// With the ids of all their requests.
    waiting: BTreeMap<u64, (Estimate, Vec<u64>)>,
    next_turn: u64,
}

impl LongRuns {
    pub fn add(&mut self, ids: Vec<u64>, estimate: Estimate) {
        self.waiting.insert(self.next_turn, (estimate, ids));
        self.next_turn += 1;
    }

    /// Forgets the waiting runs whose requests all have their answers.
    pub fn prune(&mut self, is_unanswered: impl Fn(&u64) -> bool) {
        self.waiting.retain(|_, (_, ids)| ids.iter().any(&is_unanswered));
    }

    /// The turn and the requests of a run that may begin now, in a pool of `workers` whose frames share `budget`.
    pub fn begin_next(&mut self, workers: usize, budget: u64) -> Option<(u64, Vec<u64>)> {
        let others = || self.under_way.values();
        let free_bytes = budget.saturating_sub(others().map(|it| it.frame_bytes).sum());
        let leaves_a_worker = self.under_way.len() + 1 < workers;
        let oldest = *self.waiting.first_key_value()?.0;
        let may_begin = |turn: u64, run: &Estimate| {
            let is_its_turn = turn == oldest && leaves_a_worker;
            let is_short_beside_them = others().all(|it| it.time_us > MUCH_LONGER * run.time_us);
            self.under_way.is_empty()
                || (run.frame_bytes <= free_bytes && (is_its_turn || is_short_beside_them))
        };
        let (&turn, _) = self.waiting.iter().find(|(turn, (run, _))| may_begin(**turn, run))?;
        let (estimate, ids) = self.waiting.remove(&turn)?;
        self.under_way.insert(turn, estimate);
        Some((turn, ids))
    }

    pub fn end(&mut self, turn: u64) {
        self.under_way.remove(&turn);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is its seconds and its bytes, of a budget of 10.
    fn waiting(runs: &[(f64, u64)]) -> LongRuns {
        let mut long_runs = LongRuns::default();
        for (id, &(seconds, frame_bytes)) in (0..).zip(runs) {
            long_runs.add(vec![id], Estimate { time_us: seconds * 1e6, frame_bytes });
        }
        long_runs
    }

    fn begun(long_runs: &mut LongRuns, workers: usize) -> Vec<u64> {
        std::iter::from_fn(|| long_runs.begin_next(workers, 10)).flat_map(|(_, ids)| ids).collect()
    }

    #[test]
    fn the_last_worker_is_only_for_a_much_shorter_run() {
        let mut runs = waiting(&[(60.0, 1), (60.0, 1), (60.0, 1), (30.0, 1), (1.0, 1), (1.0, 1)]);
        assert_eq!(begun(&mut runs, 3), [0, 1, 4]);
        runs.end(0);
        runs.end(4);
        assert_eq!(begun(&mut runs, 3), [2, 5]);
        assert_eq!(begun(&mut waiting(&[(1.0, 1), (1.0, 1)]), 1), [0]);
    }

    #[test]
    fn a_run_that_waits_for_memory_keeps_its_turn() {
        let mut runs = waiting(&[(5.0, 4), (5.0, 8), (5.0, 1), (5.0, 1)]);
        assert_eq!(begun(&mut runs, 3), [0]);
        runs.prune(|id| *id != 2);
        runs.end(0);
        assert_eq!(begun(&mut runs, 3), [1, 3]);
    }
}
