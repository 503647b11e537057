//! A finished graph, and what can be asked of it as a whole.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::sharing::SharedWeights;
use crate::{Literal, Node, Op, Port, Signature, Step, Tensor, Value};

/// A finished graph, made by a [`Builder`](crate::Builder). It prints as a line for each node.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) outputs: Vec<Value>,
    pub(crate) assignments: Vec<(usize, Value)>,
    pub(crate) signature: Signature,
    /// How deep its branches and loops go.
    pub(crate) nesting: usize,
    /// The first node of each pipeline stage after the first.
    pub(crate) stage_starts: Vec<usize>,
    /// Whether it, or a branch or loop in it, has a guard that is only an assumption.
    pub(crate) has_assumptions: bool,
    /// For a segment, the weights that other segments hold too.
    pub(crate) shared_weights: SharedWeights,
    /// Values, each with the form that it takes as state which grows. See [`Builder::offer_append`](crate::Builder::offer_append).
    pub(crate) appends: Vec<(Value, Value)>,
    /// The nodes of the file that it was read from. No pass keeps them.
    pub(crate) steps: Vec<Step>,
    pub(crate) source: Option<Arc<dyn crate::Source>>,
}

impl Graph {
    /// What the graph takes.
    pub fn inputs(&self) -> &[Port] {
        &self.signature.inputs
    }

    /// The inputs that a session's runs may add: those with a default, and those of an optional type.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.signature.optional_inputs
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

    /// Whether the shapes of its inputs decide all that a run does, so that one plan covers a run.
    pub fn is_static(&self) -> bool {
        !self.nodes.iter().any(|node| matches!(node.op, Op::Read(_) | Op::Control(_)))
    }

    /// The nodes, each after its inputs.
    #[doc(hidden)]
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The int64 variable from which a graph's unseeded random numbers follow, if it draws any.
    #[doc(hidden)]
    pub const RANDOM_SEED: &str = "streamloom.random_seed";

    /// Sets what [`RANDOM_SEED`](Self::RANDOM_SEED) starts as. With no `seed`, the system picks one.
    #[doc(hidden)]
    pub fn seeded(mut self, seed: Option<u64>) -> Self {
        let mut variables = self.signature.variables.iter_mut();
        if let Some(variable) = variables.find(|variable| variable.name == Self::RANDOM_SEED) {
            // Each `RandomState` has keys of its own, which come from the system's randomness.
            let seed = seed.unwrap_or_else(|| RandomState::new().hash_one(()));
            variable.initial = Tensor::scalar(seed.cast_signed());
        }
        self
    }

    /// The positions of its outputs, and then of the new value of each variable that it assigns.
    #[doc(hidden)]
    pub fn results(&self) -> Vec<usize> {
        let assigned = self.assignments.iter().map(|(_, value)| value);
        self.outputs.iter().chain(assigned).map(|value| value.0).collect()
    }

    /// The position of each variable that it assigns.
    #[doc(hidden)]
    pub fn assigned_variables(&self) -> Vec<usize> {
        self.assignments.iter().map(|(variable, _)| *variable).collect()
    }

    /// Drops its nodes, and so its weights.
    #[doc(hidden)]
    pub fn into_signature(self) -> Signature {
        self.signature
    }

    /// Whether the host acts on a node, or gives it its value by running a branch or a loop.
    pub(crate) fn is_on_host(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        match node.op {
            Op::Read(_) | Op::Control(_) => true,
            Op::Output(_) => self.is_on_host(node.inputs[0].0),
            _ => false,
        }
    }

    /// For each node, whether it must stay even if no other uses it.
    pub(crate) fn are_roots(&self) -> Vec<bool> {
        let mut is_root: Vec<bool> = (0..self.nodes.len()).map(|it| self.is_on_host(it)).collect();
        self.results().into_iter().for_each(|result| is_root[result] = true);
        is_root
    }

    /// For each node, whether each part of a cut graph computes it for itself and is not handed it: a
    /// view, a variable, or what follows from constants alone.
    pub(crate) fn are_local(&self) -> Vec<bool> {
        let mut is_constant: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            let is_computed = !node.op.is_opaque() && !self.is_on_host(index);
            is_constant.push(is_computed && node.inputs.iter().all(|input| is_constant[input.0]));
        }
        let is_free = self.nodes.iter().map(|it| matches!(it.op, Op::View(_) | Op::Variable(_)));
        is_free.zip(is_constant).map(|(is_free, is_constant)| is_free || is_constant).collect()
    }

    /// The value of a node whose elements are all one constant.
    pub(crate) fn literal(&self, index: usize) -> Option<Literal> {
        let node = &self.nodes[index];
        match &node.op {
            Op::View(_) => self.literal(node.inputs[0].0),
            Op::Constant(bytes) if bytes.len() == node.dtype.size() => {
                Some(Literal::from_bytes(node.dtype, bytes))
            }
            _ => None,
        }
    }
}
