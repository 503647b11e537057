//! What one run needs: staging, arenas, streams and events, and the recordings made with them.

use streamloom_device_api::{Device, Memory, MemoryKind, Program, Resources, Result, SlotId};
use streamloom_plan::Staging;

use crate::heap::Heap;
use crate::hooks::ActiveHooks;
use crate::plans::Runnable;
use crate::recording::Recording;

/// Nothing of a frame is in flight unless a run holds it.
pub(crate) struct Frame<D: Device> {
    /// Each holds the memory that it was recorded with, so all go whenever one of its own slots changes.
    pub recordings: Vec<Recording<D>>,
    pub streams: Vec<D::Stream>,
    /// Those of programs, and then one that marks the end of a run.
    events: Vec<D::Event>,
    /// The slots of the staging, and then the arenas.
    own: Vec<D::Memory>,
    /// Last, so that epilogues run after the streams have ended.
    pub hooks: Option<ActiveHooks>,
}

/// What a frame must have for one use.
pub(crate) struct Needs {
    /// The least size of each of its own slots.
    pub sizes: Vec<u64>,
    streams: usize,
    events: usize,
}

impl Needs {
    /// For a program that has `shared` slots of weights, variables and tensors.
    pub fn of(program: &Program, shared: usize) -> Self {
        let (staging, rest) = program.slots.split_at(Staging::SLOTS as usize);
        let sizes = staging.iter().chain(&rest[shared..]).map(|slot| slot.bytes).collect();
        Self { sizes, streams: program.streams.len(), events: program.events as usize }
    }

    /// For arenas of these sizes, which are used on a stream that is not the frame's.
    pub fn of_arenas(sizes: impl Iterator<Item = u64>) -> Self {
        let staging = [0; Staging::SLOTS as usize];
        Self { sizes: staging.into_iter().chain(sizes).collect(), streams: 0, events: 0 }
    }

    /// For copies that pass this many bytes up and down.
    pub fn to_copy(up: u64, down: u64) -> Self {
        Self { sizes: vec![up, down, 0], streams: 1, events: 0 }
    }
}

impl<D: Device> Frame<D> {
    pub fn new() -> Self {
        Self {
            recordings: Vec::new(),
            streams: Vec::new(),
            events: Vec::new(),
            own: Vec::new(),
            hooks: None,
        }
    }

    /// The size of each of its own slots.
    pub fn sizes(&self) -> impl Iterator<Item = u64> {
        self.own.iter().map(Memory::size)
    }

    /// Gives its own slots exactly these `sizes`, and makes sure of enough streams and events.
    pub fn fit(&mut self, heap: &Heap<D>, needs: &Needs, sizes: &[u64]) -> Result<()> {
        if !self.sizes().eq(sizes.iter().copied()) {
            self.recordings.clear();
            // Everything that changes is freed first, so that old and new are never held together.
            let old = self
                .own
                .drain(..)
                .zip(sizes)
                .map(|(memory, size)| Some(memory).filter(|it| it.size() == *size));
            let mut old = old.collect::<Vec<_>>().into_iter();
            let kinds = [MemoryKind::Upload, MemoryKind::Download]
                .into_iter()
                .chain(std::iter::repeat(MemoryKind::Device));
            for (size, kind) in sizes.iter().zip(kinds) {
                self.own.push(old.next().flatten().map_or_else(|| heap.allocate(kind, *size), Ok)?);
            }
        }
        while self.streams.len() < needs.streams {
            self.streams.push(heap.device.create_stream()?);
        }
        while self.events.len() <= needs.events {
            self.events.push(heap.device.create_event()?);
        }
        Ok(())
    }

    /// The stream on which a run ends, and the event that is kept for marking that.
    pub fn ending(&mut self) -> (&mut D::Stream, &D::Event) {
        (&mut self.streams[0], self.events.last().expect("a frame in use has been fitted"))
    }

    /// One of the slots of the staging.
    pub fn own(&self, slot: SlotId) -> &D::Memory {
        &self.own[slot.index()]
    }

    pub fn upload(&self) -> &D::Memory {
        self.own(Staging::UPLOAD)
    }

    /// The table of slots for a program with these weights, variables and tensors.
    pub fn slots(&self, shared: &[D::Memory]) -> Vec<D::Memory> {
        let (staging, arenas) = self.own.split_at(Staging::SLOTS as usize);
        [staging, shared, arenas].concat()
    }

    pub fn resources<'a>(
        &'a mut self,
        runnable: &'a Runnable<D>,
        slots: &'a [D::Memory],
    ) -> Resources<'a, D> {
        Resources {
            kernels: runnable.kernels(),
            slots,
            events: &self.events,
            streams: self.streams.iter_mut().collect(),
        }
    }

    /// Takes out the recording of a plan, to be used and then put back.
    pub fn take_recording(&mut self, runnable: &Runnable<D>) -> Option<Recording<D>> {
        let position = self.recordings.iter().position(|it| it.is_of(runnable))?;
        Some(self.recordings.swap_remove(position))
    }

    /// Drops the recordings that keep a freed tensor's memory alive.
    pub fn release_freed_memory(&mut self) {
        self.recordings.retain(|recording| !recording.holds_freed_memory());
    }
}
