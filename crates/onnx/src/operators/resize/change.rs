//! What a resize does to an axis, and the ways of finding positions along it.

use streamloom_graph::{Dim, Value};

/// How a position in the output maps to one in the input.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    /// As `HalfPixel`, but an output of one element takes the first.
    Pytorch,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    Crop,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Down when enlarging and up when shrinking, which is what opsets before 11 do.
    Legacy,
}

/// What happens to one axis.
pub(super) struct Change {
    pub axis: usize,
    pub from: Dim,
    pub to: Dim,
    /// A float32 scalar, which is not always the ratio of the sizes.
    pub scale: Value,
    /// Whether the scale was given, and the size follows from it.
    pub is_scaled: bool,
    /// The scale as a numerator and a denominator, unless it is a float that is no plain fraction.
    pub ratio: Option<[Dim; 2]>,
}
