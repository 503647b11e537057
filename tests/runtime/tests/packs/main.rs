//! Users' own kernels, and the kernel cache.

mod access;
mod binaries;
mod cache;
mod check;
mod example;
mod files;
mod hooks;
mod onnx;
mod providers;
mod support;

fn main() -> std::process::ExitCode {
    if let Some(code) = cache::as_second_process() {
        return code;
    }
    let modules = [
        access::trials,
        binaries::trials,
        cache::trials,
        check::trials,
        example::trials,
        files::trials,
        hooks::trials,
        onnx::trials,
        providers::trials,
    ];
    streamloom_runtime_tests::run(modules.into_iter().flat_map(|trials| trials()).collect())
}
