//! Pooling and depthwise convolution on a GPU, where the input's rows are aligned: one thread walks
//! four neighbouring windows, which share their 16-byte loads.
//!
//! ```text
//! Thread 1, for windows of 3 taps with a stride of 1 and a padding of 1
//!
//! its results              4 5 6 7
//! their taps            3  4 5 6 7  8
//! its loads      [0 1 2 3][4 5 6 7][8 9 10 11]
//! ```

use std::slice;

use streamloom_graph::{DType, Dim};

use super::context::{Context, Geometry, below};
use super::hooks::{Given, Point};
use crate::ir::{Type, Val};
use crate::problem::Stencil;

const THREADS: u32 = 128;
/// The most taps, and the most elements of a row that four windows may span.
const MOST_TAPS: i64 = 49;
const MOST_SPAN: u32 = 16;

/// Builds nothing if the problem does not suit.
pub(super) fn build<'b>(cx: Context<'b>, stencil: &Stencil) -> Option<Geometry> {
    let b = cx.b;
    let shape = &cx.problem.shape;
    let depth = &stencil.depth;
    let slide = stencil.x.slides.last()?;
    let len = shape.last()?;
    let window = &slide.window;
    let pad = slide.window.pads[0].constant()?;
    let taps = Dim::product(depth).constant().filter(|taps| *taps <= MOST_TAPS)? as u32;
    // The fourth window starts three strides after the first, and its last tap lies further on.
    let span =
        3 * u64::from(window.stride) + u64::from(window.size - 1) * u64::from(window.dilation);

    // This finds where a row's first window would start, were the row not padded.
    let mut rows = stencil.x.clone();
    rows.view.layout.offset = &rows.view.layout.offset + pad;
    rows.slides.last_mut()?.window.pads = [Dim::ZERO, Dim::ZERO];
    let others = rows.view.layout.strides[..shape.len() - 1].iter();
    let others = others.chain(&rows.depth_strides[..depth.len() - 1]);
    let suits = span < MOST_SPAN.into()
        && cx.is_wide(
            &rows.view,
            slice::from_ref(&slide.size),
            slice::from_ref(&slide.pitch),
            others,
        )
        && cx.sizes.multiple_of(len, 4)
        && cx.sizes.choose("windows", 4, [1]) == 4;
    if !suits {
        return None;
    }

    let first = shape.len() - rows.slides.len();
    let count = Dim::product(shape).floor_div(4);
    let plane = Dim::product(&shape[first..]);
    let body = |index: Val<'b>| {
        let point = Point::new([(0..first, index / &plane), (first..shape.len(), index % &plane)]);
        let identity = b.literal(stencil.reduction.identity(DType::F32), Type::F32);
        let start = index % len * window.stride;
        let mut totals = [identity; 4];
        for step in 0..taps {
            let tap = step % window.size;
            let (address, inside) = cx.locate(&rows, &point, depth, b.index(step - tap));
            let weight = stencil.weights.as_ref().map(|weights| {
                let (address, _) = cx.locate(weights, &point, depth, b.index(step));
                b.load(cx.array(weights.view.operand), address, 1, None)[0]
            });
            for (lane, total) in (0..).zip(&mut totals) {
                let column = i64::from(lane * window.stride + tap * window.dilation) - pad;
                // `start` is a multiple of 4, so the column alone tells which aligned run holds the tap.
                let run = (column & !3) as u32;
                let lane = (column & 3) as usize;
                // A run before the start wraps, and so fails the same test as one past the end.
                let inside = Val::both(inside, Some((start + run).less(&slide.size)));
                let x = b.load(cx.array(rows.view.operand), address + run, 4, inside)[lane];
                *total = match weight {
                    Some(weight) => x.mul_add(weight, *total),
                    None => {
                        let x = inside.map_or(x, |inside| inside.select(x, identity));
                        total.binary(stencil.reduction.operator(), x)
                    }
                };
            }
        }
        cx.store(&point.wide(4), Given { core: &totals, ..Given::default() });
    };
    Some(cx.launch(THREADS, count.ceil_div(THREADS), |block| {
        let item = block * THREADS + b.thread();
        b.when(below(item, &count, THREADS), || body(item * 4));
    }))
}
