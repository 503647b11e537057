use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(streamloom completions bash)
  streamloom completions zsh > ~/.zfunc/_streamloom
  streamloom completions fish > ~/.config/fish/completions/streamloom.fish")]
pub struct Args {
    shell: Shell,
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    // The generator panics if a write fails, as one to a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut crate::Command::command(), "streamloom", &mut script);
    Ok(out.write_all(&script)?)
}
