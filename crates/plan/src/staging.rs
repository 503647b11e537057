//! Where a run's inputs go, and where its results are found.

use std::sync::Arc;

use streamloom_device_api::{ByteRange, MemoryKind, Slot, SlotId};
use streamloom_graph::{Bindings, Dim, Port};

use crate::fuse::{BufferId, Check};
use crate::lengths::binding_len;
use crate::prepared::PreparedGraph;
use crate::room::Sizes;
use crate::{Error, Placement, Result};

/// A plan for one shape copies a device tensor that is smaller than this. That costs less than
/// pointing its recording at another tensor in each run.
const WORTH_LENDING: u64 = 1 << 20;

/// Where a device shares its memory, the host passes a tensor of this size through the exchange, which saves a
/// copy. Smaller ones lie with the rest of the arena, where their room is used again.
const WORTH_SHARING: u64 = 128 << 10;

/// The places of a plan's inputs and outputs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Staging {
    /// For each input: in the upload slot or the exchange slot, or if it is on the device, in the exchange slot
    /// or a slot of its own. It is empty for one that the graph does not use.
    pub inputs: Vec<ByteRange>,
    /// For each output: in the download slot or the exchange slot, or if it stays on the device, anywhere there.
    pub outputs: Vec<ByteRange>,
    /// For each output, whether it stays on the device.
    pub kept: Arc<[bool]>,
    /// The shape of each output.
    pub shapes: Vec<Vec<usize>>,
    /// The status words. See [`check`](Self::check).
    pub status: ByteRange,
    /// In a plan that [repeats](Placement::repeats), where those are on the device. It does not clear them,
    /// so they tell of every run since its owner did.
    pub lasting_status: Option<ByteRange>,
    /// Where [`SizedPlan::sizes`](crate::SizedPlan::sizes) go, in the upload slot.
    pub sizes: ByteRange,
    /// The slots that come after the weights and variables, and before the arenas.
    pub tensors: Vec<TensorSlot>,
    checks: Vec<(Check, i64)>,
    slot_sizes: [u64; Self::SLOTS as usize],
}

/// A slot that is a tensor on the device, so that nothing is copied in or out.
///
/// If it is both an input and an output, it holds the input when a run starts. The run leaves those
/// bytes as they are, and writes the rest of the output after them.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TensorSlot {
    /// Which slot.
    pub slot: SlotId,
    /// The position of the input that it is.
    pub input: Option<usize>,
    /// The position of the output that it is.
    pub output: Option<usize>,
    /// Its least size.
    pub bytes: u64,
    buffer: BufferId,
    /// Its position among the graph's extensions, if it is one.
    pub(crate) extension: Option<usize>,
}

impl Staging {
    /// The slot that the host writes before a run.
    pub const UPLOAD: SlotId = SlotId(0);
    /// The slot that the host reads after it.
    pub const DOWNLOAD: SlotId = SlotId(1);
    /// The device memory into which inputs are copied before a run, and out of which outputs are copied
    /// after it, unless they have [slots of their own](TensorSlot).
    pub const EXCHANGE: SlotId = SlotId(2);
    /// How many slots come before the weights.
    pub const SLOTS: u32 = 3;

    /// Also gives a place in `places` to each buffer of a port that is not staged.
    pub(crate) fn new(
        prepared: &PreparedGraph,
        sizes: Sizes,
        placement: &Placement,
        places: &mut [Option<ByteRange>],
    ) -> Result<Self> {
        let PreparedGraph { graph, signature, device, .. } = prepared;
        let tensors = lend(prepared, sizes, placement, places)?;
        let mut slot_sizes = [0; Self::SLOTS as usize];
        let mut append = |slot: SlotId, len: u64| {
            let offset = slot_sizes[slot.index()];
            slot_sizes[slot.index()] += len.next_multiple_of(device.limits.alignment);
            ByteRange { slot, offset, len }
        };
        let mut locate = |port: &Port, buffer: BufferId, on_device: bool, staged: SlotId| {
            let len = port_bytes(port, sizes)?;
            let is_shared = device.limits.shares_memory
                && len >= WORTH_SHARING
                && places[buffer].is_none_or(|place| place.slot == Self::EXCHANGE);
            if !on_device && !is_shared {
                return Ok(append(staged, len));
            }
            let whole = binding_len(sizes.reserved_for(&graph.buffers[buffer])?);
            let place = places[buffer].get_or_insert_with(|| append(Self::EXCHANGE, whole));
            Ok(ByteRange { len, ..*place })
        };
        let unused = ByteRange { slot: Self::UPLOAD, offset: 0, len: 0 };
        let mut inputs = vec![unused; signature.inputs.len()];
        for &(at, buffer) in &graph.inputs {
            inputs[at] =
                locate(&signature.inputs[at], buffer, placement.has_input(at), Self::UPLOAD)?;
        }
        let outputs = signature.outputs.iter().zip(&graph.outputs).enumerate();
        let outputs = outputs.map(|(at, (port, buffer))| {
            locate(port, *buffer, placement.has_output(at), Self::DOWNLOAD)
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let status_bytes = 4 * graph.checks.len() as u64;
        let lasting_status = graph.status.filter(|_| placement.repeats).map(|buffer| {
            *places[buffer].insert(append(Self::EXCHANGE, binding_len(status_bytes)))
        });
        Ok(Self {
            inputs,
            outputs,
            kept: (0..graph.outputs.len()).map(|at| placement.has_output(at)).collect(),
            status: append(Self::DOWNLOAD, status_bytes),
            lasting_status,
            shapes: output_shapes(prepared, sizes.bindings)?,
            tensors,
            checks: checks(prepared, sizes.bindings)?,
            sizes: unused,
            slot_sizes,
        })
    }

    /// Makes room for a block of sizes, whose `len` is aligned.
    pub(crate) fn add_sizes(&mut self, len: u64) {
        let uploaded = &mut self.slot_sizes[Self::UPLOAD.index()];
        self.sizes = ByteRange { slot: Self::UPLOAD, offset: *uploaded, len };
        *uploaded += len;
    }

    /// The same places, as long as `bindings` make them. There are none if anything outgrows its own.
    pub(crate) fn resized(&self, prepared: &PreparedGraph, bindings: &Bindings) -> Option<Self> {
        let PreparedGraph { graph, signature, lending, .. } = prepared;
        let resize = |(place, port): (&ByteRange, &Port)| {
            // Forming the product of the sizes as a `Dim` would take many times as long.
            let times =
                |len: u64, size: &Dim| len.checked_mul(size.eval(bindings).ok()?.try_into().ok()?);
            let len = port.shape.iter().try_fold(port.dtype.size() as u64, times)?;
            (len <= place.len).then_some(ByteRange { len, ..*place })
        };
        let mut inputs = self.inputs.clone();
        for &(at, _) in &graph.inputs {
            inputs[at] = resize((&inputs[at], &signature.inputs[at]))?;
        }
        let conditions = lending.conditions.iter().map(|it| it.holds(bindings).unwrap_or(false));
        let conditions: Vec<bool> = conditions.collect();
        let resize_tensor = |tensor: &TensorSlot| {
            let bytes = binding_len(graph.buffers[tensor.buffer].bytes(bindings).ok()?);
            let holds = |at: usize| conditions[lending.extensions[at].condition];
            (bytes <= tensor.bytes && tensor.extension.is_none_or(holds))
                .then_some(TensorSlot { bytes, ..*tensor })
        };
        Some(Self {
            inputs,
            outputs: self
                .outputs
                .iter()
                .zip(&signature.outputs)
                .map(resize)
                .collect::<Option<_>>()?,
            kept: self.kept.clone(),
            shapes: output_shapes(prepared, bindings).ok()?,
            status: self.status,
            lasting_status: self.lasting_status,
            tensors: self.tensors.iter().map(resize_tensor).collect::<Option<_>>()?,
            checks: checks(prepared, bindings).ok()?,
            sizes: self.sizes,
            slot_sizes: self.slot_sizes,
        })
    }

    /// The bytes of the first slots. The tensors are not a frame's, and do not count.
    pub(crate) fn bytes(&self) -> u64 {
        self.slot_sizes.iter().sum()
    }

    pub(crate) fn slots(&self) -> [Slot; Self::SLOTS as usize] {
        [
            Slot { kind: MemoryKind::Upload, bytes: self.slot_sizes[0], initialized: true },
            Slot { kind: MemoryKind::Download, bytes: self.slot_sizes[1], initialized: false },
            Slot { kind: MemoryKind::Device, bytes: self.slot_sizes[2], initialized: true },
        ]
    }

    /// Whether `place` is in a slot that is a tensor.
    pub fn is_lent(&self, place: ByteRange) -> bool {
        let ends = self.tensors.first().zip(self.tensors.last());
        ends.is_some_and(|(first, last)| (first.slot..=last.slot).contains(&place.slot))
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

/// Gives a slot to each port on the device that is to be used where it lies, and places its buffer there.
fn lend(
    prepared: &PreparedGraph,
    sizes: Sizes,
    placement: &Placement,
    places: &mut [Option<ByteRange>],
) -> Result<Vec<TensorSlot>> {
    let PreparedGraph { graph, lending, weight_slots, .. } = prepared;
    let mut tensors = Vec::new();
    let mut add = |buffer: BufferId, input, output, extension: Option<usize>| {
        let bytes = binding_len(sizes.reserved_for(&graph.buffers[buffer])?);
        // A plan for a range changes its recording in nearly every run anyway.
        let is_worthwhile = extension.is_some()
            || placement.repeats
            || sizes.room.is_some()
            || bytes >= WORTH_LENDING;
        if is_worthwhile && places[buffer].is_none() && lending.buffers.contains(&buffer) {
            let slot = SlotId(Staging::SLOTS + (weight_slots.len() + tensors.len()) as u32);
            places[buffer] = Some(ByteRange { slot, offset: 0, len: bytes });
            if let Some(at) = extension {
                places[lending.extensions[at].input_buffer] = places[buffer];
            }
            tensors.push(TensorSlot { slot, input, output, bytes, buffer, extension });
        }
        Result::<_>::Ok(())
    };
    for (at, extension) in lending.extensions.iter().enumerate() {
        if placement.has_input(extension.input)
            && placement.has_output(extension.output)
            && lending.conditions[extension.condition].holds(sizes.bindings)?
        {
            let buffer = graph.outputs[extension.output];
            add(buffer, Some(extension.input), Some(extension.output), Some(at))?;
        }
    }
    for &(at, buffer) in graph.inputs.iter().filter(|(at, _)| placement.has_input(*at)) {
        add(buffer, Some(at), None, None)?;
    }
    for (at, buffer) in graph.outputs.iter().enumerate().filter(|(at, _)| placement.has_output(*at))
    {
        add(*buffer, None, Some(at), None)?;
    }
    Ok(tensors)
}

fn port_bytes(port: &Port, sizes: Sizes) -> Result<u64> {
    sizes.reserved(&port.name, &Dim::product(&port.shape), port.dtype.size())
}

fn output_shapes(prepared: &PreparedGraph, bindings: &Bindings) -> Result<Vec<Vec<usize>>> {
    prepared.signature.outputs.iter().map(|port| Ok(port.sizes(bindings)?)).collect()
}

fn checks(prepared: &PreparedGraph, bindings: &Bindings) -> Result<Vec<(Check, i64)>> {
    let with_extent = |check: &Check| Ok((check.clone(), check.extent.eval(bindings)?));
    prepared.graph.checks.iter().map(with_extent).collect()
}
