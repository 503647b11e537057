//! A child process that sees only the libraries that a test installs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use libtest_mimic::Failed;
use tempfile::TempDir;

/// The variable that tells a child which scenario to play.
pub const SCENARIO: &str = "STREAMLOOM_TEST_SCENARIO";

/// What machines are built from.
pub struct Parts {
    emulator: PathBuf,
    nvrtc_12: PathBuf,
    nvrtc_13: PathBuf,
}

impl Parts {
    pub fn from_environment() -> Result<Self, String> {
        let path = |name| env::var_os(name).map(PathBuf::from).ok_or(format!("{name} is not set"));
        Ok(Self {
            emulator: path("STREAMLOOM_TEST_EMULATOR")?,
            nvrtc_12: path("STREAMLOOM_TEST_NVRTC12")?,
            nvrtc_13: path("STREAMLOOM_TEST_NVRTC13")?,
        })
    }
}

pub struct Machine {
    parts: Parts,
    root: TempDir,
    command: Command,
}

impl Machine {
    /// A machine with nothing installed. Its `lib` is the library path, and its `bin` the path.
    pub fn new(parts: Parts) -> io::Result<Self> {
        let root = tempfile::tempdir()?;
        let mut command = Command::new(env::current_exe()?);
        command.env_clear().current_dir(root.path());
        command
            .env("LD_LIBRARY_PATH", root.path().join("lib"))
            .env("PATH", root.path().join("bin"));
        Ok(Self { parts, root, command })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative)
    }

    /// The package folder that holds the wheel of NVRTC `major`.
    pub fn site(&self, major: u32) -> PathBuf {
        if major == 12 { &self.parts.nvrtc_12 } else { &self.parts.nvrtc_13 }.clone()
    }

    /// The folder in that wheel that holds the libraries.
    pub fn nvrtc_folder(&self, major: u32) -> PathBuf {
        self.site(major).join(if major == 12 { "nvidia/cuda_nvrtc/lib" } else { "nvidia/cu13/lib" })
    }

    pub fn set(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets a variable to a path of this machine.
    pub fn point(self, name: &str, relative: &str) -> Self {
        let path = self.path(relative);
        self.set(name, path)
    }

    /// Makes `relative` a symbolic link to `target`.
    pub fn link(self, relative: &str, target: &Path) -> io::Result<Self> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;

        let link = self.path(relative);
        link.parent().map_or(Ok(()), fs::create_dir_all)?;
        symlink(target, link).map(|()| self)
    }

    pub fn link_emulator(self, relative: &str) -> io::Result<Self> {
        let emulator = self.parts.emulator.clone();
        self.link(relative, &emulator)
    }

    pub fn with_driver(self) -> io::Result<Self> {
        self.link_emulator("lib/libcuda.so.1")
    }

    pub fn with_cublas(self) -> io::Result<Self> {
        self.link_emulator("lib/libcublas.so.12")
    }

    pub fn with_nvrtc(self, major: u32) -> Self {
        let site = self.site(major);
        self.set("PYTHONPATH", site)
    }

    /// What the scenario prints, if it succeeds.
    pub fn play(mut self, scenario: &str) -> Result<String, Failed> {
        let output = self.command.env(SCENARIO, scenario).output()?;
        let [out, err] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        if !output.status.success() {
            return Err(format!("`{scenario}` ended with {}\n{out}{err}", output.status).into());
        }
        Ok(out.into())
    }
}
