//! Files that give no graph, and what is said of them.

use streamloom::ErrorKind::{Invalid, Io, Unsupported};
use streamloom::onnx;

use crate::writer::{FLOAT, Message, floats, input, integers, model, node};
use crate::{check_refused, load};

fn of_nodes(nodes: &[Message]) -> Vec<u8> {
    model(13, &[input("x", FLOAT, "2 3")], &[], nodes, "y")
}

#[test]
fn files_that_are_not_models_are_called_what_they_are() {
    let files: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html></html>", "HTML"),
        (b"PK\x03\x04\0\0\0\0archive/data.pkl", "PyTorch"),
        (b"\x80\x02}q\0.", "pickle"),
        (b"\x02\0\0\0\0\0\0\0{}", "safetensors"),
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
        node("Relu", "a", "b").field(7, "com.example").named("second"),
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
    for (bytes, part) in [
        (of_nodes(&[node("Relu", "x", "y").with("novelty", 1)]), "attribute `novelty`"),
        (model(999, &[input("x", FLOAT, "2")], &[], &relu(), "y"), "opset 999"),
        (model(13, &[input("x", 8, "2")], &[], &relu(), "y"), "string"),
        (model(13, &[input("x", FLOAT, "65536 65536")], &[], &relu(), "y"), "limit"),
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
