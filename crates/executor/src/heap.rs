//! Where a session's memory comes from: the device, or an allocator of the caller's.

use std::sync::Arc;

use streamloom_device_api::{Device, Error, MemoryKind, Result};

/// Supplies a session's device memory, so that it can share a pool with the rest of a program. It works
/// on CUDA and the CPU. Pinned staging still comes from the driver.
///
/// # Safety
///
/// What [`allocate`](Self::allocate) returns must be the address of that many bytes of the session's
/// device's memory, aligned to 256, which nothing else touches or has work in flight on until they are
/// released. On the CPU they must be initialised.
pub unsafe trait Allocator: Send + Sync {
    /// The address of `bytes` bytes, or nothing if there is no room. `bytes` is never 0.
    fn allocate(&self, bytes: u64) -> Option<u64>;

    /// Takes back what [`allocate`](Self::allocate) gave. No work of the session still uses it.
    fn release(&self, address: u64, bytes: u64);
}

struct Loan {
    allocator: Arc<dyn Allocator>,
    address: u64,
    bytes: u64,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.allocator.release(self.address, self.bytes);
    }
}

pub(crate) struct Heap<D> {
    /// Sessions that are loaded together have the same one.
    pub device: Arc<D>,
    pub allocator: Option<Arc<dyn Allocator>>,
}

impl<D: Device> Heap<D> {
    pub fn allocate(&self, kind: MemoryKind, bytes: u64) -> Result<D::Memory> {
        let Some(allocator) =
            self.allocator.clone().filter(|_| kind == MemoryKind::Device && bytes > 0)
        else {
            return self.device.allocate(kind, bytes);
        };
        let address = allocator.allocate(bytes).ok_or(Error::OutOfMemory { bytes })?;
        // SAFETY: the allocator's promise; the loan releases the memory only when the device drops it.
        unsafe {
            self.device.borrow_memory(address, bytes, Box::new(Loan { allocator, address, bytes }))
        }
    }
}
