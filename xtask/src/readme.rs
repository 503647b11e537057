//! Runs the README's commands. Its Rust is among the doctests of `streamloom`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::outside::{cheap_cargo, forget_builds, installed};
use crate::process::{Run, command};
use crate::tools::Tools;
use crate::workspace::Workspace;
use crate::{args, snapshot};

/// Code inside a sentence is a command if it has arguments and begins with one of these.
const PROGRAMS: [&str; 7] = ["cargo", "curl", "git", "pip", "python", "python3", "streamloom"];

/// A command, by how it is run. Each holds its arguments.
#[derive(Debug, PartialEq)]
enum Step<'a> {
    Streamloom(Vec<&'a str>),
    /// Runs until the last command is over, on a free port in place of the one that it names.
    Serve(Vec<&'a str>),
    /// Goes to that server.
    Curl(&'a str),
    /// Slow, so only run by the full tests.
    Cargo(Vec<&'a str>),
    /// A module of onnxruntime-genai with its arguments, and then a chat with what that wrote. Both are
    /// only run by the full tests.
    Export(Vec<&'a str>),
    Chat(Vec<&'a str>),
    /// Only parsed: one such task is running this, and the others take minutes.
    Xtask,
}

fn step(line: &str) -> Result<Step<'_>> {
    let line = line.split_once(" #").map_or(line, |(command, _)| command);
    let words = Vec::from_iter(line.split_whitespace());
    let needs_shell = line.contains(['"', '\'', '$', '|', '&', ';', '<', '>', '*', '\\', '`']);
    Ok(match words[..] {
        _ if needs_shell => bail!("cannot run `{line}` without a shell"),
        ["streamloom", "serve", ..] => Step::Serve(words[1..].into()),
        ["streamloom", "generate", ..] => Step::Chat(words[1..].into()),
        ["python", "-m", module, ..] if module.starts_with("onnxruntime_genai.") => {
            Step::Export(words[2..].into())
        }
        ["streamloom", ..] => Step::Streamloom(words[1..].into()),
        ["curl", url] if url.starts_with("localhost:") => Step::Curl(url),
        ["cargo", "install" | "run", ..] => Step::Cargo(words[1..].into()),
        ["cargo", "xtask", ..] => {
            args::parse(words[2..].iter().map(Into::into)).context(line.to_owned())?;
            Step::Xtask
        }
        _ => bail!("nothing knows how to run `{line}`"),
    })
}

/// Fails if the page has a command or a block of code that no test runs.
fn steps(page: &str) -> Result<Vec<Step<'_>>> {
    let mut steps = Vec::new();
    let mut block = None;
    for line in page.lines().filter(|line| !line.trim().is_empty()) {
        match (block, line.trim().strip_prefix("```")) {
            (None, Some(language @ ("rust" | "sh"))) => block = Some(language),
            (None, Some(other)) => bail!("nothing runs a block that is marked `{other}`"),
            (Some(_), Some(_)) => block = None,
            (Some("sh"), None) => steps.push(step(line)?),
            (Some(_), None) => {}
            (None, None) => {
                for code in line.split('`').skip(1).step_by(2) {
                    if code.split_once(' ').is_some_and(|(first, _)| PROGRAMS.contains(&first)) {
                        steps.push(step(code)?);
                    }
                }
            }
        }
    }
    Ok(steps)
}

/// Killed when it is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// `streamloom` is the program that the tests built, until a command installs one. It runs in a folder
/// of its own, where the models that it names are the zoo's.
pub fn check(workspace: &Workspace, tools: &Tools, full: bool) -> Result<()> {
    let models = tools.models(workspace)?;
    let page = fs::read_to_string(workspace.root.join("README.md"))?;
    let folder = workspace.scratch("readme");
    let cache = workspace.scratch("readme/kernels");
    snapshot::clear(&folder)?;
    let mut program = workspace.target.join("debug/streamloom");
    let streamloom = |program: &Path, args: &[&str]| {
        let in_zoo = |arg: &&str| Some(models.join(arg)).filter(|path| path.is_file());
        let mut streamloom = command(program);
        streamloom.args(args.iter().map(|arg| in_zoo(arg).unwrap_or(arg.into())));
        streamloom.current_dir(&folder).env("STREAMLOOM_CACHE_DIR", &cache);
        streamloom
    };
    let mut serving = None;
    for step in steps(&page).context("README.md")? {
        match step {
            Step::Streamloom(args) => streamloom(&program, &args).run()?,
            Step::Serve(mut args) => {
                let at = args.iter().position(|arg| *arg == "--port").map(|at| at + 1);
                let port = at.and_then(|at| args.get_mut(at)).context("`serve` names no port")?;
                let named = format!("localhost:{}/", std::mem::replace(port, "0"));
                let mut server =
                    Server(streamloom(&program, &args).stdout(Stdio::piped()).spawn()?);
                let mut lines = BufReader::new(server.0.stdout.take().context("no pipe")?).lines();
                let address =
                    lines.find_map(|line| Some(line.ok()?.split_once("//")?.1.to_owned()));
                serving = Some((server, named, address.context("the server did not start")?));
            }
            Step::Curl(url) => {
                let (_, named, address) = serving.as_ref().context("`curl` has no server")?;
                let path = url.strip_prefix(named).context("`curl` names another port")?;
                let mut curl = command("curl");
                curl.args(["--fail", "--silent", "--show-error", "--noproxy", "*"]);
                ensure!(!curl.arg(format!("{address}/{path}")).read()?.is_empty(), "no answer");
            }
            Step::Cargo(args) if full => {
                forget_builds(workspace)?;
                cheap_cargo(workspace).args(&args).env("STREAMLOOM_CACHE_DIR", &cache).run()?;
                if args[0] == "install" {
                    program = installed(workspace);
                }
            }
            Step::Export(args) if full => {
                tools.genai_module()?.args(args).current_dir(&folder).read().map(drop)?;
            }
            Step::Chat(args) if full => {
                let messages = folder.join("messages.txt");
                fs::write(&messages, "What is the capital of France?\n")?;
                let answer = streamloom(&program, &args).stdin(fs::File::open(messages)?).read()?;
                ensure!(answer.contains("Paris"), "the model answered: {answer}");
            }
            Step::Cargo(_) | Step::Export(_) | Step::Chat(_) | Step::Xtask => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commands_are_found_in_blocks_and_in_sentences() {
        let page = "```sh\ncargo run --example a  # a comment\n```\n```rust\n`git it`\n```\n\
                    `streamloom` and `a b` are no commands, but `streamloom devices` is.";
        let expected =
            [Step::Cargo(vec!["run", "--example", "a"]), Step::Streamloom(vec!["devices"])];
        assert_eq!(steps(page).unwrap(), expected);
    }

    #[test]
    fn what_nothing_would_run_is_refused() {
        for page in [
            "```sh\nmake\n```",
            "```sh\nstreamloom devices | head\n```",
            "```rust,ignore\n```",
            "```\n```",
            "`cargo xtask tset`",
            "`pip install a`",
            "`curl example.org`",
        ] {
            assert!(steps(page).is_err(), "{page}");
        }
    }

    #[test]
    fn the_readme_has_only_what_can_be_run() {
        assert!(steps(include_str!("../../README.md")).unwrap().contains(&Step::Xtask));
    }
}
