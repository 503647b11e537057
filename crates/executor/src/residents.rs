//! Finds weights on the device by their contents, so that the variants of a graph share them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use streamloom_device_api::{Device, Memory};
use streamloom_graph::{Fingerprint, HostWeights};
use streamloom_plan::Resident;

use crate::pool::TensorMemory;

/// A slot of weights. It stays on the device while a graph that reads it does.
pub(crate) struct Slot<D: Device> {
    pub memory: D::Memory,
    /// A variant's own slots come out of the memory that the budget leaves to runs.
    pub _buffer: Option<TensorMemory<D>>,
}

/// A slot's bytes, or none if the host cannot read them in place.
struct SlotBytes<D: Device>(Arc<Slot<D>>);

impl<D: Device> AsRef<[u8]> for SlotBytes<D> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: a slot is made once its upload has finished, and nothing writes to weights after that.
        unsafe { self.0.memory.host_bytes() }.unwrap_or_default()
    }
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

    /// Those that the host can read where they lie.
    pub fn on_host(&self) -> HostWeights {
        let borrow = |(constant, (slot, offset)): (&Fingerprint, &(Weak<Slot<D>>, u64))| {
            let whole = Bytes::from_owner(SlotBytes(slot.upgrade()?));
            let start = *offset as usize;
            (!whole.is_empty()).then(|| (*constant, whole.slice(start..start + constant.bytes())))
        };
        self.0.iter().filter_map(borrow).collect()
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
