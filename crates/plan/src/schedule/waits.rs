//! Turns dependencies into waits, leaving out each one that stream order or another wait implies.

use super::MultiStreamPlan;
use crate::workload::TaskId;

#[derive(Debug)]
pub(crate) struct Waits {
    streams: usize,
    /// For each task and each stream, how many of that stream's tasks are over when this one is.
    clocks: Vec<u32>,
    /// For each task, its stream and how many of that stream's tasks it completes.
    places: Vec<(usize, u32)>,
    /// The tasks on other streams that each task waits for.
    pub before: Vec<Vec<TaskId>>,
    /// The streams whose first task waits for no other, and so for the start of stream 0.
    pub forks: Vec<usize>,
    /// The tasks that stream 0 waits for at its end.
    pub joins: Vec<TaskId>,
}

impl Waits {
    pub fn new(plan: &MultiStreamPlan, dependencies: &[Vec<TaskId>]) -> Self {
        let (len, streams) = (plan.order.len(), plan.streams);
        let mut waits = Self {
            streams,
            clocks: vec![0; len * streams],
            places: vec![(0, 0); len],
            before: vec![Vec::new(); len],
            forks: Vec::new(),
            joins: Vec::new(),
        };
        let mut last: Vec<Option<TaskId>> = vec![None; streams];
        for &task in &plan.order {
            let stream = plan.stream_of[task];
            let (needed, mut clock) = waits.needed(last[stream], &dependencies[task]);
            if stream != 0 && last[stream].is_none() && needed.is_empty() {
                waits.forks.push(stream);
            }
            clock[stream] += 1;
            waits.places[task] = (stream, clock[stream]);
            waits.clocks[task * streams..][..streams].copy_from_slice(&clock);
            (waits.before[task], last[stream]) = (needed, Some(task));
        }
        let ends: Vec<TaskId> = last.iter().flatten().copied().collect();
        waits.joins = waits.needed(last[0], &ends).0;
        waits
    }

    /// Which of `wanted` a task that follows `previous` on its stream must wait for, and its clock then.
    fn needed(&self, previous: Option<TaskId>, wanted: &[TaskId]) -> (Vec<TaskId>, Vec<u32>) {
        let mut latest: Vec<TaskId> = Vec::new();
        for &task in wanted
            .iter()
            .filter(|task| !previous.is_some_and(|previous| self.orders(**task, previous)))
        {
            if !latest.iter().any(|other| self.orders(task, *other)) {
                latest.retain(|other| !self.orders(*other, task));
                latest.push(task);
            }
        }
        let mut clock = vec![0; self.streams];
        for task in previous.iter().chain(&latest) {
            clock
                .iter_mut()
                .zip(self.clock(*task))
                .for_each(|(time, other)| *time = (*time).max(*other));
        }
        (latest, clock)
    }

    fn clock(&self, task: TaskId) -> &[u32] {
        &self.clocks[task * self.streams..][..self.streams]
    }

    /// Whether `first` is `second`, or is certain to be over before `second` starts.
    pub fn orders(&self, first: TaskId, second: TaskId) -> bool {
        let (stream, count) = self.places[first];
        self.clock(second)[stream] >= count
    }

    pub fn count(&self) -> usize {
        self.before.iter().map(Vec::len).sum::<usize>() + self.forks.len() + self.joins.len()
    }
}
