//! Tests the emulator as a program meets it: through cudarc, from the library path.
//!
//! Each case runs in a process of its own, since faults fail the process and the controls are global.

/// A case that must pass and leave no fault.
macro_rules! case {
    ($body:ident) => {
        $crate::Case {
            name: concat!(module_path!(), "::", stringify!($body)).trim_start_matches("driver::"),
            body: $body,
            fault: None,
            variables: &[],
        }
    };
}

#[macro_use]
mod cuda;
mod blas;
mod controls;
mod counts;
mod detectors;
mod graphs;
mod nvrtc;
mod overlap;
mod ptx;
mod ptx_copies;
mod ptx_matrices;
mod ptx_types;
mod rules;
mod targets;
mod triton;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::sync::Arc;

use libtest_mimic::{Arguments, Failed, Trial};

const CASE: &str = "CUDA_EMULATOR_TEST_CASE";
const IMAGES: &str = "CUDA_EMULATOR_TEST_IMAGES";

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    body: fn(),
    /// What the emulator must report. The body itself must still pass.
    fault: Option<&'static str>,
    variables: &'static [(&'static str, &'static str)],
}

impl Case {
    fn reports(self, fault: &'static str) -> Self {
        Self { fault: Some(fault), ..self }
    }

    fn with(self, variables: &'static [(&'static str, &'static str)]) -> Self {
        Self { variables, ..self }
    }
}

fn main() -> ExitCode {
    let cases = [
        ptx::cases(),
        ptx_types::cases(),
        ptx_matrices::cases(),
        ptx_copies::cases(),
        targets::cases(),
        overlap::cases(),
        counts::cases(),
        detectors::cases(),
        rules::cases(),
        graphs::cases(),
        blas::cases(),
        controls::cases(),
    ]
    .concat();
    if let Ok(name) = std::env::var(CASE) {
        (cases.into_iter().chain(triton::cases()).find(|case| case.name == name).unwrap().body)();
        println!("passed");
        return ExitCode::SUCCESS;
    }

    let folder = tempfile::tempdir().unwrap();
    let library = std::env::current_exe().unwrap().with_file_name("libstreamloom_cuda_emulator.so");
    for name in ["libcuda.so", "libcuda.so.1", "libcublas.so", "libcublas.so.12"] {
        std::os::unix::fs::symlink(&library, folder.path().join(name)).unwrap();
    }
    let required = std::env::var("STREAMLOOM_TEST_REQUIRE").is_ok_and(|list| list.contains("cuda"));
    let mut trials = Vec::new();
    for version in [12, 13] {
        let variable = format!("STREAMLOOM_TEST_NVRTC{version}");
        let wheel = std::env::var_os(&variable).map(PathBuf::from);
        assert!(wheel.is_some() || !required, "{variable} is not set");
        let absent = wheel.is_none();
        let images = folder.path().join(version.to_string());
        let images = Arc::new(std::sync::LazyLock::new(move || {
            nvrtc::compile_kernels(&wheel.expect(&variable), version, &images);
            images
        }));
        // Only the cases about PTX depend on the compiler.
        for &case in cases.iter().filter(|case| version == 13 || case.name.starts_with("ptx")) {
            let images = images.clone();
            let trial =
                Trial::test(format!("{}::nvrtc{version}", case.name), move || run(case, &images));
            trials.push(trial.with_ignored_flag(absent));
        }
    }
    trials.extend(triton_trials(folder.path().join("triton"), required));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// The cases that run Triton's products, which the first of them compiles into `images`.
fn triton_trials(images: PathBuf, required: bool) -> impl Iterator<Item = Trial> {
    const VARIABLE: &str = "STREAMLOOM_TEST_TRITON_COMPILER";
    let python = std::env::var_os(VARIABLE).map(PathBuf::from);
    let absent = python.is_none();
    assert!(!absent || !required, "{VARIABLE} is not set");
    let images = Arc::new(std::sync::LazyLock::new(move || {
        triton::compile_products(&python.expect(VARIABLE), &images);
        images
    }));
    triton::cases().into_iter().map(move |case| {
        let images = images.clone();
        Trial::test(case.name, move || run(case, &images)).with_ignored_flag(absent)
    })
}

fn run(case: Case, images: &Path) -> Result<(), Failed> {
    for seed in ["1", "2", "3"] {
        let output = Command::new(std::env::current_exe()?)
            .env("LD_LIBRARY_PATH", images.parent().unwrap())
            .envs([(CASE, case.name), ("CUDA_EMULATOR_SEED", seed)])
            .envs(case.variables.iter().copied())
            .env(IMAGES, images)
            .output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        let report = errors.lines().find(|line| line.starts_with("cuda-emulator:"));
        let as_expected = match case.fault {
            Some(fault) => {
                output.status.code() == Some(70) && report.is_some_and(|line| line.contains(fault))
            }
            None => output.status.success(),
        };
        if !as_expected || !output.stdout.ends_with(b"passed\n") {
            return Err(format!(
                "seed {seed}, {}, expected report {:?}\n{errors}",
                output.status, case.fault
            )
            .into());
        }
    }
    Ok(())
}
