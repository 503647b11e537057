//! The graph that a pass reads, and the questions that passes ask of it.

use std::collections::HashMap;
use std::ops::Index;

use smallvec::SmallVec;

use super::{Moved, Rewriter};
use crate::sharing::{Sharing, place_of_weight};
use crate::{Dim, Graph, IndexMap, Literal, Node, Op, Result, Value};

/// A graph with the users of each node. Indexing it gives a node.
pub struct OldGraph<'g> {
    graph: &'g Graph,
    /// For each node, those that use it and that a root depends on, in order, once for each use.
    users: Vec<SmallVec<[usize; 2]>>,
    is_root: Vec<bool>,
}

impl Index<usize> for OldGraph<'_> {
    type Output = Node;

    fn index(&self, index: usize) -> &Node {
        &self.graph.nodes[index]
    }
}

impl<'g> OldGraph<'g> {
    /// Finds the users of each node of `graph`.
    pub fn new(graph: &'g Graph) -> Self {
        let is_root = graph.are_roots();
        let mut users = vec![SmallVec::<[usize; 2]>::new(); graph.nodes.len()];
        // Last first, so that a node's own users are known before it counts as a user itself.
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            users[index].reverse();
            if is_root[index] || !users[index].is_empty() {
                node.inputs.iter().for_each(|input| users[input.0].push(index));
            }
        }
        let mut old = Self { graph, users, is_root };
        old.keep_shared_weights();
        old
    }

    /// Makes a root of each weight that something else holds and uses in another way, so that no pass
    /// takes it to have just the users that it sees.
    fn keep_shared_weights(&mut self) {
        let mut holders = HashMap::new();
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let Some(place) = place_of_weight(node).filter(|_| self.uses(index) > 0) else {
                continue;
            };
            if let Some(other) = holders.insert(place, index) {
                self.is_root[other] = true;
                self.is_root[index] = true;
            }
            self.is_root[index] |=
                self.graph.shared_weights.get(&node.name) == Some(&Sharing::Unlike);
        }
    }

    /// Whether another segment holds this weight too. What a pass makes of it must then follow from
    /// how it is read alone, and not from the nodes around that, or the device would hold it twice.
    pub fn is_shared(&self, index: usize) -> bool {
        let node = &self[index];
        place_of_weight(node).is_some() && self.graph.shared_weights.contains_key(&node.name)
    }

    /// Builds the graph anew, and [checks](Graph::check) it. `visit` sees each node that matters, in
    /// order, and gives its replacement, or nothing to have it copied. What is left unused is dropped.
    pub fn rewrite(
        &self,
        mut visit: impl FnMut(&mut Rewriter, usize) -> Result<Option<Value>>,
    ) -> Result<Graph> {
        let moved = Moved::Dense(vec![None; self.nodes().len()]);
        let mut new = Rewriter::new(self.graph, self.graph.signature.clone(), moved);
        for index in (0..self.nodes().len()).filter(|index| self.uses(*index) > 0) {
            new.visit(index, &mut visit)?;
        }
        let outputs: Vec<usize> = self.graph.outputs.iter().map(|output| output.0).collect();
        let graph = without_unused(new.finish(&outputs, &self.graph.assignments));
        graph.check()?;
        Ok(graph)
    }

    /// The nodes, each after its inputs.
    pub fn nodes(&self) -> &'g [Node] {
        &self.graph.nodes
    }

    /// The input of node `index` at `position`.
    pub fn input(&self, index: usize, position: usize) -> usize {
        self[index].inputs[position].0
    }

    /// The nodes that use it, in order, once for each use.
    pub fn users(&self, index: usize) -> &[usize] {
        &self.users[index]
    }

    /// Whether it is an output or the new value of a variable, or the host acts on it, or it is a
    /// weight that must stay as it is for the sake of another node or segment that holds it.
    pub fn is_root(&self, index: usize) -> bool {
        self.is_root[index]
    }

    /// How many times it is used, where being a root counts as once.
    pub fn uses(&self, index: usize) -> usize {
        self.users[index].len() + usize::from(self.is_root[index])
    }

    /// The one node that uses `index`, if it uses it once and nothing else does.
    pub fn sole_user(&self, index: usize) -> Option<usize> {
        self.users[index].first().copied().filter(|_| self.uses(index) == 1)
    }

    /// The node that `index` is a view of, or else itself, and the map that leads there.
    pub fn behind_view(&self, index: usize) -> (usize, IndexMap) {
        match &self[index].op {
            Op::View(map) => (self.input(index, 0), map.clone()),
            _ => (index, IndexMap::identity(&self[index].shape)),
        }
    }

    /// The value of a node whose elements are all one constant.
    pub fn literal(&self, index: usize) -> Option<Literal> {
        self.graph.literal(index)
    }

    /// If a node is a constant, or a view of one that no symbol moves: the constant and the map.
    pub fn constant_view(&self, index: usize) -> Option<(usize, IndexMap)> {
        let (source, map) = self.behind_view(index);
        let is_fixed = |(axis, size): (usize, &Dim)| {
            map.step(axis).is_none_or(|(_, step)| step.constant().and(size.constant()).is_some())
        };
        let suits = matches!(&self[source].op, Op::Constant(bytes) if !bytes.is_empty())
            && map.start().iter().all(|start| start.constant().is_some())
            && self[index].shape.iter().enumerate().all(is_fixed);
        suits.then_some((source, map))
    }
}

/// Drops the nodes that no root depends on, and with them the weights that a pass has replaced.
pub(super) fn without_unused(mut graph: Graph) -> Graph {
    let mut is_used = graph.are_roots();
    for (index, node) in graph.nodes.iter().enumerate().rev() {
        if is_used[index] {
            node.inputs.iter().for_each(|input| is_used[input.0] = true);
        }
    }
    if !is_used.contains(&false) {
        return graph;
    }
    // Where each node goes, if it stays.
    let mut places = Vec::with_capacity(is_used.len());
    for (mut node, is_used) in std::mem::take(&mut graph.nodes).into_iter().zip(is_used) {
        places.push(Value(graph.nodes.len()));
        if is_used {
            node.inputs.iter_mut().for_each(|input| *input = places[input.0]);
            graph.nodes.push(node);
        }
    }
    let assigned = graph.assignments.iter_mut().map(|(_, value)| value);
    graph.outputs.iter_mut().chain(assigned).for_each(|root| *root = places[root.0]);
    graph
}
