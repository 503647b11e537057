//! Pooling, and convolutions that are depthwise or in narrow groups, on the CPU, where the channels lie side by side.
//!
//! A vector holds neighbouring channels of one pixel, so the input is read where it lies, and a tap in
//! the padding is simply left out.

mod run;

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{DType, Dim, IndexMap, Reduction};

use self::run::Run;
use super::elements::Cursor;
use super::epilogue::Epilogue;
use super::outlet::{Ending, Outlet};
use super::strips::Strips;
use super::vectors::{Instructions, LANES};
use super::{SCRATCH, Scratch, Shape, Sliding, Source, Strided, distance, share};
use crate::problem::{Kind, Problem, Stencil};
use crate::{Error, PanelProduct, Result};

/// Fewer channels leave most of a vector empty.
const FEWEST_CHANNELS: usize = 8;
/// The weights of every tap and channel are kept in the cache, and so are the results of a stretch.
const MOST_WEIGHTS: usize = 1 << 20;
const STRETCH: usize = 8 << 10;

struct Kernel {
    instructions: Instructions,
    epilogue: Epilogue,
    ending: Option<Ending>,
    reduction: Reduction,
    identity: f32,
    x: Source,
    weights: Weights,
    channels: usize,
    /// In the input. Only groups can have another than 1.
    channel_stride: isize,
    /// The axes that do not slide, with 1 in the place of any that holds the channels.
    outer: Vec<usize>,
    /// How many windows fit along each axis that slides, and the taps of one.
    counts: Vec<usize>,
    window: Vec<usize>,
    pixels_per_block: usize,
}

enum Weights {
    /// It is a pool.
    None,
    /// Each block copies them, so that a tap has whole vectors.
    Depthwise { source: Source, channel_stride: isize },
    /// [In panels](streamloom_graph::Panels::Narrow), for groups of this many channels.
    Groups { buffer: usize, panels: Strided, width: usize },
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
    let weights = match &stencil.weights {
        Some(factor) => {
            let source = numbers.source(factor)?;
            Weights::Depthwise { channel_stride: source.space.strides[axis], source }
        }
        None => Weights::None,
    };
    let kernel = Kernel {
        instructions: Instructions::fastest(),
        epilogue: Epilogue::new(&turned, numbers)?,
        ending: Ending::of(&turned, numbers)?,
        reduction: stencil.reduction,
        identity: stencil.reduction.identity(DType::F32).as_f64() as f32,
        x,
        weights,
        channels,
        channel_stride: 1,
        outer,
        counts,
        window,
        pixels_per_block,
    };
    Ok(Some((Arc::new(kernel), pixels.div_ceil(pixels_per_block))))
}

/// The kernel for a convolution whose weights are [narrow panels](streamloom_graph::Panels::Narrow).
pub(super) fn of_narrow_groups(
    problem: &Problem,
    product: &PanelProduct,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let windows = product.panels.windows();
    let mut outer = numbers.sizes(&problem.shape)?;
    let channels = outer.pop().expect("a product has columns");
    let counts = outer.split_off(outer.len() - windows.len());
    let width = channels / product.panels.groups() as usize;
    let sizes = numbers.sizes(&product.input)?;
    let mut space = numbers.strided(&product.x.layout)?;
    let panels = numbers.strided(&product.weights.layout)?;
    let are_floats =
        [&product.x, &product.weights].map(|it| numbers.dtype(it.operand)) == [DType::F32; 2];
    if !(are_floats
        && matches!(width, 4 | 8)
        && sizes.last() == Some(&channels)
        && panels.strides[1] == 1)
    {
        return Err(Error::Invalid("its operands do not suit narrow panels".into()));
    }

    let mut slides = Vec::new();
    for (axis, window) in (outer.len()..).zip(windows) {
        let slide = numbers.sliding(window, sizes[axis], space.strides[axis])?;
        space.offset -= slide.pad as isize * slide.pitch;
        slides.push(slide);
    }
    let window = Vec::from_iter(slides.iter().map(|slide| slide.taps));
    let pixels = outer.iter().chain(&counts).product();
    let work = channels * width * window.iter().product::<usize>();
    let pixels_per_block = share(pixels, work.div_ceil(LANES / 4), threads);
    let buffer = numbers.buffer(product.x.operand);
    let kernel = Kernel {
        instructions: Instructions::fastest(),
        epilogue,
        ending: Ending::of(problem, numbers)?,
        reduction: Reduction::Sum,
        identity: 0.0,
        channel_stride: space.strides[sizes.len() - 1],
        x: Source { buffer, dtype: DType::F32, space, depth: Vec::new(), slides },
        weights: Weights::Groups { buffer: numbers.buffer(product.weights.operand), panels, width },
        channels,
        outer,
        counts,
        window,
        pixels_per_block,
    };
    Ok((Arc::new(kernel), pixels.div_ceil(pixels_per_block)))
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
        let mut weights_pitch = match self.weights {
            Weights::Groups { width, .. } => width * LANES,
            _ => self.channels.next_multiple_of(LANES),
        };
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
        weights: Strips,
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
                weights,
                outlet: outlet.at(place - places.start, 0),
            };
            place += run.count;
            // SAFETY: the caller's promise, and the taps leave out the padding.
            unsafe { self.instructions.run(run) };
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
            let Scratch { registers, tile, packed: [copies, _], taps, .. } = scratch;
            let mut weights = Strips::dense(std::ptr::null::<f32>(), 0);
            if let Weights::Groups { buffer, panels, .. } = &self.weights {
                let first = buffers[*buffer].ptr.cast::<f32>().wrapping_offset(panels.offset);
                weights = Strips::dense(first, panels.strides[0] as usize);
            }
            let mut pixel = first;
            while pixel < end {
                let image = pixel / per_image;
                let place = pixel % per_image;
                if let Weights::Depthwise { source, channel_stride } = &self.weights
                    && (pixel == first || place == 0)
                {
                    let copies = copies.take::<f32>(self.window.iter().product::<usize>() * pitch);
                    for (tap, out) in copies.chunks_exact_mut(pitch).enumerate() {
                        let tap = distance(tap, &self.window, &source.depth[1..]);
                        let (out, spare) = out.split_at_mut(self.channels);
                        // SAFETY: the weights were checked to lie in their buffer.
                        unsafe { origin(source, image).moved(tap).read(out, *channel_stride) };
                        spare.fill(0.0);
                    }
                    weights = Strips::dense(copies.as_ptr(), LANES);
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
