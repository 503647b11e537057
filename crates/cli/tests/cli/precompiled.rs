//! `streamloom compile`, and running from its file with no compiler.

use streamloom::Tensor;

use crate::writer::{FLOAT, floats, input, model, node};
use crate::{Folder, Ran, backends, check_contains, skip};

/// A folder with `product.onnx`, whose kernels depend on its rows, and with those for 1 to 3 in `product.kernels`.
fn compiled(targets: &str) -> Option<Folder> {
    let folder = Folder::new();
    if !backends().contains(&"cuda") || !folder.run("devices").success().contains("Emulated CUDA") {
        skip("precompiled kernels: there is no CUDA emulator");
        return None;
    }
    let weights = floats("w", &[16, 16], &Vec::from_iter((0..256).map(|it| it as f32)));
    let nodes = [node("MatMul", "x w", "y")];
    folder
        .write("product.onnx", model(13, &[input("x", FLOAT, "rows 16")], &[weights], &nodes, "y"));
    let line =
        format!("compile product.onnx --target {targets} --dim rows=1..3 --output product.kernels");
    let ran = folder.run_with(&line, |it| it.env("CUDA_EMULATOR_DEVICES", "0"));
    check_contains(ran.success(), &["rows=1..3", " kernels", "product.kernels"]);
    Some(folder)
}

/// Runs `line` on an emulated GPU of this compute capability.
fn without_compiler(folder: &Folder, capability: &str, line: &str) -> Ran {
    folder.run_with(&format!("{line} --precompiled product.kernels"), |it| {
        it.env("STREAMLOOM_NVRTC", "none").env("CUDA_EMULATOR_COMPUTE_CAPABILITY", capability)
    })
}

#[test]
fn a_file_serves_its_sizes_on_its_gpus_and_on_later_ones() {
    let Some(folder) = compiled("t4,h100") else { return };
    for (capability, rows) in [("90", 1), ("90", 3), ("75", 2), ("86", 3), ("120", 2)] {
        // Sums of whole numbers are exact in any order.
        let x = Tensor::new([rows, 16], Vec::from_iter((0..rows * 16).map(|it| it as f32)));
        folder.save("x.npz", &[("x", x.unwrap())]);
        let line = "run product.onnx --inputs x.npz";
        let ran = without_compiler(&folder, capability, line);
        let expected = folder.run(&format!("{line} --backend cpu"));
        check_contains(ran.success(), &["cuda"]);
        let figures = |ran: &Ran| ran.success().lines().last().map(String::from);
        assert_eq!(figures(&ran), figures(&expected), "{rows} rows on {capability}");
    }
    assert!(!folder.path("cache/kernels").exists(), "something was compiled");
}

#[test]
fn what_a_file_cannot_serve_is_named() {
    let Some(folder) = compiled("h100") else { return };
    let run = |capability, line| without_compiler(&folder, capability, &format!("run {line}"));
    run("90", "product.onnx --dim rows=200").check_failure(1, &["outside", "add `--dim rows=200`"]);
    run("80", "product.onnx").check_failure(1, &["another architecture", "`--target a100`"]);
    run("90", "model.onnx").check_failure(1, &["another model", "streamloom compile"]);
    run("90", "product.onnx --precision tf32").check_failure(1, &["use the same options"]);
    run("90", "product.onnx --backend cpu").check_failure(1, &["are for CUDA"]);

    // With a compiler, a missing kernel is only a warning.
    let ran = folder.run("run product.onnx --dim rows=200 --precompiled product.kernels");
    ran.success();
    check_contains(&ran.err, &["lacks a kernel, so NVRTC is used"]);

    let mut bytes = std::fs::read(folder.path("product.kernels")).unwrap();
    folder.write("product.kernels", &bytes[..bytes.len() / 2]);
    run("90", "product.onnx").check_failure(1, &["cut short", "streamloom compile"]);
    *bytes.last_mut().unwrap() ^= 1;
    folder.write("product.kernels", bytes);
    run("90", "product.onnx").check_failure(1, &["damaged", "streamloom compile"]);
}

#[test]
fn compile_refuses_what_it_cannot_build() {
    let Some(folder) = compiled("b200,rtx5090") else { return };
    let nodes = [node("NonZero", "x", "places"), node("Neg", "places", "y")];
    folder.write("late.onnx", model(13, &[input("x", FLOAT, "4")], &[], &nodes, "y"));
    for (line, part) in [
        ("late.onnx --output out", "depend on data"),
        ("product.onnx --output out --dim length=1..2", "the model has `rows`"),
        ("product.onnx --output out --dim rows=1..9999999999", "more than 100000 shapes"),
        ("product.onnx --output product.onnx", "names the model"),
    ] {
        folder.run(&format!("compile {line} --target t4")).check_failure(1, &[part]);
    }
}
