//! Rows of float32 times weights that are read as float32.
//!
//! A few rows decode the weights in registers, as they stream past. More rows share the cost: a slice
//! of the weights is decoded into the cache, and every row passes over that.

use std::ops::Range;

use super::decode::{Decode, Floats};
use super::tiles::{Corner, Patch, Tiles, cover};
use crate::host::strips::Strips;
use crate::host::vectors::{Job, LANES, Vectors};

/// The most rows that decode the weights for themselves.
const FEW_ROWS: usize = 2;
/// A decoded slice, which stays in the second-level cache.
const SLICE_DEPTH: usize = 512;
const SLICE_PANELS: usize = 4;
pub(super) const SLICE_LEN: usize = SLICE_DEPTH * SLICE_PANELS * LANES;

/// Part of the depth of a patch. Past the start of the depth, it adds to the sums that are there.
struct Stretch<D> {
    patch: Patch,
    weights: D,
    is_first: bool,
}

impl<D: Decode> Tiles for Stretch<D> {
    #[inline(always)]
    unsafe fn tile<V: Vectors, const R: usize, const P: usize>(&self, v: V, corner: Corner) {
        let Corner { row, panel, upcoming } = corner;
        let upcoming = upcoming.over(self.patch.depth);
        let rows = self.patch.rows.skip(row);
        let out = self.patch.sums_from(row, panel);
        let mut sums = [[v.splat(0.0); P]; R];
        // SAFETY: the caller's promise covers these rows, panels and sums.
        unsafe {
            for (row, sums) in sums.iter_mut().enumerate().filter(|_| !self.is_first) {
                *sums = out.read(row, 0);
            }
            self.weights.each_step::<V, P>(
                v,
                panel,
                0..self.patch.depth,
                #[inline(always)]
                |step, weights| {
                    if R > FEW_ROWS {
                        upcoming.prefetch(step);
                    }
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let x = v.splat(rows.read(row, step));
                        for (sum, weights) in sums.iter_mut().zip(weights) {
                            *sum = v.mul_add(x, weights, *sum);
                        }
                    }
                },
            );
            if let Some(outlet) = &self.patch.outlet {
                return outlet.at(row, panel * LANES).put(v, sums);
            }
            for (row, sums) in sums.into_iter().enumerate() {
                out.write(row, 0, sums);
            }
        }
    }
}

/// A patch whose weights are float32. To run it, its strips must be valid.
pub(super) struct Plain(pub Patch);

impl Job for Plain {
    unsafe fn run<V: Vectors>(self, v: V) {
        // SAFETY: the caller's promise.
        unsafe { multiply(v, self.0, true) }
    }
}

/// # Safety
///
/// The strips of `patch` are valid, and its weights are float32.
unsafe fn multiply<V: Vectors>(v: V, patch: Patch, is_first: bool) {
    let stretch = Stretch { patch, weights: Floats::<false>(patch.weights), is_first };
    // SAFETY: the caller's promise.
    unsafe {
        match (V::IS_ROOMY, patch.row_count) {
            (true, _) => cover::<V, 6, 4>(v, &stretch, &patch),
            // One row needs several panels, or each step would wait for the last.
            (false, 1) => cover::<V, 1, 4>(v, &stretch, &patch),
            (false, _) => cover::<V, 6, 1>(v, &stretch, &patch),
        }
    }
}

/// A patch whose weights must be decoded. To run it, its strips and those of `weights` must be valid.
pub(super) struct Decoded<'a, D> {
    pub patch: Patch,
    pub weights: D,
    pub slice: &'a mut [f32; SLICE_LEN],
}

impl<D: Decode> Job for Decoded<'_, D> {
    unsafe fn run<V: Vectors>(mut self, v: V) {
        let patch = self.patch;
        if patch.row_count <= FEW_ROWS {
            let stretch = Stretch { patch, weights: self.weights, is_first: true };
            // SAFETY: the caller's promise.
            return unsafe {
                match V::IS_ROOMY {
                    true => cover::<V, FEW_ROWS, 4>(v, &stretch, &patch),
                    false => cover::<V, FEW_ROWS, 2>(v, &stretch, &patch),
                }
            };
        }
        let slices = patch.depth.div_ceil(SLICE_DEPTH);
        for panel in (0..patch.panel_count).step_by(SLICE_PANELS) {
            let panels = panel..patch.panel_count.min(panel + SLICE_PANELS);
            for step in (0..patch.depth).step_by(SLICE_DEPTH) {
                let steps = step..patch.depth.min(step + SLICE_DEPTH);
                let following = patch.weights.skip(panels.end).span(SLICE_PANELS);
                let upcoming = following.share(step / SLICE_DEPTH..step / SLICE_DEPTH + 1, slices);
                let outlet = patch.outlet.filter(|_| steps.end == patch.depth);
                // SAFETY: the caller's promise, and the slice is a part of the patch.
                unsafe {
                    let part = Patch {
                        rows: patch.rows.past::<f32>(step),
                        row_count: patch.row_count,
                        weights: self.decode(v, panels.clone(), steps.clone()),
                        panel_count: panels.len(),
                        depth: steps.len(),
                        sums: patch.sums_from(0, panel),
                        outlet: outlet.map(|outlet| outlet.at(0, panel * LANES)),
                        upcoming: Some(upcoming),
                    };
                    multiply(v, part, step == 0);
                }
            }
        }
    }
}

impl<D: Decode> Decoded<'_, D> {
    /// Fills the slice, and gives its panels.
    ///
    /// # Safety
    ///
    /// The weights have these panels and steps, and the slice has room for them.
    unsafe fn decode<V: Vectors>(
        &mut self,
        v: V,
        panels: Range<usize>,
        steps: Range<usize>,
    ) -> Strips {
        let slice = Strips::dense(self.slice.as_mut_ptr(), steps.len() * LANES);
        let weights = self.weights;
        for (place, panel) in panels.enumerate() {
            v.enable(
                #[inline(always)]
                // SAFETY: the caller's promise.
                || unsafe {
                    weights.each_step::<V, 1>(
                        v,
                        panel,
                        steps.clone(),
                        #[inline(always)]
                        |step, [weights]| slice.write(place, step - steps.start, weights),
                    )
                },
            );
        }
        slice
    }
}
