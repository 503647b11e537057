//! Proves a program free of races, of reads of unwritten memory, and of deadlock.
//!
//! It reads only the finished [`Program`], and shares no code with the passes that made it. It runs
//! the streams in some legal order while keeping, for each, a vector clock: how much of every other
//! stream is certain to be over. Two accesses are ordered exactly if the later one's clock covers
//! the earlier, whichever legal order was taken.
//!
//! A kernel that [starts early](streamloom_device_api::Kernel::early_reads) has two clocks. All that it
//! does after its wait goes by the stream's. Its early reads go by an older one, which counts on no
//! kernel to hold its successor back:
//!
//! ```text
//! copy, ordinary kernel, early kernel, wait for an event, early kernel
//!      ^ only this much is certain to be over when the last kernel reads early
//! ```

use std::fmt;
use std::ops::Range;

use rangemap::RangeMap;
use streamloom_device_api::{
    Access, AccessKind, ByteRange, Command, EventId, MemoryKind, Position, Program, SlotId,
    StreamId, Work,
};

/// The most runs in one region. Checking takes time in proportion.
const MAX_RUNS: u64 = 1 << 24;

/// Why a program must not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// Two commands touch the same bytes, not both by reading or both atomically, in no fixed order.
    #[error("{first} and {second} race on {}", Bytes(bytes))]
    #[non_exhaustive]
    Race {
        /// One command.
        first: Culprit,
        /// The other.
        second: Culprit,
        /// Bytes that both touch.
        bytes: ByteRange,
    },
    /// A kernel that starts early reads bytes, before its wait, that a command may still be changing.
    #[error("{reader} reads {} early, while {writer} may still be writing them", Bytes(bytes))]
    #[non_exhaustive]
    EarlyRead {
        /// The kernel.
        reader: Culprit,
        /// The command that it may overlap.
        writer: Culprit,
        /// Bytes that both touch.
        bytes: ByteRange,
    },
    /// A command reads bytes that no command before it has written.
    #[error("{reader} reads {}, which nothing has written before it", Bytes(bytes))]
    #[non_exhaustive]
    Unwritten {
        /// The command.
        reader: Culprit,
        /// The bytes.
        bytes: ByteRange,
    },
    /// A wait can never end.
    #[error("{0} never ends: its event is not recorded, or only after something that follows it")]
    Deadlock(Culprit),
    /// A stream does not begin with a wait, so it is not ordered after what came before the program.
    #[error("stream {} does not begin with a wait, so it does not fork from stream 0", .0.0)]
    NotForked(StreamId),
    /// Stream 0 can end while another stream is still at work.
    #[error("stream 0 can end before stream {} does", .0.0)]
    NotJoined(StreamId),
    /// A command breaks a rule of the format.
    #[error("{command} {fault}")]
    #[non_exhaustive]
    Malformed {
        /// The command.
        command: Culprit,
        /// What is wrong with it.
        fault: String,
    },
}

/// A command that a [`Violation`] concerns.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// A launch's label, or the kind of any other command.
    pub label: String,
    /// Where it is.
    pub position: Position,
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "`{}` (stream {}, command {})",
            self.label, self.position.stream.0, self.position.index
        )
    }
}

struct Bytes<'a>(&'a ByteRange);

impl fmt::Display for Bytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ByteRange { slot, offset, len } = self.0;
        write!(f, "bytes {offset}..{} of slot {}", offset.saturating_add(*len), slot.0)
    }
}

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
    let mut recorded = std::collections::HashMap::<EventId, Vec<usize>>::new();
    let mut blocked = std::collections::HashMap::<EventId, Vec<usize>>::new();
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
        let mut late = std::collections::HashSet::new();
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

/// Checks what one command must satisfy by itself.
fn well_formed(program: &Program, command: &Command) -> Result<(), String> {
    let ensure = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
    let inside = |range: &ByteRange, kinds: &[MemoryKind]| {
        let slot = program
            .slots
            .get(range.slot.index())
            .ok_or(format!("names slot {}, which does not exist", range.slot.0))?;
        if range
            .offset
            .checked_add(range.len)
            .is_none_or(|end| end > slot.bytes || end > u64::MAX - 4)
        {
            return Err(format!("names {}, which has {}", Bytes(range), slot.bytes));
        }
        ensure(range.offset.is_multiple_of(4), "names an offset that is not a multiple of 4")?;
        ensure(kinds.contains(&slot.kind), "names a slot of the wrong kind")
    };
    match command {
        Command::Record(event) | Command::Wait(event) => {
            ensure(event.0 < program.events, "names an event that does not exist")
        }
        Command::FillZero(range) => inside(range, &[MemoryKind::Device]),
        Command::Copy { from, to } => {
            inside(from, &[MemoryKind::Device, MemoryKind::Upload])?;
            inside(to, &[MemoryKind::Device, MemoryKind::Download])?;
            ensure(from.len == to.len, "copies between ranges of different lengths")?;
            ensure(from.slot != to.slot, "copies within one slot")
        }
        Command::Launch(launch) => {
            launch.buffers.iter().try_for_each(|range| inside(range, &[MemoryKind::Device]))?;
            ensure(launch.buffers.iter().all(|range| range.len > 0), "has an empty buffer")?;
            let expected = match &launch.work {
                Work::Kernel { kernel, grid, scalars } => {
                    let kernel = program
                        .kernels
                        .get(kernel.index())
                        .ok_or("names a kernel that does not exist")?;
                    ensure(!grid.contains(&0), "has an empty grid")?;
                    ensure(
                        scalars.len() == kernel.scalars as usize,
                        "passes the wrong number of scalars",
                    )?;
                    let mut early = kernel.early_reads.iter().flat_map(|all| all.iter());
                    ensure(
                        early.all(|position| *position < kernel.buffers),
                        "reads early from a buffer that it does not have",
                    )?;
                    kernel.buffers as usize
                }
                _ => 4,
            };
            ensure(launch.buffers.len() == expected, "passes the wrong number of buffers")?;
            launch.accesses.iter().try_for_each(|Access { region, .. }| {
                ensure(
                    (1..=MAX_RUNS).contains(&region.count),
                    "declares a region with no runs, or too many",
                )?;
                let ByteRange { slot, offset, len } = region.first;
                let end = u128::from(offset)
                    + u128::from(region.count - 1) * u128::from(region.stride)
                    + u128::from(len);
                let holds = |it: &ByteRange| {
                    it.slot == slot && it.offset <= offset && end <= u128::from(it.offset + it.len)
                };
                ensure(launch.buffers.iter().any(holds), "declares an access outside its buffers")
            })
        }
        _ => Err("is a command that this verifier does not know".into()),
    }
}
