//! Finds the inputs and outputs that a plan can use where they lie, in the caller's tensors.
//!
//! An input can be lent if no kernel overwrites it, and an output if no other port shares its buffer.
//! An output that begins with a copy of an input *extends* it. One tensor then serves as both, the copy is
//! left out, and the other kernels append:
//!
//! ```text
//! input   | old elements |
//! output  | old elements | new |
//! ```

use std::collections::{HashMap, HashSet};

use streamloom_device_api::ByteRange;
use streamloom_graph::{Bindings, Dim, Term};
use streamloom_kernel::{Core, Fused, Layout, Leaf};

use crate::Result;
use crate::fuse::{Body, BufferId, FusedGraph, Part};

#[derive(Debug, Default)]
pub(crate) struct Lending {
    /// The buffers of the ports that can be lent.
    pub buffers: HashSet<BufferId>,
    pub extensions: Vec<Extension>,
    pub conditions: Vec<Condition>,
}

/// An output that extends an input, at the sizes where its condition holds.
#[derive(Debug)]
pub(crate) struct Extension {
    pub input: usize,
    pub output: usize,
    pub input_buffer: BufferId,
    /// The kernel that copies.
    pub kernel: usize,
    /// The position of its condition.
    pub condition: usize,
}

/// What the sizes must satisfy for an output to extend an input. Repeated layers share one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Condition {
    /// The elements of the input.
    len: Dim,
    /// The space of the copy, and the layouts in which it loads and stores.
    shape: Vec<Dim>,
    layouts: [Layout; 2],
    /// Where the other kernels that write the output start.
    offsets: Vec<Dim>,
}

impl Lending {
    pub fn of(graph: &FusedGraph, constants: &[Option<ByteRange>]) -> Self {
        let inputs: HashMap<BufferId, usize> =
            graph.inputs.iter().map(|&(port, buffer)| (buffer, port)).collect();
        let assigned = graph.assignments.iter().map(|(_, buffer)| buffer);
        let mut holders = HashMap::<BufferId, usize>::new();
        for buffer in inputs.keys().chain(&graph.outputs).chain(assigned) {
            *holders.entry(*buffer).or_default() += 1;
        }
        let mut writers = HashMap::<BufferId, Vec<(usize, &Part)>>::new();
        for (index, kernel) in graph.kernels.iter().enumerate() {
            for (buffer, part) in kernel.writes.iter().filter(|it| holders.contains_key(&it.0)) {
                writers.entry(*buffer).or_default().push((index, part));
            }
        }
        let unwritten = inputs.keys().filter(|buffer| !writers.contains_key(buffer));
        let is_own = |buffer: &&BufferId| holders[*buffer] == 1 && constants[**buffer].is_none();
        let buffers: HashSet<BufferId> =
            unwritten.chain(&graph.outputs).filter(is_own).copied().collect();

        let mut extensions = Vec::new();
        let mut extended = HashSet::new();
        let mut conditions = Vec::new();
        let mut positions = HashMap::new();
        for (output, buffer) in graph.outputs.iter().enumerate() {
            let Some(writers) = writers.get(buffer).filter(|_| buffers.contains(buffer)) else {
                continue;
            };
            let as_extension = |&(kernel, _): &(usize, &Part)| {
                let Body::Fused(fused) = &graph.kernels[kernel].body else { return None };
                let (operand, layout) = copied_to_start(fused)?;
                let input_buffer = graph.kernels[kernel].operands[operand];
                let input = *inputs.get(&input_buffer)?;
                (buffers.contains(&input_buffer) && extended.insert(input)).then_some(())?;
                let others = writers.iter().filter(|(other, _)| *other != kernel);
                let condition = Condition {
                    len: graph.buffers[input_buffer].len.clone(),
                    shape: fused.shape.clone(),
                    layouts: [layout.clone(), fused.store.layout.clone()],
                    offsets: others.map(|(_, part)| part.offset.clone()).collect(),
                };
                let condition = *positions.entry(condition).or_insert_with_key(|new| {
                    conditions.push(new.clone());
                    conditions.len() - 1
                });
                Some(Extension { input, output, input_buffer, kernel, condition })
            };
            extensions.extend(writers.iter().find_map(as_extension));
        }
        Self { buffers, extensions, conditions }
    }
}

/// If a kernel only copies from the start of an operand to the start of its result: that operand, and
/// the layout in which it is read.
fn copied_to_start(fused: &Fused) -> Option<(usize, &Layout)> {
    let Term::Leaf(Leaf::Load(view)) = &fused.formula.terms()[fused.result.0].0 else {
        return None;
    };
    let only_copies = fused.core == Core::None
        && fused.operands == [fused.operands[0]; 2]
        && view.layout.offset == 0
        && fused.store.layout.offset == 0;
    only_copies.then_some((view.operand, &view.layout))
}

impl Condition {
    /// Whether the copy would put the whole input just where it already is, and nothing else writes there.
    ///
    /// This goes by numbers, since sizes that a guard makes equal may be spelled differently.
    pub fn holds(&self, bindings: &Bindings) -> Result<bool> {
        let len = self.len.eval(bindings)?;
        if len == 0 {
            return Ok(true);
        }
        let mut dense = 1i64;
        for (axis, size) in self.shape.iter().enumerate().rev() {
            let size = size.eval(bindings)?;
            for layout in self.layouts.iter().filter(|_| size > 1) {
                if layout.strides[axis].eval(bindings)? != dense {
                    return Ok(false);
                }
            }
            dense = dense.saturating_mul(size);
        }
        for offset in &self.offsets {
            if offset.eval(bindings)? < len {
                return Ok(false);
            }
        }
        Ok(dense == len)
    }
}
