//! Tensors whose bytes are in another file.

use std::collections::{BTreeSet, HashMap};
use std::io::{Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use streamloom_graph::HostWeights;

use crate::limits::MAX_GROWTH;
use crate::{Error, Result, invalid, proto, source, unsupported};

/// The files beside one model.
pub(crate) struct External<'a> {
    model: Option<&'a Path>,
    files: HashMap<PathBuf, Seen>,
    held: HostWeights,
}

/// What has been read of one file.
#[derive(Default)]
struct Seen {
    /// By offset and length, so that tied weights are read once.
    ranges: HashMap<(u64, usize), Bytes>,
    bytes: u64,
}

impl<'a> External<'a> {
    /// A model that has no path has no files.
    pub fn new(model: Option<&'a Path>, held: HostWeights) -> Self {
        Self { model, files: HashMap::new(), held }
    }

    /// The `len` bytes that `entries` locate, borrowed or in an allocation of their own.
    pub fn read(&mut self, entries: &[proto::Entry], len: usize) -> Result<Bytes> {
        let entry = |key: &str| {
            entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let number = |key: &str| {
            let parse = |text: &str| {
                text.parse::<u64>()
                    .map_err(|_| Error::Invalid(format!("its {key} `{text}` is not a number")))
            };
            entry(key).map(parse).transpose()
        };
        let Some(location) = entry("location") else {
            invalid!("it is external, but has no location")
        };
        let Some(model) = self.model else {
            unsupported!("its data is in `{location}`, so the model must be loaded from a path")
        };
        let path = beside(model, location)?;
        let failed = |cause| Error::Io { path: path.clone(), cause };
        let (mut file, size) = source::open(&path).map_err(failed)?;

        // Some writers give a length of 0 for one that they leave to the shape.
        let given = number("length")?.filter(|given| *given > 0).unwrap_or(len as u64);
        let start = number("offset")?.unwrap_or(0);
        let end = start.saturating_add(given);
        if end > size {
            let head = source::read_exactly(&file, size.min(64) as usize).unwrap_or_default();
            if head.starts_with(b"version https://git-lfs") {
                invalid!("its data is in `{location}`, a Git LFS pointer; run `git lfs pull`");
            }
            invalid!("it needs bytes {start}..{end} of `{location}`, which has {size}");
        }
        if given != len as u64 {
            invalid!("its shape needs {len} bytes, not {given}");
        }

        let seen = self.files.entry(path.clone()).or_default();
        if let Some(bytes) = seen.ranges.get(&(start, len)) {
            return Ok(bytes.clone());
        }
        seen.bytes += given;
        if seen.bytes > size + MAX_GROWTH as u64 {
            invalid!(
                "the tensors in `{location}` overlap, and need far more than its {size} bytes"
            );
        }
        file.seek(SeekFrom::Start(start)).map_err(failed)?;
        let bytes = source::read_or_borrow(file, len, &self.held).map_err(failed)?;
        Ok(seen.ranges.entry((start, len)).or_insert(bytes).clone())
    }
}

/// Each location that a tensor of the model gives, once.
pub(crate) fn locations(model: &proto::Model) -> Vec<String> {
    let mut graphs: Vec<&proto::Graph> = model.graph.iter().collect();
    let mut nodes: Vec<&proto::Node> = model.functions.iter().flat_map(|it| &it.nodes).collect();
    let mut tensors: Vec<&proto::Tensor> = Vec::new();
    while !(graphs.is_empty() && nodes.is_empty()) {
        for graph in std::mem::take(&mut graphs) {
            let sparse = graph.sparse.iter().flat_map(|it| [&it.values, &it.indices]);
            tensors.extend(graph.initializers.iter().chain(sparse));
            nodes.extend(&graph.nodes);
        }
        for attribute in nodes.drain(..).flat_map(|node| &node.attributes) {
            tensors.extend(attribute.tensor.as_deref());
            graphs.extend(attribute.graph.as_deref());
        }
    }
    let entries = tensors.into_iter().flat_map(|tensor| &tensor.external);
    let named = entries.filter(|entry| entry.key == "location").map(|entry| entry.value.clone());
    BTreeSet::from_iter(named).into_iter().collect()
}

/// The file at `location`, which neither `..`, a root nor a link may take outside the model's folder.
///
/// If the model is itself a link, the folder of its target counts too. So do the blobs of a Hugging
/// Face cache that the model lies in.
fn beside(model: &Path, location: &str) -> Result<PathBuf> {
    let resolve =
        |path: &Path| path.canonicalize().map_err(|cause| Error::Io { path: path.into(), cause });
    let folder = model.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if Path::new(location).components().all(descends) {
        let path = resolve(&folder.join(location))?;
        let folder = resolve(folder)?;
        if path.starts_with(&folder)
            || path.parent() == resolve(model)?.parent()
            || is_cached_blob(&folder, &path)
        {
            return Ok(path);
        }
    }
    invalid!("its data is in `{location}`, which is outside the model's folder")
}

/// Whether `folder` is in a snapshot of a Hugging Face cache, and `path` is where that cache keeps
/// contents: `REPO/blobs/HASH`, or `blobs/XX/HASH` for those that repositories share.
///
/// Neither argument has a link in it. So a `blobs` that is itself a link, which could lead anywhere,
/// matches nothing.
fn is_cached_blob(folder: &Path, path: &Path) -> bool {
    let is_repo = |repo: &&Path| {
        let name = repo.file_name().unwrap_or_default().to_string_lossy();
        ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind))
            && folder.starts_with(repo.join("snapshots"))
    };
    let Some(repo) = folder.ancestors().find(is_repo) else { return false };
    path.parent() == Some(&repo.join("blobs"))
        || path.ancestors().nth(2) == Some(&repo.with_file_name("blobs"))
}
