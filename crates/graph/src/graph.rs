use std::sync::Arc;

use bytes::Bytes;

use crate::{BinaryOp, DType, Dim, Formula, IndexMap, Literal, Port, Signature, TermId};

/// A tensor in a graph: the result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

impl Value {
    /// The position of the node among the graph's.
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0
    }
}

/// How a reduction combines elements. The minimum and maximum are NaN if any element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are those of mathematics")]
pub enum Reduction {
    Sum,
    Product,
    Min,
    Max,
}

impl Reduction {
    /// The function that joins two partial results.
    pub fn operator(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Literal {
        Literal::float(match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::Min => f64::INFINITY,
            Self::Max => f64::NEG_INFINITY,
        })
        .cast(dtype)
    }
}

/// How a window slides along one spatial axis. Taps that fall in the padding are left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// The number of taps.
    pub size: u32,
    /// The distance between neighbouring windows.
    pub stride: u32,
    /// The distance between neighbouring taps.
    pub dilation: u32,
    /// The padding before and after the axis.
    pub pads: [Dim; 2],
}

impl Window {
    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> Dim {
        (Dim::from(self.size) - 1) * self.dilation + 1
    }

    /// How many windows fit along an axis of size `input`.
    pub fn count(&self, input: &Dim) -> Dim {
        (input + &self.pads[0] + &self.pads[1] - self.span()).floor_div(self.stride) + 1
    }
}

/// A primitive. Broadcasting is always explicit, as a [`View`](Self::View).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The graph's input of this index.
    Input(usize),
    /// Little-endian elements, perhaps unaligned.
    Constant(Bytes),
    /// A small integer tensor whose elements are sizes.
    Dims(Vec<Dim>),
    /// 0, 1, 2 and so on, along one axis.
    Iota,
    /// The input seen through a map from this node's coordinates.
    View(IndexMap),
    /// The input's elements in row-major order, under a shape that merges some of its axes.
    Reshape,
    /// A function of the inputs, which have this node's shape, element by element.
    Map {
        /// Its leaves are positions among the inputs.
        formula: Formula<usize>,
        /// The term that is the result.
        result: TermId,
    },
    /// The inputs joined along an axis.
    Concat(usize),
    /// Elements of the first input, picked by the second, which has this node's shape. Negative
    /// indices count from the end; one out of range makes the run fail.
    Gather {
        /// The axis of the data that is indexed.
        axis: usize,
        /// From this node's coordinates to the data's others.
        map: IndexMap,
    },
    /// The input reduced along some axes, which stay, with size 1.
    Reduce {
        /// How.
        reduction: Reduction,
        /// In ascending order. None has the constant size 1 in the input.
        axes: Vec<usize>,
    },
    /// `[batch, channels, spatial..]` reduced over sliding windows.
    Pool {
        /// How.
        reduction: Reduction,
        /// One for each spatial axis.
        windows: Vec<Window>,
    },
    /// `[batch.., m, k]` times `[batch.., k, n]`.
    MatMul,
    /// `[batch, channels, spatial..]` correlated with `[filters, channels / groups, taps..]`.
    Conv {
        /// The number of groups into which channels and filters are divided.
        groups: u32,
        /// One for each spatial axis.
        windows: Vec<Window>,
    },
}

/// A primitive applied to earlier nodes.
#[derive(Clone, Debug)]
pub struct Node {
    /// The name that messages use. The nodes that make up one operator share it.
    pub name: Arc<str>,
    /// What it computes.
    pub op: Op,
    /// From what.
    pub inputs: Vec<Value>,
    /// The result's type.
    pub dtype: DType,
    /// The result's shape.
    pub shape: Vec<Dim>,
}

/// A finished graph, made by a [`Builder`](crate::Builder).
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Value>,
    pub(crate) signature: Signature,
}

impl Graph {
    /// What the graph takes.
    pub fn inputs(&self) -> &[Port] {
        &self.signature.inputs
    }

    /// What the graph gives.
    pub fn outputs(&self) -> &[Port] {
        &self.signature.outputs
    }

    /// Both, with the conditions on their sizes.
    #[doc(hidden)]
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The nodes, each after its inputs; the value of each output; and the signature.
    #[doc(hidden)]
    pub fn into_parts(self) -> (Vec<Node>, Vec<Value>, Signature) {
        (self.nodes, self.outputs, self.signature)
    }
}
