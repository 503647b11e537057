//! Pooling and depthwise convolution on the CPU, where the channels lie side by side.
//!
//! A vector holds neighbouring channels of one pixel, so the input is read where it lies, and a tap in
//! the padding is simply left out.

use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Dim, IndexMap, Reduction};

use super::elements::Cursor;
use super::epilogue::Epilogue;
use super::{SCRATCH, Scratch, Shape, Sliding, Source, distance, lanes, share, vectorized};
use crate::Result;
use crate::problem::{Kind, Problem, Stencil};

/// Fewer channels leave most of a vector empty.
const FEWEST_CHANNELS: usize = 8;
/// The weights of every tap and channel are kept in the cache, and so are the results of a stretch.
const MOST_WEIGHTS: usize = 1 << 20;
const STRETCH: usize = 8 << 10;

struct Kernel {
    epilogue: Epilogue,
    reduction: Reduction,
    identity: f32,
    x: Source,
    weights: Option<Source>,
    /// The axis of the space that holds the channels, and their number.
    axis: usize,
    channels: usize,
    /// The other axes that do not slide, with 1 in the place of that one.
    outer: Vec<usize>,
    /// How many windows fit along each axis that slides, and the taps of one.
    counts: Vec<usize>,
    window: Vec<usize>,
    pixels_per_block: usize,
}

/// A tap that lies inside the input.
pub(super) struct Tap {
    in_input: isize,
    in_weights: usize,
}

/// The kernel, if the channels are adjacent in the input and in the result.
pub(super) fn build(
    problem: &Problem,
    stencil: &Stencil,
    numbers: Shape,
    threads: usize,
) -> Result<Option<(Arc<dyn HostKernel>, usize)>> {
    let x = numbers.source(&stencil.x)?;
    let store = numbers.strided(&problem.store.layout)?;
    let mut outer = numbers.sizes(&problem.shape)?;
    let counts = outer.split_off(outer.len() - x.slides.len());
    let window: Vec<usize> = x.slides.iter().map(|slide| slide.taps).collect();
    let taps: usize = window.iter().product();
    let is_side_by_side = |axis: &usize| {
        x.space.strides[*axis] == 1
            && store.strides[*axis] == 1
            && (FEWEST_CHANNELS..MOST_WEIGHTS / taps).contains(&outer[*axis])
    };
    let suits = x.dtype == DType::F32 && numbers.count(&stencil.depth)? == taps;
    let Some(axis) = (0..outer.len()).find(is_side_by_side).filter(|_| suits) else {
        return Ok(None);
    };

    let rank = problem.shape.len();
    let order: Vec<usize> = (0..rank).filter(|other| *other != axis).chain([axis]).collect();
    let shape: Vec<Dim> = order.iter().map(|axis| problem.shape[*axis].clone()).collect();
    let map = IndexMap::along(&shape, rank, |axis| Some(order[axis]));
    let turned = problem.over(shape, &map, Kind::Pointwise);
    let channels = std::mem::replace(&mut outer[axis], 1);
    let pixels = outer.iter().chain(&counts).product();
    let pixels_per_block = share(pixels, channels * taps, threads);
    let kernel = Kernel {
        epilogue: Epilogue::new(&turned, numbers)?,
        reduction: stencil.reduction,
        identity: stencil.reduction.identity(DType::F32).as_f64() as f32,
        x,
        weights: stencil.weights.as_ref().map(|weights| numbers.source(weights)).transpose()?,
        axis,
        channels,
        outer,
        counts,
        window,
        pixels_per_block,
    };
    Ok(Some((Arc::new(kernel), pixels.div_ceil(pixels_per_block))))
}

impl Kernel {
    /// Where the window at row-major `place` starts, and whether it is clear of the padding.
    #[inline(always)]
    fn corner(&self, mut place: usize) -> (isize, bool) {
        let mut corner = 0;
        let mut is_clear = true;
        for (slide, count) in self.x.slides.iter().zip(&self.counts).rev() {
            let start = place % count * slide.stride;
            place /= count;
            corner += start as isize * slide.pitch;
            is_clear &= slide.clear_starts().contains(&start);
        }
        (corner, is_clear)
    }

    /// Lists the taps of that window that are not in the padding, counted from its corner.
    fn find_taps(&self, mut place: usize, taps: &mut Vec<Tap>) {
        taps.clear();
        taps.push(Tap { in_input: 0, in_weights: 0 });
        let mut weights_pitch = self.channels;
        for (slide, count) in self.x.slides.iter().zip(&self.counts).rev() {
            let Sliding { stride, dilation, pitch, .. } = *slide;
            let start = place % count * stride;
            place /= count;
            let inner = taps.len();
            for tap in slide.taps_inside(start) {
                let moved = (tap * dilation) as isize * pitch;
                for index in 0..inner {
                    let in_input = taps[index].in_input + moved;
                    let in_weights = taps[index].in_weights + tap * weights_pitch;
                    taps.push(Tap { in_input, in_weights });
                }
            }
            taps.drain(..inner);
            weights_pitch *= slide.taps;
        }
    }

    /// Joins the `taps` of one pixel into `out`. A pool has no `weights`.
    ///
    /// # Safety
    ///
    /// Every channel of each tap can be read from `image`.
    #[inline(always)]
    unsafe fn pixel(&self, out: &mut [f32], image: *const f32, taps: &[Tap], weights: &[f32]) {
        let window = Window { image, taps, weights, identity: self.identity };
        // SAFETY: the caller's promise.
        unsafe {
            match self.reduction.operator() {
                _ if self.weights.is_some() => window.join::<true>(out, |sum, term| sum + term),
                BinaryOp::Add => window.join::<false>(out, |a, b| a + b),
                BinaryOp::Mul => window.join::<false>(out, |a, b| a * b),
                BinaryOp::Min => window.join::<false>(out, lanes::min),
                _ => window.join::<false>(out, lanes::max),
            }
        }
    }
}

struct Window<'a> {
    image: *const f32,
    taps: &'a [Tap],
    weights: &'a [f32],
    identity: f32,
}

impl Window<'_> {
    /// # Safety
    ///
    /// As for [`Kernel::pixel`].
    #[inline(always)]
    unsafe fn join<const IS_WEIGHTED: bool>(
        &self,
        out: &mut [f32],
        join: impl Fn(f32, f32) -> f32,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            let done = self.vectors::<64, IS_WEIGHTED>(out, 0, &join);
            let done = self.vectors::<16, IS_WEIGHTED>(out, done, &join);
            let done = self.vectors::<8, IS_WEIGHTED>(out, done, &join);
            self.vectors::<1, IS_WEIGHTED>(out, done, &join);
        }
    }

    /// Does the channels from `first` on, `N` at a time while they last. Gives the first that is left.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::pixel`].
    #[inline(always)]
    unsafe fn vectors<const N: usize, const IS_WEIGHTED: bool>(
        &self,
        out: &mut [f32],
        mut first: usize,
        join: &impl Fn(f32, f32) -> f32,
    ) -> usize {
        for out in out[first..].as_chunks_mut::<N>().0 {
            let mut totals = [self.identity; N];
            for tap in self.taps {
                let x = self.image.wrapping_offset(tap.in_input).wrapping_add(first);
                // SAFETY: the caller's promise.
                let mut terms = unsafe { x.cast::<[f32; N]>().read() };
                if IS_WEIGHTED {
                    let weights = &self.weights[tap.in_weights + first..][..N];
                    terms.iter_mut().zip(weights).for_each(|(term, weight)| *term *= weight);
                }
                totals.iter_mut().zip(terms).for_each(|(total, term)| *total = join(*total, term));
            }
            *out = totals;
            first += N;
        }
        first
    }
}

impl HostKernel for Kernel {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let per_image: usize = self.counts.iter().product();
        let first = block[0] as usize * self.pixels_per_block;
        let end =
            (self.outer.iter().product::<usize>() * per_image).min(first + self.pixels_per_block);
        let origin = |source: &Source, image: usize| {
            let moved = distance(image, &self.outer, &source.space.strides[..self.outer.len()]);
            Cursor::new(buffers[source.buffer], source.dtype).moved(source.space.offset + moved)
        };
        SCRATCH.with_borrow_mut(
            |Scratch { registers, tile, packed: [weights, _], taps, .. }| {
                let weights =
                    weights.take::<f32>(self.window.iter().product::<usize>() * self.channels);
                let mut pixel = first;
                while pixel < end {
                    let image = pixel / per_image;
                    let place = pixel % per_image;
                    if let Some(source) =
                        self.weights.as_ref().filter(|_| pixel == first || place == 0)
                    {
                        for (tap, out) in weights.chunks_exact_mut(self.channels).enumerate() {
                            let tap = origin(source, image).moved(distance(
                                tap,
                                &self.window,
                                &source.depth[1..],
                            ));
                            // SAFETY: the weights were checked to lie in their buffer.
                            unsafe { tap.read(out, source.space.strides[self.axis]) };
                        }
                    }
                    let count =
                        STRETCH.div_ceil(self.channels).min(end - pixel).min(per_image - place);
                    let out = tile.take::<f32>(count * self.channels);
                    let x = origin(&self.x, image).address().cast::<f32>();
                    vectorized(
                        #[inline(always)]
                        || {
                            // Windows that are clear of the padding all have the same taps.
                            let mut was_clear = false;
                            for (place, out) in (place..).zip(out.chunks_exact_mut(self.channels)) {
                                let (corner, is_clear) = self.corner(place);
                                if !(is_clear && was_clear) {
                                    self.find_taps(place, taps);
                                }
                                was_clear = is_clear;
                                // SAFETY: the taps leave out the padding, so they lie in the input.
                                unsafe {
                                    self.pixel(out, x.wrapping_offset(corner), taps, weights)
                                };
                            }
                        },
                    );
                    let points = pixel * self.channels..(pixel + count) * self.channels;
                    // SAFETY: the caller's promise; no other block has these pixels.
                    unsafe { self.epilogue.points(points, out.as_ptr(), buffers, registers) };
                    pixel += count;
                }
            },
        );
    }
}
