//! The forms in which products read weights that are not a plain matrix.

use crate::{DType, Dim, Window};

/// How weights are stored as unsigned codes, each of which stands for `(code - zero) * scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Coding {
    /// The bits of a code. The first code of a byte is in its low bits.
    pub bits: u32,
    /// How many neighbours along the depth share a scale and a zero.
    pub block: u32,
    /// Whether each block of the other factor may be rounded to 8-bit integers.
    pub may_round: bool,
}

impl Coding {
    /// The blocks that kernels take are multiples of this, so that each is a whole number of words.
    pub const BLOCK_UNIT: u32 = 16;

    /// Whether kernels read such codes as they are.
    pub fn has_kernels(self) -> bool {
        matches!(self.bits, 4 | 8) && self.block.is_multiple_of(Self::BLOCK_UNIT)
    }

    /// The zero of weights that bring none of their own.
    pub fn middle(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The blocks that cover `depth` weights.
    pub fn blocks(self, depth: &Dim) -> Dim {
        depth.ceil_div(self.block)
    }

    /// The bytes that hold those blocks.
    pub fn bytes(self, depth: &Dim) -> Dim {
        self.blocks(depth) * (u64::from(self.block) * u64::from(self.bits) / 8) as i64
    }
}

/// What an [`Op::Panels`](crate::Op::Panels) multiplies by.
///
/// A line is the weights of one column of the result. A panel interleaves [`LINES`](Self::LINES) of
/// them, so that one vector load serves as many columns:
///
/// ```text
/// step 0 of line 0, of line 1, .. of line 15, step 1 of line 0, ..
/// ```
///
/// A step is one float, or four bytes. Scales and zeros lie likewise, with a block for a step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Panels {
    /// float32 or float16 weights. With windows it is a convolution of `[batch, spatial.., channels]`,
    /// whose lines go tap by tap.
    Floats {
        /// One for each spatial axis.
        windows: Vec<Window>,
        /// Into how many groups the channels and the lines are divided. Each starts a panel.
        groups: u32,
    },
    /// The float32 weights of a convolution whose groups share panels. Each turns 4 or 8 float32 channels into as many.
    Narrow {
        /// One for each spatial axis.
        windows: Vec<Window>,
        /// Into how many groups the channels and the lines are divided.
        groups: u32,
    },
    /// The [transformed](crate::winograd) float32 weights of such a convolution, which is 3x3 with no stride,
    /// dilation or groups. Its lines go plane by plane.
    Winograd {
        /// For the height and the width.
        windows: Vec<Window>,
        /// That of a tile of results: 2 or 4.
        side: u32,
    },
    /// Codes. The further inputs are their scales, and perhaps their zeros.
    Codes(Coding),
    /// int8 weights, for an input of uint8. With windows it is a convolution too, and a further input
    /// may say what its padding reads as.
    Bytes(Vec<Window>),
}

impl Panels {
    /// The lines in a panel.
    pub const LINES: usize = 16;

    /// The elements of `dtype` in a step of weights.
    pub fn step(dtype: DType) -> usize {
        if dtype.is_float() { 1 } else { 4 }
    }

    /// One for each spatial axis.
    pub fn windows(&self) -> &[Window] {
        match self {
            Self::Floats { windows, .. }
            | Self::Narrow { windows, .. }
            | Self::Winograd { windows, .. }
            | Self::Bytes(windows) => windows,
            Self::Codes(_) => &[],
        }
    }

    /// Into how many groups the channels and the lines are divided.
    pub fn groups(&self) -> u32 {
        match self {
            Self::Floats { groups, .. } | Self::Narrow { groups, .. } => *groups,
            _ => 1,
        }
    }

    /// How many panels hold this many lines.
    pub fn count(&self, lines: &Dim) -> Dim {
        let apart = if let Self::Floats { groups, .. } = self { *groups } else { 1 };
        lines.floor_div(apart).ceil_div(Self::LINES) * apart
    }

    /// How many products make one sum, if the input has this many elements along its last axis.
    pub fn depth(&self, channels: &Dim) -> Dim {
        let channels = channels.floor_div(self.groups());
        self.windows().iter().fold(channels, |depth, window| depth * window.size)
    }

    /// The elements in a line of weights, padding included.
    pub fn line_len(&self, depth: &Dim) -> Dim {
        match self {
            Self::Floats { .. } | Self::Narrow { .. } => depth.clone(),
            Self::Winograd { side, .. } => depth.floor_div(9) * (side + 2).pow(2),
            Self::Codes(coding) => coding.bytes(depth),
            Self::Bytes(_) => depth.ceil_div(4) * 4,
        }
    }
}
