//! Runs the kernels that folding needs, on this thread.

use std::sync::Arc;

use bytes::Bytes;
use streamloom_device_api::{Code, DeviceInfo, HostBuffer};
use streamloom_graph::Bindings;
use streamloom_kernel::{LaunchWork, Lowering};

use crate::error::at_node;
use crate::fuse::{Body, Buffer, FusedGraph};
use crate::{Error, Result};

/// What host kernels need of their buffers.
const ALIGNMENT: usize = 16;

/// The device for which such a graph must be fused.
pub(super) fn device() -> DeviceInfo {
    let mut host = DeviceInfo::cpu(1, 1);
    host.limits.max_bindings = u32::MAX;
    host
}

/// Aligned memory within a plain vector, whose tail an upload can free as it goes.
struct HostMemory {
    vector: Vec<u8>,
    start: usize,
}

impl HostMemory {
    fn zeroed(bytes: u64) -> Result<Self> {
        let len = (bytes as usize).max(1).next_multiple_of(ALIGNMENT);
        let mut vector: Vec<u8> = bytemuck::try_zeroed_vec(len + ALIGNMENT).map_err(|()| {
            Error::Unsupported(format!("out of host memory: could not allocate {bytes} bytes"))
        })?;
        let start = vector.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        vector.truncate(start + len);
        Ok(Self { vector, start })
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.vector[self.start..]
    }

    fn buffer(&mut self) -> HostBuffer {
        // Unlike a slice's, this pointer stays valid when it is asked for again.
        let ptr = self.vector.as_mut_ptr().wrapping_add(self.start);
        HostBuffer { ptr, len: self.vector.len() - self.start }
    }

    fn into_bytes(self) -> Bytes {
        Bytes::from(self.vector).slice(self.start..)
    }
}

/// The memory of a graph's buffers, each of which is filled when it is first needed.
struct HostBuffers {
    /// Each is freed once it has been copied into its block.
    constants: Vec<Option<Bytes>>,
    sizes: Vec<u64>,
    blocks: Vec<Option<HostMemory>>,
}

impl HostBuffers {
    fn get(&mut self, buffer: usize) -> Result<&mut HostMemory> {
        let block = match self.blocks[buffer].take() {
            Some(block) => block,
            None => {
                let mut block = HostMemory::zeroed(self.sizes[buffer])?;
                if let Some(bytes) = self.constants[buffer].take() {
                    block.bytes()[..bytes.len()].copy_from_slice(&bytes);
                }
                block
            }
        };
        Ok(self.blocks[buffer].insert(block))
    }
}

/// Runs a graph that has no inputs and no symbols, and returns the buffer of each output.
pub(super) fn run(mut graph: FusedGraph, host: DeviceInfo) -> Result<Vec<Bytes>> {
    let host = Arc::new(host);
    let bindings = Bindings::default();
    let size =
        |buffer: &Buffer| Ok(buffer.len.eval(&bindings)? as u64 * buffer.dtype.size() as u64);
    let sizes: Vec<u64> = graph.buffers.iter().map(size).collect::<Result<_>>()?;
    let constants = graph.buffers.iter_mut().map(|buffer| buffer.constant.take()).collect();
    let mut blocks = HostBuffers { constants, blocks: sizes.iter().map(|_| None).collect(), sizes };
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
        let words: &[u32] = bytemuck::cast_slice(blocks.get(status)?.bytes());
        if let Some((check, word)) = graph.checks.iter().zip(words).find(|(_, word)| **word != 0) {
            return Err(Error::Invalid(check.message(*word, check.extent.eval(&bindings)?)));
        }
    }
    // An output that no kernel writes is a constant as it stands.
    graph.outputs.iter().try_for_each(|buffer| blocks.get(*buffer).map(drop))?;
    let owned: Vec<_> =
        blocks.blocks.into_iter().map(|it| it.map(HostMemory::into_bytes)).collect();
    Ok(graph.outputs.iter().filter_map(|buffer| owned[*buffer].clone()).collect())
}
