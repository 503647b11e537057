//! The primitives, and the nodes that apply them.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    BinaryOp, Coding, DType, Dim, Formula, Graph, IndexMap, Initial, Literal, PackCall, PackOutput,
    Panels, Regions, Symbol, Term, TermId, Unique,
};

/// A tensor in a graph: the result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) usize);

impl Value {
    /// The position of the node among the graph's.
    #[doc(hidden)]
    pub fn index(self) -> usize {
        self.0
    }

    /// The value of the node at this position.
    #[doc(hidden)]
    pub fn at(index: usize) -> Self {
        Self(index)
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
    #[doc(hidden)]
    pub fn operator(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Product => BinaryOp::Mul,
            Self::Min => BinaryOp::Min,
            Self::Max => BinaryOp::Max,
        }
    }

    /// The result for no elements.
    #[doc(hidden)]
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
///
/// The planner may give a float32 product, convolution, pool or attention 16-bit floats to read, and
/// an int32 product or convolution 8-bit integers.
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
    /// `[batch.., m, k]` times the transpose of [coded weights](crate::CodedWeights), whose parts are the
    /// other inputs.
    CodedMatMul(Coding),
    /// `[.., k]` times weights of `[panels, elements]`, laid out for a CPU's vectors. Only the planner
    /// makes one.
    Panels(Panels),
    /// `[batch, channels, spatial..]` correlated with `[filters, channels / groups, taps..]`. If
    /// those are 8-bit integers, a third input may be the scalar that the padding reads as.
    Conv {
        /// The number of groups into which channels and filters are divided.
        groups: u32,
        /// One for each spatial axis.
        windows: Vec<Window>,
    },
    /// A 3x3 convolution of `[batch, channels, height, width]` with no stride, dilation or groups, by
    /// Winograd's F(2x2, 3x3). The weights are already transformed, to `[16, filters, channels]`. Only
    /// the planner makes one.
    Winograd(Vec<Window>),
    /// `softmax(scores(q × k)) × v`, over the inputs `[batch.., m, depth]`, `[batch.., depth, keys]` and
    /// `[batch.., keys, n]`, and then any of `[batch.., m, keys]`. Only the planner makes one.
    Attention(Box<Attention>),
    /// The value of the variable of this index at the start of a run.
    Variable(usize),
    /// The int32 positions that sort each row of `[rows, items, width]`, or as many of the first as its
    /// shape has. Items compare element by element, NaN is greatest, and ties keep their order.
    Argsort {
        /// Whether the greatest comes first.
        descending: bool,
    },
    /// The running reduction along the middle axis of `[outer, items, inner]`, whose elements have 32
    /// bits or more.
    Scan(Reduction),
    /// `[rows, width]` with some rows replaced by updates, or joined with them, for which elements must
    /// have 32 bits or more. The other inputs are the int32 row of each update, which is in range; the
    /// positions that sort those; and the `[updates, width]` themselves.
    Scatter(Option<Reduction>),
    /// Goes through each row of boxes, and gives an int32 1 for each that no kept one covers, which is then
    /// kept. The inputs are the float32 `[rows, 4, boxes]`, with two low edges and then two high ones; an
    /// int32 `[rows, boxes]` that is 1 for each candidate and else 0; the float32 share of their union that two
    /// boxes may have in common; and the int32 most that a row keeps, which is not negative.
    Suppress,
    /// Pools each bin of each box, and gives `[boxes, rows, columns, channels]`. The inputs are the floats `[images,
    /// height, width, channels]`; the int32 image of each box, which is in range; and the numbers of the bins,
    /// as `[boxes, rows, 5]` and `[boxes, columns, 5]`.
    Regions(Regions),
    /// A pack. The node is its first output.
    Call(Unique<PackCall>),
    /// A branch or loop over the inputs. The node itself has no value.
    Control(Unique<Control>),
    /// An output of the call, branch or loop that is the input.
    Output(usize),
    /// Binds a symbol to each element of the input. The node itself has no value.
    Read(Vec<Symbol>),
}

impl Op {
    /// Whether it is the core of its kernel: a product, convolution, pool or attention.
    pub fn is_core(&self) -> bool {
        matches!(
            self,
            Self::MatMul
                | Self::CodedMatMul(_)
                | Self::Panels(_)
                | Self::Conv { .. }
                | Self::Winograd(_)
                | Self::Pool { .. }
                | Self::Attention(_)
        )
    }

    /// Whether it has kernels of its own, which take their operands whole and dense, so that nothing is
    /// fused into it.
    pub fn is_unfused(&self) -> bool {
        matches!(
            self,
            Self::Argsort { .. }
                | Self::Scan(_)
                | Self::Scatter(_)
                | Self::Suppress
                | Self::Regions(_)
                | Self::Call(_)
        )
    }

    /// Whether its value simply appears in memory, so that no fused kernel computes it and no folding can.
    pub fn is_opaque(&self) -> bool {
        self.is_unfused() || matches!(self, Self::Input(_) | Self::Variable(_) | Self::Output(_))
    }
}

/// What an [`Op::Attention`] does between its two products.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// Leaf 0 is `q × k`, and leaves from 3 on are those inputs.
    pub scores: Formula<usize>,
    /// The term that is the score.
    pub result: TermId,
    /// Which queries give zeros.
    pub zeroed: ZeroedRows,
    /// If the scores are causal: they are minus infinity wherever `key > query + lookahead`.
    pub lookahead: Option<Dim>,
    /// How many neighbouring heads share their keys and values. The last axis of the batch is shorter
    /// by this factor in those two inputs.
    pub group: u32,
}

/// The rows whose softmax is NaN, but to which an [`Attention`] gives weights of zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ZeroedRows {
    /// There are none.
    None,
    /// Those that are wholly masked: for every key this term of the scores, which does not depend on
    /// `q × k`, is true, and the score is minus infinity.
    Masked(TermId),
    /// All of them.
    All,
}

impl ZeroedRows {
    /// The same, once the terms of the scores have gone to `ids`.
    pub fn moved(self, ids: &[TermId]) -> Self {
        match self {
            Self::Masked(is_hidden) => Self::Masked(ids[is_hidden.0]),
            other => other,
        }
    }
}

/// A node that runs other graphs.
#[derive(Debug)]
pub enum Control {
    /// See [`Builder::case`](crate::Builder::case).
    Case {
        /// Which branch runs.
        index: Dim,
        /// The branches.
        branches: Vec<Graph>,
    },
    /// See [`Builder::while_loop`](crate::Builder::while_loop).
    Loop {
        /// How many trips there are.
        trips: Trips,
        /// One trip.
        body: Box<Graph>,
        /// How many of the inputs are state.
        state: usize,
    },
}

/// What ends a loop.
#[derive(Clone, Debug)]
pub enum Trips {
    /// Unless this is 0 there is a first trip. The body's first output says whether another follows.
    While(Dim),
    /// There are this many, and the body has no such output.
    Counted(Dim),
}

impl Trips {
    /// What must be known before the first trip.
    pub fn size(&self) -> &Dim {
        let (Self::While(size) | Self::Counted(size)) = self;
        size
    }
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

impl Node {
    /// Its outputs, when a kernel that is not fused computes it. Only a pack can have several.
    pub fn unfused_outputs(&self) -> Vec<PackOutput> {
        let initial = match &self.op {
            Op::Call(call) => return call.outputs.clone(),
            Op::Scatter(_) => Initial::Input(0),
            _ => Initial::Undefined,
        };
        vec![PackOutput { dtype: self.dtype, shape: self.shape.clone(), initial }]
    }

    /// The term of a map that is one function of its one input.
    pub fn sole_term(&self) -> Option<&Term<usize>> {
        match &self.op {
            Op::Map { formula, result: TermId(1) } if formula.terms().len() == 2 => {
                (self.inputs.len() == 1).then(|| &formula.terms()[1].0)
            }
            _ => None,
        }
    }

    /// Visits each symbol that the node's shape or meaning depends on.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let mut dims: Vec<&Dim> = self.shape.iter().collect();
        match &self.op {
            Op::Dims(own) => dims.extend(own),
            Op::View(map) | Op::Gather { map, .. } => {
                dims.extend(
                    map.start()
                        .iter()
                        .chain((0..self.shape.len()).filter_map(|axis| Some(&map.step(axis)?.1))),
                );
            }
            Op::Map { formula, .. } => dims.extend(formula.sizes()),
            Op::Attention(it) => dims.extend(it.scores.sizes().chain(&it.lookahead)),
            Op::Conv { windows, .. } | Op::Pool { windows, .. } | Op::Winograd(windows) => {
                dims.extend(windows.iter().flat_map(|it| &it.pads))
            }
            Op::Panels(it) => dims.extend(it.windows().iter().flat_map(|it| &it.pads)),
            Op::Call(call) => dims.extend(call.outputs.iter().flat_map(|output| &output.shape)),
            Op::Control(control) => match &**control {
                Control::Case { index, .. } => dims.push(index),
                Control::Loop { trips, .. } => dims.push(trips.size()),
            },
            _ => {}
        }
        dims.into_iter().for_each(|dim| dim.for_each_symbol(visit));
    }
}
