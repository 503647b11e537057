//! Reads weights of any stored form as vectors of float32, in registers.

use std::ops::Range;

use streamloom_graph::{Coding, DType};

use crate::host::strips::Strips;
use crate::host::vectors::{LANES, Vectors};

/// Panels of weights.
pub(super) trait Decode: Copy {
    /// Calls `visit` with each of the `steps` of the depth, in order, and the weights that `P` panels
    /// from `panel` on have there. Both must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// The panels exist and have those steps, whose ends are multiples of 8 if the weights are codes.
    unsafe fn each_step<V: Vectors, const P: usize>(
        self,
        v: V,
        panel: usize,
        steps: Range<usize>,
        visit: impl FnMut(usize, [V::Floats; P]),
    );
}

/// Panels of float16, or else of float32.
#[derive(Clone, Copy)]
pub(super) struct Floats<const ARE_HALVES: bool>(pub Strips);

impl<const ARE_HALVES: bool> Decode for Floats<ARE_HALVES> {
    #[inline(always)]
    unsafe fn each_step<V: Vectors, const P: usize>(
        self,
        v: V,
        panel: usize,
        steps: Range<usize>,
        mut visit: impl FnMut(usize, [V::Floats; P]),
    ) {
        let panels = self.0.skip(panel);
        for step in steps {
            let mut weights = [v.splat(0.0); P];
            for (panel, weights) in weights.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *weights = unsafe {
                    match ARE_HALVES {
                        true => v.widen_halves(panels.read(panel, step)),
                        false => panels.read(panel, step),
                    }
                };
            }
            visit(step, weights);
        }
    }
}

/// Panels with a number for each block of each line: float32, float16 or uint8.
#[derive(Clone, Copy)]
pub(super) struct PerBlock {
    pub panels: Strips,
    pub dtype: DType,
}

impl PerBlock {
    /// # Safety
    ///
    /// The panel and the block exist.
    #[inline(always)]
    unsafe fn read<V: Vectors>(self, v: V, panel: usize, block: usize) -> V::Floats {
        // SAFETY: the caller's promise.
        unsafe {
            match self.dtype {
                DType::F32 => self.panels.read(panel, block),
                DType::F16 => v.widen_halves(self.panels.read::<[u16; LANES]>(panel, block)),
                _ => v.to_floats(v.widen_bytes(self.panels.read(panel, block))),
            }
        }
    }
}

/// What codes stand for.
#[derive(Clone, Copy)]
pub(super) struct Scaling {
    pub block: usize,
    scales: PerBlock,
    zeros: Option<PerBlock>,
    middle: f32,
}

impl Scaling {
    pub fn new(coding: Coding, scales: PerBlock, zeros: Option<PerBlock>) -> Self {
        Self { block: coding.block as usize, scales, zeros, middle: coding.middle() as f32 }
    }

    /// As [`Strips::prefetch_next`], for the scales of a tile that starts at `first_panel`.
    #[inline(always)]
    pub fn prefetch_next<const P: usize>(&self, first_panel: usize, panel: usize, block: usize) {
        let PerBlock { panels, dtype } = self.scales;
        panels.skip(first_panel).prefetch_next::<P>(panel, block, LANES * dtype.size());
    }

    /// The scales and the zeros of one block of a panel.
    ///
    /// # Safety
    ///
    /// The panel and the block exist.
    #[inline(always)]
    pub unsafe fn read<V: Vectors>(&self, v: V, panel: usize, block: usize) -> [V::Floats; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            let zeros = match self.zeros {
                Some(zeros) => zeros.read(v, panel, block),
                None => v.splat(self.middle),
            };
            [self.scales.read(v, panel, block), zeros]
        }
    }
}

/// Panels of codes. A word holds those of `32 / BITS` steps of one line.
#[derive(Clone, Copy)]
pub(super) struct Codes<'a, const BITS: u32> {
    pub words: Strips,
    pub scaling: &'a Scaling,
}

impl<const BITS: u32> Decode for Codes<'_, BITS> {
    #[inline(always)]
    unsafe fn each_step<V: Vectors, const P: usize>(
        self,
        v: V,
        first_panel: usize,
        steps: Range<usize>,
        mut visit: impl FnMut(usize, [V::Floats; P]),
    ) {
        let per_word = (32 / BITS) as usize;
        let block_len = self.scaling.block;
        let panels = self.words.skip(first_panel);
        for block in steps.start / block_len..steps.end.div_ceil(block_len) {
            let mut scaling = [[v.splat(0.0); 2]; P];
            for (panel, scaling) in scaling.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                *scaling = unsafe { self.scaling.read(v, first_panel + panel, block) };
            }
            let start = steps.start.max(block * block_len);
            let end = steps.end.min((block + 1) * block_len);
            for word in start / per_word..end / per_word {
                for place in 0..per_word {
                    let mut weights = [v.splat(0.0); P];
                    for (panel, weights) in weights.iter_mut().enumerate() {
                        // SAFETY: the caller's promise.
                        let words = unsafe { panels.read(panel, word) };
                        let codes = v.field(words, place as u32 * BITS, (1 << BITS) - 1);
                        let [scales, zeros] = scaling[panel];
                        *weights = v.mul(v.sub(v.to_floats(codes), zeros), scales);
                    }
                    visit(word * per_word + place, weights);
                }
            }
        }
    }
}
