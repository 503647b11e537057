//! A device with shorthands for the cases.
//!
//! The shorthands hide `unsafe`. Each case answers for ordering the accesses that it makes.

use libtest_mimic::Failed;
use streamloom_device_api::{Device, Memory, MemoryKind, Result, Slice, Stream};

use crate::Sample;

/// How a case ends.
pub type Outcome = Result<(), Failed>;

/// A device under test.
pub struct Rig<D> {
    /// The device.
    pub device: D,
}

pub(crate) fn to_bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// `count` words that differ from each other, and from those of another seed.
pub fn words(seed: u64, count: u32) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.u32(..)).collect()
}

pub(crate) fn write(memory: &impl Memory, words: &[u32]) -> Result<()> {
    // SAFETY: the case has no work in flight on it.
    unsafe { memory.write(&[(0, &to_bytes(words))]) }
}

pub(crate) fn read(memory: &impl Memory) -> Result<Vec<u32>> {
    let mut bytes = vec![0; memory.size() as usize];
    // SAFETY: the case has no work in flight on it.
    unsafe { memory.read(&mut [(0, &mut bytes)]) }?;
    Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

pub(crate) fn copy<S: Stream>(stream: &mut S, from: &S::Memory, to: &S::Memory) -> Result<()> {
    // SAFETY: the case orders its accesses.
    unsafe { stream.copy(Slice::whole(from), Slice::whole(to)) }
}

/// Queues [`Sample::Mix`] over all of `from`.
pub(crate) fn mix<S: Stream>(
    stream: &mut S,
    kernel: &S::Kernel,
    [from, to]: [&S::Memory; 2],
    rounds: u32,
    key: u32,
) -> Result<()> {
    let n = (from.size().min(to.size()) / 4) as u32;
    let buffers = [from, to].map(Slice::whole);
    // SAFETY: both buffers hold `n` words, and the case orders its accesses.
    unsafe { stream.launch(kernel, Sample::grid(n), &buffers, &[n, rounds, key]) }
}

impl<D: Device> Rig<D> {
    /// Wraps `device`.
    pub fn new(device: D) -> Self {
        Self { device }
    }

    /// Compiles `sample` in the device's dialect.
    pub fn compile(&self, sample: Sample) -> Result<D::Kernel> {
        self.device.compile(&sample.kernel(self.device.info().dialect))
    }

    /// Device memory for `count` words.
    pub fn blank(&self, count: u32) -> Result<D::Memory> {
        self.device.allocate(MemoryKind::Device, 4 * u64::from(count))
    }

    /// Queues an upload of `words` to new device memory, and drops the staging memory.
    pub fn upload(&self, stream: &mut D::Stream, words: &[u32]) -> Result<D::Memory> {
        let staging = self.device.allocate(MemoryKind::Upload, 4 * words.len() as u64)?;
        let memory = self.blank(words.len() as u32)?;
        write(&staging, words)?;
        copy(stream, &staging, &memory)?;
        Ok(memory)
    }

    /// Reads `memory` through `stream`, which it synchronises.
    pub fn download(&self, stream: &mut D::Stream, memory: &D::Memory) -> Result<Vec<u32>> {
        let staging = self.device.allocate(MemoryKind::Download, memory.size())?;
        copy(stream, memory, &staging)?;
        stream.synchronize()?;
        read(&staging)
    }
}
