//! From a file to a decoded model, or to a plain statement of what the file is instead.

use std::path::Path;

use bytes::Buf;
use prost::Message;

use crate::limits::too_deep;
use crate::source::Source;
use crate::{Error, Result, invalid, proto};

/// What `decode` makes of the file at `path`.
pub(crate) fn read<T>(path: &Path, decode: impl FnOnce(&mut Source) -> Result<T>) -> Result<T> {
    let source = Source::open(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
    read_from(source, path, decode)
}

/// As [`read`], for a file that is open.
pub(crate) fn read_from<T>(
    mut source: Source,
    path: &Path,
    decode: impl FnOnce(&mut Source) -> Result<T>,
) -> Result<T> {
    let failed = |cause| Error::Io { path: path.into(), cause };
    let decoded = decode(&mut source);
    source.finish().map_err(failed)?;
    decoded.map_err(|error| error.within(format_args!("`{}`", path.display())))
}

pub(crate) fn decode(bytes: &mut impl Buf) -> Result<proto::Model> {
    let len = bytes.remaining();
    let instead = identify(bytes.chunk());
    match (proto::Model::decode(bytes).map_err(|error| error.to_string()), instead) {
        (Ok(model), _) if model.graph.is_some() => Ok(model),
        (_, Some(what)) => invalid!("this is {what}"),
        (Ok(_), None) => invalid!("this is not an ONNX model, or it is cut off: it has no graph"),
        (Err(error), None) if error.contains("underflow") => invalid!(
            "the file is cut off or damaged: it ends in the middle of a field, after {len} bytes"
        ),
        (Err(error), None) if error.contains("Attribute.graph") && error.contains("recursion") => {
            Err(too_deep())
        }
        (Err(error), None) => invalid!("this is not an ONNX model, or it is damaged: {error}"),
    }
}

pub(crate) fn decode_tensor(bytes: &mut impl Buf) -> Result<proto::Tensor> {
    proto::Tensor::decode(bytes)
        .map_err(|error| Error::Invalid(format!("this is not an ONNX tensor: {error}")))
}

/// What people often have in place of a model, from its first bytes.
fn identify(bytes: &[u8]) -> Option<&'static str> {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start();
    let begins = |start: &str| {
        text.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start.as_bytes()))
    };
    Some(match bytes {
        [] => "an empty file, not an ONNX model",
        // A model begins with its version, whose tag is no text and no other format's mark.
        [8, ..] if bytes.get(4..9) != Some(b"\0\0\0\0{") => return None,
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => {
            "a safetensors file, which holds weights but no graph; export the model to ONNX"
        }
        _ if begins("version https://git-lfs") => {
            "a Git LFS pointer, not an ONNX model; run `git lfs pull`"
        }
        _ if ["<!doctype html", "<html", "<head", "<!--"].into_iter().any(begins) => {
            "an HTML page, not an ONNX model; download the file itself and not the page about it"
        }
        [b'P', b'K', 3, 4, ..] => {
            "a zip archive, such as a PyTorch checkpoint, not an ONNX model; export it with `torch.onnx.export`"
        }
        [0x80, 2..=5, ..] => {
            "a pickle, such as an old PyTorch checkpoint, not an ONNX model; export it with `torch.onnx.export`"
        }
        [0x1f, 0x8b, ..] => "a gzip file, not an ONNX model; unpack it first",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array, not an ONNX model",
        [0x89, b'H', b'D', b'F', ..] => {
            "an HDF5 file, such as a Keras model, not an ONNX model; export the model to ONNX"
        }
        [b'G', b'G', b'U', b'F', ..] => {
            "a GGUF file, which holds weights but no graph; export the model to ONNX"
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => {
            "a TensorFlow Lite model, not an ONNX model; convert it to ONNX"
        }
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "a model in ONNX Runtime's own format; use the ONNX file that it was made from"
        }
        _ if begins("{") => "JSON, not an ONNX model",
        _ => return None,
    })
}
