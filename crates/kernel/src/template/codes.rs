//! Turns codes into weights, in registers.
//!
//! ```text
//! A word of 4-bit codes    bit 31                         bit 0
//!                          |  7 |  6 |  5 |  4 |  3 |  2 |  1 |  0 |    the steps of the depth
//! ```

use streamloom_device_api::Dialect;
use streamloom_graph::Dim;

use super::context::Context;
use super::hooks::Point;
use crate::ir::{Type, Val};
use crate::problem::{Codes, Factor};

/// The bits of a float32's fraction.
const FRACTION_BITS: u32 = 23;

/// What the codes of one block share, as floats.
#[derive(Clone, Copy)]
pub(super) struct BlockScale<'b> {
    pub scale: Val<'b>,
    pub zero: Val<'b>,
}

impl<'b> Context<'b> {
    /// Those of the block that has `step` of the line at `point`. The scale is zero unless `exists` holds.
    pub(super) fn load_block_scale(
        self,
        codes: &Codes,
        point: &Point<'b>,
        step: Val<'b>,
        exists: Option<Val<'b>>,
    ) -> BlockScale<'b> {
        let block = step / codes.coding.block;
        let load = |factor: &Factor| {
            let address =
                self.address(&factor.view.layout, point) + block * &factor.depth_strides[0];
            self.b.load(self.array(factor.view.operand), address, 1, exists)[0].cast(Type::F32)
        };
        let middle = self.b.float(codes.coding.middle() as f32);
        BlockScale { scale: load(&codes.scales), zero: codes.zeros.as_ref().map_or(middle, load) }
    }

    /// Code `index` of `word`, less `zero`.
    pub(super) fn centred(
        self,
        codes: &Codes,
        word: Val<'b>,
        index: u32,
        zero: Val<'b>,
    ) -> Val<'b> {
        let bits = codes.coding.bits;
        let first = index * bits;
        if self.device.dialect != Dialect::Cuda {
            return word.bit_field(first, bits).cast(Type::I32).cast(Type::F32) - zero;
        }
        // A conversion runs at an eighth of the rate of a sum. Instead the code stays where it is, as the
        // fraction of a float whose exponent makes the code's lowest bit count 1. That float is `base + code`.
        let low = first % 16;
        let base = (1_u32 << (FRACTION_BITS - low)) as f32;
        let raised = (word >> (first - low)).masked_float(((1 << bits) - 1) << low, base.to_bits());
        let base = self.b.float(base);
        match &codes.zeros {
            // The base would round away a zero's fraction.
            Some(zeros) if self.holds_floats(&zeros.view) => raised - base - zero,
            _ => raised - (base + zero),
        }
    }

    /// See [`load_factor`](Self::load_factor).
    pub(super) fn load_weights(
        self,
        factor: &Factor,
        codes: &Codes,
        point: &Point<'b>,
        step: Val<'b>,
        width: u32,
        exists: Option<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let per_word = 32 / codes.coding.bits;
        let BlockScale { scale, zero } = self.load_block_scale(codes, point, step, exists);
        let line = self.address(&factor.view.layout, point);
        let weight = |index: u32| {
            let mut word =
                self.word_of_line(factor, line, step / per_word + index / per_word, exists);
            if width < per_word {
                word = word >> (step % per_word * codes.coding.bits);
            }
            self.centred(codes, word, index % per_word, zero) * scale
        };
        (0..width).map(weight).collect()
    }

    /// Word `index` of the line of codes that starts at `line`. A line is whole words long.
    fn word_of_line(
        self,
        factor: &Factor,
        line: Val<'b>,
        index: Val<'b>,
        exists: Option<Val<'b>>,
    ) -> Val<'b> {
        let view = &factor.view;
        let array = self.array(view.operand);
        let strides = &factor.depth_strides;
        if self.is_aligned(view, &[Dim::from(4)], strides, &view.layout.strides, 4) {
            return self.b.load_words(array, line + index * 4, 1, exists)[0];
        }
        let byte =
            |at: u32| self.b.load(array, line + (index * 4 + at) * &strides[0], 1, exists)[0];
        Val::join_bytes(&[0, 1, 2, 3].map(byte))
    }
}
