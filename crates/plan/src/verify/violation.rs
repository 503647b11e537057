//! What the verifier reports.

use std::fmt;

use streamloom_device_api::{ByteRange, Position, StreamId};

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

pub(super) struct Bytes<'a>(pub &'a ByteRange);

impl fmt::Display for Bytes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ByteRange { slot, offset, len } = self.0;
        write!(f, "bytes {offset}..{} of slot {}", offset.saturating_add(*len), slot.0)
    }
}
