//! Uses Streamloom as someone outside the workspace would: from a git URL, and from packages.

pub mod embedded;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::environment::Environment;
use crate::process::{Run, command};
use crate::snapshot;
use crate::tools::{Tools, python_command};
use crate::workspace::Workspace;

const LIBRARY: &str = "streamloom";
const PROGRAM: &str = "streamloom-cli";

/// What a user of the CPU backend alone must not have to compile.
const HEAVY: [&str; 4] = ["ash", "cudarc", "tokio", "wgpu"];

/// A model of the zoo that is quick even unoptimised.
const MODEL: &str = "control_flow";

/// Cargo, building as cheaply as it can, in a folder that all these checks share. The release profile is
/// the one that users get, and has none of the workspace's settings for single packages.
pub fn cheap_cargo(workspace: &Workspace) -> Command {
    let mut cargo = workspace.cargo();
    cargo.env("CARGO_TARGET_DIR", workspace.scratch("outside/build"));
    cargo.env("CARGO_INSTALL_ROOT", workspace.scratch("outside/installed"));
    cargo
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
        .env("CARGO_PROFILE_RELEASE_STRIP", "debuginfo");
    cargo
}

/// Makes [`cheap_cargo`] compile this workspace's crates afresh. `cargo install` names them by their place
/// in the workspace, so it would take those of another commit or another copy for its own.
pub fn forget_builds(workspace: &Workspace) -> Result<()> {
    let fingerprints = fs::read_dir(workspace.scratch("outside/build/release/.fingerprint"));
    for entry in fingerprints.into_iter().flatten() {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(LIBRARY) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}

/// The program that [`cheap_cargo`] last installed.
pub fn installed(workspace: &Workspace) -> PathBuf {
    workspace.scratch("outside/installed/bin/streamloom")
}

struct Checks<'a> {
    workspace: &'a Workspace,
    environment: &'a Environment,
    /// Its files, less their extensions.
    model: PathBuf,
    python: PathBuf,
    /// A copy of the working tree, as a git repository.
    source: PathBuf,
}

pub fn check(workspace: &Workspace, tools: &Tools, environment: &Environment) -> Result<()> {
    let model = tools.models(workspace)?.join(MODEL);
    let python = tools.reference_python()?;
    let source = workspace.scratch("outside/source");
    let revision = snapshot::working_tree(workspace, &source)?;
    let checks = Checks { workspace, environment, model, python, source };
    checks.by_git(&revision).context("from a git URL")?;
    checks.by_packages().context("from the output of `cargo package`")?;
    embedded::check(workspace, environment).context("the example that embeds its kernels")
}

impl Checks<'_> {
    fn cargo(&self, folder: &Path, line: &str) -> Command {
        let mut cargo = cheap_cargo(self.workspace);
        cargo.current_dir(folder).args(line.split(' '));
        cargo
    }

    fn by_git(&self, revision: &str) -> Result<()> {
        let folder = self.workspace.scratch("outside/git");
        let url = format!("file://{}", self.source.display());
        snapshot::clear(&folder)?;
        self.use_library(&folder, &format!("git = {url:?}, rev = {revision:?}"), "")?;
        self.use_program(&folder, &["--git", &url, "--rev", revision, PROGRAM])
    }

    /// The packages name one another by version alone, as a registry would serve them, and patches stand
    /// for that registry.
    fn by_packages(&self) -> Result<()> {
        let published = Vec::from_iter(self.workspace.packages.iter().filter(|it| it.published));
        let mut package = self.cargo(&self.source, "package --quiet --locked --no-verify");
        package.args(published.iter().flat_map(|it| ["--package", &it.name])).run()?;

        let folder = self.workspace.scratch("outside/packages");
        snapshot::clear(&folder)?;
        let unpacked = |name: &str| format!("{name}-{}", env!("CARGO_PKG_VERSION"));
        let mut rest = format!("members = [{:?}]\n\n[patch.crates-io]\n", unpacked(PROGRAM));
        for name in published.iter().map(|it| it.name.as_str()) {
            let file = format!("outside/build/package/{}.crate", unpacked(name));
            let mut tar = command("tar");
            tar.arg("-xzmf").arg(self.workspace.scratch(&file)).current_dir(&folder).read()?;
            if name != PROGRAM {
                rest += &format!("{name}.path = {:?}\n", unpacked(name));
            }
        }
        self.use_library(&folder, &format!("version = {:?}", env!("CARGO_PKG_VERSION")), &rest)?;
        self.use_program(&folder, &["--path", &unpacked(PROGRAM)])
    }

    /// Makes a crate in `folder` that gets the library from `source`, and runs it with each backend's
    /// feature alone and with all features. `rest` ends its manifest, after `[workspace]`.
    fn use_library(&self, folder: &Path, source: &str, rest: &str) -> Result<()> {
        let features = &self.workspace.package(LIBRARY)?.features;
        let mut manifest = format!(
            "[package]\nname = \"user\"\nedition = \"2024\"\n\n\
             [dependencies]\n{LIBRARY} = {{ {source}, default-features = false }}\n\n[features]\n"
        );
        for feature in features.iter().filter(|it| *it != "default") {
            manifest += &format!("{feature} = [\"{LIBRARY}/{feature}\"]\n");
        }
        fs::create_dir(folder.join("src"))?;
        fs::write(folder.join("src/main.rs"), include_str!("user.rs"))?;
        fs::write(folder.join("Cargo.toml"), format!("{manifest}\n[workspace]\n{rest}"))?;
        // So that every check builds the same versions of the dependencies, and builds them once.
        fs::copy(self.source.join("Cargo.lock"), folder.join("Cargo.lock"))?;

        let tree = self.cargo(folder, "tree --features cpu --prefix none").read()?;
        for name in tree.lines().filter_map(|line| line.split(' ').next()) {
            ensure!(!HEAVY.contains(&name), "the `cpu` feature alone compiles `{name}`");
        }
        let backends = Vec::from_iter(features.iter().filter(|it| self.workspace.is_backend(it)));
        let run = |features: &str| self.cargo(folder, &format!("run --release {features} --"));
        for backend in &backends {
            self.environment.apply(run(&format!("--features {backend}")).arg(backend))?.run()?;
        }
        let mut all = run("--all-features");
        self.environment.apply(all.args(backends).env("MODEL", &self.model))?.run()
    }

    fn use_program(&self, folder: &Path, source: &[&str]) -> Result<()> {
        forget_builds(self.workspace)?;
        self.cargo(folder, "install --locked --force").args(source).run()?;
        let mut run = command(installed(self.workspace));
        run.args(["run", "--backend", "cpu"]).arg(self.model.with_extension("onnx"));
        run.arg("--inputs").arg(self.model.with_extension("inputs.npz"));
        let output = folder.join("outputs.npz");
        self.environment.apply(run.arg("--output").arg(&output))?.run()?;
        let mut compare = python_command(&self.python);
        compare.arg(self.workspace.scripts().join("compare.py")).arg(output);
        compare.arg(self.model.with_extension("expected.npz")).run()
    }
}
