//! Coverage-guided fuzzing of the readers, with libFuzzer and a stable compiler.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::process::{Run, command};
use crate::tools::{Tools, python_command};
use crate::workspace::Workspace;

const TARGETS: [&str; 4] = ["npy", "kernels", "pack", "onnx"];
const PACKAGE: &str = "streamloom-fuzz";

/// The instrumentation that libFuzzer steers by.
const RUSTFLAGS: &str = "--cfg fuzzing -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";

/// An input of at most 8 kB is a finding if it takes 20 seconds or 2 GB.
const LIMITS: [&str; 3] = ["-max_len=8192", "-timeout=20", "-rss_limit_mb=2048"];

#[derive(Debug, PartialEq)]
pub struct Options {
    targets: Vec<&'static str>,
    /// For each target.
    pub seconds: std::num::NonZeroU32,
}

impl Default for Options {
    fn default() -> Self {
        Self { targets: TARGETS.into(), seconds: 600.try_into().expect("it is not zero") }
    }
}

impl Options {
    pub fn set_target(&mut self, name: &str) -> Result<()> {
        let target = TARGETS.into_iter().find(|target| *target == name);
        let unknown = || format!("there is no target `{name}`; there are {}", TARGETS.join(", "));
        self.targets = vec![target.with_context(unknown)?];
        Ok(())
    }
}

/// Runs each target in turn, and stops at the first finding. The corpus grows from run to run.
pub fn fuzz(workspace: &Workspace, options: &Options) -> Result<()> {
    let program = build(workspace)?;
    let folder = workspace.scratch("fuzz");
    let mut seeds = python_command(&Tools::new()?.reference_python()?);
    seeds.arg(workspace.scripts().join("fuzz_seeds.py")).arg(&workspace.root).arg(&folder).run()?;
    for target in &options.targets {
        let own = folder.join(target);
        for part in ["corpus", "findings", "tmp"] {
            fs::create_dir_all(own.join(part))?;
        }
        let mut fuzzer = command(&program);
        fuzzer
            .current_dir(&own)
            .env("STREAMLOOM_FUZZ_TARGET", target)
            .env("TMPDIR", own.join("tmp"));
        fuzzer.args(LIMITS).arg(format!("-max_total_time={}", options.seconds));
        fuzzer.args(["-artifact_prefix=findings/", "-print_final_stats=1", "corpus", "seeds"]);
        fuzzer.run().with_context(|| {
            format!(
                "`{target}` has a finding in {}; replay it with `STREAMLOOM_FUZZ_TARGET={target} \
                 cargo run -p {PACKAGE} FILE`",
                own.join("findings").display()
            )
        })?;
    }
    Ok(())
}

fn build(workspace: &Workspace) -> Result<PathBuf> {
    // Naming the platform keeps the instrumentation out of build scripts, which have no libFuzzer.
    let host = command("rustc").arg("--print=host-tuple").current_dir(&workspace.root).read()?;
    let host = host.trim();
    let folder = workspace.scratch("fuzz/build");
    let mut cargo = workspace.cargo();
    cargo.args(["build", "--package", PACKAGE, "--target", host, "--target-dir"]).arg(&folder);
    // With less optimisation few inputs are tried, and more takes minutes on instrumented code.
    let ours = ["streamloom", "streamloom-kernel", "streamloom-onnx", "streamloom-pack"];
    for package in ["\"*\""].into_iter().chain(ours) {
        cargo.arg(format!("--config=profile.dev.package.{package}.opt-level=1"));
    }
    cargo.env("RUSTFLAGS", RUSTFLAGS).run()?;
    Ok(folder.join(host).join("debug").join(PACKAGE))
}
