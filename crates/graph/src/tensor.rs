use std::fmt;

use bytes::Bytes;

use crate::error::ensure;
use crate::{DType, Error, Literal, Result, show_shape};

mod sealed {
    pub trait Sealed: bytemuck::NoUninit + bytemuck::CheckedBitPattern {}
}

/// A Rust type that a [`Tensor`] can hold.
pub trait Element: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements!(bool => Bool, u8 => U8, i8 => I8, u16 => U16, i16 => I16, u32 => U32, i32 => I32);
elements!(u64 => U64, i64 => I64, half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64);

/// A dense, row-major array in host memory. It is immutable, and cheap to clone.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    /// Aligned for `dtype`.
    data: Bytes,
}

struct Owner<T>(Vec<T>);

impl<T: bytemuck::NoUninit> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// Wraps `values`, which must be as many as `shape` holds.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> Result<Self> {
        let shape = shape.into();
        ensure!(
            Self::byte_len(T::DTYPE, &shape)? == size_of_val(&values[..]),
            "{} values do not make a tensor of shape {}",
            values.len(),
            show_shape(&shape)
        );
        Ok(Self { dtype: T::DTYPE, shape, data: Bytes::from_owner(Owner(values)) })
    }

    /// A tensor with no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { dtype: T::DTYPE, shape: Vec::new(), data: Bytes::from_owner(Owner(vec![value])) }
    }

    /// Copies little-endian elements from `bytes`. For bool, any byte but zero is true. A 4-bit integer
    /// is the low half of a byte of its own.
    pub fn from_bytes(dtype: DType, shape: impl Into<Vec<usize>>, bytes: &[u8]) -> Result<Self> {
        let shape = shape.into();
        Self::check_len(dtype, &shape, bytes.len())?;
        Self::filled_by(dtype, shape, |data| {
            data.copy_from_slice(bytes);
            Ok(())
        })
    }

    /// Makes a tensor whose little-endian bytes, zero at first, are written by `fill`.
    pub fn filled_by<E: From<Error>>(
        dtype: DType,
        shape: impl Into<Vec<usize>>,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let shape = shape.into();
        let len = Self::byte_len(dtype, &shape)?;
        let mut words = bytemuck::try_zeroed_vec::<u64>(len.div_ceil(8)).map_err(|()| {
            Error::Unsupported(format!("out of host memory: could not allocate {len} bytes"))
        })?;
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut words)[..len];
        fill(bytes)?;
        match dtype {
            DType::Bool => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            DType::U4 => bytes.iter_mut().for_each(|byte| *byte &= 15),
            DType::I4 => bytes.iter_mut().for_each(|byte| *byte = ((*byte as i8) << 4 >> 4) as u8),
            _ => {}
        }
        Ok(Self { dtype, shape, data: Bytes::from_owner(Owner(words)).slice(..len) })
    }

    fn byte_len(dtype: DType, shape: &[usize]) -> Result<usize> {
        let sizes = if shape.contains(&0) { &[0] } else { shape };
        let len = sizes.iter().try_fold(dtype.size(), |len, size| len.checked_mul(*size));
        len.ok_or_else(|| Error::Invalid(format!("the shape {} is too large", show_shape(shape))))
    }

    pub(crate) fn check_len(dtype: DType, shape: &[usize], len: usize) -> Result<()> {
        let needed = Self::byte_len(dtype, shape)?;
        ensure!(needed == len, "{dtype}{} needs {needed} bytes, not {len}", show_shape(shape));
        Ok(())
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        ensure!(T::DTYPE == self.dtype, "the tensor holds {}, not {}", self.dtype, T::DTYPE);
        Ok(if self.data.is_empty() { &[] } else { bytemuck::checked::cast_slice(&self.data) })
    }

    /// The elements converted to `dtype`, as a graph's casts do it. This is the way to make and to read
    /// a tensor whose type is [only for storage](DType::is_storage_only).
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        Self::filled_by(dtype, self.shape(), |bytes| {
            let elements = self.data.chunks_exact(self.dtype.size());
            let mut converted = Vec::new();
            for (from, to) in elements.zip(bytes.chunks_exact_mut(dtype.size())) {
                let value = match Literal::from_bytes(self.dtype, from) {
                    Literal::Int(bits) if self.dtype == DType::U64 && dtype.is_float() => {
                        Literal::float(bits.cast_unsigned() as f64)
                    }
                    value => value,
                };
                converted.clear();
                value.cast(dtype).write_bytes(dtype, &mut converted);
                to.copy_from_slice(&converted);
            }
            Ok(())
        })
    }

    /// The elements as little-endian bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.data
    }

    /// With the axis at `from` taken out, and put in at `to`. One of the two is 0.
    #[doc(hidden)]
    pub fn with_axis_moved(&self, from: usize, to: usize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        if from == to {
            return Ok(self.clone());
        }
        let size = shape.remove(from);
        shape.insert(to, size);
        // Either way it is the transpose of a matrix whose elements are the later axes.
        let columns: usize = if from == 0 { self.shape()[1..=to].iter().product() } else { size };
        let element =
            self.shape()[from.max(to) + 1..].iter().product::<usize>() * self.dtype().size();
        let bytes = self.as_bytes();
        Self::filled_by(self.dtype(), shape, |moved| {
            if bytes.is_empty() {
                return Ok(());
            }
            let rows = bytes.len() / element / columns;
            for (at, source) in bytes.chunks_exact(element).enumerate() {
                let place = at % columns * rows + at / columns;
                moved[place * element..][..element].copy_from_slice(source);
            }
            Ok(())
        })
    }

    pub(crate) fn into_data(self) -> Bytes {
        self.data
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{})", self.dtype, show_shape(&self.shape))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_sizes_and_types() {
        assert!(Tensor::new([2, 2], vec![1.0f32; 3]).is_err());
        assert!(Tensor::from_bytes(DType::I64, [usize::MAX, 2], &[]).is_err());
        assert!(Tensor::scalar(1i32).as_slice::<f32>().is_err());
        let flags = Tensor::from_bytes(DType::Bool, [3], &[0, 1, 7]).unwrap();
        assert_eq!(flags.as_slice::<bool>().unwrap(), [false, true, true]);
        let empty = Tensor::from_bytes(DType::I64, [0, 5], &[]).unwrap();
        assert!(empty.as_slice::<i64>().unwrap().is_empty());
    }

    #[test]
    fn storage_types_are_made_and_read_by_casts() {
        let through = |dtype: DType| {
            let floats = Tensor::new([4], vec![-9.0f32, -1.1, 7.3, 300.0]).unwrap();
            let back = floats.cast(dtype).unwrap().cast(DType::F32).unwrap();
            back.as_slice::<f32>().unwrap().to_vec()
        };
        assert_eq!(through(DType::I4), [-8.0, -1.0, 7.0, 7.0]);
        assert_eq!(through(DType::U4), [0.0, 0.0, 7.0, 15.0]);
        assert_eq!(through(DType::F8E4M3FN), [-9.0, -1.125, 7.5, 288.0]);
        let nibbles = Tensor::from_bytes(DType::I4, [3], &[0x0f, 0xff, 0x17]).unwrap();
        assert_eq!(nibbles.cast(DType::I8).unwrap().as_slice::<i8>().unwrap(), [-1, -1, 7]);
    }
}
