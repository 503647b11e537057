//! The `packs` tests.

fn main() -> std::process::ExitCode {
    streamloom_runtime_tests::run(Vec::new())
}
