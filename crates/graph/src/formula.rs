//! Scalar computations, as lists of terms in which each refers to earlier ones.

use crate::error::ensure;
use crate::{DType, Dim, Float8, Result, bf16, f16};

/// A constant. Floats are kept as bits, so that formulas can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Literal {
    /// An integer, the bits of a uint64, or a bool as 0 or 1.
    Int(i64),
    /// The bits of an `f64`.
    Float(u64),
}

impl Literal {
    /// A float.
    pub fn float(value: f64) -> Self {
        Self::Float(value.to_bits())
    }

    /// The value as a float.
    pub fn as_f64(self) -> f64 {
        match self {
            Self::Int(value) => value as f64,
            Self::Float(bits) => f64::from_bits(bits),
        }
    }

    /// The value as an integer, rounded towards zero and saturated.
    pub fn as_i64(self) -> i64 {
        match self {
            Self::Int(value) => value,
            Self::Float(bits) => f64::from_bits(bits) as i64,
        }
    }

    /// The value converted as [`Term::Cast`] does it. An integer counts as signed.
    pub fn cast(self, to: DType) -> Self {
        let single = match self {
            Self::Int(value) => value as f32,
            Self::Float(_) => self.as_f64() as f32,
        };
        let (least, most) = to.int_range();
        let unused = 64 - to.bits();
        match (self, to) {
            (_, DType::Bool) => Self::Int(i64::from(self.as_f64() != 0.0)),
            (_, DType::F16) => Self::float(f16::from_f32(single).into()),
            (_, DType::BF16) => Self::float(bf16::from_f32(single).into()),
            _ if let Some(format) = Float8::of(to) => {
                Self::float(format.decode(format.encode(single)))
            }
            (_, DType::F32) => Self::float(single.into()),
            (_, DType::F64) => Self::float(self.as_f64()),
            (Self::Int(value), _) if to.is_signed() => Self::Int(value << unused >> unused),
            (Self::Int(value), _) => Self::Int(value & most as i64),
            (Self::Float(_), _) => Self::Int((self.as_f64() as i128).clamp(least, most) as i64),
        }
    }

    /// Decodes one little-endian element.
    pub fn from_bytes(dtype: DType, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..dtype.size()].copy_from_slice(&bytes[..dtype.size()]);
        let bits = u64::from_le_bytes(word);
        match dtype {
            DType::F16 => Self::float(f16::from_bits(bits as u16).into()),
            DType::BF16 => Self::float(bf16::from_bits(bits as u16).into()),
            DType::F32 => Self::float(f32::from_bits(bits as u32).into()),
            DType::F64 => Self::Float(bits),
            _ if let Some(format) = Float8::of(dtype) => Self::float(format.decode(bits as u8)),
            _ => Self::Int(bits as i64).cast(dtype),
        }
    }

    /// Appends the value as one little-endian element.
    pub fn write_bytes(self, dtype: DType, out: &mut Vec<u8>) {
        match dtype {
            DType::F16 => out.extend(f16::from_f32(self.as_f64() as f32).to_le_bytes()),
            DType::BF16 => out.extend(bf16::from_f32(self.as_f64() as f32).to_le_bytes()),
            DType::F32 => out.extend((self.as_f64() as f32).to_le_bytes()),
            DType::F64 => out.extend(self.as_f64().to_le_bytes()),
            _ if let Some(format) = Float8::of(dtype) => {
                out.push(format.encode(self.as_f64() as f32));
            }
            _ => out.extend(&self.as_i64().to_le_bytes()[..dtype.size()]),
        }
    }
}

/// A function of one scalar. `Neg` and `Abs` take any number, `Not` a bool or an integer, and the
/// rest floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are those of mathematics")]
pub enum UnaryOp {
    Neg,
    Abs,
    Not,
    Sqrt,
    Exp,
    Log,
    Tanh,
    Erf,
    Sin,
    Cos,
    Atan,
    Floor,
    Ceil,
    /// To the nearest integer, and halves to the even one.
    Round,
    /// Gives a bool.
    IsNan,
}

/// A function of two scalars of one type. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the names are those of mathematics")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero, and dividing one by zero gives zero. Arithmetic on sizes is done
    /// on the host, where dividing by a size of zero may instead cancel out or fail the run.
    Div,
    /// With the sign of the dividend. An integer's remainder by zero is zero.
    Rem,
    /// Of floats.
    Pow,
    /// NaN if either is.
    Min,
    /// NaN if either is.
    Max,
    Equal,
    Less,
    LessOrEqual,
    And,
    Or,
    Xor,
    /// Of integers. An amount that is negative, or the width or more, shifts every bit out.
    ShiftLeft,
    /// As `ShiftLeft`. A signed integer keeps its sign.
    ShiftRight,
}

impl BinaryOp {
    /// Whether the result is a bool whatever the operands are.
    pub fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessOrEqual)
    }
}

/// A position in a [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TermId(pub usize);

/// One step of a [`Formula`], whose leaves are `L`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term<L> {
    /// A value from outside.
    Leaf(L),
    /// A constant.
    Literal(Literal),
    /// A size, which lies within the range of int32.
    Dim(Dim),
    /// A function of one term.
    Unary(UnaryOp, TermId),
    /// A function of two terms.
    Binary(BinaryOp, TermId, TermId),
    /// The second if the first is true, else the third.
    Select(TermId, TermId, TermId),
    /// A conversion. Integers wrap; floats round towards zero, saturate, and take NaN to zero.
    /// What is too large for a narrower float becomes an infinity, or NaN if that type has none.
    Cast(TermId),
    /// A float32 as a 16-bit float. It keeps its precision until it is stored or enters a tensor core,
    /// so nothing is rounded, and nothing overflows, between the operators of one kernel.
    StoreAs(TermId),
}

impl<L> Term<L> {
    /// The terms that this one reads, leaving aside any that a leaf names.
    pub fn operands(&self) -> impl Iterator<Item = TermId> + use<L> {
        let operands = match *self {
            Self::Leaf(_) | Self::Literal(_) | Self::Dim(_) => [None; 3],
            Self::Unary(_, a) | Self::Cast(a) | Self::StoreAs(a) => [Some(a), None, None],
            Self::Binary(_, a, b) => [Some(a), Some(b), None],
            Self::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        operands.into_iter().flatten()
    }
}

/// A scalar computation. Equal terms are stored once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Formula<L> {
    terms: Vec<(Term<L>, DType)>,
}

impl<L> Default for Formula<L> {
    fn default() -> Self {
        Self { terms: Vec::new() }
    }
}

impl<L: PartialEq> Formula<L> {
    /// Every term with its type, in an order in which they can be computed.
    pub fn terms(&self) -> &[(Term<L>, DType)] {
        &self.terms
    }

    /// The type of a term.
    pub fn dtype(&self, id: TermId) -> DType {
        self.terms[id.0].1
    }

    /// The leaves, in order.
    pub fn leaves(&self) -> impl Iterator<Item = &L> {
        self.terms.iter().filter_map(|(term, _)| match term {
            Term::Leaf(leaf) => Some(leaf),
            _ => None,
        })
    }

    /// The sizes that it computes with.
    pub fn sizes(&self) -> impl Iterator<Item = &Dim> {
        self.terms.iter().filter_map(|(term, _)| match term {
            Term::Dim(dim) => Some(dim),
            _ => None,
        })
    }

    /// Adds a term of type `dtype`, unchecked.
    pub fn push(&mut self, term: Term<L>, dtype: DType) -> TermId {
        let entry = (term, dtype);
        TermId(self.terms.iter().position(|other| *other == entry).unwrap_or_else(|| {
            self.terms.push(entry);
            self.terms.len() - 1
        }))
    }

    /// Copies in the terms of `other`, with `leaf` supplying what each of its leaves stands for; it
    /// also sees where the earlier terms went. Returns where each term went.
    pub fn inline<M: PartialEq>(
        &mut self,
        other: &Formula<M>,
        mut leaf: impl FnMut(&mut Self, &M, DType, &[TermId]) -> TermId,
    ) -> Vec<TermId> {
        let mut ids: Vec<TermId> = Vec::with_capacity(other.terms.len());
        for (term, dtype) in &other.terms {
            let term = match term {
                Term::Leaf(inner) => {
                    let id = leaf(self, inner, *dtype, &ids);
                    ids.push(id);
                    continue;
                }
                Term::Literal(value) => Term::Literal(*value),
                Term::Dim(dim) => Term::Dim(dim.clone()),
                Term::Unary(op, a) => Term::Unary(*op, ids[a.0]),
                Term::Binary(op, a, b) => Term::Binary(*op, ids[a.0], ids[b.0]),
                Term::Select(a, b, c) => Term::Select(ids[a.0], ids[b.0], ids[c.0]),
                Term::Cast(a) => match self.terms[ids[a.0].0].0 {
                    // It has not been stored, so it is still the float32 that it was.
                    Term::StoreAs(wide) if *dtype == DType::F32 => {
                        ids.push(wide);
                        continue;
                    }
                    _ => Term::Cast(ids[a.0]),
                },
                Term::StoreAs(a) => Term::StoreAs(ids[a.0]),
            };
            ids.push(self.push(term, *dtype));
        }
        ids
    }

    /// Checks that every function is given types that it takes.
    pub(crate) fn check(&self) -> Result<()> {
        for (term, _) in &self.terms {
            match *term {
                Term::Unary(op, a) => {
                    let dtype = self.dtype(a);
                    let fits = match op {
                        UnaryOp::Neg | UnaryOp::Abs => dtype != DType::Bool,
                        UnaryOp::Not => !dtype.is_float(),
                        _ => dtype.is_float(),
                    };
                    ensure!(fits, "{op:?} does not take {dtype}");
                }
                Term::Binary(op, a, b) => {
                    let dtype = self.dtype(a);
                    let other = self.dtype(b);
                    ensure!(dtype == other, "{op:?} needs one type, not {dtype} and {other}");
                    let fits = match op {
                        BinaryOp::Equal => true,
                        BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => !dtype.is_float(),
                        BinaryOp::ShiftLeft | BinaryOp::ShiftRight => dtype.is_integer(),
                        BinaryOp::Pow => dtype.is_float(),
                        _ => dtype != DType::Bool,
                    };
                    ensure!(fits, "{op:?} does not take {dtype}");
                }
                Term::Select(condition, a, b) => {
                    let [condition, a, b] = [condition, a, b].map(|id| self.dtype(id));
                    ensure!(condition == DType::Bool, "a condition must be bool, not {condition}");
                    ensure!(a == b, "a choice needs one type, not {a} and {b}");
                }
                _ => {}
            }
        }
        Ok(())
    }
}
