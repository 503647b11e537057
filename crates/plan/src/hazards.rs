//! Finds which commands must follow which, from the bytes that they touch.
//!
//! It runs twice: on values in slots of their own, which gives the flow of data, and on their final
//! addresses, which adds what reusing memory demands.

use std::collections::BTreeMap;
use std::ops::Range;

use smallvec::SmallVec;
use streamloom_device_api::{Access, AccessKind};

/// A position among a workload's commands.
pub(crate) type CommandId = usize;

/// Most stretches have few, and keeping those inline saves a cache miss for each access.
type Users = SmallVec<[u32; 4]>;

/// The commands that have touched a stretch of bytes since it was last written.
#[derive(Clone, Default)]
struct Stretch {
    end: u64,
    writer: Option<CommandId>,
    readers: Users,
    updaters: Users,
}

/// For each command, those before it in `order` with which it conflicts; what follows from those may be
/// left out. With `streams`, a later user on the same stream stands for an earlier one.
pub(crate) fn find<A: Iterator<Item = Access>>(
    order: impl ExactSizeIterator<Item = CommandId>,
    accesses: impl Fn(CommandId) -> A,
    streams: Option<&[usize]>,
) -> Vec<Vec<CommandId>> {
    let mut dependencies = vec![Vec::new(); order.len()];
    let mut slots: Vec<Slot> = Vec::new();
    for command in order {
        let found = &mut dependencies[command];
        for Access { kind, region } in accesses(command) {
            let slot = region.first.slot.index();
            slots.resize_with(slots.len().max(slot + 1), || Slot::Untouched);
            for start in (0..region.count)
                .filter(|_| region.first.len > 0)
                .map(|run| region.first.offset + run * region.stride)
            {
                slots[slot].visit(
                    start..start + region.first.len,
                    kind == AccessKind::Write,
                    |stretch| {
                        stretch.touch(command, kind, streams, found);
                    },
                );
            }
        }
        found.retain(|other| *other != command);
        found.sort_unstable();
        found.dedup();
    }
    dependencies
}

impl Stretch {
    /// Notes an access, and adds the commands that it must follow to `found`.
    fn touch(
        &mut self,
        command: CommandId,
        kind: AccessKind,
        streams: Option<&[usize]>,
        found: &mut Vec<CommandId>,
    ) {
        let Self { writer, readers, updaters, .. } = self;
        let (alike, others) = match kind {
            AccessKind::Read => (readers, updaters),
            AccessKind::Atomic => (updaters, readers),
            _ => {
                let users =
                    readers.drain(..).chain(updaters.drain(..)).map(|user| user as CommandId);
                return found.extend(writer.replace(command).into_iter().chain(users));
            }
        };
        found.extend(writer.iter().copied().chain(others.iter().map(|user| *user as CommandId)));
        if let Some(streams) = streams {
            alike.retain(|user| streams[*user as CommandId] != streams[command]);
        }
        alike.push(command as u32);
    }
}

/// The stretches of one slot.
enum Slot {
    Untouched,
    /// Most values are only ever touched whole, and need no map.
    Whole(u64, Stretch),
    /// By their starts. They cover every offset.
    Cut(BTreeMap<u64, Stretch>),
}

impl Slot {
    /// Visits the stretches that make up `bytes`. With `merge`, they are alike afterwards, and become one.
    fn visit(&mut self, bytes: Range<u64>, merge: bool, mut visit: impl FnMut(&mut Stretch)) {
        let until = |end| Stretch { end, ..Stretch::default() };
        match self {
            Self::Untouched => *self = Self::Whole(bytes.start, until(bytes.end)),
            Self::Whole(start, only) if (*start..only.end) != bytes => {
                let rest = [(0, until(*start)), (only.end, until(u64::MAX))];
                *self =
                    Self::Cut(rest.into_iter().chain([(*start, std::mem::take(only))]).collect());
            }
            _ => {}
        }
        let stretches = match self {
            Self::Cut(stretches) => stretches,
            Self::Whole(_, only) => return visit(only),
            Self::Untouched => return,
        };
        if let Some(exact) =
            stretches.get_mut(&bytes.start).filter(|stretch| stretch.end == bytes.end)
        {
            return visit(exact);
        }
        cut(stretches, bytes.start);
        cut(stretches, bytes.end);
        stretches.range_mut(bytes.clone()).for_each(|(_, stretch)| visit(stretch));
        if merge && let Some((_, last)) = stretches.extract_if(bytes.clone(), |_, _| true).last() {
            stretches.insert(bytes.start, last);
        }
    }
}

/// Makes `at` a boundary between stretches.
fn cut(stretches: &mut BTreeMap<u64, Stretch>, at: u64) {
    if let Some((_, before)) =
        stretches.range_mut(..at).next_back().filter(|(_, before)| before.end > at)
    {
        let after = before.clone();
        before.end = at;
        stretches.insert(at, after);
    }
}
