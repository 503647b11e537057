//! Starts the programs that are measured, each in a process of its own and under a time limit.

use std::fs;
use std::path::{Path, PathBuf};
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

/// The relative L2 error that an output may have, unless a model says otherwise.
pub const FLOAT32_TOLERANCE: f64 = 1e-4;

const EXAMPLES: [&str; 5] =
    ["bench_pipeline", "bench_queue", "bench_serve", "bench_streams", "scaling"];

/// One way to run a model.
#[derive(Clone, Copy, Debug)]
pub enum Contender<'a> {
    /// The `streamloom` binary on a backend, with further options.
    Streamloom(&'a str, &'a [&'a str]),
    OrtCpu,
    OrtWebGpu,
    Ncnn,
    /// PyTorch's CUDA graph of a model that it has exported itself.
    TorchGraph,
}

pub const VULKAN: Contender = Contender::Streamloom("vulkan", &[]);

/// A model's file, inputs and expected outputs.
pub struct Model<'a> {
    pub name: &'a str,
    folder: PathBuf,
    tolerance: f64,
}

impl<'a> Model<'a> {
    fn new(name: &'a str, folder: PathBuf) -> Self {
        Self { name, folder, tolerance: FLOAT32_TOLERANCE }
    }

    /// Allows Streamloom's outputs this relative L2 error.
    pub fn within(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.name))
    }
}

/// The JSON object that a measured program printed last.
pub struct Report(Value);

impl Report {
    pub fn of(command: &mut Command, seconds: f64) -> Result<Self> {
        let text = command.read_within(ALLOWANCE + Duration::from_secs_f64(seconds))?;
        let last = serde_json::Deserializer::from_str(&text).into_iter().last();
        last.and_then(Result::ok).map(Self).with_context(|| format!("{text:?} is not JSON"))
    }

    pub fn number(&self, field: &str) -> Result<f64> {
        self.0[field].as_f64().with_context(|| format!("no number `{field}` in {}", self.0))
    }

    pub fn text(&self, field: &str) -> Result<&str> {
        self.0[field].as_str().with_context(|| format!("no string `{field}` in {}", self.0))
    }

    pub fn flag(&self, field: &str) -> bool {
        self.0[field] == true
    }

    /// The object in `field`.
    pub fn part(&self, field: &str) -> Self {
        Self(self.0[field].clone())
    }

    pub fn list(&self, field: &str) -> Result<Vec<Self>> {
        let list = self.0[field].as_array().with_context(|| format!("no list `{field}`"))?;
        Ok(list.iter().cloned().map(Self).collect())
    }
}

pub struct Runner<'w> {
    pub workspace: &'w Workspace,
    pub tools: Tools,
    /// The folder that cargo built the programs in.
    built: PathBuf,
    models: PathBuf,
    python: PathBuf,
    pub seconds: f64,
}

impl<'w> Runner<'w> {
    /// Installs the models, and builds the binary and the examples that measure.
    pub fn new(workspace: &'w Workspace, profile: &str, seconds: f64) -> Result<Self> {
        let tools = Tools::new()?;
        let models = tools.models(workspace)?;
        let python = tools.reference_python()?;
        // These flags resolve features as the tests and the GPU kit do, so all share their crates.
        let mut build = workspace.cargo();
        build.args(["build", "--workspace", "--all-features", "--bin", "streamloom"]);
        build.args(EXAMPLES.map(|name| ["--example", name]).as_flattened());
        build.args(["--profile", profile]).run_aside()?;
        let built = workspace.target.join(if profile == "dev" { "debug" } else { profile });
        Ok(Self { workspace, tools, built, models, python, seconds })
    }

    /// One of the models that the tests use.
    pub fn model<'a>(&self, name: &'a str) -> Model<'a> {
        Model::new(name, self.models.clone())
    }

    /// One of the models that are written only when they are asked for.
    pub fn extra_model<'a>(&self, name: &'a str) -> Result<Model<'a>> {
        Ok(Model::new(name, self.tools.extra_models(self.workspace, &[name])?))
    }

    /// Whether the `python3` on the path can time CUDA graphs. The installed one has no CUDA.
    pub fn has_torch_on_cuda(&self) -> bool {
        command("python3").args(["-c", "import torch; assert torch.cuda.is_available()"]).succeeds()
    }

    /// The GPU kit's model of this name, which PyTorch can run too.
    pub fn export_from_torch<'a>(&self, name: &'a str) -> Result<Model<'a>> {
        let model = Model::new(name, self.scratch("torch")?);
        let mut export = self.kit_script("export.py", &model);
        self.environment(Contender::TorchGraph)?.apply(&mut export)?.read_within(ALLOWANCE)?;
        Ok(model)
    }

    pub fn example(&self, name: &str) -> Command {
        command(self.built.join("examples").join(name))
    }

    /// What `streamloom devices` prints, with no stand-in added.
    pub fn devices(&self) -> Result<String> {
        command(self.built.join("streamloom")).arg("devices").read_within(ALLOWANCE)
    }

    /// Plans a model for the device, described or at hand, that `options` name.
    pub fn plan(&self, model: &Model, options: &[&str]) -> Result<Report> {
        let mut plan = self.streamloom("plan", model);
        let backend = options.iter().skip_while(|it| **it != "--backend").nth(1);
        let environment = self.environment(Contender::Streamloom(backend.unwrap_or(&""), &[]))?;
        Report::of(environment.apply(plan.arg("--json").args(options))?, 0.0)
    }

    /// Plans a model for a described H100, at `sizes` such as `batch=8` and not those of its inputs.
    pub fn plan_h100_at(&self, model: &Model, sizes: &[&str]) -> Result<Report> {
        let mut plan = command(self.built.join("streamloom"));
        plan.arg("plan").arg(model.file("onnx")).args(["--json", "--target", "h100"]);
        Report::of(plan.args(sizes.iter().flat_map(|size| ["--dim", size])), 0.0)
    }

    /// Fails unless the contender gives the expected outputs.
    pub fn check(&self, contender: Contender, model: &Model) -> Result<()> {
        // A peer checks itself whenever it is timed.
        let Contender::Streamloom(backend, options) = contender else { return Ok(()) };
        let output = self.scratch("outputs")?.join(format!("{}.npz", model.name));
        // Emptied, so that an earlier run's outputs cannot pass for this one's.
        fs::write(&output, "")?;
        let mut run = self.streamloom("run", model);
        run.args(["--backend", backend]).args(options).arg("--output").arg(&output);
        self.environment(contender)?.apply(&mut run)?.read_within(ALLOWANCE)?;
        let mut compare = self.script("compare.py");
        compare.arg(&output).arg(model.file("expected.npz"));
        let compared = compare.arg(format!("--tolerance={}", model.tolerance)).read();
        compared.map(drop).with_context(|| format!("wrong outputs on {backend}"))
    }

    /// Times warm runs. The report has `device` and `median_ms`.
    pub fn time(&self, contender: Contender, model: &Model) -> Result<Report> {
        Report::of(&mut self.timer(contender, model, self.seconds)?, self.seconds)
    }

    /// Checks and times each operator at two sizes. They are many and short, so a round is a tenth of a model's.
    pub fn time_operators(&self) -> Result<Report> {
        eprintln!("Timing the operators");
        let mut python = python_command(&self.python);
        python.args(["-B", "-m", "operator_timings"]).current_dir(self.workspace.scripts());
        python.arg(self.built.join("streamloom")).arg(format!("--seconds={}", self.seconds / 10.0));
        Report::of(&mut python, 1000.0 * self.seconds)
    }

    /// Generates `count` tokens greedily after a prompt of `prompt_len`. The report has `device` and
    /// `tokens_per_second`.
    pub fn decode(
        &self,
        contender: Contender,
        model: &Model,
        prompt_len: u32,
        count: u32,
    ) -> Result<Report> {
        let mut decoder = match contender {
            Contender::Streamloom(backend, options) => {
                let mut generate = command(self.built.join("streamloom"));
                generate.args(["generate", "--json", "--ignore-end", "--backend", backend]);
                generate.args(options);
                generate
            }
            _ => self.script("greedy.py"),
        };
        // Which tokens they are makes no difference to the time.
        let prompt = Vec::from_iter((0..prompt_len).map(|at| (300 + 7 * at).to_string()));
        decoder.arg(model.file("onnx")).args(["--tokens", &prompt.join(",")]);
        decoder.args(["--max-tokens", &count.to_string()]);
        Report::of(self.environment(contender)?.apply(&mut decoder)?, 0.0)
    }

    /// The most resident memory, in bytes, of a process that loads a model on the CPU and runs it
    /// a few times.
    pub fn peak_memory(&self, model: &Model) -> Result<f64> {
        self.peak_of(&self.timer(Contender::Streamloom("cpu", &[]), model, 0.0)?)
    }

    /// The most resident memory, in bytes, of the process that `command` starts.
    pub fn peak_of(&self, command: &Command) -> Result<f64> {
        let mut peak = self.script("peak.py");
        peak.arg(command.get_program()).args(command.get_args());
        Report::of(&mut peak, 0.0)?.number("peak_bytes")
    }

    /// The command that times `contender` for `seconds`.
    fn timer(&self, contender: Contender, model: &Model, seconds: f64) -> Result<Command> {
        let seconds = seconds.to_string();
        let peer = |name| {
            let mut peer = self.script("peers.py");
            peer.arg(name).arg(model.file("onnx")).args(["--seconds", &seconds]);
            peer.arg("--inputs").arg(model.file("inputs.npz"));
            peer.arg("--expected").arg(model.file("expected.npz"));
            peer.arg("--scratch").arg(self.scratch(name)?);
            anyhow::Ok(peer)
        };
        let mut timer = match contender {
            Contender::Streamloom(backend, options) => {
                let mut bench = self.streamloom("bench", model);
                bench.args(["--json", "--seconds", &seconds, "--backend", backend]).args(options);
                bench
            }
            Contender::OrtCpu => peer("cpu")?,
            Contender::OrtWebGpu => peer("webgpu")?,
            Contender::Ncnn => peer("ncnn")?,
            Contender::TorchGraph => {
                let mut torch = self.kit_script("rival.py", model);
                torch.args(["--modes", "graph", "--seconds", &seconds]);
                torch
            }
        };
        self.environment(contender)?.apply(&mut timer)?;
        Ok(timer)
    }

    fn environment(&self, contender: Contender) -> Result<Environment> {
        use Contender::{Ncnn, OrtCpu, OrtWebGpu, Streamloom, TorchGraph};

        let mut environment = Environment::default();
        environment.set("STREAMLOOM_CACHE_DIR", self.scratch("kernels")?);
        if matches!(contender, Streamloom("wgpu" | "vulkan", _) | OrtWebGpu | Ncnn) {
            self.tools.add_lavapipe(&mut environment)?;
        }
        match contender {
            OrtWebGpu => environment.set("PYTHONPATH", self.tools.webgpu_plugin()?),
            Ncnn => environment.set("PYTHONPATH", self.tools.ncnn()?),
            TorchGraph => environment.set("PYTHONPATH", self.workspace.scripts()),
            Streamloom(..) | OrtCpu => {}
        }
        Ok(environment)
    }

    fn streamloom(&self, verb: &str, model: &Model) -> Command {
        let mut streamloom = command(self.built.join("streamloom"));
        streamloom.arg(verb).arg(model.file("onnx")).arg("--inputs").arg(model.file("inputs.npz"));
        streamloom
    }

    fn script(&self, name: &str) -> Command {
        let mut python = python_command(&self.python);
        python.arg(self.workspace.scripts().join(name));
        python
    }

    /// One of the GPU kit's scripts, run by the `python3` on the path in the model's folder.
    fn kit_script(&self, name: &str, model: &Model) -> Command {
        let mut python = command("python3");
        python.arg(self.workspace.scripts().join("kit").join(name));
        python.arg(model.name).current_dir(&model.folder);
        python
    }

    /// A folder in the build folder, which is made if it is missing.
    pub fn scratch(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let folder = self.workspace.scratch("bench").join(name);
        fs::create_dir_all(&folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        Ok(folder)
    }
}
