//! The one small language that templates build and printers read.
//!
//! It is structured SSA over scalars, with one-dimensional blocks and grids. Indices are `u32` and
//! wrap, so a negative stride or offset needs no special case.

mod builder;
mod value;

use streamloom_graph::{BinaryOp, DType, Dim, Literal, UnaryOp};

pub(crate) use builder::{Builder, Var};
pub(crate) use value::Val;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Type {
    Bool,
    U32,
    I32,
    U64,
    I64,
    F32,
    F64,
    /// Four `F32`s, which only a load gives and only [`Expr::Lane`] takes.
    F32x4,
}

impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

/// The type that holds an element in a register. Those of under 32 bits are widened.
impl From<DType> for Type {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::Bool => Self::Bool,
            DType::U32 => Self::U32,
            DType::U64 => Self::U64,
            DType::I64 => Self::I64,
            DType::F16 | DType::F32 => Self::F32,
            DType::F64 => Self::F64,
            _ => Self::I32,
        }
    }
}

/// A position in [`Function::exprs`].
pub(crate) type Id = usize;

/// A position in [`Function::arrays`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArrayId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Literal(Literal),
    /// A scalar argument.
    Scalar(usize),
    Thread,
    /// The block's position along an axis of the grid.
    Block(usize),
    /// A loop's counter, or a variable: declared by its statement.
    Named,
    /// The present value of a variable.
    Read(Id),
    Unary(UnaryOp, Id),
    /// A remainder is of floats or of unsigned integers, which are never divided by zero. A shift is
    /// by a `U32` below the width.
    Binary(BinaryOp, Id, Id),
    MulAdd(Id, Id, Id),
    Select(Id, Id, Id),
    /// Between integers it changes the width or the sign, and not both.
    Cast(Id),
    /// An `F32` rounded to float16's precision and range.
    RoundToHalf(Id),
    /// The bits of a float, as a signed integer.
    Bits(Id),
    /// Zero where `when` is false, in which case the index may be anything.
    Load {
        array: ArrayId,
        index: Id,
        when: Option<Id>,
    },
    Lane(Id, usize),
    /// The value in the thread of this warp whose number differs by these bits. CUDA only.
    ShuffleXor(Id, u32),
}

#[derive(Debug)]
pub(crate) enum Stmt {
    Let(Id),
    Declare(Id, Id),
    Assign(Id, Id),
    /// One value, or four `F32`s at an index that is a multiple of 4.
    Store {
        array: ArrayId,
        index: Id,
        values: Vec<Id>,
    },
    AtomicMax {
        array: ArrayId,
        index: Id,
        value: Id,
    },
    If(Id, Vec<Stmt>),
    Loop {
        counter: Id,
        start: Id,
        end: Id,
        step: u32,
        body: Vec<Stmt>,
    },
    /// Leaves the innermost loop.
    Break,
    Barrier,
}

/// A buffer argument, or shared memory.
#[derive(Debug)]
pub(crate) struct Array {
    pub element: Type,
    /// What memory holds, if that is under 32 bits. Loads widen it, and stores wrap or round.
    pub packed: Option<DType>,
    /// The length, if it is shared memory.
    pub shared: Option<u32>,
    pub written: bool,
    pub atomic: bool,
    /// Whether it is ever accessed one element at a time, and ever four at a time.
    pub narrow: bool,
    pub wide: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub threads: u32,
    /// The buffer arguments come first, in order.
    pub arrays: Vec<Array>,
    pub scalars: Vec<Dim>,
    pub exprs: Vec<(Expr, Type)>,
    pub body: Vec<Stmt>,
}
