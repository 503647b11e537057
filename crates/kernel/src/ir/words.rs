//! Bytes, four to a word.

use std::array::from_fn;

use streamloom_graph::{BinaryOp, DType};

use super::{ArrayId, Builder, Expr, Type, Val};

impl Val<'_> {
    /// `count` bits of a word, from bit `first` up.
    pub fn bit_field(self, first: u32, count: u32) -> Self {
        (self >> first).binary(BinaryOp::And, (1 << count) - 1)
    }

    /// A word's bytes, which are of `dtype`, from the lowest up.
    pub(super) fn split_bytes(self, dtype: DType) -> [Self; 4] {
        from_fn(|byte| {
            let first = 8 * byte as u32;
            match dtype.is_signed() {
                true => (self << (24 - first)).cast(Type::I32) >> 24,
                false => self.bit_field(first, 8).cast(Type::I32),
            }
        })
    }

    /// The word that holds up to four bytes, from the lowest up.
    pub fn join_bytes(bytes: &[Self]) -> Self {
        let placed = (0..)
            .zip(bytes)
            .map(|(at, it): (u32, _)| it.cast(Type::U32).bit_field(0, 8) << (8 * at));
        placed.reduce(|word, byte| word.binary(BinaryOp::Or, byte)).expect("there is a byte")
    }
}

impl Builder {
    /// Loads 1 word or 4 from a buffer of bytes, at an index that is a multiple of their size.
    pub fn load_words<'b>(
        &'b self,
        array: ArrayId,
        index: Val<'b>,
        count: u32,
        when: Option<Val<'b>>,
    ) -> Vec<Val<'b>> {
        self.load_paged(array, index, when, |array, index, when| {
            self.touch(array, 4, false);
            let load = Expr::Load { array, index: index.id, when: when.map(|when| when.id) };
            match count {
                1 => vec![self.pure(load, Type::U32)],
                _ => self.pure(load, Type::U32x4).lanes(Type::U32).into(),
            }
        })
    }
}
