//! Where a model came from. A variant reads it again from there, so that the host keeps no weights.

use std::fmt;
use std::fs::{File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use bytes::Bytes;
use streamloom_graph::{self as graph, AnyPack, Given, Graph, HostWeights};

use crate::import::import;
use crate::source::{self, Source};
use crate::{Error, Result, external, file, proto};

pub(crate) fn load_file(path: &Path, packs: &[Arc<dyn AnyPack>]) -> Result<Graph> {
    let (file, _) = source::open(path).map_err(failed(path))?;
    let stamp = Stamp::of(file.metadata()).map_err(failed(path))?;
    let held = HostWeights::default();
    let model = decode(&file, &stamp, path, &held)?;
    let absolute = std::path::absolute(path).map_err(failed(path))?;
    let weights = external::locations(&model).into_iter().map(|location| {
        let path = absolute.with_file_name(location);
        let stamp = Stamp::of(path.metadata()).ok();
        (path, stamp)
    });
    let origin = OnDisk {
        weights: weights.collect(),
        path: absolute,
        file: Mutex::new(file),
        stamp,
        packs: packs.to_vec(),
    };
    Ok(import(model, Some(path), packs, None, &held)?.with_source(origin))
}

pub(crate) fn load_bytes(bytes: Bytes) -> Result<Graph> {
    let model = file::decode(&mut bytes.clone())?;
    let graph = import(model, None, &[], None, &HostWeights::default())?;
    Ok(graph.with_source(InMemory(bytes)))
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::Io { path: path.into(), cause }
}

fn decode(file: &File, stamp: &Stamp, path: &Path, held: &HostWeights) -> Result<proto::Model> {
    let source = file.try_clone().and_then(|file| Source::new(file, stamp.len, held.clone()));
    file::read_from(source.map_err(failed(path))?, path, file::decode)
}

/// What tells that a file was written to.
#[derive(Debug, PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(metadata: io::Result<Metadata>) -> io::Result<Self> {
        metadata.map(|metadata| Self { len: metadata.len(), modified: metadata.modified().ok() })
    }
}

#[derive(Debug)]
struct OnDisk {
    path: PathBuf,
    /// Kept open, so that it outlives being deleted or replaced. Its readers share a position.
    file: Mutex<File>,
    stamp: Stamp,
    /// The files of its external data.
    weights: Vec<(PathBuf, Option<Stamp>)>,
    packs: Vec<Arc<dyn AnyPack>>,
}

impl OnDisk {
    fn import(&self, given: &Given, held: &HostWeights) -> Result<Graph> {
        let file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let graph = decode(&file, &self.stamp, &self.path, held)
            .and_then(|model| import(model, Some(&self.path), &self.packs, Some(given), held));
        // Afterwards, so that a change during the import is seen too.
        let is_same = Stamp::of(file.metadata()).is_ok_and(|stamp| stamp == self.stamp);
        let mut weights = self.weights.iter();
        let changed = weights.find(|(path, stamp)| Stamp::of(path.metadata()).ok() != *stamp);
        if let Some(path) = (!is_same).then_some(&self.path).or(changed.map(|(path, _)| path)) {
            return Err(Error::Unsupported(format!(
                "these inputs need the model to be read again, but `{}` has changed since it was loaded",
                path.display()
            )));
        }
        graph
    }
}

impl graph::Source for OnDisk {
    fn variant(&self, given: &Given, held: &HostWeights) -> graph::Result<Graph> {
        self.import(given, held).map_err(as_graph_error)
    }
}

struct InMemory(Bytes);

impl fmt::Debug for InMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a model of {} bytes", self.0.len())
    }
}

impl graph::Source for InMemory {
    fn variant(&self, given: &Given, held: &HostWeights) -> graph::Result<Graph> {
        let model = file::decode(&mut self.0.clone());
        model.and_then(|model| import(model, None, &[], Some(given), held)).map_err(as_graph_error)
    }
}

fn as_graph_error(error: Error) -> graph::Error {
    match error {
        Error::Invalid(text) => graph::Error::Invalid(text),
        other => graph::Error::Unsupported(other.to_string()),
    }
}
