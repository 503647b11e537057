//! Single operators, held to ONNX Runtime's outputs. `tests/python/operator_cases` writes the cases.

mod case;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use streamloom::Backend;
use streamloom_runtime_tests::{BACKENDS, Outcome, is_full, path_from, run, trial, when};

const PYTHON: &str = "STREAMLOOM_TEST_PYTHON";
/// If it is set, every case whose name holds its value runs, and no other.
const ONLY: &str = "STREAMLOOM_TEST_CASES";
/// A backend that compiles its kernels runs one in this many cases. It is prime to the 4 forms of a case.
const SAMPLE: usize = 7;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for family in families() {
        for backend in BACKENDS {
            let own = family.clone();
            let is_wanted = path_from(PYTHON).is_some() && (backend == Backend::Cpu || is_full());
            trials.push(when(is_wanted, trial(backend, &family, move |it| check(it, &own))));
        }
    }
    run(trials)
}

fn scripts() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../python")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    paths
}

fn families() -> Vec<String> {
    let modules = entries(&scripts().join("operator_cases/families"));
    let names = modules.iter().filter_map(|path| path.file_name()?.to_str()?.strip_suffix(".py"));
    names.filter(|name| *name != "__init__").map(String::from).collect()
}

fn check(backend: Backend, family: &str) -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut python = Command::new(path_from(PYTHON).ok_or(format!("{PYTHON} is not set"))?);
    python.current_dir(scripts()).args(["-B", "-m", "operator_cases"]);
    let written = python.arg(folder.path()).arg(family).output()?;
    assert!(written.status.success(), "{}", String::from_utf8_lossy(&written.stderr));
    let cases = entries(folder.path());
    assert!(!cases.is_empty(), "the family has no cases");

    let only = std::env::var(ONLY).ok();
    let offset = BACKENDS.iter().position(|it| *it == backend);
    let mut faults = Vec::new();
    for (position, case) in cases.iter().enumerate() {
        let name = case.file_name().unwrap().to_string_lossy();
        let is_chosen = match &only {
            Some(part) => name.contains(part),
            // Each backend takes a sample of its own.
            None => backend == Backend::Cpu || Some(position % SAMPLE) == offset,
        };
        if is_chosen && let Err(fault) = case::check(backend, case) {
            faults.push(format!("{name}: {fault:#}"));
        }
    }
    match faults.len() {
        0 => Ok(()),
        count => Err(format!("{count} failed:\n{}", faults.join("\n")).into()),
    }
}
