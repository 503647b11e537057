//! A failure names its cause and exits with 1. Wrong usage exits with 2.

use streamloom::{DType, Tensor};

use crate::writer::{FLOAT, FLOAT16, INT64, floats, input, model, node};
use crate::{Folder, backends, check_contains, lookup, row};

#[test]
fn a_bad_model_is_named_by_every_command() {
    let folder = Folder::new();
    folder.write("cut.onnx", &lookup()[..100]);
    let nodes = [node("Mystery", "x", "y").named("odd one")];
    folder.write("odd.onnx", model(13, &[input("x", FLOAT, "2")], &[], &nodes, "y"));
    for command in ["run", "plan", "bench"] {
        for (file, parts) in [
            ("lost.onnx", ["cannot read", "`lost.onnx`"]),
            ("cut.onnx", ["`cut.onnx`", "cut off"]),
            ("odd.onnx", ["not supported: Mystery", "`odd one`"]),
            ("hf:owner/repo", ["`hf:owner/repo`", "OWNER/REPO/FILE"]),
        ] {
            folder.run(&format!("{command} {file} --backend cpu")).check_failure(1, &parts);
        }
    }
}

#[test]
fn a_token_id_out_of_range_is_named_on_every_backend() {
    let folder = Folder::new();
    folder.save("bad.npz", &[("ids", row(&[0, 30_522])), ("mask", row(&[1, 1]))]);
    for backend in backends() {
        let line = format!("run model.onnx --backend {backend} --inputs bad.npz --output out.npz");
        folder.run(&line).check_failure(1, &["`ids`", "30522", "out of range", "3 entries"]);
        assert!(!folder.path("out.npz").exists());
    }
}

#[test]
fn every_gather_and_scatter_reports_an_index_out_of_range_on_every_backend() {
    let folder = Folder::new();
    // Flattened, the coordinates [0, 3] would be an element of the next row.
    let along = |operator, inputs| node(operator, inputs, "y").with("axis", 1);
    let cases = [
        (along("GatherElements", "x i"), &[1, 2][..]),
        (node("GatherND", "x i", "y"), &[1]),
        (along("ScatterElements", "x i u"), &[1, 2]),
        (node("ScatterND", "x i u", "y"), &[1]),
    ];
    for (operator, updates) in cases {
        let zeros = vec![0.0; updates.iter().product::<i64>() as usize];
        let constants = [floats("x", &[2, 3], &[0.0; 6]), floats("u", updates, &zeros)];
        let inputs = [input("i", INT64, "1 2")];
        folder.write("index.onnx", model(13, &inputs, &constants, &[operator], "y"));
        folder.save("bad.npz", &[("i", row(&[0, 3]))]);
        for backend in backends() {
            let line = format!("run index.onnx --backend {backend} --inputs bad.npz");
            folder.run(&line).check_failure(1, &["index 3", "out of range", "3 entries"]);
        }
    }
}

#[test]
fn an_input_of_the_wrong_name_type_or_shape_is_named() {
    let folder = Folder::new();
    let floats = Tensor::new([1, 2], vec![0f32; 2]);
    let vector = Tensor::new([2], vec![0i64; 2]);
    for (second, parts) in [
        (None, ["`mask` is missing", "mask: int64[batch, sequence]"]),
        (Some(("masks", row(&[1, 1]))), ["no input called `masks`", "mask: int64"]),
        (Some(("mask", floats.unwrap())), ["`mask` is float32", "takes int64"]),
        (Some(("mask", vector.unwrap())), ["`mask` has shape [2]", "[batch, sequence]"]),
        (Some(("mask", row(&[1; 3]))), ["`mask` has 3 along `sequence`", "`ids` has 2"]),
    ] {
        folder.save(
            "bad.npz",
            &[("ids", row(&[0, 1]))].into_iter().chain(second).collect::<Vec<_>>(),
        );
        folder.run("run model.onnx --backend cpu --inputs bad.npz").check_failure(1, &parts);
    }
}

#[test]
fn numpys_default_types_are_converted_with_a_note() {
    let folder = Folder::new();
    let inputs = [input("x", FLOAT, "2"), input("i", INT64, "1"), input("h", FLOAT16, "1")];
    folder.write("pick.onnx", model(13, &inputs, &[], &[node("Gather", "x i", "y")], "y h"));
    let run = |half: f64| {
        let x = Tensor::new([2], vec![0.0, 0.1f64]);
        let i = Tensor::new([1], vec![-1i32]);
        let arrays = [("x", x), ("i", i), ("h", Tensor::new([1], vec![half]))];
        folder.save("wide.npz", &arrays.map(|(name, array)| (name, array.unwrap())));
        folder.run("run pick.onnx --backend cpu --inputs wide.npz")
    };
    let ran = run(2.5);
    check_contains(ran.success(), &["y: float32[1]  min 0.1 ", "h: float16[1]  min 2.5 "]);
    let notes = ["note: input `x` is float64, and was converted to float32", "`i` is int32"];
    check_contains(&ran.err, &notes);
    run(1e6).check_failure(1, &["`h` holds 1e6", "float16"]);
}

#[test]
fn inputs_of_every_type_are_made_up() {
    let folder = Folder::new();
    let codes = (1..=13).filter(|code| *code != 8).chain([16]);
    let inputs: Vec<_> = codes.clone().map(|code| input(&code.to_string(), code, "99")).collect();
    let names: Vec<_> = codes.map(|code| code.to_string()).collect();
    folder.write("all.onnx", model(13, &inputs, &[], &[], &names.join(" ")));
    let ran = folder.run("run all.onnx --backend cpu");
    for dtype in DType::NATIVE {
        let least = if dtype.is_float() { "-0." } else { "0 " };
        check_contains(ran.success(), &[&format!(": {dtype}[99]  min {least}")]);
    }
}

#[test]
fn an_option_that_cannot_be_met_is_named() {
    let folder = Folder::new();
    for (line, part) in [
        ("run --inputs lost.npz", "`lost.npz`"),
        ("run --inputs model.onnx", "not a .npz file"),
        ("run --input ids=inputs.npz", "not a NumPy array"),
        ("run --dim length=3", "the model has `batch`, `sequence`"),
        ("run --dim batch=99999999999", "too large"),
        ("run --memory-budget 1kB --dim sequence=999", "budget"),
        ("run --output lost/out.npz", "cannot write `lost/out.npz`"),
        ("run --trace lost/trace.json", "cannot write `lost/trace.json`"),
        ("plan --svg lost/plan.svg", "cannot write `lost/plan.svg`"),
        ("plan --emit kernels", "give --target h100"),
        ("plan --precision f16", "only the cuda backend uses tensor cores"),
        ("run --overlap-launches", "cannot overlap launches"),
        ("plan --profile lost.json", "`lost.json`"),
        ("plan --profile model.onnx", "`model.onnx`"),
    ] {
        folder.run(&format!("{line} model.onnx --backend cpu")).check_failure(1, &[part]);
    }
}

#[test]
fn a_backend_that_is_named_never_falls_back() {
    let folder = Folder::new();
    for backend in backends() {
        folder
            .run(&format!("run model.onnx --backend {backend} --device 99"))
            .check_failure(1, &["99"]);
    }
    let hidden = [("CUDA_VISIBLE_DEVICES", ""), ("CUDA_EMULATOR_DEVICES", "0")];
    folder.run_with("run model.onnx --backend cuda", |it| it.envs(hidden)).check_failure(1, &[]);
    if cfg!(target_os = "linux") {
        let hidden =
            ["VK_ICD_FILENAMES", "VK_DRIVER_FILES"].map(|it| (it, folder.path("lost.json")));
        for backend in ["vulkan", "wgpu"] {
            let line = format!("run model.onnx --backend {backend}");
            folder.run_with(&line, |it| it.envs(hidden.clone())).check_failure(1, &["Vulkan"]);
        }
    }
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = Folder::new();
    for (line, part) in [
        ("launch", "launch"),
        ("run", "MODEL"),
        ("test", "FOLDER"),
        ("run model.onnx --fast", "--fast"),
        ("run model.onnx --backend abacus", "cuda"),
        ("run model.onnx --streams 0", "--streams"),
        ("run model.onnx --threads 0", "--threads"),
        ("run model.onnx --dim batch", "NAME=VALUE"),
        ("run model.onnx --dim batch=-1", "-1"),
        ("run model.onnx --dim batch=1 --inputs inputs.npz", "--dim"),
        ("run model.onnx --memory-budget plenty", "bytes"),
        ("plan model.onnx --target h100 --backend cpu", "--target"),
        ("bench model.onnx --seconds NaN", "seconds"),
        ("bench model.onnx --clients 0", "--clients"),
    ] {
        folder.run(line).check_failure(2, &[part]);
    }
}
