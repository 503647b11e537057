//! Constants of 4-bit integers, which stay two to a byte.

use bytes::Bytes;

use crate::error::ensure;
use crate::{Builder, DType, Dim, Result, Value};

impl Builder {
    /// Adds a constant of a 4-bit type, whose elements are two to each of `bytes`, low bits first.
    #[doc(hidden)]
    pub fn constant_nibbles(
        &mut self,
        dtype: DType,
        shape: &[usize],
        bytes: Bytes,
    ) -> Result<Value> {
        ensure!(dtype.bits() == 4, "{dtype} does not have 4 bits");
        let packed = match shape {
            [rows @ .., len] if len.is_multiple_of(2) => [rows, &[len / 2]].concat(),
            // Rows of an odd length share bytes.
            _ => vec![bytes.len()],
        };
        let packed = self.constant_bytes(DType::U8, &packed, bytes)?;
        self.nibbles(packed, dtype, shape.iter().map(|size| Dim::from(*size)).collect())
    }

    /// The uint8 `[.., len / 2]` that holds `value`, if that is a [constant](Self::constant_nibbles) of
    /// `[.., len]` whose rows are whole bytes.
    #[doc(hidden)]
    pub fn packed_rows(&self, value: Value) -> Option<Value> {
        let len = self.shape(value).last()?.constant()?;
        self.packed.get(&value).copied().filter(|_| len % 2 == 0)
    }

    /// The first elements in the constant `packed`, as many as `shape` holds.
    pub(super) fn nibbles(
        &mut self,
        packed: Value,
        dtype: DType,
        shape: Vec<Dim>,
    ) -> Result<Value> {
        let mut codes = self.unpack_bits(packed, 4)?;
        if self.shape(codes) != shape {
            codes = self.slice(codes, 0, 0, Dim::product(&shape), 1)?;
            codes = self.reshape(codes, shape)?;
        }
        let value = self.cast(codes, dtype)?;
        self.packed.insert(value, packed);
        Ok(value)
    }
}
