//! Loads a product's factor through its formula: the elements as they lie, the value of a convolution's
//! padding, or the weights that codes stand for.

use streamloom_graph::Dim;

use super::context::Context;
use super::hooks::Point;
use crate::ir::Val;
use crate::problem::Factor;

impl<'b> Context<'b> {
    /// How many steps of `depth` one load of `factor` can give. It is a power of two, up to `most`, which
    /// is one from 4 to 16.
    pub(super) fn steps_at_once(self, factor: &Factor, depth: &[Dim], most: u32) -> u32 {
        if factor.codes.is_some() {
            let mut counts = (0..=most.ilog2()).rev().map(|power| 1 << power);
            return counts.find(|count| self.sizes.multiple_of(&depth[0], *count)).unwrap_or(1);
        }
        let view = &factor.view;
        let is_wide = !factor.is_padded()
            && (self.holds_floats(view) || self.holds_bytes(view))
            && self.is_aligned(view, depth, &factor.depth_strides, &view.layout.strides, 4);
        if is_wide { 4 } else { 1 }
    }

    /// `width` elements of `factor`, from `point` and row-major position `step` of `depth` on. They are zero
    /// unless `exists` holds. Codes give them only along the depth, from a multiple of `width`.
    pub(super) fn load_factor(
        self,
        factor: &Factor,
        point: &Point<'b>,
        depth: &[Dim],
        step: Val<'b>,
        width: u32,
        exists: Option<Val<'b>>,
    ) -> Vec<Val<'b>> {
        match &factor.codes {
            Some(codes) => self.load_weights(factor, codes, point, step, width, exists),
            None => {
                self.load_located(factor, self.locate(factor, point, depth, step), width, exists)
            }
        }
    }

    /// The same, for a factor without codes that is already [located](Self::locate).
    pub(super) fn load_located(
        self,
        factor: &Factor,
        (address, inside): (Val<'b>, Option<Val<'b>>),
        width: u32,
        exists: Option<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let array = self.array(factor.view.operand);
        let loaded = self.b.load(array, address, width, Val::both(exists, inside));
        // Where the point does not exist the padding may show too. Its sum is not stored, or the other
        // factor is zero there, and both are integers.
        match inside.zip(self.padding(factor)) {
            Some((inside, padding)) => {
                loaded.iter().map(|it| inside.select(*it, padding)).collect()
            }
            None => loaded,
        }
    }

    /// What the padding of `factor` reads as, if it has any and that need not be zero.
    pub(super) fn padding(self, factor: &Factor) -> Option<Val<'b>> {
        let view = factor.padding.as_ref().filter(|_| factor.is_padded())?;
        Some(self.b.load(self.array(view.operand), self.b.offset(&view.layout.offset), 1, None)[0])
    }
}
