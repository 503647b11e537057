//! Turns dependencies into waits, leaving out each one that stream order or another wait implies.

use super::MultiStreamPlan;
use crate::hazards::CommandId;

#[derive(Debug)]
pub(crate) struct Waits {
    streams: usize,
    /// For each command and each stream, how many of that stream's commands are over when this one is.
    clocks: Vec<u32>,
    /// For each command, its stream and how many of that stream's commands it completes.
    places: Vec<(usize, u32)>,
    /// The commands on other streams that each command waits for.
    pub before: Vec<Vec<CommandId>>,
    /// The streams whose first command waits for no other, and so for the start of stream 0.
    pub forks: Vec<usize>,
    /// The commands that stream 0 waits for at its end.
    pub joins: Vec<CommandId>,
}

impl Waits {
    pub fn new(plan: &MultiStreamPlan, dependencies: &[Vec<CommandId>]) -> Self {
        let len = plan.order.len();
        let streams = plan.streams;
        let mut waits = Self {
            streams,
            clocks: vec![0; len * streams],
            places: vec![(0, 0); len],
            before: vec![Vec::new(); len],
            forks: Vec::new(),
            joins: Vec::new(),
        };
        let mut last: Vec<Option<CommandId>> = vec![None; streams];
        for &command in &plan.order {
            let stream = plan.stream_of[command];
            let (needed, mut clock) = waits.needed(last[stream], &dependencies[command]);
            if stream != 0 && last[stream].is_none() && needed.is_empty() {
                waits.forks.push(stream);
            }
            clock[stream] += 1;
            waits.places[command] = (stream, clock[stream]);
            waits.clocks[command * streams..][..streams].copy_from_slice(&clock);
            waits.before[command] = needed;
            last[stream] = Some(command);
        }
        let ends: Vec<CommandId> = last.iter().flatten().copied().collect();
        waits.joins = waits.needed(last[0], &ends).0;
        waits
    }

    /// Which of `wanted` a command that follows `previous` on its stream must wait for, and its clock then.
    fn needed(
        &self,
        previous: Option<CommandId>,
        wanted: &[CommandId],
    ) -> (Vec<CommandId>, Vec<u32>) {
        let mut latest: Vec<CommandId> = Vec::new();
        for &command in wanted
            .iter()
            .filter(|command| !previous.is_some_and(|previous| self.orders(**command, previous)))
        {
            if !latest.iter().any(|other| self.orders(command, *other)) {
                latest.retain(|other| !self.orders(*other, command));
                latest.push(command);
            }
        }
        let mut clock = vec![0; self.streams];
        for command in previous.iter().chain(&latest) {
            clock
                .iter_mut()
                .zip(self.clock(*command))
                .for_each(|(time, other)| *time = (*time).max(*other));
        }
        (latest, clock)
    }

    fn clock(&self, command: CommandId) -> &[u32] {
        &self.clocks[command * self.streams..][..self.streams]
    }

    /// Whether `first` is `second`, or is certain to be over before `second` starts.
    pub fn orders(&self, first: CommandId, second: CommandId) -> bool {
        let (stream, count) = self.places[first];
        self.clock(second)[stream] >= count
    }

    pub fn count(&self) -> usize {
        self.before.iter().map(Vec::len).sum::<usize>() + self.forks.len() + self.joins.len()
    }
}
