//! A folder that checks and times the GPU backends on a machine with no Rust and no network.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process::{Run, command};
use crate::workspace::Workspace;

const MAX_BYTES: u64 = 50_000_000;

/// Each program's kind of target, the target's name, and its name in the kit.
const PROGRAMS: [(&str, &str, &str); 3] = [
    ("bin", "streamloom", "streamloom"),
    ("test", "suite", "conformance"),
    ("test", "kernels", "kernels"),
];

/// The other files, from the root of the repository.
const FILES: [&str; 7] = [
    "docs/gpu-kit.md",
    "tests/python/compare.py",
    "tests/python/kit/check.py",
    "tests/python/networks.py",
    "tests/python/kit/reference.py",
    "tests/python/kit/report.py",
    "tests/python/kit/steps.py",
];

#[derive(Debug, PartialEq)]
pub struct Options {
    /// Cargo's profile.
    pub profile: String,
    pub folder: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self { profile: "release".into(), folder: None }
    }
}

/// Builds the kit, and returns its script. Other files in the folder are left alone.
pub fn build(workspace: &Workspace, options: &Options) -> Result<PathBuf> {
    let folder = options.folder.clone().unwrap_or_else(|| workspace.target.join("gpu-kit"));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut cargo = workspace.cargo();
    cargo.args(["build", "--workspace", "--all-features", "--profile", &options.profile]);
    for (kind, target, _) in PROGRAMS {
        cargo.args([&format!("--{kind}"), target]);
    }
    let messages = cargo.arg("--message-format=json-render-diagnostics").read()?;

    let mut bytes = 0;
    for (kind, target, name) in PROGRAMS {
        let built = executable(&messages, kind, target);
        let program = folder.join(name);
        copy(&built.with_context(|| format!("cargo did not build `{target}`"))?, &program)?;
        command("strip").arg(&program).read().context("install binutils")?;
        bytes += program.metadata()?.len();
    }
    for file in FILES.map(|file| workspace.root.join(file)) {
        bytes += copy(&file, &folder.join(file.file_name().expect("each is a file")))?;
    }
    fs::write(folder.join("build.txt"), describe(workspace, &options.profile)?)?;

    let size = format!("{} takes {:.1} MB", folder.display(), bytes as f64 / 1e6);
    ensure!(bytes <= MAX_BYTES, "{size}, over the limit of {} MB", MAX_BYTES / 1_000_000);
    eprintln!("{size}. Copy it to the machine to check, and run `python3 check.py` there");
    Ok(folder.join("check.py"))
}

fn copy(from: &Path, to: &Path) -> Result<u64> {
    // A file that is copied onto itself is emptied.
    ensure!(from.canonicalize().ok() != to.canonicalize().ok(), "give the kit a folder of its own");
    fs::copy(from, to).with_context(|| format!("cannot write {}", to.display()))
}

/// The program that cargo's messages name for a target.
fn executable(messages: &str, kind: &str, name: &str) -> Option<PathBuf> {
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let mut ours =
        messages.filter(|it| it["target"]["name"] == name && it["target"]["kind"][0] == kind);
    ours.find_map(|message| message["executable"].as_str().map(PathBuf::from))
}

/// The line by which a report names what it checked.
fn describe(workspace: &Workspace, profile: &str) -> Result<String> {
    let mut git = command("git");
    git.args(["describe", "--always", "--dirty"]).current_dir(&workspace.root);
    let revision = if git.succeeds() { git.read()? } else { "unknown".into() };
    let caveat = if profile == "release" { "" } else { ", whose times are not a release's" };
    Ok(format!("Revision {}, built with the {profile} profile{caveat}\n", revision.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_not_mistaken_for_the_library_of_its_name() {
        let messages = r#"{"target": {"name": "streamloom", "kind": ["lib"]}, "executable": null}
            not JSON
            {"target": {"name": "streamloom", "kind": ["bin"]}, "executable": "/built"}
            {"reason": "build-finished"}"#;
        assert_eq!(executable(messages, "bin", "streamloom"), Some("/built".into()));
        assert_eq!(executable(messages, "test", "streamloom"), None);
    }

    #[test]
    fn a_file_is_never_copied_onto_itself() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("check.py");
        fs::write(&file, "text").unwrap();
        assert!(copy(&file, &folder.path().join("./check.py")).is_err());
        assert_eq!(fs::read_to_string(file).unwrap(), "text");
    }
}
