//! Products whose weights were laid out in [`Panels`] when the model was loaded.
//!
//! A block takes some rows and some panels. It collects its rows once, and then computes a patch of sums
//! at a time, whose epilogue runs while the patch is still in the cache.

mod decode;
mod floats;
mod input;
mod integers;
mod rounding;
#[cfg(test)]
mod tests;
mod tiles;
mod vectors;

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{Coding, DType, Panels};

use self::decode::{Codes, Decode, Floats, PerBlock, Scaling};
use self::floats::{Decoded, Plain, SLICE_LEN};
use self::input::Input;
use self::integers::{Bytes, Rounded};
use self::tiles::{Patch, Strips};
use self::vectors::{Instructions, LANES};
use super::elements::Cursor;
use super::epilogue::{Epilogue, Lines};
use super::{Room, SCRATCH, Scratch, Shape, Strided, vectorized};
use crate::problem::Problem;
use crate::{Error, PanelProduct, Result, View};

/// The least multiply-adds that are worth handing to another thread. Each weight counts for some rows
/// more than there are, since it comes from memory.
const GRAIN: usize = 400_000;
const ROWS_PER_LOAD: usize = 12;
/// What collecting a row costs, in panels that it is multiplied by.
const PANELS_PER_COPY: usize = 2;
/// The bytes of a block's rows, and the sums in a patch, so that both stay in the cache.
const ROW_BYTES: usize = 1 << 20;
const PATCH_SUMS: usize = 32 << 10;
/// Blocks and patches are cut at multiples of the largest register tile.
const TILE_ROWS: usize = 6;
const TILE_PANELS: usize = 4;

/// An input other than the rows.
struct Operand {
    buffer: usize,
    dtype: DType,
    layout: Strided,
}

impl Operand {
    fn new(view: &View, numbers: Shape) -> Result<Self> {
        let layout = numbers.strided(&view.layout)?;
        if layout.strides.get(1).is_some_and(|stride| *stride != 1) {
            return Err(Error::Invalid("the elements of a panel must be adjacent".into()));
        }
        Ok(Self {
            buffer: numbers.buffer(view.operand),
            dtype: numbers.dtype(view.operand),
            layout,
        })
    }

    fn start(&self, buffers: &[HostBuffer]) -> *const u8 {
        Cursor::new(buffers[self.buffer], self.dtype).moved(self.layout.offset).address()
    }

    /// Its panels from this one on.
    fn panels(&self, first: usize, buffers: &[HostBuffer]) -> Strips {
        let pitch = self.layout.strides[0] * self.dtype.size() as isize;
        Strips { first: self.start(buffers), pitch }.skip(first)
    }
}

struct Kernel {
    instructions: Instructions,
    epilogue: Epilogue,
    panels: Panels,
    input: Input,
    weights: Operand,
    further: Vec<Operand>,
    rows: usize,
    columns: usize,
    block: Block,
}

/// The most that a block takes.
#[derive(Clone, Copy)]
struct Block {
    rows: usize,
    panels: usize,
}

pub(super) fn build(
    problem: &Problem,
    product: &PanelProduct,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let mut sizes = numbers.sizes(&problem.shape)?;
    let columns = sizes.pop().expect("a product has columns");
    let rows: usize = sizes.iter().product();
    let (unit, element_bytes) = match product.panels {
        Panels::Floats => (1, 4),
        Panels::Codes(coding) => (coding.block as usize, 4),
        Panels::Bytes(_) => (4, 1),
    };
    let depth = numbers.count(&[product.depth()])?.next_multiple_of(unit);
    let input = Input::new(product, &sizes, depth, numbers)?;
    let whole = Block { rows, panels: columns.div_ceil(LANES) };
    let most_rows = (ROW_BYTES / (depth * element_bytes)).clamp(8 * TILE_ROWS, 32 * TILE_ROWS);
    let block = choose_block(whole, most_rows, &input, threads);
    let further = product.further.iter().map(|view| Operand::new(view, numbers));
    let kernel = Kernel {
        instructions: Instructions::fastest(),
        epilogue,
        panels: product.panels.clone(),
        input,
        weights: Operand::new(&product.weights, numbers)?,
        further: further.collect::<Result<_>>()?,
        rows,
        columns,
        block,
    };
    Ok((Arc::new(kernel), block.count_in(whole)))
}

impl Block {
    fn count_in(self, whole: Self) -> usize {
        whole.rows.div_ceil(self.rows) * whole.panels.div_ceil(self.panels)
    }
}

/// The cut that leaves the busiest thread the least work. Each block collects its rows and loads its
/// weights for itself, so more blocks are more work in all.
fn choose_block(whole: Block, most_rows: usize, input: &Input, threads: usize) -> Block {
    let copying = if input.is_in_place() { 0 } else { PANELS_PER_COPY };
    let work = |block: Block| (block.rows + ROWS_PER_LOAD) * (block.panels + copying);
    let sharers = (work(whole).saturating_mul(LANES * input.depth) / GRAIN).clamp(1, threads);
    let fewest_down = whole.rows.div_ceil(most_rows);
    let cut = |down: usize, across: usize| Block {
        rows: whole.rows.div_ceil(down).next_multiple_of(TILE_ROWS).min(whole.rows),
        panels: whole.panels.div_ceil(across).next_multiple_of(TILE_PANELS).min(whole.panels),
    };
    let cuts = (fewest_down..fewest_down + sharers)
        .flat_map(|down| (1..=sharers).map(move |across| cut(down, across)));
    cuts.min_by_key(|block| block.count_in(whole).div_ceil(sharers) * work(*block)).unwrap_or(whole)
}

/// A block's rows, as its product reads them.
#[derive(Clone, Copy)]
struct Rows {
    elements: Strips,
    /// Present if they were [rounded](rounding).
    blocks: Option<Strips>,
}

impl HostKernel for Kernel {
    unsafe fn run(&self, [index, ..]: [u32; 3], buffers: &[HostBuffer], _: &[u32]) {
        let all_panels = self.columns.div_ceil(LANES);
        let across = all_panels.div_ceil(self.block.panels);
        let top = index as usize / across * self.block.rows;
        let left = index as usize % across * self.block.panels;
        let rows = top..self.rows.min(top + self.block.rows);
        let end = all_panels.min(left + self.block.panels);
        let per_patch = (PATCH_SUMS / (rows.len() * LANES)).next_multiple_of(TILE_PANELS);
        SCRATCH.with_borrow_mut(|scratch| {
            let Scratch { registers, tile, packed: [copies, slice], widened, .. } = scratch;
            // SAFETY: the caller supplies the buffers that every view was checked against.
            let collected = unsafe { self.collect(rows.clone(), buffers, copies, widened) };
            for panel in (left..end).step_by(per_patch) {
                let panel_count = per_patch.min(end - panel);
                let pitch = panel_count * LANES;
                let sums = tile.take::<u32>(rows.len() * pitch).as_mut_ptr();
                let patch = Patch {
                    rows: collected.elements,
                    row_count: rows.len(),
                    weights: self.weights.panels(panel, buffers),
                    panel_count,
                    upcoming: None,
                    depth: self.input.depth,
                    sums: Strips::dense(sums, pitch),
                };
                // SAFETY: the rows were just collected, the panels exist, and the sums are this thread's.
                unsafe { self.multiply(patch, collected.blocks, panel, buffers, slice) };

                let first = top * self.columns + panel * LANES;
                let lines = Lines {
                    first: first..first + pitch.min(self.columns - panel * LANES),
                    count: rows.len(),
                    pitch: self.columns,
                    core: sums,
                    core_pitch: pitch,
                };
                // SAFETY: the patch holds these points, and no other block has them.
                unsafe { self.epilogue.lines(lines, buffers, registers) };
            }
        });
    }
}

impl Kernel {
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the rows exist.
    unsafe fn collect(
        &self,
        rows: Range<usize>,
        buffers: &[HostBuffer],
        copies: &mut Room,
        for_rounding: &mut [Room; 2],
    ) -> Rows {
        let count = rows.len();
        // SAFETY: the caller's promise, and each kind of panels has an input of that type.
        unsafe {
            if let Panels::Bytes(_) = self.panels {
                let padding = self.further.first().map_or(0, |it| *it.start(buffers));
                return Rows {
                    elements: self.input.rows(rows, padding, buffers, copies),
                    blocks: None,
                };
            }
            let elements = self.input.rows(rows, 0_f32, buffers, copies);
            match self.panels {
                Panels::Codes(coding)
                    if coding.may_round && coding.block <= rounding::LONGEST_BLOCK =>
                {
                    round_rows(elements, count, self.input.depth, coding, for_rounding)
                }
                _ => Rows { elements, blocks: None },
            }
        }
    }

    /// Computes the sums of `patch`, which starts at `panel`.
    ///
    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the strips of `patch` and `blocks` are valid.
    unsafe fn multiply(
        &self,
        patch: Patch,
        blocks: Option<Strips>,
        panel: usize,
        buffers: &[HostBuffer],
        slice: &mut Room,
    ) {
        let instructions = self.instructions;
        let words = patch.weights;
        let per_block =
            |it: &Operand| PerBlock { panels: it.panels(panel, buffers), dtype: it.dtype };
        // SAFETY: the caller's promise, and each job is the one for the weights' form.
        unsafe {
            match self.panels {
                Panels::Bytes(_) => instructions.run(Bytes(patch)),
                Panels::Floats if self.weights.dtype == DType::F32 => {
                    instructions.run(Plain(patch))
                }
                Panels::Floats => decoded(instructions, patch, Floats::<true>(words), slice),
                Panels::Codes(coding) => {
                    let scales = per_block(&self.further[0]);
                    let zeros = self.further.get(1).map(per_block);
                    let scaling = &Scaling::new(coding, scales, zeros);
                    match (blocks, coding.bits) {
                        (Some(blocks), 4) => {
                            instructions.run(Rounded::<4> { patch, blocks, scaling })
                        }
                        (Some(blocks), _) => {
                            instructions.run(Rounded::<8> { patch, blocks, scaling })
                        }
                        (None, 4) => {
                            decoded(instructions, patch, Codes::<4> { words, scaling }, slice)
                        }
                        (None, _) => {
                            decoded(instructions, patch, Codes::<8> { words, scaling }, slice)
                        }
                    }
                }
            }
        }
    }
}

/// # Safety
///
/// As for running a [`Decoded`].
unsafe fn decoded(instructions: Instructions, patch: Patch, weights: impl Decode, room: &mut Room) {
    let slice = room.take::<f32>(SLICE_LEN);
    let slice = slice.first_chunk_mut().expect("that many were taken");
    // SAFETY: the caller's promise.
    unsafe { instructions.run(Decoded { patch, weights, slice }) }
}

/// # Safety
///
/// `rows` has `count` strips of `depth` aligned floats.
unsafe fn round_rows(
    rows: Strips,
    count: usize,
    depth: usize,
    coding: Coding,
    [for_elements, for_blocks]: &mut [Room; 2],
) -> Rows {
    let blocks_per_row = depth / coding.block as usize;
    let elements = for_elements.take::<i8>(count * depth);
    let blocks = for_blocks.take::<[f32; 2]>(count * blocks_per_row);
    vectorized(
        #[inline(always)]
        || {
            let places =
                elements.chunks_exact_mut(depth).zip(blocks.chunks_exact_mut(blocks_per_row));
            for (row, (elements, blocks)) in places.enumerate() {
                // SAFETY: the caller's promise.
                let row = unsafe { std::slice::from_raw_parts(rows.skip(row).first.cast(), depth) };
                rounding::round_row(row, coding, elements, blocks);
            }
        },
    );
    Rows {
        elements: Strips::dense(elements.as_ptr(), depth),
        blocks: Some(Strips::dense(blocks.as_ptr(), blocks_per_row)),
    }
}
