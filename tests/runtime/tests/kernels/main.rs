//! Small graphs on every backend, checked against plain loops in `f64`.
//!
//! It needs no files and no Python, so the same program checks a real GPU. With
//! `STREAMLOOM_TEST_REPLAY=1`, every shape runs a second time, as a replay.

#[macro_use]
mod twin;

mod alternatives;
mod array;
mod case;
mod cases;
mod number;
mod target;

fn main() -> std::process::ExitCode {
    streamloom_runtime_tests::run(cases::all().iter().flat_map(case::Case::trials).collect())
}
