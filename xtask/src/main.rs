//! Tasks for contributors, run as `cargo xtask`.
//!
//! This crate drives the workspace through cargo and the `streamloom` binary, and links to none of
//! it, so it builds in seconds whatever state the rest is in.

mod args;
mod bench;
mod environment;
mod fuzz;
mod gpu_kit;
mod lint;
mod outside;
mod process;
mod readme;
mod semver;
mod snapshot;
mod test;
mod tidy;
mod tools;
mod workspace;

use std::process::ExitCode;

use anyhow::Result;

use args::Task;
use workspace::Workspace;

fn main() -> ExitCode {
    if let Ok(wanted) = std::env::var(semver::rustdoc::WANTED) {
        return report(semver::rustdoc::stand_in(&wanted));
    }
    let task = match args::parse(std::env::args_os().skip(1)) {
        Ok(task) => task,
        Err(error) => {
            eprintln!("error: {error}\n\n{}", args::USAGE);
            return ExitCode::from(2);
        }
    };
    report(run(task))
}

fn report(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    match task {
        Task::Help => println!("{}", args::USAGE),
        Task::Test { full, cargo_args } => test::test(&Workspace::load()?, full, &cargo_args)?,
        Task::Env => test::print_environment(&Workspace::load()?)?,
        Task::Models(names) => test::write_models(&Workspace::load()?, &names)?,
        Task::Emulate { program, args } => {
            return test::emulate(&Workspace::load()?, &program, &args);
        }
        Task::GpuKit { options, rehearse: false } => {
            gpu_kit::build(&Workspace::load()?, &options)?;
        }
        Task::GpuKit { options, rehearse: true } => {
            test::rehearse_gpu_kit(&Workspace::load()?, &options)?;
        }
        Task::Fuzz(options) => fuzz::fuzz(&Workspace::load()?, &options)?,
        Task::Lint => lint::lint(&Workspace::load()?)?,
        Task::Tidy => tidy::tidy(&Workspace::load()?)?,
        Task::Outside => test::from_outside(&Workspace::load()?)?,
        Task::Semver { commit, record } => semver::semver(&Workspace::load()?, &commit, record)?,
        Task::Bench(options) => bench::bench(&Workspace::load()?, &options)?,
    }
    Ok(ExitCode::SUCCESS)
}
