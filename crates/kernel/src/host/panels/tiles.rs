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

use super::vectors::{LANES, Vectors};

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
}

impl Patch {
    /// The sums from this row and panel on.
    #[inline(always)]
    pub fn sums_from(&self, row: usize, panel: usize) -> Strips {
        self.sums.skip(row).past::<[u32; LANES]>(panel)
    }
}

/// A way to compute the sums of a [`Patch`].
pub(super) trait Tiles {
    /// Stores the sums of `R` rows and `P` panels, from these on. It must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// They lie in the patch, all of whose strips are valid.
    unsafe fn tile<V: Vectors, const R: usize, const P: usize>(
        &self,
        v: V,
        row: usize,
        panel: usize,
    );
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
            column::<V, R, P>(v, tiles, patch.row_count, panel);
        }
        for panel in whole..patch.panel_count {
            column::<V, R, 1>(v, tiles, patch.row_count, panel);
        }
    }
}

/// Every row passes over the same panels in turn, so those stay in the cache.
///
/// # Safety
///
/// As for [`Tiles::tile`].
unsafe fn column<V: Vectors, const R: usize, const P: usize>(
    v: V,
    tiles: &impl Tiles,
    rows: usize,
    panel: usize,
) {
    let mut row = 0;
    while row < rows {
        // SAFETY: the caller's promise, and no tile has more rows than are left.
        row += unsafe {
            match rows - row {
                left if left >= R => tile::<V, R, P>(v, tiles, row, panel),
                1 => tile::<V, 1, P>(v, tiles, row, panel),
                _ => tile::<V, 2, P>(v, tiles, row, panel),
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
    row: usize,
    panel: usize,
) -> usize {
    v.enable(
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe { tiles.tile::<V, R, P>(v, row, panel) },
    );
    R
}
