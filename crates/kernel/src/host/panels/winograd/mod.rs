//! Winograd convolution. A block transforms some tiles of the input. Then, for a few panels at a time, it
//! multiplies each plane by its weights and transforms back, all within the cache.
//!
//! ```text
//! tile of N x N pixels --spread--> N² planes of [tiles, channels]
//!                                  x N² planes of [channels, filters]
//!                                  = N² planes of [tiles, filters] --collect--> tile of M x M pixels
//! ```

mod transforms;

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{DType, winograd};

use super::super::epilogue::{Epilogue, Lines, Registers};
use super::super::outlet::{Ending, Outlet};
use super::super::strips::Strips;
use super::super::vectors::{Instructions, Job, LANES, Vectors};
use super::super::{Room, SCRATCH, Scratch, Shape, Sliding, Strided};
use super::Operand;
use super::blocks::{Blocks, Demands, Extent, TILE_PANELS, TILE_ROWS};
use super::floats::Plain;
use super::tiles::Patch;
use crate::problem::Problem;
use crate::{Error, PanelProduct, Result};

/// The bytes of a block's transformed input and products, which stay in the second-level cache.
const BLOCK_BYTES: usize = 640 << 10;
/// The filters that are multiplied and transformed back together.
const FILTERS: usize = TILE_PANELS * LANES;

struct Kernel<const N: usize, const M: usize> {
    instructions: Instructions,
    epilogue: Epilogue,
    ending: Option<Ending>,
    buffer: usize,
    x: Strided,
    slides: [Sliding; 2],
    channels: usize,
    weights: Operand,
    /// The sizes of the result.
    height: usize,
    width: usize,
    filters: usize,
    blocks: Blocks,
}

/// `N` and `M` are the sides of a tile of the input and of the result.
pub(super) fn build<const N: usize, const M: usize>(
    problem: &Problem,
    product: &PanelProduct,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let x = numbers.strided(&product.x.layout)?;
    let input = numbers.sizes(&product.input)?;
    let output = numbers.sizes(&problem.shape)?;
    let is_plain = numbers.dtype(product.x.operand) == DType::F32 && x.strides.get(3) == Some(&1);
    let (&[images, height, width, filters], [down, across], true) =
        (&output[..], product.panels.windows(), is_plain)
    else {
        return Err(Error::Invalid("Winograd takes a float32 image with its channels last".into()));
    };
    let channels = input[3];
    let tiles = images * height.div_ceil(M) * width.div_ceil(M);
    let fitting = BLOCK_BYTES / (N * N * (channels + FILTERS) * size_of::<f32>());
    let demands = Demands {
        // With fewer tiles than this, the weights could not come from memory fast enough.
        most_rows: fitting.max(5 * TILE_ROWS),
        collecting: 1,
        depth: N * N * channels,
    };
    let whole = Extent { rows: tiles, panels: filters.div_ceil(LANES) };
    let blocks = Blocks::choose(whole, demands, threads);
    let kernel = Kernel::<N, M> {
        instructions: Instructions::fastest(),
        epilogue,
        ending: Ending::of(problem, numbers)?,
        buffer: numbers.buffer(product.x.operand),
        slides: [
            numbers.sliding(down, input[1], x.strides[1])?,
            numbers.sliding(across, input[2], x.strides[2])?,
        ],
        x,
        channels,
        weights: Operand::new(&product.weights, numbers)?,
        height,
        width,
        filters,
        blocks,
    };
    Ok((Arc::new(kernel), blocks.count()))
}

/// A pixel of the result.
#[derive(Clone, Copy)]
struct Pixel {
    image: usize,
    row: usize,
    column: usize,
}

/// For each plane, a row of floats for each tile of a block.
#[derive(Clone, Copy)]
struct Planes {
    planes: Strips,
    row_len: usize,
}

impl Planes {
    fn new(room: &mut Room, count: usize, tiles: usize, row_len: usize) -> Self {
        // An odd number of cache lines, so that the planes of one tile fall in different sets of the cache.
        let len = ((tiles * row_len / LANES) | 1) * LANES;
        Self { planes: Strips::dense(room.take::<f32>(count * len).as_mut_ptr(), len), row_len }
    }

    fn rows(self, plane: usize) -> Strips {
        Strips::dense(self.planes.skip(plane).first.cast::<f32>(), self.row_len)
    }

    /// Each plane from this tile and column on.
    #[inline(always)]
    fn at(self, tile: usize, column: usize) -> Strips {
        self.planes.past::<f32>(tile * self.row_len + column)
    }
}

impl<const N: usize, const M: usize> HostKernel for Kernel<N, M> {
    unsafe fn run(&self, [index, ..]: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        SCRATCH.with_borrow_mut(|scratch| {
            // SAFETY: the caller's promise.
            unsafe { self.instructions.run(Block { kernel: self, index, buffers, scratch }) }
        });
    }
}

/// To run it, the buffers must be as for [`HostKernel::run`].
struct Block<'a, const N: usize, const M: usize> {
    kernel: &'a Kernel<N, M>,
    index: u32,
    buffers: &'a [HostBuffer],
    scratch: &'a mut Scratch,
}

impl<const N: usize, const M: usize> Job for Block<'_, N, M> {
    unsafe fn run<V: Vectors>(self, v: V) {
        let Self { kernel, index, buffers, scratch } = self;
        let Scratch { registers, tile: staging, packed: [for_inputs, for_products], .. } = scratch;
        let [tiles, panels] = kernel.blocks.get(index);
        let row_len = kernel.channels.next_multiple_of(LANES);
        let inputs = Planes::new(for_inputs, N * N, tiles.len(), row_len);
        let products = Planes::new(for_products, N * N, tiles.len(), FILTERS);
        // SAFETY: the caller's promise. The planes have room for these tiles, and no other block has
        // them together with these panels.
        unsafe {
            for (place, tile) in tiles.clone().enumerate() {
                kernel.spread(v, kernel.corner(tile), buffers, inputs.at(place, 0));
            }
            for panel in panels.clone().step_by(TILE_PANELS) {
                let some = panel..panels.end.min(panel + TILE_PANELS);
                kernel.multiply(v, inputs, tiles.len(), some.clone(), buffers, products);
                let filters = panel * LANES..kernel.filters.min(some.end * LANES);
                kernel.finish(v, products, tiles.clone(), filters, buffers, (staging, registers));
            }
        }
    }
}

impl<const N: usize, const M: usize> Kernel<N, M> {
    /// The first pixel of a tile. They go across, then down, then through the images.
    fn corner(&self, tile: usize) -> Pixel {
        let across = self.width.div_ceil(M);
        let down = self.height.div_ceil(M);
        let line = tile / across;
        Pixel { image: line / down, row: line % down * M, column: tile % across * M }
    }

    /// Its place among the pixels of the result.
    fn number(&self, pixel: Pixel) -> usize {
        (pixel.image * self.height + pixel.row) * self.width + pixel.column
    }

    /// Where the window of `pixel` starts, which may be in the padding, and which of `len` rows and
    /// columns from there on are not.
    fn window(
        &self,
        pixel: Pixel,
        len: usize,
        buffers: &[HostBuffer],
    ) -> (*const f32, [Range<usize>; 2]) {
        let mut offset = self.x.offset + pixel.image as isize * self.x.strides[0];
        let inside =
            [(self.slides[0], pixel.row), (self.slides[1], pixel.column)].map(|(slide, start)| {
                offset += (start as isize - slide.pad as isize) * slide.pitch;
                let place = |edge: usize| edge.saturating_sub(start).min(len);
                place(slide.pad)..place(slide.pad + slide.size)
            });
        (buffers[self.buffer].ptr.cast::<f32>().wrapping_offset(offset), inside)
    }

    #[inline(always)]
    fn distance(&self, row: usize, column: usize) -> isize {
        row as isize * self.slides[0].pitch + column as isize * self.slides[1].pitch
    }

    /// Transforms every channel of the tile at `corner`.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and each of the `planes` has room for the channels in whole vectors.
    unsafe fn spread<V: Vectors>(
        &self,
        v: V,
        corner: Pixel,
        buffers: &[HostBuffer],
        planes: Strips,
    ) {
        let (start, [rows, columns]) = self.window(corner, N, buffers);
        v.enable(
            #[inline(always)]
            || {
                for (vector, channel) in (0..self.channels).step_by(LANES).enumerate() {
                    let lanes = LANES.min(self.channels - channel);
                    let start = start.wrapping_add(channel);
                    transforms::spread::<V, N>(
                        v,
                        #[inline(always)]
                        |row, column| match rows.contains(&row) && columns.contains(&column) {
                            // SAFETY: this pixel is not in the padding, and it has these channels.
                            true => unsafe {
                                v.load(start.wrapping_offset(self.distance(row, column)), lanes)
                            },
                            false => v.splat(0.0),
                        },
                        #[inline(always)]
                        // SAFETY: the caller's promise.
                        |plane, value| unsafe { planes.write(plane, vector, value) },
                    );
                }
            },
        );
    }

    /// # Safety
    ///
    /// As for [`HostKernel::run`]. The panels exist, and both kinds of planes have room for the tiles.
    unsafe fn multiply<V: Vectors>(
        &self,
        v: V,
        inputs: Planes,
        tiles: usize,
        panels: Range<usize>,
        buffers: &[HostBuffer],
        products: Planes,
    ) {
        let weights = self.weights.panels(panels.start, buffers);
        let plane_len = self.channels * LANES;
        for plane in 0..N * N {
            // While four planes are used, the next four are fetched: those of one panel during each.
            let ahead = (plane + 1).next_multiple_of(TILE_PANELS);
            let panel = plane % TILE_PANELS + ahead / (N * N) * TILE_PANELS;
            let upcoming = weights.skip(panel).past::<f32>(ahead % (N * N) * plane_len).first;
            let patch = Patch {
                rows: inputs.rows(plane),
                row_count: tiles,
                weights: weights.past::<f32>(plane * plane_len),
                panel_count: panels.len(),
                depth: self.channels,
                sums: products.rows(plane),
                outlet: None,
                upcoming: Some(Strips::dense(upcoming.cast::<f32>(), plane_len).span(TILE_PANELS)),
            };
            // SAFETY: the caller's promise.
            unsafe { Plain(patch).run(v) };
        }
    }

    /// Transforms the `products` back, and runs the epilogue, for the tiles of one line at a time.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`]. The products are those of these tiles and filters, which no other
    /// thread has.
    unsafe fn finish<V: Vectors>(
        &self,
        v: V,
        products: Planes,
        tiles: Range<usize>,
        filters: Range<usize>,
        buffers: &[HostBuffer],
        (staging, registers): (&mut Room, &mut Registers),
    ) {
        let mut tile = tiles.start;
        while tile < tiles.end {
            let corner = self.corner(tile);
            let width = (self.width - corner.column).min((tiles.end - tile) * M);
            let staged = staging.take::<f32>(M * width * filters.len()).as_mut_ptr();
            let (outlet, pitch) = match self.ending.as_ref().map(|it| it.outlet(buffers)) {
                Some(all) => {
                    (all.until(filters.end).at(self.number(corner), filters.start), self.width)
                }
                None => (Outlet::plain(staged, filters.len()), width),
            };
            for done in (0..width).step_by(M) {
                let place = Place {
                    corner: Pixel { column: corner.column + done, ..corner },
                    filter: filters.start,
                    outlet: outlet.at(done, 0),
                    pitch,
                };
                // SAFETY: the caller's promise, and the outlet has these pixels.
                unsafe { self.collect(v, products.at(tile - tiles.start, 0), &place, buffers) };
                tile += 1;
            }
            for row in (0..M.min(self.height - corner.row)).filter(|_| self.ending.is_none()) {
                let first = (self.number(corner) + row * self.width) * self.filters;
                let lines = Lines {
                    first: first + filters.start..first + filters.end,
                    count: width,
                    pitch: self.filters,
                    core: staged.wrapping_add(row * width * filters.len()),
                    core_pitch: filters.len(),
                };
                // SAFETY: the caller's promise, and these points were just staged.
                unsafe { self.epilogue.lines(lines, buffers, registers) };
            }
        }
    }

    /// Transforms one tile back.
    ///
    /// # Safety
    ///
    /// As for [`finish`](Self::finish).
    unsafe fn collect<V: Vectors>(
        &self,
        v: V,
        planes: Strips,
        place: &Place,
        buffers: &[HostBuffer],
    ) {
        let Place { corner, filter, outlet, pitch } = *place;
        let height = M.min(self.height - corner.row);
        let width = M.min(self.width - corner.column);
        v.enable(
            #[inline(always)]
            // SAFETY: the caller's promise, and only the pixels and filters of the result are put out.
            || unsafe {
                for (vector, done) in (0..outlet.columns).step_by(LANES).enumerate() {
                    let mut rows = transforms::collect::<V, N, M>(
                        v,
                        #[inline(always)]
                        |plane| planes.read(plane, vector),
                    );
                    let mut total = v.splat(0.0);
                    for row in &rows {
                        let mut sum = row[0];
                        for value in &row[1..] {
                            sum = v.add(sum, *value);
                        }
                        total = v.add(total, sum);
                    }
                    if !v.lanes(total).iter().fold(true, |all, it| all & it.is_finite()) {
                        rows = self.repaired(v, rows, corner, filter + done, buffers);
                    }
                    for (row, values) in rows.iter().enumerate().take(height) {
                        let outlet = outlet.at(row * pitch, done);
                        if width == M {
                            outlet.put(v, values.map(|value| [value]));
                            continue;
                        }
                        for (column, value) in values.iter().enumerate().take(width) {
                            outlet.at(column, 0).put(v, [[*value]]);
                        }
                    }
                }
            },
        );
    }

    /// The transforms subtract inputs from each other, so an infinite one leaves NaN where the plain sum
    /// has a value. This sums each result that is not finite again.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and `filter` starts a panel.
    #[cold]
    #[inline(never)]
    unsafe fn repaired<V: Vectors>(
        &self,
        v: V,
        mut rows: [[V::Floats; M]; M],
        corner: Pixel,
        filter: usize,
        buffers: &[HostBuffer],
    ) -> [[V::Floats; M]; M] {
        for (at, vector) in rows.as_flattened_mut().iter_mut().enumerate() {
            let pixel =
                Pixel { row: corner.row + at / M, column: corner.column + at % M, ..corner };
            let mut sums = v.lanes(*vector);
            for (filter, sum) in (filter..self.filters).zip(&mut sums) {
                if !sum.is_finite() {
                    // SAFETY: the caller's promise, and the filter exists.
                    *sum = unsafe { self.plain_sum(pixel, filter, buffers) };
                }
            }
            // SAFETY: the array has every lane.
            *vector = unsafe { v.load(sums.as_ptr(), LANES) };
        }
        rows
    }

    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the filter exists.
    unsafe fn plain_sum(&self, pixel: Pixel, filter: usize, buffers: &[HostBuffer]) -> f32 {
        let (start, [rows, columns]) = self.window(pixel, 3, buffers);
        let panel = self.weights.panels(filter / LANES, buffers).past::<f32>(filter % LANES);
        let mut sum = 0.0;
        for channel in 0..self.channels {
            // SAFETY: a panel has every plane of each channel.
            let weight =
                |plane| unsafe { panel.read(0, (plane * self.channels + channel) * LANES) };
            let taps = winograd::untransformed::<N>(weight);
            for row in rows.clone() {
                for column in columns.clone() {
                    let x = start.wrapping_offset(self.distance(row, column)).wrapping_add(channel);
                    // SAFETY: the rows and the columns leave out the padding.
                    sum += taps[row][column] * unsafe { *x };
                }
            }
            // Nothing changes a NaN, and an image that is full of them must not take long.
            if sum.is_nan() {
                break;
            }
        }
        sum
    }
}

/// Where the results of one tile go.
#[derive(Clone, Copy)]
struct Place {
    corner: Pixel,
    filter: usize,
    /// It starts at those, and has `pitch` rows for each row of pixels.
    outlet: Outlet,
    pitch: usize,
}
