//! `streamloom test`, and through it ONNX's own tests of each operator.

use std::path::Path;

use crate::writer::{FLOAT, floats, input, model, node};
use crate::{Folder, backends, check_contains, skip};

/// How many of the node tests in ONNX 1.22 must pass. The rest must be refused as unsupported.
const FEWEST_PASSED: usize = 729;

#[test]
fn a_wrong_answer_fails_and_an_unsupported_model_is_skipped() {
    let folder = Folder::new();
    for (name, operator, shape, answer) in [
        ("right", "Neg", &[2][..], [-1.0, -2.0]),
        ("wrong value", "Neg", &[2], [-1.0, -2.01]),
        ("wrong nan", "Neg", &[2], [-1.0, f32::NAN]),
        ("wrong shape", "Neg", &[1, 2], [-1.0, -2.0]),
        ("unsupported", "Mystery", &[2], [0.0, 0.0]),
    ] {
        let write = |file: &str, bytes: &[u8]| folder.write(&format!("all/{name}/{file}"), bytes);
        write(
            "model.onnx",
            &model(13, &[input("x", FLOAT, "2")], &[], &[node(operator, "x", "y")], "y"),
        );
        write("test_data_set_0/input_0.pb", floats("x", &[2], &[1.0, 2.0]).as_ref());
        write("test_data_set_0/output_0.pb", floats("y", shape, &answer).as_ref());
    }
    let ran = folder.run("test all --backend cpu");
    assert_eq!(
        (ran.status, ran.out.lines().last()),
        (Some(1), Some("1 passed, 3 failed, 1 skipped"))
    );
    check_contains(&ran.out, &["wrong value: output `y`: element 1", "Mystery"]);
    let ran = folder.run("test all/right all/unsupported --backend cpu");
    assert_eq!(ran.success().lines().last(), Some("1 passed, 0 failed, 1 skipped"));
    folder.run("test lost --backend cpu").check_failure(1, &["`lost`"]);
}

fn check_node_tests(backend: &str) {
    let Some(data) = std::env::var_os("STREAMLOOM_TEST_ONNX_DATA") else {
        return skip("ONNX's node tests: STREAMLOOM_TEST_ONNX_DATA is not set");
    };
    if backend != "cpu" && std::env::var_os("STREAMLOOM_TEST_FULL").is_none_or(|it| it != "1") {
        return skip(&format!("ONNX's node tests on {backend}: they are slow"));
    }
    if !backends().contains(&backend) {
        return;
    }
    let line = format!("test --backend {backend}");
    let ran = Folder::new().run_with(&line, |it| it.arg(Path::new(&data).join("node")));
    let failed: Vec<&str> = ran.out.lines().filter(|line| line.starts_with("FAILED")).collect();
    assert!(failed.is_empty(), "{}", failed.join("\n"));
    let total = ran.success().lines().last().unwrap();
    let passed: usize = total.split(' ').next().unwrap().parse().unwrap();
    assert!(passed >= FEWEST_PASSED, "{total}");
}

#[test]
fn node_tests_pass_or_are_refused_on_the_cpu() {
    check_node_tests("cpu");
}

#[test]
fn node_tests_pass_or_are_refused_on_wgpu() {
    check_node_tests("wgpu");
}

#[test]
fn node_tests_pass_or_are_refused_on_cuda() {
    check_node_tests("cuda");
}
