//! Winograd convolution on the CPU. A block transforms some rows of tiles, multiplies them by some of
//! the filters and transforms back, all within the cache.

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};

use super::elements::read_run;
use super::epilogue::Epilogue;
use super::matrix::{Matrix, Number};
use super::{SCRATCH, Scratch, Shape, Strided, vectorized};
use crate::Result;
use crate::problem::Winograd;

/// The tiles that are transformed at once. Loops run to a multiple of it, into slack that every
/// buffer has, and whatever they leave there is overwritten or never read.
const LANES: usize = 16;
/// The tiles that a block aims for: the width of the widest microkernel.
const TILES: usize = 64;
/// The filters whose products are transformed back at once.
const FILTERS: usize = 48;

type Lanes = [f32; LANES];

struct Kernel {
    epilogue: Epilogue,
    x: (usize, Strided),
    weights: (usize, Strided),
    input: Vec<usize>,
    output: Vec<usize>,
    pads: Vec<usize>,
    /// The rows of tiles and the filters in a block.
    share: [usize; 2],
}

pub(super) fn build(
    it: &Winograd,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let input = numbers.sizes(&it.input)?;
    let output = numbers.sizes(&it.output)?;
    let filters = output[1];
    let down = output[2].div_ceil(2);
    let across = output[3].div_ceil(2);
    let rows = (TILES / across).clamp(1, down);
    let bands = output[0] * down.div_ceil(rows);
    // Each further part of the filters transforms the input again.
    let parts = threads.div_ceil(bands).min(filters.div_ceil(LANES));
    let share = [rows, filters.div_ceil(parts)];
    let x = (numbers.buffer(it.x.operand), numbers.strided(&it.x.layout)?);
    let weights = (numbers.buffer(it.weights.operand), numbers.strided(&it.weights.layout)?);
    let kernel =
        Kernel { epilogue, x, weights, input, output, pads: numbers.sizes(&it.pads)?, share };
    Ok((Arc::new(kernel), bands * filters.div_ceil(share[1])))
}

#[inline(always)]
fn lanes(values: &[f32], start: usize) -> Lanes {
    *values[start..].first_chunk().expect("every buffer has slack")
}

#[inline(always)]
fn add(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn sub(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] - b[lane])
}

#[inline(always)]
fn spread(d: [Lanes; 4]) -> [Lanes; 4] {
    [sub(d[0], d[2]), add(d[1], d[2]), sub(d[2], d[1]), sub(d[1], d[3])]
}

#[inline(always)]
fn collect(m: [Lanes; 4]) -> [Lanes; 2] {
    [add(add(m[0], m[1]), m[2]), sub(sub(m[1], m[2]), m[3])]
}

/// Where a block's tiles lie in its scratch: `[16, channels or filters, pitch]`, with planes `plane` apart.
#[derive(Clone, Copy)]
struct Grid {
    rows: usize,
    across: usize,
    pitch: usize,
}

impl Grid {
    /// The extra line keeps the 16 planes out of each other's cache sets.
    fn plane(self, lines: usize) -> usize {
        lines * self.pitch + LANES
    }
}

impl Kernel {
    /// Transforms one channel. `bordered` holds its lines of input, `width` apart.
    #[inline(always)]
    fn transform_input(grid: Grid, bordered: &[f32], width: usize, out: &mut [f32], plane: usize) {
        for row in 0..grid.rows {
            for left in (0..grid.across).step_by(LANES) {
                let mut lines = [[[0.0; LANES]; 4]; 4];
                for (line, spread_line) in lines.iter_mut().enumerate() {
                    let from = &bordered[(2 * row + line) * width + 2 * left..][..2 * LANES + 4];
                    let mut taps = [[0.0; LANES]; 4];
                    for (tap, values) in taps.iter_mut().enumerate() {
                        *values = std::array::from_fn(|lane| from[2 * lane + tap]);
                    }
                    *spread_line = spread(taps);
                }
                let [first, second, third, fourth] = &lines;
                for column in 0..4 {
                    let spread =
                        spread([first[column], second[column], third[column], fourth[column]]);
                    for (line, values) in spread.iter().enumerate() {
                        let at = (4 * line + column) * plane + row * grid.across + left;
                        out[at..at + LANES].copy_from_slice(values);
                    }
                }
            }
        }
    }

    /// Transforms one filter's products into lines of the result, `width` apart.
    #[inline(always)]
    fn transform_output(grid: Grid, products: &[f32], plane: usize, out: &mut [f32], width: usize) {
        for row in 0..grid.rows {
            for line in 0..2 {
                for left in (0..grid.across).step_by(LANES) {
                    let mut columns = [[0.0; LANES]; 4];
                    for (column, values) in columns.iter_mut().enumerate() {
                        let at =
                            |step: usize| (4 * step + column) * plane + row * grid.across + left;
                        let m = [
                            lanes(products, at(0)),
                            lanes(products, at(1)),
                            lanes(products, at(2)),
                            lanes(products, at(3)),
                        ];
                        *values = collect(m)[line];
                    }
                    let [even, odd] = collect(columns);
                    let to = &mut out[(2 * row + line) * width + 2 * left..][..2 * LANES];
                    for (lane, pair) in to.as_chunks_mut().0.iter_mut().enumerate() {
                        *pair = [even[lane], odd[lane]];
                    }
                }
            }
        }
    }

    /// One result summed without transforms, for when those leave it not finite.
    ///
    /// # Safety
    ///
    /// `x` and `weights` point to the first elements of those operands, and the result exists.
    unsafe fn plain_sum(&self, x: *const f32, weights: *const f32, place: [usize; 4]) -> f32 {
        let [image, filter, top, left] = place;
        let offset = |coordinates: &[usize], layout: &Strided| -> isize {
            coordinates.iter().zip(&layout.strides).map(|(at, step)| *at as isize * step).sum()
        };
        let untransformed = |u: [f32; 4]| [u[0], u[1] - u[2], u[3]];
        let mut sum = 0.0;
        for channel in 0..self.input[1] {
            // SAFETY: the weights have 16 planes of every filter and channel.
            let weight = |plane| unsafe {
                *weights.offset(offset(&[plane, filter, channel], &self.weights.1))
            };
            let columns =
                [0, 1, 2, 3].map(|at| untransformed([at, at + 4, at + 8, at + 12].map(weight)));
            for down in self.inside(0, top, 3) {
                let taps = untransformed(columns.map(|column| column[down]));
                for across in self.inside(1, left, 3) {
                    let at =
                        [image, channel, top + down - self.pads[0], left + across - self.pads[1]];
                    // SAFETY: `inside` leaves out the padding.
                    sum += taps[across] * unsafe { *x.offset(offset(&at, &self.x.1)) };
                }
            }
            // Nothing changes a NaN, and an image that is full of them must not take long.
            if sum.is_nan() {
                break;
            }
        }
        sum
    }

    /// The positions from `first` on, of which there are `len`, that are not padding along an axis.
    fn inside(&self, axis: usize, first: usize, len: usize) -> Range<usize> {
        let place = |edge: usize| edge.saturating_sub(first).min(len);
        place(self.pads[axis])..place(self.pads[axis] + self.input[2 + axis])
    }
}

impl HostKernel for Kernel {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let (&[_, filters, height, width], channels) = (&self.output[..], self.input[1]) else {
            unreachable!("it has two spatial axes")
        };
        let block = block[0] as usize;
        let parts = filters.div_ceil(self.share[1]);
        let down = height.div_ceil(2);
        let band = block / parts;
        let bands = down.div_ceil(self.share[0]);
        let image = band / bands;
        let top = band % bands * self.share[0];
        let first = block % parts * self.share[1];
        let rows = self.share[0].min(down - top);
        let across = width.div_ceil(2);
        let grid = Grid { rows, across, pitch: (rows * across).next_multiple_of(LANES) };
        let own = first..filters.min(first + self.share[1]);
        let results = (2 * rows).min(height - 2 * top) * width;
        let [x, weights] = [&self.x, &self.weights].map(|(buffer, Strided { offset, strides })| {
            (buffers[*buffer].ptr.cast::<f32>().cast_const().wrapping_offset(*offset), &strides[..])
        });
        SCRATCH.with_borrow_mut(
            |Scratch { registers, tile, packed: [tiles, products], .. }| {
                let planes = [grid.plane(channels), grid.plane(FILTERS)];
                let bordered_width = 2 * across + 2;
                let tiles = tiles.take::<f32>(16 * planes[0]);
                let products = products.take::<f32>(16 * planes[1]);
                let lines = tile.take::<f32>((2 * rows + 2) * bordered_width + 4 * LANES);
                lines.fill(0.0);
                let kept_rows = self.inside(0, 2 * top, 2 * rows + 2);
                let kept = self.inside(1, 0, bordered_width);
                let corner = image as isize * x.1[0]
                    + (2 * top as isize - self.pads[0] as isize) * x.1[2]
                    + (kept.start as isize - self.pads[1] as isize) * x.1[3];
                vectorized(
                    #[inline(always)]
                    || {
                        for channel in 0..channels {
                            for row in kept_rows.clone() {
                                let from = x.0.wrapping_offset(
                                    corner + channel as isize * x.1[1] + row as isize * x.1[2],
                                );
                                // SAFETY: what is kept leaves out the padding, so it lies in the input.
                                unsafe {
                                    read_run(
                                        &mut lines[row * bordered_width..][kept.clone()],
                                        from,
                                        x.1[3],
                                    )
                                };
                            }
                            Self::transform_input(
                                grid,
                                lines,
                                bordered_width,
                                &mut tiles[channel * grid.pitch..],
                                planes[0],
                            );
                        }
                    },
                );
                for first in own.clone().step_by(FILTERS) {
                    let count = FILTERS.min(own.end - first);
                    for index in 0..16 {
                        let start = index as isize * weights.1[0] + first as isize * weights.1[1];
                        let a = Matrix {
                            first: weights.0.wrapping_offset(start),
                            down: weights.1[1],
                            across: weights.1[2],
                        };
                        let b = Matrix::rows(tiles[index * planes[0]..].as_ptr(), grid.pitch);
                        let out = (products[index * planes[1]..].as_mut_ptr(), grid.pitch as isize);
                        // SAFETY: the weights were checked against their buffer, and the rest is this thread's scratch.
                        unsafe { f32::multiply([count, rows * across, channels], out, a, b) };
                    }
                    for filter in 0..count {
                        let mut all_finite = true;
                        vectorized(
                            #[inline(always)]
                            || {
                                Self::transform_output(
                                    grid,
                                    &products[filter * grid.pitch..],
                                    planes[1],
                                    lines,
                                    width,
                                );
                                all_finite = lines[..results]
                                    .iter()
                                    .fold(true, |all, it| all & it.is_finite());
                            },
                        );
                        if !all_finite {
                            let sums = lines[..results].iter_mut().enumerate();
                            for (at, sum) in sums.filter(|(_, sum)| !sum.is_finite()) {
                                let place =
                                    [image, first + filter, 2 * top + at / width, at % width];
                                // SAFETY: the views were checked against their buffers.
                                *sum = unsafe { self.plain_sum(x.0, weights.0, place) };
                            }
                        }
                        let start = ((image * filters + first + filter) * height + 2 * top) * width;
                        // SAFETY: the caller's promise; `lines` holds these points, and no other block has them.
                        unsafe {
                            self.epilogue.points(
                                start..start + results,
                                lines.as_ptr(),
                                buffers,
                                registers,
                            )
                        };
                    }
                }
            },
        );
    }
}
