//! Kernels for the CPU, built for one shape. They share nothing with the templates but the problem.

mod attention;
mod elements;
mod epilogue;
mod few_queries;
mod halves;
mod lanes;
mod matrix;
mod outlet;
mod panels;
mod pixels;
mod product;
mod stencil;
mod strips;
mod vectors;

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rten_simd::{Isa, SimdOp};
use streamloom_device_api::{Code, HostBuffer, HostKernel, Kernel};
use streamloom_graph::{Bindings, DType, Dim, Window};

use crate::problem::{Factor, Kind, Problem};
use crate::uses::TypedBuffer;
use crate::{Layout, Result};
use epilogue::{Epilogue, Registers};

/// The least work, in elements visited, that is worth handing to another thread.
const GRAIN: usize = 16 << 10;
/// More blocks than threads even out the threads' finishing times.
const BLOCKS_PER_THREAD: usize = 4;

/// The kernel for `problem` at one shape, and its number of blocks.
pub(crate) fn build(
    problem: &Problem,
    buffers: &[TypedBuffer],
    bindings: &Bindings,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let shape = Shape { buffers, bindings };
    let epilogue = Epilogue::new(problem, shape)?;
    let (len, row) = match &problem.kind {
        Kind::Product(it) => return product::build(problem, it, epilogue, shape, threads),
        Kind::Stencil(it) => {
            return match pixels::build(problem, it, shape, threads)? {
                Some(built) => Ok(built),
                None => stencil::build(problem, it, epilogue, shape, threads),
            };
        }
        Kind::Attention(it, _) => return attention::build(problem, it, epilogue, shape, threads),
        Kind::Winograd(_) => unreachable!("the CPU has those weights in panels"),
        Kind::Panels(it) => return panels::build(problem, it, epilogue, shape, threads),
        Kind::Joined(_) => unreachable!("only CUDA joins within a launch"),
        Kind::Pointwise => (shape.count(&problem.shape)?, None),
        Kind::Rows { first } => {
            let [items, points] = epilogue.row_items(shape.count(&problem.shape[..*first])?);
            (items, Some(points))
        }
    };
    let per_block = share(len, row.unwrap_or(1), threads);
    let sweep = Sweep { epilogue, len, per_block, by_rows: row.is_some() };
    Ok((Arc::new(sweep), len.div_ceil(per_block)))
}

/// A host function that takes no scalars, as a kernel.
pub(crate) fn kernel(name: &str, function: Arc<dyn HostKernel>, buffers: usize) -> Arc<Kernel> {
    Arc::new(Kernel::new(name, Code::Host(function), [1; 3], buffers as u32, 0))
}

/// How many of `items`, each of which is `work`, one block takes.
fn share(items: usize, work: usize, threads: usize) -> usize {
    let most = if threads == 1 { 1 } else { threads * BLOCKS_PER_THREAD };
    items.div_ceil((items.saturating_mul(work) / GRAIN).clamp(1, most)).max(1)
}

/// A formula over points or over rows, with no core.
struct Sweep {
    epilogue: Epilogue,
    len: usize,
    per_block: usize,
    by_rows: bool,
}

impl HostKernel for Sweep {
    unsafe fn run(&self, block: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let start = block[0] as usize * self.per_block;
        let items = start..self.len.min(start + self.per_block);
        SCRATCH.with_borrow_mut(|scratch| {
            // SAFETY: the buffers are those that the epilogue was built for, and no other block has these items.
            unsafe {
                match self.by_rows {
                    true => self.epilogue.rows(items, buffers, &mut scratch.registers),
                    false => self.epilogue.points(
                        items,
                        std::ptr::null::<f32>(),
                        buffers,
                        &mut scratch.registers,
                    ),
                }
            }
        });
    }
}

/// Turns a problem's symbolic parts into numbers.
#[derive(Clone, Copy)]
struct Shape<'a> {
    buffers: &'a [TypedBuffer],
    bindings: &'a Bindings,
}

/// Positions in a buffer, in elements.
#[derive(Clone, Debug)]
struct Strided {
    offset: isize,
    strides: Vec<isize>,
}

/// A [`Factor`] in numbers.
struct Source {
    buffer: usize,
    dtype: DType,
    space: Strided,
    depth: Vec<isize>,
    slides: Vec<Sliding>,
}

#[derive(Clone, Copy)]
struct Sliding {
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: usize,
    size: usize,
    pitch: isize,
}

impl Sliding {
    /// How far into the padded axis a window may start, and have no tap in the padding.
    #[inline(always)]
    fn clear_starts(&self) -> Range<usize> {
        self.pad..(self.pad + self.size).saturating_sub((self.taps - 1) * self.dilation)
    }

    /// The taps that miss the padding, for a window that starts this far into the padded axis.
    #[inline(always)]
    fn taps_inside(&self, start: usize) -> Range<usize> {
        let before =
            |edge: usize| edge.saturating_sub(start).div_ceil(self.dilation).min(self.taps);
        before(self.pad)..before(self.pad + self.size)
    }
}

impl Shape<'_> {
    fn signed(self, dim: &Dim) -> Result<isize> {
        Ok(dim.eval(self.bindings)? as isize)
    }

    fn count(self, dims: &[Dim]) -> Result<usize> {
        Ok(self.signed(&Dim::product(dims))? as usize)
    }

    fn sizes(self, dims: &[Dim]) -> Result<Vec<usize>> {
        dims.iter().map(|dim| Ok(self.signed(dim)? as usize)).collect()
    }

    fn strides(self, dims: &[Dim]) -> Result<Vec<isize>> {
        dims.iter().map(|dim| self.signed(dim)).collect()
    }

    fn strided(self, layout: &Layout) -> Result<Strided> {
        Ok(Strided {
            offset: self.signed(&layout.offset)?,
            strides: self.strides(&layout.strides)?,
        })
    }

    fn buffer(self, operand: usize) -> usize {
        let position = self.buffers.iter().position(|buffer| buffer.operand == operand);
        position.expect("every operand of a problem is among its uses")
    }

    fn dtype(self, operand: usize) -> DType {
        self.buffers[self.buffer(operand)].dtype
    }

    /// `window` over an axis of `size` elements that lie `pitch` apart.
    fn sliding(self, window: &Window, size: usize, pitch: isize) -> Result<Sliding> {
        Ok(Sliding {
            taps: window.size as usize,
            stride: window.stride as usize,
            dilation: window.dilation as usize,
            pad: self.signed(&window.pads[0])? as usize,
            size,
            pitch,
        })
    }

    fn source(self, factor: &Factor) -> Result<Source> {
        let slides = factor.slides.iter().map(|slide| {
            let size = self.signed(&slide.size)? as usize;
            self.sliding(&slide.window, size, self.signed(&slide.pitch)?)
        });
        Ok(Source {
            buffer: self.buffer(factor.view.operand),
            dtype: self.dtype(factor.view.operand),
            space: self.strided(&factor.view.layout)?,
            depth: self.strides(&factor.depth_strides)?,
            slides: slides.collect::<Result<_>>()?,
        })
    }
}

/// How far row-major `position` within `sizes` moves something with these strides.
fn distance(mut position: usize, sizes: &[usize], strides: &[isize]) -> isize {
    let mut sum = 0;
    for (size, stride) in sizes.iter().zip(strides).rev() {
        if position == 0 {
            break;
        }
        sum += (position % size) as isize * stride;
        position /= size;
    }
    sum
}

/// The one stride that steps through all of the axes, if there is one.
fn even_stride(sizes: &[usize], strides: &[isize]) -> Option<isize> {
    let mut axes = sizes.iter().zip(strides).rev().filter(|(size, _)| **size > 1);
    let Some((&size, &first)) = axes.next() else { return Some(1) };
    axes.try_fold(size as isize * first, |next, (size, stride)| {
        (*stride == next).then(|| next * *size as isize)
    })?;
    Some(first)
}

/// Working memory that a thread keeps between blocks, so that a warm run allocates nothing. Its
/// size follows the tiles, not the tensors, and it carries nothing from one block to the next.
#[derive(Default)]
struct Scratch {
    registers: Registers,
    tile: Room,
    packed: [Room; 2],
    widened: [Room; 2],
    runs: Vec<product::Run>,
    taps: Vec<pixels::Tap>,
    buffers: Vec<HostBuffer>,
}

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

/// Memory for elements of any type, which starts at a cache line.
#[derive(Default)]
struct Room(Vec<u64>);

impl Room {
    /// Its first `len` elements, grown if need be.
    fn take<T: bytemuck::Pod>(&mut self, len: usize) -> &mut [T] {
        let words = (len * size_of::<T>()).div_ceil(8);
        self.0.resize(self.0.len().max(words + 8), 0);
        let skipped = self.0.as_ptr().align_offset(64).min(8);
        &mut bytemuck::cast_slice_mut(&mut self.0[skipped..])[..len]
    }
}

/// Runs `body`, which must be `#[inline(always)]`, compiled for the widest vectors that this CPU has.
pub(crate) fn vectorized<R>(body: impl FnOnce() -> R) -> R {
    struct Body<F>(F);

    impl<R, F: FnOnce() -> R> SimdOp for Body<F> {
        type Output = R;

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> R {
            (self.0)()
        }
    }

    Body(body).dispatch()
}

/// Asks for the cache line at `address`, which need not be valid, to be brought into the second level.
#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
