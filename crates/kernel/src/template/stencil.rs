//! Pooling and depthwise convolution: one thread walks one window, or where the channels lie last, one
//! window of four neighbouring channels.
//!
//! ```text
//!             Channels first            Channels last, on a GPU
//! channel 0   0 1 2 3   pixels ->       pixel 0   0 0 0 0 1 1 1 1   channels ->
//! channel 1   4 5 6 7                   pixel 1   2 2 2 2 3 3 3 3
//! ```
//!
//! Either way, neighbouring threads store neighbouring results.

use std::ops::Range;

use streamloom_graph::{DType, Dim};

use super::context::{Context, Geometry};
use super::hooks::{Given, Point};
use crate::ir::{Type, Val, Var};
use crate::layout::ends_adjacent;
use crate::problem::{Factor, Stencil};

/// The largest window that is written out tap by tap.
const UNROLLED: i64 = 49;

pub(super) fn build<'b>(cx: Context<'b>, stencil: &Stencil) -> Geometry {
    let shape = &cx.problem.shape;
    let count = |axes: &Range<usize>| Dim::product(&shape[axes.clone()]);
    let spatial = shape.len() - stencil.x.slides.len()..shape.len();
    let plane = count(&spatial);
    // A pool's space starts with the batch and the channels; a convolution's with the groups, their
    // filters and the batch.
    let [batch, channels] = if stencil.weights.is_none() { [0..1, 1..2] } else { [2..3, 0..2] };
    let strides = &cx.problem.store.layout.strides[channels.clone()];
    if !cx.is_gpu() || !ends_adjacent(&shape[channels.clone()], strides) {
        return cx.for_each(&Dim::product(shape), |item| {
            let groups = [(0..spatial.start, item / &plane), (spatial.clone(), item % &plane)];
            window(cx, stencil, &Point::new(groups));
        });
    }
    let width = if cx.is_wide_along(&cx.problem.store, &channels, &[]) { 4 } else { 1 };
    let across = count(&channels).floor_div(width);
    cx.for_each(&(count(&batch) * &plane * &across), |item| {
        let pixel = item / &across;
        let channel = item % &across * width;
        let groups = [(batch, pixel / &plane), (spatial, pixel % &plane), (channels, channel)];
        window(cx, stencil, &Point::new(groups).wide(width));
    })
}

fn window<'b>(cx: Context<'b>, stencil: &Stencil, point: &Point<'b>) {
    let b = cx.b;
    let identity = b.literal(stencil.reduction.identity(DType::F32), Type::F32);
    let totals: Vec<Var> = (0..point.width).map(|_| b.var(identity)).collect();
    let lanes = |factor: &Factor, step: Val<'b>| -> Vec<Val<'b>> {
        let is_wide = point.width == 4
            && point.groups.last().is_some_and(|(axes, _)| {
                cx.is_wide_along(&factor.view, axes, &factor.depth_strides)
            });
        let at_once = if is_wide { 4 } else { 1 };
        let load = |lane: u32| {
            let (address, inside) = cx.locate(factor, &point.lane(lane), &stencil.depth, step);
            b.load(cx.array(factor.view.operand), address, at_once, inside)
        };
        (0..point.width / at_once).flat_map(load).collect()
    };
    let tap = |step: Val<'b>| {
        let weights = stencil.weights.as_ref().map(|weights| lanes(weights, step));
        let inside = cx.inside(&stencil.x, point, &stencil.depth, step);
        for (lane, (total, x)) in totals.iter().zip(lanes(&stencil.x, step)).enumerate() {
            total.set(match &weights {
                Some(weights) => x.mul_add(weights[lane], total.get()),
                None => {
                    let x = inside.map_or(x, |inside| inside.select(x, identity));
                    total.get().binary(stencil.reduction.operator(), x)
                }
            });
        }
    };
    let taps = Dim::product(&stencil.depth);
    match taps.constant() {
        Some(taps @ ..=UNROLLED) => (0..taps as u32).for_each(|step| tap(b.index(step))),
        _ => b.repeat(b.index(0), &taps, 1, tap),
    }
    let core: Vec<Val> = totals.iter().map(|total| total.get()).collect();
    cx.store(point, Given { core: &core, ..Given::default() });
}
