//! The loop nests that sum or reduce over a depth: products, stencils and Winograd's convolution.

use std::ops::Range;

use streamloom_graph::{Dim, Reduction};

use super::factor::Factor;
use crate::View;
use crate::layout::collapse;
use crate::streaming::Streaming;
use crate::tiling::Tiling;

/// The sum over `depth` of `a × b`. The space's axes are the batch, then `m`, then `n`; `a` does not
/// move along `n`, nor `b` along `m`.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    pub m: Range<usize>,
    pub n: Range<usize>,
    pub depth: Vec<Dim>,
    pub a: Factor,
    pub b: Factor,
    /// Present once it has been given to tensor cores.
    pub tiling: Option<Tiling>,
    /// Present once its coded weights are to be streamed past a few rows.
    pub streaming: Option<Streaming>,
}

impl Product {
    pub fn new(m: Range<usize>, n: Range<usize>, depth: Vec<Dim>, a: Factor, b: Factor) -> Self {
        Self { m, n, depth, a, b, tiling: None, streaming: None }
    }

    /// The sizes of the whole batch, of `m`, of `n` and of the depth.
    pub fn extents(&self, shape: &[Dim]) -> [Dim; 4] {
        [&shape[..self.m.start], &shape[self.m.clone()], &shape[self.n.clone()], &self.depth]
            .map(Dim::product)
    }
}

/// The product of `a` and `b`, whose depth is `k` and whose result has `shape`.
pub(crate) fn matmul(shape: &[Dim], a: &View, b: &View, k: &Dim) -> Product {
    let m = shape.len() - 2;
    let n = shape.len() - 1;
    let mut of_a = a.layout.strides.clone();
    let mut of_b = b.layout.strides.clone();
    let a_depth = of_a[n].clone();
    let b_depth = of_b[m].clone();
    of_a[n] = Dim::ZERO;
    of_b[m] = Dim::ZERO;
    // Batch axes that share `b` and continue the rows of `a` are just more rows.
    let joins =
        |axis: &usize| of_b[*axis] == 0 && collapse(&shape[*axis..n], &of_a[*axis..n]).len() <= 1;
    let first = (0..m).rev().take_while(joins).last().unwrap_or(m);
    let a = Factor::plain(a, of_a, vec![a_depth]);
    let b = Factor::plain(b, of_b, vec![b_depth]);
    Product::new(first..n, n..n + 1, vec![k.clone()], a, b)
}

/// A reduction over `depth` of `x`, or of `x × weights`. The sliding axes come last in the space and
/// in the depth, and the weights do not move along the former.
#[derive(Clone, Debug)]
pub(crate) struct Stencil {
    pub reduction: Reduction,
    pub depth: Vec<Dim>,
    pub x: Factor,
    pub weights: Option<Factor>,
}

/// A convolution by F(2x2, 3x3), or one end of it. Each 2x2 tile of the result comes from a 4x4 tile
/// of the input, by way of 16 products of `[filters, channels]` and `[channels, tiles]`.
///
/// The transforms subtract inputs from each other, so an infinite or huge one would leave NaN where the
/// plain sum has a value. A result that is not finite is therefore summed again plainly, with the 3x3
/// weights taken back out of the transformed ones.
#[derive(Clone, Debug)]
pub(crate) struct Winograd {
    pub phase: Phase,
    pub x: View,
    pub weights: View,
    /// The shapes of the whole convolution.
    pub input: Vec<Dim>,
    pub output: Vec<Dim>,
    pub pads: [Dim; 2],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Whole,
    /// The space is the transformed input, `[16, channels, tiles]`, with the tiles rounded up.
    Input,
    /// It reads these products, as `[16, filters, tiles]`.
    Output(View),
}

impl Winograd {
    /// The images, and the tiles down and across each.
    pub fn tiles(&self) -> [Dim; 3] {
        [self.output[0].clone(), self.output[2].ceil_div(2), self.output[3].ceil_div(2)]
    }
}
