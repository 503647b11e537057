//! Files that give no graph, and what is said of them.

use streamloom::ErrorKind::{Invalid, Io, Unsupported};
use streamloom::onnx;

use crate::writer::{BOOL, FLOAT, Message, floats, graph, input, integers, model, node, tensor};
use crate::{check, check_refused, load, run};

fn of_nodes(nodes: &[Message]) -> Vec<u8> {
    model(13, &[input("x", FLOAT, "2 3")], &[], nodes, "y")
}

#[test]
fn files_that_are_not_models_are_called_what_they_are() {
    let files: [(&[u8], &str); 11] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html></html>", "HTML"),
        (b"PK\x03\x04\0\0\0\0archive/data.pkl", "PyTorch"),
        (b"\x80\x02}q\0.", "pickle"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
        (b"\x08\x01\0\0\0\0\0\0{\"weight\":", "safetensors"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"{\"error\": \"not found\"}", "JSON"),
        (b"just some words\n", "damaged"),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file.onnx");
    for (bytes, what) in files {
        std::fs::write(&path, bytes).unwrap();
        check_refused(onnx::load(&path), Invalid, &["file.onnx", what]);
    }
    check_refused(onnx::load(folder.path().join("lost.onnx")), Io, &["lost.onnx"]);
    check_refused(onnx::load(folder.path()), Io, &["it is a folder"]);
}

#[test]
fn a_file_that_is_cut_off_anywhere_says_so() {
    let whole = of_nodes(&[node("Relu", "x", "y")]);
    load(whole.clone()).unwrap();
    for len in 1..whole.len() {
        let error = load(whole[..len].to_vec()).unwrap_err().to_string();
        assert!(error.contains("cut off") || error.contains("damaged"), "at {len}: {error}");
    }
}

#[test]
fn every_unsupported_operator_is_listed_at_once() {
    let nodes = [
        node("Mystery", "x", "a").named("first"),
        node("Relu", "a", "b").in_domain("com.example").named("second"),
        node("Mystery", "b", "c").named("third"),
        node("Riddle", "c", "y"),
    ];
    let parts = [
        "Mystery (nodes `first`, `third`)",
        "com.example.Relu (node `second`)",
        "Riddle (node `y`)",
    ];
    check_refused(load(of_nodes(&nodes)), Unsupported, &parts);
}

#[test]
fn what_is_sound_but_lacking_is_unsupported() {
    let relu = || [node("Relu", "x", "y")];
    let of_floats = Message::default().field(1, Message::default().int(1, FLOAT));
    let no_rank = Message::default().field(1, "x").field(2, of_floats);
    for (bytes, part) in [
        (of_nodes(&[node("Relu", "x", "y").with("novelty", 1)]), "attribute `novelty`"),
        (model(999, &[input("x", FLOAT, "2")], &[], &relu(), "y"), "opset 999"),
        (model(13, &[input("x", 8, "2")], &[], &relu(), "y"), "string"),
        (model(13, &[input("x", FLOAT, "65536 65536")], &[], &relu(), "y"), "limit"),
        (model(13, &[input("x", FLOAT, &"1 ".repeat(17))], &[], &relu(), "y"), "limit of 16"),
        (model(13, &[no_rank], &[], &relu(), "y"), "`y`: the file does not give its type"),
    ] {
        check_refused(load(bytes), Unsupported, &[part]);
    }
}

#[test]
fn what_breaks_the_standard_is_invalid() {
    let with = |constant, node| model(13, &[input("x", FLOAT, "2 3")], &[constant], &[node], "y");
    for (bytes, part) in [
        (of_nodes(&[node("Add", "x z", "y")]), "nothing defines `z`"),
        (of_nodes(&[]), "nothing defines `y`"),
        (of_nodes(&[node("Add", "x", "y").named("sum")]), "node `sum` (Add)"),
        (of_nodes(&[node("Neg", "z", "y"), node("Neg", "y", "z")]), "depends on itself"),
        (of_nodes(&[node("Neg", "x", "y"), node("Abs", "x", "y")]), "two nodes produce `y`"),
        (of_nodes(&[node("Softmax", "x", "y").with("axis", 2)]), "axis 2"),
        (of_nodes(&[node("Softmax", "x", "y").with_list("axis", &[1])]), "must be an integer"),
        (of_nodes(&[node("MatMul", "x x", "y")]), "inner sizes"),
        (with(floats("w", &[3], &[1.0]), node("Add", "x w", "y")), "needs 12 bytes, not 4"),
        (with(floats("w", &[-1], &[1.0]), node("Add", "x w", "y")), "negative"),
        (with(integers("w", &[1]), node("Add", "x w", "y")), "float32 and int64"),
        (with(integers("w", &[4, 2]), node("Reshape", "x w", "y")), "number of elements"),
        (with(integers("w", &[2]), node("Gather", "x w", "y")), "in range"),
    ] {
        check_refused(load(bytes), Invalid, &[part]);
    }
}

#[test]
fn graphs_nest_only_so_deep() {
    let nested = |depth| {
        let nodes = (0..depth).fold(vec![node("Neg", "x", "y")], |inner, _| {
            let choice =
                node("If", "c", "y").with_graph("then_branch", graph(&[], &[], &inner, "y"));
            vec![choice.with_graph("else_branch", graph(&[], &[], &[], "x"))]
        });
        load(model(13, &[input("x", FLOAT, "2")], &[tensor("c", BOOL, &[]).int(5, 1)], &nodes, "y"))
    };
    check(&run(&nested(32).unwrap(), &[2])["y"], &[2], &[0.0, -1.0]);
    for depth in [33, 500] {
        check_refused(nested(depth), Unsupported, &["limit of 32"]);
    }
}

#[test]
fn a_small_file_takes_little_time_and_memory_to_plan() {
    let plan = |shape: &[usize], constants: &[Message], nodes: &[Message]| {
        let sizes: String = shape.iter().map(|size| format!("{size} ")).collect();
        let graph =
            onnx::from_bytes(model(13, &[input("x", FLOAT, &sizes)], constants, nodes, "y"))?;
        let cpu = streamloom::DeviceInfo::cpu(1, 1);
        streamloom::Session::builder().plan_for(&cpu, graph, [("x", shape)])
    };
    let one = || floats("c0", &[1], &[1.0]);
    // Were these constants computed while the model loads, no kernel would be left.
    let double = |at: u32| node("Concat", &format!("c{at} c{at}"), &format!("c{}", at + 1));
    let mut doubling: Vec<_> = (0..28).map(|at| double(at).with("axis", 0)).collect();
    doubling.push(node("ReduceMax", "c28", "y"));
    let summing = [node("Expand", "c0 len", "long"), node("ReduceSum", "long", "y")];
    let len = integers("len", &[2_000_000_000]);
    assert!(plan(&[1], &[one()], &doubling).unwrap().summary().kernels > 0);
    assert!(plan(&[1], &[one(), len], &summing).unwrap().summary().kernels > 0);

    let pool = [node("MaxPool", "x", "y").with_list("kernel_shape", &[40_000; 2])];
    check_refused(plan(&[1, 1, 40_000, 40_000], &[], &pool), Unsupported, &["taps"]);
}
