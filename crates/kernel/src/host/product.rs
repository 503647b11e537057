//! Products and convolutions on the CPU: the `gemm` crate on one tile of the result per block, then
//! the epilogue while the tile is still in cache. Windows are unfolded one tile at a time.

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::DType;

use super::elements::Cursor;
use super::epilogue::{Epilogue, Lines};
use super::matrix::{Matrix, Number};
use super::{Room, SCRATCH, Scratch, Shape, Source, Strided, distance, even_stride, vectorized};
use crate::Result;
use crate::problem::{Problem, Product};

/// The least multiply-adds that are worth handing to another thread.
const GRAIN: usize = 400_000;
/// The floats in a tile of the result and in an unfolded or widened factor, so that both stay in cache.
const TILE: usize = 96 << 10;
const UNFOLDED: usize = 128 << 10;
/// Tiles are cut at multiples of the width of the microkernels.
const COLUMNS: usize = 64;

/// A factor, seen as a matrix of `axes` of the space by the depth.
struct Side {
    source: Source,
    axes: Range<usize>,
    /// Its strides along the axes and along the depth, if it can be read in place.
    in_place: Option<[isize; 2]>,
}

/// Part of one step of an unfolded factor: `len` places from `to`, read from `from` or else zero.
pub(super) struct Run {
    to: usize,
    len: usize,
    from: Option<isize>,
}

/// [`Kernel::run`] for one type of element.
type Runner = unsafe fn(&Kernel, usize, &[HostBuffer], &mut Scratch);

struct Kernel {
    runner: Runner,
    epilogue: Epilogue,
    shape: Vec<usize>,
    depth: Vec<usize>,
    sides: [Side; 2],
    /// `m`, `n` and `k`.
    extents: [usize; 3],
    tile: [usize; 2],
    direct: Option<DirectStore>,
}

/// Where the product goes if nothing follows it, and its rows are stored whole.
struct DirectStore {
    layout: Strided,
    /// The distance between rows.
    pitch: isize,
}

pub(super) fn build(
    problem: &Problem,
    product: &Product,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let shape = numbers.sizes(&problem.shape)?;
    let depth = numbers.sizes(&product.depth)?;
    let [batch, m, n, k] =
        [&shape[..product.m.start], &shape[product.m.clone()], &shape[product.n.clone()], &depth]
            .map(|sizes| sizes.iter().product::<usize>());
    let side = |factor, axes: &Range<usize>| {
        let source = numbers.source(factor)?;
        let outer = even_stride(&shape[axes.clone()], &source.space.strides[axes.clone()]);
        let in_place = outer
            .zip(even_stride(&depth, &source.depth))
            .filter(|_| !factor.is_padded())
            .map(Into::into);
        Ok(Side { source, axes: axes.clone(), in_place })
    };
    let sides = [side(&product.a, &product.m)?, side(&product.b, &product.n)?];

    let store = numbers.strided(&problem.store.layout)?;
    let along =
        |axes: &Range<usize>| even_stride(&shape[axes.clone()], &store.strides[axes.clone()]);
    let direct = along(&product.m)
        .filter(|_| problem.stores_core() && along(&product.n) == Some(1))
        .map(|pitch| DirectStore { layout: store.clone(), pitch });

    let copies = sides[1].in_place.is_none() || sides[1].source.dtype.is_half();
    let tile = choose_tile([batch, m, n, k], copies, threads);
    let blocks = batch * m.div_ceil(tile[0]) * n.div_ceil(tile[1]);
    let runner = match sides[0].source.dtype {
        DType::F16 | DType::BF16 | DType::F32 => Kernel::run::<f32>,
        DType::F64 => Kernel::run::<f64>,
        DType::I32 => Kernel::run::<i32>,
        DType::I64 => Kernel::run::<i64>,
        other => unreachable!("the builder widens a product of {other}"),
    };
    Ok((
        Arc::new(Kernel {
            runner,
            epilogue,
            shape,
            depth,
            sides,
            extents: [m, n, k],
            tile,
            direct,
        }),
        blocks,
    ))
}

/// The rows and columns of a tile: as large as the cache allows, then cut until the threads get
/// equal shares. Columns are cut first, since each block packs the columns that it needs.
fn choose_tile([batch, m, n, k]: [usize; 4], copies: bool, threads: usize) -> [usize; 2] {
    let mut down = m.div_ceil(512);
    let widest = (TILE / m.div_ceil(down)).min(if copies { UNFOLDED / k.max(1) } else { n });
    let panels = n.div_ceil(COLUMNS);
    let mut across = panels.div_ceil(widest.div_ceil(COLUMNS).max(1));
    let sharers = threads.min((batch * m * n).saturating_mul(k) / GRAIN).max(1);
    let columns = |across: usize| (panels.div_ceil(across) * COLUMNS).min(n);
    // The work of the busiest thread, if each takes the next block when it is free.
    let longest = |down: usize, across| {
        (batch * down * n.div_ceil(columns(across))).div_ceil(sharers)
            * m.div_ceil(down)
            * columns(across)
    };
    let cuts = (down..=(down * sharers).min(m)).flat_map(|down| {
        (across..=(across + 2 * sharers).min(panels)).map(move |across| (down, across))
    });
    // Each further row of tiles packs the columns again, which costs about as much as 24 rows do.
    if let Some(best) =
        cuts.min_by_key(|&(down, across)| longest(down, across) + down * 24 * batch * n / sharers)
    {
        (down, across) = best;
    }
    [m.div_ceil(down), columns(across)]
}

impl Kernel {
    /// The `places` of one side as the rows of a matrix, whose columns are the depth.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`].
    unsafe fn matrix<T: Number>(
        &self,
        side: &Side,
        item: usize,
        places: Range<usize>,
        buffers: &[HostBuffer],
        packed: &mut Room,
        runs: &mut Vec<Run>,
    ) -> Matrix<T> {
        let source = &side.source;
        let batch = ..self.sides[0].axes.start;
        let start =
            source.space.offset + distance(item, &self.shape[batch], &source.space.strides[batch]);
        let base = Cursor::new(buffers[source.buffer], source.dtype).moved(start);
        if let Some([outer, depth]) = side.in_place {
            let first = base.moved(places.start as isize * outer);
            // SAFETY: the factor was checked to lie in its buffer.
            return unsafe {
                first.matrix([places.len(), self.extents[2]], [outer, depth], packed)
            };
        }
        let width = places.len();
        let taps = self.depth[1..].iter().product::<usize>();
        let packed = packed.take::<T>(width * self.extents[2]);
        let step = source.space.strides[side.axes.end - 1];
        for tap in 0..taps {
            self.find_runs(side, places.clone(), tap, runs);
            vectorized(
                #[inline(always)]
                || {
                    for channel in 0..self.depth[0] {
                        let line = &mut packed[(channel * taps + tap) * width..][..width];
                        let base = base.moved(channel as isize * source.depth[0]);
                        for run in runs.iter() {
                            let out = &mut line[run.to..run.to + run.len];
                            match run.from {
                                // SAFETY: a run leaves out the padding, so it lies in the input.
                                Some(from) => unsafe { base.moved(from).read(out, step) },
                                None => out.iter_mut().for_each(|out| *out = T::default()),
                            }
                        }
                    }
                },
            );
        }
        Matrix::rows(packed.as_ptr(), width).transposed()
    }

    /// Cuts `places` into runs along the innermost axis, for one tap of the window.
    fn find_runs(&self, side: &Side, places: Range<usize>, tap: usize, runs: &mut Vec<Run>) {
        let Side { source, axes, .. } = side;
        let sizes = &self.shape[axes.clone()];
        let strides = &source.space.strides[axes.clone()];
        let line = sizes[sizes.len() - 1];
        let step = strides[sizes.len() - 1];
        let moved = distance(tap, &self.depth[1..], &source.depth[1..]);
        runs.clear();
        let mut place = places.start;
        while place < places.end {
            let len = (line - place % line).min(places.end - place);
            let mut inside = 0..len;
            let mut position = place;
            let mut tap = tap;
            for (index, (slide, size)) in
                source.slides.iter().rev().zip(sizes.iter().rev()).enumerate()
            {
                let at = position % size * slide.stride + tap % slide.taps * slide.dilation;
                position /= size;
                tap /= slide.taps;
                let steps_to =
                    |edge: usize| edge.saturating_sub(at).div_ceil(slide.stride).min(len);
                if index == 0 {
                    inside = steps_to(slide.pad)..steps_to(slide.pad + slide.size);
                } else if !(slide.pad..slide.pad + slide.size).contains(&at) {
                    inside = 0..0;
                }
            }
            let from = distance(place, sizes, strides) + moved + inside.start as isize * step;
            for (part, from) in
                [(0..inside.start, None), (inside.clone(), Some(from)), (inside.end..len, None)]
            {
                match runs.last_mut() {
                    _ if part.is_empty() => {}
                    Some(last) if last.from.is_none() && from.is_none() => last.len += part.len(),
                    _ => runs.push(Run {
                        to: place - places.start + part.start,
                        len: part.len(),
                        from,
                    }),
                }
            }
            place += len;
        }
    }
}

impl HostKernel for Kernel {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        // SAFETY: the caller's promise, and the runner is the one for the factors' type.
        SCRATCH.with_borrow_mut(|scratch| unsafe {
            (self.runner)(self, block[0] as usize, buffers, scratch)
        });
    }
}

impl Kernel {
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the factors hold `T`s or are widened to them.
    unsafe fn run<T: Number>(&self, block: usize, buffers: &[HostBuffer], scratch: &mut Scratch) {
        let Scratch { registers, tile, packed: [for_a, for_b], runs, .. } = scratch;
        let [m, n, k] = self.extents;
        let [height, width] = self.tile;
        let down = m.div_ceil(height);
        let across = n.div_ceil(width);
        let item = block / (down * across);
        let top = block / across % down * height;
        let left = block % across * width;
        let rows = top..m.min(top + height);
        let columns = left..n.min(left + width);
        let (out, pitch) = match &self.direct {
            Some(DirectStore { layout, pitch }) => {
                let batch = ..self.sides[0].axes.start;
                let start =
                    layout.offset + distance(item, &self.shape[batch], &layout.strides[batch]);
                let corner = start + top as isize * pitch + left as isize;
                (buffers[0].ptr.cast::<T>().wrapping_offset(corner), *pitch)
            }
            None => (tile.take(rows.len() * columns.len()).as_mut_ptr(), columns.len() as isize),
        };
        // SAFETY: the caller supplies the buffers that the factors and the store were checked
        // against; `out` is this block's own tile of the result, or this thread's scratch.
        unsafe {
            let a = self.matrix(&self.sides[0], item, rows.clone(), buffers, for_a, runs);
            let b = self.matrix(&self.sides[1], item, columns.clone(), buffers, for_b, runs);
            T::multiply([rows.len(), columns.len(), k], out, pitch, a, b.transposed());
        }
        if self.direct.is_some() {
            return;
        }
        let first = (item * m + top) * n + left;
        let lines = Lines {
            first: first..first + columns.len(),
            count: rows.len(),
            pitch: n,
            core: out,
            core_pitch: columns.len(),
        };
        // SAFETY: the caller's promise; the tile holds these points, and no other block has them.
        unsafe { self.epilogue.lines(lines, buffers, registers) };
    }
}
