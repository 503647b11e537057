//! The example that embeds its kernels. It is a workspace of its own, since its build script needs NVRTC.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::cheap_cargo;
use crate::environment::Environment;
use crate::process::{Run, command};
use crate::workspace::Workspace;

const FOLDER: &str = "crates/streamloom/examples/embedded";

/// Cargo with the words of `line`, in the example's folder. `environment` has NVRTC.
pub fn cargo(workspace: &Workspace, environment: &Environment, line: &str) -> Result<Command> {
    let folder = workspace.root.join(FOLDER);
    fs::copy(workspace.root.join("Cargo.lock"), folder.join("Cargo.lock"))?;
    let mut cargo = cheap_cargo(workspace);
    environment.apply(cargo.current_dir(folder).args(line.split(' ')))?;
    Ok(cargo)
}

/// Builds it, and runs it with no compiler.
pub fn check(workspace: &Workspace, environment: &Environment) -> Result<()> {
    cargo(workspace, environment, "build --release")?.run()?;
    let mut program = command(workspace.scratch("outside/build/release/embedded"));
    let said = environment.apply(&mut program)?.env("STREAMLOOM_NVRTC", "none").read()?;
    ensure!(said.starts_with("0 kernels were compiled"), "it said: {said}");
    Ok(())
}
