//! Each endpoint, and each way in which a request can be wrong.

use serde_json::{Value, json};

use super::client::{post, post_binary};
use super::{SCORES, bytes_of, input, request, serve};
use crate::writer::{self, FLOAT, model, node};
use crate::{Folder, check_contains, row};

#[test]
fn it_describes_itself_and_its_model() {
    let server = serve(&Folder::new(), "");
    assert!(server.address.ip().is_loopback());
    let get = |path| server.get(path).unwrap();
    assert_eq!(get("/v2/health/live").check(200), json!({"live": true}));
    assert_eq!(get("/v2/health/ready").check(200), json!({"ready": true}));
    assert_eq!(get("/v2/models/model/ready").check(200), json!({"name": "model", "ready": true}));
    let extensions =
        ["binary_tensor_data", "model_configuration", "model_repository", "statistics"];
    assert_eq!(get("/v2").check(200)["extensions"], json!(extensions));
    let port = |name, datatype| json!({"name": name, "datatype": datatype, "shape": [-1, -1]});
    let metadata = json!({
        "name": "model",
        "versions": ["1"],
        "platform": "onnx_onnxv1",
        "inputs": [port("ids", "INT64"), port("mask", "INT64")],
        "outputs": [port("scores", "FP32"), port("negated", "INT64")],
    });
    for path in ["/v2/models/model", "/v2/models/model/versions/1"] {
        assert_eq!(get(path).check(200), metadata);
    }
}

#[test]
fn what_is_not_there_is_named() {
    let server = serve(&Folder::new(), "--name modèle");
    let body = request().to_string();
    server.send(&post("mod%C3%A8le/versions/1", "", body.as_bytes())).check_scores();
    server.infer(&request()).check_error(404, &["no model `model`", "`modèle`"]);
    for (path, status, part) in [
        ("/v2/models/other", 404, "no model `other`"),
        ("/v2/models/other/ready", 404, "no model `other`"),
        ("/v2/models/mod%C3%A8le/versions/2", 404, "no version `2`"),
        ("/v1/models", 404, "/v2/models/"),
        ("/v2/models/%FF", 400, "UTF-8"),
        ("/v2/models/mod%C3%A8le/infer", 405, "GET"),
    ] {
        server.get(path).unwrap().check_error(status, &[part]);
    }
}

#[test]
fn an_answer_has_the_id_and_the_outputs_that_were_asked_for() {
    let server = serve(&Folder::new(), "");
    let mut request = request();
    let scores = json!({"name": "scores", "datatype": "FP32", "shape": [1, 3], "data": SCORES});
    let negated = input("negated", &[-1, -1, 0]);
    let mut expected =
        json!({"model_name": "model", "model_version": "1", "outputs": [scores, negated]});
    assert_eq!(server.infer(&request).check(200), expected);

    request["id"] = r#"a "NaN" \"#.into();
    request["parameters"] = json!({"priority": 1, "content_type": "np", "timeout": u64::MAX});
    request["outputs"] = json!([{"name": "negated"}]);
    request["inputs"][0]["shape"] = json!([1.0, 3.0]);
    expected["id"] = request["id"].clone();
    expected["outputs"] = json!([negated]);
    assert_eq!(server.infer(&request).check(200), expected);
    let with_mark = format!("\u{feff}{request:#}\r\n");
    assert_eq!(server.send(&post("model", "", with_mark.as_bytes())).check(200), expected);
}

fn binary_input(name: &str, size: usize) -> Value {
    json!({"name": name, "datatype": "INT64", "shape": [1, 3], "parameters": {"binary_data_size": size}})
}

#[test]
fn binary_and_json_tensors_mix_and_keep_the_order_of_the_json() {
    let server = serve(&Folder::new(), "");
    let ids = row(&[2, 0, 1]);
    let mask = row(&[1, 1, 0]);
    let negated = row(&[-1, -1, 0]);
    let scores = writer::little_endian(&SCORES.map(|score| score as f32));

    let mut request = json!({
        "inputs": [binary_input("mask", 24), binary_input("ids", 24)],
        "outputs": [{"name": "negated"}, {"name": "scores"}],
        "parameters": {"binary_data_output": true},
    });
    let reply =
        server.send(&post_binary("model", &request, &[mask.as_bytes(), ids.as_bytes()].concat()));
    assert_eq!(reply.check(200)["outputs"][0], binary_input("negated", 24));
    assert_eq!(reply.binary(), [negated.as_bytes(), &scores].concat());

    request["inputs"][0] = input("mask", &[1, 1, 0]);
    request["outputs"][0]["parameters"] = json!({"binary_data": false});
    let reply = server.send(&post_binary("model", &request, ids.as_bytes()));
    assert_eq!(reply.check(200)["outputs"][0], input("negated", &[-1, -1, 0]));
    assert_eq!(reply.binary(), scores);
}

#[test]
fn a_bad_request_gets_400_with_its_cause_and_spoils_no_other() {
    let server = serve(&Folder::new(), "");
    let changed = |path: &str, value: Value| {
        let mut request = request();
        let (parent, field) = path.rsplit_once('/').unwrap();
        request.pointer_mut(parent).unwrap()[field] = value;
        bytes_of(&request)
    };
    let binary = |size, bytes: &[u8]| {
        let request = json!({"inputs": [input("ids", &[2, 0, 1]), binary_input("mask", size)]});
        post_binary("model", &request, bytes)
    };
    let length = |it| post("model", &format!("Inference-Header-Content-Length: {it}\r\n"), b"{}");
    let deep = format!(r#"{{"inputs": {}"#, "[".repeat(100_000));
    let mut connection = server.connect().unwrap();
    for (bytes, cause) in [
        (post("model", "", b""), "EOF"),
        (post("model", "", b"{\"inputs\": [,]}"), "line 1 column 13"),
        (post("model", "", b"{}"), "missing field `inputs`"),
        (post("model", "", b"\xff\xfe{\0"), "not UTF-8"),
        (post("model", "", deep.as_bytes()), "not an inference request"),
        (changed("/inputs", json!([])), "`ids` is missing"),
        (changed("/inputs/0/name", json!("mask")), "`mask` is given twice"),
        (changed("/inputs/0/name", json!("id")), "no input called `id`"),
        (changed("/inputs/0/datatype", json!("INT32")), "is int32, but the model takes int64"),
        (changed("/inputs/0/datatype", json!("BYTES")), "`BYTES` is not supported"),
        (changed("/inputs/0/shape", json!([3])), "`ids` has shape [3]"),
        (changed("/inputs/0/shape", json!([-1, 3])), "not negative"),
        (changed("/inputs/0/shape", json!([1, 4])), "3 values do not make"),
        (changed("/inputs/0/shape", json!([u64::MAX, 3])), "too large"),
        (changed("/inputs/0/data", json!([0, 1, 3])), "out of range"),
        (changed("/inputs/0/data", Value::Null), "either `data` or"),
        (changed("/inputs/0/parameters", json!({"binary_data_size": 0})), "either `data` or"),
        (changed("/inputs/0/parameters", json!({"shared_memory_region": "a"})), "shared_memory"),
        (changed("/parameters", json!({"sequence_id": 1})), "`sequence_id` is not supported"),
        (changed("/outputs", json!([{"name": "score"}])), "gives scores: float32"),
        (changed("/outputs", json!([{"name": "scores"}, {"name": "scores"}])), "twice"),
        (binary(24, &[0; 23]), "23 bytes are left"),
        (binary(24, &[0; 25]), "belong to no input"),
        (binary(16, &[0; 16]), "needs 24 bytes, not 16"),
        (length("3"), "the body has 2 bytes"),
        (length("0"), "raw binary"),
        (length("-1"), "not a number"),
    ] {
        connection.exchange(&bytes).unwrap().check_error(400, &[cause]);
        connection.exchange(&bytes_of(&request())).unwrap().check_scores();
    }
}

#[test]
fn a_body_over_the_limit_gets_413_however_it_is_sent() {
    let body = request().to_string();
    let server = serve(&Folder::new(), &format!("--max-body {}", body.len()));
    let head = |headers| format!("POST /v2/models/model/infer HTTP/1.1\r\n{headers}\r\n\r\n");
    let chunked = |last: &str| {
        let chunks = [&body[..9], last, ""].map(|it| format!("{:x}\r\n{it}\r\n", it.len()));
        (head("Transfer-Encoding: chunked") + &chunks.concat()).into_bytes()
    };
    server.infer(&request()).check_scores();
    server.send(&chunked(&body[9..])).check_scores();
    for bytes in [
        chunked(&body[8..]),
        // More than the sockets hold, so that the client is still sending when it is refused.
        post("model", "", &vec![b' '; 32 << 20]),
        head("Content-Length: 1000000000000").into(),
        head("Content-Length: 1000\r\nExpect: 100-continue").into(),
    ] {
        server.send(&bytes).check_error(413, &[&format!("{} bytes", body.len())]);
    }
}

#[test]
fn metrics_count_requests_by_status_and_time_those_that_succeed() {
    let server = serve(&Folder::new(), r#"--name a"b"#);
    let good = request().to_string();
    for (name, body) in [("a%22b", &*good), ("a%22b", &good), ("a%22b", "{}"), ("other", &good)] {
        server.send(&post(name, "", body.as_bytes()));
    }
    let page = String::from_utf8(server.get("/metrics").unwrap().body).unwrap();
    for line in [
        "# TYPE streamloom_requests_total counter",
        r#"streamloom_requests_total{model="a\"b",code="200"} 2"#,
        r#"streamloom_requests_total{model="a\"b",code="400"} 1"#,
        r#"streamloom_request_duration_seconds_bucket{model="a\"b",le="+Inf"} 2"#,
        r#"streamloom_request_duration_seconds_count{model="a\"b"} 2"#,
        r#"streamloom_runs_total{model="a\"b"} 2"#,
        "# TYPE streamloom_device_bytes gauge",
    ] {
        check_contains(&page, &[&format!("{line}\n")]);
    }
    assert!(!page.contains(r#"code="404""#), "a request for another model was counted:\n{page}");
}

#[test]
fn a_server_that_cannot_start_says_why() {
    let folder = Folder::new();
    let server = serve(&folder, "");
    let taken = format!("serve model.onnx --port {}", server.address.port());
    folder.run(&taken).check_failure(1, &[&format!("cannot listen on {}", server.address)]);

    let inputs = [writer::input("x", FLOAT, "n")];
    let nodes = [node("Softmax", "x", "y")];
    folder.write("whole.onnx", model(13, &inputs, &[], &nodes, "y"));
    let to_int4 = [node("Cast", "x", "y").with("to", 22)];
    folder.write("int4.onnx", model(21, &inputs, &[], &to_int4, "y"));
    for (options, status, part) in [
        ("lost.onnx", 1, "`lost.onnx`"),
        ("int4.onnx", 1, "`y` is int4, for which the protocol has no datatype"),
        ("whole.onnx --max-batch 2", 1, "cannot be batched"),
        ("model.onnx --batch-delay 1", 2, "--max-batch"),
        ("model.onnx --name a/b", 2, "--name"),
        ("model.onnx --max-queue 0", 2, "--max-queue"),
        ("model.onnx --client-timeout 0", 2, "--client-timeout"),
    ] {
        folder
            .run(&format!("serve --backend cpu --port 0 {options}"))
            .check_failure(status, &[part]);
    }
}
