//! A program: commands on streams, as plain data.

use std::sync::Arc;

use crate::{Error, Gemm, Kernel, MemoryKind, Result};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in the table that this names an entry of.
            pub const fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}

id! {
    /// A stream of a [`Program`].
    StreamId
}
id! {
    /// An event of a [`Program`].
    EventId
}
id! {
    /// A slot of a [`Program`].
    SlotId
}
id! {
    /// A kernel of a [`Program`].
    KernelId
}

/// Commands on streams, ordered across streams by events.
///
/// A program forks from stream 0 and joins back into it: every other stream that has commands
/// begins with a wait, and the end of stream 0 is ordered after all their work. Each event is
/// recorded once. So a program is over when stream 0 is idle, and can be captured as one graph.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Program {
    /// The kernels that launches name.
    pub kernels: Vec<Arc<Kernel>>,
    /// The memory that each run must supply.
    pub slots: Vec<Slot>,
    /// The number of events.
    pub events: u32,
    /// Each stream's commands, in order.
    pub streams: Vec<Vec<Command>>,
}

/// Memory that a program addresses and a run supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// Where it lives.
    pub kind: MemoryKind,
    /// Its least size.
    pub bytes: u64,
    /// Whether it holds data before the program starts, as weights and inputs do.
    pub initialized: bool,
}

/// Consecutive bytes of a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ByteRange {
    /// The slot.
    pub slot: SlotId,
    /// The first byte.
    pub offset: u64,
    /// The number of bytes.
    pub len: u64,
}

/// Runs of bytes at equal distances, such as one part of a concatenation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Region {
    /// The first run.
    pub first: ByteRange,
    /// The number of runs.
    pub count: u64,
    /// The distance from the start of one run to the start of the next.
    pub stride: u64,
}

impl From<ByteRange> for Region {
    fn from(first: ByteRange) -> Self {
        Self { first, count: 1, stride: first.len }
    }
}

/// How a command touches a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AccessKind {
    /// It reads. An update in place is a read and a write.
    Read,
    /// It writes, and needs nothing that was there.
    Write,
    /// It updates atomically, so it need not be ordered against other atomic updates.
    Atomic,
}

/// Bytes that a command touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// How.
    pub kind: AccessKind,
    /// Which.
    pub region: Region,
}

/// One entry in the list of a stream.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Command {
    /// Runs a kernel or a library call.
    Launch(Launch),
    /// Copies bytes.
    Copy {
        /// The source.
        from: ByteRange,
        /// The destination, of the same length.
        to: ByteRange,
    },
    /// Sets bytes of device memory to zero.
    FillZero(ByteRange),
    /// Records an event.
    Record(EventId),
    /// Waits for an event.
    Wait(EventId),
}

/// A kernel or library call with its arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    /// What messages, pictures and traces call it.
    pub label: Arc<str>,
    /// What runs.
    pub work: Work,
    /// The buffer arguments. None is empty.
    pub buffers: Vec<ByteRange>,
    /// Every byte that it may touch. Each region lies inside one of the buffers.
    pub accesses: Vec<Access>,
}

/// What a [`Launch`] runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Work {
    /// A kernel.
    Kernel {
        /// Which.
        kernel: KernelId,
        /// The blocks along each axis. None is zero.
        grid: [u32; 3],
        /// The scalar arguments.
        scalars: Vec<u32>,
    },
    /// A library product.
    Gemm(Gemm),
}

/// The place of a command in a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    /// The stream.
    pub stream: StreamId,
    /// The index among that stream's commands.
    pub index: usize,
}

impl Command {
    /// The bytes that this command may touch.
    pub fn accesses(&self) -> impl Iterator<Item = Access> + '_ {
        let read = |range: ByteRange| Access { kind: AccessKind::Read, region: range.into() };
        let write_words = |range: ByteRange| {
            let len = range.len.checked_next_multiple_of(4).unwrap_or(u64::MAX);
            Access { kind: AccessKind::Write, region: ByteRange { len, ..range }.into() }
        };
        let (declared, implied): (&[Access], _) = match self {
            Self::Launch(launch) => (&launch.accesses, [None, None]),
            Self::Copy { from, to } => (&[], [Some(read(*from)), Some(write_words(*to))]),
            Self::FillZero(range) => (&[], [Some(write_words(*range)), None]),
            Self::Record(_) | Self::Wait(_) => (&[], [None, None]),
        };
        declared.iter().copied().chain(implied.into_iter().flatten())
    }
}

impl Program {
    /// The command at `position`.
    ///
    /// # Panics
    ///
    /// If there is none.
    pub fn command(&self, position: Position) -> &Command {
        &self.streams[position.stream.index()][position.index]
    }

    /// Every command, in an order in which one host thread may issue them: each wait follows its
    /// record. The streams take turns, so that all of them get work early.
    pub fn issue_order(&self) -> Result<Vec<Position>> {
        let total = self.streams.iter().map(Vec::len).sum();
        let mut order = Vec::with_capacity(total);
        let mut recorded = vec![false; self.events as usize];
        let mut next = vec![0; self.streams.len()];
        while order.len() < total {
            let before = order.len();
            for (stream, (commands, index)) in (0..).zip(self.streams.iter().zip(&mut next)) {
                match commands.get(*index) {
                    None => continue,
                    Some(Command::Wait(event)) if recorded.get(event.index()) != Some(&true) => {
                        continue;
                    }
                    Some(Command::Record(event)) => match recorded.get_mut(event.index()) {
                        Some(flag) => *flag = true,
                        None => return Err(Error::Invalid(format!("no event {}", event.0))),
                    },
                    Some(_) => {}
                }
                order.push(Position { stream: StreamId(stream), index: *index });
                *index += 1;
            }
            if order.len() == before {
                return Err(Error::Invalid("a wait names an event that is never recorded".into()));
            }
        }
        Ok(order)
    }
}
