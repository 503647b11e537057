//! Allocations, and ranges of them.

use crate::{Error, Result};

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device. Kernels and fills take only this kind.
    Device,
    /// Pinned on the host, which writes it; a source of copies.
    Upload,
    /// Pinned on the host, which reads it; a destination of copies.
    Download,
}

/// A shared handle to an allocation.
pub trait Memory: Clone + Send + Sync + 'static {
    /// Where it lives.
    fn kind(&self) -> MemoryKind;

    /// The size in bytes that was asked for.
    fn size(&self) -> u64;

    /// The address of the first byte as the device's kernels see it, on a backend that has addresses.
    /// Such a backend also implements [`Device::borrow_memory`](crate::Device::borrow_memory).
    fn address(&self) -> Option<u64> {
        None
    }

    /// The whole allocation in place, on a backend whose memory is the host's.
    ///
    /// # Safety
    ///
    /// Nothing writes to this allocation while the result lives.
    unsafe fn host_bytes(&self) -> Option<&[u8]> {
        None
    }

    /// Writes each `(offset, bytes)` part into [`MemoryKind::Upload`] memory, or into
    /// [`MemoryKind::Device`] memory if the device [shares it](crate::Limits::shares_memory).
    ///
    /// # Safety
    ///
    /// No work in flight, and no other thread, uses this allocation. On a device with
    /// [`writes_beside_copies`](crate::Limits::writes_beside_copies), work may read its other bytes.
    unsafe fn write(&self, parts: &[(u64, &[u8])]) -> Result<()>;

    /// Fills each `(offset, bytes)` part from [`MemoryKind::Download`] memory, or from
    /// [`MemoryKind::Device`] memory if the device [shares it](crate::Limits::shares_memory).
    ///
    /// # Safety
    ///
    /// No work in flight, and no other thread, uses this allocation.
    unsafe fn read(&self, parts: &mut [(u64, &mut [u8])]) -> Result<()>;
}

/// Consecutive bytes of an allocation. It cannot reach outside it.
#[derive(Debug)]
pub struct Slice<'a, M> {
    memory: &'a M,
    offset: u64,
    len: u64,
}

impl<M> Clone for Slice<'_, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Slice<'_, M> {}

impl<'a, M: Memory> Slice<'a, M> {
    /// Takes `len` bytes from `offset`, which must be a multiple of 4.
    pub fn new(memory: &'a M, offset: u64, len: u64) -> Result<Self> {
        let size = memory.size();
        if offset.checked_add(len).is_none_or(|end| end > size) {
            return Err(Error::Invalid(format!(
                "{len} bytes at offset {offset} do not fit in an allocation of {size}"
            )));
        }
        if !offset.is_multiple_of(4) {
            return Err(Error::Invalid(format!("offset {offset} is not a multiple of 4")));
        }
        Ok(Self { memory, offset, len })
    }

    /// Takes all of `memory`.
    pub fn whole(memory: &'a M) -> Self {
        Self { memory, offset: 0, len: memory.size() }
    }

    /// The allocation.
    pub fn memory(&self) -> &'a M {
        self.memory
    }

    /// The first byte.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The number of bytes.
    pub fn size(&self) -> u64 {
        self.len
    }
}
