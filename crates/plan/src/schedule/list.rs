//! A list scheduler: the command with the longest path still ahead of it goes first, on the stream where
//! it can start soonest.

use super::MultiStreamPlan;
use crate::hazards::CommandId;
use crate::workload::Workload;

/// How many of a stream's latest commands to look behind for idle time. It keeps scheduling linear.
const LOOK_BACK: usize = 32;

#[derive(Clone, Copy)]
struct Booking {
    start: f64,
    end: f64,
}

impl MultiStreamPlan {
    /// Spreads the commands over at most `cap` streams. Work that crosses streams starts `wait_us` later.
    /// With `priority`, commands are taken in that order instead.
    pub fn listed(
        workload: &Workload,
        cap: usize,
        wait_us: f64,
        priority: Option<&[CommandId]>,
    ) -> Self {
        let commands = &workload.commands;
        let dependencies = &workload.dependencies;
        // A measured time may be zero, and a command must still end after it starts.
        let time = |command: CommandId| commands[command].estimate.time_us.max(1e-3);
        let mut ahead = vec![0.0f64; commands.len()];
        for command in (0..commands.len()).rev() {
            ahead[command] += time(command);
            for earlier in &dependencies[command] {
                ahead[*earlier] = ahead[*earlier].max(ahead[command]);
            }
        }
        let by_path = || {
            let mut order: Vec<CommandId> = (0..commands.len()).collect();
            order.sort_by(|a, b| ahead[*b].total_cmp(&ahead[*a]));
            order
        };
        let mut order = priority.map_or_else(by_path, <[CommandId]>::to_vec);

        // The run ends on stream 0, so its final chain of commands costs one more wait on any other.
        let follows = |pair: &[CommandId]| dependencies[pair[1]].contains(&pair[0]);
        let final_chain = order.windows(2).rposition(|pair| !follows(pair)).map_or(0, |at| at + 1);

        let mut streams: Vec<Vec<Booking>> = vec![Vec::new()];
        let mut booked = vec![Booking { start: 0.0, end: 0.0 }; commands.len()];
        let mut stream_of = vec![0; commands.len()];
        for (rank, &command) in order.iter().enumerate() {
            let offers = streams.iter().enumerate().map(|(stream, bookings)| {
                let delay = |other: usize| if other == stream { 0.0 } else { wait_us };
                let inputs = dependencies[command]
                    .iter()
                    .map(|earlier| booked[*earlier].end + delay(stream_of[*earlier]));
                let (start, position) =
                    first_gap(bookings, inputs.fold(delay(0), f64::max), time(command));
                let waits = dependencies[command]
                    .iter()
                    .filter(|earlier| stream_of[**earlier] != stream)
                    .count();
                let join = if rank >= final_chain { delay(0) } else { 0.0 };
                (start + join, waits, start, stream, position)
            });
            let best = offers.min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
            let (_, _, start, stream, position) = best.expect("there is always a stream");
            booked[command] = Booking { start, end: start + time(command) };
            stream_of[command] = stream;
            streams[stream].insert(position, booked[command]);
            if stream + 1 == streams.len() && streams.len() < cap {
                streams.push(Vec::new());
            }
        }
        order.sort_by(|a, b| booked[*a].start.total_cmp(&booked[*b].start));
        let used = stream_of.iter().max().map_or(1, |last| last + 1);
        Self { order, stream_of, streams: used }
    }
}

/// The earliest start, no sooner than `ready`, at which a stream is free for `time`, and the position
/// of that among its bookings.
fn first_gap(bookings: &[Booking], ready: f64, time: f64) -> (f64, usize) {
    let start_at = |position: usize| {
        position.checked_sub(1).map_or(ready, |before| bookings[before].end.max(ready))
    };
    let mut positions = bookings.len().saturating_sub(LOOK_BACK)..bookings.len();
    let position =
        positions.find(|at| start_at(*at) + time <= bookings[*at].start).unwrap_or(bookings.len());
    (start_at(position), position)
}
