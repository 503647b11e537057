//! Products with coded weights. The inputs are small whole numbers and the scales powers of two, so each
//! result must be exact.
#![allow(clippy::manual_clamp, reason = "a formula also runs on scalars, which have no `clamp`")]

use streamloom::{DType, DeviceClass, Tensor, bf16, f16};
use streamloom_graph::Coding;

use super::halves::{weights, whole};
use super::products::{many_units, one_unit, short_loops};
use super::tensor_cores::{HALF, MODES, Mode};
use crate::case::{Case, case};
use crate::target::Target;
use crate::twin::{Form, Twin, Val};

/// How weights are stored.
#[derive(Clone, Copy)]
pub struct Format {
    bits: u32,
    block: u32,
    zeros: Option<DType>,
}

pub const USUAL: Format = Format { bits: 4, block: 32, zeros: None };
/// Two blocks in a load of 16 bytes.
const SHORT_BLOCKS: Format = Format { bits: 4, block: 16, zeros: Some(DType::U8) };
/// Blocks that start within a load, and within a slice.
const ODD_BLOCKS: Format = Format { bits: 4, block: 48, zeros: Some(DType::F32) };
const BYTES: Format = Format { bits: 8, block: 128, zeros: Some(DType::U8) };
const FORMATS: [Format; 4] = [USUAL, SHORT_BLOCKS, ODD_BLOCKS, BYTES];

/// A constant of `dtype` whose values `draw` makes up.
fn drawn(
    t: &Twin,
    dtype: DType,
    shape: [usize; 2],
    draw: impl Fn(&mut fastrand::Rng) -> f32,
) -> Val<'_> {
    let mut rng = fastrand::Rng::with_seed(t.next_seed());
    let values = (0..shape[0] * shape[1]).map(|_| draw(&mut rng));
    let tensor = match dtype {
        DType::U8 => Tensor::new(shape, values.map(|it| it as u8).collect()),
        DType::F16 => Tensor::new(shape, values.map(f16::from_f32).collect()),
        DType::BF16 => Tensor::new(shape, values.map(bf16::from_f32).collect()),
        _ => Tensor::new(shape, values.collect()),
    };
    t.constant(tensor.unwrap())
}

fn codes(t: &Twin, shape: [usize; 2]) -> Val<'_> {
    drawn(t, DType::U8, shape, |rng| rng.u8(..).into())
}

impl Format {
    /// `x` times `lines` lines of weights, whose scales are of `dtype`.
    pub fn times<'t>(self, t: &'t Twin, x: &Val<'t>, dtype: DType, lines: usize) -> Val<'t> {
        self.times_codes(t, x, dtype, lines, |shape| codes(t, shape))
    }

    /// The same, with the codes that `make` gives for their shape.
    fn times_codes<'t>(
        self,
        t: &'t Twin,
        x: &Val<'t>,
        dtype: DType,
        lines: usize,
        make: impl FnOnce([usize; 2]) -> Val<'t>,
    ) -> Val<'t> {
        let Self { bits, block, zeros } = self;
        let blocks = x.shape()[x.shape().len() - 1].div_ceil(block as usize);
        let codes = make([lines, blocks * (block * bits / 8) as usize]);
        let scales = drawn(t, dtype, [lines, blocks], |rng| [-0.5, 0.25, 0.5, 1.0][rng.usize(..4)]);
        let zeros = zeros.map(|dtype| {
            let fraction = if dtype.is_float() { 0.25 } else { 0.0 };
            drawn(t, dtype, [lines, blocks], |rng| rng.u32(..1 << bits) as f32 + fraction)
        });
        x.coded_matmul(Coding { bits, block, may_round: false }, [&codes, &scales], zeros.as_ref())
    }

    fn name(self) -> String {
        format!("{} bits in blocks of {}", self.bits, self.block)
    }

    /// Outputs the product of `[m, k]` and `n` lines, for each of these sizes.
    fn products(self, t: &Twin, dtype: DType, sizes: &[[usize; 3]]) {
        for [m, k, n] in sizes {
            let y = self.times(t, &whole(t, dtype, [*m, *k]), dtype, *n);
            y.output(&format!("{m} x {k} x {n}"));
        }
    }
}

fn on_gpus(target: Target, form: Form) -> bool {
    matches!(target, Target::Cuda | Target::WgpuFloor) && form == Form::Plain
}

fn every_format(format: Format) -> Vec<Case> {
    let of_sizes = |name: &str, sizes: &'static [[usize; 3]]| {
        case(name, move |t| format.products(t, DType::F32, sizes)).within(&format.name())
    };
    // A quick run compiles every format for CUDA and the CPU, and two for the others.
    let quick = match format.block {
        32 | 48 => |_| true,
        _ => |target| matches!(target, Target::Cpu | Target::Cuda),
    };
    vec![
        // One slice with idle threads, and parts of which the last is short.
        of_sizes("a few rows", &[[1, 576, 150], [3, 1342, 37]]).quick_on(quick),
        of_sizes("many rows", &[[37, 200, 45]]).quick_on(quick),
        of_sizes(
            "ragged sizes",
            &[[1, 9, 1], [8, 41, 300], [2, 1000, 5], [20, 77, 3], [9, 51, 70]],
        )
        .slow(),
    ]
}

fn shapes() -> Vec<Case> {
    let f32 = DType::F32;
    vec![
        case("any number of rows", move |t| {
            let x = whole(
                t,
                f32,
                [t.symbol("batch", &[1, 1, 2, 0, 3]), t.symbol("m", &[1, 5, 3, 2, 11]), 128.into()],
            );
            let y = USUAL.times(t, &x, f32, 40);
            let bias = weights(t, f32, &[40]);
            map!(y, bias => (y + bias).max(0.0)).output("y");
        })
        .overlapping(),
        case("a batch that is not more rows, stored by columns", move |t| {
            let x = whole(t, f32, [4, 3, 1100]).transpose(&[1, 0, 2]);
            USUAL.times(t, &x, f32, 44).transpose(&[0, 2, 1]).output("y");
        })
        .slow(),
        case("codes that are not aligned, or lie by columns", move |t| {
            for m in [2, 12] {
                let x = whole(t, f32, [m, 64]);
                let sliced =
                    |[n, bytes]: [usize; 2]| codes(t, [n, bytes + 3]).slice(1, 3, i64::MAX, 1);
                USUAL.times_codes(t, &x, f32, 20, sliced).output(&format!("sliced by {m}"));
                let turned = |[n, bytes]: [usize; 2]| codes(t, [bytes, n]).transpose(&[1, 0]);
                BYTES.times_codes(t, &x, f32, 20, turned).output(&format!("turned by {m}"));
            }
        })
        .slow(),
        case("16-bit floats", |t| {
            Format { zeros: Some(DType::F16), ..USUAL }.products(t, DType::F16, &[[1, 640, 50]]);
            SHORT_BLOCKS.products(t, DType::BF16, &[[2, 96, 30]]);
            USUAL.products(t, DType::F16, &[[18, 96, 30]]);
        })
        .quick_on(|target| matches!(target, Target::Cpu | Target::Cuda | Target::Vulkan)),
        case("one block in a line", move |t| {
            Format { block: 1536, ..BYTES }.products(t, f32, &[[1, 1530, 20], [12, 1536, 12]]);
        })
        .posing(many_units)
        .slow(),
        case("a split depth", move |t| SHORT_BLOCKS.products(t, f32, &[[12, 2048, 12]]))
            .posing(many_units),
        case("a depth beyond a driver's loops", move |t| {
            ODD_BLOCKS.products(t, f32, &[[9, 33_000, 9]])
        })
        .posing(short_loops)
        .slow(),
        case("codes in several bindings", move |t| {
            USUAL.products(t, f32, &[[2, 128, 96], [9, 128, 96]])
        })
        .posing(|info| info.limits.max_binding = 4096)
        .only(|target, form| {
            matches!(target, Target::Wgpu | Target::WgpuFloor) && form == Form::Plain
        })
        .slow(),
        case("the largest tile", move |t| USUAL.products(t, f32, &[[131, 72, 140]]))
            .posing(one_unit)
            .only(on_gpus)
            .slow(),
        case("every way to stream", move |t| USUAL.products(t, f32, &[[1, 2200, 70]]))
            .every_alternative()
            .only(on_gpus)
            .slow(),
        case("every tile", move |t| USUAL.products(t, f32, &[[70, 520, 68]]))
            .every_alternative()
            .only(on_gpus)
            .slow(),
        case("products that share their input", move |t| {
            let x = whole(t, f32, [2, 64]);
            let [q, k] = [24, 24].map(|lines| SHORT_BLOCKS.times(t, &x, f32, lines));
            let [q, k] = [q, k].map(|y| map!(y => y.max(-8.0).min(8.0)));
            q.matmul(&k.transpose(&[1, 0])).output("y");
        })
        .expect(|launches, device| {
            assert_eq!(launches.len(), if device.class == DeviceClass::Gpu { 2 } else { 3 });
        })
        .only(on_gpus),
    ]
}

fn on_tensor_cores(mode: Mode) -> Vec<Case> {
    let of_format = |format: Format| {
        let case = mode.case(&format.name(), move |t, dtype| {
            format.products(t, dtype, &[[37, 328, 76]]);
        });
        case.overlapping().launches(1)
    };
    let mut cases = Vec::from(FORMATS.map(of_format));
    cases.extend([
        mode.case("stored by columns, and not aligned", |t, dtype| {
            for format in [SHORT_BLOCKS, BYTES] {
                let y = format.times(t, &whole(t, dtype, [24, 75]), dtype, 35);
                y.transpose(&[1, 0]).output(&format.name());
            }
        }),
        mode.case("a split depth", |t, dtype| ODD_BLOCKS.products(t, dtype, &[[12, 1152, 70]]))
            .launches(1),
    ]);
    if mode.name == HALF.name {
        let every_tile =
            mode.case("every tile", |t, dtype| USUAL.products(t, dtype, &[[133, 456, 140]]));
        cases.push(every_tile.every_alternative().slow());
    }
    cases.into_iter().map(|case| case.within("tensor cores")).collect()
}

pub fn cases() -> Vec<Case> {
    let formats = FORMATS.into_iter().flat_map(every_format);
    let tensor_cores = MODES.into_iter().flat_map(on_tensor_cores);
    formats.chain(shapes()).chain(tensor_cores).map(Case::exact).collect()
}
