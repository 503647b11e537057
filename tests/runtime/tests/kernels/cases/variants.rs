//! What fills a GPU at small sizes, and whatever else tuning may pick.

use streamloom::DeviceInfo;
use streamloom::graph::Reduction::{Max, Min, Sum};
use streamloom::plan::Work;

use super::products::{many_units, one_unit, short_loops};
use super::windows::slide;
use crate::array::Slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val};

const SAME: Slide = slide(3, 1, 1, [1, 1]);

pub fn cases() -> Vec<Case> {
    [thin_products(), teams(), long_rows(), window_runs(), tuned()].concat()
}

fn is_gpu(target: Target) -> bool {
    matches!(target, Target::Cuda | Target::WgpuFloor)
}

/// A case for what only a GPU does. A quick run has it on CUDA alone.
fn on_gpus(case: Case) -> Case {
    case.only(|target, _| is_gpu(target)).quick_on(|target| target == Target::Cuda)
}

/// `a × b` with a bias, where each factor lies by rows or else by columns.
fn product(t: &Twin, [m, k, n]: [usize; 3], turned: [bool; 2]) -> Val<'_> {
    let matrix = |rows, columns, turned| match turned {
        true => t.floats([columns, rows]).transpose(&[1, 0]),
        false => t.floats([rows, columns]),
    };
    let y = matrix(m, k, turned[0]).matmul(&matrix(k, n, turned[1]));
    let bias = t.weights(&[n]);
    map!(y, bias => y + bias)
}

fn thin_products() -> Vec<Case> {
    let sizes = [[1, 520, 72], [3, 131, 67], [72, 260, 1], [45, 33, 8], [2, 5, 3]];
    let each = sizes.into_iter().map(|sizes| {
        on_gpus(case(format!("thin, {sizes:?}"), move |t| {
            product(t, sizes, [false; 2]).output("by rows");
            product(t, sizes, [true; 2]).output("by columns");
        }))
    });
    let others = [
        case("thin, in a batch and through windows", |t| {
            t.floats([3, 2, 40]).matmul(&t.floats([3, 40, 12])).output("batch");
            t.floats([2, 24, 1, 1])
                .conv(&t.weights(&[20, 24, 1, 1]), 1, &[slide(1, 1, 1, [0, 0]); 2])
                .output("gate");
            t.floats([1, 4, 6, 7]).conv(&t.weights(&[5, 4, 3, 3]), 1, &[SAME; 2]).output("conv");
        })
        .only(|target, _| is_gpu(target)),
        on_gpus(case("thin, as the rows grow", |t| {
            let rows = t.symbol("rows", &[1, 2, 8, 9, 0]);
            t.floats([rows, 64.into()]).matmul(&t.weights(&[64, 36])).output("y");
        })),
    ];
    each.chain(others).collect()
}

fn teams() -> Vec<Case> {
    let mut cases = Vec::new();
    for (side, pose) in [(32, one_unit as fn(&mut _)), (16, many_units)] {
        for sizes in [[36, 136, 40], [33, 131, 35]] {
            let case = case(format!("teams on tiles of {side}, {sizes:?}"), move |t| {
                product(t, sizes, [false; 2]).output("by rows");
                product(t, sizes, [true; 2]).transpose(&[1, 0]).output("by columns");
            });
            cases.push(on_gpus(case.posing(pose)));
        }
        let conv = case(format!("teams on tiles of {side}, conv"), |t| {
            let x = t.floats([2, 12, 5, 7]);
            let slides = [SAME, slide(3, 2, 1, [1, 0])];
            x.conv(&t.weights(&[20, 12, 3, 3]), 1, &slides).output("constant filters");
            x.conv(&t.floats([20, 12, 3, 3]), 1, &slides).output("given filters");
        });
        cases.push(conv.posing(pose).only(|target, _| is_gpu(target)));
    }
    cases
}

fn long_rows() -> Vec<Case> {
    let is_split = |launches: &[Work], device: &DeviceInfo| {
        assert!(launches.len() > 1, "one launch on {}", device.name);
    };
    let long = |name: &str, description: fn(&Twin)| {
        case(format!("long rows, {name}"), description).posing(many_units).expect(is_split)
    };
    vec![
        long("a sum", |t| t.drawn([1 << 18], |rng| rng.f32()).mean(&[0]).output("y")),
        long("of integers, with a rest", |t| {
            t.drawn([2, 270_001], |rng| rng.i64(..)).reduce(Min, &[1]).output("y");
        }),
        on_gpus(long("softmax", |t| t.floats([2, 66_001]).softmax(&[1]).output("y"))),
        on_gpus(long("a norm over several axes", |t| {
            t.floats([2, 3, 75, 300]).flip(2).standardize(&[1, 2, 3]).output("y");
        })),
        on_gpus(long("that are columns", |t| t.floats([2100, 20]).reduce(Max, &[0]).output("y"))),
        on_gpus(long("a variance", |t| {
            let x = t.floats([70_000]);
            let mean = x.mean(&[0]);
            map!(x, mean => (x - mean) * (x - mean)).mean(&[0]).output("y");
        })),
        case("long rows, beyond the driver's longest loop", |t| {
            t.drawn([1031], |rng| rng.i32(..)).repeat(1, 17_000).reduce(Sum, &[0, 1]).output("y");
        })
        .posing(|info| {
            short_loops(info);
            one_unit(info);
        })
        .only(|target, form| target == Target::Wgpu && form == Form::Plain)
        .slow(),
        case("a prime depth beyond the driver's longest loop", |t| {
            let a = t.drawn([2, 70_001], |rng| rng.i32(-2..3));
            a.matmul(&t.drawn([70_001, 3], |rng| rng.i32(-2..3))).output("y");
        })
        .posing(short_loops)
        .launches(3)
        .only(|target, form| target == Target::Wgpu && form == Form::Plain),
    ]
}

fn window_runs() -> Vec<Case> {
    let rows = [SAME, slide(3, 2, 1, [1, 1]), slide(5, 1, 2, [6, 2]), slide(2, 2, 1, [0, 0])];
    let each = rows.into_iter().enumerate().map(|(index, row)| {
        on_gpus(case(format!("aligned windows {index}"), move |t| {
            let x = t.drawn([2, 3, 5, 16], |rng| -1.0 - rng.f32());
            let slides = [SAME, row];
            x.conv(&t.weights(&[3, 1, 3, row.size]), 3, &slides).output("depthwise");
            x.pool(Max, &slides).output("pool");
        }))
    });
    each.collect()
}

fn tuned() -> Vec<Case> {
    let cases = [
        case("a product", |t| product(t, [68, 512, 40], [false; 2]).output("y"))
            .quick_on(|target| target != Target::WgpuFloor),
        case("a thin product", |t| product(t, [2, 512, 40], [false; 2]).output("y"))
            .quick_on(|target| matches!(target, Target::Cpu | Target::Cuda)),
        on_gpus(case("a thin product by columns", |t| {
            product(t, [1, 520, 9], [true; 2]).output("y")
        })),
        on_gpus(case("a convolution", |t| {
            let slides = [SAME, slide(3, 2, 1, [1, 1])];
            t.floats([1, 32, 9, 21]).conv(&t.weights(&[40, 32, 3, 3]), 1, &slides).output("y");
        })),
        case("long rows", |t| t.floats([2, 9000]).softmax(&[1]).output("y")).slow(),
        on_gpus(case("rows, columns and windows", |t| {
            let x = t.floats([1, 2, 40, 1024]);
            x.standardize(&[3]).output("rows");
            x.reduce(Sum, &[2]).output("columns");
            x.pool(Max, &[SAME; 2]).output("windows");
        })),
    ];
    cases.map(|case| case.every_alternative().within("every alternative")).into()
}
