//! Allocations: storage buffers on the device, and mappable buffers for staging.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use streamloom_device_api::lowering::Span;
use streamloom_device_api::{Error, Memory, MemoryKind, Result, check};
use wgpu::{BufferUsages, MapMode};

use crate::context::{Context, driver_error};

/// The size of the widest element that a binding may be declared with. wgpu refuses a binding
/// with no room for one, even if the kernel never reads it.
const WIDEST_ELEMENT: u64 = 16;

/// An allocation of a [`WgpuDevice`](crate::WgpuDevice). Handles are equal if they name the same one.
#[derive(Clone, Debug)]
pub struct WgpuMemory(Arc<Allocation>);

#[derive(Debug)]
struct Allocation {
    buffer: wgpu::Buffer,
    context: Arc<Context>,
    kind: MemoryKind,
    size: u64,
}

impl WgpuMemory {
    pub(crate) fn new(context: &Arc<Context>, kind: MemoryKind, size: u64) -> Result<Self> {
        let usage = match kind {
            MemoryKind::Device => {
                BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST
            }
            MemoryKind::Upload => BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC,
            MemoryKind::Download => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            _ => return Err(Error::Unsupported(format!("wgpu has no {kind:?} memory"))),
        };
        let buffer = create_buffer(context, usage, size)?;
        Ok(Self(Arc::new(Allocation { buffer, context: context.clone(), kind, size })))
    }

    pub(crate) fn raw(&self) -> &wgpu::Buffer {
        &self.0.buffer
    }

    pub(crate) fn context(&self) -> &Context {
        &self.0.context
    }

    /// Maps the whole buffer, which no work is using, for the length of `access`.
    fn mapped(
        &self,
        mode: MapMode,
        access: impl FnOnce(&wgpu::Buffer) -> Result<(), wgpu::MapRangeError>,
    ) -> Result<()> {
        let Allocation { buffer, context, .. } = &*self.0;
        let (sender, receiver) = channel();
        let request = || buffer.map_async(mode, .., move |outcome| drop(sender.send(outcome)));
        context.catch(request, driver_error)?;
        loop {
            // Another thread's poll may take the request and answer it a moment later.
            context.poll(wgpu::PollType::Poll)?;
            match receiver.recv_timeout(Duration::from_millis(1)) {
                Ok(outcome) => break outcome.map_err(driver_error)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(driver_error("a request to map memory was dropped"));
                }
            }
        }
        let outcome = access(buffer);
        context.catch(|| buffer.unmap(), driver_error)?;
        outcome.map_err(driver_error)
    }
}

/// `span`, whose offset is aligned, as a kernel argument.
pub(crate) fn binding(span: &Span<WgpuMemory>) -> wgpu::BindingResource<'_> {
    wgpu::BindingResource::Buffer(wgpu::BufferBinding {
        buffer: span.memory.raw(),
        offset: span.offset,
        size: wgpu::BufferSize::new(span.len.max(WIDEST_ELEMENT)),
    })
}

/// Creates a buffer with room for `bytes` and for the padding of any binding or copy in them.
pub(crate) fn create_buffer(
    context: &Context,
    usage: BufferUsages,
    bytes: u64,
) -> Result<wgpu::Buffer> {
    if bytes > context.info.limits.max_allocation {
        context.check()?;
        return Err(Error::OutOfMemory { bytes });
    }
    let size = bytes.max(1).next_multiple_of(WIDEST_ELEMENT);
    let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
    context.catch(
        || context.device.create_buffer(&descriptor),
        |error| match error {
            wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory { bytes },
            other => driver_error(other),
        },
    )
}

impl PartialEq for WgpuMemory {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Memory for WgpuMemory {
    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn size(&self) -> u64 {
        self.0.size
    }

    unsafe fn write(&self, parts: &[(u64, &[u8])]) -> Result<()> {
        check::kind(self, MemoryKind::Upload, "a write")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        self.mapped(MapMode::Write, |buffer| {
            let mut view = buffer.get_mapped_range_mut(..)?;
            for (offset, bytes) in parts {
                let start = *offset as usize;
                view.slice(start..start + bytes.len()).copy_from_slice(bytes);
            }
            Ok(())
        })
    }

    unsafe fn read(&self, parts: &mut [(u64, &mut [u8])]) -> Result<()> {
        check::kind(self, MemoryKind::Download, "a read")?;
        check::parts(self, parts.iter().map(|(offset, bytes)| (*offset, bytes.len())))?;
        self.mapped(MapMode::Read, |buffer| {
            let view = buffer.get_mapped_range(..)?;
            for (offset, bytes) in parts {
                bytes.copy_from_slice(&view[*offset as usize..][..bytes.len()]);
            }
            Ok(())
        })
    }
}
