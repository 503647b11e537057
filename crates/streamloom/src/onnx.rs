//! Reading ONNX files. [`SessionBuilder::load`](crate::SessionBuilder::load) does this for you.

use std::path::Path;
use std::sync::Arc;

use streamloom_graph::AnyPack;

use crate::graph::Graph;
use crate::pack::Pack;
use crate::{Error, ErrorKind, Result, Tensor};

/// Reads the model at `path`. Weights in other files must lie in the same folder, or below it.
pub fn load(path: impl AsRef<Path>) -> Result<Graph> {
    load_with(path.as_ref(), &[])
}

pub(crate) fn load_with(path: &Path, packs: &[Pack]) -> Result<Graph> {
    let kernels: Vec<Arc<dyn AnyPack>> =
        packs.iter().map(|pack| Arc::new(pack.clone()) as _).collect();
    streamloom_onnx::load_with(path, &kernels).map_err(convert)
}

/// Reads a model that holds its own weights.
pub fn from_bytes(bytes: Vec<u8>) -> Result<Graph> {
    streamloom_onnx::from_bytes(bytes).map_err(convert)
}

/// Reads a file that holds one `TensorProto`, as ONNX's test data does.
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    streamloom_onnx::load_tensor(path.as_ref()).map_err(convert)
}

/// Reads a file that holds one `OptionalProto`, as ONNX's test data does for an input of an optional type.
pub fn load_optional(path: impl AsRef<Path>) -> Result<Option<Tensor>> {
    streamloom_onnx::load_optional(path.as_ref()).map_err(convert)
}

/// The name in a file that holds one `TensorProto`. It may be empty.
pub fn tensor_name(path: impl AsRef<Path>) -> Result<String> {
    streamloom_onnx::tensor_name(path.as_ref()).map_err(convert)
}

/// The names of the standard operators that can be imported, in alphabetical order.
pub fn operators() -> Vec<&'static str> {
    streamloom_onnx::operators()
}

pub(crate) fn convert(error: streamloom_onnx::Error) -> Error {
    let kind = match error {
        streamloom_onnx::Error::Io { .. } => ErrorKind::Io,
        streamloom_onnx::Error::Unsupported(_) => ErrorKind::Unsupported,
        _ => ErrorKind::Invalid,
    };
    Error::new(kind, error.to_string())
}
