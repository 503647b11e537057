//! Variables and library folders to add to a command's environment.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

#[derive(Default)]
pub struct Environment {
    variables: Vec<(&'static str, OsString)>,
    libraries: Vec<PathBuf>,
}

impl Environment {
    pub fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.variables.push((name, value.into()));
    }

    /// Puts a folder on the library path, ahead of those that the caller's environment names.
    pub fn add_libraries(&mut self, folder: PathBuf) {
        self.libraries.push(folder);
    }

    pub fn apply<'c>(&self, command: &'c mut Command) -> Result<&'c mut Command> {
        let inherited = env::var_os(LIBRARY_PATH).unwrap_or_default();
        // The loader reads an empty entry as the current folder.
        let inherited = env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
        let path = env::join_paths(self.libraries.iter().cloned().chain(inherited))?;
        Ok(command.envs(self.variables.iter().cloned()).env(LIBRARY_PATH, path))
    }

    /// Lines that give a POSIX shell this environment.
    pub fn exports(&self) -> Result<String> {
        let quote = |value: &OsString| {
            let text = value.to_str().with_context(|| format!("{value:?} is not UTF-8"))?;
            anyhow::Ok(format!("'{}'", text.replace('\'', r"'\''")))
        };
        let mut lines = String::new();
        for (name, value) in &self.variables {
            lines += &format!("export {name}={}\n", quote(value)?);
        }
        let ours = quote(&env::join_paths(&self.libraries)?)?;
        lines +=
            &format!("export {LIBRARY_PATH}={ours}\"${{{LIBRARY_PATH}:+:${LIBRARY_PATH}}}\"\n");
        Ok(lines)
    }
}

/// Makes `library` loadable from `folder` under each of `names`.
pub fn link_library(library: &Path, folder: &Path, names: &[&str]) -> Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    fs::create_dir_all(folder)?;
    for name in names {
        // Renamed into place, since another task may be loading the library at this moment.
        let staged = folder.join(format!(".{name}.{}", std::process::id()));
        symlink(library, &staged)
            .and_then(|()| fs::rename(&staged, folder.join(name)))
            .with_context(|| format!("cannot link {name} in {}", folder.display()))?;
    }
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::process::{Run, command};

    #[test]
    fn a_shell_reads_the_exports_back() {
        let mut environment = Environment::default();
        environment.set("AWKWARD", "it's $HOME `and` \"more\"");
        environment.add_libraries("/one two".into());
        environment.add_libraries("/three".into());
        let script = environment.exports().unwrap() + r#"echo "$AWKWARD|$LD_LIBRARY_PATH""#;
        for (before, after) in [("", "/one two:/three"), ("/old", "/one two:/three:/old")] {
            let text = command("sh").args(["-c", &script]).env(LIBRARY_PATH, before).read();
            assert_eq!(text.unwrap(), format!("it's $HOME `and` \"more\"|{after}\n"));
        }
    }
}
