//! Writes a convolution's windows out as the matrix that a library multiplies.

use streamloom_graph::Dim;

use super::hooks::{Given, Point};
use super::{Context, Geometry};
use crate::problem::Stencil;

/// A thread copies one window of one channel, so neighbouring threads write neighbouring elements.
pub(super) fn build(cx: Context, windows: &Stencil) -> Geometry {
    let (b, shape, x) = (cx.b, &cx.problem.shape, &windows.x);
    let (channels, places) = (Dim::product(&shape[..2]), Dim::product(&shape[3..]));
    cx.for_each(&(channels * &places), |item| {
        b.repeat(b.index(0), &shape[2], 1, |tap| {
            let point =
                Point::new([(0..2, item / &places), (2..3, tap), (3..shape.len(), item % &places)]);
            let (address, inside) = cx.locate(x, &point, &windows.depth, tap);
            let core = &b.load(cx.array(x.view.operand), address, 1, inside);
            cx.store(&point, Given { core, ..Given::default() });
        });
    })
}
