use streamloom_device_api::{Device, Memory, MemoryKind, Slice, Stream};
use streamloom_plan::WeightSlot;

use crate::Result;
use crate::heap::Heap;

/// Weights pass through this much pinned memory at a time.
const WINDOW: u64 = 4 << 20;
/// What has been freed goes back to the system each time this much has been uploaded.
const RETURN_EVERY: u64 = 2 * WINDOW;

/// Puts each slot's contents on the device, freeing them as it goes, so that no weight is held twice.
pub(crate) fn upload<D: Device>(heap: &Heap<D>, slots: Vec<WeightSlot>) -> Result<Vec<D::Memory>> {
    upload_to(heap, slots, |bytes| Ok(heap.allocate(MemoryKind::Device, bytes)?))
}

/// As [`upload`], into the memory that `allocate` gives for each slot's size.
pub(crate) fn upload_to<D: Device>(
    heap: &Heap<D>,
    slots: Vec<WeightSlot>,
    mut allocate: impl FnMut(u64) -> Result<D::Memory>,
) -> Result<Vec<D::Memory>> {
    let Some(largest) = slots.iter().map(|slot| slot.bytes).max() else { return Ok(Vec::new()) };
    let _span =
        tracing::info_span!("upload", bytes = slots.iter().map(|slot| slot.bytes).sum::<u64>())
            .entered();
    let staging = heap.allocate(MemoryKind::Upload, largest.min(WINDOW))?;
    let mut stream = heap.device.create_stream()?;
    let mut freed = 0;
    let upload = |mut slot: WeightSlot| {
        let memory = allocate(slot.bytes)?;
        // From the end, since an allocation can only give back its tail.
        for start in (0..slot.bytes.div_ceil(WINDOW)).rev().map(|window| window * WINDOW) {
            let end = slot.bytes.min(start + WINDOW);
            let pieces = slot.parts.iter().filter_map(|(offset, bytes)| {
                let from = start.max(*offset);
                let to = end.min(offset + bytes.len() as u64);
                (from < to).then(|| {
                    (from - start, &bytes[(from - offset) as usize..(to - offset) as usize])
                })
            });
            let pieces: Vec<(u64, &[u8])> = pieces.collect();
            if pieces.is_empty() {
                continue;
            }
            // SAFETY: only this stream uses the two allocations, and it is idle: each window is waited for.
            unsafe {
                staging.write(&pieces)?;
                stream.copy(
                    Slice::new(&staging, 0, end - start)?,
                    Slice::new(&memory, start, end - start)?,
                )?;
            }
            release_from(&mut slot, start);
            freed += end - start;
            if freed >= RETURN_EVERY {
                freed = 0;
                return_freed_memory();
            }
            stream.synchronize()?;
        }
        Ok(memory)
    };
    slots.into_iter().map(upload).collect()
}

/// Frees what the slot holds from `start` on, as far as nothing else shares it.
fn release_from(slot: &mut WeightSlot, start: u64) {
    slot.parts.truncate(slot.parts.partition_point(|(offset, _)| *offset < start));
    let Some((offset, bytes)) = slot.parts.last_mut().filter(|(_, bytes)| bytes.is_unique()) else {
        return;
    };
    let mut rest = Vec::from(std::mem::take(bytes));
    rest.truncate((start - *offset) as usize);
    // Some allocators copy to shrink. Shrinking by a fraction keeps the sum of those copies linear.
    if rest.len() < rest.capacity() - rest.capacity() / 8 {
        rest.shrink_to_fit();
    }
    *bytes = rest.into();
}

/// glibc keeps freed blocks of up to 32 MiB for reuse, and a slot is too large to reuse them. Most
/// weights would stay resident beside their copies.
fn return_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
