//! Computes what depends only on constants, once, with the host's kernels.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use streamloom_device_api::{Code, DeviceInfo, HostBuffer};
use streamloom_graph::rewrite::OldGraph;
use streamloom_graph::{Bindings, Dim, Graph, Node, Op};
use streamloom_kernel::{LaunchWork, Lowering};

use crate::error::at_node;
use crate::fuse::{Body, Buffer, FusedGraph, fuse};
use crate::{Error, Result};

/// A result may have this many elements, or twice as many as its inputs. Beyond that, computing it
/// inside a kernel is cheaper than storing and reading it.
const SMALL: i64 = 1 << 16;
/// The multiply-adds that all nodes may spend while a model loads, besides a share for each constant element.
const WORK: i64 = 1 << 32;
/// What an element of any other primitive costs, in multiply-adds.
const STEP: i64 = 16;

/// Whether each node depends only on constants, and is worth computing while the model loads.
pub(crate) fn foldable(nodes: &[Node]) -> Vec<bool> {
    // For each node that depends only on constants, the elements that stand behind it.
    let mut stored: Vec<Option<i64>> = Vec::with_capacity(nodes.len());
    // A node may be used many times over, so only the constants themselves bound what a file may ask for.
    let constants = nodes.iter().filter(|node| matches!(node.op, Op::Constant(_)));
    let held: i64 = constants.filter_map(|node| Dim::product(&node.shape).constant()).sum();
    let mut work = WORK + 32 * STEP * held;
    for node in nodes {
        let inputs: Option<i64> = node.inputs.iter().map(|input| stored[input.index()]).sum();
        let len = Dim::product(&node.shape).constant().filter(|_| is_static(node));
        stored.push(len.zip(inputs).and_then(|(len, inputs)| match node.op {
            Op::Constant(_) => Some(len),
            Op::View(_) => Some(inputs),
            _ => {
                let cost = depth(node, nodes).saturating_mul(len);
                let is_cheap = len <= SMALL.max(2 * inputs.min(held)) && cost <= work;
                work -= if is_cheap { cost } else { 0 };
                is_cheap.then_some(len)
            }
        }));
    }
    stored.iter().map(Option::is_some).collect()
}

/// Turns the last constant node on each path to a result into an [`Op::Constant`].
pub(crate) fn fold(graph: Graph) -> Result<Graph> {
    let nodes = graph.nodes();
    let foldable = foldable(nodes);
    let mut live = vec![false; nodes.len()];
    graph.results().into_iter().for_each(|result| live[result] = true);
    let mut last = Vec::new();
    for (index, node) in nodes.iter().enumerate().rev() {
        match node.op {
            _ if !live[index] => {}
            Op::Constant(_) | Op::Iota => {}
            _ if foldable[index] && !matches!(node.op, Op::View(_)) => last.push(index),
            _ => node.inputs.iter().for_each(|input| live[input.index()] = true),
        }
    }
    if last.is_empty() {
        return Ok(graph);
    }
    let mut host = DeviceInfo::cpu(1, 1);
    host.limits.max_bindings = u32::MAX;
    let buffers = run(&fuse(nodes, &last, &[], &host), host)?;
    let folded: HashMap<usize, Bytes> = last.into_iter().zip(buffers).collect();
    Ok(OldGraph::new(&graph).rewrite(|new, index| {
        let Some(buffer) = folded.get(&index) else { return Ok(None) };
        let Node { dtype, shape, .. } = &nodes[index];
        let len = Dim::product(shape).eval(&Bindings::default())? as usize * dtype.size();
        let constant = Op::Constant(buffer.slice(..len));
        Ok(Some(new.primitive(constant, Vec::new(), *dtype, shape.clone())))
    })?)
}

fn is_static(node: &Node) -> bool {
    let mut symbolic = false;
    node.for_each_symbol(&mut |_| symbolic = true);
    !symbolic && !node.op.is_opaque()
}

/// What each element of a static node costs, in multiply-adds.
fn depth(node: &Node, nodes: &[Node]) -> i64 {
    let shape = |position: usize| &nodes[node.inputs[position].index()].shape;
    let depth = match &node.op {
        Op::MatMul => shape(0)[shape(0).len() - 1].clone(),
        Op::Conv { .. } => Dim::product(&shape(1)[1..]),
        Op::Pool { windows, .. } => {
            windows.iter().fold(Dim::from(STEP), |taps, window| taps * window.size)
        }
        Op::Reduce { axes, .. } => {
            axes.iter().fold(STEP.into(), |len, axis| len * &shape(0)[*axis])
        }
        _ => STEP.into(),
    };
    depth.constant().unwrap_or(i64::MAX)
}

/// Memory aligned as host kernels need.
struct HostMemory(Vec<u128>);

impl HostMemory {
    fn zeroed(bytes: u64) -> Result<Self> {
        let words = bytemuck::try_zeroed_vec(bytes.div_ceil(16).max(1) as usize);
        words.map(Self).map_err(|()| {
            Error::Unsupported(format!("out of host memory: could not allocate {bytes} bytes"))
        })
    }

    fn buffer(&mut self) -> HostBuffer {
        HostBuffer { ptr: self.0.as_mut_ptr().cast(), len: self.0.len() * 16 }
    }
}

impl AsRef<[u8]> for HostMemory {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The memory of a graph's buffers, each of which is filled when it is first needed.
struct HostBuffers<'a> {
    graph: &'a FusedGraph,
    sizes: Vec<u64>,
    blocks: Vec<Option<HostMemory>>,
}

impl HostBuffers<'_> {
    fn get(&mut self, buffer: usize) -> Result<&mut HostMemory> {
        let block = match self.blocks[buffer].take() {
            Some(block) => block,
            None => {
                let mut block = HostMemory::zeroed(self.sizes[buffer])?;
                if let Some(bytes) = &self.graph.buffers[buffer].constant {
                    bytemuck::cast_slice_mut(&mut block.0)[..bytes.len()].copy_from_slice(bytes);
                }
                block
            }
        };
        Ok(self.blocks[buffer].insert(block))
    }
}

/// Runs a graph that has no inputs and no symbols, and returns the buffer of each output.
fn run(graph: &FusedGraph, host: DeviceInfo) -> Result<Vec<Bytes>> {
    let host = Arc::new(host);
    let bindings = Bindings::default();
    let size =
        |buffer: &Buffer| Ok(buffer.len.eval(&bindings)? as u64 * buffer.dtype.size() as u64);
    let sizes: Vec<u64> = graph.buffers.iter().map(size).collect::<Result<_>>()?;
    let mut blocks = HostBuffers { graph, blocks: sizes.iter().map(|_| None).collect(), sizes };
    // All of a model's weights may pass through here, so each buffer is freed after its last use.
    let mut last_use = vec![0; graph.buffers.len()];
    for (position, kernel) in graph.kernels.iter().enumerate() {
        kernel.operands.iter().for_each(|buffer| last_use[*buffer] = position);
    }
    graph.outputs.iter().chain(&graph.status).for_each(|buffer| last_use[*buffer] = usize::MAX);

    for (position, kernel) in graph.kernels.iter().enumerate() {
        let bytes: Vec<u64> = kernel.operands.iter().map(|buffer| blocks.sizes[*buffer]).collect();
        let Body::Fused(fused) = &kernel.body else { unreachable!("only what fuses is folded") };
        let lowering = Lowering::new(fused, host.clone());
        let resized =
            lowering.and_then(|it| it.resize(&bindings, &bytes)).map_err(at_node(&kernel.label))?;
        let mut scratch: Vec<HostMemory> = resized
            .scratch
            .iter()
            .map(|bytes| HostMemory::zeroed(*bytes))
            .collect::<Result<_>>()?;
        let operands: Vec<HostBuffer> =
            (kernel.operands.iter().map(|buffer| Ok(blocks.get(*buffer)?.buffer())))
                .chain(scratch.iter_mut().map(|block| Ok(block.buffer())))
                .collect::<Result<_>>()?;
        for launch in resized.launches {
            let buffers: Vec<HostBuffer> =
                launch.uses.iter().map(|it| operands[it.operand]).collect();
            let LaunchWork::Kernel { kernel, grid: [count, 1, 1], scalars } = launch.work else {
                unreachable!("the host has no library")
            };
            let Code::Host(function) = &kernel.code else {
                unreachable!("the host takes functions")
            };
            // SAFETY: `resize` checked the kernel against these sizes, the blocks are aligned and
            // distinct, and only this thread has them.
            (0..count).for_each(|block| unsafe { function.run([block, 0, 0], &buffers, &scalars) });
        }
        let finished = kernel.operands.iter().filter(|buffer| last_use[**buffer] == position);
        finished.for_each(|buffer| blocks.blocks[*buffer] = None);
    }
    if let Some(status) = graph.status {
        let words: &[u32] = bytemuck::cast_slice(&blocks.get(status)?.0);
        if let Some((check, word)) = graph.checks.iter().zip(words).find(|(_, word)| **word != 0) {
            return Err(Error::Invalid(check.message(*word, check.extent.eval(&bindings)?)));
        }
    }
    // An output that no kernel writes is a constant as it stands.
    graph.outputs.iter().try_for_each(|buffer| blocks.get(*buffer).map(drop))?;
    let owned: Vec<_> = blocks.blocks.into_iter().map(|it| it.map(Bytes::from_owner)).collect();
    Ok(graph.outputs.iter().filter_map(|buffer| owned[*buffer].clone()).collect())
}
