//! Device memory, and pinned host memory for staging.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTALLOC_PORTABLE, CUdeviceptr, CUresult};
use streamloom_device_api::{Error, Memory, MemoryKind, Result, Slice, check};

use crate::context::Context;
use crate::driver::{Status, cu};
use crate::handle::Handle;

/// An allocation of a [`CudaDevice`](crate::CudaDevice). Handles are equal if they name the same one.
#[derive(Clone, Debug)]
pub struct CudaMemory(pub(crate) Arc<Allocation>);

#[derive(Debug)]
pub(crate) struct Allocation {
    storage: Storage,
    kind: MemoryKind,
    size: u64,
}

#[derive(Debug)]
enum Storage {
    Device(Handle<CUdeviceptr>),
    Pinned(Handle<*mut c_void>),
    Borrowed(Loan),
}

/// A caller's device memory. The owner goes first, since it may need the context to free it.
struct Loan {
    _owner: Box<dyn Send + Sync>,
    address: CUdeviceptr,
    context: Arc<Context>,
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.address)
    }
}

impl CudaMemory {
    pub(crate) fn new(context: &Arc<Context>, kind: MemoryKind, size: u64) -> Result<Self> {
        context.enter()?;
        let exhausted = Error::OutOfMemory { bytes: size };
        // The driver refuses a size of zero, and kernels may store whole words.
        let padded = isize::try_from(size).map_err(|_| exhausted.clone())?;
        let padded = (padded as usize).max(1).next_multiple_of(4);
        let check = |status: Status| {
            // Of the arguments, only the size can be invalid. Drivers say so of more than they can pin.
            let is_too_large = status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY)
                || status.is(CUresult::CUDA_ERROR_INVALID_VALUE);
            if is_too_large { Err(exhausted.clone()) } else { context.check(status) }
        };
        let driver = &context.driver;
        let storage = match kind {
            MemoryKind::Device if size > context.info.limits.max_allocation => {
                return Err(exhausted);
            }
            // SAFETY: the pointer is valid, and the allocation is new.
            MemoryKind::Device => unsafe {
                let mut raw = 0;
                check(driver.beside_captures(|| cu!(driver, cuMemAlloc_v2(&mut raw, padded))))?;
                Storage::Device(Handle::new(context, raw, driver.api.cuMemFree_v2))
            },
            // Portable, so that every device's streams may copy it. Not write-combined, which the
            // host reads very slowly.
            // SAFETY: the pointer is valid, and the allocation is new.
            MemoryKind::Upload | MemoryKind::Download => unsafe {
                let mut raw = std::ptr::null_mut();
                let flags = CU_MEMHOSTALLOC_PORTABLE;
                let allocate = || cu!(driver, cuMemHostAlloc(&mut raw, padded, flags));
                check(driver.beside_captures(allocate))?;
                Storage::Pinned(Handle::new(context, raw, driver.api.cuMemFreeHost))
            },
            _ => return Err(Error::Unsupported(format!("CUDA has no {kind:?} memory"))),
        };
        Ok(Self(Arc::new(Allocation { storage, kind, size })))
    }

    /// # Safety
    ///
    /// As for `Device::borrow_memory`.
    pub(crate) unsafe fn borrow(
        context: &Arc<Context>,
        address: CUdeviceptr,
        size: u64,
        owner: Box<dyn Send + Sync>,
    ) -> Result<Self> {
        context.check_not_lost()?;
        check::borrowed(address, size)?;
        let storage = Storage::Borrowed(Loan { _owner: owner, address, context: context.clone() });
        Ok(Self(Arc::new(Allocation { storage, kind: MemoryKind::Device, size })))
    }

    pub(crate) fn context(&self) -> &Context {
        match &self.0.storage {
            Storage::Borrowed(loan) => &loan.context,
            Storage::Device(handle) => handle.context(),
            Storage::Pinned(handle) => handle.context(),
        }
    }

    /// Where `slice` starts, in the address space that the host and all devices share.
    pub(crate) fn start(slice: Slice<'_, Self>) -> CUdeviceptr {
        let start = match &slice.memory().0.storage {
            Storage::Borrowed(loan) => loan.address,
            Storage::Device(handle) => handle.raw(),
            Storage::Pinned(handle) => handle.raw().expose_provenance() as u64,
        };
        start + slice.offset()
    }

    /// The host's pointer to byte `offset` of pinned memory.
    fn host(&self, offset: u64) -> *mut u8 {
        let address = Self::start(Slice::whole(self)) + offset;
        std::ptr::with_exposed_provenance_mut(address as usize)
    }
}

impl PartialEq for CudaMemory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Memory for CudaMemory {
    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn size(&self) -> u64 {
        self.0.size
    }

    fn address(&self) -> Option<u64> {
        Some(Self::start(Slice::whole(self)))
    }

    unsafe fn write(&self, parts: &[(u64, &[u8])]) -> Result<()> {
        self.context().check_not_lost()?;
        check::kind(self, MemoryKind::Upload, "a write")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        for (offset, bytes) in parts {
            // SAFETY: the part is in range of pinned memory, which the caller has to itself.
            unsafe { self.host(*offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        }
        Ok(())
    }

    unsafe fn read(&self, parts: &mut [(u64, &mut [u8])]) -> Result<()> {
        self.context().check_not_lost()?;
        check::kind(self, MemoryKind::Download, "a read")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        for (offset, bytes) in parts {
            // SAFETY: the part is in range of pinned memory, which the caller has to itself.
            unsafe { self.host(*offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        }
        Ok(())
    }
}
