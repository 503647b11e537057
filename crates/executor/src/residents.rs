//! Finds weights on the device by their contents, so that the variants of a graph share them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use streamloom_device_api::{Device, Memory};
use streamloom_plan::{Fingerprint, Resident};

use crate::pool::TensorMemory;

/// A slot of weights. It stays on the device while a graph that reads it does.
pub(crate) struct Slot<D: Device> {
    pub memory: D::Memory,
    /// A variant's own slots come out of the memory that the budget leaves to runs.
    pub _buffer: Option<TensorMemory<D>>,
}

pub(crate) struct Residents<D: Device>(HashMap<Fingerprint, (Weak<Slot<D>>, u64)>);

impl<D: Device> Residents<D> {
    pub fn new() -> Self {
        Self(HashMap::new())
    }

    pub fn add(&mut self, slot: &Arc<Slot<D>>, contents: Vec<(Fingerprint, u64)>) {
        self.0.retain(|_, (slot, _)| slot.strong_count() > 0);
        for (constant, offset) in contents {
            self.0.entry(constant).or_insert_with(|| (Arc::downgrade(slot), offset));
        }
    }

    /// Where `constant` lies. Its slot is numbered by its position in `held`, which gains it if need be.
    pub fn find(&self, constant: Fingerprint, held: &mut Vec<Arc<Slot<D>>>) -> Option<Resident> {
        let (slot, offset) = self.0.get(&constant)?;
        let slot = slot.upgrade()?;
        let slot_bytes = slot.memory.size();
        let position = held.iter().position(|other| Arc::ptr_eq(other, &slot));
        let position = position.unwrap_or_else(|| {
            held.push(slot);
            held.len() - 1
        });
        Some(Resident { slot: position, slot_bytes, offset: *offset })
    }
}
