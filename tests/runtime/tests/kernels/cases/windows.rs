//! Convolution and pooling.

use streamloom::DeviceClass;
use streamloom::graph::Reduction::{Max, Min, Product, Sum};

use super::products::{many_units, one_unit};
use crate::array::Slide;
use crate::case::{Case, case};

pub const fn slide(size: usize, stride: usize, dilation: usize, pads: [usize; 2]) -> Slide {
    Slide { size, stride, dilation, pads }
}

const SAME: Slide = slide(3, 1, 1, [1, 1]);
const POINT: Slide = slide(1, 1, 1, [0, 0]);

/// A convolution with a bias and an activation, which is one launch. For 8 filters in a group, the CPU
/// first turns the image.
fn conv(name: &str, input: &[usize], filters: usize, groups: usize, slides: &[Slide]) -> Case {
    let input = input.to_vec();
    let slides = slides.to_vec();
    let case = case(format!("conv, {name}"), move |t| {
        let taps = slides.iter().map(|it| it.size);
        let shape: Vec<usize> = [filters, input[1] / groups].into_iter().chain(taps).collect();
        let y = t.floats(input.clone()).conv(&t.weights(&shape), groups, &slides);
        let bias = t.weights(&[vec![filters], vec![1; slides.len()]].concat());
        map!(y, bias => (y + bias).max(-1.0)).output("y");
    });
    case.expect(move |launches, device| {
        let turns = device.class == DeviceClass::Cpu && filters / groups >= 8;
        assert_eq!(launches.len(), 1 + usize::from(turns), "the number of launches");
    })
}

pub fn cases() -> Vec<Case> {
    let uneven = [slide(3, 2, 1, [0, 1]), slide(2, 1, 3, [2, 0])];
    vec![
        conv("1d", &[2, 3, 19], 5, 1, &[slide(4, 3, 2, [3, 1])]).slow(),
        conv("2d", &[2, 3, 9, 8], 6, 1, &uneven).symbolic(),
        conv("3d", &[2, 2, 4, 5, 6], 4, 1, &[SAME, uneven[0], uneven[1]]),
        conv("padded at the end", &[1, 2, 5, 5], 4, 1, &[slide(2, 1, 1, [0, 1]); 2]).slow(),
        conv("unpadded", &[2, 3, 6, 12], 8, 1, &[slide(3, 1, 1, [0, 0]), slide(5, 1, 1, [0, 0])]),
        conv("pointwise", &[2, 8, 4, 6], 12, 1, &[POINT; 2]),
        conv("pointwise and strided", &[1, 8, 7, 7], 5, 1, &[slide(1, 2, 1, [0, 0]); 2]).slow(),
        conv("pointwise and padded", &[1, 4, 3, 3], 4, 1, &[slide(1, 1, 1, [2, 1]); 2]).slow(),
        conv("as large as its input", &[3, 2, 4, 4], 5, 1, &[slide(4, 1, 1, [0, 0]); 2]).slow(),
        conv("of one pixel", &[2, 3, 1, 1], 4, 1, &[SAME; 2]).slow(),
        conv("grouped", &[2, 6, 5, 7], 15, 3, &[SAME, uneven[0]]),
        conv("depthwise", &[2, 5, 9, 20], 5, 5, &uneven).symbolic(),
        conv("depthwise, doubling", &[1, 3, 5, 5], 6, 3, &[SAME; 2]).slow(),
        conv("depthwise, wide", &[1, 2, 9, 9], 2, 2, &[slide(9, 1, 1, [4, 4]); 2]).slow(),
        conv("few filters", &[2, 8, 4, 5, 3], 6, 2, &[SAME, POINT, SAME]).slow(),
        conv("middle tile", &[2, 2, 7, 6], 66, 1, &[SAME; 2]).posing(one_unit).slow(),
        conv("largest tile", &[2, 2, 9, 8], 130, 1, &[SAME; 2]).posing(one_unit),
        conv("split depth", &[1, 128, 3, 3], 8, 1, &[SAME; 2]).posing(many_units).launches(2),
        case("conv, between views", |t| {
            let x = t.floats([2, 6, 7, 4]).transpose(&[0, 3, 1, 2]).flip(3);
            let weights = t.floats([3, 3, 4, 5]).transpose(&[3, 2, 0, 1]).flip(2);
            x.conv(&weights, 1, &[SAME; 2]).transpose(&[0, 2, 3, 1]).output("y");
        })
        .launches(1),
        case("max pool leaves the padding out", move |t| {
            t.drawn([2, 3, 9, 20], |rng| -1.0 - rng.f32()).pool(Max, &uneven).output("y");
        })
        .launches(1)
        .symbolic(),
        case("average pool", |t| {
            let sum = t.floats([2, 3, 5, 6]).pool(Sum, &[slide(3, 2, 1, [1, 1]); 2]);
            map!(sum => sum / 9.0).output("y");
        })
        .launches(1),
        case("pools of 1 and 3 axes", move |t| {
            t.floats([2, 2, 150]).flip(2).pool(Min, &[slide(60, 5, 1, [7, 0])]).output("min");
            t.floats([1, 2, 4, 5, 6])
                .pool(Product, &[uneven[0], POINT, uneven[1]])
                .output("product");
        })
        .slow(),
        case("windows wholly in the padding, and NaN", |t| {
            let x = t.given(&[1, 1, 5], &[1.0, f32::NAN, 3.0, 4.0, f32::NEG_INFINITY]);
            x.pool(Max, &[slide(2, 1, 1, [3, 3])]).output("y");
        }),
    ]
}
