//! Operators on IR values. Arithmetic on indices is simplified as it is built.

use std::ops;

use streamloom_graph::{BinaryOp, DType, Dim, Literal, UnaryOp};

use super::{Builder, Expr, Id, Type};

/// A value in a function that is being built.
#[derive(Clone, Copy)]
pub(crate) struct Val<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: Id,
}

/// A value, or an index that can be made into one.
pub(crate) trait IntoVal<'b> {
    fn value(self, builder: &'b Builder) -> Val<'b>;
}

impl<'b> IntoVal<'b> for Val<'b> {
    fn value(self, _: &'b Builder) -> Val<'b> {
        self
    }
}

impl<'b> IntoVal<'b> for u32 {
    fn value(self, builder: &'b Builder) -> Val<'b> {
        builder.index(self)
    }
}

impl<'b> IntoVal<'b> for &Dim {
    fn value(self, builder: &'b Builder) -> Val<'b> {
        builder.size(self)
    }
}

impl<'b> Val<'b> {
    pub fn ty(self) -> Type {
        self.builder.expr(self.id).1
    }

    /// The value of a constant index.
    pub fn constant(self) -> Option<u32> {
        match self.builder.expr(self.id) {
            (Expr::Literal(Literal::Int(value)), Type::U32) => Some(value as u32),
            _ => None,
        }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        let ty = if op == UnaryOp::IsNan { Type::Bool } else { self.ty() };
        self.builder.pure(Expr::Unary(op, self.id), ty)
    }

    pub fn binary(self, op: BinaryOp, other: impl IntoVal<'b>) -> Self {
        let builder = self.builder;
        let other = other.value(self.builder);
        match (op, self.constant(), other.constant()) {
            (BinaryOp::Add, Some(a), Some(b)) => builder.index(a.wrapping_add(b)),
            (BinaryOp::Sub, Some(a), Some(b)) => builder.index(a.wrapping_sub(b)),
            (BinaryOp::Mul, Some(a), Some(b)) => builder.index(a.wrapping_mul(b)),
            (BinaryOp::Div, Some(a), Some(b @ 1..)) => builder.index(a / b),
            (BinaryOp::Min, Some(a), Some(b)) => builder.index(a.min(b)),
            (BinaryOp::Add, Some(0), _) | (BinaryOp::Mul, Some(1), _) => other,
            (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Xor, _, Some(0))
            | (BinaryOp::ShiftLeft | BinaryOp::ShiftRight, _, Some(0))
            | (BinaryOp::Mul, Some(0), _) => self,
            (BinaryOp::Mul | BinaryOp::Div, _, Some(1)) | (BinaryOp::Div, Some(0), _) => self,
            // Only code that never runs divides by a size of zero, but compilers reject it.
            (BinaryOp::Mul | BinaryOp::Div, _, Some(0)) => other,
            _ => {
                let ty = if op.compares() { Type::Bool } else { self.ty() };
                builder.pure(Expr::Binary(op, self.id, other.id), ty)
            }
        }
    }

    pub fn less(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Less, other)
    }

    pub fn min(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn equal(self, other: impl IntoVal<'b>) -> Self {
        self.binary(BinaryOp::Equal, other)
    }

    /// `self × factor + addend`, rounded once where the device can.
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        match self.ty().is_float() {
            true => self.builder.pure(Expr::MulAdd(self.id, factor.id, addend.id), self.ty()),
            false => self * factor + addend,
        }
    }

    pub fn select(self, then: Self, otherwise: Self) -> Self {
        self.builder.pure(Expr::Select(self.id, then.id, otherwise.id), then.ty())
    }

    pub fn cast(self, to: Type) -> Self {
        match (self.ty(), to) {
            (from, to) if from == to => self,
            (Type::I32, Type::U64) => self.cast(Type::I64).cast(to),
            (Type::U32, Type::I64) => self.cast(Type::U64).cast(to),
            (Type::I64, Type::U32) => self.cast(Type::I32).cast(to),
            (Type::U64, Type::I32) => self.cast(Type::U32).cast(to),
            _ => self.builder.pure(Expr::Cast(self.id), to),
        }
    }

    pub fn round_to_half(self, dtype: DType) -> Self {
        self.builder.pure(Expr::RoundToHalf(dtype, self.id), Type::F32)
    }

    pub fn bits(self) -> Self {
        let ty = if self.ty() == Type::F64 { Type::I64 } else { Type::I32 };
        self.builder.pure(Expr::Bits(self.id), ty)
    }

    /// Both conditions, where a missing one is true.
    pub fn both(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        [a, b].into_iter().flatten().reduce(|a, b| a.binary(BinaryOp::And, b))
    }
}

impl<'b, T: IntoVal<'b>> ops::Rem<T> for Val<'b> {
    type Output = Self;
    fn rem(self, other: T) -> Self {
        let other = other.value(self.builder);
        match (self.constant(), other.constant()) {
            (_, Some(0 | 1)) | (Some(0), _) => self.builder.index(0),
            (Some(a), Some(b)) => self.builder.index(a % b),
            _ => self.builder.pure(Expr::Binary(BinaryOp::Rem, self.id, other.id), Type::U32),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'b, T: IntoVal<'b>> ops::$trait<T> for Val<'b> {
            type Output = Self;
            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);
