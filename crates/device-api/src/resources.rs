use crate::{
    ByteRange, Command, Device, Error, KernelId, Memory, Program, Result, Slice, Stream, StreamId,
    Work,
};

/// What a [`Program`]'s numbers stand for in one run. A table may be longer than the program needs.
pub struct Resources<'a, D: Device> {
    /// The compiled form of each of the program's kernels.
    pub kernels: &'a [D::Kernel],
    /// An allocation for each slot. Two are the same only if the program writes neither.
    pub slots: &'a [D::Memory],
    /// An event for each of the program's.
    pub events: &'a [D::Event],
    /// A stream for each of the program's.
    pub streams: Vec<&'a mut D::Stream>,
}

impl<'a, D: Device> Resources<'a, D> {
    /// Checks that the tables are long enough for `program`, and the slots of the right kind and size.
    pub fn check(&self, program: &Program) -> Result<()> {
        for (what, have, need) in [
            ("kernels", self.kernels.len(), program.kernels.len()),
            ("slots", self.slots.len(), program.slots.len()),
            ("events", self.events.len(), program.events as usize),
            ("streams", self.streams.len(), program.streams.len().max(1)),
        ] {
            if have < need {
                return Err(Error::Invalid(format!("the program needs {need} {what}, not {have}")));
            }
        }
        for (index, (slot, memory)) in program.slots.iter().zip(self.slots).enumerate() {
            if memory.kind() != slot.kind || memory.size() < slot.bytes {
                return Err(Error::Invalid(format!(
                    "slot {index} needs {} bytes of {:?} memory, not {} of {:?}",
                    slot.bytes,
                    slot.kind,
                    memory.size(),
                    memory.kind()
                )));
            }
        }
        Ok(())
    }

    /// The same tables for a device that `D` wraps. `inner` gives the stream within each of `D`'s.
    pub fn for_inner<I>(
        &mut self,
        inner: impl Fn(&mut D::Stream) -> &mut I::Stream,
    ) -> Resources<'_, I>
    where
        I: Device<Kernel = D::Kernel, Memory = D::Memory, Event = D::Event>,
    {
        let streams = self.streams.iter_mut().map(|stream| inner(stream)).collect();
        Resources { kernels: self.kernels, slots: self.slots, events: self.events, streams }
    }

    /// The compiled kernel that `id` stands for.
    pub fn kernel(&self, id: KernelId) -> Result<&'a D::Kernel> {
        entry(self.kernels, id.index(), "kernel")
    }

    /// The memory that `range` stands for.
    pub fn slice(&self, range: ByteRange) -> Result<Slice<'a, D::Memory>> {
        Slice::new(entry(self.slots, range.slot.index(), "slot")?, range.offset, range.len)
    }

    /// The memory that each of `ranges` stands for.
    pub fn slices(&self, ranges: &[ByteRange]) -> Result<Vec<Slice<'a, D::Memory>>> {
        ranges.iter().map(|range| self.slice(*range)).collect()
    }

    /// Queues one command.
    ///
    /// # Safety
    ///
    /// The command meets the conditions of the [`Stream`] method that it stands for.
    pub unsafe fn submit(&mut self, stream: StreamId, command: &Command) -> Result<()> {
        match command {
            Command::Launch(launch) => {
                let buffers = self.slices(&launch.buffers)?;
                match &launch.work {
                    Work::Kernel { kernel, grid, scalars } => {
                        let kernel = self.kernel(*kernel)?;
                        // SAFETY: the caller's promise.
                        unsafe { self.stream(stream)?.launch(kernel, *grid, &buffers, scalars) }
                    }
                    // SAFETY: the caller's promise.
                    Work::Gemm(gemm) => unsafe { self.stream(stream)?.gemm(gemm, &buffers) },
                }
            }
            Command::Copy { from, to } => {
                let from = self.slice(*from)?;
                let to = self.slice(*to)?;
                // SAFETY: the caller's promise.
                unsafe { self.stream(stream)?.copy(from, to) }
            }
            Command::FillZero(range) => {
                let slice = self.slice(*range)?;
                // SAFETY: the caller's promise.
                unsafe { self.stream(stream)?.fill_zero(slice) }
            }
            Command::Record(event) => {
                let event = entry(self.events, event.index(), "event")?;
                self.stream(stream)?.record(event)
            }
            Command::Wait(event) => {
                let event = entry(self.events, event.index(), "event")?;
                self.stream(stream)?.wait(event)
            }
        }
    }

    /// The stream that `id` stands for.
    pub fn stream(&mut self, id: StreamId) -> Result<&mut D::Stream> {
        let stream = self.streams.get_mut(id.index());
        Ok(stream.ok_or_else(|| missing("stream", id.index()))?)
    }
}

fn entry<'a, T>(table: &'a [T], index: usize, what: &str) -> Result<&'a T> {
    table.get(index).ok_or_else(|| missing(what, index))
}

fn missing(what: &str, index: usize) -> Error {
    Error::Invalid(format!("the program names {what} {index}, which was not supplied"))
}
