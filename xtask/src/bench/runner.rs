//! Starts the programs that are measured, each in a process of its own and under a time limit.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::environment::Environment;
use crate::process::{Run, command};
use crate::tools::{Tools, python_command};
use crate::workspace::Workspace;

/// What a process gets for loading, compiling and warming up, beyond the time that it is timed for.
const ALLOWANCE: Duration = Duration::from_secs(300);

/// One way to run a model.
#[derive(Clone, Copy, Debug)]
pub enum Contender<'a> {
    /// The `streamloom` binary on a backend, with further options.
    Streamloom(&'a str, &'a [&'a str]),
    /// ONNX Runtime with a provider that `peers.py` knows.
    OnnxRuntime(&'a str),
}

/// The JSON object that a measured program printed.
pub struct Report(Value);

impl Report {
    pub fn of(command: &mut Command, seconds: f64) -> Result<Self> {
        let text = command.read_within(ALLOWANCE + Duration::from_secs_f64(seconds))?;
        serde_json::from_str(&text).map(Self).with_context(|| format!("{text:?} is not JSON"))
    }

    pub fn number(&self, field: &str) -> Result<f64> {
        self.0[field].as_f64().with_context(|| format!("no number `{field}` in {}", self.0))
    }

    pub fn text(&self, field: &str) -> Result<&str> {
        self.0[field].as_str().with_context(|| format!("no string `{field}` in {}", self.0))
    }
}

pub struct Runner<'w> {
    workspace: &'w Workspace,
    tools: Tools,
    models: PathBuf,
    python: PathBuf,
    seconds: f64,
}

/// Builds the binary and the examples that measure. One command does all, so that they share their dependencies.
pub fn build(workspace: &Workspace) -> Result<()> {
    let packages =
        ["streamloom", "streamloom-cli", "streamloom-plan"].map(|name| ["--package", name]);
    let examples = ["bench_pipeline", "bench_queue", "scaling"].map(|name| ["--example", name]);
    let mut build = workspace.cargo();
    build.args(["build", "--release", "--bins"]).args(packages.as_flattened());
    build.args(examples.as_flattened()).run_aside()
}

/// One of the examples that [`build`] builds.
pub fn example(workspace: &Workspace, name: &str) -> Command {
    command(workspace.target.join("release/examples").join(name))
}

impl<'w> Runner<'w> {
    /// Installs the models and builds the binary.
    pub fn new(workspace: &'w Workspace, seconds: f64) -> Result<Self> {
        let tools = Tools::new()?;
        let (models, python) = (tools.models(workspace)?, tools.reference_python()?);
        build(workspace)?;
        Ok(Self { workspace, tools, models, python, seconds })
    }

    /// Plans a model for a described H100.
    pub fn plan(&self, model: &str, streams: u32) -> Result<Report> {
        let mut plan = self.streamloom("plan", model);
        plan.args(["--target", "h100", "--json", "--streams", &streams.to_string()]);
        Report::of(&mut plan, 0.0)
    }

    /// Fails unless the contender gives the expected outputs.
    pub fn check(&self, contender: Contender, model: &str) -> Result<()> {
        // A peer checks itself whenever it is timed.
        let Contender::Streamloom(backend, options) = contender else { return Ok(()) };
        let folder = self.workspace.scratch("bench");
        fs::create_dir_all(&folder)?;
        let output = folder.join(format!("{model}.npz"));
        // Emptied, so that an earlier run's outputs cannot pass for this one's.
        fs::write(&output, "")?;
        let mut run = self.streamloom("run", model);
        run.args(["--backend", backend]).args(options).arg("--output").arg(&output);
        self.environment(backend)?.apply(&mut run)?.read_within(ALLOWANCE)?;
        let mut compare = self.script("compare.py");
        let compared = compare.arg(&output).arg(self.file(model, "expected.npz")).read();
        compared.map(drop).with_context(|| format!("wrong outputs on {backend}"))
    }

    /// Times warm runs. The report has `device` and `median_ms`.
    pub fn time(&self, contender: Contender, model: &str) -> Result<Report> {
        let (mut command, device) = match contender {
            Contender::Streamloom(backend, options) => {
                let mut bench = self.streamloom("bench", model);
                bench.args(["--json", "--backend", backend]).args(options);
                (bench, backend)
            }
            Contender::OnnxRuntime(provider) => {
                let mut peer = self.script("peers.py");
                peer.arg(provider).arg(self.file(model, "onnx"));
                peer.arg("--inputs").arg(self.file(model, "inputs.npz"));
                peer.arg("--expected").arg(self.file(model, "expected.npz"));
                (peer, provider)
            }
        };
        command.args(["--seconds", &self.seconds.to_string()]);
        Report::of(self.environment(device)?.apply(&mut command)?, self.seconds)
    }

    /// What one of our backends or a peer's providers needs.
    fn environment(&self, device: &str) -> Result<Environment> {
        let mut environment = Environment::default();
        environment.set("STREAMLOOM_CACHE_DIR", self.workspace.scratch("bench-kernels"));
        if matches!(device, "wgpu" | "webgpu") {
            self.tools.add_lavapipe(&mut environment)?;
        }
        if device == "webgpu" {
            environment.set("PYTHONPATH", self.tools.webgpu_plugin()?);
        }
        Ok(environment)
    }

    fn streamloom(&self, verb: &str, model: &str) -> Command {
        let mut streamloom = command(self.workspace.target.join("release/streamloom"));
        streamloom.arg(verb).arg(self.file(model, "onnx"));
        streamloom.arg("--inputs").arg(self.file(model, "inputs.npz"));
        streamloom
    }

    fn script(&self, name: &str) -> Command {
        let mut python = python_command(&self.python);
        python.arg(self.workspace.scripts().join(name));
        python
    }

    pub fn file(&self, model: &str, extension: &str) -> PathBuf {
        self.models.join(format!("{model}.{extension}"))
    }
}
