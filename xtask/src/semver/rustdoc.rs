//! Lets rustdoc write JSON, which is an unstable output, without building anything again.
//!
//! Build scripts watch the variable that allows unstable options, so it must reach rustdoc alone. Cargo
//! is therefore told to call this program in its place.

use std::env;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::process::Run;

/// The crates to document, separated by commas. Where it is set, this program stands for rustdoc.
pub const WANTED: &str = "STREAMLOOM_XTASK_RUSTDOC";

pub fn with_json(mut cargo: Command) -> Command {
    cargo.env("RUSTDOC", env::current_exe().expect("a running program has a path"));
    cargo
}

/// Runs rustdoc with this program's arguments, unless they name a crate that is not `wanted`.
pub fn stand_in(wanted: &str) -> Result<ExitCode> {
    let mut from_name = env::args().skip_while(|it| it != "--crate-name").skip(1);
    if from_name.next().is_some_and(|name| !wanted.split(',').any(|it| it == name)) {
        return Ok(ExitCode::SUCCESS);
    }
    Command::new("rustdoc").args(env::args_os().skip(1)).env("RUSTC_BOOTSTRAP", "1").exit_code()
}
