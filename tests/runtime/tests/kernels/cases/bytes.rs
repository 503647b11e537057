//! Products and convolutions of 8-bit integers, which the planner leaves as they lie in memory.

use streamloom::graph::Dim;
use streamloom::plan::Work;
use streamloom::{DType, DeviceClass, DeviceInfo, Tensor};

use super::halves::{POINT, SAME};
use super::products::many_units;
use super::windows::slide;
use crate::array::Slide;
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val, map};

/// An input of any bytes of `dtype`.
fn input(t: &Twin, dtype: DType, shape: impl IntoIterator<Item: Into<Dim>>) -> Val<'_> {
    match dtype {
        DType::U8 => t.drawn(shape, |rng| rng.u8(..)),
        _ => t.drawn(shape, |rng| rng.i8(..)),
    }
}

/// Constant int8 weights, as int32.
fn weights<'t>(t: &'t Twin, shape: &[usize]) -> Val<'t> {
    let mut rng = fastrand::Rng::with_seed(t.next_seed());
    let values = (0..shape.iter().product()).map(|_: usize| rng.i8(..));
    t.constant(Tensor::new(shape, values.collect()).unwrap()).cast(DType::I32)
}

/// `x` less a zero that only a run tells, as int32.
fn centred<'t>(t: &'t Twin, x: &Val<'t>, dtype: DType) -> Val<'t> {
    let zero = match dtype {
        DType::U8 => t.given(&[], &[201_u8]),
        _ => t.given(&[], &[-77_i8]),
    };
    map(
        [x, &zero],
        |[x, zero]| x.cast(DType::I32) - zero.cast(DType::I32),
        |[x, zero]: [i32; 2]| x - zero,
    )
}

fn products(t: &Twin, dtype: DType, sizes: &[[usize; 3]]) {
    for &[m, k, n] in sizes {
        let x = input(t, dtype, [m, k]).cast(DType::I32);
        x.matmul(&weights(t, &[k, n])).output(&format!("{m} x {k} x {n}"));
    }
}

/// A convolution of an image of `[batch, height, width, channels]`, whose padding is not zero.
fn convolution(
    t: &Twin,
    dtype: DType,
    image: [usize; 4],
    filters: usize,
    slides: [Slide; 2],
) -> Val<'_> {
    let x = centred(t, &input(t, dtype, image).transpose(&[0, 3, 1, 2]), dtype);
    x.conv(&weights(t, &[filters, image[3], slides[0].size, slides[1].size]), 1, &slides)
}

fn on_cuda(target: Target, form: Form) -> bool {
    target == Target::Cuda && form == Form::Plain
}

/// A CPU may first move the bytes into the range that its dot products take.
fn has_two_launches(launches: &[Work], device: &DeviceInfo) {
    assert!(launches.len() == 2 || device.class == DeviceClass::Cpu, "{launches:?}");
}

fn of_type(dtype: DType) -> Vec<Case> {
    let uneven = [slide(3, 2, 1, [1, 0]), slide(2, 1, 3, [2, 1])];
    let cases = [
        case("a few rows", move |t| products(t, dtype, &[[1, 400, 50], [3, 100, 33]]))
            .expect(has_two_launches),
        case("many rows", move |t| products(t, dtype, &[[37, 304, 76], [19, 77, 21]]))
            .expect(has_two_launches),
        case("padding", move |t| {
            convolution(t, dtype, [2, 9, 7, 32], 24, uneven).transpose(&[0, 2, 3, 1]).output("y");
        })
        .overlapping(),
    ];
    let quick = match dtype {
        DType::U8 => |_| true,
        _ => |target| matches!(target, Target::Cpu | Target::Cuda),
    };
    cases.map(|case| case.quick_on(quick).within(&dtype.to_string())).into()
}

fn shapes() -> Vec<Case> {
    let dtype = DType::U8;
    vec![
        case("any number of rows", move |t| {
            let x = input(t, dtype, [t.symbol("m", &[1, 40, 0, 6]), 96.into()]);
            centred(t, &x, dtype).matmul(&weights(t, &[96, 44])).output("y");
        })
        .slow(),
        case("stored by columns", move |t| {
            let x = input(t, dtype, [2, 52, 20]).transpose(&[0, 2, 1]).cast(DType::I32);
            x.matmul(&weights(t, &[52, 30])).transpose(&[0, 2, 1]).output("y");
        })
        .slow(),
        case("a split depth", move |t| products(t, dtype, &[[20, 2048, 12], [2, 2051, 3]]))
            .posing(many_units),
        case("convolutions of every kind", move |t| {
            convolution(t, dtype, [1, 20, 17, 3], 16, [slide(7, 2, 1, [3, 3]); 2]).output("stem");
            convolution(t, dtype, [2, 6, 5, 20], 12, [SAME; 2]).output("unaligned");
            convolution(t, dtype, [1, 6, 5, 16], 2, [SAME; 2]).output("few filters");
            convolution(t, dtype, [1, 2, 2, 16], 40, [SAME; 2]).output("few pixels");
            convolution(t, dtype, [1, 6, 5, 48], 20, [POINT; 2]).output("points");
        })
        .quick_on(|target| matches!(target, Target::Cpu | Target::Cuda)),
        // One launch pads the image. The weights are padded once, while the model loads.
        case("a photograph", move |t| {
            let x = input(t, dtype, [1, 3, 20, 17]).cast(DType::I32);
            let y = x.conv(&weights(t, &[24, 3, 7, 7]), 1, &[slide(7, 2, 1, [3, 3]); 2]);
            y.transpose(&[0, 2, 3, 1]).output("y");
        })
        .launches(2)
        .only(on_cuda),
        case("a result and a residual of bytes", move |t| {
            for (m, result) in [(2, DType::U8), (40, DType::I8)] {
                let sums = input(t, dtype, [m, 48]).cast(DType::I32).matmul(&weights(t, &[48, 44]));
                let y = map(
                    [&sums, &input(t, result, [m, 44]).cast(DType::I32)],
                    |[sum, residual]| sum + residual,
                    |[sum, residual]: [i32; 2]| sum + residual,
                );
                y.cast(result).output(&format!("{m} rows"));
            }
        })
        .launches(2),
        case("a normalisation", move |t| {
            let y = input(t, dtype, [37, 512]).cast(DType::I32).matmul(&weights(t, &[512, 100]));
            y.cast(DType::F32).standardize(&[1]).output("y");
        })
        .every_alternative()
        .only(on_cuda)
        .slow(),
        case("every tile", move |t| {
            products(t, dtype, &[[133, 464, 140]]);
            let y = convolution(t, dtype, [2, 9, 8, 16], 132, [SAME; 2]);
            y.transpose(&[0, 2, 3, 1]).output("windows");
        })
        .every_alternative()
        .only(on_cuda)
        .slow(),
        case("without tensor cores", move |t| {
            products(t, dtype, &[[1, 400, 50], [37, 304, 76]]);
            convolution(t, dtype, [2, 6, 5, 20], 12, [SAME; 2]).output("windows");
        })
        .posing(|info| info.limits.matrix_shapes = &[])
        .only(on_cuda)
        .slow(),
    ]
}

pub fn cases() -> Vec<Case> {
    [of_type(DType::U8), of_type(DType::I8), shapes()].concat()
}
