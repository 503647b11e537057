//! Holds the tensor-core kernels for an H100 to what can be counted.

use streamloom::graph::{Builder, Error, Reduction, Value, Window};
use streamloom::{Backend, DType, Precision, Session, Streams, Tensor, f16};
use streamloom_cuda_emulator::{Counts, Emulator};
use streamloom_runtime_tests::{Outcome, is_full, seeded};

type Built = Result<Value, Error>;

/// A type of tensor, with the precision that sends it to tensor cores.
#[derive(Clone, Copy)]
struct Mode {
    dtype: DType,
    precision: Precision,
}

const MODES: [Mode; 3] = [
    Mode { dtype: DType::F16, precision: Precision::Float32 },
    Mode { dtype: DType::F32, precision: Precision::Tf32 },
    Mode { dtype: DType::F32, precision: Precision::Float16 },
];

fn tensor(dtype: DType, shape: &[usize], seed: u64) -> Tensor {
    let values = seeded(shape, seed);
    let halves = values.as_slice().unwrap().iter().copied().map(f16::from_f32).collect();
    if dtype == DType::F16 { Tensor::new(shape, halves).unwrap() } else { values }
}

/// The counts of the one launch that `body` makes of an input of `shape`. It must use tensor cores, and
/// have no bank conflict.
fn counted(
    emulator: &Emulator,
    Mode { dtype, precision }: Mode,
    shape: &[usize],
    body: impl FnOnce(&mut Builder, Value) -> Built,
) -> Outcome<Counts> {
    let mut g = Builder::new();
    let x = g.input("x", dtype, shape.iter().copied())?;
    let y = body(&mut g, x)?;
    g.output("y", y)?;
    let builder = Session::builder().backend(Backend::Cuda).streams(Streams::AtMost(1));
    let session = builder.precision(precision).build(g.finish())?;
    let (outputs, mut launches) = emulator.count(|| session.run([("x", tensor(dtype, shape, 1))]));
    outputs?;
    // Attention that skips tiles first looks for numbers that are not finite.
    launches.retain(|launch| launch.kernel != "survey");
    let name = format!("{dtype}{shape:?} at {precision:?}");
    let [launch] = &launches[..] else { return Err(format!("{name} takes {launches:#?}").into()) };
    let Counts { kernel, blocks, threads, loads, stores, .. } = launch;
    eprintln!(
        "{name:44} {kernel:9} {blocks:4} x {threads:3}, coalescing {:.2} and {:.2}, wide {:.2}",
        loads.coalescing(),
        stores.coalescing(),
        loads.wide_share(),
    );
    assert!(launch.matrix_products > 0, "{name} does not use tensor cores");
    assert_eq!([launch.shared_loads.conflicts, launch.shared_stores.conflicts], [0, 0], "{name}");
    Ok(launch.clone())
}

fn is_streamed(counts: &Counts, mode: Mode) -> bool {
    // To round float32 to float16, a thread takes each sector of one factor in two loads.
    let least = if mode.precision == Precision::Float16 { 0.55 } else { 1.0 };
    counts.loads.wide_share() == 1.0
        && counts.loads.coalescing() >= least
        && counts.stores.coalescing() == 1.0
}

/// A quick run has only float16.
fn modes() -> impl Iterator<Item = Mode> {
    MODES.into_iter().take(if is_full() { MODES.len() } else { 1 })
}

pub fn every_tile(emulator: &Emulator) -> Outcome {
    // The sizes of the result, and the tile that an H100 takes for it.
    let tiles = [
        ([1536, 1408], [128, 128]),
        ([1536, 704], [128, 64]),
        ([768, 704], [64, 64]),
        ([384, 704], [32, 64]),
        ([128, 384], [32, 32]),
        ([16, 384], [16, 64]),
    ];
    for (mode, ([m, n], [rows, columns])) in modes().flat_map(|mode| tiles.map(|it| (mode, it))) {
        let counts = counted(emulator, mode, &[m, 64], |g, x| {
            let weights = g.constant(tensor(mode.dtype, &[64, n], 2))?;
            g.matmul(x, weights)
        })?;
        assert_eq!(counts.blocks as usize, m / rows * n / columns);
        assert!(is_streamed(&counts, mode), "{counts:#?}");
    }
    Ok(())
}

pub fn every_route(emulator: &Emulator) -> Outcome {
    for mode in modes() {
        // Both factors lie across the depth. In the second shape nothing is aligned.
        for shape in [[96, 128], [67, 45]] {
            counted(emulator, mode, &shape, |g, x| {
                let turned = g.transpose(x, &[1, 0])?;
                g.matmul(turned, x)
            })?;
        }
        for (channels, size) in [(64, 3), (9, 5)] {
            let counts = counted(emulator, mode, &[1, 16, 16, channels], |g, x| {
                let pads = [(size / 2).into(), (size / 2).into()];
                let window = Window { size: size as u32, stride: 1, dilation: 1, pads };
                let image = g.transpose(x, &[0, 3, 1, 2])?;
                let weights = g.constant(tensor(mode.dtype, &[64, channels, size, size], 2))?;
                let y = g.conv(image, weights, 1, &[window.clone(), window])?;
                g.transpose(y, &[0, 2, 3, 1])
            })?;
            assert!(channels == 9 || is_streamed(&counts, mode), "{counts:#?}");
        }
    }
    Ok(())
}

/// The attention of `x` to itself, in which each query sees every key or only those up to its own.
fn attend(g: &mut Builder, x: Value, is_causal: bool) -> Built {
    let wide = g.cast(x, DType::F32)?;
    let keys = g.transpose(wide, &[0, 2, 1])?;
    let mut scores = g.matmul(wide, keys)?;
    if is_causal {
        let len = g.shape(x)[1].clone();
        let key = g.iota(&len)?;
        let query = g.reshape(key, [len, 1.into()])?;
        scores = g.map([scores, query, key], |[x, query, key]| {
            key.less_or_equal(query).select(x, f64::NEG_INFINITY)
        })?;
    }
    let largest = g.reduce(scores, Reduction::Max, &[2])?;
    let powers = g.map([scores, largest], |[x, largest]| (x - largest).exp())?;
    let total = g.reduce(powers, Reduction::Sum, &[2])?;
    let weights = g.map([powers, total], |[powers, total]| powers / total)?;
    g.matmul(weights, wide)
}

pub fn attention(emulator: &Emulator) -> Outcome {
    for (mode, width) in modes().flat_map(|mode| [16, 32, 64, 80, 96, 256].map(|it| (mode, it))) {
        counted(emulator, mode, &[1, 128, width], |g, x| attend(g, x, false))?;
    }
    // Of 8 by 8 tiles, 36 reach the diagonal.
    let [full, causal] = [false, true].map(|is_causal| {
        counted(emulator, MODES[0], &[1, 512, 16], |g, x| attend(g, x, is_causal))
    });
    assert_eq!(causal?.matrix_products * 64, full?.matrix_products * 36);
    Ok(())
}
