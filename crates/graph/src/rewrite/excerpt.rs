//! Makes a graph of its own from part of another, as a segment or a pipeline's stage is.

use std::collections::{BTreeMap, HashMap};

use super::{Moved, Rewriter};
use crate::{Graph, Node, Op, Port, Result, Signature, Value};

/// What some nodes depend on, as far back as the values that the part is handed.
pub(crate) struct Excerpt<'g> {
    whole: &'g Graph,
    /// Each of its nodes, and whether that is handed to it. A graph may be cut into thousands of
    /// parts, so nothing here is as long as the whole.
    nodes: BTreeMap<usize, bool>,
}

impl<'g> Excerpt<'g> {
    pub fn new(whole: &'g Graph, mut roots: Vec<usize>, is_import: impl Fn(usize) -> bool) -> Self {
        let mut nodes = BTreeMap::new();
        while let Some(index) = roots.pop() {
            let is_import = is_import(index);
            if nodes.insert(index, is_import).is_none() && !is_import {
                roots.extend(whole.nodes[index].inputs.iter().map(|input| input.0));
            }
        }
        Self { whole, nodes }
    }

    /// The nodes of the whole that are its inputs, in order.
    pub fn imports(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().filter(|(_, is_import)| **is_import).map(|(index, _)| *index)
    }

    /// The part as a graph, whose outputs are `exports`. Its ports are added to `signature`. `visit` sees
    /// each node that the part computes, as in any pass.
    pub fn build(
        &self,
        mut signature: Signature,
        exports: &[usize],
        assignments: &[(usize, Value)],
        mut visit: impl FnMut(&mut Rewriter, usize) -> Result<Option<Value>>,
    ) -> Result<Graph> {
        let node = |index: usize| &self.whole.nodes[index];
        let port = |node: &Node| Port::new(&node.name, node.dtype, node.shape.clone());
        signature.inputs = self.imports().map(node).map(port).collect();
        signature.outputs = exports.iter().copied().map(node).map(port).collect();

        let mut new = Rewriter::new(self.whole, signature, Moved::Sparse(HashMap::new()));
        let mut ports = 0..;
        for (&index, &is_import) in &self.nodes {
            new.visit(index, |new, index| {
                let Some(port) = is_import.then(|| ports.next()).flatten() else {
                    return visit(new, index);
                };
                let Node { dtype, shape, .. } = node(index);
                Ok(Some(new.primitive(Op::Input(port), Vec::new(), *dtype, shape.clone())))
            })?;
        }
        Ok(new.finish(exports, assignments))
    }
}
