//! The rules of the device traits that can be checked from a call's arguments, for backends to share.

use crate::{Error, Kernel, Limits, Memory, MemoryKind, Parameter, Result, Slice};

/// What every launch of a kernel must pass.
#[derive(Debug)]
pub struct Signature {
    name: String,
    buffers: usize,
    scalars: usize,
}

impl Signature {
    /// The signature of `kernel`, if it is within `limits`.
    pub fn of(kernel: &Kernel, limits: &Limits) -> Result<Self> {
        let name = kernel.name.clone();
        let threads = kernel.block.into_iter().fold(1, u32::saturating_mul);
        if threads == 0 {
            return Err(Error::Invalid(format!("kernel `{name}` has an empty block")));
        }
        for (what, count, limit) in [
            ("buffers", kernel.buffers, limits.max_bindings),
            ("scalars", kernel.scalars, limits.max_scalars),
            ("threads in a block", threads, limits.max_block_threads),
            ("threads along x", kernel.block[0], limits.max_block[0]),
            ("threads along y", kernel.block[1], limits.max_block[1]),
            ("threads along z", kernel.block[2], limits.max_block[2]),
            (
                "bytes of dynamic shared memory",
                kernel.shared_bytes,
                limits.max_dynamic_shared_bytes,
            ),
        ] {
            if count > limit {
                return Err(Error::Unsupported(format!(
                    "kernel `{name}` has {count} {what}, but the device allows {limit}"
                )));
            }
        }
        if let Some(positions) = &kernel.early_reads {
            if !limits.early_launch {
                return Err(Error::Unsupported(format!(
                    "kernel `{name}` starts before the launch before it ends, which this device cannot do"
                )));
            }
            if let Some(position) = positions.iter().find(|position| **position >= kernel.buffers) {
                return Err(Error::Invalid(format!(
                    "kernel `{name}` reads buffer {position} early, but has no such buffer"
                )));
            }
        }
        let buffers = kernel.buffers as usize;
        let scalars = kernel.scalars as usize;
        if let Some(parameters) = &kernel.parameters {
            let count = |kind| parameters.iter().filter(|&&parameter| parameter == kind).count();
            let words = count(Parameter::Bits32) + 2 * count(Parameter::Bits64);
            if (count(Parameter::Buffer), words) != (buffers, scalars) {
                return Err(Error::Invalid(format!(
                    "the parameters of kernel `{name}` do not take {buffers} buffers and {scalars} scalars"
                )));
            }
        }
        Ok(Self { name, buffers, scalars })
    }

    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Checks a launch's grid and arguments.
    pub fn check_launch<M: Memory>(
        &self,
        limits: &Limits,
        grid: [u32; 3],
        buffers: &[Slice<'_, M>],
        scalars: &[u32],
    ) -> Result<()> {
        let name = &self.name;
        if (buffers.len(), scalars.len()) != (self.buffers, self.scalars) {
            return Err(Error::Invalid(format!(
                "kernel `{name}` takes {} buffers and {} scalars, not {} and {}",
                self.buffers,
                self.scalars,
                buffers.len(),
                scalars.len()
            )));
        }
        if grid.iter().zip(limits.max_grid).any(|(&blocks, limit)| blocks == 0 || blocks > limit) {
            return Err(Error::Invalid(format!(
                "kernel `{name}` has the grid {grid:?}, which is empty or exceeds {:?}",
                limits.max_grid
            )));
        }
        bindings(name, limits, buffers)
    }
}

/// Checks the buffer arguments of the kernel or library call `name`.
pub fn bindings<M: Memory>(name: &str, limits: &Limits, buffers: &[Slice<'_, M>]) -> Result<()> {
    for (index, buffer) in buffers.iter().enumerate() {
        let fault = if buffer.memory().kind() != MemoryKind::Device {
            "is not device memory".into()
        } else if !buffer.offset().is_multiple_of(limits.alignment) {
            format!("does not start at a multiple of {}", limits.alignment)
        } else if buffer.memory().address().is_some_and(|address| !address.is_multiple_of(16)) {
            "is in borrowed memory whose address is not a multiple of 16".into()
        } else if buffer.size() == 0 || buffer.size() > limits.max_binding {
            format!("has {} bytes, not 1 to {}", buffer.size(), limits.max_binding)
        } else {
            continue;
        };
        return Err(Error::Invalid(format!("buffer {index} of `{name}` {fault}")));
    }
    Ok(())
}

/// Checks a copy. Handles are equal if they name one allocation.
pub fn copy<M: Memory + PartialEq>(from: Slice<'_, M>, to: Slice<'_, M>) -> Result<()> {
    let source = from.memory().kind();
    let target = to.memory().kind();
    let fault = if from.size() != to.size() {
        format!("{} bytes to {}", from.size(), to.size())
    } else if source == MemoryKind::Download || target == MemoryKind::Upload {
        format!("from {source:?} memory to {target:?} memory")
    } else if from.memory() == to.memory() {
        "within one allocation".into()
    } else {
        return Ok(());
    };
    Err(Error::Invalid(format!("cannot copy {fault}")))
}

/// Checks that `bytes` bytes from `address` could be a caller's memory.
pub fn borrowed(address: u64, bytes: u64) -> Result<()> {
    let fits = address.checked_add(bytes).is_some_and(|end| usize::try_from(end).is_ok());
    if fits && (address != 0 || bytes == 0) {
        return Ok(());
    }
    Err(Error::Invalid(format!("cannot borrow {bytes} bytes at address {address:#x}")))
}

/// Checks that `memory` is of the one kind that `action` takes.
pub fn kind(memory: &impl Memory, kind: MemoryKind, action: &str) -> Result<()> {
    if memory.kind() == kind {
        return Ok(());
    }
    Err(Error::Invalid(format!("{action} takes {kind:?} memory, not {:?}", memory.kind())))
}

/// Checks that each `(offset, length)` part of a host access lies inside `memory`.
pub fn parts(memory: &impl Memory, parts: impl Iterator<Item = (u64, usize)>) -> Result<()> {
    let size = memory.size();
    for (offset, len) in parts {
        if offset.checked_add(len as u64).is_none_or(|end| end > size) {
            return Err(Error::Invalid(format!(
                "{len} bytes at offset {offset} do not fit in an allocation of {size}"
            )));
        }
    }
    Ok(())
}

/// The error for a [`Gemm`](crate::Gemm) on a device that has no library for it.
pub fn no_gemm_library() -> Error {
    Error::Unsupported("this device has no GEMM library".into())
}

/// The error for a wait that comes before any record.
pub fn never_recorded() -> Error {
    Error::Invalid("cannot wait for an event that has not been recorded".into())
}

/// The error for an entry past the end of a timer.
pub fn no_such_stamp(index: usize, stamps: usize) -> Error {
    Error::Invalid(format!("a timer of {stamps} entries has no entry {index}"))
}

/// The error for reading a timer too early.
pub fn never_stamped(index: usize) -> Error {
    Error::Invalid(format!("entry {index} of the timer has not been stamped"))
}

/// The error that stands for a panic in `culprit`.
pub fn panicked(culprit: &str, payload: &(dyn std::any::Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::Lost(format!("{culprit} panicked: {text}"))
}
