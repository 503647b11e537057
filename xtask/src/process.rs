//! Running other programs.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::process::{Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};

/// A command without the variables in which `cargo run` describes this package. Some build scripts
/// watch them, and would run again whenever cargo is started now from here and now from a shell.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Ways to run a command that turn failure into an error which names it.
pub trait Run {
    /// Shows the command, and runs it on this process's standard streams.
    fn run(&mut self) -> Result<()>;

    /// As `run`, with all output on standard error, so that standard output holds only results.
    fn run_aside(&mut self) -> Result<()>;

    /// Returns the command's standard output.
    fn read(&mut self) -> Result<String>;

    /// As `read`, but kills a command that outlasts `limit`.
    fn read_within(&mut self, limit: Duration) -> Result<String>;

    /// Whether the command exists and succeeds. Its output is dropped.
    fn succeeds(&mut self) -> bool;

    /// Runs the command, and returns its exit status as a shell would report it.
    fn exit_code(&mut self) -> Result<ExitCode>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", describe(self));
        let status = self.status().with_context(|| cannot_start(self))?;
        require_success(self, status)
    }

    fn run_aside(&mut self) -> Result<()> {
        self.stdout(io::stderr()).run()
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output().with_context(|| cannot_start(self))?;
        require_success(self, output.status)?;
        Ok(String::from_utf8(output.stdout)?)
    }

    fn read_within(&mut self, limit: Duration) -> Result<String> {
        let mut child = self.stdout(Stdio::piped()).spawn().with_context(|| cannot_start(self))?;
        let mut stdout = child.stdout.take().expect("standard output is piped");
        let reader = thread::spawn(move || {
            let mut text = String::new();
            stdout.read_to_string(&mut text).map(|_| text)
        });
        let start = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            if start.elapsed() > limit {
                child.kill()?;
                child.wait()?;
                bail!("`{}` did not finish in {limit:?}", describe(self));
            }
            thread::sleep(Duration::from_millis(50));
        };
        require_success(self, status)?;
        Ok(reader.join().expect("reading a pipe does not panic")?)
    }

    fn succeeds(&mut self) -> bool {
        self.output().is_ok_and(|output| output.status.success())
    }

    fn exit_code(&mut self) -> Result<ExitCode> {
        let status = self.status().with_context(|| cannot_start(self))?;
        #[cfg(unix)]
        if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
            eprintln!("`{}` ended with {status}", describe(self));
            return Ok(ExitCode::from(128 + signal as u8));
        }
        let code = status.code().and_then(|code| u8::try_from(code).ok());
        Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start `{}`", command.get_program().display())
}

fn require_success(command: &Command, status: ExitStatus) -> Result<()> {
    ensure!(status.success(), "`{}` failed ({status})", describe(command));
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut shell = command("sh");
        shell.args(["-c", script]);
        shell
    }

    #[test]
    fn exit_statuses_pass_through() {
        for (script, code) in [("true", 0), ("exit 7", 7), ("kill -TERM $$", 143)] {
            assert_eq!(shell(script).exit_code().unwrap(), ExitCode::from(code));
        }
    }

    #[test]
    fn a_command_that_hangs_is_killed() {
        let error = shell("exec sleep 1000").read_within(Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains("did not finish"), "{error}");
    }

    #[test]
    fn output_larger_than_a_pipe_is_read_whole() {
        let text = shell("yes | head -n 200000").read_within(Duration::MAX).unwrap();
        assert_eq!(text.len(), 400_000);
    }
}
