//! `mma`, `ldmatrix`, and the conversions to and from their formats.
//!
//! The layouts here are the PTX manual's formulas, element by element.

use half::{bf16, f16};

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(products),
        case!(products_of_bytes),
        case!(logic_by_table),
        case!(product_of_half_a_warp).reports("need all 32 lanes"),
        case!(loads),
        case!(load_conflicts),
        case!(misaligned_row).reports("misaligned 16-byte access"),
        case!(row_past_the_end).reports("out of bounds, in the read at offset 4096"),
        case!(load_without_a_barrier).reports("shared-memory race"),
        case!(narrowing),
        case!(widening),
    ]
}

fn run(stream: CUstream, name: &str, blocks: u32, threads: u32, arguments: &[u64]) -> CUresult {
    let kernel = kernel("matrices", name);
    assert_eq!(try_launch(kernel, [blocks, 1], threads, 0, stream, arguments), CUDA_SUCCESS);
    synchronize(stream)
}

/// A whole number in the format that a kernel's name starts with.
fn encode(kernel: &str, value: f32) -> u32 {
    match kernel.split('_').next() {
        Some("f16") => f16::from_f32(value).to_bits().into(),
        Some("bf16") => bf16::from_f32(value).to_bits().into(),
        // The bits that TF32 lacks must be ignored, not rounded.
        _ => value.to_bits() | 0x1fff,
    }
}

/// Four registers, from a function of the register, the lane's group and its place in that group.
fn registers<T>(value: impl Fn(usize, usize, usize) -> T) -> Vec<T> {
    Vec::from_iter((0..128).map(|index| value(index / 32, index % 32 / 4, index % 4)))
}

fn products() {
    let [stream] = start();
    let mut random = fastrand::Rng::with_seed(7);
    let [a, b, c] =
        [(); 3].map(|()| [[(); 16]; 16].map(|row| row.map(|()| f32::from(random.i8(-9..9)))));
    for (name, depth) in [
        ("f16_k16", 16),
        ("f16_k8", 8),
        ("bf16_k16", 16),
        ("bf16_k8", 8),
        ("tf32_k8", 8),
        ("tf32_k4", 4),
    ] {
        let word = |tile: usize, place: usize, at_depth: &dyn Fn(usize) -> f32| {
            if name.starts_with("tf32") {
                return encode(name, at_depth(4 * tile + place));
            }
            let k = 8 * tile + 2 * place;
            encode(name, at_depth(k)) | encode(name, at_depth(k + 1)) << 16
        };
        let on_a = upload(&registers(|i, group, place| {
            word(i / 2, place, &|k| a[group + 8 * (i % 2)][k])
        }));
        let on_b = upload(&registers(|i, group, place| word(i % 2, place, &|k| b[k][group])));
        let sums_to = |depth: usize| {
            registers(|i, group, place| {
                let row = group + 8 * (i / 2);
                let column = 2 * place + i % 2;
                c[row][column] + (0..depth).map(|k| a[row][k] * b[k][column]).sum::<f32>()
            })
        };
        let sums = upload(&sums_to(0));
        let (status, counts) = emulator().count(|| run(stream, name, 1, 32, &[on_a, on_b, sums]));
        assert_eq!(status, CUDA_SUCCESS);
        assert_eq!(download::<f32>(stream, sums, 128), sums_to(depth), "{name}");
        assert_eq!(counts[0].matrix_products, 1);
    }
}

fn products_of_bytes() {
    let [stream] = start();
    let mut random = fastrand::Rng::with_seed(7);
    let [a, b] = [(); 2].map(|()| [[(); 32]; 32].map(|row| row.map(|()| random.u8(..))));
    // Sums that start near a limit must wrap there, or stop.
    let starts = [0, -70, i32::MAX - 9, i32::MIN + 9];
    let c = [[(); 8]; 16].map(|row| row.map(|()| starts[random.usize(..4)]));
    for (name, depth) in [
        ("u8_u8_k32", 32),
        ("u8_s8_k32", 32),
        ("s8_u8_k32", 32),
        ("s8_s8_k32_saturated", 32),
        ("u8_s8_k16", 16),
    ] {
        let word = |tile: usize, place: usize, at_depth: &dyn Fn(usize) -> u8| {
            u32::from_le_bytes([0, 1, 2, 3].map(|byte| at_depth(16 * tile + 4 * place + byte)))
        };
        let on_a = upload(&registers(|i, group, place| {
            word(i / 2, place, &|k| a[group + 8 * (i % 2)][k])
        }));
        let on_b = upload(&registers(|i, group, place| word(i % 2, place, &|k| b[k][group])));
        let value = |factor: usize, byte: u8| match &name[3 * factor..][..2] {
            "s8" => i32::from(byte as i8),
            _ => i32::from(byte),
        };
        let add = if name.ends_with("saturated") { i32::saturating_add } else { i32::wrapping_add };
        let sums_to = |depth: usize| {
            registers(|i, group, place| {
                let row = group + 8 * (i / 2);
                let column = 2 * place + i % 2;
                let products = (0..depth).map(|k| value(0, a[row][k]) * value(1, b[k][column]));
                add(c[row][column], products.sum())
            })
        };
        let sums = upload(&sums_to(0));
        let (status, counts) = emulator().count(|| run(stream, name, 1, 32, &[on_a, on_b, sums]));
        assert_eq!(status, CUDA_SUCCESS);
        assert_eq!(download::<i32>(stream, sums, 128), sums_to(depth), "{name}");
        assert_eq!(counts[0].matrix_products, 1);
    }
}

fn logic_by_table() {
    let [stream] = start();
    let [a, b, c] = [0xf0f0_1234_u32, 0xcccc_9e37, 0xaaaa_79b9];
    let out = allocate(20);
    assert_eq!(run(stream, "tables", 1, 1, &[upload(&[a, b, c]), out]), CUDA_SUCCESS);
    let expected = [a & b & c, a | b | c, a & b & !c, (a & b | c) ^ a, a & b | c];
    assert_eq!(download::<u32>(stream, out, 5), expected);
}

fn product_of_half_a_warp() {
    let [stream] = start();
    let zeros = [(); 3].map(|()| upload(&[0u32; 128]));
    assert_eq!(run(stream, "f16_k16", 1, 16, &zeros), CUDA_ERROR_LAUNCH_FAILED);
}

/// The four registers after a kernel that loads the row at byte `row(lane)` for each lane.
fn load_rows(
    name: &str,
    row: impl Fn(u32) -> u32,
    synchronized: bool,
) -> Result<Vec<u32>, CUresult> {
    let [stream] = start();
    let rows = upload(&Vec::from_iter((0..32).map(row)));
    let out = upload(&[0u32; 128]);
    match run(stream, name, 1, 32, &[rows, out, synchronized.into()]) {
        CUDA_SUCCESS => Ok(download(stream, out, 128)),
        error => Err(error),
    }
}

fn loads() {
    for tiles in [1, 2, 4] {
        // The lanes that name no row may hold anything.
        let row = |lane: u32| if lane < 8 * tiles as u32 { lane * 37 % 256 * 16 } else { 1 << 20 };
        for suffix in ["", "_transposed"] {
            let element = |tile: usize, group: usize, index: usize| match suffix {
                "" => row((8 * tile + group) as u32) / 2 + index as u32,
                _ => row((8 * tile + index) as u32) / 2 + group as u32,
            };
            let expected = registers(|tile, group, place| match tile < tiles {
                true => element(tile, group, 2 * place) | element(tile, group, 2 * place + 1) << 16,
                false => 0,
            });
            assert_eq!(load_rows(&format!("load{tiles}{suffix}"), row, true), Ok(expected));
        }
    }
}

fn load_conflicts() {
    /// The kernel, each lane's row, and the passes and conflicts.
    type Pattern = (&'static str, fn(u32) -> u32, [u64; 2]);
    let patterns: [Pattern; 6] = [
        ("load4", |lane| 16 * lane, [4, 0]),
        ("load4", |lane| 64 * lane, [16, 12]),
        ("load4_transposed", |lane| 128 * lane, [32, 28]),
        ("load4", |lane| 128 * lane + 16 * (lane % 8), [4, 0]),
        ("load4", |_| 0, [4, 0]),
        ("load1", |lane| 32 * lane, [2, 1]),
    ];
    for (name, row, expected) in patterns {
        let (_, counts) = emulator().count(|| load_rows(name, row, true).unwrap());
        let banks = &counts[0].shared_loads;
        assert_eq!([banks.passes, banks.conflicts], expected, "{name}");
        assert_eq!(banks.requests, 1);
    }
}

fn misaligned_row() {
    assert_eq!(load_rows("load4", |lane| 8 * lane, true), Err(CUDA_ERROR_MISALIGNED_ADDRESS));
}

fn row_past_the_end() {
    assert_eq!(load_rows("load1", |_| 4096, true), Err(CUDA_ERROR_ILLEGAL_ADDRESS));
}

fn load_without_a_barrier() {
    assert_eq!(load_rows("load4", |lane| 16 * lane, false), Err(CUDA_ERROR_LAUNCH_FAILED));
}

/// TF32 by arithmetic: `round` sends ties away from zero.
fn nearest_tf32(x: f32) -> f32 {
    let exponent = (x.to_bits() >> 23 & 0xff).max(1) as i32 - 127;
    let unit = 2f64.powi(exponent - 10);
    ((f64::from(x) / unit).round() * unit) as f32
}

fn narrowing() {
    let [stream] = start();
    // Every upper half, with lower halves at and around the ties of each format.
    let lower = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xefff, 0xf000];
    let bits = (0..1 << 16).flat_map(|upper: u32| lower.map(|lower| upper << 16 | lower));
    let values = Vec::from_iter(bits.map(f32::from_bits));
    let out = allocate(20 * values.len());
    let blocks = values.len() as u32 / 256;
    assert_eq!(run(stream, "narrow", blocks, 256, &[upload(&values), out]), CUDA_SUCCESS);
    for (&x, results) in values.iter().zip(download::<[u32; 5]>(stream, out, values.len())) {
        let half = if x.is_nan() { 0x7fff } else { encode("f16", x) };
        let brain = if x.is_nan() { 0x7fff } else { encode("bf16", x) };
        let packed = [brain << 16 | half, 0x3c00 << 16 | half, brain << 16 | 0x3f80];
        assert_eq!(results[..3], packed, "{x:e}");
        let power = Some(x.exp2()).filter(|power| !power.is_subnormal()).unwrap_or(0.0);
        assert_same(f32::from_bits(results[3]), nearest_tf32(x));
        assert_same(f32::from_bits(results[4]), power);
    }
}

fn widening() {
    let [stream] = start();
    let out = allocate(8 << 16);
    assert_eq!(run(stream, "widen", 256, 256, &[out]), CUDA_SUCCESS);
    for (bits, [half, brain]) in (0..=u16::MAX).zip(download::<[f32; 2]>(stream, out, 1 << 16)) {
        assert_same(half, f16::from_bits(bits).to_f32());
        assert_same(brain, bf16::from_bits(bits).to_f32());
    }
}

#[track_caller]
fn assert_same(actual: f32, expected: f32) {
    let same = actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan());
    assert!(same, "{actual:e} is not {expected:e}");
}
