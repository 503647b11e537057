//! What one run needs: staging, arenas, streams and events, and the recordings made with them.

use std::sync::{Arc, Weak};

use streamloom_device_api::{Device, Memory, Program, Resources, Result, Slot};
use streamloom_plan::Staging;

use crate::plans::Ready;

/// Nothing of a frame is in flight unless a run holds it.
pub(crate) struct Frame<D: Device> {
    /// Each holds the memory that it was recorded with, so all go whenever a slot changes.
    pub replays: Vec<(Weak<Ready<D>>, D::Replay)>,
    pub streams: Vec<D::Stream>,
    events: Vec<D::Event>,
    /// The upload slot, the download slot, and then the arenas.
    own: Vec<D::Memory>,
    /// The same, with the weights where programs expect them.
    slots: Vec<D::Memory>,
}

/// The slots of a program that a frame supplies.
pub(crate) fn own_slots(program: &Program, weights: usize) -> impl Iterator<Item = &Slot> {
    let (staging, rest) = program.slots.split_at(Staging::SLOTS as usize);
    staging.iter().chain(&rest[weights..])
}

impl<D: Device> Frame<D> {
    pub fn new() -> Self {
        Self {
            replays: Vec::new(),
            streams: Vec::new(),
            events: Vec::new(),
            own: Vec::new(),
            slots: Vec::new(),
        }
    }

    /// The size of each of its own slots.
    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.own.iter().map(Memory::size)
    }

    /// Gives its own slots exactly these `sizes`, and makes sure of enough streams and events.
    pub fn fit(
        &mut self,
        device: &D,
        program: &Program,
        weights: &[D::Memory],
        sizes: &[u64],
    ) -> Result<()> {
        if !self.sizes().eq(sizes.iter().copied()) {
            self.replays.clear();
            self.slots.clear();
            // Everything that changes is freed first, so that old and new are never held together.
            let old = self
                .own
                .drain(..)
                .zip(sizes)
                .map(|(memory, size)| Some(memory).filter(|it| it.size() == *size));
            let mut old = old.collect::<Vec<_>>().into_iter();
            let mut kinds = own_slots(program, weights.len()).map(|slot| slot.kind);
            for size in sizes {
                let kind = kinds.next().unwrap_or(streamloom_device_api::MemoryKind::Device);
                self.own
                    .push(old.next().flatten().map_or_else(|| device.allocate(kind, *size), Ok)?);
            }
            let (staging, arenas) = self.own.split_at(Staging::SLOTS as usize);
            self.slots = [staging, weights, arenas].concat();
        }
        while self.streams.len() < program.streams.len() {
            self.streams.push(device.create_stream()?);
        }
        while self.events.len() < program.events as usize {
            self.events.push(device.create_event()?);
        }
        Ok(())
    }

    pub fn upload(&self) -> &D::Memory {
        &self.own[Staging::UPLOAD.index()]
    }

    pub fn download(&self) -> &D::Memory {
        &self.own[Staging::DOWNLOAD.index()]
    }

    pub fn resources<'a>(&'a mut self, ready: &'a Ready<D>) -> Resources<'a, D> {
        Resources {
            kernels: &ready.kernels,
            slots: &self.slots,
            events: &self.events,
            streams: &mut self.streams,
        }
    }

    /// The position among `replays` of the recording of `ready`.
    pub fn recording(&self, ready: &Arc<Ready<D>>) -> Option<usize> {
        self.replays.iter().position(|(of, _)| std::ptr::eq(of.as_ptr(), Arc::as_ptr(ready)))
    }

    /// Records `ready`, and drops the recordings of plans that are no longer cached.
    pub fn record(&mut self, device: &D, ready: &Arc<Ready<D>>) -> Result<usize> {
        let _span = tracing::info_span!("record").entered();
        self.replays.retain(|(of, _)| of.strong_count() > 0);
        let replay = device.prepare(ready.plan.program(), &mut self.resources(ready))?;
        self.replays.push((Arc::downgrade(ready), replay));
        Ok(self.replays.len() - 1)
    }
}
