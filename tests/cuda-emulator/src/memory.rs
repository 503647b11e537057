//! The one address space of device and pinned memory.
//!
//! A pinned allocation has its real address. A device allocation sits in the middle of a huge slot
//! above all host addresses, and slots are not reused. So the host cannot dereference it, a stray
//! access lands in no other allocation, and a stale pointer is always known as one.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;

use crate::fault::Fault;
use crate::shadow::{Access, Actor, Shadow};
use crate::status::{Result, Status};

const FIRST_SLOT: u64 = 1 << 57;
const SLOT: u64 = 1 << 38;
/// Allocations are aligned to this, and device ones to no more.
const ALIGNMENT: usize = 256;
/// What stands for unspecified contents. As a float it is a NaN.
pub const POISON: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pinned,
    /// A module's variable.
    Variable,
}

pub struct Allocation {
    pub kind: Kind,
    pub context: u64,
    /// Tells it from a later allocation at the same address.
    pub serial: u64,
    pub base: u64,
    pub len: usize,
    pub shadow: Shadow,
    storage: Storage,
}

/// Heap bytes that the host may also point to. Pages that are never touched cost nothing.
struct Storage(NonNull<u8>, Layout);

// SAFETY: it owns its bytes.
unsafe impl Send for Storage {}

impl Storage {
    fn new(len: usize) -> Option<Self> {
        let layout = Layout::array::<u8>(len.checked_add(ALIGNMENT)?).ok()?;
        // SAFETY: the layout's size is not zero.
        Some(Self(NonNull::new(unsafe { alloc_zeroed(layout) })?, layout))
    }

    fn start(&self) -> *mut u8 {
        self.0.as_ptr().map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.0.as_ptr(), self.1) }
    }
}

impl Allocation {
    /// The offsets of `len` bytes at `address`, if they lie inside.
    #[inline]
    pub fn offsets(&self, address: u64, len: usize) -> Option<Range<usize>> {
        let start = address.checked_sub(self.base)? as usize;
        let end = start.checked_add(len)?;
        (end <= self.len).then_some(start..end)
    }

    /// The bytes at `address`, once every detector has passed the access.
    #[inline]
    pub fn access(
        &mut self,
        address: u64,
        len: usize,
        access: Access,
        by: &Actor,
    ) -> Result<&mut [u8], Fault> {
        let Some(offsets) = self.offsets(address, len) else {
            let fault = Fault::new(Status::ILLEGAL_ADDRESS, "out of bounds");
            return Err(self.locate(fault, address, len, access));
        };
        if let Err(fault) = self.shadow.touch(offsets.clone(), access, by) {
            return Err(self.locate(fault, address, len, access));
        }
        // SAFETY: the offsets lie inside the storage, which is borrowed with `self`. The driver's
        // caller promises to leave pinned bytes alone while queued work uses them.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.storage.start().add(offsets.start), len) })
    }

    #[cold]
    fn locate(&self, fault: Fault, address: u64, len: usize, access: Access) -> Fault {
        let offset = address.wrapping_sub(self.base) as i64;
        let noun = access.noun();
        let size = self.len;
        fault.at(format_args!(
            "in a {len}-byte {noun} at offset {offset} of an allocation of {size} bytes"
        ))
    }
}

#[derive(Default)]
pub struct Memory {
    /// By the first address of the slot, or of the pinned bytes.
    allocations: BTreeMap<u64, Allocation>,
    serials: u64,
}

pub fn is_device_address(address: u64) -> bool {
    address >= FIRST_SLOT
}

fn key(address: u64) -> u64 {
    if is_device_address(address) { address - address % SLOT } else { address }
}

impl Memory {
    /// Allocates memory, which counts as written if it has `contents`, or is the host's to write.
    pub fn allocate(
        &mut self,
        kind: Kind,
        context: u64,
        len: usize,
        contents: Option<&[u8]>,
    ) -> Result<u64> {
        let fits = (len as u64) < SLOT / 4;
        let storage = fits.then(|| Storage::new(len)).flatten().ok_or(Status::OUT_OF_MEMORY)?;
        // SAFETY: the storage holds `len` bytes from its start, and nothing else points to them yet.
        let bytes = unsafe { std::slice::from_raw_parts_mut(storage.start(), len) };
        if let Some(contents) = contents {
            bytes.copy_from_slice(contents);
        }
        let base = if kind == Kind::Pinned {
            bytes.fill(POISON);
            storage.start().expose_provenance() as u64
        } else {
            FIRST_SLOT + self.serials * SLOT + SLOT / 2 + ALIGNMENT as u64
        };
        let shadow = Shadow::new(len, kind == Kind::Pinned || contents.is_some());
        let serial = self.serials;
        self.serials += 1;
        self.allocations
            .insert(key(base), Allocation { kind, context, serial, base, len, shadow, storage });
        Ok(base)
    }

    pub fn free(&mut self, base: u64) {
        self.allocations.remove(&key(base));
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values()
    }

    /// The allocation that `address` points into, or for device memory, near.
    pub fn find(&mut self, address: u64) -> Option<&mut Allocation> {
        if is_device_address(address) {
            return self.allocations.get_mut(&key(address));
        }
        let (_, allocation) = self.allocations.range_mut(..=address).next_back()?;
        allocation.offsets(address, 1).map(|_| allocation)
    }

    pub fn was_freed(&self, address: u64) -> bool {
        is_device_address(address)
            && (address - FIRST_SLOT) / SLOT < self.serials
            && !self.allocations.contains_key(&key(address))
    }

    /// The allocation at `address`, if a kernel running in `context` can reach it.
    pub fn reach(&mut self, address: u64, context: u64) -> Result<&mut Allocation, Fault> {
        let problem = if self.find(address).is_none() {
            if self.was_freed(address) { "use after free" } else { "out of bounds: no allocation" }
        } else {
            match self.find(address) {
                Some(found) if found.kind == Kind::Pinned || found.context == context => {
                    return Ok(found);
                }
                _ => "out of bounds: memory of another context",
            }
        };
        Err(Fault::new(Status::ILLEGAL_ADDRESS, format_args!("{problem} at {address:#x}")))
    }
}
