//! An operator's row: its name, the function that imports it, and the rules that apply to it.

use streamloom_graph::Value;

use crate::Result;
use crate::item::Item;
use crate::node::Node;

/// The operators of one file. [`all`](super::all) says which domain they belong to.
pub(super) type Table = &'static [Operator];

/// Adds a node's computation to the graph, and returns its outputs.
pub(super) type Import<T> = fn(&mut Node<'_, '_>) -> Result<Vec<T>>;

pub(crate) struct Operator {
    pub name: &'static str,
    pub(super) function: Function,
    /// Whether it sees 16-bit floats as they are, and not as float32.
    pub(super) has_own_types: bool,
    /// For its first outputs. Any others are like its first input.
    pub(super) output_types: &'static [OutputType],
    /// Any input after this many is refused.
    pub known_inputs: usize,
    /// Before this opset it meant something else, and is refused.
    pub(super) oldest: i64,
    /// Whether, before opset 7, attributes say how its second input lines up with the first.
    pub(super) is_aligned_by_attributes: bool,
    /// Whether a node's subgraphs become graphs of their own.
    pub(super) has_body: fn(&Node<'_, '_>) -> bool,
}

#[derive(Clone, Copy)]
pub(super) enum Function {
    OfTensors(Import<Value>),
    /// It also takes or gives sequences and optionals.
    OfItems(Import<Item>),
}

/// What an output that was computed as float32 is stored as.
#[derive(Clone, Copy)]
pub(super) enum OutputType {
    /// As a 16-bit float, if the input at this position is one.
    Like(usize),
    Float32,
}

/// The row of an operator on tensors, with the rules that most have.
pub(super) const fn operator(name: &'static str, import: Import<Value>) -> Operator {
    Operator {
        name,
        function: Function::OfTensors(import),
        has_own_types: false,
        output_types: &[],
        known_inputs: usize::MAX,
        oldest: 1,
        is_aligned_by_attributes: false,
        has_body: |_| false,
    }
}

/// The row of one that also takes or gives sequences and optionals. It sees every type as it is.
pub(super) const fn of_items(name: &'static str, import: Import<Item>) -> Operator {
    Operator { function: Function::OfItems(import), ..operator(name, |_| Ok(Vec::new())) }
}

impl Operator {
    /// For one that only moves elements, or chooses its own types.
    pub(super) const fn own_types(self) -> Self {
        Self { has_own_types: true, ..self }
    }

    pub(super) const fn output_types(self, output_types: &'static [OutputType]) -> Self {
        Self { output_types, ..self }
    }

    /// For one that may gain inputs without a new opset, as ONNX Runtime's do.
    pub(super) const fn inputs(self, known_inputs: usize) -> Self {
        Self { known_inputs, ..self }
    }

    pub(super) const fn since(self, oldest: i64) -> Self {
        Self { oldest, ..self }
    }

    pub(super) const fn aligned_by_attributes(self) -> Self {
        Self { is_aligned_by_attributes: true, ..self }
    }

    pub(super) const fn with_body(self, has_body: fn(&Node<'_, '_>) -> bool) -> Self {
        Self { has_body, ..self }
    }

    pub fn takes_items(&self) -> bool {
        matches!(self.function, Function::OfItems(_))
    }
}
