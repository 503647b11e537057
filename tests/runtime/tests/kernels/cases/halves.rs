//! 16-bit floats on every backend, and the passes that lay a graph out for a GPU.
#![allow(clippy::manual_clamp, reason = "a formula also runs on scalars, which have no `clamp`")]

use streamloom::graph::Dim;
use streamloom::graph::Reduction::{Max, Sum};
use streamloom::{DType, DeviceClass, Tensor, bf16, f16};

use super::windows::slide;
use crate::array::Slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, concat, map};

pub const SAME: Slide = slide(3, 1, 1, [1, 1]);
pub const POINT: Slide = slide(1, 1, 1, [0, 0]);

/// Small whole numbers. Every float type holds them, and float32 holds their sums exactly.
fn draw(rng: &mut fastrand::Rng) -> f32 {
    rng.i8(-3..=3).into()
}

/// An input of those.
pub fn whole(t: &Twin, dtype: DType, shape: impl IntoIterator<Item: Into<Dim>>) -> Val<'_> {
    match dtype {
        DType::F16 => t.drawn(shape, |rng| f16::from_f32(draw(rng))),
        DType::BF16 => t.drawn(shape, |rng| bf16::from_f32(draw(rng))),
        _ => t.drawn(shape, draw),
    }
}

/// A constant of those.
pub fn weights<'t>(t: &'t Twin, dtype: DType, shape: &[usize]) -> Val<'t> {
    let mut rng = fastrand::Rng::with_seed(t.next_seed());
    let values = (0..shape.iter().product()).map(|_: usize| draw(&mut rng));
    let tensor = match dtype {
        DType::F16 => Tensor::new(shape, values.map(f16::from_f32).collect()),
        DType::BF16 => Tensor::new(shape, values.map(bf16::from_f32).collect()),
        _ => Tensor::new(shape, values.collect()),
    };
    t.constant(tensor.unwrap())
}

/// `x × weights + bias`, with `columns` of each.
fn linear<'t>(t: &'t Twin, x: &Val<'t>, dtype: DType, columns: usize) -> Val<'t> {
    let y = x.matmul(&weights(t, dtype, &[x.shape()[x.shape().len() - 1], columns]));
    let bias = weights(t, dtype, &[columns]);
    map!(y, bias => y + bias)
}

fn clip(y: Val<'_>) -> Val<'_> {
    map!(y => y.max(0.0).min(2.0))
}

/// Its sums stay below 2,048, so float16 rounds nothing.
fn network(t: &Twin) {
    let half = DType::F16;
    let stem =
        clip(whole(t, half, [2, 3, 14, 12]).conv(&weights(t, half, &[16, 3, 3, 3]), 1, &[SAME; 2]));
    let x = stem.pool(Max, &[slide(3, 2, 1, [1, 1]); 2]);
    // Two convolutions of one input, each of which feeds another.
    let [left, right] = [16, 24].map(|filters| {
        let bias = weights(t, half, &[filters, 1, 1]);
        let y = x.conv(&weights(t, half, &[filters, 16, 1, 1]), 1, &[POINT; 2]);
        clip(map!(y, bias => y + bias))
    });
    let left = left.conv(&weights(t, half, &[16, 16, 3, 3]), 1, &[SAME; 2]);
    let right = right.conv(&weights(t, half, &[24, 1, 3, 3]), 24, &[SAME; 2]);
    let joined = concat(&[&clip(map!(left, x => left + x)), &clip(right)], 1);
    let y = joined.conv(&weights(t, half, &[12, 40, 1, 1]), 1, &[POINT; 2]);
    y.output("image");
    joined.reduce(Sum, &[2, 3]).output("totals");
}

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case("a convolutional network", network).exact().overlapping().expect(
            |launches, device| {
                if !device.limits.matrix_shapes.is_empty() {
                    assert_eq!(
                        launches.len(),
                        8,
                        "the image is padded, two convolutions are one, and nothing is only turned"
                    );
                }
            },
        ),
        case("nothing overflows within a kernel", |t| {
            let x = t.given(&[2, 16], &[f16::from_f32(200.0); 32]);
            let sums = x
                .matmul(&t.constant(Tensor::new([16, 4], vec![f16::from_f32(300.0); 64]).unwrap()));
            map([&sums], |[x]| x.cast(DType::F32) / 1024.0, |[x]: [f64; 1]| x / 1024.0).output("y");
        })
        .only(|_, form| form == Form::Plain)
        .exact(),
    ];
    for dtype in [DType::F16, DType::BF16] {
        cases.push(
            case(format!("erf and division for every {dtype}"), move |t| {
                let bits = || (0..=u16::MAX).step_by(3);
                let x = match dtype {
                    DType::F16 => {
                        t.given(&[bits().len()], &bits().map(f16::from_bits).collect::<Vec<_>>())
                    }
                    _ => t.given(&[bits().len()], &bits().map(bf16::from_bits).collect::<Vec<_>>()),
                };
                let x = x.cast(DType::F32);
                map([&x], |[x]| (x / 1.5).erf(), |[x]: [f64; 1]| libm::erf(x / 1.5))
                    .store_as(dtype)
                    .output("erf");
                // Only an exact quotient will do for this.
                map!(x => (x / 3.0).floor()).store_as(dtype).output("floor");
            })
            .only(|target, form| target == Target::Cuda && form == Form::Plain)
            .scale(1e-4),
        );
    }
    for dtype in [DType::F16, DType::F32] {
        let siblings = case(format!("products of one input, {dtype}"), move |t| {
            let x = whole(t, dtype, [t.symbol("rows", &[20, 3]), 8.into()]);
            // Their epilogues differ, and one has none.
            let q = linear(t, &x, dtype, 16);
            let q = map!(q => q.max(-1.0).min(1.0));
            let k = linear(t, &x, dtype, 16);
            let v = x.matmul(&weights(t, dtype, &[8, 24]));
            q.matmul(&k.transpose(&[1, 0])).output("scores");
            v.matmul(&weights(t, dtype, &[24, 12])).cast(DType::F32).output("values");
        });
        cases.push(siblings.only(|_, form| form == Form::Plain).expect(|launches, device| {
            assert_eq!(launches.len(), if device.class == DeviceClass::Gpu { 3 } else { 5 })
        }));
    }
    for dtype in [DType::F16, DType::BF16] {
        let factors = case(format!("factors of {dtype} are read as they lie"), move |t| {
            let x = whole(t, dtype, [36, 20]);
            x.matmul(&whole(t, dtype, [20, 40])).output("by rows");
            x.transpose(&[1, 0])
                .matmul(&whole(t, dtype, [35, 36]).transpose(&[1, 0]))
                .output("by columns");
            whole(t, dtype, [2, 20]).matmul(&weights(t, dtype, &[20, 24])).output("thin");
            let image = whole(t, dtype, [1, 4, 5, 8]);
            image.conv(&weights(t, dtype, &[4, 1, 3, 3]), 4, &[SAME; 2]).output("depthwise");
            let strided = [SAME, slide(3, 2, 1, [1, 0])];
            image.conv(&weights(t, dtype, &[12, 4, 3, 3]), 1, &strided).output("conv");
        });
        // For tensor cores, the convolution's image is padded first, and for a CPU's panels it is turned.
        let factors = factors.exact().expect(move |launches, device| {
            let turns = device.class == DeviceClass::Cpu && dtype == DType::F16;
            let pads = !device.limits.matrix_shapes.is_empty();
            assert_eq!(launches.len(), 5 + usize::from(turns || pads))
        });
        let older =
            factors.clone().posing(|info| info.limits.matrix_shapes = &[]).within("older GPU");
        cases.push(older.only(|target, form| target == Target::Cuda && form == Form::Plain));
        cases.push(if dtype == DType::F16 { factors } else { factors.slow() });
    }
    cases
}
