//! The `streamloom` binary, as a user runs it.

mod commands;
mod debugging;
mod drivers;
mod failures;
mod generate;
mod hard_cases;
mod node_tests;
mod precompiled;
mod python;
mod random_graphs;
mod serve;
#[expect(dead_code, reason = "the importer's tests use more of it")]
#[path = "../../../streamloom/tests/onnx/writer.rs"]
mod writer;

use std::path::PathBuf;
use std::process::Command;

use streamloom::{Tensor, npy};
use tempfile::TempDir;
use writer::{INT64, floats, input, model, node};

/// A working folder that holds `model.onnx` and, for it, `inputs.npz`.
struct Folder(TempDir);

struct Ran {
    line: String,
    status: Option<i32>,
    out: String,
    err: String,
}

/// Looks `ids` up in a table of 3 rows, and gives their sums times `mask`, and `mask` negated.
fn lookup() -> Vec<u8> {
    let inputs = ["ids", "mask"].map(|name| input(name, INT64, "batch sequence"));
    let nodes = [
        node("Gather", "table ids", "rows").named("lookup"),
        node("MatMul", "rows ones", "sums").named("project <&\"all\">"),
        node("Cast", "mask", "factor").with("to", writer::FLOAT),
        node("Mul", "sums factor", "scores"),
        node("Neg", "mask", "negated").named("negate"),
    ];
    let table = floats("table", &[3, 2], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    model(13, &inputs, &[table, floats("ones", &[2], &[1.0; 2])], &nodes, "scores negated")
}

fn row(values: &[i64]) -> Tensor {
    Tensor::new([1, values.len()], values.to_vec()).unwrap()
}

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("model.onnx", lookup());
        folder.save("inputs.npz", &[("ids", row(&[2, 0, 1])), ("mask", row(&[1, 1, 0]))]);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    fn save(&self, name: &str, arrays: &[(&str, Tensor)]) {
        npy::write_npz(self.path(name), arrays.iter().map(|(name, array)| (*name, array))).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs the binary on the words of `line`.
    fn run(&self, line: &str) -> Ran {
        self.run_with(line, |command| command)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_streamloom"));
        command.args(line.split_whitespace()).current_dir(&self.0).env_remove("RUST_LOG");
        command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", self.path("hub"));
        command.env("STREAMLOOM_CACHE_DIR", self.path("cache"));
        command
    }

    fn run_with(&self, line: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Ran {
        let output = adjust(&mut self.command(line)).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ran { line: line.into(), status: output.status.code(), out, err }
    }
}

impl Ran {
    /// What it printed, given that it succeeded.
    #[track_caller]
    fn success(&self) -> &str {
        assert_eq!(self.status, Some(0), "`{}` said: {}", self.line, self.err);
        &self.out
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.success()).unwrap()
    }

    #[track_caller]
    fn check_failure(&self, status: i32, parts: &[&str]) {
        assert_eq!(self.status, Some(status), "`{}` said: {}", self.line, self.err);
        assert_eq!(self.out, "", "`{}` printed a result", self.line);
        check_contains(&self.err, &[&["error: "], parts].concat());
    }
}

#[track_caller]
fn check_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// Says why a test does less than it could. The test harness would hide `eprintln!`.
fn skip(why: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "skipping {why}");
}

/// The backends that have a device here, or that must have one.
fn backends() -> Vec<&'static str> {
    let required = std::env::var("STREAMLOOM_TEST_REQUIRE").unwrap_or_default();
    let present = |backend: &&streamloom::Backend| {
        required.split(',').any(|name| name == backend.name())
            || backend.devices().inspect_err(|why| skip(&format!("{backend}: {why}"))).is_ok()
    };
    streamloom::Backend::ALL.iter().filter(present).map(|backend| backend.name()).collect()
}
