//! Products whose weights were laid out in [`Panels`] when the model was loaded.
//!
//! A block takes some rows and some panels. It collects its rows once, and then computes a patch of sums
//! at a time, whose epilogue runs in registers, or else while the patch is still in the cache.

mod blocks;
mod decode;
mod floats;
mod input;
mod integers;
mod rounding;
#[cfg(test)]
mod tests;
mod tiles;
mod winograd;

use std::ops::Range;
use std::sync::Arc;

use streamloom_device_api::{HostBuffer, HostKernel};
use streamloom_graph::{Coding, DType, Panels};

use self::blocks::{Blocks, Demands, Extent, TILE_PANELS, TILE_ROWS};
use self::decode::{Codes, Decode, Floats, PerBlock, Scaling};
use self::floats::{Decoded, Plain, SLICE_LEN};
use self::input::Input;
use self::integers::{Bytes, Rounded};
use self::tiles::Patch;
use super::elements::Cursor;
use super::epilogue::{Epilogue, Lines};
use super::outlet::Ending;
use super::strips::Strips;
use super::vectors::{Instructions, LANES};
use super::{Room, SCRATCH, Scratch, Shape, Strided, pixels, vectorized};
use crate::problem::Problem;
use crate::{Error, PanelProduct, Result, View};

/// The bytes of a block's rows where they lie, of copies of them, and the sums in a patch, so that each
/// stays in the cache.
const ROW_BYTES: usize = 1 << 20;
const COPIED_BYTES: usize = 256 << 10;
const PATCH_SUMS: usize = 32 << 10;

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
    ending: Option<Ending>,
    panels: Panels,
    input: Input,
    weights: Operand,
    further: Vec<Operand>,
    columns: usize,
    /// The columns of each group.
    group_width: usize,
    blocks: Blocks,
}

pub(super) fn build(
    problem: &Problem,
    product: &PanelProduct,
    epilogue: Epilogue,
    numbers: Shape,
    threads: usize,
) -> Result<(Arc<dyn HostKernel>, usize)> {
    let (unit, element_bytes, ending) = match product.panels {
        Panels::Floats { .. } => (1, 4, Ending::of(problem, numbers)?),
        Panels::Codes(coding) => (coding.block as usize, 4, None),
        Panels::Bytes(_) => (4, 1, None),
        Panels::Narrow { .. } => {
            return pixels::of_narrow_groups(problem, product, epilogue, numbers, threads);
        }
        Panels::Winograd { side, .. } => {
            let build = if side == 2 { winograd::build::<4, 2> } else { winograd::build::<6, 4> };
            return build(problem, product, epilogue, numbers, threads);
        }
    };
    let mut sizes = numbers.sizes(&problem.shape)?;
    let columns = sizes.pop().expect("a product has columns");
    let groups = product.panels.groups() as usize;
    let group_width = columns / groups;
    let depth = numbers.count(&[product.depth()])?.next_multiple_of(unit);
    let input = Input::new(product, &sizes, depth, numbers)?;
    let copies_windows = !input.is_in_place() && !product.panels.windows().is_empty();
    let bytes = if copies_windows { COPIED_BYTES } else { ROW_BYTES };
    let demands = Demands {
        most_rows: (bytes / (depth * element_bytes)).clamp(9 * TILE_ROWS, 32 * TILE_ROWS),
        collecting: if input.is_in_place() { 0 } else { 2 },
        depth,
    };
    let whole =
        Extent { rows: sizes.iter().product(), panels: groups * group_width.div_ceil(LANES) };
    let blocks = Blocks::choose(whole, demands, threads);
    let further = product.further.iter().map(|view| Operand::new(view, numbers));
    let kernel = Kernel {
        instructions: Instructions::fastest(),
        epilogue,
        ending,
        panels: product.panels.clone(),
        input,
        weights: Operand::new(&product.weights, numbers)?,
        further: further.collect::<Result<_>>()?,
        columns,
        group_width,
        blocks,
    };
    Ok((Arc::new(kernel), blocks.count()))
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
        let [rows, panels] = self.blocks.get(index);
        let per_group = self.group_width.div_ceil(LANES);
        SCRATCH.with_borrow_mut(|scratch| {
            for group in panels.start / per_group..panels.end.div_ceil(per_group) {
                let first = group * per_group;
                let own = panels.start.max(first)..panels.end.min(first + per_group);
                // SAFETY: the caller supplies the buffers that every view was checked against.
                unsafe { self.run_group(rows.clone(), group, own, buffers, scratch) };
            }
        });
    }
}

impl Kernel {
    /// # Safety
    ///
    /// As for [`HostKernel::run`]. The panels are of that group, and no other thread has them for these rows.
    unsafe fn run_group(
        &self,
        rows: Range<usize>,
        group: usize,
        panels: Range<usize>,
        buffers: &[HostBuffer],
        scratch: &mut Scratch,
    ) {
        let Scratch { registers, tile, packed: [copies, slice], widened, .. } = scratch;
        // SAFETY: the caller's promise.
        let collected = unsafe { self.collect(rows.clone(), group, buffers, copies, widened) };
        let padding = group * (self.group_width.next_multiple_of(LANES) - self.group_width);
        let end = (group + 1) * self.group_width;
        let outlet = self.ending.as_ref().map(|ending| ending.outlet(buffers).until(end));
        let per_patch = (PATCH_SUMS / (rows.len() * LANES)).next_multiple_of(TILE_PANELS);
        for panel in panels.clone().step_by(per_patch) {
            let column = panel * LANES - padding;
            let panel_count = per_patch.min(panels.end - panel);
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
                outlet: outlet.map(|outlet| outlet.at(rows.start, column)),
            };
            // SAFETY: the rows were just collected, the panels exist, and the sums are this thread's.
            unsafe { self.multiply(patch, collected.blocks, panel, buffers, slice) };
            if outlet.is_some() {
                continue;
            }
            let first = rows.start * self.columns + column;
            let lines = Lines {
                first: first..first + pitch.min(end - column),
                count: rows.len(),
                pitch: self.columns,
                core: sums,
                core_pitch: pitch,
            };
            // SAFETY: the patch holds these points, and no other block has them.
            unsafe { self.epilogue.lines(lines, buffers, registers) };
        }
    }

    /// # Safety
    ///
    /// As for [`HostKernel::run`], and the rows and the group exist.
    unsafe fn collect(
        &self,
        rows: Range<usize>,
        group: usize,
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
                    elements: self.input.rows(rows, group, padding, buffers, copies),
                    blocks: None,
                };
            }
            let elements = self.input.rows(rows, group, 0_f32, buffers, copies);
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
                Panels::Floats { .. } if self.weights.dtype == DType::F32 => {
                    instructions.run(Plain(patch))
                }
                Panels::Floats { .. } => decoded(instructions, patch, Floats::<true>(words), slice),
                Panels::Narrow { .. } | Panels::Winograd { .. } => {
                    unreachable!("they have kernels of their own")
                }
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
