//! Allocations: device-local buffers, and staging buffers that stay mapped.

use std::fmt;
use std::sync::Arc;

use ash::vk::{self, BufferUsageFlags as Usage};
use gpu_allocator::vulkan::{Allocation, AllocationCreateDesc, AllocationScheme};
use gpu_allocator::{AllocationError, MemoryLocation};
use streamloom_device_api::lowering::Lowering;
use streamloom_device_api::{Error, Memory, MemoryKind, Result, check};

use crate::context::Context;

/// The size of the widest element that a binding may be declared with. Every buffer and binding
/// has room for one, since a kernel may load its first element in vain.
pub(crate) const WIDEST_ELEMENT: u64 = 16;

/// An allocation of a [`VulkanDevice`](crate::VulkanDevice). Handles are equal if they name the same one.
#[derive(Clone)]
pub struct VulkanMemory(Arc<Buffer>);

struct Buffer {
    raw: vk::Buffer,
    allocation: Allocation,
    kind: MemoryKind,
    size: u64,
    context: Arc<Context>,
}

impl VulkanMemory {
    pub(crate) fn new(context: &Arc<Context>, kind: MemoryKind, size: u64) -> Result<Self> {
        context.check()?;
        let (usage, location) = match kind {
            MemoryKind::Device => (
                Usage::STORAGE_BUFFER | Usage::TRANSFER_SRC | Usage::TRANSFER_DST,
                MemoryLocation::GpuOnly,
            ),
            MemoryKind::Upload => (Usage::TRANSFER_SRC, MemoryLocation::CpuToGpu),
            MemoryKind::Download => (Usage::TRANSFER_DST, MemoryLocation::GpuToCpu),
            _ => return Err(Error::Unsupported(format!("Vulkan has no {kind:?} memory"))),
        };
        let exhausted = Error::OutOfMemory { bytes: size };
        if size > context.limits().max_allocation {
            return Err(exhausted);
        }
        let blame = |name, code| match code {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
                Err(exhausted.clone())
            }
            code => context.outcome(name, Err(code)),
        };

        let padded = size.max(1).next_multiple_of(WIDEST_ELEMENT);
        let info = vk::BufferCreateInfo::default().size(padded).usage(usage);
        // SAFETY: the size is above zero and within the device's limit.
        let raw = match unsafe { context.device.create_buffer(&info, None) } {
            Ok(raw) => raw,
            Err(code) => return blame("vkCreateBuffer", code),
        };
        let mut buffer =
            Buffer { raw, allocation: Allocation::default(), kind, size, context: context.clone() };
        let request = AllocationCreateDesc {
            name: "",
            // SAFETY: the buffer is live.
            requirements: unsafe { context.device.get_buffer_memory_requirements(raw) },
            location,
            linear: true,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        let allocation = context.allocator.lock().allocate(&request);
        buffer.allocation = allocation.map_err(|error| match error {
            AllocationError::OutOfMemory | AllocationError::FailedToMap(_) => exhausted.clone(),
            // The allocator has no other way to tell of this.
            AllocationError::Internal(text) if text.contains("OUT_OF_HOST_MEMORY") => {
                exhausted.clone()
            }
            error => Error::Driver(format!("cannot allocate {size} bytes: {error}")),
        })?;
        let place = &buffer.allocation;
        // SAFETY: the allocation meets the buffer's requirements, and is the buffer's alone.
        match unsafe { context.device.bind_buffer_memory(raw, place.memory(), place.offset()) } {
            Ok(()) => Ok(Self(Arc::new(buffer))),
            Err(code) => blame("vkBindBufferMemory", code),
        }
    }

    pub(crate) fn raw(&self) -> vk::Buffer {
        self.0.raw
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    /// The first byte of staging memory. It is coherent, so no access needs a flush.
    fn mapped(&self) -> Result<*mut u8> {
        self.0.context.check()?;
        let pointer = self.0.allocation.mapped_ptr().map(|pointer| pointer.as_ptr().cast());
        pointer.ok_or_else(|| Error::Driver("staging memory is not mapped".into()))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: each recording that uses the buffer holds it, and is held while in flight.
        unsafe { self.context.device.destroy_buffer(self.raw, None) };
        let freed = self.context.allocator.lock().free(std::mem::take(&mut self.allocation));
        if let Err(error) = freed {
            tracing::debug!(%error, "memory could not be freed");
        }
    }
}

impl PartialEq for VulkanMemory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for VulkanMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VulkanMemory({:?}, {} bytes)", self.0.kind, self.0.size)
    }
}

impl Memory for VulkanMemory {
    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn size(&self) -> u64 {
        self.0.size
    }

    unsafe fn write(&self, parts: &[(u64, &[u8])]) -> Result<()> {
        check::kind(self, MemoryKind::Upload, "a write")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        let start = self.mapped()?;
        for (offset, bytes) in parts {
            // SAFETY: the part lies in the mapping, which the caller has to itself.
            unsafe {
                start.add(*offset as usize).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        }
        Ok(())
    }

    unsafe fn read(&self, parts: &mut [(u64, &mut [u8])]) -> Result<()> {
        check::kind(self, MemoryKind::Download, "a read")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        let start = self.mapped()?;
        for (offset, bytes) in parts {
            // SAFETY: the part lies in the mapping, which the caller has to itself.
            unsafe {
                start.add(*offset as usize).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len())
            };
        }
        Ok(())
    }
}
