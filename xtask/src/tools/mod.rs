//! The programs, libraries and models that tasks need, each installed when it is first asked for.

mod models;
mod pins;
mod store;
mod vulkan;

use std::env::consts::OS;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::environment::Environment;
use crate::process::{Run, command};
pub use models::extra_model_names;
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

    /// The interpreter that has PyTorch, ONNX, ONNX Runtime and the linters.
    pub fn reference_python(&self) -> Result<PathBuf> {
        match self.conda {
            Some(_) => self.python("python", pins::CONDA_TORCH, pins::REFERENCE),
            None => self.python("python", &[], &[pins::PIP_TORCH, pins::REFERENCE].concat()),
        }
    }

    /// An interpreter that has NVIDIA's client for the Open Inference Protocol.
    pub fn triton_python(&self) -> Result<PathBuf> {
        self.python("triton", &[], pins::TRITON_CLIENT)
    }

    /// An interpreter that has the Triton compiler, which writes PTX and cubins without a GPU.
    pub fn triton_compiler(&self) -> Result<PathBuf> {
        require_linux("the Triton compiler")?;
        self.python("triton-compiler", &[], pins::TRITON_COMPILER)
    }

    /// The ONNX standard's own test cases.
    pub fn onnx_test_data(&self) -> Result<PathBuf> {
        let script = "import sysconfig; print(sysconfig.get_path('platlib'))";
        let packages = python_command(&self.reference_python()?).args(["-c", script]).read()?;
        Ok(Path::new(packages.trim_end()).join("onnx/backend/test/data"))
    }

    /// A folder from which Python can import ONNX Runtime's WebGPU provider.
    pub fn webgpu_plugin(&self) -> Result<PathBuf> {
        self.wheel("webgpu", pins::WEBGPU_PLUGIN)
    }

    /// A folder from which Python can import ncnn and its converter.
    pub fn ncnn(&self) -> Result<PathBuf> {
        self.packages("ncnn", pins::NCNN)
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

    pub fn nvdisasm(&self) -> Result<PathBuf> {
        require_linux("nvdisasm")?;
        Ok(self.wheel("nvdisasm", pins::NVDISASM)?.join("nvidia/cu13/bin/nvdisasm"))
    }

    /// Unpacks packages for the reference Python, without their dependencies, into a folder of their
    /// own. A wheel may be built for one version of Python, so that interpreter installs them.
    fn packages(&self, name: &str, requirements: &[&str]) -> Result<PathBuf> {
        let python = self.reference_python()?;
        let request = format!("{}\n{}", python.display(), requirements.join(" "));
        self.store.ensure(name, &request, |at| {
            let mut pip = pip_install(&python);
            pip.arg("--no-deps").args(requirements).arg("--target").arg(at).run_aside()
        })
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
