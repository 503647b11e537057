//! Puts the streams of a program in one order, with barriers only where they are needed.
//!
//! A command's level is the length of the longest chain of commands that the program orders before
//! it. Commands go level by level, so that independent ones are neighbours and share a barrier. One
//! is placed only before a command whose buffers conflict with those used since the last.

use streamloom_device_api::{AccessKind, ByteRange, Command, Position, Program, Result};

/// Past this many ranges a barrier is placed unasked, so that comparing them stays linear in the
/// size of the program.
const MAX_UNFENCED: usize = 256;

/// The launches, copies and fills of `program`, in groups between which a barrier must stand.
pub(crate) fn groups(program: &Program) -> Result<Vec<Vec<Position>>> {
    let mut groups: Vec<Vec<Position>> = Vec::new();
    let mut unfenced: Vec<Touch> = Vec::new();
    for (level, positions) in levels(program)?.into_iter().enumerate() {
        for position in positions {
            let touched = touches(program.command(position), level);
            let is_free = unfenced.len() <= MAX_UNFENCED
                && !touched.iter().any(|new| unfenced.iter().any(|old| old.conflicts(new)));
            match groups.last_mut() {
                Some(group) if is_free => group.push(position),
                _ => {
                    groups.push(vec![position]);
                    unfenced.clear();
                }
            }
            unfenced.extend(touched);
        }
    }
    Ok(groups)
}

fn levels(program: &Program) -> Result<Vec<Vec<Position>>> {
    let mut levels: Vec<Vec<Position>> = Vec::new();
    // The level of whatever comes next on each stream, and after each event.
    let mut next = vec![0; program.streams.len()];
    let mut after = vec![0; program.events as usize];
    for position in program.issue_order()? {
        let next = &mut next[position.stream.index()];
        match program.command(position) {
            Command::Record(event) => after[event.index()] = *next,
            Command::Wait(event) => *next = after[event.index()].max(*next),
            _ => {
                levels.resize_with(levels.len().max(*next + 1), Vec::new);
                levels[*next].push(position);
                *next += 1;
            }
        }
    }
    Ok(levels)
}

/// A use of a buffer. It counts for the whole of it, whatever part the command declares: Vulkan's
/// validation sees no more, and would report a reader beside a writer of another part.
struct Touch {
    range: ByteRange,
    level: usize,
    reads: bool,
    writes: bool,
}

impl Touch {
    /// Writers on one level are known to keep apart, as the parts of a concatenation do.
    fn conflicts(&self, other: &Self) -> bool {
        let both_write = self.writes && other.writes && self.level != other.level;
        (both_write || (self.writes && other.reads) || (self.reads && other.writes))
            && overlap(self.range, other.range)
    }
}

fn overlap(a: ByteRange, b: ByteRange) -> bool {
    let end = |range: ByteRange| range.offset.saturating_add(range.len);
    a.slot == b.slot && a.offset < end(b) && b.offset < end(a)
}

fn touches(command: &Command, level: usize) -> Vec<Touch> {
    let touch = |range| {
        let has = |is_read| {
            let mut inside = command.accesses().filter(|it| overlap(it.region.first, range));
            inside.any(|access| (access.kind == AccessKind::Read) == is_read)
        };
        let writes = has(false);
        Touch { range, level, reads: !writes || has(true), writes }
    };
    match command {
        Command::Launch(launch) => launch.buffers.iter().copied().map(touch).collect(),
        _ => command.accesses().map(|access| touch(access.region.first)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use streamloom_device_api::{EventId, SlotId};

    use super::*;

    /// `ab` copies slot `a` to slot `b`, `+0` records event 0, and `-0` waits for it.
    fn check(streams: &[&str], expected: &str) {
        let range = |name: u8| ByteRange { slot: SlotId(name.into()), offset: 0, len: 4 };
        let command = |word: &str| match *word.as_bytes() {
            [b'+', event] => Command::Record(EventId((event - b'0').into())),
            [b'-', event] => Command::Wait(EventId((event - b'0').into())),
            [from, to] => Command::Copy { from: range(from), to: range(to) },
            _ => panic!("`{word}` is no command"),
        };
        let mut program = Program::default();
        program.events = 10;
        program.streams =
            streams.iter().map(|line| line.split(' ').map(command).collect()).collect();
        let word = |position: &Position| {
            let command = program.command(*position);
            String::from_iter(command.accesses().map(|it| it.region.first.slot.0 as u8 as char))
        };
        let line = |group: &Vec<Position>| Vec::from_iter(group.iter().map(word)).join(" ");
        assert_eq!(
            Vec::from_iter(groups(&program).unwrap().iter().map(line)).join(" | "),
            expected
        );
    }

    #[test]
    fn the_arms_of_a_diamond_share_their_barriers() {
        check(&["ab +0 bc cd -1 gh", "-0 be ef fg +1"], "ab | bc be | cd ef | fg | gh");
    }

    #[test]
    fn one_stream_has_a_barrier_for_each_kind_of_conflict_and_no_other() {
        check(&["ab bc"], "ab | bc");
        check(&["ab ca"], "ab | ca");
        check(&["ab cb"], "ab | cb");
        check(&["ab ac de bf"], "ab ac de | bf");
    }

    #[test]
    fn independent_writers_of_one_buffer_share_a_barrier_and_a_reader_does_not() {
        check(&["+0 ac -1", "-0 bc +1"], "ac bc");
        check(&["+0 ac -1", "-0 cd +1"], "ac | cd");
    }

    #[test]
    fn a_launch_conflicts_through_the_buffers_that_it_writes() {
        use streamloom_device_api::{Access, KernelId, Launch, Work};

        let range = |offset| ByteRange { slot: SlotId(0), offset, len: 16 };
        let launch = |from, to, kind| {
            let access = |kind, offset| Access { kind, region: range(offset).into() };
            Command::Launch(Launch {
                label: "case".into(),
                work: Work::Kernel { kernel: KernelId(0), grid: [1; 3], scalars: Vec::new() },
                buffers: vec![range(from), range(to)],
                accesses: vec![access(AccessKind::Read, from), access(kind, to)],
            })
        };
        let mut program = Program::default();
        program.streams = vec![vec![
            launch(0, 16, AccessKind::Write),
            launch(0, 32, AccessKind::Atomic),
            launch(32, 48, AccessKind::Write),
        ]];
        assert_eq!(Vec::from_iter(groups(&program).unwrap().iter().map(Vec::len)), [2, 1]);
    }
}
