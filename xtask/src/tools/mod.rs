//! The programs, libraries and models that tasks need, each installed when it is first asked for.

mod pins;
mod store;

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::environment::{Environment, link_library};
use crate::process::{Run, command};
use crate::workspace::Workspace;
use store::Store;

pub struct Tools {
    store: Store,
    /// The program that installs from conda-forge, if there is one.
    conda: Option<&'static str>,
}

impl Tools {
    pub fn new() -> Result<Self> {
        let mut programs = ["micromamba", "mamba", "conda"].into_iter();
        let conda = programs.find(|program| command(program).arg("--version").succeeds());
        Ok(Self { store: Store::locate()?, conda })
    }

    /// Makes lavapipe the only Vulkan device of `environment`.
    pub fn add_lavapipe(&self, environment: &mut Environment) -> Result<()> {
        require_linux("lavapipe")?;
        let manifest = match self.conda {
            Some(conda) => {
                let folder = self.store.ensure("vulkan", &pins::CONDA_VULKAN.join(" "), |at| {
                    conda_create(conda, at, pins::CONDA_VULKAN)?;
                    // The rest of `lib` would shadow the system's libraries in every child
                    // process. lavapipe finds what it needs there through its own run path.
                    let loader = at.join("lib/libvulkan.so.1");
                    link_library(&loader, &at.join("loader"), &["libvulkan.so.1"])
                })?;
                environment.add_libraries(folder.join("loader"));
                lavapipe_manifest(&folder).context("conda-forge's lavapipe has no manifest")?
            }
            None => system_lavapipe()?,
        };
        environment.set("VK_ICD_FILENAMES", manifest);
        Ok(())
    }

    /// The interpreter that has PyTorch, ONNX, ONNX Runtime and the linters.
    pub fn reference_python(&self) -> Result<PathBuf> {
        match self.conda {
            Some(_) => self.python("python", pins::CONDA_TORCH, pins::REFERENCE),
            None => self.python("python", &[], &[pins::PIP_TORCH, pins::REFERENCE].concat()),
        }
    }

    /// The ONNX standard's own test cases.
    pub fn onnx_test_data(&self) -> Result<PathBuf> {
        let script = "import sysconfig; print(sysconfig.get_path('platlib'))";
        let packages = python_command(&self.reference_python()?).args(["-c", script]).read()?;
        Ok(Path::new(packages.trim_end()).join("onnx/backend/test/data"))
    }

    /// The folder of reference models, with their inputs and expected outputs.
    pub fn models(&self, workspace: &Workspace) -> Result<PathBuf> {
        let python = self.reference_python()?;
        let zoo = workspace.scripts().join("zoo.py");
        let request = format!("{}\n{}", python.display(), fs::read_to_string(&zoo)?);
        self.store
            .ensure("models", &request, |at| python_command(&python).arg(&zoo).arg(at).run_aside())
    }

    /// A folder from which Python can import ONNX Runtime's WebGPU provider.
    pub fn webgpu_plugin(&self) -> Result<PathBuf> {
        self.wheel("webgpu", pins::WEBGPU_PLUGIN)
    }

    /// A folder laid out like `site-packages` that holds NVRTC 12.
    pub fn nvrtc12(&self) -> Result<PathBuf> {
        require_linux("NVRTC")?;
        self.wheel("nvrtc12", pins::NVRTC12)
    }

    /// A folder laid out like `site-packages` that holds NVRTC 13.
    pub fn nvrtc13(&self) -> Result<PathBuf> {
        require_linux("NVRTC")?;
        self.wheel("nvrtc13", pins::NVRTC13)
    }

    /// Puts NVRTC on the library path of `environment`.
    pub fn add_nvrtc(&self, environment: &mut Environment) -> Result<()> {
        environment.add_libraries(self.nvrtc12()?.join("nvidia/cuda_nvrtc/lib"));
        Ok(())
    }

    pub fn ptxas(&self) -> Result<PathBuf> {
        require_linux("ptxas")?;
        Ok(self.wheel("nvcc", pins::NVCC)?.join("nvidia/cu13/bin/ptxas"))
    }

    /// Unpacks one wheel, without its dependencies, into a folder of its own.
    fn wheel(&self, name: &str, requirement: &str) -> Result<PathBuf> {
        self.store.ensure(name, requirement, |at| {
            let python = self.python("pip", &[], &[])?;
            pip_install(&python).args(["--no-deps", requirement, "--target"]).arg(at).run_aside()
        })
    }

    /// The interpreter of an environment that has pip and the given packages.
    fn python(&self, name: &str, from_conda: &[&str], from_pip: &[&str]) -> Result<PathBuf> {
        let from_conda = [pins::CONDA_PYTHON, from_conda].concat();
        let base = match self.conda {
            Some(_) => from_conda.join(" "),
            // A venv stops working when the interpreter that it links to is replaced.
            None => command("python3")
                .args(["-c", "import sys; print(sys.base_prefix, sys.version_info[:2])"])
                .read()
                .context("install micromamba, or Python 3.11 or later")?,
        };
        let folder = self.store.ensure(name, &format!("{base}\n{}", from_pip.join(" ")), |at| {
            match self.conda {
                Some(conda) => conda_create(conda, at, &from_conda)?,
                None => (command("python3").args(["-m", "venv"]).arg(at).run_aside())
                    .context("install micromamba, or Python's venv module (python3-venv)")?,
            }
            if !from_pip.is_empty() {
                pip_install(&at.join("bin/python")).args(from_pip).run_aside()?;
            }
            Ok(())
        })?;
        Ok(folder.join("bin/python"))
    }
}

/// Runs an installed interpreter, out of reach of the user's own packages.
pub fn python_command(python: &Path) -> Command {
    let mut command = command(python);
    command.env("PYTHONNOUSERSITE", "1").env_remove("PYTHONPATH").env_remove("PYTHONHOME");
    command
}

fn pip_install(python: &Path) -> Command {
    let mut pip = python_command(python);
    pip.args(["-m", "pip", "install", "--quiet", "--no-compile", "--no-warn-script-location"]);
    pip.env("PIP_ROOT_USER_ACTION", "ignore").env("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    pip
}

fn conda_create(conda: &str, folder: &Path, packages: &[&str]) -> Result<()> {
    command(conda)
        .args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"])
        .arg("--prefix")
        .arg(folder)
        .args(packages)
        .run_aside()
}

fn require_linux(tool: &str) -> Result<()> {
    ensure!(OS == "linux", "{tool} is only installed on Linux; `cargo test` runs what it can here");
    Ok(())
}

fn lavapipe_manifest(prefix: &Path) -> Option<PathBuf> {
    let folder = prefix.join("share/vulkan/icd.d");
    let names = [format!("lvp_icd.{ARCH}.json"), "lvp_icd.json".into()];
    names.into_iter().map(|name| folder.join(name)).find(|path| path.exists())
}

fn system_lavapipe() -> Result<PathBuf> {
    let find = || lavapipe_manifest(Path::new("/usr"));
    if let Some(manifest) = find() {
        return Ok(manifest);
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
            "the software Vulkan device is missing; install micromamba, or your system's \
             packages of lavapipe and the Vulkan loader (on Debian and Ubuntu, \
             `sudo apt-get install {}`)",
            pins::APT_VULKAN.join(" ")
        );
    }
    apt_get().arg("update").run_aside()?;
    let install = ["install", "--yes", "--no-install-recommends"];
    apt_get().args(install).args(pins::APT_VULKAN).run_aside()?;
    find().context("the system's Vulkan drivers do not include lavapipe")
}
