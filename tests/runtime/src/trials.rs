//! Trials that are skipped, visibly, where they cannot run.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use libtest_mimic::{Arguments, Failed, Trial};
use streamloom::{Backend, ErrorKind};

/// The result of a test. `?` converts any error that can be displayed.
pub type Outcome<T = ()> = Result<T, Failed>;

/// The backends that tests run on.
pub const BACKENDS: [Backend; 4] = [Backend::Cpu, Backend::Vulkan, Backend::Wgpu, Backend::Cuda];

/// Runs `trials` as the command line asks. `main` returns the result.
pub fn run(trials: Vec<Trial>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Whether slow tests are wanted.
pub fn is_full() -> bool {
    std::env::var_os("STREAMLOOM_TEST_FULL").is_some_and(|value| value == "1")
}

/// The path in an environment variable, if it is set.
pub fn path_from(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Whether tests should run on `backend`. One that is required, or that is there but broken, counts
/// as present, so that its tests fail.
pub fn is_present(backend: Backend) -> bool {
    static PRESENT: [OnceLock<bool>; BACKENDS.len()] = [const { OnceLock::new() }; BACKENDS.len()];
    let probe = || {
        let required = std::env::var("STREAMLOOM_TEST_REQUIRE").unwrap_or_default();
        if required.split(',').any(|name| name.trim() == backend.name()) {
            return true;
        }
        match streamloom::Session::builder().backend(backend).device_info() {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                eprintln!("skipping {backend}: {error}");
                false
            }
            _ => true,
        }
    };
    let position = BACKENDS.iter().position(|known| *known == backend);
    *PRESENT[position.expect("one of `BACKENDS`")].get_or_init(probe)
}

/// A trial called `BACKEND::name`, which is ignored if the backend is absent.
pub fn trial(
    backend: Backend,
    name: &str,
    test: impl FnOnce(Backend) -> Outcome + Send + 'static,
) -> Trial {
    when(is_present(backend), Trial::test(format!("{backend}::{name}"), move || test(backend)))
}

/// One [`trial`] for each backend.
pub fn on_every_backend(
    name: &str,
    test: impl FnOnce(Backend) -> Outcome + Clone + Send + 'static,
) -> Vec<Trial> {
    BACKENDS.into_iter().map(|backend| trial(backend, name, test.clone())).collect()
}

/// Has `trial` ignored unless `condition` holds.
pub fn when(condition: bool, trial: Trial) -> Trial {
    let ignored = trial.has_ignored_flag() || !condition;
    trial.with_ignored_flag(ignored)
}

/// Has `trial` ignored unless slow tests are wanted.
pub fn slow(trial: Trial) -> Trial {
    when(is_full(), trial)
}
