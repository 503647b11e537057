//! A folder of models, and a warm start.

use serde_json::json;

use super::client::{Server, post};
use super::{bytes_of, input, request};
use crate::writer::{self, FLOAT, model, node};
use crate::{Folder, backends, check_contains, lookup};

/// In `models`: `lookup`, whose version 10 is the latest; `negate`, of fixed shape; and `broken`.
pub fn repository() -> Folder {
    let folder = Folder::new();
    let inputs = [writer::input("x", FLOAT, "2 3")];
    folder.write("models/lookup/2/model.onnx", "an older version");
    folder.write("models/lookup/10/model.onnx", lookup());
    folder.write(
        "models/negate/1/model.onnx",
        model(13, &inputs, &[], &[node("Neg", "x", "y")], "y"),
    );
    folder.write("models/broken/1/model.onnx", "no model");
    folder.write("models/.ipynb_checkpoints/note", "");
    folder
}

pub fn serve_all(folder: &Folder, options: &str) -> Server {
    Server::start(&mut folder.command(&format!("serve models {options}"))).unwrap()
}

#[test]
fn a_model_that_fails_to_load_stops_no_other() {
    let server = serve_all(&repository(), "--backend cpu");
    let body = request().to_string();
    server.get("/v2/health/ready").unwrap().check(200);
    server.send(&post("lookup/versions/10", "", body.as_bytes())).check_scores();
    server.send(&post("broken", "", body.as_bytes())).check_error(503, &["failed to load"]);
    server.get("/v2/models/lookup/versions/2").unwrap().check_error(404, &["only `10`"]);

    let index = server.send(b"POST /v2/repository/index HTTP/1.1\r\n\r\n").check(200);
    assert_eq!(index[0]["state"], "UNAVAILABLE");
    check_contains(index[0]["reason"].as_str().unwrap(), &["broken/1/model.onnx"]);
    let ready = |name, version| json!({"name": name, "version": version, "state": "READY"});
    assert_eq!(index.as_array().unwrap()[1..], [ready("lookup", "10"), ready("negate", "1")]);

    let successes = |name| server.metric(&["streamloom_requests_total", name, "200"]).unwrap();
    assert_eq!([successes("lookup"), successes("negate")], [1.0, 0.0]);
}

#[test]
fn what_cannot_be_served_is_named() {
    let folder = repository();
    for (line, part) in [
        ("models/lookup/10", "holds NAME/1/model.onnx"),
        ("models --name other", "--name is for one file"),
        ("models --precompiled model.kernels", "has `model.kernels` beside it"),
        ("model.onnx --dim length=1..4", "no size called `length`"),
    ] {
        folder.run(&format!("serve {line} --backend cpu --port 0")).check_failure(1, &[part]);
    }
}

/// The plans and the compiled kernels of a model.
fn efforts(server: &Server, name: &str) -> [f64; 2] {
    ["streamloom_plans_total", "streamloom_compiles_total"]
        .map(|it| server.metric(&[it, name]).unwrap())
}

#[test]
fn once_it_is_ready_no_request_in_the_ranges_plans_or_compiles() {
    let folder = repository();
    for backend in backends() {
        let server = serve_all(&folder, &format!("--backend {backend} --dim sequence=1..40"));
        let both = || ["lookup", "negate"].map(|name| efforts(&server, name));
        let when_ready = both();
        assert!(when_ready.iter().all(|[plans, _]| *plans > 0.0), "{backend}: {when_ready:?}");
        for len in 1..=40 {
            let ones = vec![1; len];
            let body = json!({"inputs": [input("ids", &ones), input("mask", &ones)]}).to_string();
            let answer = server.send(&post("lookup", "", body.as_bytes())).check(200);
            assert_eq!(answer["outputs"][0]["data"], json!(vec![5.0; len]));
        }
        let x = json!({"name": "x", "datatype": "FP32", "shape": [2, 3], "data": vec![1; 6]});
        server.send(&post("negate", "", json!({"inputs": [x]}).to_string().as_bytes())).check(200);
        assert_eq!(both(), when_ready, "{backend}");
    }
}

#[test]
fn the_sizes_of_precompiled_kernels_are_prepared_unasked() {
    if !backends().contains(&"cuda") {
        return;
    }
    let folder = Folder::new();
    folder.run("compile model.onnx --target t4 --dim sequence=1..4 --output kernels").success();
    let mut command = folder.command("serve model.onnx --precompiled kernels");
    let server = Server::start(command.env("STREAMLOOM_NVRTC", "none")).unwrap();
    assert_eq!(efforts(&server, "model"), [4.0, 0.0]);
    server.send(&bytes_of(&request())).check_scores();
    assert_eq!(efforts(&server, "model"), [4.0, 0.0]);
}
