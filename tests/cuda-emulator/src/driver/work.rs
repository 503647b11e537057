//! The things that a stream or a graph can do.

use std::ffi::c_void;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::{Driver, Function};
use crate::client::{Node, NodeKind};
use crate::counts::Counts;
use crate::fault::{self, Fault};
use crate::gemm::Gemm;
use crate::memory::{Allocation, Kind, POISON, is_device_address};
use crate::ptx::{Actors, Launch, Signals};
use crate::shadow::{Access, Actor};
use crate::status::{Result, Status, valid};

pub enum Work {
    Kernel(Function, Launch),
    Gemm(Gemm),
    Copy {
        to: Place,
        from: Place,
        len: usize,
    },
    /// A copy from pageable memory, whose bytes were taken when it was queued.
    Upload {
        to: Place,
        bytes: Vec<u8>,
    },
    Fill {
        to: Place,
        pattern: Vec<u8>,
        len: usize,
    },
    Host(HostFunction),
    Timestamp(Arc<OnceLock<Instant>>),
    /// A stream's wait for an event.
    EventWait,
    Empty,
}

#[derive(Clone, Copy)]
pub struct HostFunction {
    pub function: unsafe extern "C" fn(*mut c_void),
    pub data: usize,
}

impl HostFunction {
    pub fn call(self) {
        // SAFETY: whoever queued the function promised that it may be called with this data.
        unsafe { (self.function)(with_exposed_provenance_mut(self.data)) }
    }
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub enum Place {
    Allocated {
        address: u64,
        serial: u64,
        kind: Kind,
    },
    /// Host memory that the driver knows nothing of.
    Pageable(usize),
}

impl Place {
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Pageable(_) | Self::Allocated { kind: Kind::Pinned, .. })
    }
}

impl Work {
    pub fn is_kernel(&self) -> bool {
        matches!(self, Self::Kernel(..) | Self::Gemm(_))
    }

    pub fn is_programmatic(&self) -> bool {
        matches!(self, Self::Kernel(_, launch) if launch.programmatic)
    }

    pub fn name(&self) -> Arc<str> {
        match self {
            Self::Kernel(function, _) => function.kernel.name.clone(),
            Self::Gemm(_) => "gemm".into(),
            Self::Copy { .. } | Self::Upload { .. } => "copy".into(),
            Self::Fill { .. } => "memset".into(),
            Self::Host(_) => "host function".into(),
            Self::Timestamp(_) | Self::EventWait | Self::Empty => "empty".into(),
        }
    }

    pub fn describe(&self) -> Node {
        let kind = match self {
            Self::Kernel(..) | Self::Gemm(_) => NodeKind::Kernel,
            Self::Copy { .. } | Self::Upload { .. } => NodeKind::Memcpy,
            Self::Fill { .. } => NodeKind::Memset,
            Self::Host(_) => NodeKind::Host,
            Self::Timestamp(_) | Self::EventWait | Self::Empty => NodeKind::Empty,
        };
        Node { kind, name: self.name().to_string() }
    }
}

impl Driver {
    /// Works out what `len` bytes at an address of any kind are.
    pub fn place(&mut self, address: u64, len: usize) -> Result<Place> {
        if self.memory.was_freed(address) {
            fault::report(format!("use after free at {address:#x}, in a copy or memset"));
        }
        let Some(allocation) = self.memory.find(address) else {
            valid(address != 0 && !is_device_address(address))?;
            return Ok(Place::Pageable(address as usize));
        };
        valid(allocation.offsets(address, len).is_some())?;
        let Allocation { serial, kind, context, .. } = *allocation;
        valid(self.context(context).is_ok())?;
        Ok(Place::Allocated { address, serial, kind })
    }

    pub fn device_place(&mut self, address: u64, len: usize) -> Result<Place> {
        let place = self.place(address, len)?;
        valid(matches!(place, Place::Allocated { .. })).map(|()| place)
    }

    pub fn host_place(&mut self, address: u64, len: usize) -> Result<Place> {
        let place = self.place(address, len)?;
        valid(place.is_on_host()).map(|()| place)
    }

    /// A memset of `count` elements, each of which is `pattern`.
    pub fn fill(&mut self, address: u64, pattern: &[u8], count: usize) -> Result<Work> {
        valid(address.is_multiple_of(pattern.len() as u64))?;
        let len = count.checked_mul(pattern.len()).ok_or(Status::INVALID_VALUE)?;
        Ok(Work::Fill { to: self.device_place(address, len)?, pattern: pattern.to_vec(), len })
    }

    pub(super) fn perform(&mut self, work: &Work, actors: &Actors) -> Result<Signals, Fault> {
        let by = &actors.late;
        match *work {
            Work::Kernel(ref function, ref launch) => {
                let module = self.modules.peek(function.module).ok_or_else(|| {
                    Fault::new(
                        Status::ILLEGAL_INSTRUCTION,
                        "use after free: the module was unloaded",
                    )
                })?;
                let counts = self.counts.as_mut().and_then(|all| {
                    all.push(Counts {
                        kernel: function.kernel.name.to_string(),
                        blocks: launch.grid.map(u64::from).iter().product(),
                        threads: launch.block.iter().product(),
                        ..Counts::default()
                    });
                    all.last_mut()
                });
                let memory = &mut self.memory;
                let random = &mut self.random;
                return function.kernel.run(
                    launch,
                    &module.variables,
                    memory,
                    actors,
                    random,
                    counts,
                );
            }
            Work::Gemm(ref gemm) => gemm.run(&mut self.memory, by)?,
            Work::Copy { to, from, len } => self.copy(to, from, len, by)?,
            Work::Upload { to, ref bytes } => {
                self.target(to, 0..bytes.len(), Access::Write, by)?.copy_from_slice(bytes);
            }
            Work::Fill { to, ref pattern, len } => {
                let bytes = self.target(to, 0..len, Access::Write, by)?;
                match pattern[..] {
                    [byte] => bytes.fill(byte),
                    _ => bytes
                        .chunks_exact_mut(pattern.len())
                        .for_each(|x| x.copy_from_slice(pattern)),
                }
            }
            Work::Timestamp(ref time) => _ = time.set(Instant::now()),
            Work::Host(_) | Work::EventWait | Work::Empty => {}
        }
        Ok(Signals::default())
    }

    /// Unwritten bytes among written ones are taken for padding, and stay unwritten in the copy.
    fn copy(&mut self, to: Place, from: Place, len: usize, by: &Actor) -> Result<(), Fault> {
        let (bytes, gaps) = match from {
            // SAFETY: whoever queued the copy promised that these bytes are readable until it is done.
            Place::Pageable(address) => (unsafe { read_pageable(address, len) }, Vec::new()),
            Place::Allocated { address, serial, .. } => {
                let source = self.survivor(address, serial)?;
                let bytes = source.access(address, len, Access::Carry, by)?.to_vec();
                let start = (address - source.base) as usize;
                (bytes, source.shadow.unwritten(start..start + len))
            }
        };
        if gaps.first().is_some_and(|gap| gap.len() == len) {
            return Err(Fault::silent(format_args!(
                "read of memory never written, all {len} bytes"
            )));
        }
        self.target(to, 0..len, Access::Write, by)?.copy_from_slice(&bytes);
        // The host may fill the gaps in its own memory, unseen.
        let access = if to.is_on_host() { Access::Write } else { Access::Scramble };
        for gap in gaps {
            self.target(to, gap, access, by)?.fill(POISON);
        }
        Ok(())
    }

    fn target(
        &mut self,
        to: Place,
        part: std::ops::Range<usize>,
        access: Access,
        by: &Actor,
    ) -> Result<&mut [u8], Fault> {
        match to {
            Place::Allocated { address, serial, .. } => self.survivor(address, serial)?.access(
                address + part.start as u64,
                part.len(),
                access,
                by,
            ),
            Place::Pageable(address) => {
                let start = with_exposed_provenance_mut(address + part.start);
                // SAFETY: whoever queued the copy promised that these bytes are writable, and left
                // alone, until it is done. They are initialised before a slice is made of them.
                unsafe {
                    std::ptr::write_bytes(start, POISON, part.len());
                    Ok(std::slice::from_raw_parts_mut(start, part.len()))
                }
            }
        }
    }

    fn survivor(&mut self, address: u64, serial: u64) -> Result<&mut Allocation, Fault> {
        let allocation = self.memory.find(address).filter(|allocation| allocation.serial == serial);
        allocation.ok_or_else(|| {
            Fault::new(Status::ILLEGAL_ADDRESS, format!("use after free at {address:#x}"))
        })
    }
}

/// # Safety
///
/// `len` bytes at `address` are readable.
pub unsafe fn read_pageable(address: usize, len: usize) -> Vec<u8> {
    // SAFETY: the caller vouches for the range.
    unsafe { std::slice::from_raw_parts(with_exposed_provenance(address), len) }.to_vec()
}
