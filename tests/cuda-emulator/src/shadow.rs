//! What has been done to each byte of an allocation, to find races and reads of unwritten memory.
//!
//! Bytes with the same past share one [`History`], and store only its number: once for a page, a
//! word or a byte, as finely as accesses have cut it. A history remembers what the running work
//! turned it into, so each is checked once for each piece of work, however many bytes have it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use crate::fault::Fault;
use crate::order::{Clock, Stamp};

const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    /// A read by `ld.global.nc`, which promises that nothing writes the bytes during the launch.
    ReadOnly,
    /// A read by a copy, which may carry unwritten padding along.
    Carry,
    Atomic,
    Write,
    /// A write that leaves nothing fit to read.
    Scramble,
}

impl Access {
    fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Scramble)
    }

    fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::ReadOnly | Self::Carry)
    }

    fn commutes_with(self, other: Self) -> bool {
        (self.only_reads() && other.only_reads()) || (self == Self::Atomic && other == Self::Atomic)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Read | Self::Carry => "read",
            Self::ReadOnly => "non-coherent read",
            Self::Atomic => "atomic update",
            Self::Write | Self::Scramble => "write",
        }
    }
}

/// The work that is running.
#[derive(Clone)]
pub struct Actor<'a> {
    pub stamp: Stamp,
    pub clock: &'a Clock,
    /// The work in `clock` that programmatic launches may have left running.
    pub overlapped: &'a BTreeSet<Stamp>,
    /// Whether this is a kernel before its `griddepcontrol.wait`, which then overlaps more.
    pub early: bool,
    pub context: u64,
    pub name: Arc<str>,
}

impl Actor<'_> {
    fn follows(&self, stamp: Stamp) -> bool {
        self.clock.covers(stamp) && !self.overlapped.contains(&stamp)
    }
}

#[derive(Clone)]
struct Use {
    access: Access,
    stamp: Stamp,
    name: Arc<str>,
}

#[derive(Default)]
struct History {
    written: bool,
    /// The last write, and the uses since then that no later one stands for.
    uses: Vec<Use>,
    /// For each kind of access, the tick of the work that last made it, and the history it led to.
    /// A kernel's early accesses are checked apart from its later ones.
    next: [[(u64, u32); 6]; 2],
}

impl History {
    #[inline(always)]
    fn next(&mut self, access: Access, by: &Actor) -> &mut (u64, u32) {
        &mut self.next[usize::from(by.early)][access as usize]
    }
}

#[derive(Default)]
struct Histories {
    all: Vec<History>,
    /// A write erases the past, so all that one piece of work writes shares this history.
    last_write: (u64, u32),
}

enum Page {
    Uniform(u32),
    Words(Box<[u32; PAGE / 4]>),
    Bytes(Box<[u32; PAGE]>),
}

impl Page {
    fn cells(&mut self) -> &mut [u32] {
        match self {
            Self::Uniform(cell) => std::slice::from_mut(cell),
            Self::Words(cells) => &mut cells[..],
            Self::Bytes(cells) => &mut cells[..],
        }
    }

    fn history_at(&self, byte: usize) -> u32 {
        match self {
            Self::Uniform(cell) => *cell,
            Self::Words(cells) => cells[byte / 4],
            Self::Bytes(cells) => cells[byte],
        }
    }

    /// The cells for exactly these bytes.
    #[inline]
    fn cut(&mut self, bytes: Range<usize>) -> &mut [u32] {
        let whole_words = (bytes.start | bytes.end).is_multiple_of(4);
        match self {
            Self::Bytes(_) => {}
            Self::Words(_) if whole_words => {}
            Self::Uniform(_) if bytes.len() == PAGE => {}
            _ => self.refine(whole_words),
        }
        match self {
            Self::Uniform(cell) => std::slice::from_mut(cell),
            Self::Words(cells) => &mut cells[bytes.start / 4..bytes.end / 4],
            Self::Bytes(cells) => &mut cells[bytes],
        }
    }

    #[cold]
    #[inline(never)]
    fn refine(&mut self, to_words: bool) {
        *self = if to_words {
            Self::Words(Box::new([self.history_at(0); _]))
        } else {
            Self::Bytes(Box::new(std::array::from_fn(|byte| self.history_at(byte))))
        };
    }
}

pub struct Shadow {
    pages: Vec<Page>,
    histories: Histories,
    /// The number of histories at which unused ones are dropped.
    limit: usize,
}

impl Shadow {
    pub fn new(bytes: usize, written: bool) -> Self {
        Self {
            pages: (0..bytes.div_ceil(PAGE)).map(|_| Page::Uniform(0)).collect(),
            histories: Histories {
                all: vec![History { written, ..History::default() }],
                last_write: (0, 0),
            },
            limit: 256 + bytes / 1024,
        }
    }

    /// Checks an access against the earlier ones, and records it.
    #[inline]
    pub fn touch(&mut self, bytes: Range<usize>, access: Access, by: &Actor) -> Result<(), Fault> {
        if self.histories.all.len() > self.limit {
            self.collect();
        }
        for (page, part) in pieces(bytes) {
            let whole = part.len() == PAGE;
            let page = &mut self.pages[page];
            for cell in page.cut(part) {
                *cell = match *self.histories.all[*cell as usize].next(access, by) {
                    (tick, next) if tick == by.stamp.tick => next,
                    _ => self.histories.advance(*cell, access, by)?,
                };
            }
            if whole && access.writes() {
                *page = Page::Uniform(page.history_at(0));
            }
        }
        Ok(())
    }

    /// The runs of `bytes` that hold nothing, counted from its start.
    pub fn unwritten(&self, bytes: Range<usize>) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for (index, part) in pieces(bytes.clone()) {
            let page = &self.pages[index];
            let step = if matches!(page, Page::Uniform(_)) { part.len() } else { 1 };
            for byte in part.step_by(step) {
                if !self.histories.all[page.history_at(byte) as usize].written {
                    let start = index * PAGE + byte - bytes.start;
                    match runs.last_mut() {
                        Some(run) if run.end == start => run.end += step,
                        _ => runs.push(start..start + step),
                    }
                }
            }
        }
        runs
    }

    #[cold]
    fn collect(&mut self) {
        let mut old = std::mem::take(&mut self.histories).all;
        let mut moved = vec![None; old.len()];
        for cell in self.pages.iter_mut().flat_map(Page::cells) {
            *cell = *moved[*cell as usize].get_or_insert_with(|| {
                let history = std::mem::take(&mut old[*cell as usize]);
                self.histories.all.push(History { next: Default::default(), ..history });
                self.histories.all.len() as u32 - 1
            });
        }
        self.limit = self.limit.max(2 * self.histories.all.len());
    }
}

/// Splits bytes into pages, and the part of each.
#[inline]
fn pieces(mut bytes: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    std::iter::from_fn(move || {
        let page = bytes.start / PAGE;
        let start = bytes.start % PAGE;
        let len = bytes.len().min(PAGE - start);
        bytes.start += len;
        (len > 0).then_some((page, start..start + len))
    })
}

impl Histories {
    /// The history that an access turns the history `from` into.
    #[cold]
    fn advance(&mut self, from: u32, access: Access, by: &Actor) -> Result<u32, Fault> {
        let past = &self.all[from as usize];
        let races = |other: &&Use| !access.commutes_with(other.access) && !by.follows(other.stamp);
        if let Some(other) = past.uses.iter().find(races) {
            return Err(unordered(access, by, other));
        }
        let is_own_change = |other: &Use| other.stamp == by.stamp && !other.access.only_reads();
        if access == Access::ReadOnly && past.uses.iter().any(is_own_change) {
            return Err(Fault::silent("stale read: `ld.global.nc` may miss this launch's writes"));
        }
        if !past.written && matches!(access, Access::Read | Access::ReadOnly | Access::Atomic) {
            return Err(Fault::silent("read of memory never written"));
        }
        let written = if access.writes() { access == Access::Write } else { past.written };
        let is_repeated = |other: &Use| other.stamp == by.stamp && other.access == access;
        let next = match self.last_write {
            (tick, history) if tick == by.stamp.tick && access == Access::Write => history,
            _ if !access.writes() && past.uses.iter().any(is_repeated) => from,
            _ => {
                let stays = |other: &&Use| {
                    !access.writes() && (other.access != access || !by.follows(other.stamp))
                };
                let mut uses: Vec<Use> = past.uses.iter().filter(stays).cloned().collect();
                uses.push(Use { access, stamp: by.stamp, name: by.name.clone() });
                self.all.push(History { written, uses, next: Default::default() });
                self.all.len() as u32 - 1
            }
        };
        if access == Access::Write {
            self.last_write = (by.stamp.tick, next);
        }
        for history in [from, next] {
            *self.all[history as usize].next(access, by) = (by.stamp.tick, next);
        }
        Ok(next)
    }
}

fn unordered(access: Access, by: &Actor, other: &Use) -> Fault {
    let reason = match access {
        _ if !by.clock.covers(other.stamp) => "",
        _ if !by.early => ", as a programmatic launch did not wait for it",
        Access::ReadOnly => ", as `ld.global.nc` may be moved above `griddepcontrol.wait`",
        _ => ", as the thread has not passed `griddepcontrol.wait`",
    };
    Fault::silent(format_args!(
        "unordered access: nothing orders this {} against the {} by `{}`{reason}",
        access.noun(),
        other.access.noun(),
        other.name
    ))
}
