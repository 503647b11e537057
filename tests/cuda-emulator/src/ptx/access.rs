//! Loads, stores and atomic updates.

use super::async_copy::InFlight;
use super::dependency::Dependency;
use super::lanes::{Mask, Registers, WARP, lanes};
use super::shared::Shared;
use super::{Direction, LOCAL_WINDOW, SHARED_WINDOW, Space, Transfer};
use crate::counts::Counts;
use crate::fault::Fault;
use crate::memory::{Allocation, Memory};
use crate::shadow::Access;
use crate::status::Status;

/// All the memory that a block can address.
pub struct Spaces<'a> {
    pub global: &'a mut Memory,
    pub context: u64,
    pub dependency: Dependency<'a>,
    pub shared: Shared,
    /// Each thread's asynchronous copies.
    pub in_flight: Vec<InFlight>,
    /// Each thread's local memory, one after another.
    pub local: Vec<u8>,
    pub local_bytes: usize,
    pub arguments: Vec<u8>,
    pub counts: Option<&'a mut Counts>,
}

impl Transfer {
    pub fn len(&self) -> usize {
        self.element.bytes() * self.values.len()
    }

    pub fn may_be_shared(&self) -> bool {
        matches!(self.space, Space::Shared | Space::Generic)
    }

    pub fn run(
        &self,
        file: &mut Registers,
        mask: Mask,
        warp: usize,
        spaces: &mut Spaces,
    ) -> Result<(), Fault> {
        if let Some(counts) = &mut spaces.counts {
            self.count(file, mask, counts);
        }
        // With the sizes as constants, moving an element is one instruction.
        match (self.element.bytes(), self.values.len()) {
            (4, 1) => self.sized(4, 1, file, mask, warp, spaces),
            (4, 4) => self.sized(4, 4, file, mask, warp, spaces),
            (2, 1) => self.sized(2, 1, file, mask, warp, spaces),
            (4, 2) => self.sized(4, 2, file, mask, warp, spaces),
            (8, 1) => self.sized(8, 1, file, mask, warp, spaces),
            (size, count) => self.sized(size, count, file, mask, warp, spaces),
        }
    }

    #[inline(always)]
    fn sized(
        &self,
        size: usize,
        count: usize,
        file: &mut Registers,
        mask: Mask,
        warp: usize,
        spaces: &mut Spaces,
    ) -> Result<(), Fault> {
        let len = size * count;
        let access = match self.direction {
            Direction::Load if self.non_coherent => Access::ReadOnly,
            Direction::Load => Access::Read,
            Direction::Store => Access::Write,
            Direction::Update(..) => Access::Atomic,
        };
        let width = self.element.width();
        let values = &self.values[..count];
        // Lanes nearly always share an allocation, so the last one is kept at hand.
        let mut recent: Option<&mut Allocation> = None;
        for lane in lanes(mask) {
            let thread = warp * WARP + lane;
            let blame = |fault: Fault| fault.by_thread(thread);
            let address = file[self.base][lane].wrapping_add(self.offset);
            aligned(address, len).map_err(blame)?;
            // Addresses in the small spaces have 32 bits.
            let start = address as u32 as usize;
            let bytes = match self.space.resolve(address) {
                Space::Shared => spaces.shared.access(start, len, access, thread as u32),
                Space::Local => {
                    let own =
                        &mut spaces.local[thread * spaces.local_bytes..][..spaces.local_bytes];
                    part(own, start, len, "local memory")
                }
                Space::Parameter if access != Access::Read => {
                    Err(Fault::new(Status::ILLEGAL_ADDRESS, "a store to a kernel's parameter"))
                }
                Space::Parameter => part(&mut spaces.arguments, start, len, "parameters"),
                Space::Global | Space::Generic => {
                    let allocation = match recent {
                        Some(allocation) if allocation.offsets(address, len).is_some() => {
                            allocation
                        }
                        _ => spaces.global.reach(address, spaces.context).map_err(blame)?,
                    };
                    let actor = spaces.dependency.actor(thread, access);
                    recent = None;
                    recent.get_or_insert(allocation).access(address, len, access, actor)
                }
            };
            let bytes = &mut bytes.map_err(blame)?[..len];
            match &self.direction {
                Direction::Load => {
                    for (&value, bytes) in values.iter().zip(bytes.chunks_exact(size)) {
                        file[value][lane] = width.extend(read(bytes));
                    }
                }
                Direction::Store => {
                    for (&value, bytes) in values.iter().zip(bytes.chunks_exact_mut(size)) {
                        bytes.copy_from_slice(&file[value][lane].to_le_bytes()[..size]);
                    }
                }
                Direction::Update([a, b], combine) => {
                    let old = read(&bytes[..size]);
                    let new = combine([old, file[*a][lane], file[*b][lane]]);
                    bytes[..size].copy_from_slice(&new.to_le_bytes()[..size]);
                    file[values[0]][lane] = old;
                }
            }
        }
        Ok(())
    }
}

impl Space {
    #[inline(always)]
    pub fn resolve(self, address: u64) -> Self {
        match (self, address >> 32 << 32) {
            (Self::Generic, SHARED_WINDOW) => Self::Shared,
            (Self::Generic | Self::Parameter, LOCAL_WINDOW) => Self::Local,
            _ => self,
        }
    }
}

/// The address, if it is a multiple of `len`, which is a power of two.
#[inline(always)]
pub fn aligned(address: u64, len: usize) -> Result<u64, Fault> {
    if address & (len as u64 - 1) == 0 { Ok(address) } else { Err(misaligned(address, len)) }
}

/// Where an access lies in shared memory, for an instruction that can reach no other.
#[inline(always)]
pub fn shared_offset(space: Space, address: u64, len: usize) -> Result<usize, Fault> {
    if space.resolve(address) != Space::Shared {
        let message = format_args!("out of bounds: {address:#x} is not in shared memory");
        return Err(Fault::new(Status::ILLEGAL_ADDRESS, message));
    }
    Ok(aligned(u64::from(address as u32), len)? as usize)
}

#[inline(always)]
fn read(bytes: &[u8]) -> u64 {
    let mut value = [0; 8];
    value[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(value)
}

#[inline(always)]
fn part<'a>(
    space: &'a mut [u8],
    start: usize,
    len: usize,
    name: &str,
) -> Result<&'a mut [u8], Fault> {
    let size = space.len();
    space.get_mut(start..start + len).ok_or_else(|| {
        let message = format!("out of bounds, at offset {start} of {size} bytes of {name}");
        Fault::new(Status::ILLEGAL_ADDRESS, message)
    })
}

#[cold]
fn misaligned(address: u64, len: usize) -> Fault {
    Fault::new(Status::MISALIGNED_ADDRESS, format!("misaligned {len}-byte access at {address:#x}"))
}
