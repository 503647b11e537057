//! Positions as exact fractions. In floats, one that lies on or halfway between two elements may fall to
//! either side, and those of a long axis lose their fractions.

use streamloom_graph::{Builder, DType, Dim, Scalar};

use super::change::{Change, Rounding, Transform};
use crate::Result;

/// Below these limits, the remainder that [`Line::rounded`] works with fits in int32.
const MAX_NUMERATOR: i64 = 1 << 51;
const MAX_DENOMINATOR: i64 = 1 << 29;

/// Element `at` of the output lies at `(step * at + start) / (2 * half)` in the input.
pub(super) struct Line {
    step: Dim,
    start: Dim,
    half: Dim,
    /// 1 if the axis shrinks, and else 0.
    shrinks: Dim,
}

impl Line {
    /// There is none if the positions follow from a crop, or from a scale that is no plain fraction.
    pub fn of(g: &mut Builder, transform: Transform, change: &Change) -> Result<Option<Self>> {
        let Change { from, to, is_scaled, ratio: Some([above, below]), .. } = change else {
            return Ok(None);
        };
        let is_long = Dim::ONE.is_less(to);
        let [step, start, half] = match transform {
            Transform::Crop => return Ok(None),
            Transform::HalfPixel => [below * 2, below - above, above.clone()],
            Transform::HalfPixelSymmetric => {
                // The rounding of the size is shared between the two ends.
                [below * 2, below - above + from * above - to * below, above.clone()]
            }
            Transform::Pytorch => [below * 2, is_long.select(below - above, 0), above.clone()],
            // The standard takes the far corner from the size before it is rounded.
            Transform::AlignCorners if *is_scaled => {
                [(from - 1) * below * 2, Dim::ZERO, from * above - below]
            }
            Transform::AlignCorners => [(from - 1) * 2, Dim::ZERO, to - 1],
            Transform::Asymmetric => [below * 2, Dim::ZERO, above.clone()],
            // An axis that keeps its size stays as it is.
            Transform::HalfPixelForNearest => {
                [below * 2, above.is_equal(below).select(0, below), above.clone()]
            }
        };
        let step = g.abbreviate(step);
        let start = g.abbreviate(start);
        let half = g.abbreviate(half.maximum(1));
        let purpose = "an axis is too long to resize";
        g.require_at_most(&(&step * to), &MAX_NUMERATOR.into(), purpose)?;
        g.require_at_most(&step, &i32::MAX.into(), purpose)?;
        g.require_at_most(&(&half * 2), &MAX_DENOMINATOR.into(), purpose)?;
        Ok(Some(Self { step, start, half, shrinks: above.is_less(below) }))
    }

    /// The position of the int32 `at`, rounded.
    ///
    /// The numerator may need 64 bits, which some devices lack. So floats estimate the quotient. What that
    /// leaves over is small, and int32 arithmetic gives it exactly even where the products wrap.
    pub fn rounded<'s>(&self, at: Scalar<'s>, rounding: Rounding) -> Scalar<'s> {
        let denominator = &self.half * 2;
        let bias = match rounding {
            Rounding::HalfDown => &self.half - 1,
            Rounding::HalfUp => self.half.clone(),
            Rounding::Down => Dim::ZERO,
            Rounding::Up => &denominator - 1,
            Rounding::Legacy => self.shrinks.select(&denominator - 1, 0),
        };
        let real = at.cast(DType::F32);
        let estimate = (real * (real.constant(&self.step) / &denominator)).cast(DType::I32);
        let rest = self.remainder(at, estimate) + &bias;
        // Division rounds towards zero, and this must round down.
        let lowered = rest.less(0).select(rest - &(&denominator - 1), rest);
        estimate + lowered / &denominator
    }

    /// How far the position of `at` lies beyond `whole`, as a float of the type `real`.
    pub fn fraction<'s>(&self, at: Scalar<'s>, whole: Scalar<'s>, real: DType) -> Scalar<'s> {
        self.remainder(at, whole).cast(real) / &(&self.half * 2)
    }

    fn remainder<'s>(&self, at: Scalar<'s>, quotient: Scalar<'s>) -> Scalar<'s> {
        at * &self.step + &self.start - quotient * &(&self.half * 2)
    }
}
