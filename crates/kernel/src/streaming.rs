//! How a block's threads share coded weights that are multiplied by a few rows.

/// The threads in a block.
pub(crate) const THREADS: u32 = 256;
/// The bytes of codes in one load.
pub(crate) const CHUNK: u32 = 16;
/// The most sums that a thread holds, and the most that it passes through shared memory at once.
const MOST_SUMS: u32 = 32;
pub(crate) const SUMS_AT_ONCE: u32 = 16;
/// Every block reads the rows again. With this many lines, a row of float32 is a twentieth of what it reads.
const AMPLE_LINES: u32 = 128;

/// The blocks that a multiprocessor needs, so that one computes while another waits for memory.
pub(crate) const BLOCKS_PER_UNIT: u32 = 2;

/// The shape of a block's work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Streaming {
    /// No fewer than there are rows.
    pub rows: u32,
    /// The threads in a team. Each has one chunk of a line in every slice of the depth.
    pub seats: u32,
    pub lines_per_team: u32,
    /// A block's lines are a multiple of this, even if that leaves a few of its places empty.
    pub unit: u32,
    /// If the depth is cut into parts and the last is shorter than the others, its depth.
    pub short_part: Option<u32>,
}

impl Streaming {
    /// The tallest shape for so many rows, and lines of so many chunks.
    pub fn tallest(rows: u32, chunks: u32) -> Self {
        // More rows take more registers for each line, so they need more teams to reach as many lines.
        let usual = if rows <= 2 { 16 } else { 8 };
        // Short lines are one slice, so that no seat is idle and a block's loads leave no gaps.
        let seats = if chunks < 2 * usual { chunks } else { usual };
        let ample = AMPLE_LINES.div_ceil(THREADS / seats);
        let lines_per_team = ample.min(MOST_SUMS / rows).min(SUMS_AT_ONCE);
        Self { rows, seats, lines_per_team, unit: 1, short_part: None }
    }

    pub fn teams(self) -> u32 {
        THREADS / self.seats
    }

    /// The lines that a block has room for.
    pub fn places(self) -> u32 {
        self.teams() * self.lines_per_team
    }

    /// The lines of a block.
    pub fn lines(self) -> u32 {
        self.places() / self.unit * self.unit
    }
}
