//! Empty and scalar tensors, unusual outputs, and graphs at a device's limits.

use streamloom::Tensor;
use streamloom::graph::Reduction::{Max, Product, Sum};

use super::products::{many_units, short_loops};
use super::windows::slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, concat, map};

pub fn cases() -> Vec<Case> {
    vec![
        case("empty results", |t| {
            let x = t.floats([0, 3, 4]);
            map!(x => x + 1.0).output("map");
            x.transpose(&[2, 0, 1]).merge(0).output("views");
            x.softmax(&[0]).output("softmax along it");
            x.reduce(Sum, &[1]).output("sum across it");
            x.matmul(&t.floats([4, 2])).output("matmul");
            x.conv(&t.weights(&[4, 3, 2]), 1, &[slide(2, 1, 1, [0, 0])]).output("conv");
            t.floats([5, 2]).gather(&t.indices([0], 5), 0).output("gather");
        })
        .launches(0),
        case("reductions of nothing", |t| {
            let x = t.floats([2, 0, 3]);
            x.reduce(Sum, &[1]).output("sum");
            x.reduce(Max, &[0, 1]).output("max");
            x.transpose(&[1, 2, 0]).reduce(Product, &[0, 1, 2]).output("product");
        })
        .symbolic(),
        case("products of no depth", |t| {
            let (y, bias) = (t.floats([3, 0]).matmul(&t.floats([0, 5])), t.floats([5]));
            map!(y, bias => y + bias).output("with a bias");
            t.floats([2, 4, 0]).matmul(&t.floats([2, 0, 4])).output("alone");
        })
        .symbolic(),
        case("windows over nothing", |t| {
            let slides = [slide(2, 1, 1, [1, 1]); 2];
            t.floats([1, 0, 3, 3])
                .conv(&t.weights(&[4, 0, 2, 2]), 1, &slides)
                .output("no channels");
            let x = t.floats([1, 2, 0, 3]);
            x.conv(&t.weights(&[4, 2, 2, 2]), 1, &slides).output("only padding");
            x.pool(Sum, &slides).output("pool");
        })
        .slow(),
        case("scalars", |t| {
            let (a, b) = (t.floats([0; 0]), t.weights(&[]));
            map!(a, b => a * b).output("map");
            a.repeat(0, 3).output("repeated");
            t.floats([6]).reduce(Sum, &[0]).reshape(&[]).output("sum");
        }),
        case("outputs that nothing computes", |t| {
            let (x, _unused) = (t.floats([3, 4]), t.floats([2]));
            x.output("input");
            x.output("input again");
            x.merge(0).output("reshaped");
            x.slice(0, 0, 2, 1).output("first rows");
            t.weights(&[5]).output("constant");
            t.constant(Tensor::scalar(true)).output("scalar constant");
        })
        .launches(0),
        case("outputs that are read again", |t| {
            let x = t.floats([4, 4]);
            let a = map!(x => x + 1.0);
            let b = map!(a => a * 2.0);
            let c = map!(b, x => b - x);
            for (name, value) in [("a", &a), ("b", &b), ("b again", &b), ("c", &c), ("x", &x)] {
                value.output(name);
            }
            b.transpose(&[1, 0]).output("b transposed");
        }),
        case("more operands than a kernel binds", |t| {
            let mut sum = t.floats([6]);
            for _ in 0..70 {
                let x = t.floats([6]);
                sum = map!(sum, x => sum + x);
            }
            sum.output("y");
        }),
        case("an epilogue with as many operands as a kernel binds", |t| {
            let (a, b) = (t.floats([4, 1024]), t.floats([1024, 4]));
            let (mut y, p, q) = (a.matmul(&b), a.slice(1, 0, 4, 1), b.slice(0, 0, 4, 1));
            y = map!(y, p, q => y + p * q);
            for _ in 0..5 {
                let x = t.weights(&[4, 4]);
                y = map!(y, x => y + x);
            }
            y.output("y");
        })
        .posing(many_units)
        .slow(),
        case("a formula longer than a kernel holds", |t| {
            let mut x = t.floats([9]);
            for step in 0..80 {
                let shift = f64::from(step) / 100.0;
                x = map!(x => shift - x);
            }
            x.output("y");
        })
        .slow(),
        case("the most axes", |t| {
            let order: Vec<usize> = (0..16).rev().collect();
            t.floats((0..16).map(|axis| 1 + axis % 2)).transpose(&order).output("y");
        }),
        case("more blocks than one axis of a grid takes", |t| {
            let x = t.floats([131, 33]);
            concat(&[&map!(x => -x), &x.softmax(&[1]), &x.matmul(&t.weights(&[33, 40]))], 1)
                .output("y");
        })
        .posing(|info| info.limits.max_grid[0] = 3),
        case("a row beyond the driver's longest loop", |t| {
            t.floats([2, 70_001]).softmax(&[1]).output("y");
        })
        .posing(short_loops)
        .launches(1)
        .only(|target, form| target == Target::Wgpu && form == Form::Plain),
        case("a map over 2^24 + 1 elements", |t| {
            // That is 257 × 65,281.
            let rows = t.floats([257]).positions(0).unmerge(0, 1);
            let columns = t.drawn([65_281], |rng| rng.i32(..));
            map([&rows, &columns], |[a, b]| a + b, |[a, b]: [i32; 2]| a.wrapping_add(b))
                .output("y");
        })
        .only(|_, form| form == Form::Plain)
        .quick_on(|target| target == Target::WgpuFloor),
    ]
}
