//! The software Vulkan device and the validation layer, from conda-forge or else from the system.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::{Tools, conda_create, pins, require_linux};
use crate::environment::{Environment, link_library};
use crate::process::{Run, command};

impl Tools {
    /// Makes lavapipe the only Vulkan device of `environment`.
    pub fn add_lavapipe(&self, environment: &mut Environment) -> Result<()> {
        require_linux("lavapipe")?;
        let manifest = match self.conda {
            Some(conda) => {
                let library = "libvulkan.so.1";
                let folder = self.with_library(conda, "vulkan", pins::CONDA_VULKAN, library)?;
                environment.add_libraries(folder.join(LINKS));
                lavapipe_manifest(&folder).context("conda-forge's lavapipe has no manifest")?
            }
            None => from_system("lavapipe", pins::APT_VULKAN, lavapipe_manifest)?,
        };
        environment.set("VK_ICD_FILENAMES", manifest);
        Ok(())
    }

    /// Tells tests where Khronos' validation layer is. It stays off until one of them turns it on.
    pub fn add_validation_layer(&self, environment: &mut Environment) -> Result<()> {
        require_linux("the validation layer")?;
        let manifests = match self.conda {
            Some(conda) => {
                let packages = [pins::CONDA_VALIDATION];
                let library = "libVkLayer_khronos_validation.so";
                let folder = self.with_library(conda, "validation", &packages, library)?;
                environment.add_libraries(folder.join(LINKS));
                layer_manifests(&folder)
                    .context("conda-forge's validation layer has no manifest")?
            }
            None => from_system("the validation layer", pins::APT_VALIDATION, layer_manifests)?,
        };
        environment.set("STREAMLOOM_TEST_VALIDATION", manifests);
        Ok(())
    }

    /// Installs `packages`, and links `library` into the folder [`LINKS`] there.
    fn with_library(
        &self,
        conda: &str,
        name: &str,
        packages: &[&str],
        library: &str,
    ) -> Result<PathBuf> {
        self.store.ensure(name, &packages.join(" "), |at| {
            conda_create(conda, at, packages)?;
            link_library(&at.join("lib").join(library), &at.join(LINKS), &[library])
        })
    }
}

/// The folder of a conda environment that goes on the library path. The rest of its `lib` would
/// shadow the system's libraries in every child process.
const LINKS: &str = "loader";

fn lavapipe_manifest(prefix: &Path) -> Option<PathBuf> {
    let folder = prefix.join("share/vulkan/icd.d");
    let names = [format!("lvp_icd.{ARCH}.json"), "lvp_icd.json".into()];
    names.into_iter().map(|name| folder.join(name)).find(|path| path.exists())
}

fn layer_manifests(prefix: &Path) -> Option<PathBuf> {
    let folder = prefix.join("share/vulkan/explicit_layer.d");
    folder.join("VkLayer_khronos_validation.json").exists().then_some(folder)
}

/// What `find` gives for `/usr`, after `packages` have been installed if need be.
fn from_system(
    what: &str,
    packages: &[&str],
    find: fn(&Path) -> Option<PathBuf>,
) -> Result<PathBuf> {
    let find = || find(Path::new("/usr"));
    if let Some(found) = find() {
        return Ok(found);
    }
    let is_root = command("id").arg("-u").read().is_ok_and(|id| id.trim() == "0");
    let apt_get = || {
        let mut apt_get = command(if is_root { "env" } else { "sudo" });
        if !is_root {
            apt_get.args(["--non-interactive", "env"]);
        }
        apt_get.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]);
        apt_get
    };
    if !apt_get().arg("--version").succeeds() {
        bail!(
            "{what} is missing; install micromamba, or your system's packages (on Debian and \
             Ubuntu, `sudo apt-get install {}`)",
            packages.join(" ")
        );
    }
    apt_get().arg("update").run_aside()?;
    apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages).run_aside()?;
    find().with_context(|| format!("the system's packages do not include {what}"))
}
