//! Where a run's inputs go, and where its results are found.

use streamloom_device_api::{ByteRange, Limits, MemoryKind, Slot, SlotId};
use streamloom_graph::{Bindings, Dim, Port, Signature};

use crate::fuse::{Check, FusedGraph};
use crate::lengths::{binding_len, byte_len};
use crate::{Error, Placement, Result};

/// The places of a plan's inputs and outputs.
#[derive(Debug)]
#[non_exhaustive]
pub struct Staging {
    /// For each input: in the upload slot, or if it is on the device, in the exchange slot. It is
    /// empty for one that the graph does not use.
    pub inputs: Vec<ByteRange>,
    /// For each output: in the download slot, or if it stays on the device, in any other.
    pub outputs: Vec<ByteRange>,
    /// The shape of each output.
    pub shapes: Vec<Vec<usize>>,
    /// The status words. See [`check`](Self::check).
    pub status: ByteRange,
    checks: Vec<(Check, i64)>,
    sizes: [u64; Self::SLOTS as usize],
}

impl Staging {
    /// The slot that the host writes before a run.
    pub const UPLOAD: SlotId = SlotId(0);
    /// The slot that the host reads after it.
    pub const DOWNLOAD: SlotId = SlotId(1);
    /// The device memory into which inputs are copied before a run, and out of which outputs are copied
    /// after it. So a recording never holds the address of a caller's tensor.
    pub const EXCHANGE: SlotId = SlotId(2);
    /// How many slots come before the weights.
    pub const SLOTS: u32 = 3;

    /// Also gives a place in `places` to each buffer that lies in the exchange slot.
    pub(crate) fn new(
        signature: &Signature,
        graph: &FusedGraph,
        limits: &Limits,
        bindings: &Bindings,
        placement: &Placement,
        places: &mut [Option<ByteRange>],
    ) -> Result<Self> {
        let mut sizes = [0; Self::SLOTS as usize];
        let mut append = |slot: SlotId, len: u64| {
            let offset = sizes[slot.index()];
            sizes[slot.index()] += len.next_multiple_of(limits.alignment);
            ByteRange { slot, offset, len }
        };
        let mut locate = |port: &Port, buffer: usize, on_device: Option<&bool>, staged: SlotId| {
            let len =
                byte_len(&port.name, &Dim::product(&port.shape), port.dtype.size(), bindings)?;
            if on_device != Some(&true) {
                return Ok(append(staged, len));
            }
            let whole = graph.buffers[buffer].bytes(bindings)?;
            Ok(ByteRange {
                len,
                ..*places[buffer].get_or_insert_with(|| append(Self::EXCHANGE, binding_len(whole)))
            })
        };
        let mut inputs =
            vec![ByteRange { slot: Self::UPLOAD, offset: 0, len: 0 }; signature.inputs.len()];
        for &(port, buffer) in &graph.inputs {
            inputs[port] = locate(
                &signature.inputs[port],
                buffer,
                placement.inputs_on_device.get(port),
                Self::UPLOAD,
            )?;
        }
        let outputs = signature.outputs.iter().zip(&graph.outputs).enumerate();
        let outputs = outputs.map(|(at, (port, buffer))| {
            locate(port, *buffer, placement.outputs_on_device.get(at), Self::DOWNLOAD)
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let status = append(Self::DOWNLOAD, 4 * graph.checks.len() as u64);
        let shapes =
            signature.outputs.iter().map(|port| port.sizes(bindings)).collect::<Result<_, _>>()?;
        let checks =
            graph.checks.iter().map(|check| Ok((check.clone(), check.extent.eval(bindings)?)));
        Ok(Self { inputs, outputs, shapes, status, checks: checks.collect::<Result<_>>()?, sizes })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.sizes.iter().sum()
    }

    pub(crate) fn slots(&self) -> [Slot; Self::SLOTS as usize] {
        [
            Slot { kind: MemoryKind::Upload, bytes: self.sizes[0], initialized: true },
            Slot { kind: MemoryKind::Download, bytes: self.sizes[1], initialized: false },
            Slot { kind: MemoryKind::Device, bytes: self.sizes[2], initialized: true },
        ]
    }

    /// Reads the status words of a finished run. If this fails, the run's outputs mean nothing.
    pub fn check(&self, status: &[u8]) -> Result<()> {
        let words = status.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
        match self.checks.iter().zip(words).find(|(_, word)| *word != 0) {
            Some(((check, extent), word)) => Err(Error::Invalid(check.message(word, *extent))),
            None => Ok(()),
        }
    }
}
