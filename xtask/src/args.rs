//! The command line.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use lexopt::prelude::*;

use crate::{bench, fuzz, gpu_kit};

pub const USAGE: &str = "\
Usage: cargo xtask TASK

  test [--full] [-- CARGO_TEST_ARGS...]
      Install what the tests need, and run them; --full adds the slow ones
  env
      Install what the tests need, and print their environment as shell exports
  models [NAME...]
      Write the models that only the slow tests need, or those named, and print their folder
  emulate -- COMMAND...
      Run a command with NVRTC and the emulated CUDA driver on its library path
  lint
      Run rustfmt, clippy, rustdoc, ruff and mypy
  tidy
      Check the layer rules and the layout of the repository
  bench [--models A,B] [--only SECTION,...] [--seconds S] [--save NAME] [--baseline NAME] [--profile NAME]
      Measure Streamloom and its peers in turn, and print ratios beside those of a saved run. The
      sections are peers, replay, cpu, operators, memory, quantized, decoding, gpu, plans,
      machine-code, streams, scaling, executors and serve
  fuzz [onnx|pack|kernels|npy] [--seconds S]
      Fuzz one reader of files, or each in turn, for ten minutes unless told otherwise
  outside
      Use the crate and the command from git and from packages, and run all of the README's commands
  semver COMMIT [--record]
      Check that the interface of `streamloom` keeps every promise that it made at COMMIT;
      --record keeps those promises in the repository, as is done for each release
  gpu-kit [--out FOLDER] [--profile NAME] [--rehearse]
      Build a folder that checks and times the GPU backends on a machine with no Rust;
      --rehearse then runs each of its parts here, on the emulator and lavapipe

Tools are installed in STREAMLOOM_TOOLS_DIR, or else in the user's cache folder.";

#[derive(Debug, PartialEq)]
pub enum Task {
    Help,
    Test { full: bool, cargo_args: Vec<OsString> },
    Env,
    Models(Vec<String>),
    Emulate { program: OsString, args: Vec<OsString> },
    Lint,
    Tidy,
    Outside,
    Semver { commit: String, record: bool },
    Bench(bench::Options),
    Fuzz(fuzz::Options),
    GpuKit { options: gpu_kit::Options, rehearse: bool },
}

pub fn parse(args: impl Iterator<Item = OsString>) -> Result<Task> {
    let mut args = args;
    let mut parser = lexopt::Parser::from_args(args.by_ref().take_while(|arg| arg != "--"));
    let mut passed_on: Vec<_> = args.collect();

    let mut task = match parser.next()?.context("no task was given")? {
        Short('h') | Long("help") => Task::Help,
        Value(name) => match name.string()?.as_str() {
            "help" => Task::Help,
            "test" => Task::Test { full: false, cargo_args: std::mem::take(&mut passed_on) },
            "env" => Task::Env,
            "models" => Task::Models(Vec::new()),
            "emulate" => {
                let mut command = passed_on.drain(..);
                let program = command.next().context("`emulate` needs a command after `--`")?;
                Task::Emulate { program, args: command.collect() }
            }
            "lint" => Task::Lint,
            "tidy" => Task::Tidy,
            "outside" => Task::Outside,
            "semver" => match parser.next()? {
                Some(Value(commit)) => Task::Semver { commit: commit.string()?, record: false },
                _ => bail!("`semver` needs a commit to compare with"),
            },
            "bench" => Task::Bench(bench::Options::default()),
            "fuzz" => Task::Fuzz(fuzz::Options::default()),
            "gpu-kit" => Task::GpuKit { options: gpu_kit::Options::default(), rehearse: false },
            other => bail!("there is no task named `{other}`"),
        },
        other => bail!(other.unexpected()),
    };
    ensure!(passed_on.is_empty(), "only `test` and `emulate` take arguments after `--`");

    while let Some(arg) = parser.next()? {
        match (&mut task, arg) {
            (_, Short('h') | Long("help")) => return Ok(Task::Help),
            (Task::Test { full, .. }, Long("full")) => *full = true,
            (Task::Models(names), Value(name)) => names.push(name.string()?),
            (Task::Semver { record, .. }, Long("record")) => *record = true,
            (Task::Bench(options), Long("models")) => {
                options.set_models(&parser.value()?.string()?)?;
            }
            (Task::Bench(options), Long("only")) => {
                options.set_sections(&parser.value()?.string()?)?;
            }
            (Task::Bench(options), Long("save")) => options.set_save(&parser.value()?.string()?)?,
            (Task::Bench(options), Long("baseline")) => {
                options.set_baseline(&parser.value()?.string()?)?;
            }
            (Task::Bench(options), Long("profile")) => {
                options.profile = parser.value()?.string()?
            }
            (Task::Bench(options), Long("seconds")) => {
                options.set_seconds(parser.value()?.parse()?)?;
            }
            (Task::Fuzz(options), Value(name)) => options.set_target(&name.string()?)?,
            (Task::Fuzz(options), Long("seconds")) => options.seconds = parser.value()?.parse()?,
            (Task::GpuKit { rehearse, .. }, Long("rehearse")) => *rehearse = true,
            (Task::GpuKit { options, .. }, Long("out")) => {
                options.folder = Some(parser.value()?.into())
            }
            (Task::GpuKit { options, .. }, Long("profile")) => {
                options.profile = parser.value()?.string()?
            }
            (_, other) => bail!(other.unexpected()),
        }
    }
    Ok(task)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(OsString::from).collect()
    }

    #[test]
    fn what_follows_the_first_separator_is_passed_on_untouched() {
        assert_eq!(
            parse(words("test --full -- --lib -- --help").into_iter()).unwrap(),
            Task::Test { full: true, cargo_args: words("--lib -- --help") }
        );
        assert_eq!(
            parse(words("emulate -- cargo run -- -h").into_iter()).unwrap(),
            Task::Emulate { program: "cargo".into(), args: words("run -- -h") }
        );
    }

    #[test]
    fn wrong_usage_is_named() {
        for (line, message) in [
            ("", "no task"),
            ("tset", "`tset`"),
            ("lint --full", "--full"),
            ("tidy -- x", "after `--`"),
            ("emulate", "needs a command"),
            ("semver", "needs a commit"),
            ("bench --models minilm,vgg", "`vgg`"),
            ("fuzz everything", "`everything`"),
            ("gpu-kit --out", "--out"),
            ("bench --only speed", "`speed`"),
            ("bench --save a/b", "`a/b`"),
            ("bench --seconds 0", "--seconds"),
            ("bench --seconds nan", "--seconds"),
        ] {
            let error = parse(words(line).into_iter()).unwrap_err().to_string();
            assert!(error.contains(message), "`{line}` gave: {error}");
        }
    }
}
