//! The buffer arguments of a launch.

use streamloom_graph::DType;

/// How a launch touches an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    /// A position in [`Fused::operands`](crate::Fused::operands), or past them, in
    /// [`Resized::scratch`](crate::Resized::scratch).
    pub operand: usize,
    /// Whether it reads.
    pub reads: bool,
    /// Whether it writes.
    pub writes: bool,
    /// Whether it updates atomically. A scratch buffer that is updated must start as zeros.
    pub atomic: bool,
    /// The first byte and the length of what is bound, if the operand is too large to bind whole.
    pub page: Option<[u64; 2]>,
}

impl Use {
    /// An operand that is bound whole, and not touched.
    pub fn new(operand: usize) -> Self {
        Self { operand, reads: false, writes: false, atomic: false, page: None }
    }

    pub(crate) fn reading(operand: usize) -> Self {
        Self { reads: true, ..Self::new(operand) }
    }

    pub(crate) fn writing(operand: usize) -> Self {
        Self { writes: true, ..Self::new(operand) }
    }

    /// The entry for `operand`, added if it is missing.
    pub(crate) fn of(uses: &mut Vec<Use>, operand: usize) -> &mut Use {
        let index = uses.iter().position(|it| it.operand == operand).unwrap_or_else(|| {
            uses.push(Use::new(operand));
            uses.len() - 1
        });
        &mut uses[index]
    }
}

/// A buffer argument, as a kernel's code sees it.
#[derive(Clone, Copy)]
pub(crate) struct TypedBuffer {
    pub operand: usize,
    pub dtype: DType,
}

impl TypedBuffer {
    /// One for each of `uses`, given the type of each operand.
    pub fn of(uses: &[Use], dtypes: &[DType]) -> Vec<Self> {
        uses.iter().map(|it| Self { operand: it.operand, dtype: dtypes[it.operand] }).collect()
    }
}
