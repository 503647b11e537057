//! The inner loops: a vector of channels for each of a few neighbouring pixels, over all the taps.

use std::array::from_fn;
use std::hint::black_box;

use streamloom_graph::BinaryOp;

use super::{Kernel, Tap, Weights};
use crate::host::outlet::Outlet;
use crate::host::strips::Strips;
use crate::host::vectors::{Job, LANES, Vectors};

/// The pixels that share each load of a weight.
const NEIGHBOURS: usize = 4;

/// Neighbouring pixels that have the same taps. To run it, every channel of each tap must be there to read.
pub(super) struct Run<'a> {
    pub kernel: &'a Kernel,
    pub corners: Strips,
    pub count: usize,
    pub taps: &'a [Tap],
    /// A strip for each vector of channels.
    pub weights: Strips,
    pub outlet: Outlet,
}

/// One tap of a vector of channels, in some neighbouring pixels.
#[derive(Clone, Copy)]
struct Reading {
    /// A strip for each pixel, from the vector's first channel on.
    pixels: Strips,
    lanes: usize,
    weights: *const f32,
}

/// How a tap adds to the totals of `R` pixels.
trait Step {
    /// It must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// The pixels have those channels, and any weights are there for all lanes.
    unsafe fn join<V: Vectors, const R: usize>(
        &self,
        v: V,
        totals: &mut [[V::Floats; 1]; R],
        tap: Reading,
    );
}

/// Each channel joins only itself: by a weight, or by the operator of a pool.
struct Lanewise<const JOIN: u8>;

const WEIGHTED: u8 = 0;
const SUM: u8 = 1;
const PRODUCT: u8 = 2;
const MIN: u8 = 3;
const MAX: u8 = 4;

impl<const JOIN: u8> Step for Lanewise<JOIN> {
    #[inline(always)]
    unsafe fn join<V: Vectors, const R: usize>(
        &self,
        v: V,
        totals: &mut [[V::Floats; 1]; R],
        tap: Reading,
    ) {
        for (pixel, [total]) in totals.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            unsafe {
                let x = v.load(tap.pixels.skip(pixel).first.cast(), tap.lanes);
                *total = match JOIN {
                    WEIGHTED => v.mul_add(x, v.load(tap.weights, LANES), *total),
                    SUM => v.add(*total, x),
                    PRODUCT => v.mul(*total, x),
                    MIN => v.min(*total, x),
                    _ => v.max(*total, x),
                };
            }
        }
    }
}

/// Each channel joins all those of its group. A step spreads one channel of each group over that group's lanes:
///
/// ```text
/// channels   a b c d | e f g h | ..
/// step 1     b b b b | f f f f | ..
/// ```
struct Groups<const WIDTH: usize> {
    channel_stride: isize,
}

impl<const WIDTH: usize> Step for Groups<WIDTH> {
    #[inline(always)]
    unsafe fn join<V: Vectors, const R: usize>(
        &self,
        v: V,
        totals: &mut [[V::Floats; 1]; R],
        tap: Reading,
    ) {
        // Lanes past the last group repeat it, and are dropped.
        let starts: [usize; LANES / 4] = from_fn(|group| (group * WIDTH).min(tap.lanes - WIDTH));
        // Were the loop unrolled, its addresses and sums would not fit in the registers.
        for step in 0..black_box(WIDTH) {
            // SAFETY: the caller's promise, and no lane reads past the last group.
            unsafe {
                let weights = v.load(tap.weights.add(step * LANES), LANES);
                for (pixel, [total]) in totals.iter_mut().enumerate() {
                    let first = tap.pixels.skip(pixel).first.cast::<f32>();
                    let mut spread = [0.0; LANES];
                    for (lanes, start) in spread.as_chunks_mut::<WIDTH>().0.iter_mut().zip(starts) {
                        *lanes =
                            [*first.offset((start + step) as isize * self.channel_stride); WIDTH];
                    }
                    *total = v.mul_add(v.load(spread.as_ptr(), LANES), weights, *total);
                }
            }
        }
    }
}

impl Job for Run<'_> {
    unsafe fn run<V: Vectors>(self, v: V) {
        let channel_stride = self.kernel.channel_stride;
        // SAFETY: the caller's promise, and the step is the one for those weights.
        unsafe {
            match (&self.kernel.weights, self.kernel.reduction.operator()) {
                (Weights::Depthwise { .. }, _) => self.fold(v, Lanewise::<WEIGHTED>),
                (Weights::Groups { width: 4, .. }, _) => {
                    self.fold(v, Groups::<4> { channel_stride })
                }
                (Weights::Groups { .. }, _) => self.fold(v, Groups::<8> { channel_stride }),
                (Weights::None, BinaryOp::Add) => self.fold(v, Lanewise::<SUM>),
                (Weights::None, BinaryOp::Mul) => self.fold(v, Lanewise::<PRODUCT>),
                (Weights::None, BinaryOp::Min) => self.fold(v, Lanewise::<MIN>),
                (Weights::None, _) => self.fold(v, Lanewise::<MAX>),
            }
        }
    }
}

impl Run<'_> {
    /// # Safety
    ///
    /// As for running it, and `step` suits the weights.
    unsafe fn fold<V: Vectors>(&self, v: V, step: impl Step) {
        let together = self.count / NEIGHBOURS * NEIGHBOURS;
        v.enable(
            #[inline(always)]
            // SAFETY: the caller's promise, and the pixels lie in the run.
            || unsafe {
                for pixel in (0..together).step_by(NEIGHBOURS) {
                    self.pixels::<V, NEIGHBOURS>(v, pixel, &step);
                }
                match self.count - together {
                    3 => self.pixels::<V, 3>(v, together, &step),
                    2 => self.pixels::<V, 2>(v, together, &step),
                    1 => self.pixels::<V, 1>(v, together, &step),
                    _ => {}
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`fold`](Self::fold), and it has `R` pixels from `first` on.
    #[inline(always)]
    unsafe fn pixels<V: Vectors, const R: usize>(&self, v: V, first: usize, step: &impl Step) {
        let Kernel { channels, channel_stride, identity, .. } = *self.kernel;
        let corners = self.corners.skip(first);
        for channel in (0..channels).step_by(LANES) {
            let lanes = LANES.min(channels - channel);
            let corner =
                corners.first.cast::<f32>().wrapping_offset(channel as isize * channel_stride);
            let weights = self.weights.skip(channel / LANES).first.cast::<f32>();
            let mut totals = [[v.splat(identity)]; R];
            for tap in self.taps {
                let pixels =
                    Strips { first: corner.wrapping_offset(tap.in_input).cast(), ..corners };
                let weights = weights.wrapping_add(tap.in_weights);
                // SAFETY: the caller's promise.
                unsafe { step.join(v, &mut totals, Reading { pixels, lanes, weights }) };
            }
            // SAFETY: the caller's promise.
            unsafe { self.outlet.at(first, channel).put(v, totals) };
        }
    }
}
