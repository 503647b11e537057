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

use crate::host::outlet::Outlet;
use crate::host::strips::{Span, Strips};
use crate::host::vectors::{LANES, Vectors};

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
    /// Where finished sums of floats go instead.
    pub outlet: Option<Outlet>,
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
        match patch.panel_count - whole {
            3 if const { R > 2 && P > 3 } => column::<V, R, 3>(v, tiles, patch, whole),
            2 if const { R > 2 && P > 2 } => column::<V, R, 2>(v, tiles, patch, whole),
            _ => (whole..patch.panel_count).for_each(|at| column::<V, R, 1>(v, tiles, patch, at)),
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
                // The last rows are shared out so that no tile is too low to keep the multipliers busy.
                4 | 7 | 8 if const { R > 4 } => tile::<V, 4, P>(v, tiles, corner),
                3 | 5 if const { R > 4 } => tile::<V, 3, P>(v, tiles, corner),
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
