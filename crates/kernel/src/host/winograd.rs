//! Winograd convolution on the CPU. A block transforms some rows of tiles, multiplies them by some of
//! the filters and transforms back, all within the cache.

mod transforms;

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};

use self::transforms::{Grid, LANES, transform_input, transform_output};
use super::elements::read_run;
use super::epilogue::Epilogue;
use super::matrix::{Matrix, Number};
use super::{SCRATCH, Scratch, Shape, Strided, vectorized};
use crate::problem::Winograd;
use crate::{Result, View};

/// The tiles that a block aims for: the width of the widest microkernel.
const TILES: usize = 64;
/// The filters whose products are transformed back at once.
const FILTERS: usize = 48;

struct Kernel {
    epilogue: Epilogue,
    x: Floats,
    weights: Floats,
    input: Vec<usize>,
    output: Vec<usize>,
    pads: Vec<usize>,
    /// The most rows of tiles, and the most filters, that a block has.
    rows_per_block: usize,
    filters_per_block: usize,
}

/// A view of float32, in numbers.
struct Floats {
    buffer: usize,
    layout: Strided,
}

impl Floats {
    fn new(view: &View, numbers: Shape) -> Result<Self> {
        Ok(Self { buffer: numbers.buffer(view.operand), layout: numbers.strided(&view.layout)? })
    }

    /// The address of the element at these coordinates.
    #[inline(always)]
    fn at<const N: usize>(&self, buffers: &[HostBuffer], coordinates: [usize; N]) -> *const f32 {
        let moves = coordinates.iter().zip(&self.layout.strides);
        let distance: isize = moves.map(|(at, stride)| *at as isize * stride).sum();
        buffers[self.buffer].ptr.cast::<f32>().wrapping_offset(self.layout.offset + distance)
    }
}

/// One block's part of the result: some rows of tiles of one image, for some filters.
struct Band {
    image: usize,
    /// Its first line of the result, and how many it has. The last row of tiles may have only one.
    top: usize,
    height: usize,
    filters: Range<usize>,
    grid: Grid,
}

impl Band {
    /// The lines of input that its tiles cover, padding included. Tiles are 4 wide and start 2 apart.
    fn input_lines(&self) -> usize {
        2 * self.grid.rows + 2
    }

    /// The length of each of those.
    fn input_width(&self) -> usize {
        2 * self.grid.across + 2
    }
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
    let filters_per_block = filters.div_ceil(parts);
    let kernel = Kernel {
        epilogue,
        x: Floats::new(&it.x, numbers)?,
        weights: Floats::new(&it.weights, numbers)?,
        input,
        output,
        pads: numbers.sizes(&it.pads)?,
        rows_per_block: rows,
        filters_per_block,
    };
    Ok((Arc::new(kernel), bands * filters.div_ceil(filters_per_block)))
}

impl Kernel {
    /// Blocks go through the parts of the filters, then down an image, then through the images.
    fn band(&self, block: usize) -> Band {
        let &[_, filters, height, width] = &self.output[..] else {
            unreachable!("it has two spatial axes")
        };
        let parts = filters.div_ceil(self.filters_per_block);
        let down = height.div_ceil(2);
        let across = width.div_ceil(2);
        let bands = down.div_ceil(self.rows_per_block);
        let band = block / parts;
        let first_row = band % bands * self.rows_per_block;
        let first_filter = block % parts * self.filters_per_block;
        let rows = self.rows_per_block.min(down - first_row);
        Band {
            image: band / bands,
            top: 2 * first_row,
            height: (2 * rows).min(height - 2 * first_row),
            filters: first_filter..filters.min(first_filter + self.filters_per_block),
            grid: Grid { rows, across, pitch: (rows * across).next_multiple_of(LANES) },
        }
    }

    /// Transforms every channel of the band's input into `tiles`, each by way of `lines`.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`].
    unsafe fn transform_channels(
        &self,
        band: &Band,
        buffers: &[HostBuffer],
        lines: &mut [f32],
        tiles: &mut [f32],
    ) {
        let grid = band.grid;
        let channels = self.input[1];
        let width = band.input_width();
        let rows = self.inside(0, band.top, band.input_lines());
        let columns = self.inside(1, 0, width);
        let step = self.x.layout.strides[3];
        // Every channel overwrites the same places, so the padding stays zero.
        lines.fill(0.0);
        vectorized(
            #[inline(always)]
            || {
                for channel in 0..channels {
                    for row in rows.clone() {
                        let line = band.top + row - self.pads[0];
                        let from = self.x.at(buffers, [band.image, channel, line, 0]);
                        let to = &mut lines[row * width..][columns.clone()];
                        // SAFETY: the rows and columns leave out the padding, so they lie in the input.
                        unsafe { read_run(to, from, step) };
                    }
                    let out = &mut tiles[channel * grid.pitch..];
                    transform_input(grid, lines, width, out, grid.plane(channels));
                }
            },
        );
    }

    /// Multiplies each of the 16 planes of `tiles` by its weights, for at most [`FILTERS`] filters.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`]; the filters exist, and both slices hold 16 planes of `grid`.
    unsafe fn multiply(
        &self,
        grid: Grid,
        filters: Range<usize>,
        buffers: &[HostBuffer],
        tiles: &[f32],
        products: &mut [f32],
    ) {
        let channels = self.input[1];
        let strides = &self.weights.layout.strides;
        let sizes = [filters.len(), grid.rows * grid.across, channels];
        for plane in 0..16 {
            let first = self.weights.at(buffers, [plane, filters.start]);
            let a = Matrix { first, down: strides[1], across: strides[2] };
            let b = Matrix::rows(tiles[plane * grid.plane(channels)..].as_ptr(), grid.pitch);
            let out = products[plane * grid.plane(FILTERS)..].as_mut_ptr();
            // SAFETY: the weights were checked against their buffer, and the rest is this thread's scratch.
            unsafe { f32::multiply(sizes, out, grid.pitch as isize, a, b) };
        }
    }

    /// Transforms one filter's `products` back, and leaves the band's results at the start of `lines`.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the filter exists.
    unsafe fn transform_back(
        &self,
        band: &Band,
        filter: usize,
        buffers: &[HostBuffer],
        products: &[f32],
        lines: &mut [f32],
    ) {
        let width = self.output[3];
        let len = band.height * width;
        let all_finite = vectorized(
            #[inline(always)]
            || {
                transform_output(band.grid, products, band.grid.plane(FILTERS), lines, width);
                lines[..len].iter().fold(true, |all, it| all & it.is_finite())
            },
        );
        if all_finite {
            return;
        }
        for (at, sum) in lines[..len].iter_mut().enumerate().filter(|(_, sum)| !sum.is_finite()) {
            let place = [band.image, filter, band.top + at / width, at % width];
            // SAFETY: the caller's promise, and the place lies in the band.
            *sum = unsafe { self.plain_sum(buffers, place) };
        }
    }

    /// One result summed without transforms, for when those leave it not finite.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the result exists.
    unsafe fn plain_sum(&self, buffers: &[HostBuffer], place: [usize; 4]) -> f32 {
        let [image, filter, top, left] = place;
        let untransformed = |u: [f32; 4]| [u[0], u[1] - u[2], u[3]];
        let mut sum = 0.0;
        for channel in 0..self.input[1] {
            // SAFETY: the weights have 16 planes of every filter and channel.
            let weight = |plane| unsafe { *self.weights.at(buffers, [plane, filter, channel]) };
            let columns =
                [0, 1, 2, 3].map(|at| untransformed([at, at + 4, at + 8, at + 12].map(weight)));
            for down in self.inside(0, top, 3) {
                let taps = untransformed(columns.map(|column| column[down]));
                for across in self.inside(1, left, 3) {
                    let at =
                        [image, channel, top + down - self.pads[0], left + across - self.pads[1]];
                    // SAFETY: `inside` leaves out the padding.
                    sum += taps[across] * unsafe { *self.x.at(buffers, at) };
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
        let band = self.band(block[0] as usize);
        let grid = band.grid;
        let &[_, filters, height, width] = &self.output[..] else {
            unreachable!("it has two spatial axes")
        };
        SCRATCH.with_borrow_mut(|scratch| {
            let Scratch { registers, tile, packed: [tiles, products], .. } = scratch;
            let tiles = tiles.take::<f32>(16 * grid.plane(self.input[1]));
            let products = products.take::<f32>(16 * grid.plane(FILTERS));
            let lines = tile.take::<f32>(band.input_lines() * band.input_width() + 4 * LANES);
            // SAFETY: the caller's promise.
            unsafe { self.transform_channels(&band, buffers, lines, tiles) };
            for first in band.filters.clone().step_by(FILTERS) {
                let batch = first..band.filters.end.min(first + FILTERS);
                // SAFETY: the caller's promise; the filters are the band's, and the scratch is sized above.
                unsafe { self.multiply(grid, batch.clone(), buffers, tiles, products) };
                for filter in batch {
                    let own = &products[(filter - first) * grid.pitch..];
                    // SAFETY: the caller's promise, and the filter is the band's.
                    unsafe { self.transform_back(&band, filter, buffers, own, lines) };
                    let start = ((band.image * filters + filter) * height + band.top) * width;
                    let points = start..start + band.height * width;
                    // SAFETY: the caller's promise; `lines` holds these points, and no other block has them.
                    unsafe { self.epilogue.points(points, lines.as_ptr(), buffers, registers) };
                }
            }
        });
    }
}
