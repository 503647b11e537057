//! `streamloom serve`, as its clients see it.

#[path = "../../../examples/bench_serve/client.rs"]
mod client;
mod clients;
mod compression;
mod folder;
#[path = "../../../examples/bench_serve/load.rs"]
#[expect(dead_code, reason = "only the benchmark reads the time")]
mod load;
#[cfg(target_os = "linux")]
mod memory;
mod numbers;
mod protocol;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use streamloom::{Backend, Session};

use self::client::{PATIENCE, Reply, Server, post};
use self::load::{Load, Target};
use crate::{Folder, check_contains, row, skip};

/// Serves a folder's `model.onnx` on the CPU, with these options.
fn serve(folder: &Folder, options: &str) -> Server {
    Server::start(&mut folder.command(&format!("serve model.onnx --backend cpu {options}")))
        .unwrap()
}

fn input(name: &str, data: &[i64]) -> Value {
    json!({"name": name, "datatype": "INT64", "shape": [1, data.len()], "data": data})
}

/// A request whose scores are [`SCORES`].
fn request() -> Value {
    json!({"inputs": [input("ids", &[2, 0, 1]), input("mask", &[1, 1, 0])]})
}

const SCORES: [f64; 3] = [9.0, 1.0, 0.0];

fn bytes_of(request: &Value) -> Vec<u8> {
    post("model", "", request.to_string().as_bytes())
}

impl Server {
    fn send(&self, bytes: &[u8]) -> Reply {
        self.connect().unwrap().exchange(bytes).unwrap()
    }

    fn infer(&self, request: &Value) -> Reply {
        self.send(&bytes_of(request))
    }

    #[track_caller]
    fn wait_for(&self, metric: &str, value: u32) {
        wait_until(metric, || self.metric(&[metric]).unwrap() == f64::from(value));
    }
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

impl Reply {
    /// Its JSON, given that it has this status.
    #[track_caller]
    fn check(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self.json().unwrap()
    }

    #[track_caller]
    fn check_scores(&self) {
        assert_eq!(self.check(200)["outputs"][0]["data"], json!(SCORES));
    }

    #[track_caller]
    fn check_error(&self, status: u16, parts: &[&str]) {
        check_contains(self.check(status)["error"].as_str().unwrap(), parts);
    }
}

#[test]
fn many_clients_each_get_their_own_answers() {
    let folder = Folder::new();
    let session = Session::builder().backend(Backend::Cpu).load(folder.path("model.onnx")).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |end| row(&Vec::from_iter((0..64).map(|_| rng.i64(0..end))));
    let longest = vec![("ids".into(), random(3)), ("mask".into(), random(100))];
    let load = Load::new(&session, &longest).unwrap();
    let counts = |target: Target| {
        let tally = load.run(target, |sent| sent < 20).unwrap();
        [tally.right, tally.refused, tally.abandoned]
    };
    let expected = counts(Target::Queue(&session.queue().start().unwrap()));
    assert!(!expected.contains(&0), "{expected:?}");
    for server in &["", "--max-batch 4"].map(|options| serve(&folder, options)) {
        assert_eq!(counts(Target::Server(server)), expected);
        server.wait_for("streamloom_pending_requests", 0);
        server.wait_for("streamloom_connections", 1);
    }
}

#[test]
fn tritons_client_lists_describes_and_calls_models() {
    let tools = ["STREAMLOOM_TEST_TRITON_PYTHON", "STREAMLOOM_TEST_MODELS"].map(std::env::var_os);
    let [Some(python), Some(models)] = tools else {
        assert!(std::env::var_os("STREAMLOOM_TEST_REQUIRE").is_none(), "tritonclient is missing");
        return skip("tritonclient: `cargo xtask test` installs it");
    };
    let folder = Folder::new();
    let model = Path::new(&models).join("minilm.onnx");
    let minilm = Server::start(folder.command("serve --backend cpu").arg(&model)).unwrap();
    let echo = numbers::echo_for_triton();
    let several = folder::serve_all(&folder::repository(), "--backend cpu");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/python/triton_client.py");
    let mut client = Command::new(python);
    client
        .arg("-B")
        .arg(script)
        .arg(models)
        .args([&minilm, &echo, &several].map(|it| it.address.to_string()));
    let output = client.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
