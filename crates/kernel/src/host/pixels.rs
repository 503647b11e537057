//! Pooling and depthwise convolution on the CPU, where the channels lie side by side.
//!
//! A vector holds neighbouring channels of one pixel, so the input is read where it lies, and a tap in
//! the padding is simply left out.

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Dim, IndexMap, Reduction};

use super::elements::Cursor;
use super::epilogue::Epilogue;
use super::outlet::{Ending, Outlet};
use super::strips::Strips;
use super::vectors::{Instructions, Job, LANES, Vectors};
use super::{SCRATCH, Scratch, Shape, Sliding, Source, distance, share};
use crate::Result;
use crate::problem::{Kind, Problem, Stencil};

/// Fewer channels leave most of a vector empty.
const FEWEST_CHANNELS: usize = 8;
/// The weights of every tap and channel are kept in the cache, and so are the results of a stretch.
const MOST_WEIGHTS: usize = 1 << 20;
const STRETCH: usize = 8 << 10;
/// The pixels that share each load of a weight.
const NEIGHBOURS: usize = 4;

struct Kernel {
    instructions: Instructions,
    epilogue: Epilogue,
    ending: Option<Ending>,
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
    let pixels_per_block = share(pixels, (channels * taps).div_ceil(LANES / 4), threads);
    let kernel = Kernel {
        instructions: Instructions::fastest(),
        epilogue: Epilogue::new(&turned, numbers)?,
        ending: Ending::of(&turned, numbers)?,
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
    /// Where the window at row-major `place` starts, and how many from it on have the same taps.
    fn corner(&self, mut place: usize) -> (isize, usize) {
        let mut corner = 0;
        let mut alike = None;
        for (slide, count) in self.x.slides.iter().zip(&self.counts).rev() {
            let along = place % count;
            let start = along * slide.stride;
            place /= count;
            corner += start as isize * slide.pitch;
            let clear = slide.clear_starts();
            alike.get_or_insert_with(|| match clear.contains(&start) {
                true => clear.end.div_ceil(slide.stride).min(*count) - along,
                false => 1,
            });
        }
        (corner, alike.unwrap_or(1))
    }

    /// Lists the taps of that window that are not in the padding, counted from its corner.
    fn find_taps(&self, mut place: usize, taps: &mut Vec<Tap>) {
        taps.clear();
        taps.push(Tap { in_input: 0, in_weights: 0 });
        let mut weights_pitch = self.channels.next_multiple_of(LANES);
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

    /// Joins the taps of the windows at these row-major `places` in an `image`.
    ///
    /// # Safety
    ///
    /// They exist, `weights` has whole vectors for each tap unless this is a pool, and the outlet has a row
    /// for each pixel, which no other thread has.
    unsafe fn join(
        &self,
        image: *const f32,
        places: Range<usize>,
        weights: &[f32],
        taps: &mut Vec<Tap>,
        outlet: Outlet,
    ) {
        let step = self.x.slides.last().map_or(0, |it| it.stride as isize * it.pitch);
        let mut place = places.start;
        while place < places.end {
            let (corner, alike) = self.corner(place);
            self.find_taps(place, taps);
            let first = image.wrapping_offset(corner).cast();
            let run = Run {
                kernel: self,
                corners: Strips { first, pitch: step * size_of::<f32>() as isize },
                count: alike.min(places.end - place),
                taps,
                weights: weights.as_ptr(),
                outlet: outlet.at(place - places.start, 0),
            };
            place += run.count;
            // SAFETY: the caller's promise, and the taps leave out the padding.
            unsafe { self.instructions.run(run) };
        }
    }
}

/// Neighbouring pixels that have the same taps. To run it, every channel of each tap must be there to read.
struct Run<'a> {
    kernel: &'a Kernel,
    corners: Strips,
    count: usize,
    taps: &'a [Tap],
    weights: *const f32,
    outlet: Outlet,
}

impl Job for Run<'_> {
    unsafe fn run<V: Vectors>(self, v: V) {
        macro_rules! fold {
            (|$total:ident, $x:ident, $weights:pat_param| $step:expr) => {
                // SAFETY: the caller's promise, and a convolution's taps lie in its weights.
                unsafe {
                    self.fold(
                        v,
                        #[inline(always)]
                        |$total, $x, $weights| $step,
                    )
                }
            };
        }
        match self.kernel.reduction.operator() {
            _ if self.kernel.weights.is_some() => {
                fold!(|total, x, weights| v.mul_add(x, v.load(weights, LANES), total))
            }
            BinaryOp::Add => fold!(|total, x, _| v.add(total, x)),
            BinaryOp::Mul => fold!(|total, x, _| v.mul(total, x)),
            BinaryOp::Min => fold!(|total, x, _| v.min(total, x)),
            _ => fold!(|total, x, _| v.max(total, x)),
        }
    }
}

impl Run<'_> {
    /// `step` takes a total, a tap's channels and where their weights are. It must be `#[inline(always)]`.
    ///
    /// # Safety
    ///
    /// As for running it.
    unsafe fn fold<V: Vectors>(
        &self,
        v: V,
        step: impl Fn(V::Floats, V::Floats, *const f32) -> V::Floats,
    ) {
        let together = self.count / NEIGHBOURS * NEIGHBOURS;
        v.enable(
            #[inline(always)]
            // SAFETY: the caller's promise, and the pixels lie in the run.
            || unsafe {
                for pixel in (0..together).step_by(NEIGHBOURS) {
                    self.pixels::<V, NEIGHBOURS>(v, pixel, &step);
                }
                for pixel in together..self.count {
                    self.pixels::<V, 1>(v, pixel, &step);
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for running it, and it has `R` pixels from `first` on.
    #[inline(always)]
    unsafe fn pixels<V: Vectors, const R: usize>(
        &self,
        v: V,
        first: usize,
        step: &impl Fn(V::Floats, V::Floats, *const f32) -> V::Floats,
    ) {
        let channels = self.kernel.channels;
        for channel in (0..channels).step_by(LANES) {
            let lanes = LANES.min(channels - channel);
            let corners = self.corners.skip(first).past::<f32>(channel);
            let mut totals = [[v.splat(self.kernel.identity)]; R];
            for tap in self.taps {
                let weights = self.weights.wrapping_add(tap.in_weights + channel);
                for (pixel, [total]) in totals.iter_mut().enumerate() {
                    let x = corners.skip(pixel).first.cast::<f32>().wrapping_offset(tap.in_input);
                    // SAFETY: the caller's promise.
                    *total = step(*total, unsafe { v.load(x, lanes) }, weights);
                }
            }
            // SAFETY: the caller's promise.
            unsafe { self.outlet.at(first, channel).put(v, totals) };
        }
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
        let pitch = self.channels.next_multiple_of(LANES);
        let outlet = self.ending.as_ref().map(|ending| ending.outlet(buffers));
        SCRATCH.with_borrow_mut(|scratch| {
            let Scratch { registers, tile, packed: [weights, _], taps, .. } = scratch;
            let weights = weights.take::<f32>(self.window.iter().product::<usize>() * pitch);
            let mut pixel = first;
            while pixel < end {
                let image = pixel / per_image;
                let place = pixel % per_image;
                if let Some(source) = self.weights.as_ref().filter(|_| pixel == first || place == 0)
                {
                    for (tap, out) in weights.chunks_exact_mut(pitch).enumerate() {
                        let tap = distance(tap, &self.window, &source.depth[1..]);
                        let (out, spare) = out.split_at_mut(self.channels);
                        // SAFETY: the weights were checked to lie in their buffer.
                        unsafe {
                            origin(source, image)
                                .moved(tap)
                                .read(out, source.space.strides[self.axis])
                        };
                        spare.fill(0.0);
                    }
                }
                let x = origin(&self.x, image).address().cast::<f32>();
                let mut count = (end - pixel).min(per_image - place);
                if let Some(outlet) = outlet {
                    // SAFETY: the caller's promise; no other block has these pixels.
                    unsafe {
                        self.join(x, place..place + count, weights, taps, outlet.at(pixel, 0))
                    };
                } else {
                    count = count.min(STRETCH.div_ceil(self.channels));
                    let sums = tile.take::<f32>(count * self.channels).as_mut_ptr();
                    let points = pixel * self.channels..(pixel + count) * self.channels;
                    // SAFETY: the same, and the sums are this thread's.
                    unsafe {
                        self.join(
                            x,
                            place..place + count,
                            weights,
                            taps,
                            Outlet::plain(sums, self.channels),
                        );
                        self.epilogue.points(points, sums, buffers, registers);
                    }
                }
                pixel += count;
            }
        });
    }
}
