use streamloom_device_api::{Device, Memory, MemoryKind, Result, Slice, Stream};
use streamloom_plan::WeightSlot;

use crate::heap::Heap;

/// Weights pass through this much pinned memory at a time.
const WINDOW: u64 = 8 << 20;

/// Puts each slot's contents on the device.
pub(crate) fn upload<D: Device>(heap: &Heap<D>, slots: Vec<WeightSlot>) -> Result<Vec<D::Memory>> {
    let Some(largest) = slots.iter().map(|slot| slot.bytes).max() else { return Ok(Vec::new()) };
    let _span =
        tracing::info_span!("upload", bytes = slots.iter().map(|slot| slot.bytes).sum::<u64>())
            .entered();
    let staging = heap.allocate(MemoryKind::Upload, largest.min(WINDOW))?;
    let mut stream = heap.device.create_stream()?;
    let upload = |slot: WeightSlot| {
        let memory = heap.allocate(MemoryKind::Device, slot.bytes)?;
        for start in (0..slot.bytes).step_by(WINDOW as usize) {
            let end = slot.bytes.min(start + WINDOW);
            let pieces = slot.parts.iter().filter_map(|(offset, bytes)| {
                let (from, to) = (start.max(*offset), end.min(offset + bytes.len() as u64));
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
            stream.synchronize()?;
        }
        Ok(memory)
    };
    slots.into_iter().map(upload).collect()
}
