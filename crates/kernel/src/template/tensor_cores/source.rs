//! Where a factor lies in device memory, and by which route it can reach shared memory.

use std::ops::Range;

use streamloom_graph::{BinaryOp, DType, Dim};

use super::swizzle::PIECE;
use crate::ir::Val;
use crate::layout::{Run, collapse, single_stride};
use crate::problem::Factor;
use crate::template::context::Context;
use crate::template::hooks::Point;

/// The axes of the batch, and a block's place in them.
pub(in crate::template) type Item<'b> = (Range<usize>, Val<'b>);

/// How a factor reaches shared memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// By asynchronous copies along the depth. A row of shared memory is a line.
    Copied,
    /// By copies across the lines. A row is one depth, and fragments are transposed as they are loaded.
    Transposed,
    /// Loaded `width` at a time, converted, and laid out as if `Copied`. It suits any layout and type.
    Registers { width: u32, along_depth: bool },
}

/// A factor in device memory.
#[derive(Clone)]
pub(in crate::template) struct Source<'b> {
    pub(super) cx: Context<'b>,
    pub(super) factor: Factor,
    /// The axes of the space along which its lines follow each other.
    axes: Range<usize>,
    pub(super) depth: Vec<Dim>,
    /// The type in which it lies in shared memory.
    pub(super) factors: DType,
    pub(super) route: Route,
}

/// A convolution's depth is its channels and then its taps. It is walked tap by tap, since the channels
/// of one tap lie side by side.
fn taps_first(along_depth: &[Dim]) -> Vec<Dim> {
    [&along_depth[1..], &along_depth[..1]].concat()
}

impl<'b> Source<'b> {
    pub fn new(
        cx: Context<'b>,
        factor: Factor,
        axes: Range<usize>,
        depth: Vec<Dim>,
        factors: DType,
    ) -> Self {
        let mut source = Self { cx, factor, axes, depth, factors, route: Route::Copied };
        source.route = source.best_route();
        source
    }

    pub fn passes_through_registers(&self) -> bool {
        matches!(self.route, Route::Registers { .. })
    }

    /// The elements in a piece.
    pub(super) fn per_piece(&self) -> u32 {
        PIECE / self.factors.size() as u32
    }

    /// How many lines it has.
    pub(super) fn lines(&self) -> Dim {
        Dim::product(&self.cx.problem.shape[self.axes.clone()])
    }

    /// The elements from one row of shared memory to the next as they lie in device memory, if that is
    /// always one modest constant.
    pub(super) fn row_pitch(&self) -> Option<u32> {
        let Self { cx, factor, axes, .. } = self;
        let pitch = match self.route {
            _ if factor.is_padded() => return None,
            Route::Transposed => {
                single_stride(&taps_first(&self.depth), &taps_first(&factor.depth_strides))
            }
            _ => single_stride(
                &cx.problem.shape[axes.clone()],
                &factor.view.layout.strides[axes.clone()],
            ),
        };
        u32::try_from(pitch?.constant()?).ok().filter(|pitch| *pitch < 1 << 20)
    }

    pub(super) fn point(&self, item: &Item<'b>, line: Val<'b>) -> Point<'b> {
        Point::new([item.clone(), (self.axes.clone(), line)])
    }

    pub(super) fn address(&self, item: &Item<'b>, line: Val<'b>, step: Val<'b>) -> Val<'b> {
        let Self { cx, factor, depth, .. } = self;
        let along_depth = cx.distance(step, &taps_first(depth), &taps_first(&factor.depth_strides));
        cx.address(&factor.view.layout, &self.point(item, line)) + along_depth
    }

    /// The test that an element lies within the depth, and not in the padding.
    pub(super) fn test(&self, item: &Item<'b>, line: Val<'b>, step: Val<'b>) -> Val<'b> {
        let Self { cx, factor, depth, .. } = self;
        let exists = step.less(&Dim::product(depth));
        let inside = match factor.is_padded() {
            true => cx.inside(factor, &self.point(item, line), &depth[1..], step / &depth[0]),
            false => None,
        };
        inside.map_or(exists, |inside| exists.binary(BinaryOp::And, inside))
    }

    fn best_route(&self) -> Route {
        let Self { cx, factor, axes, .. } = self;
        let layout = &factor.view.layout;
        let runs =
            |axes: Range<usize>| collapse(&cx.problem.shape[axes.clone()], &layout.strides[axes]);
        let lines = runs(axes.clone());
        let batch = [runs(0..axes.start), runs(axes.end..layout.strides.len())].concat();
        let depth = collapse(&taps_first(&self.depth), &taps_first(&factor.depth_strides));
        // Whether `along` ends in adjacent elements, and every `unit` of them is aligned.
        let is_aligned = |along: &[Run], across: &[Run], unit: u32| {
            along.split_last().is_some_and(|(innermost, outer)| {
                let strides = outer.iter().chain(across).chain(&batch).map(|run| &run.stride);
                innermost.stride == 1
                    && strides.chain([&layout.offset]).all(|it| cx.sizes.multiple_of(it, unit))
            })
        };
        let is_whole = |along: &[Run], unit: u32| {
            along.last().is_some_and(|run| cx.sizes.multiple_of(&run.size, unit))
        };
        // One test for the padding must do for a whole unit, so that lies within one tap.
        let is_in_one_tap =
            |unit| !factor.is_padded() || cx.sizes.multiple_of(&self.depth[0], unit);

        let unit = self.per_piece();
        if cx.stored_type(&factor.view) == self.factors {
            // A copy can stop short, so the very last piece of a line need not be whole.
            if is_aligned(&depth, &lines, unit)
                && (depth.len() == 1 || is_whole(&depth, unit))
                && is_in_one_tap(unit)
            {
                return Route::Copied;
            }
            let can_transpose = self.factors.is_half() && !factor.is_padded();
            if can_transpose && is_aligned(&lines, &depth, unit) && is_whole(&lines, unit) {
                return Route::Transposed;
            }
        }
        let is_wide = is_aligned(&depth, &lines, 4) && is_whole(&depth, 4) && is_in_one_tap(4);
        let along_depth = depth.last().is_some_and(|run| run.stride == 1);
        Route::Registers { width: if is_wide { 4 } else { 1 }, along_depth }
    }
}
