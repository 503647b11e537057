//! Allocations. All three kinds are ordinary host memory.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use streamloom_device_api::{Error, HostBuffer, Memory, MemoryKind, Result, Slice, check};

const ALIGNMENT: usize = 64;

/// An allocation of a [`CpuDevice`](crate::CpuDevice). Handles are equal if they name the same one.
#[derive(Clone, Debug)]
pub struct CpuMemory(Arc<Allocation>);

struct Allocation {
    start: *mut u8,
    kind: MemoryKind,
    size: u64,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the owner keeps the bytes, and every access to them is an unsafe call whose caller rules
// out races.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {:?} memory at {:p}", self.size, self.kind, self.start)
    }
}

/// Bytes from the system allocator.
struct Heap(NonNull<u8>, Layout);

// SAFETY: it only frees the bytes, which any thread may do.
unsafe impl Send for Heap {}
// SAFETY: a shared reference can do nothing.
unsafe impl Sync for Heap {}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `alloc_zeroed` with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

/// Asks for huge pages wherever whole ones fit in an allocation. A model streams through its weights in
/// every run, and with small pages it would look up an address for every 4 KiB.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(start: *mut u8, size: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let len = size.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        // SAFETY: this advice changes no contents. If it is refused, the pages just stay small.
        unsafe { libc::madvise(start.wrapping_add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

impl CpuMemory {
    pub(crate) fn new(kind: MemoryKind, size: u64) -> Result<Self> {
        // The system allocator zeroes over-aligned memory by hand. With a small alignment it hands
        // out fresh pages, which cost nothing until they are touched.
        let total = usize::try_from(size).ok().and_then(|size| size.checked_add(ALIGNMENT));
        let layout = total.and_then(|total| Layout::array::<u8>(total).ok());
        let layout = layout.ok_or(Error::OutOfMemory { bytes: size })?;
        // SAFETY: the layout is not empty.
        let base = NonNull::new(unsafe { alloc_zeroed(layout) });
        let base = base.ok_or(Error::OutOfMemory { bytes: size })?;
        let padding = base.addr().get().wrapping_neg() % ALIGNMENT;
        let start = base.as_ptr().wrapping_add(padding);
        #[cfg(target_os = "linux")]
        prefer_huge_pages(start, size as usize);
        Ok(Self(Arc::new(Allocation { start, kind, size, _owner: Box::new(Heap(base, layout)) })))
    }

    /// # Safety
    ///
    /// As for `Device::borrow_memory`.
    pub(crate) unsafe fn borrow(
        address: u64,
        size: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        check::borrowed(address, size)?;
        let start = std::ptr::with_exposed_provenance_mut(address as usize);
        Ok(Self(Arc::new(Allocation { start, kind: MemoryKind::Device, size, _owner: owner })))
    }

    /// The address of byte `offset`, which is at most the size.
    fn at(&self, offset: u64) -> *mut u8 {
        self.0.start.wrapping_add(offset as usize)
    }

    /// The host reaches the memory of kernels, and the `staging` that goes its way.
    fn check_access(&self, staging: MemoryKind, what: &str) -> Result<()> {
        if self.0.kind == MemoryKind::Device { Ok(()) } else { check::kind(self, staging, what) }
    }

    /// The bytes of `slice`, which are valid for as long as its allocation lives.
    pub(crate) fn bytes(slice: Slice<'_, Self>) -> HostBuffer {
        HostBuffer { ptr: slice.memory().at(slice.offset()), len: slice.size() as usize }
    }
}

impl PartialEq for CpuMemory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Memory for CpuMemory {
    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn size(&self) -> u64 {
        self.0.size
    }

    fn address(&self) -> Option<u64> {
        Some(self.0.start.expose_provenance() as u64)
    }

    unsafe fn host_bytes(&self) -> Option<&[u8]> {
        // Borrowed memory of no size may have no address.
        let start = NonNull::new(self.0.start)?;
        // SAFETY: the bytes are initialised and live as long as this handle, and the caller rules out writes.
        Some(unsafe { std::slice::from_raw_parts(start.as_ptr(), self.0.size as usize) })
    }

    unsafe fn write(&self, parts: &[(u64, &[u8])]) -> Result<()> {
        self.check_access(MemoryKind::Upload, "a write")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        for (offset, bytes) in parts {
            // SAFETY: the part is in range, and the caller has the allocation to itself.
            unsafe { self.at(*offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }

    unsafe fn read(&self, parts: &mut [(u64, &mut [u8])]) -> Result<()> {
        self.check_access(MemoryKind::Download, "a read")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        for (offset, bytes) in parts {
            // A large result goes into fresh pages, and faulting in small ones takes longer than the copy.
            #[cfg(target_os = "linux")]
            prefer_huge_pages(bytes.as_mut_ptr(), bytes.len());
            // SAFETY: the part is in range, and the caller has the allocation to itself.
            unsafe { self.at(*offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        }
        Ok(())
    }
}
