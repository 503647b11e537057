//! The types and contents of a model's tensors.

use std::path::Path;

use bytes::Bytes;
use streamloom_graph::{Builder, DType, HostWeights, Tensor, Value, show_shape};

use crate::external::External;
use crate::limits::MAX_GROWTH;
use crate::{Result, invalid, proto, unsupported};

const EXTERNAL: i32 = 1;

/// A tensor as a file holds it.
pub(crate) struct Contents {
    dtype: DType,
    shape: Vec<usize>,
    /// Little-endian. 4-bit integers are two to a byte, low bits first.
    bytes: Bytes,
}

impl Contents {
    /// Adds a constant that shares the bytes.
    pub fn into_constant(self, g: &mut Builder) -> Result<Value> {
        let Self { dtype, shape, bytes } = self;
        Ok(match is_packed(dtype) {
            true => g.constant_nibbles(dtype, &shape, bytes)?,
            false => g.constant_bytes(dtype, &shape, bytes)?,
        })
    }

    pub fn into_tensor(self) -> Result<Tensor> {
        let Self { dtype, shape, bytes } = self;
        if !is_packed(dtype) {
            return Ok(Tensor::from_bytes(dtype, shape, &bytes)?);
        }
        Tensor::filled_by(dtype, shape, |elements| {
            let nibbles = bytes.iter().flat_map(|byte| [byte & 15, byte >> 4]);
            elements.iter_mut().zip(nibbles).for_each(|(element, nibble)| *element = nibble);
            Ok(())
        })
    }
}

fn is_packed(dtype: DType) -> bool {
    matches!(dtype, DType::U4 | DType::I4)
}

/// The element type with this code.
pub(crate) fn dtype(code: i64) -> Result<DType> {
    #[rustfmt::skip]
    const NAMES: [&str; 27] = [
        "undefined", "float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool",
        "float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16", "float8e4m3fn",
        "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4", "int4", "float4e2m1", "float8e8m0",
        "uint2", "int2",
    ];
    Ok(match code {
        1 => DType::F32,
        2 => DType::U8,
        3 => DType::I8,
        4 => DType::U16,
        5 => DType::I16,
        6 => DType::I32,
        7 => DType::I64,
        9 => DType::Bool,
        10 => DType::F16,
        11 => DType::F64,
        12 => DType::U32,
        13 => DType::U64,
        16 => DType::BF16,
        17 => DType::F8E4M3FN,
        18 => DType::F8E4M3FNUZ,
        19 => DType::F8E5M2,
        20 => DType::F8E5M2FNUZ,
        21 => DType::U4,
        22 => DType::I4,
        _ => match usize::try_from(code).ok().and_then(|code| NAMES.get(code)) {
            Some(name) => unsupported!("the element type {name} is not supported"),
            None => unsupported!("the element type with code {code} is not supported"),
        },
    })
}

/// Moves elements from their typed field to the raw bytes, so that reading them makes no second copy.
pub(crate) fn make_raw(tensor: &mut proto::Tensor) {
    if let Ok(dtype) = dtype(tensor.data_type.into()) {
        tensor.raw = Some(elements(tensor, dtype));
        (tensor.floats, tensor.doubles) = Default::default();
        (tensor.int32s, tensor.int64s, tensor.uint64s) = Default::default();
    }
}

/// The bytes of the elements that a tensor holds itself.
fn elements(tensor: &proto::Tensor, dtype: DType) -> Bytes {
    fn low<T: Copy, const N: usize>(values: &[T], size: usize, of: fn(T) -> [u8; N]) -> Bytes {
        let mut bytes = Vec::with_capacity(values.len() * size);
        values.iter().for_each(|value| bytes.extend_from_slice(&of(*value)[..size]));
        bytes.into()
    }
    match (&tensor.raw, dtype, dtype.size()) {
        (Some(raw), ..) if !raw.is_empty() => raw.clone(),
        (_, DType::F32, size) => low(&tensor.floats, size, f32::to_le_bytes),
        (_, DType::F64, size) => low(&tensor.doubles, size, f64::to_le_bytes),
        (_, DType::I64, size) => low(&tensor.int64s, size, i64::to_le_bytes),
        (_, DType::U32 | DType::U64, size) => low(&tensor.uint64s, size, u64::to_le_bytes),
        (_, DType::Bool, size) => low(&tensor.int32s, size, |value| [u8::from(value != 0)]),
        // The narrower integers, pairs of 4-bit ones, and the bits of the narrower floats.
        (_, _, size) => low(&tensor.int32s, size, i32::to_le_bytes),
    }
}

/// A shape, and the bytes that it needs.
fn measure(dims: &[i64], dtype: DType) -> Result<(Vec<usize>, usize)> {
    let Ok(shape) = dims.iter().map(|size| usize::try_from(*size)).collect::<Result<Vec<_>, _>>()
    else {
        invalid!("the shape {dims:?} has a negative size")
    };
    let sizes = if shape.contains(&0) { &[0] } else { &shape[..] };
    match sizes.iter().try_fold(dtype.size(), |len, size| len.checked_mul(*size)) {
        Some(len) if is_packed(dtype) => Ok((shape, len.div_ceil(2))),
        Some(len) => Ok((shape, len)),
        None => invalid!("the shape {dims:?} is too large"),
    }
}

/// Reads the tensors of one model.
pub(crate) struct Reader<'a> {
    external: External<'a>,
    /// The zeros that sparse tensors have been filled in with, in bytes.
    filled: usize,
}

impl<'a> Reader<'a> {
    /// For the model at this path, if it has one. It borrows what it can from `held`.
    pub fn new(model: Option<&'a Path>, held: HostWeights) -> Self {
        Self { external: External::new(model, held), filled: 0 }
    }

    pub fn read(&mut self, tensor: &proto::Tensor) -> Result<Contents> {
        let dtype = dtype(tensor.data_type.into())?;
        let (shape, len) = measure(&tensor.dims, dtype)?;
        let bytes = match tensor.location {
            EXTERNAL => self.external.read(&tensor.external, len)?,
            _ => elements(tensor, dtype),
        };
        if bytes.len() != len {
            invalid!("{dtype}{} needs {len} bytes, not {}", show_shape(&shape), bytes.len());
        }
        Ok(Contents { dtype, shape, bytes })
    }

    /// A sparse tensor, with zeros where it has no element.
    pub fn read_sparse(&mut self, tensor: &proto::SparseTensor) -> Result<Contents> {
        let Contents { dtype, bytes: values, .. } = self.read(&tensor.values)?;
        if is_packed(dtype) {
            unsupported!("a sparse tensor of {dtype} is not supported");
        }
        let (shape, len) = measure(&tensor.dims, dtype)?;
        let count = values.len() / dtype.size();
        self.filled = self.filled.saturating_add(len.saturating_sub(values.len()));
        if self.filled > MAX_GROWTH {
            unsupported!("the zeros of sparse tensors are over the limit of {MAX_GROWTH} bytes");
        }
        let mut dense = vec![0; len];
        if count > 0 {
            // An index is a row-major position, or a row of coordinates.
            let Contents { dtype: kind, shape: layout, bytes: indices } =
                self.read(&tensor.indices)?;
            let extents = match (kind, &layout[..]) {
                (DType::I64, &[rows]) if rows == count => vec![len / dtype.size()],
                (DType::I64, &[rows, rank]) if (rows, rank) == (count, shape.len()) && rank > 0 => {
                    shape.clone()
                }
                _ => invalid!("its {count} values cannot have {kind}{layout:?} as their indices"),
            };
            let rows = indices.as_chunks().0.chunks(extents.len());
            for (row, value) in rows.zip(values.chunks(dtype.size())) {
                let position = row.iter().zip(&extents).try_fold(0, |position, (at, extent)| {
                    let at = usize::try_from(i64::from_le_bytes(*at)).ok()?;
                    (at < *extent && len > 0).then(|| position * extent + at)
                });
                let Some(position) = position else {
                    invalid!("one of its indices is outside the shape {}", show_shape(&shape))
                };
                dense[position * value.len()..][..value.len()].copy_from_slice(value);
            }
        }
        Ok(Contents { dtype, shape, bytes: dense.into() })
    }
}
