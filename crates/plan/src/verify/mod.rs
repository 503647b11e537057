//! Proves a program free of races, of reads of unwritten memory, and of deadlock.
//!
//! It reads only the finished [`Program`], and shares no code with the passes that made it. It runs
//! the streams in some legal order while keeping, for each, a vector clock: how much of every other
//! stream is certain to be over. Two accesses are ordered exactly if the later one's clock covers
//! the earlier, whichever legal order was taken.
//!
//! ```text
//! stream 0   write x   record e               read y  <- a race: its clock, [2, 0], covers none of stream 1
//! stream 1             wait e      read x     write y
//!                                  ^ its clock, [2, 1], covers "write x", which is command 0 of stream 0
//! ```
//!
//! A kernel that [starts early](streamloom_device_api::Kernel::early_reads) has two clocks. All that it
//! does after its wait goes by the stream's. Its early reads go by an older one, which counts on no
//! kernel to hold its successor back:
//!
//! ```text
//! copy, ordinary kernel, early kernel, wait for an event, early kernel
//!      ^ only this much is certain to be over when the last kernel reads early
//! ```

mod format;
mod violation;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use rangemap::RangeMap;
use streamloom_device_api::{
    Access, AccessKind, ByteRange, Command, EventId, Position, Program, SlotId, StreamId, Work,
};

use self::format::well_formed;
pub use self::violation::{Culprit, Violation};

/// Checks that conflicting accesses are ordered, that every read has a write before it, that every
/// wait ends, that the streams fork from stream 0 and join back, and that all ranges lie in their slots.
/// A kernel that starts early may read, before its wait, only what nothing still running can change.
///
/// It takes each launch's word for the bytes that its kernel touches.
pub fn verify(program: &Program) -> Result<(), Violation> {
    let streams = program.streams.len();
    let mut written = RangeMap::new();
    for (slot, it) in (0..).zip(&program.slots).filter(|(_, it)| it.initialized && it.bytes > 0) {
        written.insert((SlotId(slot), 0)..(SlotId(slot), it.bytes), None);
    }
    let touched = vec![Default::default(); streams];
    let clocks = vec![vec![0; streams]; streams];
    let mut checker = Checker { program, early_clocks: clocks.clone(), clocks, touched, written };
    // The clock that each event stands for, and the streams that wait for one which is not recorded yet.
    let mut recorded = HashMap::<EventId, Vec<usize>>::new();
    let mut blocked = HashMap::<EventId, Vec<usize>>::new();
    let mut runnable: Vec<usize> = (0..streams).rev().collect();
    while let Some(stream) = runnable.pop() {
        while let Some(command) = program.streams[stream].get(checker.clocks[stream][stream]) {
            let position = checker.position(stream);
            if stream > 0 && position.index == 0 && !matches!(command, Command::Wait(_)) {
                return Err(Violation::NotForked(position.stream));
            }
            well_formed(program, command).map_err(|fault| checker.malformed(position, fault))?;
            match command {
                Command::Wait(event) => {
                    let Some(then) = recorded.get(event) else {
                        blocked.entry(*event).or_default().push(stream);
                        break;
                    };
                    checker.clocks[stream]
                        .iter_mut()
                        .zip(then)
                        .for_each(|(now, then)| *now = (*now).max(*then));
                }
                Command::Record(event) => {
                    let mut clock = checker.clocks[stream].clone();
                    clock[stream] += 1;
                    if recorded.insert(*event, clock).is_some() {
                        return Err(checker.malformed(
                            position,
                            format!("records event {} a second time", event.0),
                        ));
                    }
                    runnable.extend(blocked.remove(event).unwrap_or_default());
                }
                _ => {
                    checker.start(position, command)?;
                    checker.touch(position, command)?;
                }
            }
            checker.clocks[stream][stream] += 1;
        }
    }
    // No stream can go on, so one that has commands left waits for ever.
    let behind = |clock: &[usize], stream: usize| clock[stream] < program.streams[stream].len();
    if let Some(stream) = (0..streams).find(|stream| behind(&checker.clocks[*stream], *stream)) {
        return Err(Violation::Deadlock(checker.culprit(checker.position(stream))));
    }
    match (0..streams).find(|stream| behind(&checker.clocks[0], *stream)) {
        Some(stream) => Err(Violation::NotJoined(StreamId(stream as u32))),
        None => Ok(()),
    }
}

type Address = (SlotId, u64);

struct Checker<'p> {
    program: &'p Program,
    /// `clocks[a][b]` commands of stream `b` are over before the next command of stream `a` starts.
    clocks: Vec<Vec<usize>>,
    /// The same for the early reads of that command, if it has any.
    early_clocks: Vec<Vec<usize>>,
    /// For each stream, the last command that read each byte, and the last that updated it atomically.
    /// If that one is ordered before something, so are the stream's earlier ones.
    touched: Vec<[RangeMap<Address, usize>; 2]>,
    /// The last command that wrote each byte, or `None` for what it held at the start. The earlier
    /// writers have been proved to precede that one.
    written: RangeMap<Address, Option<Position>>,
}

const READ: usize = 0;
const ATOMIC: usize = 1;
const WRITE: usize = 2;

fn runs(access: &Access) -> (usize, impl Iterator<Item = Range<Address>> + use<>) {
    let kind = match access.kind {
        AccessKind::Read => READ,
        AccessKind::Atomic => ATOMIC,
        _ => WRITE,
    };
    let ByteRange { slot, offset, len } = access.region.first;
    let stride = access.region.stride;
    let starts =
        (0..access.region.count).map(move |run| offset + run * stride).filter(move |_| len > 0);
    (kind, starts.map(move |start| (slot, start)..(slot, start + len)))
}

fn bytes(start: Address, end: Address) -> ByteRange {
    ByteRange { slot: start.0, offset: start.1, len: end.1 - start.1 }
}

/// The buffers that a well-formed command reads early, if it starts early.
fn early_buffers(program: &Program, command: &Command) -> Option<Vec<ByteRange>> {
    let Command::Launch(launch) = command else { return None };
    let Work::Kernel { kernel, .. } = launch.work else { return None };
    let positions = program.kernels[kernel.index()].early_reads.as_ref()?;
    Some(positions.iter().map(|position| launch.buffers[*position as usize]).collect())
}

impl Checker<'_> {
    fn position(&self, stream: usize) -> Position {
        Position { stream: StreamId(stream as u32), index: self.clocks[stream][stream] }
    }

    fn culprit(&self, position: Position) -> Culprit {
        let label = match self.program.command(position) {
            Command::Launch(launch) => launch.label.to_string(),
            Command::Copy { .. } => "copy".into(),
            Command::Record(event) => format!("record {}", event.0),
            Command::Wait(event) => format!("wait {}", event.0),
            _ => "fill".into(),
        };
        Culprit { label, position }
    }

    fn malformed(&self, position: Position, fault: String) -> Violation {
        Violation::Malformed { command: self.culprit(position), fault }
    }

    /// Checks the early reads of a command that starts early. Any other starts only when all before
    /// it is over, and so bounds how early the kernels after it can start.
    fn start(&mut self, at: Position, command: &Command) -> Result<(), Violation> {
        let stream = at.stream.index();
        let Some(buffers) = early_buffers(self.program, command) else {
            self.early_clocks[stream].clone_from(&self.clocks[stream]);
            // Only a launch can be overlapped. A copy or a fill is over before the next command starts.
            if !matches!(command, Command::Launch(_)) {
                self.early_clocks[stream][stream] += 1;
            }
            return Ok(());
        };
        for ByteRange { slot, offset, len } in buffers {
            let run = (slot, offset)..(slot, offset + len);
            self.check_early_read(at, &run)?;
            // So that a writer which the walk reaches later is held to this read, declared or not.
            self.touched[stream][READ].insert(run, at.index);
        }
        Ok(())
    }

    fn check_early_read(&self, at: Position, run: &Range<Address>) -> Result<(), Violation> {
        let writes = self.written.overlapping(run);
        let writes = writes.filter_map(|(range, writer)| Some((range, (*writer)?)));
        let updates = (0..).map(StreamId).zip(&self.touched).flat_map(|(stream, touched)| {
            let updates = touched[ATOMIC].overlapping(run);
            updates.map(move |(range, &index)| (range, Position { stream, index }))
        });
        let clock = &self.early_clocks[at.stream.index()];
        let may_be_running = |writer: &Position| writer.index >= clock[writer.stream.index()];
        match writes.chain(updates).find(|(_, writer)| may_be_running(writer)) {
            None => Ok(()),
            Some((range, writer)) => Err(Violation::EarlyRead {
                reader: self.culprit(at),
                writer: self.culprit(writer),
                bytes: bytes(range.start.max(run.start), range.end.min(run.end)),
            }),
        }
    }

    fn touch(&mut self, position: Position, command: &Command) -> Result<(), Violation> {
        let all_runs = || {
            let accesses = command.accesses().map(|access| runs(&access));
            accesses.flat_map(|(kind, runs)| runs.map(move |run| (kind, run)))
        };
        // All are checked before any is noted, or a command would race with itself.
        all_runs().try_for_each(|(kind, run)| self.check(position, kind, &run))?;
        for (kind, run) in all_runs() {
            match kind {
                WRITE => self.written.insert(run, Some(position)),
                _ => self.touched[position.stream.index()][kind].insert(run, position.index),
            }
        }
        Ok(())
    }

    /// Checks one access against all that came before it.
    fn check(&self, at: Position, kind: usize, run: &Range<Address>) -> Result<(), Violation> {
        let race = |first: Position, range: &Range<Address>| Violation::Race {
            first: self.culprit(first),
            second: self.culprit(at),
            bytes: bytes(range.start.max(run.start), range.end.min(run.end)),
        };
        let clock = &self.clocks[at.stream.index()];
        let follows = |earlier: Position, range| match earlier.index < clock[earlier.stream.index()]
        {
            true => Ok(()),
            false => Err(race(earlier, range)),
        };
        // How far from its start the run has been written.
        let mut reached = run.start;
        for (range, writer) in self.written.overlapping(run) {
            writer.map_or(Ok(()), |writer| follows(writer, range))?;
            reached = if range.start <= reached { range.end } else { reached };
        }
        // Reads do not conflict with reads, nor atomic updates with each other, and a stream orders its own.
        let others = (0..).map(StreamId).zip(&self.touched).filter(|it| it.0 != at.stream);
        for (stream, touched) in others {
            for conflicting in [READ, ATOMIC].into_iter().filter(|earlier| *earlier != kind) {
                for (range, &index) in touched[conflicting].overlapping(run) {
                    follows(Position { stream, index }, range)?;
                }
            }
        }
        if kind != WRITE
            && reached < run.end
            && let Some(gap) = self.written.gaps(run).next()
        {
            let reader = self.culprit(at);
            let bytes = bytes(gap.start, gap.end);
            return Err(match self.later_writer(at, &gap) {
                Some(writer) => race(writer, &gap),
                None => Violation::Unwritten { reader, bytes },
            });
        }
        Ok(())
    }

    /// A command on another stream that has yet to write `gap`, and that nothing orders after the
    /// reader. It is what a missing wait should have waited for, so the message names it.
    fn later_writer(&self, reader: Position, gap: &Range<Address>) -> Option<Position> {
        let streams = &self.program.streams;
        let mut follows: Vec<usize> = streams.iter().map(Vec::len).collect();
        follows[reader.stream.index()] = reader.index;
        let mut late = HashSet::new();
        for position in self.program.issue_order().ok()? {
            let from = &mut follows[position.stream.index()];
            match self.program.command(position) {
                Command::Record(event) if position.index >= *from => _ = late.insert(*event),
                Command::Wait(event) if late.contains(event) => *from = position.index.min(*from),
                command if position.index < *from && well_formed(self.program, command).is_ok() => {
                    let mut writes = command
                        .accesses()
                        .map(|access| runs(&access))
                        .filter(|it| it.0 == WRITE)
                        .flat_map(|it| it.1);
                    if writes.any(|run| run.start < gap.end && gap.start < run.end) {
                        return Some(position);
                    }
                }
                _ => {}
            }
        }
        None
    }
}
