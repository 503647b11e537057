//! From a path to a decoded model, or to a plain statement of what the file is instead.

use std::io::{self, ErrorKind};
use std::path::Path;

use bytes::Bytes;
use prost::Message;

use crate::{Error, Result, invalid, proto};

pub(crate) fn read(path: &Path) -> Result<Bytes> {
    // A device or a pipe might never end.
    let contents = path.metadata().and_then(|metadata| match metadata.is_file() {
        true => std::fs::read(path),
        false if metadata.is_dir() => {
            Err(io::Error::new(ErrorKind::IsADirectory, "it is a folder"))
        }
        false => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
    });
    contents.map(Bytes::from).map_err(|cause| Error::Io { path: path.into(), cause })
}

pub(crate) fn decode(bytes: Bytes) -> Result<proto::Model> {
    let decoded = proto::Model::decode(bytes.clone());
    match (decoded, identify(&bytes)) {
        (Ok(model), _) if model.graph.is_some() => Ok(model),
        (_, Some(what)) => invalid!("this is {what}"),
        (Ok(_), None) => invalid!("this is not an ONNX model, or it is cut off: it has no graph"),
        (Err(error), None) if error.to_string().contains("underflow") => {
            invalid!(
                "the file is cut off or damaged: it ends in the middle of a field, after {} bytes",
                bytes.len()
            )
        }
        (Err(error), None) => invalid!("this is not an ONNX model, or it is damaged: {error}"),
    }
}

/// What people often have in place of a model.
fn identify(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes[..bytes.len().min(64)].trim_ascii_start().to_ascii_lowercase();
    Some(match bytes {
        [] => "an empty file, not an ONNX model",
        _ if text.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer, not an ONNX model; run `git lfs pull`"
        }
        _ if text.starts_with(b"<!doctype html") || text.starts_with(b"<html") => {
            "an HTML page, not an ONNX model; download the file itself and not the page about it"
        }
        [b'P', b'K', 3, 4, ..] => {
            "a zip archive, such as a PyTorch checkpoint, not an ONNX model; export it with `torch.onnx.export`"
        }
        [0x80, 2..=5, ..] => {
            "a pickle, such as an old PyTorch checkpoint, not an ONNX model; export it with `torch.onnx.export`"
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "a safetensors file, which holds weights but no graph; export the model to ONNX"
        }
        _ => return None,
    })
}
