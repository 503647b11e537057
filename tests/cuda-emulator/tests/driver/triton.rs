//! Products that Triton compiled, as a witness that shares no code with the emulator.

use std::path::Path;
use std::process::Command;

use half::{bf16, f16};
use serde::Deserialize;

use crate::Case;
use crate::cuda::*;

pub fn cases() -> Vec<Case> {
    vec![case!(float16), case!(bfloat16), case!(tf32), case!(int8)]
}

/// Writes each product's PTX, and `products.json`.
pub fn compile_products(python: &Path, into: &Path) {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../python/triton_products.py");
    let mut command = Command::new(python);
    command.arg("-I").arg("-B").arg(script).arg(into).env("TRITON_CACHE_DIR", into.join("cache"));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// An entry of `products.json`.
#[derive(Deserialize)]
struct Product {
    b_by_column: bool,
    tile: [usize; 3],
    warps: u32,
    shared_bytes: u32,
}

fn float16() {
    let instructions = ["m16n8k16.row.col.f32.f16", "x4.shared.b16", "x4.trans.shared.b16"];
    check("float16", &instructions, |x| f16::from_f32(x).to_bits());
}

fn bfloat16() {
    let instructions = ["m16n8k16.row.col.f32.bf16", "ldmatrix"];
    check("bfloat16", &instructions, |x| bf16::from_f32(x).to_bits());
}

fn tf32() {
    check("tf32", &["m16n8k8.row.col.f32.tf32", "ldmatrix"], f32::to_bits);
}

fn int8() {
    check("int8", &["m16n8k32.row.col.satfinite.s32.s8.s8", "ldmatrix"], |x| x as i8);
}

fn check<T: bytemuck::Pod>(name: &str, instructions: &[&str], encode: fn(f32) -> T) {
    let [stream] = start();
    let products: serde_json::Value = serde_json::from_slice(&image("products.json")).unwrap();
    let product = Product::deserialize(&products[name]).unwrap();
    let text = String::from_utf8(image(&format!("{name}.PTX"))).unwrap() + "\0";
    for instruction in instructions.iter().chain(&["cp.async.cg", "cp.async.wait_group"]) {
        assert!(text.contains(instruction), "Triton no longer uses `{instruction}`");
    }
    let kernel = function(load(text.as_bytes()).unwrap(), "product");

    let mut random = fastrand::Rng::with_seed(7);
    // Whole tiles; ragged ones, with more steps than stages; and fewer steps than stages.
    for [m, n, k] in [[64, 64, 64], [77, 80, 208], [1, 16, 16]] {
        let [a, b] = [m * k, k * n]
            .map(|len| Vec::from_iter((0..len).map(|_| f32::from(random.i8(-9..=9)))));
        let [on_a, on_b] =
            [&a, &b].map(|it| upload(&Vec::from_iter(it.iter().copied().map(encode))));
        let out = allocate(4 * m * n);
        let grid = [m.div_ceil(product.tile[0]) as u32, n.div_ceil(product.tile[1]) as u32];
        // Triton's kernels end with two pointers to scratch memory, which these do not use.
        let arguments = [on_a, on_b, out, m as u64, n as u64, k as u64, 0, 0];
        let (actual, counts) = emulator().count(|| {
            let status = try_launch(
                kernel,
                grid,
                32 * product.warps,
                product.shared_bytes,
                stream,
                &arguments,
            );
            assert_eq!(status, CUDA_SUCCESS);
            download::<f32>(stream, out, m * n)
        });
        let right = |depth, column| {
            b[if product.b_by_column { column * k + depth } else { depth * n + column }]
        };
        let sum = |index: usize| {
            (0..k).map(|depth| a[index / n * k + depth] * right(depth, index % n)).sum::<f32>()
        };
        assert_eq!(actual, Vec::from_iter((0..m * n).map(sum)), "{m} by {n} by {k}");
        // Triton swizzles its tiles to avoid conflicts, so finding none bears out the model of banks.
        assert_eq!(counts[0].shared_loads.conflicts, 0);
        assert_eq!(counts[0].shared_stores.conflicts, 0);
    }
}
