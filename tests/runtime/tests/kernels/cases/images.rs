//! The CPU's kernels for images that have their channels last.

use streamloom::graph::Reduction::{Max, Sum};

use super::windows::slide;
use crate::array::Slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Twin, Val};

const SAME: Slide = slide(3, 1, 1, [1, 1]);
const POINT: Slide = slide(1, 1, 1, [0, 0]);
const UNEVEN: [Slide; 2] = [slide(3, 2, 1, [0, 1]), slide(2, 1, 3, [2, 0])];

fn conv<'t>(
    t: &'t Twin,
    x: &Val<'t>,
    filters: usize,
    groups: usize,
    slides: [Slide; 2],
) -> Val<'t> {
    let shape = [filters, x.shape()[1] / groups, slides[0].size, slides[1].size];
    x.conv(&t.weights(&shape), groups, &slides)
}

/// The layer is made twice, and its results lie with their channels last. One epilogue is done in registers.
fn layer(name: &str, input: [usize; 4], make: for<'t> fn(&'t Twin, &Val<'t>) -> Val<'t>) -> Case {
    case(name, move |t| {
        let [images, channels, height, width] = input;
        let x = conv(t, &t.floats([images, 2, height, width]), channels, 1, [POINT; 2]);
        let y = make(t, &x).transpose(&[0, 2, 3, 1]);
        let bias = t.weights(&y.shape()[3..]);
        let shortcut = t.floats(y.shape().to_vec());
        let y = map!(y, bias, shortcut => (shortcut + (y + bias)).max(-1.0));
        map!(y => y.min(2.0)).output("simple");
        let y = make(t, &x).transpose(&[0, 2, 3, 1]);
        map!(y, bias => y * bias + y).output("general");
    })
    .only(|target, _| target == Target::Cpu)
}

pub fn cases() -> Vec<Case> {
    vec![
        layer("a panel and a part", [2, 8, 5, 7], |t, x| conv(t, x, 24, 1, UNEVEN)),
        layer("seven panels", [1, 9, 7, 7], |t, x| conv(t, x, 100, 1, [POINT; 2])),
        layer("three filters", [1, 8, 4, 5], |t, x| conv(t, x, 3, 1, [SAME; 2])),
        layer("narrow groups", [2, 24, 5, 6], |t, x| conv(t, x, 24, 3, [SAME; 2])),
        layer("groups of four", [2, 28, 7, 19], |t, x| conv(t, x, 28, 7, UNEVEN)),
        layer("groups that widen", [1, 12, 5, 6], |t, x| conv(t, x, 24, 3, [SAME; 2])),
        case("narrow groups of an input", |t| {
            conv(t, &t.floats([2, 40, 3, 9]), 40, 5, [SAME; 2]).output("y");
        })
        .only(|target, _| target == Target::Cpu),
        layer("wide groups", [1, 10, 9, 9], |t, x| conv(t, x, 140, 2, [POINT; 2])),
        layer("small Winograd tiles", [1, 17, 11, 13], |t, x| conv(t, x, 70, 1, [SAME; 2])),
        layer("large Winograd tiles", [2, 19, 18, 21], |t, x| {
            conv(t, x, 83, 1, [slide(3, 1, 1, [2, 0]), SAME])
        }),
        layer("depthwise", [2, 21, 6, 13], |t, x| conv(t, x, 21, 21, [SAME; 2])),
        layer("depthwise and uneven", [1, 32, 9, 14], |t, x| {
            conv(t, x, 32, 32, [UNEVEN[1], UNEVEN[0]])
        }),
        layer("max pool", [2, 19, 7, 15], |_, x| x.pool(Max, &[slide(3, 2, 1, [1, 1]); 2])),
        layer("the sum of a large image", [1, 8, 33, 35], |_, x| x.reduce(Sum, &[2, 3])),
    ]
}
