//! The reference models, with their inputs and ONNX Runtime's outputs.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::{Tools, pins, python_command};
use crate::process::Run;
use crate::workspace::Workspace;

/// Named sets of packages, which go ahead of the reference Python's own.
type Packages = &'static [(&'static str, &'static [&'static str])];

const GENAI: Packages = &[("genai", pins::GENAI), ("onnx-ir", pins::ONNX_IR)];

/// A script that writes models which only the slow tests and the benchmarks need. Each tool has a
/// script of its own, so that an edit to one does not have the others' models written again.
struct Script {
    file: &'static str,
    /// The other scripts that it imports, besides `zoo.py`.
    imports: &'static [&'static str],
    packages: Packages,
    models: &'static [&'static str],
}

const SCRIPTS: [Script; 6] = [
    Script {
        file: "zoo_extra.py",
        imports: &[],
        packages: &[("onnxscript", pins::ONNX_SCRIPT), ("onnx-ir", pins::ONNX_IR)],
        models: &[
            "minilm_quantized",
            "resnet50_f16",
            "dinov2",
            "whisper_encoder",
            "piper",
            "large_product_f16",
        ],
    },
    Script {
        file: "zoo_converted.py",
        imports: &[],
        packages: &[("onnx-ir", pins::ONNX_IR)],
        models: &[
            "resnet18_qdq",
            "minilm_q4",
            "minilm_fused",
            "kokoro_quantized",
            "kokoro_stretches",
        ],
    },
    Script {
        file: "zoo_genai.py",
        imports: &["decoder_cases.py"],
        packages: GENAI,
        models: &[
            "smollm2_int4",
            "smollm2_f16",
            "smollm2_q4f16",
            "two_layers_int4",
            "two_layers_f16",
            "two_layers_q4f16",
        ],
    },
    Script {
        file: "zoo_optimum.py",
        imports: &["decoder_cases.py"],
        packages: &[("optimum", pins::OPTIMUM), ("requests", pins::REQUESTS)],
        models: &["smollm2", "whisper_decoder", "detr"],
    },
    Script {
        file: "zoo_images.py",
        imports: &["zoo_extra.py"],
        packages: &[
            ("diffusers", pins::DIFFUSERS),
            ("optimum", pins::OPTIMUM),
            ("requests", pins::REQUESTS),
        ],
        models: &["resnet50", "ssdlite", "unet"],
    },
    Script {
        file: "zoo_timed.py",
        imports: &[],
        packages: &[],
        models: &["mobilenet_v2", "regnet", "minilm_16x128"],
    },
];

/// The models that are written only when they are asked for.
pub fn extra_model_names() -> Vec<&'static str> {
    SCRIPTS.iter().flat_map(|script| script.models).copied().collect()
}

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

    /// What `python -m` does, with onnxruntime-genai installed. The module comes next among its arguments.
    pub fn genai_module(&self) -> Result<Command> {
        // PyTorch comes first, so that its C++ runtime is the one that the module's library finds.
        const RUN: &str =
            "import runpy, sys, torch; runpy.run_module(sys.argv.pop(1), run_name='__main__')";
        let mut python = self.python_with(GENAI)?;
        python.args(["-c", RUN]);
        Ok(python)
    }

    fn python_with(&self, packages: Packages) -> Result<Command> {
        let folders = packages.iter().map(|(name, pins)| self.packages(name, pins));
        let path = env::join_paths(folders.collect::<Result<Vec<_>>>()?)?;
        let mut python = python_command(&self.reference_python()?);
        python.env("PYTHONPATH", path).arg("-B");
        Ok(python)
    }

    /// The same folder, with these models of the other scripts in it too.
    pub fn extra_models(&self, workspace: &Workspace, names: &[&str]) -> Result<PathBuf> {
        let folder = self.models(workspace)?;
        for name in names {
            let script = SCRIPTS.iter().find(|script| script.models.contains(name));
            let script = script.with_context(|| {
                format!("no model `{name}`; there are {}", extra_model_names().join(", "))
            })?;
            let mut request = format!("{:?}\n", script.packages);
            for file in [script.file].iter().chain(script.imports) {
                request += &fs::read_to_string(workspace.scripts().join(file))?;
            }
            self.store.add(&folder, name, &request, || {
                let mut python = self.python_with(script.packages)?;
                python.arg(workspace.scripts().join(script.file));
                python.arg(&folder).arg(name).run_aside()
            })?;
        }
        Ok(folder)
    }
}
