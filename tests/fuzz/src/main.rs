//! Feeds any bytes to the readers of models, kernel packs, precompiled kernels and arrays. Each may
//! refuse them, but may not panic, hang, take much memory or blame itself.
//!
//! `cargo xtask fuzz` builds this with libFuzzer. An ordinary build replays the files that it is given,
//! and says what became of each. Both take the target's name from `STREAMLOOM_FUZZ_TARGET`.
#![allow(unexpected_cfgs, reason = "`fuzzing` is set by the task that builds with libFuzzer")]
#![cfg_attr(fuzzing, no_main)]

#[cfg_attr(not(fuzzing), expect(dead_code, reason = "only libFuzzer mutates"))]
mod protobuf;
mod targets;

use std::sync::LazyLock;

use streamloom::{ErrorKind, Result};

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("STREAMLOOM_FUZZ_TARGET").unwrap_or_default());

fn feed(bytes: &[u8]) -> Result<()> {
    let result = match TARGET.as_str() {
        "onnx" => targets::model(bytes),
        "pack" => targets::pack(bytes),
        "kernels" => targets::precompiled(bytes),
        "npy" => targets::arrays(bytes),
        other => panic!("STREAMLOOM_FUZZ_TARGET must be onnx, pack, kernels or npy, not `{other}`"),
    };
    result.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{error}"))
}

#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    for path in std::env::args_os().skip(1) {
        match feed(&std::fs::read(&path)?) {
            Ok(()) => println!("{}: accepted", path.display()),
            Err(error) => println!("{}: {error}", path.display()),
        }
    }
    Ok(())
}

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(feed(bytes)));

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let rng = &mut fastrand::Rng::with_seed(seed.into());
    let mutate = libfuzzer_sys::fuzzer_mutate;
    let is_structured = *TARGET == "onnx" && rng.u8(..8) > 0;
    match is_structured.then(|| protobuf::mutate(&bytes[..len], rng, mutate)).flatten() {
        Some(changed) if changed.len() <= max_len => {
            bytes[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        _ => mutate(bytes, len, max_len),
    }
});
