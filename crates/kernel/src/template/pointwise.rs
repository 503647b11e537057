//! A formula at every point, four points to a thread where the store allows.
//!
//! Several problems can share a launch. Each then has a run of the blocks.

use streamloom_graph::Dim;

use super::context::{Context, Geometry, THREADS, below};
use super::hooks::{Given, Point};
use crate::ir::Val;

pub(super) fn build(cx: Context) -> Geometry {
    if cx.ensemble.beside.is_empty() {
        return cx.for_each(&items(cx), |item| store(cx, item));
    }
    let members = || cx.ensemble.problems().map(|problem| cx.turned_to(problem));
    let blocks = |cx| items(cx).ceil_div(THREADS);
    cx.launch(THREADS, members().fold(Dim::ZERO, |total, cx| total + blocks(cx)), |block| {
        let mut first = Dim::ZERO;
        for cx in members() {
            // A block before the run wraps, and so fails the same test as one after it.
            let block = block - &first;
            cx.b.when(Some(block.less(&blocks(cx))), || {
                let item = block * THREADS + cx.b.thread();
                cx.b.when(below(item, &items(cx), THREADS), || store(cx, item));
            });
            first = first + blocks(cx);
        }
    })
}

fn width(cx: Context) -> u32 {
    if cx.stores_fours_along(&(0..cx.problem.shape.len())) { 4 } else { 1 }
}

fn items(cx: Context) -> Dim {
    Dim::product(&cx.problem.shape).floor_div(width(cx))
}

fn store<'b>(cx: Context<'b>, item: Val<'b>) {
    let width = width(cx);
    let point = Point::new([(0..cx.problem.shape.len(), item * width)]);
    cx.store(&point.wide(width), Given::default());
}
