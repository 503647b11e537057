//! The layer rules and the layout of the repository.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::process::{Run, command};
use crate::workspace::{Package, Workspace};

/// Each folder of `crates/`, and the folders that it may depend on.
const LAYERS: &[(&str, &[&str])] = &[
    ("device-api", &[]),
    ("graph", &["device-api"]),
    ("onnx", &["graph"]),
    ("kernel", &["device-api", "graph"]),
    ("pack", &["device-api", "graph", "kernel"]),
    ("plan", &["device-api", "graph", "kernel", "pack"]),
    ("tasks", &[]),
    ("executor", &["device-api", "graph", "kernel", "plan", "tasks"]),
    ("backend-cuda", &["device-api"]),
    ("backend-wgpu", &["device-api"]),
    ("backend-vulkan", &["device-api"]),
    ("backend-cpu", &["device-api"]),
    ("conformance", &["device-api"]),
    (
        "streamloom",
        &[
            "device-api",
            "graph",
            "onnx",
            "pack",
            "plan",
            "tasks",
            "executor",
            "backend-cuda",
            "backend-wgpu",
            "backend-vulkan",
            "backend-cpu",
        ],
    ),
    ("serve", &["streamloom"]),
    ("cli", &["streamloom", "serve"]),
];

/// Each crate that speaks to a driver, and the folders of `crates/` that may depend on it.
const DRIVERS: &[(&str, &[&str])] = &[
    ("cudarc", &["backend-cuda", "streamloom"]),
    ("wgpu", &["backend-wgpu"]),
    ("ash", &["backend-vulkan", "backend-wgpu"]),
];

/// What the top level may hold, besides names that start with a dot.
const TOP_LEVEL: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "README.md",
    "crates",
    "docs",
    "rust-toolchain.toml",
    "tests",
    "xtask",
];

pub fn tidy(workspace: &Workspace) -> Result<()> {
    let mut faults = layer_faults(&workspace.packages);
    faults.extend(layout_faults(&top_level(workspace)?));
    ensure!(faults.is_empty(), "the repository is not tidy:\n  {}", faults.join("\n  "));
    eprintln!("The layout and the layers of {} packages are in order", workspace.packages.len());
    Ok(())
}

fn package_name(folder: &str) -> String {
    if folder == "streamloom" { folder.into() } else { format!("streamloom-{folder}") }
}

fn layer_faults(packages: &[Package]) -> Vec<String> {
    let is_ours = |name: &str| {
        packages.iter().any(|package| package.name == name)
            || LAYERS.iter().any(|(folder, _)| package_name(folder) == name)
    };
    let mut faults = Vec::new();
    for Package { name, folder: path, published, dependencies, .. } in packages {
        if path.starts_with("tests") || path == Path::new("xtask") {
            if *published {
                faults.push(format!("`{name}` is outside crates/, so it needs `publish = false`"));
            }
            continue;
        }
        let layer = LAYERS.iter().find(|(folder, _)| *path == Path::new("crates").join(folder));
        let Some(&(folder, allowed)) = layer else {
            faults.push(format!("`{name}`, in {}, is not in the layer table", path.display()));
            continue;
        };
        if *name != package_name(folder) {
            faults.push(format!("`{name}` must be named `{}`", package_name(folder)));
        }
        for dependency in dependencies {
            let permitted = match DRIVERS.iter().find(|(driver, _)| driver == dependency) {
                Some((_, owners)) => owners.contains(&folder),
                None if is_ours(dependency) => {
                    allowed.iter().any(|lower| package_name(lower) == *dependency)
                }
                None => true,
            };
            if !permitted {
                faults.push(format!("`{name}` may not depend on `{dependency}`"));
            }
        }
    }
    faults
}

fn layout_faults(entries: &BTreeSet<String>) -> Vec<String> {
    let strays = entries.iter().filter(|e| !e.starts_with('.') && !TOP_LEVEL.contains(&e.as_str()));
    strays.map(|entry| format!("`{entry}` does not belong at the top level")).collect()
}

/// The top-level names that git tracks, or all but the build folder in a tree without git.
fn top_level(workspace: &Workspace) -> Result<BTreeSet<String>> {
    if workspace.root.join(".git").exists() {
        let files = command("git").args(["ls-files", "-z"]).current_dir(&workspace.root).read()?;
        let first_parts = files.split_terminator('\0').filter_map(|path| path.split('/').next());
        return Ok(first_parts.map(String::from).collect());
    }
    let mut names = BTreeSet::new();
    for entry in fs::read_dir(&workspace.root)? {
        let entry = entry?;
        if entry.path() != workspace.target {
            names.insert(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn package(folder: &str, dependencies: &[&str]) -> Package {
        Package {
            name: package_name(folder.rsplit('/').next().unwrap()),
            folder: folder.into(),
            published: folder.starts_with("crates"),
            dependencies: dependencies.iter().map(|name| name.to_string()).collect(),
            ..Package::default()
        }
    }

    #[track_caller]
    fn check(packages: &[Package], faults: &[&str]) {
        assert_eq!(layer_faults(packages), faults);
    }

    #[test]
    fn downward_and_outside_dependencies_pass() {
        check(
            &[
                package("crates/plan", &["streamloom-kernel", "petgraph"]),
                package("crates/backend-cuda", &["streamloom-device-api", "cudarc"]),
                package("crates/cli", &["streamloom"]),
                package("tests/conformance", &["streamloom-backend-cuda", "cudarc"]),
            ],
            &[],
        );
    }

    #[test]
    fn dependencies_that_the_table_lacks_fail() {
        for (folder, dependency) in [
            ("graph", "streamloom-plan"),
            ("plan", "streamloom-onnx"),
            ("executor", "streamloom-backend-cpu"),
            ("backend-vulkan", "streamloom-backend-wgpu"),
            ("cli", "streamloom-executor"),
            ("kernel", "cudarc"),
            ("kernel", "streamloom-pack"),
            ("backend-cuda", "streamloom-cuda-emulator"),
        ] {
            let user = package(&format!("crates/{folder}"), &[dependency]);
            check(
                &[user, package("tests/cuda-emulator", &[])],
                &[&format!("`streamloom-{folder}` may not depend on `{dependency}`")],
            );
        }
    }

    #[test]
    fn unknown_misnamed_and_wrongly_published_packages_fail() {
        check(
            &[
                package("crates/utils", &[]),
                Package { name: "graph".into(), ..package("crates/graph", &[]) },
                Package { published: true, ..package("tests/models", &[]) },
            ],
            &[
                "`streamloom-utils`, in crates/utils, is not in the layer table",
                "`graph` must be named `streamloom-graph`",
                "`streamloom-models` is outside crates/, so it needs `publish = false`",
            ],
        );
    }

    #[test]
    fn every_layer_uses_only_layers_listed_before_it() {
        for (index, (folder, allowed)) in LAYERS.iter().enumerate() {
            for lower in *allowed {
                assert!(LAYERS[..index].iter().any(|(f, _)| f == lower), "{folder}: {lower}");
            }
        }
    }

    #[test]
    fn strays_at_the_top_level_fail() {
        let entries = [".github", "Cargo.toml", "crates", "scripts"].map(String::from).into();
        assert_eq!(layout_faults(&entries), ["`scripts` does not belong at the top level"]);
    }
}
