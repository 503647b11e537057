//! What every template works with, and the ways to spread its work over a grid.

use streamloom_device_api::{DeviceClass, DeviceInfo, Dialect};
use streamloom_graph::{DType, Dim};

use crate::View;
use crate::ir::{ArrayId, Builder, Type, Val};
use crate::layout::ends_adjacent;
use crate::problem::{Ensemble, Factor, Problem, computed_as};
use crate::sizes::{Sizes, always_multiple_of};
use crate::uses::TypedBuffer;

/// The threads in a block, for templates that have no reason to choose.
pub(super) const THREADS: u32 = 256;
/// The threads that a GPU runs in step, and the floats in the least that it fetches from memory.
pub(super) const WARP: u32 = 32;
pub(super) const SECTOR: u32 = 8;

/// What a template works with.
#[derive(Clone, Copy)]
pub(super) struct Context<'b> {
    pub b: &'b Builder,
    /// All that the launch computes, and the part of it whose formula the hooks apply.
    pub ensemble: &'b Ensemble,
    pub problem: &'b Problem,
    /// The operand that a prelude stores to, and the shared memory that stands for it.
    pub shared_operand: Option<(usize, ArrayId)>,
    pub buffers: &'b [TypedBuffer],
    pub constants: &'b [usize],
    pub device: &'b DeviceInfo,
    pub sizes: &'b Sizes<'b>,
    /// Whether quicker arithmetic may stand in for the formula's, where it has [slack](super::slack).
    pub is_rounded: bool,
}

/// What a template gives back: the threads in a block, and the blocks along two axes.
pub(super) struct Geometry {
    pub threads: u32,
    pub grid: [Dim; 2],
}

impl<'b> Context<'b> {
    pub fn is_gpu(self) -> bool {
        self.device.class == DeviceClass::Gpu
    }

    /// The same for another of the ensemble's problems.
    pub fn turned_to(self, problem: &'b Problem) -> Self {
        let is_half = problem.formula.dtype(problem.result).is_half();
        Self { problem, is_rounded: self.device.dialect == Dialect::Cuda && is_half, ..self }
    }

    pub fn array(self, operand: usize) -> ArrayId {
        if let Some((_, shared)) = self.shared_operand.filter(|(own, _)| *own == operand) {
            return shared;
        }
        let position = self.buffers.iter().position(|buffer| buffer.operand == operand);
        ArrayId(position.expect("every operand of a problem is among its uses"))
    }

    /// The type of a view's elements in a register.
    pub fn element(self, view: &View) -> Type {
        self.b.element(self.array(view.operand))
    }

    /// As [`below`], but a general kernel always makes the test.
    pub fn within(self, index: Val<'b>, end: &Dim, tile: u32) -> Option<Val<'b>> {
        if self.b.is_general() {
            Some(index.less(self.b.own_size(end)))
        } else {
            below(index, end, tile)
        }
    }

    /// The type of a view's elements in memory.
    pub fn stored_type(self, view: &View) -> DType {
        // Shared memory comes after the buffers.
        self.buffers.get(self.array(view.operand).0).map_or(DType::F32, |buffer| buffer.dtype)
    }

    /// Whether a view's elements are float32 in a register.
    pub fn holds_floats(self, view: &View) -> bool {
        computed_as(self.stored_type(view)) == DType::F32
    }

    pub fn holds_bytes(self, view: &View) -> bool {
        matches!(self.stored_type(view), DType::U8 | DType::I8)
    }

    /// Whether no launch ever writes anything that `factor` reads.
    pub fn is_constant(self, factor: &Factor) -> bool {
        factor.views().all(|view| self.constants.contains(&view.operand))
    }

    /// Runs `body` in each of `blocks` blocks, given the block's number. More blocks than one axis
    /// of a grid takes are folded onto a second.
    pub fn launch(self, threads: u32, blocks: Dim, body: impl FnOnce(Val<'b>)) -> Geometry {
        let limit = self.device.limits.max_grid[0];
        if !self.sizes.less(limit, &blocks) {
            body(self.b.block(0));
            return Geometry { threads, grid: [blocks, Dim::ONE] };
        }
        let block = self.b.block(1) * limit + self.b.block(0);
        self.b.when(Some(block.less(&blocks)), || body(block));
        Geometry { threads, grid: [limit.into(), blocks.ceil_div(limit)] }
    }

    /// Runs `body` in one thread for each of `count` items, given the item's number.
    pub fn for_each(self, count: &Dim, body: impl FnOnce(Val<'b>)) -> Geometry {
        // A software device gives whole blocks to its cores, so small ones share the work out better.
        let threads = if self.is_gpu() { THREADS } else { 32 };
        self.launch(threads, count.ceil_div(threads), |block| {
            let item = block * threads + self.b.thread();
            self.b.when(self.within(item, count, threads), || body(item));
        })
    }
}

/// The test that `index` is below `end`, unless whole tiles always reach `end` exactly.
pub(super) fn below<'b>(index: Val<'b>, end: &Dim, tile: u32) -> Option<Val<'b>> {
    (*end == 0 || !always_multiple_of(end, tile)).then(|| index.less(end))
}

/// Whether the steps of the depth are neighbouring elements of `factor`, and not taps of a window.
pub(super) fn runs_along(factor: &Factor, depth: &[Dim]) -> bool {
    let has_no_taps = factor.slides.iter().all(|slide| slide.window.size == 1);
    factor.codes.is_some() || (has_no_taps && ends_adjacent(depth, &factor.depth_strides))
}
