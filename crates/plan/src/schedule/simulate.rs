//! Predicts when each command runs.
//!
//! Streams share one chip. While the shares of the running commands add up to more than 1, all of them
//! slow down in proportion, so that what they get adds up to 1.

use super::{MultiStreamPlan, Waits};
use crate::hazards::CommandId;
use crate::workload::Workload;

#[derive(Debug)]
pub(crate) struct Timeline {
    /// The start and end of each command, in microseconds.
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
    let mut queues: Vec<Vec<CommandId>> = vec![Vec::new(); plan.streams];
    plan.order.iter().rev().for_each(|command| queues[plan.stream_of[*command]].push(*command));
    let mut times = vec![[f64::INFINITY; 2]; len];
    let mut ticks = vec![[0; 2]; len];
    // Each stream's running command, and the time that it would still take alone.
    let mut running: Vec<Option<(CommandId, f64)>> = vec![None; plan.streams];
    let mut now = 0.0f64;
    let mut tick = 0;
    while tick < 2 * len {
        let mut next = f64::INFINITY;
        for (stream, (slot, queue)) in running.iter_mut().zip(&mut queues).enumerate() {
            let (None, Some(&command)) = (&slot, queue.last()) else { continue };
            let forked = if stream == 0 { 0.0 } else { wait_us };
            let ready = waits.before[command]
                .iter()
                .map(|other| times[*other][1] + wait_us)
                .fold(forked, f64::max);
            if ready <= now {
                times[command][0] = now;
                ticks[command][0] = tick;
                *slot = queue
                    .pop()
                    .map(|command| (command, workload.commands[command].estimate.time_us));
                tick += 1;
            } else {
                next = next.min(ready);
            }
        }
        let shares =
            running.iter().flatten().map(|(command, _)| workload.commands[*command].estimate.share);
        let stretch = shares.sum::<f64>().max(1.0);
        next = running.iter().flatten().map(|(_, left)| now + left * stretch).fold(next, f64::min);
        for slot in &mut running {
            let Some((command, left)) = slot else { continue };
            if now + *left * stretch <= next {
                times[*command][1] = next;
                ticks[*command][1] = tick;
                *slot = None;
                tick += 1;
            } else {
                *left -= (next - now) / stretch;
            }
        }
        now = next;
    }
    let joined = waits.joins.iter().map(|command| times[*command][1] + wait_us);
    Timeline { makespan_us: joined.fold(now, f64::max), times, ticks }
}

/// The longest chain of dependent commands.
pub(crate) fn critical_path_us(workload: &Workload) -> f64 {
    let mut ends: Vec<f64> = Vec::with_capacity(workload.commands.len());
    for (command, earlier) in workload.commands.iter().zip(&workload.dependencies) {
        ends.push(
            earlier.iter().map(|other| ends[*other]).fold(0.0, f64::max) + command.estimate.time_us,
        );
    }
    ends.into_iter().fold(0.0, f64::max)
}
