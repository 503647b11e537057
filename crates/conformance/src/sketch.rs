//! Small programs written by hand, and the two ways to run them.

use std::sync::Arc;

use streamloom_device_api::{
    Access, AccessKind, ByteRange, Command, Device, DeviceInfo, EventId, Gemm, KernelId, Launch,
    MemoryKind, Program, Resources, Result, Slot, SlotId, Stream, Work,
};

use crate::kernels::early_combine;
use crate::rig::{read, write};
use crate::{Rig, Sample};

/// How a program reaches the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Command by command.
    Direct,
    /// Prepared once.
    Replay,
}

/// A program under construction. Every range that it hands out is a whole slot of words.
pub struct Sketch {
    /// The program so far.
    pub program: Program,
    info: DeviceInfo,
}

impl Sketch {
    /// An empty program with `streams` streams.
    pub fn new(info: &DeviceInfo, streams: usize) -> Self {
        let mut program = Program::default();
        program.streams = vec![Vec::new(); streams];
        program.kernels =
            [Sample::Mix, Sample::Combine].map(|k| Arc::new(k.kernel(info.dialect))).into();
        Self { program, info: info.clone() }
    }

    /// Two arms on two streams, one of them slow, with the range of the input and of the output.
    /// The output is [`diamond_of`](Self::diamond_of) the input.
    pub fn diamond(info: &DeviceInfo, words: u32) -> (Self, ByteRange, ByteRange) {
        let mut sketch = Self::new(info, 2);
        let (input, top) = sketch.input(words);
        sketch.order(0, 1);
        let quick = sketch.mix(0, top, 1, 1);
        let slow = sketch.mix(1, top, 300, 2);
        sketch.order(1, 0);
        let bottom = sketch.combine(0, quick, slow);
        let output = sketch.output(bottom);
        (sketch, input, output)
    }

    /// What the diamond makes of `input`.
    pub fn diamond_of(input: &[u32]) -> Vec<u32> {
        let arms = |&x| combined(crate::mixed(x, 1, 1), crate::mixed(x, 300, 2));
        input.iter().map(arms).collect()
    }

    /// A chain with six kernels that start early, and the ranges of its input and its output. One
    /// follows a copy, two a wait, one an ordinary kernel, and two their own kind, of which one across a
    /// record. The output is [`early_chain_of`](Self::early_chain_of) the input.
    pub fn early_chain(info: &DeviceInfo, words: u32) -> (Self, [ByteRange; 2]) {
        let mut sketch = Self::new(info, 2);
        let kernel = KernelId(sketch.program.kernels.len() as u32);
        sketch.program.kernels.push(Arc::new(early_combine()));
        let (input, constant) = sketch.input(words);
        let link = |sketch: &mut Self, stream, from| {
            let to = sketch.slot(MemoryKind::Device, constant.len);
            let work = Work::Kernel { kernel, grid: Sample::grid(words), scalars: vec![words] };
            sketch.launch(stream, work, &[constant, from], &[to]);
            to
        };
        let mut value = link(&mut sketch, 0, constant);
        value = sketch.mix(0, value, 300, 1);
        value = link(&mut sketch, 0, value);
        sketch.order(0, 1);
        let arm = link(&mut sketch, 0, value);
        value = link(&mut sketch, 1, value);
        value = link(&mut sketch, 1, value);
        sketch.order(1, 0);
        value = link(&mut sketch, 0, value);
        value = sketch.combine(0, arm, value);
        let output = sketch.output(value);
        (sketch, [input, output])
    }

    /// What that chain makes of `input`.
    pub fn early_chain_of(input: &[u32]) -> Vec<u32> {
        let chain = |&constant: &u32| {
            let link = |from| combined(constant, from);
            let fork = link(crate::mixed(link(constant), 300, 1));
            combined(link(fork), link(link(link(fork))))
        };
        input.iter().map(chain).collect()
    }

    pub(crate) fn slot(&mut self, kind: MemoryKind, len: u64) -> ByteRange {
        self.program.slots.push(Slot { kind, bytes: len, initialized: kind == MemoryKind::Upload });
        ByteRange { slot: SlotId(self.program.slots.len() as u32 - 1), offset: 0, len }
    }

    pub(crate) fn push(&mut self, stream: usize, command: Command) {
        self.program.streams[stream].push(command);
    }

    /// Makes the rest of stream `to` follow what stream `from` has so far.
    pub fn order(&mut self, from: usize, to: usize) {
        let event = EventId(self.program.events);
        self.program.events += 1;
        self.push(from, Command::Record(event));
        self.push(to, Command::Wait(event));
    }

    /// Uploads on stream 0, and returns the staging range and the device's.
    pub fn input(&mut self, words: u32) -> (ByteRange, ByteRange) {
        let [from, to] = [MemoryKind::Upload, MemoryKind::Device]
            .map(|kind| self.slot(kind, 4 * u64::from(words)));
        self.push(0, Command::Copy { from, to });
        (from, to)
    }

    /// Downloads on stream 0, and returns the staging range.
    pub fn output(&mut self, from: ByteRange) -> ByteRange {
        let to = self.slot(MemoryKind::Download, from.len);
        self.push(0, Command::Copy { from, to });
        to
    }

    pub(crate) fn launch(
        &mut self,
        stream: usize,
        work: Work,
        reads: &[ByteRange],
        writes: &[ByteRange],
    ) {
        let access = |kind| move |&range: &ByteRange| Access { kind, region: range.into() };
        let accesses = reads.iter().map(access(AccessKind::Read));
        let accesses = accesses.chain(writes.iter().map(access(AccessKind::Write))).collect();
        let buffers = [reads, writes].concat();
        self.push(
            stream,
            Command::Launch(Launch { label: "case".into(), work, buffers, accesses }),
        );
    }

    pub(crate) fn mix_into(
        &mut self,
        stream: usize,
        [from, to]: [ByteRange; 2],
        rounds: u32,
        key: u32,
    ) {
        let n = (from.len / 4) as u32;
        let scalars = vec![n, rounds, key];
        let work = Work::Kernel { kernel: KernelId(0), grid: Sample::grid(n), scalars };
        self.launch(stream, work, &[from], &[to]);
    }

    /// Launches [`Sample::Mix`] into a new slot.
    pub fn mix(&mut self, stream: usize, from: ByteRange, rounds: u32, key: u32) -> ByteRange {
        let to = self.slot(MemoryKind::Device, from.len);
        self.mix_into(stream, [from, to], rounds, key);
        to
    }

    /// Launches [`Sample::Combine`] into a new slot.
    pub fn combine(&mut self, stream: usize, a: ByteRange, b: ByteRange) -> ByteRange {
        let to = self.slot(MemoryKind::Device, a.len);
        let n = (a.len / 4) as u32;
        let work = Work::Kernel { kernel: KernelId(1), grid: Sample::grid(n), scalars: vec![n] };
        self.launch(stream, work, &[a, b], &[to]);
        to
    }

    /// Calls the library, into a new slot and with a new workspace.
    pub fn gemm(&mut self, stream: usize, gemm: Gemm, a: ByteRange, b: ByteRange) -> ByteRange {
        let c = self.slot(
            MemoryKind::Device,
            gemm.result.size() as u64 * u64::from(gemm.batch * gemm.m * gemm.n),
        );
        let workspace = self.slot(MemoryKind::Device, self.info.limits.gemm_workspace.unwrap_or(4));
        self.launch(stream, Work::Gemm(gemm), &[a, b], &[c, workspace]);
        c
    }

    /// Creates everything that the program needs, and prepares it if `mode` says so.
    pub fn load<D: Device>(self, rig: &Rig<D>, mode: Mode) -> Result<Loaded<D>> {
        let kernels = self.program.kernels.iter().map(|kernel| rig.device.compile(kernel));
        let kernels = kernels.collect::<Result<_>>()?;
        self.load_with(rig, kernels, mode)
    }

    /// Like [`load`](Self::load), given [`Sample::Mix`] and [`Sample::Combine`] already compiled.
    pub fn load_with<D: Device>(
        self,
        rig: &Rig<D>,
        kernels: Vec<D::Kernel>,
        mode: Mode,
    ) -> Result<Loaded<D>> {
        let device = &rig.device;
        let program = self.program;
        let allocate = |slot: &Slot| device.allocate(slot.kind, slot.bytes);
        let mut loaded = Loaded {
            kernels,
            slots: program.slots.iter().map(allocate).collect::<Result<_>>()?,
            events: (0..program.events).map(|_| device.create_event()).collect::<Result<_>>()?,
            streams: program
                .streams
                .iter()
                .map(|_| device.create_stream())
                .collect::<Result<_>>()?,
            replay: None,
            program,
        };
        if mode == Mode::Replay {
            loaded.prepare(rig)?;
        }
        Ok(loaded)
    }
}

/// What [`Sample::Combine`] makes of two words.
pub(crate) fn combined(a: u32, b: u32) -> u32 {
    a.wrapping_add(b.wrapping_mul(3))
}

/// A program with its resources.
pub struct Loaded<D: Device> {
    pub(crate) program: Program,
    pub(crate) kernels: Vec<D::Kernel>,
    pub(crate) slots: Vec<D::Memory>,
    pub(crate) events: Vec<D::Event>,
    pub(crate) streams: Vec<D::Stream>,
    pub(crate) replay: Option<D::Replay>,
}

impl<D: Device> Loaded<D> {
    /// Prepares the program, so that later runs replay it.
    pub fn prepare(&mut self, rig: &Rig<D>) -> Result<()> {
        let Self { program, kernels, slots, events, streams, replay } = self;
        let streams = streams.iter_mut().collect();
        let mut resources = Resources { kernels, slots, events, streams };
        *replay = Some(rig.device.prepare(program, &mut resources)?);
        Ok(())
    }

    /// Queues one run.
    pub fn start(&mut self, rig: &Rig<D>) -> Result<()> {
        let Self { program, kernels, slots, events, streams, replay } = self;
        // SAFETY: the case's program orders its accesses, and its slots are its own.
        unsafe {
            match replay {
                Some(replay) => streams[0].replay(replay),
                None => {
                    let streams = streams.iter_mut().collect();
                    rig.device.issue(program, &mut Resources { kernels, slots, events, streams })
                }
            }
        }
    }

    /// Writes the staging range of an input.
    pub fn write(&self, input: ByteRange, words: &[u32]) -> Result<()> {
        write(&self.slots[input.slot.index()], words)
    }

    /// Waits for stream 0, and reads the staging range of an output.
    pub fn finish(&mut self, output: ByteRange) -> Result<Vec<u32>> {
        self.streams[0].synchronize()?;
        read(&self.slots[output.slot.index()])
    }

    /// Runs once, from one input to one output.
    pub fn run(
        &mut self,
        rig: &Rig<D>,
        [input, output]: [ByteRange; 2],
        words: &[u32],
    ) -> Result<Vec<u32>> {
        self.write(input, words)?;
        self.start(rig)?;
        self.finish(output)
    }
}
