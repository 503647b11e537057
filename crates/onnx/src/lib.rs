//! Reads an ONNX file into a [`Graph`].
//!
//! No kernel and no device is known here. Each operator is a function that composes the graph's
//! primitives, and accounts for every attribute, so that partial support fails loudly.

mod attributes;
mod axes;
mod external;
mod file;
mod functions;
mod import;
mod item;
mod limits;
mod node;
mod operators;
mod opset;
mod order;
mod origin;
mod ports;
mod proto;
mod source;
mod tensor;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use streamloom_graph::{AnyPack, Graph, HostWeights, Tensor};

/// A result whose error concerns an ONNX file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file gives no graph.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("cannot read `{}`: {cause}", path.display())]
    Io {
        /// Which.
        path: PathBuf,
        /// Why.
        cause: std::io::Error,
    },
    /// It is damaged, or breaks the standard.
    #[error("{0}")]
    Invalid(String),
    /// It is sound, but uses something that Streamloom lacks.
    #[error("{0}")]
    Unsupported(String),
    /// A size that decides the graph's structure is not a constant. It never leaves this crate.
    #[doc(hidden)]
    #[error("{0}")]
    Varies(String),
}

impl From<streamloom_graph::Error> for Error {
    fn from(error: streamloom_graph::Error) -> Self {
        match error {
            streamloom_graph::Error::Unsupported(text) => Self::Unsupported(text),
            other => Self::Invalid(other.to_string()),
        }
    }
}

impl Error {
    /// Says where the error arose.
    fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Invalid(text) => Self::Invalid(format!("{place}: {text}")),
            Self::Unsupported(text) => Self::Unsupported(format!("{place}: {text}")),
            Self::Varies(text) => Self::Varies(format!("{place}: {text}")),
            io => io,
        }
    }
}

/// Returns [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { return Err($crate::Error::Invalid(format!($($message)+))) };
}

/// Returns [`Error::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)+) => { return Err($crate::Error::Unsupported(format!($($message)+))) };
}
use {invalid, unsupported};

/// Reads the model at `path`. Weights in other files must lie in the same folder, or below it.
pub fn load(path: &Path) -> Result<Graph> {
    load_with(path, &[])
}

/// As [`load`], but the first of `packs` that stands for a node's operator takes its place.
pub fn load_with(path: &Path, packs: &[Arc<dyn AnyPack>]) -> Result<Graph> {
    let _span = tracing::info_span!("import", path = %path.display()).entered();
    origin::load_file(path, packs)
}

/// The files that hold the weights of the model at `path`, as it names them.
pub fn external_files(path: &Path) -> Result<Vec<String>> {
    Ok(external::locations(&file::read(path, file::decode)?))
}

/// Reads a model that holds its own weights.
pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Graph> {
    origin::load_bytes(bytes.into())
}

/// The name in a file that holds one `TensorProto`, which may be empty.
pub fn tensor_name(path: &Path) -> Result<String> {
    file::read(path, |source| Ok(file::decode_tensor(source)?.name))
}

/// Reads a file that holds one `TensorProto`, as ONNX's test data does.
pub fn load_tensor(path: &Path) -> Result<Tensor> {
    file::read(path, |source| read_tensor(&file::decode_tensor(source)?, path))
}

/// Reads a file that holds one `OptionalProto`.
pub fn load_optional(path: &Path) -> Result<Option<Tensor>> {
    file::read(path, |source| {
        let optional: proto::Optional = prost::Message::decode(source)
            .map_err(|error| Error::Invalid(format!("this is not an ONNX optional: {error}")))?;
        optional.tensor.map(|tensor| read_tensor(&tensor, path)).transpose()
    })
}

fn read_tensor(tensor: &proto::Tensor, path: &Path) -> Result<Tensor> {
    let mut reader = tensor::Reader::new(Some(path), HostWeights::default());
    reader.read(tensor)?.into_tensor()
}

/// The names of the standard operators that can be imported, in alphabetical order.
pub fn operators() -> Vec<&'static str> {
    let mut names: Vec<_> = operators::standard().map(|operator| operator.name).collect();
    names.sort_unstable();
    names
}
