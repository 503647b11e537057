//! One stream, in the order that keeps the least memory alive.

use std::cmp::Reverse;

use crate::hazards::CommandId;
use crate::workload::Workload;

/// Commands on one stream.
#[derive(Debug)]
pub(crate) struct StaticPlan {
    pub order: Vec<CommandId>,
    /// The most bytes of intermediates alive at once.
    pub peak_live_bytes: u64,
}

impl StaticPlan {
    /// The best of three orders: the graph's own, and two that finish one branch before starting the
    /// next, of which one starts with the longest.
    pub fn new(workload: &Workload) -> Self {
        let dependencies = &workload.dependencies;
        let mut depth = vec![0usize; dependencies.len()];
        let mut is_needed = vec![false; dependencies.len()];
        for (command, earlier) in dependencies.iter().enumerate() {
            depth[command] = earlier.iter().map(|other| depth[*other] + 1).max().unwrap_or(0);
            earlier.iter().for_each(|other| is_needed[*other] = true);
        }
        let all = 0..dependencies.len();
        let sinks = || all.clone().filter(|command| !is_needed[*command]);
        let orders = [
            // A command with no dependencies, such as an upload, waits for its first user.
            depth_first(
                dependencies,
                all.clone().filter(|command| depth[*command] > 0).chain(sinks()),
                |command| command,
            ),
            depth_first(dependencies, sinks(), |command| command),
            depth_first(dependencies, sinks(), |command| Reverse(depth[command])),
        ];
        let plans =
            orders.map(|order| Self { peak_live_bytes: peak_live_bytes(workload, &order), order });
        plans.into_iter().min_by_key(|plan| plan.peak_live_bytes).expect("there are three")
    }
}

/// Each of `roots` in turn, after whatever it needs, which is visited in ascending `key`.
fn depth_first<K: Ord>(
    dependencies: &[Vec<CommandId>],
    roots: impl Iterator<Item = CommandId>,
    key: impl Fn(CommandId) -> K,
) -> Vec<CommandId> {
    let mut order = Vec::with_capacity(dependencies.len());
    let mut seen = vec![false; dependencies.len()];
    let mut stack = Vec::new();
    for root in roots {
        stack.push((root, false));
        while let Some((command, expanded)) = stack.pop() {
            if expanded {
                order.push(command);
            } else if !std::mem::replace(&mut seen[command], true) {
                stack.push((command, true));
                let first = stack.len();
                stack.extend(
                    dependencies[command]
                        .iter()
                        .filter(|other| !seen[**other])
                        .map(|other| (*other, false)),
                );
                stack[first..].sort_by_key(|(other, _)| Reverse(key(*other)));
            }
        }
    }
    order
}

/// The most bytes of intermediates alive at once, if the commands run one by one in `order`.
pub(crate) fn peak_live_bytes(workload: &Workload, order: &[CommandId]) -> u64 {
    let mut position = vec![0; order.len()];
    order.iter().enumerate().for_each(|(at, command)| position[*command] = at);
    let mut changes = vec![0i64; order.len() + 1];
    for value in &workload.intermediates {
        let uses = value.users.iter().map(|command| position[*command]);
        if let Some((first, last)) = uses.clone().min().zip(uses.max()) {
            changes[first] += value.bytes as i64;
            changes[last + 1] -= value.bytes as i64;
        }
    }
    let live = changes.iter().scan(0, |live, change| {
        *live += change;
        Some(*live)
    });
    live.max().unwrap_or(0) as u64
}
