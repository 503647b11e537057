//! The parts of a product as its inner loops see them, and how register tiles cover it.
//!
//! ```text
//!          panel 0  panel 1  panel 2  panel 3 | panel 4
//! row 0   +--------+--------+--------+--------+--------+
//!  ..     |   one tile: a vector of sums for  |  what  |
//! row 5   |   each row and panel              |   is   |
//!         +-----------------------------------+  left  |
//! ```
//!
//! Each step loads one vector from each panel, and spreads one value of each row over a vector. A sum
//! is made in the same order in a tile of any shape, so a row's result does not depend on its neighbours.

use std::ops::Range;

use super::vectors::{LANES, Vectors};
use crate::host::prefetch;

const CACHE_LINE: usize = 64;

/// Stretches of memory that lie `pitch` bytes apart: rows, or panels.
#[derive(Clone, Copy)]
pub(super) struct Strips {
    pub first: *const u8,
    pub pitch: isize,
}

impl Strips {
    /// The strips of `len` elements that make up `all`.
    pub fn dense<T>(all: *const T, len: usize) -> Self {
        Self { first: all.cast(), pitch: (len * size_of::<T>()) as isize }
    }

    /// The strips from this one on.
    #[inline(always)]
    pub fn skip(self, strips: usize) -> Self {
        Self { first: self.first.wrapping_offset(strips as isize * self.pitch), ..self }
    }

    /// Each strip from its `T` of this index on.
    #[inline(always)]
    pub fn past<T>(self, index: usize) -> Self {
        Self { first: self.first.wrapping_add(index * size_of::<T>()), ..self }
    }

    /// For a tile of `P` strips that is reading entry `index` of `strip`, which takes `bytes`: asks for as
    /// much of the next `P` strips. Those are fetched in the order of their addresses, which memory serves best.
    #[inline(always)]
    pub fn prefetch_next<const P: usize>(self, strip: usize, index: usize, bytes: usize) {
        prefetch(self.skip(P).first.wrapping_add((index * P + strip) * bytes));
    }

    /// The memory of `count` strips, if they follow each other.
    pub fn span(self, count: usize) -> Span {
        Span { first: self.first, len: count * self.pitch.unsigned_abs() }
    }

    /// # Safety
    ///
    /// The strip holds a `T` of this index.
    #[inline(always)]
    pub unsafe fn read<T>(self, strip: usize, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.skip(strip).first.cast::<T>().wrapping_add(index).read_unaligned() }
    }

    /// # Safety
    ///
    /// As for [`read`](Self::read), and that memory is this thread's to write.
    #[inline(always)]
    pub unsafe fn write<T>(self, strip: usize, index: usize, value: T) {
        let first = self.skip(strip).first.cast::<T>().cast_mut();
        // SAFETY: the caller's promise.
        unsafe { first.wrapping_add(index).write_unaligned(value) }
    }
}

/// Memory that is only asked for ahead of its use, and so need not be valid.
#[derive(Clone, Copy)]
pub(super) struct Span {
    first: *const u8,
    len: usize,
}

impl Span {
    /// These parts of it, were it cut into `whole` equal ones.
    pub fn share(self, parts: Range<usize>, whole: usize) -> Self {
        let each = self.len.div_ceil(whole);
        Self { first: self.first.wrapping_add(parts.start * each), len: parts.len() * each }
    }

    /// It, spread over the `steps` of a tile's loop.
    #[inline(always)]
    pub fn over(self, steps: usize) -> Trickle {
        Trickle { first: self.first, pace: self.len.div_ceil(steps).min(CACHE_LINE) }
    }
}

/// Prefetches, at most one for each step of a loop. Many at once would stall it.
#[derive(Clone, Copy)]
pub(super) struct Trickle {
    first: *const u8,
    pace: usize,
}

impl Trickle {
    #[inline(always)]
    pub fn prefetch(self, step: usize) {
        prefetch(self.first.wrapping_add(step * self.pace));
    }
}

/// Some rows of the input times some panels.
#[derive(Clone, Copy)]
pub(super) struct Patch {
    /// Each is `depth` long.
    pub rows: Strips,
    pub row_count: usize,
    pub weights: Strips,
    pub panel_count: usize,
    /// With any padding.
    pub depth: usize,
    /// For each row, a vector of sums for each panel.
    pub sums: Strips,
    /// The weights that are needed next, unless those are simply the following panels.
    pub upcoming: Option<Span>,
}

impl Patch {
    /// The sums from this row and panel on.
    #[inline(always)]
    pub fn sums_from(&self, row: usize, panel: usize) -> Strips {
        self.sums.skip(row).past::<[u32; LANES]>(panel)
    }
}

/// Where a tile starts in its patch.
#[derive(Clone, Copy)]
pub(super) struct Corner {
    pub row: usize,
    pub panel: usize,
    /// Its share of the weights that are needed next.
    pub upcoming: Span,
}

/// A way to compute the sums of a [`Patch`].
pub(super) trait Tiles {
    /// Stores the sums of `R` rows and `P` panels, from `corner` on. It must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// They lie in the patch, all of whose strips are valid.
    unsafe fn tile<V: Vectors, const R: usize, const P: usize>(&self, v: V, corner: Corner);
}

/// Covers `patch` with tiles of `R` rows by `P` panels, and what is left with smaller ones.
///
/// # Safety
///
/// `patch` is that of `tiles`, and all its strips are valid.
pub(super) unsafe fn cover<V: Vectors, const R: usize, const P: usize>(
    v: V,
    tiles: &impl Tiles,
    patch: &Patch,
) {
    let whole = patch.panel_count / P * P;
    // SAFETY: the caller's promise, and the panels lie in the patch.
    unsafe {
        for panel in (0..whole).step_by(P) {
            column::<V, R, P>(v, tiles, patch, panel);
        }
        for panel in whole..patch.panel_count {
            column::<V, R, 1>(v, tiles, patch, panel);
        }
    }
}

/// Every row passes over the same panels in turn, so those stay in the cache. Meanwhile the next
/// weights are fetched, a share for each tile.
///
/// # Safety
///
/// As for [`Tiles::tile`].
unsafe fn column<V: Vectors, const R: usize, const P: usize>(
    v: V,
    tiles: &impl Tiles,
    patch: &Patch,
    panel: usize,
) {
    let rows = patch.row_count;
    let upcoming = match patch.upcoming {
        Some(all) => all.share(panel..panel + P, patch.panel_count),
        None => patch.weights.skip(panel + P).span(P),
    };
    let mut row = 0;
    while row < rows {
        let upcoming = upcoming.share(row..rows.min(row + R), rows);
        let corner = Corner { row, panel, upcoming };
        // SAFETY: the caller's promise, and no tile has more rows than are left.
        row += unsafe {
            match rows - row {
                left if left >= R => tile::<V, R, P>(v, tiles, corner),
                1 => tile::<V, 1, P>(v, tiles, corner),
                _ => tile::<V, 2, P>(v, tiles, corner),
            }
        };
    }
}

/// Computes one tile, and gives its rows.
///
/// # Safety
///
/// As for [`Tiles::tile`].
unsafe fn tile<V: Vectors, const R: usize, const P: usize>(
    v: V,
    tiles: &impl Tiles,
    corner: Corner,
) -> usize {
    v.enable(
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe { tiles.tile::<V, R, P>(v, corner) },
    );
    R
}
