//! Pooling and depthwise convolution: one thread walks one window.

use streamloom_graph::{DType, Dim};

use super::hooks::{Given, Point};
use super::{Context, Geometry};
use crate::ir::{Type, Val};
use crate::problem::Stencil;

/// The largest window that is written out tap by tap.
const UNROLLED: i64 = 49;

pub(super) fn build<'b>(cx: Context<'b>, stencil: &Stencil) -> Geometry {
    let (b, shape) = (cx.b, &cx.problem.shape);
    let first = shape.len() - stencil.x.slides.len();
    let (planes, plane) = (Dim::product(&shape[..first]), Dim::product(&shape[first..]));
    let body = |point: Point<'b>| {
        let identity = b.literal(stencil.reduction.identity(DType::F32), Type::F32);
        let total = b.var(identity);
        let tap = |step: Val<'b>| {
            let (address, inside) = cx.locate(&stencil.x, &point, &stencil.depth, step);
            let x = b.load(cx.array(stencil.x.view.operand), address, 1, inside)[0];
            total.set(match &stencil.weights {
                Some(weights) => {
                    let (address, _) = cx.locate(weights, &point, &stencil.depth, step);
                    x.mul_add(
                        b.load(cx.array(weights.view.operand), address, 1, None)[0],
                        total.get(),
                    )
                }
                None => {
                    let x = inside.map_or(x, |inside| inside.select(x, identity));
                    total.get().binary(stencil.reduction.operator(), x)
                }
            });
        };
        let taps = Dim::product(&stencil.depth);
        match taps.constant() {
            Some(taps @ ..=UNROLLED) => (0..taps as u32).for_each(|step| tap(b.index(step))),
            _ => b.repeat(b.index(0), &taps, 1, tap),
        }
        cx.store(&point, Given { core: &[total.get()], ..Given::default() });
    };
    cx.for_each(&(&planes * &plane), |item| {
        body(Point::new([(0..first, item / &plane), (first..shape.len(), item % &plane)]))
    })
}
