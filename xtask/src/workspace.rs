//! What cargo knows of the workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{Run, command};

pub struct Workspace {
    pub root: PathBuf,
    /// Cargo's build folder.
    pub target: PathBuf,
    pub packages: Vec<Package>,
}

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    /// The package's folder, relative to the root.
    pub folder: PathBuf,
    pub published: bool,
    /// Normal and build dependencies, by package name, whatever feature or target needs them.
    pub dependencies: Vec<String>,
    pub features: Vec<String>,
    pub default_features: Vec<String>,
    /// The name of its `cdylib` target.
    pub shared_library: Option<String>,
}

impl Workspace {
    pub fn load() -> Result<Self> {
        Self::load_with(cargo())
    }

    /// The workspace that `cargo`, which has no arguments yet, finds.
    pub fn load_with(mut cargo: Command) -> Result<Self> {
        let text = cargo.args(["metadata", "--format-version=1", "--no-deps"]).read()?;
        Self::from_metadata(&serde_json::from_str(&text)?)
            .context("`cargo metadata` printed something unexpected")
    }

    fn from_metadata(metadata: &Value) -> Option<Self> {
        let root = PathBuf::from(metadata["workspace_root"].as_str()?);
        let packages = metadata["packages"].as_array()?.iter();
        Some(Self {
            target: metadata["target_directory"].as_str()?.into(),
            packages: packages.map(|p| Package::from_metadata(p, &root)).collect::<Option<_>>()?,
            root,
        })
    }

    pub fn package(&self, name: &str) -> Result<&Package> {
        let found = self.packages.iter().find(|package| package.name == name);
        found.with_context(|| format!("the workspace has no package named `{name}`"))
    }

    /// Whether a feature of `streamloom` is that of a backend.
    pub fn is_backend(&self, feature: &str) -> bool {
        self.package(&format!("streamloom-backend-{feature}")).is_ok()
    }

    /// Cargo, run in the root.
    pub fn cargo(&self) -> Command {
        let mut cargo = cargo();
        cargo.current_dir(&self.root);
        cargo
    }

    /// The folder of the Python scripts and their configuration.
    pub fn scripts(&self) -> PathBuf {
        self.root.join("tests/python")
    }

    /// A place in the build folder for files that a task makes.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.target.join("xtask").join(name)
    }
}

impl Package {
    fn from_metadata(package: &Value, root: &Path) -> Option<Self> {
        let name = |value: &Value| value["name"].as_str().map(String::from);
        let is_cdylib = |target: &&Value| {
            target["kind"].as_array().is_some_and(|kinds| kinds.iter().any(|kind| kind == "cdylib"))
        };
        let folder = Path::new(package["manifest_path"].as_str()?).parent()?;
        let dependencies = package["dependencies"].as_array()?.iter();
        Some(Self {
            name: name(package)?,
            folder: folder.strip_prefix(root).unwrap_or(folder).into(),
            published: package["publish"].as_array().is_none_or(|to| !to.is_empty()),
            dependencies: dependencies.filter(|d| d["kind"] != "dev").filter_map(name).collect(),
            features: package["features"].as_object()?.keys().cloned().collect(),
            default_features: serde_json::from_value(package["features"]["default"].clone())
                .unwrap_or_default(),
            shared_library: package["targets"].as_array()?.iter().find(is_cdylib).and_then(name),
        })
    }
}

fn cargo() -> Command {
    command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn normal_and_build_dependencies_count_under_their_real_names() {
        let metadata = json!({
            "name": "streamloom-graph",
            "manifest_path": "/repo/crates/graph/Cargo.toml",
            "publish": null,
            "features": {},
            "targets": [],
            "dependencies": [
                {"name": "normal", "kind": null, "rename": "alias"},
                {"name": "build", "kind": "build"},
                {"name": "dev", "kind": "dev"},
            ],
        });
        let package = Package::from_metadata(&metadata, Path::new("/repo")).unwrap();
        assert_eq!(package.dependencies, ["normal", "build"]);
        assert_eq!(package.folder, Path::new("crates/graph"));
        assert!(package.published);
    }
}
