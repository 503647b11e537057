//! Pooling and depthwise convolution on the CPU.
//!
//! Each plane of the input is copied inside a border, so that the loop over taps needs no tests and
//! keeps a vector of results in registers.

use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{BinaryOp, DType, Reduction};

use super::elements::Cursor;
use super::epilogue::Epilogue;
use super::{SCRATCH, Scratch, Shape, Source, distance, lanes, share, vectorized};
use crate::problem::{Problem, Stencil};
use crate::{Error, Result};

const LANES: usize = 16;

struct Kernel {
    epilogue: Epilogue,
    reduction: Reduction,
    x: Source,
    weights: Option<Source>,
    /// The axes of the space that do not slide.
    outer: Vec<usize>,
    planes_per_block: usize,
    /// The input planes that add up to one plane of the result.
    channels: usize,
    bordered_len: usize,
    lines: Vec<Line>,
    line_len: usize,
    /// Where the first window of each line of the result starts, in the bordered plane.
    starts: Vec<usize>,
    width: usize,
    taps: Vec<Tap>,
}

/// A line of the input that some window reaches.
struct Line {
    in_input: isize,
    in_bordered: usize,
}

/// A tap's distance from the first of its window.
struct Tap {
    in_bordered: usize,
    in_weights: isize,
}

pub(super) fn build(
    problem: &Problem,
    stencil: &Stencil,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let x = numbers.source(&stencil.x)?;
    let weights = stencil.weights.as_ref().map(|weights| numbers.source(weights)).transpose()?;
    let mut outer = numbers.sizes(&problem.shape)?;
    let mut channels = numbers.sizes(&stencil.depth)?;
    let slides = &x.slides;
    let last = x.slides.len() - 1;
    let counts = outer.split_off(outer.len() - slides.len());
    let window = channels.split_off(channels.len() - slides.len());

    let reach: Vec<usize> = slides
        .iter()
        .zip(&counts)
        .map(|(it, count)| (count - 1) * it.stride + (it.taps - 1) * it.dilation + 1)
        .collect();
    let kept: Vec<usize> = slides
        .iter()
        .zip(&reach)
        .map(|(it, reach)| it.size.min(reach.saturating_sub(it.pad)))
        .collect();
    let volume =
        |sizes: &[usize]| sizes.iter().fold(1usize, |volume, size| volume.saturating_mul(*size));
    // The last vector of a line may read past its end.
    let bordered_len = volume(&reach).saturating_add(LANES * slides[last].stride.min(reach[last]));
    if bordered_len > (1 << 24) + 32 * (volume(&kept) + volume(&counts)) {
        return Err(Error::Unsupported("its windows span far more padding than data".into()));
    }
    // Each tap and each line has an entry in a table.
    if [&window[..], &kept[..last], &counts[..last]].into_iter().any(|it| volume(it) > 1 << 22) {
        return Err(Error::Unsupported(
            "it has over 2^22 taps in a window, or lines in a plane".into(),
        ));
    }
    let pitches: Vec<isize> = (0..=last).map(|axis| volume(&reach[axis + 1..]) as isize).collect();
    let scaled = |by: fn(&super::Sliding) -> usize| -> Vec<isize> {
        slides.iter().zip(&pitches).map(|(slide, pitch)| by(slide) as isize * pitch).collect()
    };
    let of_input: Vec<isize> = slides.iter().map(|it| it.pitch).collect();
    let by_stride = scaled(|it| it.stride);
    let by_dilation = scaled(|it| it.dilation);
    let corner: isize = scaled(|it| it.pad).iter().sum();
    let skipped: isize = slides.iter().map(|it| it.pad as isize * it.pitch).sum();
    let lines = (0..volume(&kept[..last]) * kept[last].min(1)).map(|line| Line {
        in_input: skipped + distance(line, &kept[..last], &of_input[..last]),
        in_bordered: (corner + distance(line, &kept[..last], &pitches[..last])) as usize,
    });
    let starts = (0..volume(&counts[..last]))
        .map(|line| distance(line, &counts[..last], &by_stride[..last]) as usize);
    let of_weights = weights.as_ref().map_or(&[][..], |weights| &weights.depth[1..]);
    let taps = (0..volume(&window)).map(|tap| Tap {
        in_bordered: distance(tap, &window, &by_dilation) as usize,
        in_weights: distance(tap, &window, of_weights),
    });
    let lines = lines.collect();
    let starts = starts.collect();
    let taps = taps.collect();

    let planes = volume(&outer);
    let channels = volume(&channels);
    let planes_per_block = share(planes, volume(&counts).saturating_mul(channels + 1), threads);
    let reduction = stencil.reduction;
    let line_len = kept[last];
    let width = counts[last];
    let kernel = Kernel {
        epilogue,
        reduction,
        x,
        weights,
        outer,
        planes_per_block,
        channels,
        bordered_len,
        lines,
        line_len,
        starts,
        width,
        taps,
    };
    Ok((Arc::new(kernel), planes.div_ceil(planes_per_block)))
}

impl Kernel {
    /// Joins every tap of every window into `out`, whose lines are whole vectors long.
    #[inline(always)]
    fn slide(
        &self,
        out: &mut [f32],
        bordered: &[f32],
        weights: &[f32],
        join: impl Fn(f32, f32, f32) -> f32,
    ) {
        let stride =
            if self.width == 1 { 1 } else { self.x.slides[self.x.slides.len() - 1].stride };
        macro_rules! with_stride {
            ($stride:expr) => {
                for (line, start) in
                    out.chunks_exact_mut(self.width.next_multiple_of(LANES)).zip(&self.starts)
                {
                    for (index, out) in line.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                        let mut totals = *out;
                        for (tap, weight) in self.taps.iter().zip(weights) {
                            let x = &bordered[start + tap.in_bordered + index * LANES * $stride..]
                                [..LANES * $stride];
                            for (lane, total) in totals.iter_mut().enumerate() {
                                *total = join(*total, x[lane * $stride], *weight);
                            }
                        }
                        *out = totals;
                    }
                }
            };
        }
        // Constant strides let the compiler use vector loads.
        match stride {
            1 => with_stride!(1),
            2 => with_stride!(2),
            _ => with_stride!(stride),
        }
    }
}

impl HostKernel for Kernel {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let first = block[0] as usize * self.planes_per_block;
        let planes = first..self.outer.iter().product::<usize>().min(first + self.planes_per_block);
        let identity = self.reduction.identity(DType::F32).as_f64() as f32;
        let pitch = self.width.next_multiple_of(LANES);
        let plane_len = self.width * self.starts.len();
        let origin = |source: &Source, plane: usize, channel: usize| {
            let along_depth =
                if self.weights.is_some() { channel as isize * source.depth[0] } else { 0 };
            let position = source.space.offset
                + distance(plane, &self.outer, &source.space.strides[..self.outer.len()])
                + along_depth;
            Cursor::new(buffers[source.buffer], source.dtype).moved(position)
        };
        SCRATCH.with_borrow_mut(
            |Scratch { registers, tile, packed: [bordered, weights], .. }| {
                let out = tile.take::<f32>(pitch * self.starts.len());
                let weights = weights.take::<f32>(self.taps.len());
                let bordered = bordered.take::<f32>(self.bordered_len);
                bordered.fill(identity);
                for plane in planes {
                    vectorized(
                        #[inline(always)]
                        || {
                            out.fill(identity);
                            for channel in 0..self.channels {
                                let x = origin(&self.x, plane, channel);
                                let step = self.x.slides[self.x.slides.len() - 1].pitch;
                                for Line { in_input, in_bordered } in &self.lines {
                                    let line = &mut bordered[*in_bordered..][..self.line_len];
                                    // SAFETY: the lines leave out the padding, so they lie in the input.
                                    unsafe { x.moved(*in_input).read(line, step) };
                                }
                                if let Some(source) = &self.weights {
                                    let base = origin(source, plane, channel);
                                    for (weight, tap) in weights.chunks_mut(1).zip(&self.taps) {
                                        // SAFETY: the weights were checked to lie in their buffer.
                                        unsafe { base.moved(tap.in_weights).read(weight, 1) };
                                    }
                                }
                                match self.reduction.operator() {
                                    _ if self.weights.is_some() => {
                                        self.slide(out, bordered, weights, |sum, x, weight| {
                                            sum + x * weight
                                        })
                                    }
                                    BinaryOp::Add => {
                                        self.slide(out, bordered, weights, |a, b, _| a + b)
                                    }
                                    BinaryOp::Mul => {
                                        self.slide(out, bordered, weights, |a, b, _| a * b)
                                    }
                                    BinaryOp::Min => {
                                        self.slide(out, bordered, weights, |a, b, _| {
                                            lanes::min(a, b)
                                        })
                                    }
                                    _ => self
                                        .slide(out, bordered, weights, |a, b, _| lanes::max(a, b)),
                                }
                            }
                        },
                    );
                    if pitch != self.width {
                        (1..self.starts.len()).for_each(|line| {
                            out.copy_within(
                                line * pitch..line * pitch + self.width,
                                line * self.width,
                            )
                        });
                    }
                    let points = plane * plane_len..(plane + 1) * plane_len;
                    // SAFETY: the caller's promise; no other block has this plane.
                    unsafe { self.epilogue.points(points, out.as_ptr(), buffers, registers) };
                }
            },
        );
    }
}
