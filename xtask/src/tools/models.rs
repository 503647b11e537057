//! The reference models, with their inputs and ONNX Runtime's outputs.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::Result;

use super::{Tools, pins, python_command};
use crate::process::Run;
use crate::workspace::Workspace;

/// The models that only the slow tests need.
pub const EXTRA_MODELS: &[&str] =
    &["minilm_quantized", "resnet50_f16", "dinov2", "whisper_encoder", "piper"];

impl Tools {
    /// The folder of the models that every run of the tests needs.
    pub fn models(&self, workspace: &Workspace) -> Result<PathBuf> {
        let python = self.reference_python()?;
        let [zoo, networks] = ["zoo.py", "networks.py"].map(|file| workspace.scripts().join(file));
        let recipes = fs::read_to_string(&zoo)? + &fs::read_to_string(networks)?;
        self.store.ensure("models", &format!("{}\n{recipes}", python.display()), |at| {
            python_command(&python).arg("-B").arg(&zoo).arg(at).run_aside()
        })
    }

    /// The same folder, with these models of `zoo_extra.py` in it too.
    pub fn extra_models(&self, workspace: &Workspace, names: &[&str]) -> Result<PathBuf> {
        let folder = self.models(workspace)?;
        let script = workspace.scripts().join("zoo_extra.py");
        let request = format!("{:?}\n{}", pins::ONNX_SCRIPT, fs::read_to_string(&script)?);
        for name in names {
            self.store.add(&folder, name, &request, || {
                let packages = pins::ONNX_SCRIPT.iter().map(|(name, pin)| self.wheel(name, pin));
                let path = env::join_paths(packages.collect::<Result<Vec<_>>>()?)?;
                let mut python = python_command(&self.reference_python()?);
                python.env("PYTHONPATH", path).arg("-B").arg(&script).arg(&folder).arg(name);
                python.run_aside()
            })?;
        }
        Ok(folder)
    }
}
