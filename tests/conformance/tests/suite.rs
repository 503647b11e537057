//! The conformance suite, on every backend that is present.

fn main() -> std::process::ExitCode {
    let arguments = libtest_mimic::Arguments::from_args();
    libtest_mimic::run(&arguments, streamloom_backend_tests::trials()).exit_code()
}
