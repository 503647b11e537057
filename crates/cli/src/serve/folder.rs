//! Finds the models in a folder of Triton's layout: `FOLDER/NAME/VERSION/model.onnx`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MODEL: &str = "model.onnx";

/// A model that is to be served.
pub struct Source {
    pub name: String,
    pub version: String,
    /// Its file, or why it has none.
    pub file: Result<PathBuf>,
    pub precompiled: Option<PathBuf>,
}

/// The latest version of each model, by name. Any that has a file called `precompiled` beside it gets that.
pub fn list(folder: &Path, precompiled: Option<&Path>) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for (name, path) in subfolders(folder)? {
        let latest = latest_version(&path);
        let version = latest.as_ref().map_or("", |(version, _)| version).to_owned();
        let precompiled =
            latest.as_ref().ok().zip(precompiled).map(|((_, folder), file)| folder.join(file));
        if path.join("config.pbtxt").exists() {
            eprintln!(
                "note: the config.pbtxt of `{name}` is not read; this command's options hold for every model"
            );
        }
        let file = latest.map(|(_, folder)| model_in(&folder));
        sources.push(Source {
            name,
            version,
            file,
            precompiled: precompiled.filter(|it| it.exists()),
        });
    }
    let shown = folder.display();
    ensure!(
        sources.iter().any(|source| source.file.is_ok()),
        "`{shown}` has no model; give an ONNX file, or a folder that holds NAME/1/{MODEL} for each"
    );
    if let Some(file) = precompiled {
        let is_found = sources.iter().any(|source| source.precompiled.is_some());
        ensure!(is_found, "no model in `{shown}` has `{}` beside it", file.display());
    }
    Ok(sources)
}

/// Hidden ones are left out, such as those that git, Jupyter and Kubernetes add.
fn subfolders(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = folder.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("cannot read `{}`", folder.display()))?;
    let named = entries.iter().map(|it| (it.file_name().to_string_lossy().into_owned(), it.path()));
    let mut found =
        Vec::from_iter(named.filter(|(name, path)| !name.starts_with('.') && path.is_dir()));
    found.sort();
    Ok(found)
}

fn latest_version(model: &Path) -> Result<(String, PathBuf)> {
    let numbered =
        subfolders(model)?.into_iter().filter_map(|it| Some((it.0.parse::<u64>().ok()?, it.1)));
    let (number, folder) = numbered
        .max()
        .with_context(|| format!("`{}` has no version, such as 1/{MODEL}", model.display()))?;
    Ok((number.to_string(), folder))
}

/// A model with weights in other files is a folder of the same name.
fn model_in(version: &Path) -> PathBuf {
    let path = version.join(MODEL);
    if path.is_dir() { path.join(MODEL) } else { path }
}
