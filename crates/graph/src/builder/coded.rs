//! Weights of a few bits each, which stay packed in memory.

use crate::error::ensure;
use crate::{Builder, Coding, DType, Dim, Error, IndexMap, Op, Result, Value, show_shape};

/// A matrix of `n` lines of weights, stored as a [`Coding`] says.
#[derive(Clone, Copy, Debug)]
pub struct CodedWeights {
    /// `[n, bytes]` of uint8. The last block of a line is whole, even if the depth ends within it.
    pub codes: Value,
    /// `[n, blocks]` of floats.
    pub scales: Value,
    /// `[n, blocks]` of any number. Without them, each is [the middle code](Coding::middle).
    pub zeros: Option<Value>,
}

impl Builder {
    /// The codes of `bits` bits in the uint8 `[.., len]`, low bits first, as `[.., len * 8 / bits]`.
    #[doc(hidden)]
    pub fn unpack_bits(&mut self, bytes: Value, bits: u32) -> Result<Value> {
        ensure!(self.dtype(bytes) == DType::U8, "packed codes must be uint8");
        ensure!(matches!(bits, 1 | 2 | 4 | 8), "a byte does not divide into codes of {bits} bits");
        let mut shape = self.shape(bytes).to_vec();
        let rank = shape.len();
        ensure!(rank > 0, "packed codes must have an axis");
        if bits == 8 {
            return Ok(bytes);
        }
        let per_byte = 8 / bits;
        let split = [&shape[..], &[per_byte.into()]].concat();
        let repeated = IndexMap::along(&split, rank, |axis| (axis < rank).then_some(axis));
        let repeated = self.view(bytes, repeated, split)?;
        let places = self.iota(per_byte)?;
        let codes = self.map([repeated, places], |[byte, place]| {
            let shifted = byte.cast(DType::I32) >> (place * i64::from(bits));
            (shifted & ((1_i64 << bits) - 1)).cast(DType::U8)
        })?;
        shape[rank - 1] = &shape[rank - 1] * per_byte;
        self.reshape(codes, shape)
    }

    /// The floats `[.., k]` times the transpose of `weights`, which gives `[.., n]`.
    #[doc(hidden)]
    pub fn coded_matmul(
        &mut self,
        a: Value,
        weights: CodedWeights,
        coding: Coding,
    ) -> Result<Value> {
        let dtype = self.dtype(a);
        let given = self.shape(a).to_vec();
        let Some((depth, rows)) = given.split_last() else {
            return Err(Error::Invalid("a matrix product does not take a scalar".into()));
        };
        ensure!(dtype == DType::F32 || dtype.is_half(), "coded weights cannot multiply {dtype}");
        let lines = self.count_lines(weights, coding, depth)?;
        let shape = [rows, std::slice::from_ref(&lines)].concat();
        let a = self.cast(a, DType::F32)?;
        let is_fixed = [depth, &lines].iter().all(|size| size.constant() > Some(0));
        let product = if coding.has_kernels() && is_fixed {
            let rows = if rows.is_empty() { &[Dim::ONE][..] } else { rows };
            let a = self.reshape(a, rows.iter().chain([depth]))?;
            let zeros = weights.zeros.map(|zeros| match self.dtype(zeros) {
                DType::U8 | DType::F16 | DType::BF16 => Ok(zeros),
                _ => self.cast(zeros, DType::F32),
            });
            let mut inputs = vec![a, weights.codes, weights.scales];
            inputs.extend(zeros.transpose()?);
            self.add(Op::CodedMatMul(coding), inputs, DType::F32, [rows, &[lines]].concat())?
        } else {
            let decoded = self.decode(weights, coding, depth)?;
            let decoded = self.transpose(decoded, &[1, 0])?;
            self.matmul(a, decoded)?
        };
        let product = self.store_as(product, dtype)?;
        self.reshape(product, shape)
    }

    /// The number of lines in `weights`, once they are found to suit `coding` and `depth`.
    fn count_lines(&mut self, weights: CodedWeights, coding: Coding, depth: &Dim) -> Result<Dim> {
        let Coding { bits, block, .. } = coding;
        ensure!(matches!(bits, 2 | 4 | 8), "codes must have 2, 4 or 8 bits, not {bits}");
        ensure!(
            block > 0 && block.is_multiple_of(8 / bits),
            "a block of {block} codes of {bits} bits does not fill whole bytes"
        );
        ensure!(self.dtype(weights.codes) == DType::U8, "packed codes must be uint8");
        let scales = self.dtype(weights.scales);
        ensure!(scales == DType::F32 || scales.is_half(), "scales cannot be {scales}");
        let lines = self.shape(weights.codes).first().cloned().unwrap_or(Dim::ONE);
        let parts = [
            (Some(weights.codes), coding.bytes(depth), "the codes must cover the depth"),
            (Some(weights.scales), coding.blocks(depth), "there must be a scale for each block"),
            (weights.zeros, coding.blocks(depth), "there must be a zero for each block"),
        ];
        for (part, len, purpose) in parts {
            let Some(part) = part else { continue };
            let shape = self.shape(part).to_vec();
            ensure!(shape.len() == 2, "{purpose}, as a matrix and not {}", show_shape(&shape));
            self.require_equal(&shape[0], &lines, purpose)?;
            self.require_equal(&shape[1], &len, purpose)?;
        }
        Ok(lines)
    }

    /// `weights` as the float32 `[n, depth]`.
    fn decode(&mut self, weights: CodedWeights, coding: Coding, depth: &Dim) -> Result<Value> {
        let lines = self.shape(weights.codes)[0].clone();
        let blocks = coding.blocks(depth);
        let codes = self.unpack_bits(weights.codes, coding.bits)?;
        let mut inputs = vec![self.reshape(codes, [&lines, &blocks, &coding.block.into()])?];
        for part in [weights.scales].into_iter().chain(weights.zeros) {
            inputs.push(self.reshape(part, [&lines, &blocks, &Dim::ONE])?);
        }
        let decoded = self.map_all(&inputs, |inputs| {
            let code = inputs[0].cast(DType::F32);
            let middle = code.constant(i64::from(coding.middle()));
            let zero = inputs.get(2).map_or(middle, |zero| zero.cast(DType::F32));
            (code - zero) * inputs[1].cast(DType::F32)
        })?;
        let decoded = self.reshape(decoded, [lines, blocks * coding.block])?;
        self.narrow(decoded, 1, Dim::ZERO, depth.clone(), Dim::ONE)
    }
}
