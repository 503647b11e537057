//! Predicts when each task runs.
//!
//! Streams share one chip. While the shares of the running tasks add up to more than 1, all of them
//! slow down in proportion, so that what they get adds up to 1.

use super::{MultiStreamPlan, Waits};
use crate::workload::{TaskId, Workload};

#[derive(Debug)]
pub(crate) struct Timeline {
    /// The start and end of each task, in microseconds.
    pub times: Vec<[f64; 2]>,
    /// The same as ranks among all starts and ends, which never tie.
    pub ticks: Vec<[usize; 2]>,
    pub makespan_us: f64,
}

pub(crate) fn simulate(
    workload: &Workload,
    plan: &MultiStreamPlan,
    waits: &Waits,
    wait_us: f64,
) -> Timeline {
    let len = plan.order.len();
    let mut queues: Vec<Vec<TaskId>> = vec![Vec::new(); plan.streams];
    plan.order.iter().rev().for_each(|task| queues[plan.stream_of[*task]].push(*task));
    let (mut times, mut ticks) = (vec![[f64::INFINITY; 2]; len], vec![[0; 2]; len]);
    // Each stream's running task, and the time that it would still take alone.
    let mut running: Vec<Option<(TaskId, f64)>> = vec![None; plan.streams];
    let (mut now, mut tick) = (0.0f64, 0);
    while tick < 2 * len {
        let mut next = f64::INFINITY;
        for (stream, (slot, queue)) in running.iter_mut().zip(&mut queues).enumerate() {
            let (None, Some(&task)) = (&slot, queue.last()) else { continue };
            let forked = if stream == 0 { 0.0 } else { wait_us };
            let ready = waits.before[task]
                .iter()
                .map(|other| times[*other][1] + wait_us)
                .fold(forked, f64::max);
            if ready <= now {
                (times[task][0], ticks[task][0]) = (now, tick);
                *slot = queue.pop().map(|task| (task, workload.tasks[task].estimate.time_us));
                tick += 1;
            } else {
                next = next.min(ready);
            }
        }
        let shares = running.iter().flatten().map(|(task, _)| workload.tasks[*task].estimate.share);
        let stretch = shares.sum::<f64>().max(1.0);
        next = running.iter().flatten().map(|(_, left)| now + left * stretch).fold(next, f64::min);
        for slot in &mut running {
            let Some((task, left)) = slot else { continue };
            if now + *left * stretch <= next {
                (times[*task][1], ticks[*task][1]) = (next, tick);
                (*slot, tick) = (None, tick + 1);
            } else {
                *left -= (next - now) / stretch;
            }
        }
        now = next;
    }
    let joined = waits.joins.iter().map(|task| times[*task][1] + wait_us);
    Timeline { makespan_us: joined.fold(now, f64::max), times, ticks }
}

/// The longest chain of dependent tasks.
pub(crate) fn critical_path_us(workload: &Workload) -> f64 {
    let mut ends: Vec<f64> = Vec::with_capacity(workload.tasks.len());
    for (task, earlier) in workload.tasks.iter().zip(&workload.dependencies) {
        ends.push(
            earlier.iter().map(|other| ends[*other]).fold(0.0, f64::max) + task.estimate.time_us,
        );
    }
    ends.into_iter().fold(0.0, f64::max)
}
