//! Library products.

use half::{bf16, f16};
use streamloom_device_api::{DType, Device, Gemm, Matrix, Precision, Result};

use crate::rig::to_bytes;
use crate::{Mode, Outcome, Rig, Sketch};

fn dense(columns: u32) -> Matrix {
    Matrix { offset: 0, column_major: false, leading: columns, batch_stride: 0 }
}

/// One product of dense float32 matrices.
fn plain([m, n, k]: [u32; 3]) -> Gemm {
    Gemm {
        batch: 1,
        m,
        n,
        k,
        a: dense(k),
        b: dense(n),
        factors: DType::F32,
        result: DType::F32,
        precision: Precision::Float32,
    }
}

/// `values` as elements of `dtype`, in whole words.
fn encode(values: &[f32], dtype: DType) -> Vec<u32> {
    let half = |value: &f32| match dtype {
        DType::F16 => u32::from(f16::from_f32(*value).to_bits()),
        _ => u32::from(bf16::from_f32(*value).to_bits()),
    };
    let word = |pair: &[f32]| half(&pair[0]) | pair.get(1).map_or(0, half) << 16;
    match dtype {
        DType::F32 => values.iter().map(|value| value.to_bits()).collect(),
        _ => values.chunks(2).map(word).collect(),
    }
}

fn decode(words: &[u32], dtype: DType) -> Vec<f32> {
    let bytes = to_bytes(words);
    let halves = bytes.as_chunks().0.iter().copied();
    match dtype {
        DType::F16 => halves.map(|it| f16::from_le_bytes(it).to_f32()).collect(),
        DType::BF16 => halves.map(|it| bf16::from_le_bytes(it).to_f32()).collect(),
        _ => words.iter().copied().map(f32::from_bits).collect(),
    }
}

fn element(values: &[f32], matrix: Matrix, [batch, row, column]: [u32; 3]) -> f32 {
    let (outer, inner) = if matrix.column_major { (column, row) } else { (row, column) };
    let start = matrix.offset + u64::from(batch) * matrix.batch_stride;
    values[start as usize + (outer * matrix.leading + inner) as usize]
}

fn reference(gemm: Gemm, a: &[f32], b: &[f32]) -> Vec<f32> {
    let product = |index: u32| {
        let batch = index / gemm.n / gemm.m;
        let i = index / gemm.n % gemm.m;
        let j = index % gemm.n;
        let term = |p| element(a, gemm.a, [batch, i, p]) * element(b, gemm.b, [batch, p, j]);
        (0..gemm.k).map(term).sum()
    };
    (0..gemm.batch * gemm.m * gemm.n).map(product).collect()
}

/// Runs the products, whose factors are of one type, in one program, on two streams in turn.
fn multiply<D: Device>(
    rig: &Rig<D>,
    mode: Mode,
    gemms: &[Gemm],
    factors: [&[f32]; 2],
) -> Result<Vec<Vec<f32>>> {
    let [a, b] = factors.map(|values| encode(values, gemms[0].factors));
    let mut sketch = Sketch::new(rig.device.info(), 2);
    let (stage_a, left) = sketch.input(a.len() as u32);
    let (stage_b, right) = sketch.input(b.len() as u32);
    sketch.order(0, 1);
    let products: Vec<_> =
        gemms.iter().enumerate().map(|(i, &gemm)| sketch.gemm(i % 2, gemm, left, right)).collect();
    sketch.order(1, 0);
    let outputs: Vec<_> = products.into_iter().map(|product| sketch.output(product)).collect();
    let mut loaded = sketch.load(rig, mode)?;
    loaded.write(stage_a, &a)?;
    loaded.write(stage_b, &b)?;
    loaded.start(rig)?;
    let floats = |(output, gemm): (_, &Gemm)| Ok(decode(&loaded.finish(output)?, gemm.result));
    outputs.into_iter().zip(gemms).map(floats).collect()
}

/// The 16-bit types that the device's library must multiply.
fn halves<D: Device>(rig: &Rig<D>) -> Vec<DType> {
    let limits = &rig.device.info().limits;
    let has_float16 = limits.gemm_precisions.contains(&Precision::Float16);
    let has_bfloat16 = limits.matrix_shapes.iter().any(|shape| shape.factors == DType::BF16);
    [has_float16.then_some(DType::F16), has_bfloat16.then_some(DType::BF16)]
        .into_iter()
        .flatten()
        .collect()
}

/// Checks products like `base` in every order of rows and columns, with offsets, padding and batches.
fn check_layouts<D: Device>(rig: &Rig<D>, mode: Mode, base: Gemm) -> Outcome {
    // Small integers make every order of summation exact, and every result exact in 8 bits.
    let mut random = fastrand::Rng::with_seed(1);
    let [a, b] = [(); 2].map(|()| Vec::from_iter((0..400).map(|_| f32::from(random.i8(-9..10)))));
    let Gemm { m, n, k, .. } = base;
    let padded =
        |matrix, offset, batch_stride| Matrix { offset, leading: 9, batch_stride, ..matrix };
    let mut gemms = Vec::new();
    for (left, right) in [(false, false), (false, true), (true, false), (true, true)] {
        let a = Matrix { column_major: left, ..dense(if left { m } else { k }) };
        let b = Matrix { column_major: right, ..dense(if right { k } else { n }) };
        gemms.push(Gemm { a, b, ..base });
        gemms.push(Gemm { batch: 3, a: padded(a, 1, 70), b: padded(b, 6, 83), ..base });
        gemms.push(Gemm { batch: 2, a: padded(a, 0, 64), b: padded(b, 3, 0), ..base });
    }
    for (&gemm, got) in gemms.iter().zip(multiply(rig, mode, &gemms, [&a, &b])?) {
        assert_eq!(got, reference(gemm, &a, &b), "{gemm:?}");
    }
    Ok(())
}

pub(super) fn layouts<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    check_layouts(&rig, mode, plain([1, 1, 1]))?;
    check_layouts(&rig, mode, plain([5, 7, 3]))
}

pub(super) fn half_layouts<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    for factors in halves(&rig) {
        for result in [factors, DType::F32] {
            check_layouts(&rig, mode, Gemm { factors, result, ..plain([6, 7, 3]) })?;
        }
    }
    Ok(())
}

/// A long, narrow product, whose depth a library is likely to split. In 16 bits, each 1 that is added
/// to 4,096 would be lost.
pub(super) fn half_sums_are_float32<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    const DEPTH: usize = 8192;
    let mut a = vec![0.0; DEPTH];
    a.iter_mut().skip(1).step_by(64).for_each(|term| *term = 1.0);
    a[0] = 4096.0;
    a[DEPTH - 1] = -4096.0;
    for factors in halves(&rig) {
        let narrow = Gemm { factors, result: factors, ..plain([1, 2, DEPTH as u32]) };
        let gemms = [narrow, Gemm { result: DType::F32, ..narrow }];
        let sums = multiply(&rig, mode, &gemms, [&a, &vec![1.0; 2 * DEPTH]])?;
        assert_eq!(sums, [[128.0; 2]; 2], "{factors}");
    }
    Ok(())
}

/// TF32 would round away the last bits of `a`, on a shape that suits tensor cores.
pub(super) fn full_precision<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let a = Vec::from_iter((0..128 * 128).map(|i| 1.0 + i as f32 * f32::EPSILON));
    let identity = Vec::from_iter((0..128 * 128).map(|i| f32::from(i % 129 == 0)));
    assert_eq!(multiply(&rig, mode, &[plain([128; 3])], [&a, &identity])?, [a]);
    Ok(())
}

pub(super) fn short_buffers_are_refused<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    for factors in [DType::F32].into_iter().chain(halves(&rig)) {
        let good = Gemm { factors, ..plain([2; 3]) };
        for gemm in [
            Gemm { a: Matrix { offset: 1, ..good.a }, ..good },
            Gemm { b: Matrix { offset: u64::MAX, ..good.b }, ..good },
            Gemm { batch: 2, b: Matrix { batch_stride: 1, ..good.b }, ..good },
            Gemm { a: dense(1), ..good },
            Gemm { k: 0, ..good },
        ] {
            refused!(multiply(&rig, mode, &[good, gemm], [&[1.0; 4]; 2]), Invalid);
        }
    }
    Ok(())
}

pub(super) fn other_types_are_refused<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    let attempt = |factors, result| {
        multiply(&rig, mode, &[Gemm { factors, result, ..plain([2; 3]) }], [&[1.0; 4]; 2])
    };
    refused!(attempt(DType::F32, DType::F16), Invalid);
    let offered = halves(&rig);
    for factors in [DType::I16, DType::F16, DType::BF16] {
        if offered.contains(&factors) {
            refused!(attempt(factors, DType::F64), Invalid);
        } else {
            refused!(attempt(factors, DType::F32), Unsupported);
        }
    }
    Ok(())
}

pub(super) fn refused_with_no_library<D: Device>(rig: Rig<D>, mode: Mode) -> Outcome {
    refused!(multiply(&rig, mode, &[plain([1; 3])], [&[1.0]; 2]), Unsupported);
    Ok(())
}
