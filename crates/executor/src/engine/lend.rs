//! Finds the tensors that a run uses where they lie, and those that receive its outputs.

use std::sync::Arc;

use streamloom_device_api::{Device, Memory};
use streamloom_graph::{DType, Port};
use streamloom_plan::{Staging, TensorSlot};

use super::Engine;
use crate::device_tensor::BufferId;
use crate::{AnyTensor, DeviceTensor, Result};

/// State that grows gets room for half as much again, and at least this much, so it seldom moves.
const LEAST_ROOM: u64 = 64 << 10;

/// The tensors of one run of a segment. Whoever drops them has waited for it.
pub(super) struct RunTensors<D: Device> {
    /// For each output that stays on the device, the tensor that receives it.
    pub kept: Vec<Option<DeviceTensor>>,
    /// The memory of each of the plan's tensor slots.
    pub slots: Vec<Arc<D::Memory>>,
    /// Inputs that cannot serve as their slots, each with the tensor that it is first copied to.
    pub moves: Vec<(DeviceTensor, DeviceTensor)>,
    /// The buffers that it appends to.
    pub appended: Vec<BufferId>,
}

/// What a run brings to its plan's tensor slots.
pub(super) struct Offer<'a> {
    pub inputs: &'a [AnyTensor],
    /// The buffers in which nobody else has any use for the bytes after the tensor.
    pub appendable: &'a [BufferId],
    /// Whether to leave no room for growth.
    pub is_frugal: bool,
}

impl<D: Device> Engine<D> {
    /// The caller holds no lease.
    pub(super) fn run_tensors(
        &self,
        staging: &Staging,
        outputs: &[Port],
        offer: &Offer,
    ) -> Result<RunTensors<D>> {
        let mut tensors = RunTensors {
            kept: vec![None; outputs.len()],
            slots: Vec::new(),
            moves: Vec::new(),
            appended: Vec::new(),
        };
        for slot in &staging.tensors {
            let holder = self.holder(slot, offer, &mut tensors)?;
            tensors.slots.push(self.buffer_of(&holder)?.memory.clone());
            if let Some(at) = slot.output {
                let shape = staging.shapes[at].clone();
                tensors.kept[at] = Some(DeviceTensor { dtype: outputs[at].dtype, shape, ..holder });
            }
        }
        for (at, place) in staging.outputs.iter().enumerate() {
            if staging.kept[at] && !staging.is_lent(*place) {
                let shape = staging.shapes[at].clone();
                tensors.kept[at] = Some(self.allocate(outputs[at].dtype, shape)?);
            }
        }
        Ok(tensors)
    }

    /// A tensor whose buffer can be `slot`, and which will hold the slot's input, if it has one.
    fn holder(
        &self,
        slot: &TensorSlot,
        offer: &Offer,
        tensors: &mut RunTensors<D>,
    ) -> Result<DeviceTensor> {
        let Some(at) = slot.input else {
            return self.allocate_within(slot.bytes, DType::U8, vec![0]);
        };
        let AnyTensor::Device(input) = &offer.inputs[at] else {
            unreachable!("a plan has a slot only for an input that is on the device")
        };
        let buffer = self.buffer_of(input)?;
        let grows = slot.output.is_some();
        let id = input.buffer_id();
        let may_append = offer.appendable.contains(&id) && !tensors.appended.contains(&id);
        // The caller's own memory may be too short or too loosely aligned for a kernel.
        if buffer.is_pooled && buffer.memory.size() >= slot.bytes && (may_append || !grows) {
            tensors.appended.extend(grows.then_some(id));
            return Ok(input.clone());
        }
        let mut bytes = slot.bytes;
        if grows && may_append && !offer.is_frugal {
            bytes = (bytes + bytes / 2).max(LEAST_ROOM);
        }
        let copy = self.allocate_within(bytes, input.dtype, input.shape.clone())?;
        tensors.moves.push((input.clone(), copy.clone()));
        Ok(copy)
    }
}
