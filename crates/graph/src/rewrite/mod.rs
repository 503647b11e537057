//! What every pass stands on: it reads one graph, node by node, and builds another.
//!
//! A node of the old graph is a `usize`, and one of the new graph a [`Value`], so the two cannot be
//! mixed up. This pass turns each product by itself into a square:
//!
//! ```
//! use streamloom_graph::rewrite::OldGraph;
//! use streamloom_graph::{Builder, DType, Op};
//!
//! let mut g = Builder::new();
//! let x = g.input("x", DType::F32, [4, 1, 1])?;
//! let y = g.name("y").matmul(x, x)?;
//! g.output("y", y)?;
//! let graph = g.finish();
//!
//! let old = OldGraph::new(&graph);
//! let rewritten = old.rewrite(|new, index| {
//!     if old[index].op != Op::MatMul || old.input(index, 0) != old.input(index, 1) {
//!         return Ok(None);
//!     }
//!     let x = new.value(old.input(index, 0));
//!     new.map([x], |[x]| x * x).map(Some)
//! })?;
//! assert!(rewritten.to_string().contains("y = map(x * x): float32[4, 1, 1]"));
//! # Ok::<(), streamloom_graph::Error>(())
//! ```

mod carry;
mod excerpt;
mod old;

use std::collections::HashMap;
use std::ops::{Deref, DerefMut, Index};

pub(crate) use self::excerpt::Excerpt;
pub use self::old::OldGraph;
use crate::error::ensure;
use crate::{
    Builder, DType, Dim, Formula, Graph, IndexMap, Literal, Node, Op, Result, Signature, Term,
    TermId, Value, check,
};

/// The graph that a pass builds, with a map to it from the old one.
///
/// It is a [`Builder`] that keeps to what the pass says: equal nodes are not merged, and small tensors
/// are not computed, since a pass may add a node just so that a value is stored. The graph's callers
/// already have its signature, so anything that would add a condition on sizes is an error.
pub struct Rewriter<'g> {
    old: &'g Graph,
    builder: Builder,
    moved: Moved,
}

/// What stands for each old node that has been dealt with.
enum Moved {
    /// For a whole graph, where hashing would be a good part of a pass's time.
    Dense(Vec<Option<Value>>),
    /// For a part of one, whose cost must not grow with the whole.
    Sparse(HashMap<usize, Value>),
}

impl Moved {
    fn get(&self, index: usize) -> Option<Value> {
        match self {
            Self::Dense(values) => values[index],
            Self::Sparse(values) => values.get(&index).copied(),
        }
    }

    fn insert(&mut self, index: usize, value: Value) {
        match self {
            Self::Dense(values) => values[index] = Some(value),
            Self::Sparse(values) => _ = values.insert(index, value),
        }
    }
}

impl Deref for Rewriter<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl DerefMut for Rewriter<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        &mut self.builder
    }
}

impl Index<Value> for Rewriter<'_> {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.builder.graph.nodes[value.0]
    }
}

impl<'g> Rewriter<'g> {
    fn new(old: &'g Graph, signature: Signature, moved: Moved) -> Self {
        let shared_weights = old.shared_weights.clone();
        let graph = Graph { signature, nesting: old.nesting, shared_weights, ..Graph::default() };
        Self { old, builder: Builder::for_pass(graph), moved }
    }

    /// Gives an old node what `visit` builds for it, or else a copy. New nodes take its name.
    fn visit(
        &mut self,
        index: usize,
        visit: impl FnOnce(&mut Self, usize) -> Result<Option<Value>>,
    ) -> Result<()> {
        if self.moved.get(index).is_some() {
            return Ok(());
        }
        self.builder.name = Some(self.old.nodes[index].name.clone());
        match visit(self, index)? {
            Some(value) => self.replace(index, value),
            None => {
                self.value(index);
                Ok(())
            }
        }
    }

    /// What stands for an old node. One that has not been visited is copied now, and never will be.
    pub fn value(&mut self, index: usize) -> Value {
        if let Some(value) = self.moved.get(index) {
            return value;
        }
        let inputs = self.inputs(index);
        let value = self.copy(index, inputs, self.old.nodes[index].dtype);
        self.moved.insert(index, value);
        value
    }

    /// What stands for each input of an old node.
    pub fn inputs(&mut self, index: usize) -> Vec<Value> {
        let old = self.old;
        old.nodes[index].inputs.iter().map(|input| self.value(input.0)).collect()
    }

    /// Makes `value` stand for an old node, which may be a later one. They must agree in type and shape.
    pub fn replace(&mut self, index: usize, value: Value) -> Result<()> {
        let old = &self.old.nodes[index];
        let new = &self[value];
        ensure!(
            old.dtype == new.dtype && check::may_be_equal(&old.shape, &new.shape),
            "a pass replaced node `{}`, which is {}, by {}",
            old.name,
            old.show_type(),
            new.show_type()
        );
        self.moved.insert(index, value);
        Ok(())
    }

    /// Adds an old node's operation, under its name, on other inputs.
    pub fn copy(&mut self, index: usize, inputs: Vec<Value>, dtype: DType) -> Value {
        let old = &self.old.nodes[index];
        let visited = self.builder.name.replace(old.name.clone());
        let value = self.primitive(old.op.clone(), inputs, dtype, old.shape.clone());
        self.builder.name = visited;
        value
    }

    /// Adds any primitive, also one that the builder has no method for. It is checked with the whole graph.
    pub fn primitive(
        &mut self,
        op: Op,
        inputs: Vec<Value>,
        dtype: DType,
        shape: Vec<Dim>,
    ) -> Value {
        match op {
            Op::View(map) => {
                self.builder.view(inputs[0], map, shape).expect("a pass's view needs no condition")
            }
            _ => self.builder.push(op, inputs, dtype, shape),
        }
    }

    /// Adds the map whose terms `build` writes, given a leaf for each of the `inputs`, which have one
    /// shape. It serves to join formulas that exist; [`Builder::map`] is the way to write a new one.
    pub fn formula(
        &mut self,
        inputs: Vec<Value>,
        build: impl FnOnce(&mut Formula<usize>, &[TermId]) -> TermId,
    ) -> Value {
        let mut formula = Formula::default();
        let leaf = |(at, input): (usize, &Value)| formula.push(Term::Leaf(at), self[*input].dtype);
        let leaves: Vec<TermId> = inputs.iter().enumerate().map(leaf).collect();
        let result = build(&mut formula, &leaves);
        let dtype = formula.dtype(result);
        let shape = self[inputs[0]].shape.clone();
        self.primitive(Op::Map { formula, result }, inputs, dtype, shape)
    }

    /// The value of a new node whose elements are all one constant.
    pub fn literal(&self, value: Value) -> Option<Literal> {
        self.builder.graph.literal(value.0)
    }

    /// Axis `i` of the result is axis `axes[i]` of `x`. Any other axis stays at its start.
    pub fn pick_axes(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let from = self.shape(x);
        let shape: Vec<Dim> = axes.iter().map(|axis| from[*axis].clone()).collect();
        let map = IndexMap::along(&shape, from.len(), |axis| Some(axes[axis]));
        self.view(x, map, shape)
    }

    /// The vector `x` along one axis of `shape`, repeated along the others.
    pub fn spread(&mut self, x: Value, axis: usize, shape: &[Dim]) -> Result<Value> {
        self.view(x, IndexMap::along(shape, 1, |at| (at == axis).then_some(0)), shape.to_vec())
    }

    /// `value` as `dtype`, repeated through `shape`.
    pub fn filled(&mut self, value: Literal, dtype: DType, shape: &[Dim]) -> Result<Value> {
        let mut bytes = Vec::new();
        value.write_bytes(dtype, &mut bytes);
        let one = self.constant_bytes(dtype, &[], bytes.into())?;
        self.broadcast(one, shape)
    }

    /// The new graph, whose outputs and assigned values are what stands for these old nodes.
    fn finish(mut self, outputs: &[usize], assignments: &[(usize, Value)]) -> Graph {
        let outputs = outputs.iter().map(|index| self.value(*index)).collect();
        let assignments =
            assignments.iter().map(|(variable, value)| (*variable, self.value(value.0))).collect();
        Graph { outputs, assignments, ..self.builder.finish() }
    }
}
