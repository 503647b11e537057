//! Addresses, loads and stores at a point of a problem's space.

use std::ops::Range;

use streamloom_device_api::Dialect;
use streamloom_graph::{BinaryOp, DType, Dim, Literal, Term, TermId, UnaryOp};

use super::context::Context;
use super::power::power;
use super::scalars;
use super::slack::{self, MulAdd, as_mul_add, terms_with_slack};
use crate::fused::needed;
use crate::ir::{Type, Val};
use crate::layout::{Run, collapse};
use crate::problem::Factor;
use crate::{Layout, Leaf, View};

/// One point, or four that follow each other.
#[derive(Clone)]
pub(super) struct Point<'b> {
    /// Runs of axes, each with a row-major position in it. Other axes are at 0.
    pub groups: Vec<(Range<usize>, Val<'b>)>,
    /// 1 or 4, along the last group, whose size and position are then multiples of 4.
    pub width: u32,
    /// Where this is false the point may lie outside the space, and loads give zero.
    pub valid: Option<Val<'b>>,
    /// The same for single groups. A load heeds only those along which it moves, so points can share it.
    pub bounds: Vec<(Range<usize>, Val<'b>)>,
}

impl<'b> Point<'b> {
    pub fn new(groups: impl Into<Vec<(Range<usize>, Val<'b>)>>) -> Self {
        Self { groups: groups.into(), width: 1, valid: None, bounds: Vec::new() }
    }

    pub fn wide(self, width: u32) -> Self {
        Self { width, ..self }
    }

    /// The test that it lies in the space, as far as that matters to `layout`, or else wholly.
    fn test(&self, layout: Option<&Layout>) -> Option<Val<'b>> {
        let moves = |axes: &Range<usize>| {
            layout.is_none_or(|it| it.strides[axes.clone()].iter().any(|stride| *stride != 0))
        };
        let bounds = self.bounds.iter().filter(|(axes, _)| moves(axes));
        bounds.fold(self.valid, |all, (_, test)| Val::both(all, Some(*test)))
    }

    pub fn lane(&self, lane: u32) -> Self {
        let mut point = self.clone().wide(1);
        if let Some((_, position)) = point.groups.last_mut() {
            *position = *position + lane;
        }
        point
    }

    /// The position along one axis.
    fn coordinate(&self, shape: &[Dim], axis: usize) -> Option<Val<'b>> {
        let (axes, position) = self.groups.iter().find(|(axes, _)| axes.contains(&axis))?;
        Some(coordinate(*position, &shape[axes.clone()], axis - axes.start))
    }
}

/// One coordinate of a row-major position that lies within `sizes`.
fn coordinate<'b>(position: Val<'b>, sizes: &[Dim], axis: usize) -> Val<'b> {
    let inner = Dim::product(&sizes[axis + 1..]);
    if let (Some(_), Some(inner), Some(size)) =
        (position.constant(), inner.constant(), sizes[axis].constant())
    {
        return position / inner as u32 % size as u32;
    }
    let quotient = position / &inner;
    if Dim::product(&sizes[..axis]) == 1 { quotient } else { quotient % &sizes[axis] }
}

/// The leaves that a template supplies: the core's result for each lane, and finished reductions.
#[derive(Clone, Copy, Default)]
pub(super) struct Given<'a, 'b> {
    pub core: &'a [Val<'b>],
    pub reduced: &'a [(TermId, Val<'b>)],
}

impl<'b> Context<'b> {
    /// How far `position`, row-major within `sizes`, moves an operand with these strides.
    pub(super) fn distance(self, position: Val<'b>, sizes: &[Dim], strides: &[Dim]) -> Val<'b> {
        let runs = collapse(sizes, strides);
        let sizes: Vec<Dim> = runs.iter().map(|run| run.size.clone()).collect();
        let moving = runs.iter().enumerate().filter(|(_, run)| run.stride != 0);
        moving.fold(self.b.index(0), |sum, (axis, run)| {
            sum + coordinate(position, &sizes, axis) * &run.stride
        })
    }

    pub(super) fn address(self, layout: &Layout, point: &Point<'b>) -> Val<'b> {
        point.groups.iter().fold(self.b.offset(&layout.offset), |sum, (axes, position)| {
            sum + self.distance(
                *position,
                &self.problem.shape[axes.clone()],
                &layout.strides[axes.clone()],
            )
        })
    }

    /// Whether four steps through axes of these sizes and strides are four adjacent, aligned floats,
    /// wherever the `others` lead.
    pub(super) fn is_wide<'a>(
        self,
        view: &View,
        sizes: &[Dim],
        strides: &[Dim],
        others: impl IntoIterator<Item = &'a Dim>,
    ) -> bool {
        self.holds_floats(view) && self.is_aligned(view, sizes, strides, others, 4)
    }

    /// The same for `count` steps, whatever the elements' type.
    pub(super) fn is_aligned<'a>(
        self,
        view: &View,
        sizes: &[Dim],
        strides: &[Dim],
        others: impl IntoIterator<Item = &'a Dim>,
        count: u32,
    ) -> bool {
        let mut runs = collapse(sizes, strides);
        let aligned = |size: &Dim| self.sizes.multiple_of(size, count);
        runs.pop().is_some_and(|run| run.stride == 1 && aligned(&run.size))
            && runs.iter().all(|run| aligned(&run.stride))
            && others.into_iter().all(aligned)
            && aligned(&view.layout.offset)
    }

    /// Whether `view` can be accessed four floats at a time along `axes` of the space.
    pub(super) fn is_wide_along(
        self,
        view: &View,
        axes: &Range<usize>,
        depth_strides: &[Dim],
    ) -> bool {
        self.holds_floats(view) && self.is_aligned_along(view, axes, depth_strides)
    }

    /// Whether the result can be stored four floats or bytes at a time along `axes`.
    pub(super) fn stores_fours_along(self, axes: &Range<usize>) -> bool {
        let view = &self.problem.store;
        (self.holds_floats(view) || self.holds_bytes(view))
            && self.is_aligned_along(view, axes, &[])
    }

    /// As [`is_wide_along`](Self::is_wide_along), whatever the elements' type.
    fn is_aligned_along(self, view: &View, axes: &Range<usize>, depth_strides: &[Dim]) -> bool {
        let shape = &self.problem.shape;
        let strides = &view.layout.strides;
        let [before, after] = [0..axes.start, axes.end..shape.len()]
            .map(|axes| collapse(&shape[axes.clone()], &strides[axes]));
        let others = before.iter().chain(&after).map(|run| &run.stride).chain(depth_strides);
        self.is_aligned(view, &shape[axes.clone()], &strides[axes.clone()], others, 4)
    }

    fn is_wide_at(self, view: &View, point: &Point<'b>) -> bool {
        let is_int4 = self.device.dialect == Dialect::Cuda && self.stored_type(view) == DType::I32;
        point.width == 4
            && (self.holds_floats(view) || self.holds_bytes(view) || is_int4)
            && point.groups.last().is_some_and(|(axes, _)| self.is_aligned_along(view, axes, &[]))
    }

    /// The address for each lane. Lanes that cannot differ share one, and so share their load.
    fn addresses(self, layout: &Layout, point: &Point<'b>) -> Vec<Val<'b>> {
        let run = point.groups.last().and_then(|(axes, _)| {
            collapse(&self.problem.shape[axes.clone()], &layout.strides[axes.clone()]).pop()
        });
        let lanes = 0..point.width;
        match run {
            Some(Run { size, stride }) if point.width == 4 && self.sizes.multiple_of(&size, 4) => {
                lanes
                    .map(|lane| self.address(layout, point) + self.b.size(&stride) * lane)
                    .collect()
            }
            _ => lanes.map(|lane| self.address(layout, &point.lane(lane))).collect(),
        }
    }

    pub(super) fn load(self, view: &View, point: &Point<'b>) -> Vec<Val<'b>> {
        let array = self.array(view.operand);
        let valid = point.test(Some(&view.layout));
        if self.is_wide_at(view, point) {
            return self.b.load(array, self.address(&view.layout, point), 4, valid);
        }
        let addresses = self.addresses(&view.layout, point);
        addresses.into_iter().flat_map(|address| self.b.load(array, address, 1, valid)).collect()
    }

    /// The value of `target` in each lane of `point`.
    pub(super) fn evaluate(
        self,
        target: TermId,
        point: &Point<'b>,
        given: Given<'_, 'b>,
    ) -> Vec<Val<'b>> {
        let formula = &self.problem.formula;
        let mut values: Vec<Vec<Val<'b>>> = vec![Vec::new(); target.0 + 1];
        let slack = self.is_rounded.then(|| terms_with_slack(formula));
        let has_slack = |id: TermId| slack.as_ref().is_some_and(|slack| slack[id.0]);
        for id in needed(formula, target) {
            let term = &formula.terms()[id.0].0;
            let dtype = formula.dtype(id);
            let ty = Type::from(dtype);
            let each =
                |lane: &dyn Fn(usize) -> Val<'b>| (0..point.width as usize).map(lane).collect();
            values[id.0] = match term {
                Term::Literal(value) => each(&|_| self.b.literal(*value, ty)),
                Term::Dim(dim) => each(&|_| self.b.size(dim).cast(ty)),
                Term::Unary(UnaryOp::Erf, a) if has_slack(id) => {
                    each(&|i| values[a.0][i].quick_erf())
                }
                Term::Binary(BinaryOp::Div, a, b) if has_slack(id) => {
                    each(&|i| values[a.0][i].quick_div(values[b.0][i]))
                }
                // What follows a core is computed once, so no two roundings of one term can disagree.
                Term::Binary(BinaryOp::Add, a, b) if has_slack(id) && !given.core.is_empty() => {
                    each(&|i| match as_mul_add(formula, *a, *b) {
                        Some(MulAdd { left, right, addend }) => {
                            let right = match right {
                                slack::Factor::Term(right) => values[right.0][i],
                                slack::Factor::Number(right) => self.b.float(right),
                            };
                            values[left.0][i].mul_add(right, values[addend.0][i])
                        }
                        None => values[a.0][i] + values[b.0][i],
                    })
                }
                Term::Binary(BinaryOp::Pow, a, b) => each(&|i| {
                    scalars::narrowed(self.b, power(self, values[a.0][i], values[b.0][i]), dtype)
                }),
                Term::Unary(op, a) => each(&|i| scalars::unary(self.b, *op, values[a.0][i], dtype)),
                Term::Binary(op, a, b) => {
                    each(&|i| scalars::binary(self.b, *op, [a, b].map(|id| values[id.0][i]), dtype))
                }
                Term::Select(a, b, c) => {
                    each(&|i| values[a.0][i].select(values[b.0][i], values[c.0][i]))
                }
                Term::Cast(a) => each(&|i| scalars::cast(self.b, values[a.0][i], dtype)),
                Term::StoreAs(a) => values[a.0].clone(),
                Term::Leaf(Leaf::Core) => given.core.to_vec(),
                Term::Leaf(Leaf::Reduce(..)) => {
                    let done = given.reduced.iter().find(|(term, _)| *term == id);
                    each(&|_| done.expect("reductions are finished in order").1)
                }
                Term::Leaf(Leaf::Load(view)) => self.load(view, point),
                Term::Leaf(Leaf::Position(layout)) => self
                    .addresses(layout, point)
                    .into_iter()
                    .map(|address| address.cast(ty))
                    .collect(),
                Term::Leaf(Leaf::Gather { view, index, extent, stride, status: (words, word) }) => {
                    let addresses = self.addresses(&view.layout, point);
                    let valid = point.test(None);
                    each(&|i| {
                        let index = self.checked(values[index.0][i], extent, *words, *word, valid);
                        self.b.load(
                            self.array(view.operand),
                            addresses[i] + index * stride,
                            1,
                            valid,
                        )[0]
                    })
                }
            };
        }
        values.swap_remove(target.0)
    }

    /// `index` counted from the start, or 0 if it is out of range, which raises a `word` of the status
    /// operand `words`.
    fn checked(
        self,
        index: Val<'b>,
        extent: &Dim,
        words: usize,
        word: u32,
        valid: Option<Val<'b>>,
    ) -> Val<'b> {
        let b = self.b;
        let ty = index.ty();
        let zero = b.zero(ty);
        let extent = b.size(extent).cast(ty);
        let wrapped = index.less(zero).select(index + extent, index);
        let bad = wrapped.less(zero).binary(BinaryOp::Or, wrapped.less(extent).unary(UnaryOp::Not));
        b.when(Val::both(Some(bad), valid), || {
            let [low, high] =
                [i32::MIN, i32::MAX].map(|limit| b.literal(Literal::Int(limit.into()), ty));
            let shown = index.min(high).binary(BinaryOp::Max, low).cast(Type::I32).cast(Type::U32);
            b.atomic_max(self.array(words), b.index(word), shown);
        });
        bad.select(zero, wrapped).cast(Type::U32)
    }

    /// Computes the result at `point`, and stores it where the point is valid.
    pub(super) fn store(self, point: &Point<'b>, given: Given<'_, 'b>) {
        self.store_all(&[(point.clone(), given)]);
    }

    /// As [`store`](Self::store), but computes all the results first. A compiler moves no load above a
    /// store that may overlap it, so each point would otherwise wait for memory in its turn.
    pub(super) fn store_all(self, points: &[(Point<'b>, Given<'_, 'b>)]) {
        let result = |(point, given): &(Point<'b>, Given<'_, 'b>)| {
            self.evaluate(self.problem.result, point, *given)
        };
        let results: Vec<_> = points.iter().map(result).collect();
        points.iter().zip(results).for_each(|((point, _), values)| self.write(point, values));
    }

    fn write(self, point: &Point<'b>, values: Vec<Val<'b>>) {
        let view = &self.problem.store;
        let array = self.array(view.operand);
        self.b.when(point.test(None), || {
            if self.is_wide_at(view, point) {
                return self.b.store(array, self.address(&view.layout, point), &values);
            }
            for (address, value) in self.addresses(&view.layout, point).into_iter().zip(values) {
                self.b.store(array, address, &[value]);
            }
        });
    }

    /// The address of a factor at `point` and at row-major position `step` of `depth`, and the test
    /// that it is not in the padding.
    pub(super) fn locate(
        self,
        factor: &Factor,
        point: &Point<'b>,
        depth: &[Dim],
        step: Val<'b>,
    ) -> (Val<'b>, Option<Val<'b>>) {
        let strides = &factor.depth_strides[factor.depth_strides.len() - depth.len()..];
        let address =
            self.address(&factor.view.layout, point) + self.distance(step, depth, strides);
        (address, self.inside(factor, point, depth, step))
    }

    /// The second half of [`locate`](Self::locate).
    pub(super) fn inside(
        self,
        factor: &Factor,
        point: &Point<'b>,
        depth: &[Dim],
        step: Val<'b>,
    ) -> Option<Val<'b>> {
        let shape = &self.problem.shape;
        let slides = &factor.slides;
        let inside = slides.iter().enumerate().filter(|(_, slide)| slide.is_padded()).map(
            |(index, slide)| {
                let from_end = slides.len() - index;
                let position =
                    point.coordinate(shape, shape.len() - from_end).unwrap_or(self.b.index(0));
                let tap = coordinate(step, depth, depth.len() - from_end);
                let window = &slide.window;
                // A coordinate before the start wraps, and so fails the same test as one past the end.
                Some(
                    (position * window.stride - &window.pads[0] + tap * window.dilation)
                        .less(&slide.size),
                )
            },
        );
        inside.fold(None, Val::both)
    }
}
