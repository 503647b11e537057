//! Full concurrency against brute force.

use fastrand::Rng;

use super::*;
use crate::schedule::{MultiStreamPlan, Waits};

/// A partial order on commands, between a first node and a last one that stand for the ends of stream 0.
struct Order {
    /// For each node, one bit for each node before it.
    before: Vec<u64>,
}

impl Order {
    fn new(dependencies: &[Vec<usize>]) -> Self {
        let mut before = vec![0];
        for earlier in dependencies {
            before.push(
                earlier.iter().fold(1, |bits, command| bits | before[command + 1] | 2 << command),
            );
        }
        before.push((1 << before.len()) - 1);
        Self { before }
    }

    fn precedes(&self, first: usize, second: usize) -> bool {
        self.before[second] >> first & 1 == 1
    }

    /// Whether the last node in `streams` is ordered against all that share its stream.
    fn last_loses_no_concurrency(&self, streams: &[usize]) -> bool {
        let last = streams.len() - 1;
        (0..last).all(|node| streams[node] != streams[last] || self.precedes(node, last))
    }

    /// Two nodes with nothing between them take a wait of their own, unless they share a stream.
    fn waits(&self, streams: &[usize]) -> usize {
        let pairs = (0..streams.len()).flat_map(|b| (0..b).map(move |a| (a, b)));
        let adjacent = |a, b| {
            self.precedes(a, b) && !(a..b).any(|c| self.precedes(a, c) && self.precedes(c, b))
        };
        pairs.filter(|&(a, b)| streams[a] != streams[b] && adjacent(a, b)).count()
    }

    /// The fewest waits over every fully concurrent assignment that begins with `streams`.
    fn fewest_waits(&self, streams: &mut Vec<usize>) -> Option<usize> {
        if streams.len() == self.before.len() {
            return Some(self.waits(streams));
        }
        let is_end = streams.is_empty() || streams.len() + 1 == self.before.len();
        let highest = if is_end { 0 } else { streams.iter().max()? + 1 };
        let attempt = |stream| {
            streams.push(stream);
            let waits = self.last_loses_no_concurrency(streams).then(|| self.fewest_waits(streams));
            streams.pop();
            waits.flatten()
        };
        (0..=highest).filter_map(attempt).min()
    }
}

#[track_caller]
fn check(dependencies: &[Vec<usize>], stream_of: &[usize], waits: usize) {
    let order = Order::new(dependencies);
    let streams = [&[0], stream_of, &[0]].concat();
    let concurrent =
        (1..=streams.len()).all(|len| order.last_loses_no_concurrency(&streams[..len]));
    assert!(concurrent, "{dependencies:?} on {stream_of:?}");
    assert_eq!(Some(waits), order.fewest_waits(&mut Vec::new()), "{dependencies:?}: {stream_of:?}");
}

/// On the graph of `len` commands in which `has_edge` decides each pair in turn.
fn check_matching(len: usize, mut has_edge: impl FnMut() -> bool) {
    let dependencies =
        Vec::from_iter((0..len).map(|command| Vec::from_iter((0..command).filter(|_| has_edge()))));
    let plan = MultiStreamPlan::fully_concurrent(&dependencies).unwrap();
    check(&dependencies, &plan.stream_of, Waits::new(&plan, &dependencies).count());
}

#[test]
fn every_graph_of_up_to_five_tasks() {
    for len in 1..=5 {
        for edges in 0..1u32 << (len * (len - 1) / 2) {
            let mut bits = (0..).map(|bit| edges >> bit & 1 == 1);
            check_matching(len, || bits.next().unwrap());
        }
    }
}

#[test]
fn random_graphs_of_up_to_ten_tasks() {
    for seed in seeds(300) {
        let mut rng = Rng::with_seed(seed);
        let len = rng.usize(6..=10);
        let density = 0.15 + 0.4 * rng.f64();
        check_matching(len, || rng.f64() < density);
    }
}

/// Reusing memory must add no wait.
#[test]
fn finished_plans() {
    let plans =
        seeds(150).map(|seed| plan(random::graph(seed, 3 + seed as usize % 5), Streams::Full));
    let mut checked = 0;
    for plan in plans.filter(|plan| plan.commands.len() <= 12) {
        let dependencies =
            Vec::from_iter(plan.commands.iter().map(|command| command.dependencies.clone()));
        let streams =
            Vec::from_iter(plan.commands.iter().map(|command| command.position.stream.index()));
        check(&dependencies, &streams, plan.summary().waits);
        checked += 1;
    }
    assert!(checked > 75, "{checked}");
}
