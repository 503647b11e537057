//! The `streamloom` command. Results go to standard output, and progress and logs to standard error.

mod args;
mod bench;
mod check;
mod compile;
mod completions;
mod devices;
mod emit;
mod generate;
mod inputs;
mod plan;
mod progress;
mod run;
mod serve;
mod sizes;
mod test;
mod top;

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::FmtSpan;

/// Runs ONNX models on CUDA, Vulkan, wgpu or the CPU, through verified multi-stream plans.
#[derive(Parser)]
#[command(
    name = "streamloom",
    version,
    after_help = "\
Examples:
  streamloom devices
  streamloom run hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx
  streamloom serve model.onnx --port 8000

Environment:
  RUST_LOG=info         Show how long loading, planning, compiling and running take
  STREAMLOOM_CACHE_DIR  The folder for compiled kernels [default: one in the user's cache]

The exit status is 0, 1 for a failure, or 2 for wrong usage."
)]
enum Command {
    /// List each backend's devices, or why it has none
    Devices,
    /// Run a model once, and summarise its outputs
    Run(run::Args),
    /// Continue a text with a language model, or chat with it
    Generate(generate::Args),
    /// Show a model's plan, for a device at hand or a described one
    Plan(plan::Args),
    /// Find the first node whose result is not finite, or differs from the CPU backend's
    Check(check::Args),
    /// Build a model's CUDA kernels ahead, with no GPU, so that running it needs no compiler
    Compile(compile::Args),
    /// Time warm runs, from host arrays in to host arrays out
    Bench(bench::Args),
    /// Run folders in the layout of ONNX's test data
    Test(test::Args),
    /// Serve a model, or a folder of them, over HTTP, with the Open Inference Protocol
    Serve(serve::Args),
    /// Print the script that completes these commands in a shell
    Completions(completions::Args),
}

fn main() -> ExitCode {
    // SAFETY: nothing has started a thread yet.
    unsafe { devices::skip_display_search_if_headless() };
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_default_env().unwrap_or_else(|_| "streamloom=warn".into()),
        )
        .with_span_events(FmtSpan::CLOSE)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .init();
    let out = &mut io::stdout().lock();
    let result = match command {
        Command::Devices => devices::main(out),
        Command::Run(args) => run::main(&args, out),
        Command::Generate(args) => generate::main(&args, out),
        Command::Plan(args) => plan::main(&args, out),
        Command::Check(args) => check::main(&args, out),
        Command::Compile(args) => compile::main(&args, out),
        Command::Bench(args) => bench::main(&args, out),
        Command::Test(args) => test::main(&args, out),
        Command::Serve(args) => serve::main(&args, out),
        Command::Completions(args) => completions::main(&args, out),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn save(path: &Path, contents: &str) -> Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write `{}`", path.display()))
}
