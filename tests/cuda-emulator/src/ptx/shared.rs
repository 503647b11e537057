//! A block's shared memory, and the detector of races in it.
//!
//! Time moves on at each barrier. Two threads' accesses are ordered only by a barrier of the block
//! between them, or within a warp by `__syncwarp`: lanes are not promised to run in step.

use super::lanes::WARP;
use crate::fault::Fault;
use crate::shadow::Access;
use crate::status::Status;

/// Set in [`Mark::threads`] when several lanes of that thread's warp made the access.
const LANES: u32 = 1 << 30;
/// Set when several warps did.
const WARPS: u32 = 1 << 31;

/// The latest accesses of one kind.
#[derive(Clone, Copy, Default)]
struct Mark {
    time: u32,
    threads: u32,
}

#[derive(Clone, Copy, Default)]
struct Cell {
    write: Mark,
    read: Mark,
    atomic: Mark,
}

/// The times that order accesses. A mark from before one of them lies behind that barrier.
#[derive(Default)]
struct Times {
    now: u32,
    block_start: u32,
    barrier: u32,
    warps: [u32; 32],
}

impl Times {
    #[inline(always)]
    fn orders(&self, mark: Mark, thread: u32) -> bool {
        mark.time < self.barrier
            || mark.threads == thread
            || (same_warp(mark, thread) && mark.time < self.warps[thread as usize / WARP])
    }

    #[inline(always)]
    fn add(&self, mark: &mut Mark, thread: u32) {
        let threads = match *mark {
            mark if mark.time >= self.barrier && mark.threads & WARPS != 0 => return,
            mark if self.orders(mark, thread) => thread,
            mark if same_warp(mark, thread) => thread | LANES,
            _ => WARPS,
        };
        *mark = Mark { time: self.now, threads };
    }
}

#[inline(always)]
fn same_warp(mark: Mark, thread: u32) -> bool {
    (mark.threads & !LANES) ^ thread < WARP as u32
}

pub struct Shared {
    bytes: Vec<u8>,
    cells: Vec<Cell>,
    /// The logarithm of the bytes in a cell.
    grain: usize,
    times: Times,
}

impl Shared {
    pub fn new(len: usize, narrow: bool) -> Self {
        let grain = if narrow { 0 } else { 2 };
        let cells = vec![Cell::default(); len >> grain];
        Self { bytes: vec![0; len], cells, grain, times: Times::default() }
    }

    pub fn start_block(&mut self) {
        if self.times.now > u32::MAX / 2 {
            *self = Self::new(self.bytes.len(), self.grain == 0);
        }
        self.synchronize_block();
        self.times.block_start = self.times.now;
    }

    pub fn synchronize_block(&mut self) {
        self.times.now += 1;
        self.times.barrier = self.times.now;
    }

    pub fn synchronize_warp(&mut self, warp: usize) {
        self.times.now += 1;
        self.times.warps[warp] = self.times.now;
    }

    /// The bytes at `start`, which is a multiple of `len`, once the access has been checked.
    #[inline(always)]
    pub fn access(
        &mut self,
        start: usize,
        len: usize,
        access: Access,
        thread: u32,
    ) -> Result<&mut [u8], Fault> {
        let (size, times) = (self.bytes.len(), &self.times);
        let Some(bytes) = self.bytes.get_mut(start..start + len) else {
            let fault = Fault::new(Status::ILLEGAL_ADDRESS, "out of bounds");
            return Err(locate(fault, access, start, size));
        };
        for cell in &mut self.cells[start >> self.grain..(start + len) >> self.grain] {
            let rival = match access {
                _ if !times.orders(cell.write, thread) => Some(Access::Write),
                Access::Write | Access::Atomic if !times.orders(cell.read, thread) => {
                    Some(Access::Read)
                }
                Access::Write | Access::Read if !times.orders(cell.atomic, thread) => {
                    Some(Access::Atomic)
                }
                _ => None,
            };
            if let Some(rival) = rival {
                return Err(locate(race(rival), access, start, size));
            }
            match access {
                Access::Write => cell.write = Mark { time: times.now, threads: thread },
                _ if cell.write.time < times.block_start => {
                    return Err(locate(
                        Fault::silent("read of memory never written"),
                        access,
                        start,
                        size,
                    ));
                }
                Access::Atomic => times.add(&mut cell.atomic, thread),
                _ => times.add(&mut cell.read, thread),
            }
        }
        Ok(bytes)
    }
}

#[cold]
fn race(rival: Access) -> Fault {
    let rival = rival.noun();
    Fault::silent(format_args!("shared-memory race: no barrier since another thread's {rival}"))
}

#[cold]
fn locate(fault: Fault, access: Access, start: usize, size: usize) -> Fault {
    fault.at(format_args!("in the {} at offset {start} of {size} shared bytes", access.noun()))
}
