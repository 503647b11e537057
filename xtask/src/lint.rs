//! The formatters and linters. All of them run, so that one pass shows every complaint.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::environment::Environment;
use crate::outside::embedded;
use crate::process::Run;
use crate::tools::{Tools, python_command};
use crate::workspace::Workspace;

pub fn lint(workspace: &Workspace) -> Result<()> {
    let mut checks = python_checks(workspace)?;
    checks.extend(rust_checks(workspace));
    checks.extend(example_checks(workspace)?);
    let failures: Vec<_> =
        checks.iter_mut().filter_map(|check| Some(format!("{:#}", check.run().err()?))).collect();
    ensure!(failures.is_empty(), "some checks failed:\n  {}", failures.join("\n  "));
    Ok(())
}

fn rust_checks(workspace: &Workspace) -> Vec<Command> {
    let cargo = |line: &str| {
        let mut cargo = workspace.cargo();
        cargo.args(line.split(' '));
        cargo
    };
    // Only libraries are documented, since the binary has the same name as one.
    let mut doc = cargo("doc --workspace --all-features --lib --no-deps");
    doc.env("RUSTDOCFLAGS", "-D warnings");
    vec![
        cargo("fmt --all --check"),
        cargo("clippy --workspace --all-features --all-targets -- -D warnings"),
        doc,
    ]
}

/// Those of the one example that is not in the workspace.
fn example_checks(workspace: &Workspace) -> Result<Vec<Command>> {
    let mut environment = Environment::default();
    Tools::new()?.add_nvrtc(&mut environment)?;
    let lines = ["fmt --check", "clippy --release -- -D warnings"];
    lines.into_iter().map(|line| embedded::cargo(workspace, &environment, line)).collect()
}

/// Runs clippy on the library with no feature, and with each alone. Each checks its own build of the
/// dependencies, so this is slow.
pub fn each_feature(workspace: &Workspace) -> Result<()> {
    let features = workspace.package("streamloom")?.features.iter().filter(|it| *it != "default");
    for feature in std::iter::once("").chain(features.map(String::as_str)) {
        let mut clippy = workspace.cargo();
        clippy.args("clippy --package streamloom --no-default-features --features".split(' '));
        clippy.args([feature, "--", "-D", "warnings"]).run()?;
    }
    Ok(())
}

fn python_checks(workspace: &Workspace) -> Result<Vec<Command>> {
    let python = Tools::new()?.reference_python()?;
    let module = |line: &str| {
        let mut command = python_command(&python);
        command.arg("-m").args(line.split(' ')).current_dir(workspace.scripts());
        command.env("RUFF_CACHE_DIR", workspace.scratch("ruff"));
        command.env("MYPY_CACHE_DIR", workspace.scratch("mypy"));
        command
    };
    Ok(["ruff format --check .", "ruff check .", "mypy ."].map(module).into())
}
