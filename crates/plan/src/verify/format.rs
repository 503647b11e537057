//! The rules that hold for a command wherever it stands.

use streamloom_device_api::{Access, ByteRange, Command, MemoryKind, Program, Work};

use super::violation::Bytes;

/// The most runs in one region. Checking takes time in proportion.
const MAX_RUNS: u64 = 1 << 24;

/// Checks what one command must satisfy by itself.
pub(super) fn well_formed(program: &Program, command: &Command) -> Result<(), String> {
    let ensure = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(fault.to_owned()) };
    let inside = |range: &ByteRange, kinds: &[MemoryKind]| {
        let slot = program
            .slots
            .get(range.slot.index())
            .ok_or(format!("names slot {}, which does not exist", range.slot.0))?;
        if range
            .offset
            .checked_add(range.len)
            .is_none_or(|end| end > slot.bytes || end > u64::MAX - 4)
        {
            return Err(format!("names {}, which has {}", Bytes(range), slot.bytes));
        }
        ensure(range.offset.is_multiple_of(4), "names an offset that is not a multiple of 4")?;
        ensure(kinds.contains(&slot.kind), "names a slot of the wrong kind")
    };
    match command {
        Command::Record(event) | Command::Wait(event) => {
            ensure(event.0 < program.events, "names an event that does not exist")
        }
        Command::FillZero(range) => inside(range, &[MemoryKind::Device]),
        Command::Copy { from, to } => {
            inside(from, &[MemoryKind::Device, MemoryKind::Upload])?;
            inside(to, &[MemoryKind::Device, MemoryKind::Download])?;
            ensure(from.len == to.len, "copies between ranges of different lengths")?;
            ensure(from.slot != to.slot, "copies within one slot")
        }
        Command::Launch(launch) => {
            launch.buffers.iter().try_for_each(|range| inside(range, &[MemoryKind::Device]))?;
            ensure(launch.buffers.iter().all(|range| range.len > 0), "has an empty buffer")?;
            let expected = match &launch.work {
                Work::Kernel { kernel, grid, scalars } => {
                    let kernel = program
                        .kernels
                        .get(kernel.index())
                        .ok_or("names a kernel that does not exist")?;
                    ensure(!grid.contains(&0), "has an empty grid")?;
                    ensure(
                        scalars.len() == kernel.scalars as usize,
                        "passes the wrong number of scalars",
                    )?;
                    let mut early = kernel.early_reads.iter().flat_map(|all| all.iter());
                    ensure(
                        early.all(|position| *position < kernel.buffers),
                        "reads early from a buffer that it does not have",
                    )?;
                    kernel.buffers as usize
                }
                _ => 4,
            };
            ensure(launch.buffers.len() == expected, "passes the wrong number of buffers")?;
            launch.accesses.iter().try_for_each(|Access { region, .. }| {
                ensure(
                    (1..=MAX_RUNS).contains(&region.count),
                    "declares a region with no runs, or too many",
                )?;
                let ByteRange { slot, offset, len } = region.first;
                let end = u128::from(offset)
                    + u128::from(region.count - 1) * u128::from(region.stride)
                    + u128::from(len);
                let holds = |it: &ByteRange| {
                    it.slot == slot && it.offset <= offset && end <= u128::from(it.offset + it.len)
                };
                ensure(launch.buffers.iter().any(holds), "declares an access outside its buffers")
            })
        }
        _ => Err("is a command that this verifier does not know".into()),
    }
}
