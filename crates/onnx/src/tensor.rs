//! The types and contents of a model's tensors.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use streamloom_graph::DType;

use crate::{Error, Result, file, invalid, proto, unsupported};

const EXTERNAL: i32 = 1;

/// The element type with this code.
pub(crate) fn dtype(code: i64) -> Result<DType> {
    #[rustfmt::skip]
    const NAMES: [&str; 27] = [
        "undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
        "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn",
        "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0",
        "uint2", "int2",
    ];
    match (code, usize::try_from(code).ok().and_then(|code| NAMES.get(code))) {
        (1, _) => Ok(DType::F32),
        (6, _) => Ok(DType::I32),
        (7, _) => Ok(DType::I64),
        (9, _) => Ok(DType::Bool),
        (_, Some(name)) => unsupported!("the element type {name} is not supported"),
        (_, None) => unsupported!("the element type with code {code} is not supported"),
    }
}

/// Reads tensors, opening each file of external data once.
pub(crate) struct Reader<'a> {
    folder: Option<&'a Path>,
    files: HashMap<PathBuf, Bytes>,
}

impl<'a> Reader<'a> {
    pub fn new(folder: Option<&'a Path>) -> Self {
        Self { folder, files: HashMap::new() }
    }

    /// The type, shape and little-endian bytes. Whoever makes a tensor of them checks that they agree.
    pub fn read(&mut self, tensor: &proto::Tensor) -> Result<(DType, Vec<usize>, Bytes)> {
        let dtype = dtype(tensor.data_type.into())?;
        let Ok(shape) = tensor.dims.iter().map(|size| usize::try_from(*size)).collect() else {
            invalid!("the shape {:?} has a negative size", tensor.dims)
        };
        let bytes = match (&tensor.raw, dtype) {
            _ if tensor.location == EXTERNAL => self.external(&tensor.external)?,
            (Some(raw), _) if !raw.is_empty() => raw.clone(),
            (_, DType::F32) => tensor.floats.iter().flat_map(|value| value.to_le_bytes()).collect(),
            (_, DType::I64) => tensor.int64s.iter().flat_map(|value| value.to_le_bytes()).collect(),
            (_, DType::I32) => tensor.int32s.iter().flat_map(|value| value.to_le_bytes()).collect(),
            _ => tensor.int32s.iter().map(|value| u8::from(*value != 0)).collect(),
        };
        Ok((dtype, shape, bytes))
    }

    fn external(&mut self, entries: &[proto::Entry]) -> Result<Bytes> {
        let entry = |key: &str| {
            entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
        };
        let number = |key: &str| {
            let parse = |text: &str| {
                text.parse::<usize>()
                    .map_err(|_| Error::Invalid(format!("its {key} `{text}` is not a number")))
            };
            entry(key).map(parse).transpose()
        };
        let Some(location) = entry("location") else {
            invalid!("it is external, but has no location")
        };
        let Some(folder) = self.folder else {
            unsupported!("its data is in `{location}`, so the model must be loaded from a path")
        };
        let path = inside(folder, location)?;
        if !self.files.contains_key(&path) {
            self.files.insert(path.clone(), file::read(&path)?);
        }
        let (contents, start) = (&self.files[&path], number("offset")?.unwrap_or(0));
        let end = number("length")?.map_or(contents.len(), |len| start.saturating_add(len));
        if start > end || end > contents.len() {
            invalid!("it needs bytes {start}..{end} of `{location}`, which has {}", contents.len());
        }
        Ok(contents.slice(start..end))
    }
}

/// The file at `location`, which neither `..`, a root nor a link may take outside `folder`.
fn inside(folder: &Path, location: &str) -> Result<PathBuf> {
    use std::path::Component;
    let resolve = |path: PathBuf| path.canonicalize().map_err(|cause| Error::Io { path, cause });
    if Path::new(location)
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        let path = resolve(folder.join(location))?;
        if path.starts_with(resolve(folder.into())?) {
            return Ok(path);
        }
    }
    invalid!("its data is in `{location}`, which is outside the model's folder")
}
