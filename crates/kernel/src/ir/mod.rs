//! The one small language that templates build and printers read.
//!
//! It is structured SSA over scalars, with one-dimensional blocks and grids. Indices are `u32` and
//! wrap, so a negative stride or offset needs no special case.

mod builder;
mod check;
mod cooperative;
mod value;
mod words;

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
    /// Four `F32`s, which only [`Expr::Lane`] takes.
    F32x4,
    /// Four words of packed factors, likewise.
    U32x4,
    /// Four `I32`s, likewise. Only CUDA has these.
    I32x4,
}

impl Type {
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The vector of four of these.
    fn four(self) -> Self {
        match self {
            Self::F32 => Self::F32x4,
            Self::U32 => Self::U32x4,
            Self::I32 => Self::I32x4,
            other => unreachable!("there is no vector of {other:?}"),
        }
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
            DType::F16 | DType::BF16 | DType::F32 => Self::F32,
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
    /// An `F32` rounded to the precision and range of a 16-bit float.
    RoundToHalf(DType, Id),
    /// The bits of a float, as a signed integer.
    Bits(Id),
    /// Zero where `when` is false, in which case the index may be anything. From an array of bytes, a
    /// `U32` or a `U32x4` is the aligned words that start there.
    Load {
        array: ArrayId,
        index: Id,
        when: Option<Id>,
    },
    Lane(Id, usize),
    Cuda(CudaExpr),
}

/// The expressions that only CUDA has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CudaExpr {
    /// The value in the thread of this warp whose number differs by these bits.
    ShuffleXor(Id, u32),
    /// Two to this power, to about 22 bits, with a subnormal result flushed to zero.
    QuickExp2(Id),
    /// The error function, to a few parts in 100,000 near zero and a millionth elsewhere.
    QuickErf(Id),
    /// A quotient to about 22 bits.
    QuickDiv(Id, Id),
    /// The greater of two `F32`s, or the one that is not NaN.
    MaxNumber(Id, Id),
    /// `F32`s rounded into one word of a tensor core's factor: two for a 16-bit type, one for float32.
    Pack(DType, Vec<Id>),
    /// The `F32` that a word holds.
    AsFloat(Id),
    /// A word that holds a float32, rounded to TF32.
    RoundToTf32(Id),
    /// Four 8x8 matrices of 16-bit elements from the staging memory. Each thread of the warp gives the
    /// offset of one row, and gets a word of each matrix.
    LoadMatrices { offset: Offset, transposed: bool },
    /// One or two words from the staging memory, in the first lanes of a `U32x4`.
    LoadStaged { offset: Offset, count: u32 },
    /// The `F32` whose bits are `word & mask | others`, in one instruction.
    MaskedFloat { word: Id, mask: u32, others: u32 },
    /// `sum` plus the products of two words' bytes, which are of these types.
    DotBytes { factors: [DType; 2], words: [Id; 2], sum: Id },
    /// `a × b + sums` by the warp's tensor cores, on this thread's fragments of each.
    MatrixMulAdd { factors: [DType; 2], a: [Id; 4], b: [Id; 2], sums: [Id; 4] },
    /// Counts this block's arrival at a counter that starts as zero, and tells all its threads whether
    /// it is the last of `count`. The last sees all that the others have stored, and leaves zero again.
    IsLastBlock { counters: ArrayId, index: Id, count: Id },
}

/// A place in memory: in bytes for the staging memory, and else in elements. An instruction adds the constant for nothing, where a
/// compiler that saw the sum would keep each in a register of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Offset<T = Id> {
    pub varying: T,
    pub constant: u32,
}

/// Where a copy's source is kept after it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Caching {
    /// In the device's cache alone.
    Device,
    /// Also in the multiprocessor's, for a block that will read it again.
    Multiprocessor,
}

/// The statements that only CUDA has.
#[derive(Debug)]
pub(crate) enum CudaStmt {
    /// Starts to copy 16 bytes to the staging memory. Only `bytes` of them are read, and the rest are zero.
    StartCopy { offset: Offset, array: ArrayId, index: Offset, bytes: Id, caching: Caching },
    /// Makes a group of the copies that this thread has started since the last one.
    CommitCopies,
    /// Waits until at most this many of the thread's groups are unfinished.
    AwaitCopies(u32),
    /// Writes two or four words to the staging memory.
    StoreWords { offset: Offset, words: Vec<Id> },
    /// Waits for the launches before this one, and then lets the next one start.
    AwaitEarlierLaunches,
}

#[derive(Debug)]
pub(crate) enum Stmt {
    Let(Id),
    Declare(Id, Id),
    Assign(Id, Id),
    /// One value, or four at an index that is a multiple of 4.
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
    Cuda(CudaStmt),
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
    /// Whether a block reads what others of its launch have written.
    pub between_blocks: bool,
    /// Whether a compiler must not move its loads past a barrier, closer to where they are used.
    pub loads_early: bool,
    /// Whether it is ever accessed one element at a time, and ever four at a time.
    pub narrow: bool,
    pub wide: bool,
}

impl Array {
    /// The 16-bit float type that memory holds, if it holds one.
    pub fn half(&self) -> Option<DType> {
        self.packed.filter(|dtype| dtype.is_half())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub threads: u32,
    /// The blocks whose registers must fit a multiprocessor together, if that is more than one.
    pub resident_blocks: Option<u32>,
    /// A line that tells a reader of the source which variant this is.
    pub summary: Option<String>,
    /// The bytes of the staging memory: shared memory that holds the factors of tensor cores.
    pub staging_bytes: u32,
    /// If it waits for earlier launches itself, the buffers that it reads before that.
    pub early_reads: Option<Vec<ArrayId>>,
    /// The buffer arguments come first, in order.
    pub arrays: Vec<Array>,
    pub scalars: Vec<Dim>,
    /// Whether those lie in one more buffer, and are not arguments. Only CUDA has this.
    pub scalars_in_memory: bool,
    pub exprs: Vec<(Expr, Type)>,
    pub body: Vec<Stmt>,
}
