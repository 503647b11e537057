//! Lets a kernel write its result over an operand that nothing needs afterwards.

use std::collections::HashSet;

use streamloom_kernel::Leaf;

use super::{Body, BufferId, FusedGraph, FusedKernel, Part};

/// How many dependencies to follow in proving that a buffer's other readers come first.
const SEARCH: usize = 64;

pub(super) struct Reuse<'a> {
    graph: &'a FusedGraph,
    kernels: &'a [FusedKernel],
    readers: Vec<Vec<usize>>,
    writers: Vec<Vec<usize>>,
    outputs: HashSet<BufferId>,
}

impl<'a> Reuse<'a> {
    pub fn new(graph: &'a FusedGraph, kernels: &'a [FusedKernel]) -> Self {
        let mut readers = vec![Vec::new(); graph.buffers.len()];
        let mut writers = readers.clone();
        for (index, kernel) in kernels.iter().enumerate() {
            kernel.writes.iter().for_each(|(buffer, _)| writers[*buffer].push(index));
            kernel.reads.iter().for_each(|(buffer, _)| readers[*buffer].push(index));
        }
        let outputs =
            graph.outputs.iter().chain(graph.assignments.iter().map(|it| &it.1)).copied().collect();
        Self { graph, kernels, readers, writers, outputs }
    }

    /// For each buffer, the one whose bytes it takes.
    pub fn homes(&self) -> Vec<BufferId> {
        let mut homes: Vec<BufferId> = (0..self.graph.buffers.len()).collect();
        for (index, kernel) in self.kernels.iter().enumerate() {
            if let Some(operand) =
                (1..kernel.operands.len()).find(|operand| self.may_overwrite(index, *operand))
            {
                homes[kernel.operands[0]] = homes[kernel.operands[operand]];
            }
        }
        homes
    }

    fn may_overwrite(&self, index: usize, operand: usize) -> bool {
        let FusedKernel { body: Body::Fused(fused), operands, writes, .. } = &self.kernels[index]
        else {
            return false;
        };
        let id = operands[operand];
        let [result, buffer] = [0, operand].map(|at| &self.graph.buffers[operands[at]]);
        let in_core =
            fused.core.views(&fused.shape).iter().any(|(view, _)| view.operand == operand);
        let read_only_where_stored = fused.formula.leaves().all(|leaf| match leaf {
            Leaf::Load(view) => view.operand != operand || view.layout == fused.store.layout,
            Leaf::Gather { view, .. } => view.operand != operand,
            _ => true,
        });
        (buffer.dtype, &buffer.len) == (result.dtype, &result.len)
            && writes[0].1 == Part::whole(&result.len)
            // A variable is overwritten only by its own new value.
            && buffer.variable.is_none_or(|variable| self.graph.assignments.contains(&(variable, operands[0])))
            && buffer.constant.is_none()
            && !self.outputs.contains(&id)
            && !in_core
            && read_only_where_stored
            && self.readers[id].last() == Some(&index)
            && self.follows(index, &self.readers[id])
    }

    /// Whether kernel `index` depends on all of `others` already, so that overwriting what they read
    /// costs no concurrency.
    fn follows(&self, index: usize, others: &[usize]) -> bool {
        let mut found = vec![index];
        for next in 0..SEARCH {
            let Some(kernel) = found.get(next).map(|kernel| &self.kernels[*kernel]) else { break };
            for writer in
                kernel.reads.iter().flat_map(|(buffer, _)| &self.writers[*buffer]).take(SEARCH)
            {
                if (others[0]..index).contains(writer) && !found.contains(writer) {
                    found.push(*writer);
                }
            }
        }
        others.iter().all(|other| found.contains(other))
    }
}
