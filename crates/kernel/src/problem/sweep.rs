//! The ways in which a launch goes through the keys of attention.

use crate::View;

/// The blocks that survey each head. Their findings are one load of four.
pub(crate) const SURVEY_PARTS: u32 = 4;

/// The threads of a block among which keys are split, and the keys that a team has on their way at once.
const THREADS: u32 = 256;
const KEYS_AT_ONCE: u32 = 4;

#[derive(Clone, Debug)]
pub(crate) enum Sweep {
    /// Each block takes every key.
    Whole,
    /// Nothing is computed. It stores, for each head, whether any of its numbers forbid skipping keys.
    Survey,
    /// Blocks skip the keys beyond the lookahead, in the heads where these findings of a survey are all zero.
    Causal(View),
    Split(KeySplit),
}

/// How the keys of each query are shared among blocks and their teams.
#[derive(Clone, Debug)]
pub(crate) struct KeySplit {
    /// The threads in a team.
    pub lanes: u32,
    /// Present if a query has several blocks.
    pub meeting: Option<Meeting>,
}

/// Where the blocks of a query leave their results for the last of them.
#[derive(Clone, Debug)]
pub(crate) struct Meeting {
    pub parts: u32,
    /// The operands that hold a record for each block, and a counter for each query.
    pub records: usize,
    pub counters: usize,
}

impl KeySplit {
    /// One block for each query, whose features or values are at most `widest`.
    pub fn new(widest: u32) -> Self {
        Self { lanes: widest.div_ceil(4).next_power_of_two().clamp(8, 32), meeting: None }
    }

    pub fn teams(&self) -> u32 {
        THREADS / self.lanes
    }

    /// The keys that a block takes at a time.
    pub fn tile(&self) -> u32 {
        self.teams() * KEYS_AT_ONCE
    }

    pub fn parts(&self) -> u32 {
        self.meeting.as_ref().map_or(1, |meeting| meeting.parts)
    }

    /// The floats of a record before its sums, which so start at a sector.
    pub const HEADER_LEN: u32 = 8;

    /// The floats in a block's record, for values of this width.
    pub fn record_len(&self, width: u32) -> u32 {
        Self::HEADER_LEN + width.next_multiple_of(4 * self.lanes)
    }
}
