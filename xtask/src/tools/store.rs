//! The folder that tools are installed in.
//!
//! Each tool has a folder named after what was asked for, so checkouts with different pins can
//! share a store. A stamp is written last: a folder without one is the remains of an interrupted
//! install, and is made again. Installing elsewhere and renaming would not do, because conda and
//! Python environments record their own path.

use std::fs::{self, File, TryLockError};
use std::path::{self, Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};

const STAMP: &str = ".installed";

pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn locate() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let cache = || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let root = variable("STREAMLOOM_TOOLS_DIR")
            .or_else(|| Some(cache()?.join("streamloom-tools")))
            .context("there is no home folder to install tools in; set STREAMLOOM_TOOLS_DIR")?;
        Ok(Self { root: path::absolute(root)? })
    }

    /// The folder that holds what `request` describes. Unless an earlier call finished the job,
    /// `install` is given that path, at which nothing exists, to create and fill.
    pub fn ensure(
        &self,
        name: &str,
        request: &str,
        install: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.root.join(format!("{name}-{:016x}", fnv1a(request)));
        self.once(name, &folder, STAMP, request, || {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            install(&folder)
        })?;
        Ok(folder)
    }

    /// Has `install` add what `request` describes to a folder from [`ensure`](Self::ensure), unless
    /// an earlier call finished the job. The rest of the folder stays as it is.
    pub fn add(
        &self,
        folder: &Path,
        name: &str,
        request: &str,
        install: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.once(name, folder, &format!("{STAMP}-{name}"), request, install)
    }

    fn once(
        &self,
        name: &str,
        folder: &Path,
        stamp: &str,
        request: &str,
        install: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let stamp = folder.join(stamp);
        let installed = || fs::read_to_string(&stamp).is_ok_and(|text| text == request);
        let attempt = || {
            if installed() {
                return Ok(());
            }
            let _lock = self.lock(name)?;
            if installed() {
                return Ok(());
            }
            eprintln!("Installing {name} in {}", folder.display());
            if stamp.exists() {
                fs::remove_file(&stamp)?;
            }
            install()?;
            anyhow::Ok(fs::write(&stamp, request)?)
        };
        attempt().with_context(|| format!("cannot install {name} in {}", folder.display()))
    }

    fn lock(&self, name: &str) -> io::Result<File> {
        fs::create_dir_all(&self.root)?;
        let file = File::create(self.root.join(format!(".{name}.lock")))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                eprintln!("Waiting for another process that is installing {name}");
                file.lock()?;
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        Ok(file)
    }
}

/// Unlike the standard library's hash, this one is the same in every release of Rust.
fn fnv1a(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, b| (hash ^ u64::from(b)).wrapping_mul(0x100_0000_01b3))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use anyhow::bail;

    use super::*;

    fn create(folder: &Path) -> Result<()> {
        Ok(fs::create_dir(folder)?)
    }

    #[test]
    fn each_request_is_installed_once_however_many_ask() {
        let root = tempfile::tempdir().unwrap();
        let store = Store { root: root.path().into() };
        let installs = AtomicU32::new(0);
        let install = |folder: &Path| {
            installs.fetch_add(1, Ordering::Relaxed);
            create(folder)
        };
        std::thread::scope(|scope| {
            for request in ["1.0", "2.0"].repeat(4) {
                scope.spawn(|| store.ensure("tool", request, install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 2);
    }

    #[test]
    fn an_addition_is_made_once_and_leaves_the_rest_alone() {
        let root = tempfile::tempdir().unwrap();
        let store = Store { root: root.path().into() };
        let folder = store.ensure("tool", "1.0", create).unwrap();
        let mut installed = Vec::new();
        for request in ["a", "a", "b"] {
            let install = || {
                installed.push(request);
                Ok(())
            };
            store.add(&folder, "part", request, install).unwrap();
        }
        assert_eq!(installed, ["a", "b"]);
        assert_eq!(
            store.ensure("tool", "1.0", |_| bail!("it was installed again")).unwrap(),
            folder
        );
    }

    #[test]
    fn an_interrupted_install_starts_again_from_nothing() {
        let root = tempfile::tempdir().unwrap();
        let store = Store { root: root.path().into() };
        let interrupted = store.ensure("tool", "1.0", |folder| {
            create(folder)?;
            fs::write(folder.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(interrupted.is_err());
        assert!(!store.ensure("tool", "1.0", create).unwrap().join("half").exists());
    }
}
