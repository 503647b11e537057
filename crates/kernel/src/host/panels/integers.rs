//! Products by integer dot products, each of which does four steps of the depth.

use super::decode::Scaling;
use super::rounding::RoundedBlock;
use super::tiles::{Corner, Patch, Tiles, cover};
use crate::host::strips::Strips;
use crate::host::vectors::{Job, Vectors};

/// Rows of uint8 times panels of int8, with exact int32 sums. To run it, its strips must be valid.
pub(super) struct Bytes(pub Patch);

impl Job for Bytes {
    unsafe fn run<V: Vectors>(self, v: V) {
        // SAFETY: the caller's promise.
        unsafe {
            match V::IS_ROOMY {
                true => cover::<V, 6, 4>(v, &self, &self.0),
                false => cover::<V, 4, 1>(v, &self, &self.0),
            }
        }
    }
}

impl Tiles for Bytes {
    #[inline(always)]
    unsafe fn tile<V: Vectors, const R: usize, const P: usize>(&self, v: V, corner: Corner) {
        let Corner { row, panel, upcoming } = corner;
        let Self(patch) = self;
        let upcoming = upcoming.over(patch.depth / 4);
        let rows = patch.rows.skip(row);
        let panels = patch.weights.skip(panel);
        let mut sums = [[v.splat_word(0); P]; R];
        // SAFETY: the caller's promise covers these rows, panels and sums.
        unsafe {
            for word in 0..patch.depth / 4 {
                if R > 2 {
                    upcoming.prefetch(word);
                }
                let mut weights = [v.splat_word(0); P];
                for (panel, weights) in weights.iter_mut().enumerate() {
                    *weights = panels.read(panel, word);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let x = v.splat_word(rows.read(row, word));
                    for (sum, weights) in sums.iter_mut().zip(weights) {
                        *sum = v.dot(*sum, x, weights);
                    }
                }
            }
            let out = patch.sums_from(row, panel);
            for (row, sums) in sums.into_iter().enumerate() {
                out.write(row, 0, sums);
            }
        }
    }
}

/// [Rounded](super::rounding) rows times panels of codes. To run it, all its strips must be valid.
///
/// A block adds `(Σ code × x - zero × Σ x) × scale × step` to a float32 sum, where `step` is what one
/// unit of the row stands for.
pub(super) struct Rounded<'a, const BITS: u32> {
    pub patch: Patch,
    /// For each row, a [`RoundedBlock`] for each block.
    pub blocks: Strips,
    pub scaling: &'a Scaling,
}

impl<const BITS: u32> Job for Rounded<'_, BITS> {
    unsafe fn run<V: Vectors>(self, v: V) {
        // SAFETY: the caller's promise.
        unsafe {
            match (V::IS_ROOMY, self.patch.row_count) {
                (true, ..=2) => cover::<V, 2, 4>(v, &self, &self.patch),
                (true, _) => cover::<V, 6, 2>(v, &self, &self.patch),
                (false, 1) => cover::<V, 1, 2>(v, &self, &self.patch),
                (false, _) => cover::<V, 4, 1>(v, &self, &self.patch),
            }
        }
    }
}

impl<const BITS: u32> Tiles for Rounded<'_, BITS> {
    #[inline(always)]
    unsafe fn tile<V: Vectors, const R: usize, const P: usize>(&self, v: V, corner: Corner) {
        let Corner { row: first_row, panel: first_panel, .. } = corner;
        let block_len = self.scaling.block;
        let blocks = self.blocks.skip(first_row);
        let mut sums = [[v.splat(0.0); P]; R];
        // SAFETY: the caller's promise covers these rows, panels and sums.
        unsafe {
            for block in 0..self.patch.depth / block_len {
                let dots = self.dots::<V, R, P>(v, first_row, first_panel, block);
                for panel in 0..P {
                    if R == 1 {
                        self.scaling.prefetch_next::<P>(first_panel, panel, block);
                    }
                    let [scales, zeros] = self.scaling.read(v, first_panel + panel, block);
                    for (row, (sums, dots)) in sums.iter_mut().zip(&dots).enumerate() {
                        let RoundedBlock { step, minus_sum } = blocks.read(row, block);
                        let centred =
                            v.mul_add(zeros, v.splat(minus_sum), v.to_floats(dots[panel]));
                        sums[panel] = v.mul_add(centred, v.mul(scales, v.splat(step)), sums[panel]);
                    }
                }
            }
            let out = self.patch.sums_from(first_row, first_panel);
            for (row, sums) in sums.into_iter().enumerate() {
                out.write(row, 0, sums);
            }
        }
    }
}

impl<const BITS: u32> Rounded<'_, BITS> {
    /// `Σ code × x` over one block of a tile.
    ///
    /// # Safety
    ///
    /// As for [`Tiles::tile`], and the block exists.
    #[inline(always)]
    unsafe fn dots<V: Vectors, const R: usize, const P: usize>(
        &self,
        v: V,
        row: usize,
        panel: usize,
        block: usize,
    ) -> [[V::Words; P]; R] {
        let rows = self.patch.rows.skip(row);
        let panels = self.patch.weights.skip(panel);
        let words = self.scaling.block / (32 / BITS) as usize;
        let per_byte = (8 / BITS) as usize;
        let mut dots = [[v.splat_word(0); P]; R];
        for word in block * words..(block + 1) * words {
            for place in 0..per_byte {
                let mut codes = [v.splat_word(0); P];
                for (panel, codes) in codes.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    let packed = unsafe { panels.read(panel, word) };
                    if R == 1 && place == 0 {
                        panels.prefetch_next::<P>(panel, word, size_of::<V::Words>());
                    }
                    *codes = v.field(packed, place as u32 * BITS, 0x0101_0101 * ((1 << BITS) - 1));
                }
                for (row, dots) in dots.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    let x = v.splat_word(unsafe { rows.read(row, word * per_byte + place) });
                    for (dot, codes) in dots.iter_mut().zip(codes) {
                        *dot = if BITS < 8 {
                            v.dot_small(*dot, codes, x)
                        } else {
                            v.dot(*dot, codes, x)
                        };
                    }
                }
            }
        }
        dots
    }
}
