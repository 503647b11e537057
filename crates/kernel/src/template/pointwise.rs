//! A formula at every point, four points to a thread where the store allows.

use streamloom_graph::Dim;

use super::context::{Context, Geometry};
use super::hooks::{Given, Point};

pub(super) fn build(cx: Context) -> Geometry {
    let axes = 0..cx.problem.shape.len();
    let width = if cx.stores_fours_along(&axes) { 4 } else { 1 };
    cx.for_each(&Dim::product(&cx.problem.shape).floor_div(width), |item| {
        cx.store(&Point::new([(axes, item * width)]).wide(width), Given::default());
    })
}
