//! Full concurrency with the fewest waits, by the method of Nimble (Kwon, Yu, Jeong and Chun, 2020).
//!
//! Every edge of the graph's transitive reduction is either a wait or a pair of neighbours on a
//! stream, and those pairs form a matching. So a maximum matching leaves the fewest waits.

use petgraph::algo::maximum_matching;
use petgraph::graph::{NodeIndex, UnGraph};

use super::MultiStreamPlan;
use crate::hazards::CommandId;
use crate::{Error, MAX_STREAMS, Result};

/// The reduction takes memory and time that grow with the square of the commands.
const MAX_COMMANDS: usize = 4096;

/// For each command, one bit for each command that it depends on, however indirectly.
struct Ancestors(Vec<Vec<u64>>);

impl Ancestors {
    fn has(bits: &[u64], command: CommandId) -> bool {
        bits[command / 64] >> (command % 64) & 1 == 1
    }

    /// Also returns each command's successors in the transitive reduction.
    fn new(dependencies: &[Vec<CommandId>]) -> (Self, Vec<Vec<CommandId>>) {
        let mut all: Vec<Vec<u64>> = Vec::with_capacity(dependencies.len());
        let mut successors = vec![Vec::new(); dependencies.len()];
        for (command, earlier) in dependencies.iter().enumerate() {
            let mut bits = vec![0u64; dependencies.len().div_ceil(64)];
            // Latest first, so that an edge is seen after any path that makes it redundant.
            for &other in earlier.iter().rev() {
                if !Self::has(&bits, other) {
                    successors[other].push(command);
                    bits.iter_mut().zip(&all[other]).for_each(|(bits, more)| *bits |= more);
                    bits[other / 64] |= 1 << (other % 64);
                }
            }
            all.push(bits);
        }
        (Self(all), successors)
    }
}

impl MultiStreamPlan {
    /// Each command's `dependencies` are earlier commands, in ascending order.
    pub fn fully_concurrent(dependencies: &[Vec<CommandId>]) -> Result<Self> {
        let len = dependencies.len();
        let too_many = |count, what, limit| {
            Error::Unsupported(format!(
                "full concurrency would take {count} {what}, and the limit is {limit}; cap the streams instead"
            ))
        };
        if len > MAX_COMMANDS {
            return Err(too_many(len, "commands", MAX_COMMANDS));
        }
        let (ancestors, successors) = Ancestors::new(dependencies);
        let edges = successors.iter().enumerate().flat_map(|(command, later)| {
            later.iter().map(move |other| (command as u32, (len + other) as u32))
        });
        let graph = UnGraph::<(), ()>::from_edges(edges);
        let matching = maximum_matching(&graph);
        let mut previous: Vec<Option<CommandId>> = (0..len)
            .map(|command| Some(matching.mate(NodeIndex::new(len + command))?.index()))
            .collect();

        // Stream 0 should end in a command that nothing follows, or joining costs one more wait. Taking
        // over a successor from its partner keeps the matching as large.
        let mut end = 0;
        while let Some(later) = successors.get(end).filter(|later| !later.is_empty()) {
            let next =
                *later.iter().find(|next| previous[**next] == Some(end)).unwrap_or(&later[0]);
            previous[next] = Some(end);
            end = next;
        }

        // A chain may take over a stream whose last chain is ordered before it anyway.
        let mut continues = vec![false; len];
        previous.iter().flatten().for_each(|command| continues[*command] = true);
        let mut stream_of: Vec<usize> = Vec::with_capacity(len);
        let mut tails: Vec<CommandId> = Vec::new();
        for (command, previous) in previous.iter().enumerate() {
            let is_free = |tail: &CommandId| {
                !continues[*tail] && Ancestors::has(&ancestors.0[command], *tail)
            };
            let stream = previous
                .map(|previous| stream_of[previous])
                .or_else(|| tails.iter().position(is_free));
            stream_of.push(stream.unwrap_or(tails.len()));
            match stream {
                Some(stream) => tails[stream] = command,
                None => tails.push(command),
            }
        }
        if tails.len() > MAX_STREAMS {
            return Err(too_many(tails.len(), "streams", MAX_STREAMS));
        }
        Ok(Self { order: (0..len).collect(), stream_of, streams: tails.len().max(1) })
    }
}
