//! Where the 16-byte pieces of a slice lie in shared memory.
//!
//! Shared memory serves eight pieces at once if they lie in different banks. A copy writes eight pieces
//! of one row, and `ldmatrix` reads one piece of eight rows. So that both are served at once, each row's
//! pieces are permuted by the row's number:
//!
//! ```text
//! row 0    0 1 2 3 4 5 6 7
//! row 1    1 0 3 2 5 4 7 6
//! row 2    2 3 0 1 6 7 4 5     and so on, until row 8 starts again
//! ```

use crate::ir::Val;

/// The bytes in a piece.
pub(super) const PIECE: u32 = 16;
/// The pieces that cover all the banks, and the rows after which the permutation repeats.
const CYCLE: u32 = 8;

/// A slice as rows of pieces.
#[derive(Clone, Copy)]
pub(super) struct Swizzle {
    /// A multiple of [`CYCLE`].
    pub rows: u32,
    /// In each row. It is even, or 1.
    pub pieces: u32,
}

impl Swizzle {
    pub fn bytes(self) -> u32 {
        self.rows * self.pieces * PIECE
    }

    /// The pieces that are permuted among themselves. Where a row is not a whole number of cycles, the
    /// next one starts in other banks anyway, and a smaller group does the rest.
    pub fn group(self) -> u32 {
        CYCLE.min(1 << self.pieces.trailing_zeros())
    }

    /// Where a piece of a row starts, in bytes.
    pub fn place<'b>(self, row: Val<'b>, piece: Val<'b>) -> Val<'b> {
        let key = row % CYCLE / (CYCLE / self.group());
        (row * self.pieces + (piece ^ key)) * PIECE
    }
}
