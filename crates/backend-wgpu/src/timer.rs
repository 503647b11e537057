//! Timers, from timestamp queries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use streamloom_device_api::{Error, Memory, MemoryKind, Result, Timer, check};
use wgpu::BufferUsages;

use crate::WgpuMemory;
use crate::context::{Context, driver_error};
use crate::memory::create_buffer;
use crate::op::Op;

const PER_SET: usize = wgpu::QUERY_SET_MAX_QUERIES as usize;
const STAMP_BYTES: usize = wgpu::QUERY_SIZE as usize;

/// A timer of a [`WgpuDevice`](crate::WgpuDevice).
pub struct WgpuTimer {
    sets: Vec<wgpu::QuerySet>,
    /// Reading a query that was never written can hang the device.
    stamped: Vec<AtomicBool>,
    context: Arc<Context>,
}

/// One entry of a timer.
pub(crate) struct Stamp {
    pub(crate) queries: wgpu::QuerySet,
    pub(crate) index: u32,
}

impl WgpuTimer {
    pub(crate) fn new(context: &Arc<Context>, stamps: usize) -> Result<Self> {
        let device = &context.device;
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) {
            return Err(Error::Unsupported(format!("{} has no timestamps", context.info.name)));
        }
        let stamped: Vec<_> = (0..stamps).map(|_| AtomicBool::new(false)).collect();
        let create_set = |chunk: &[AtomicBool]| {
            let ty = wgpu::QueryType::Timestamp;
            let count = chunk.len() as u32;
            device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty, count })
        };
        let sets =
            context.catch(|| stamped.chunks(PER_SET).map(create_set).collect(), driver_error)?;
        Ok(Self { sets, stamped, context: context.clone() })
    }

    /// The command that writes entry `index`, which the caller must queue.
    pub(crate) fn stamp(&self, context: &Context, index: usize) -> Result<Op> {
        context.owns(&self.context, "a timer")?;
        let stamped = self.stamped.get(index);
        stamped
            .ok_or_else(|| check::no_such_stamp(index, self.stamped.len()))?
            .store(true, Relaxed);
        Ok(Op::Stamp(Stamp {
            queries: self.sets[index / PER_SET].clone(),
            index: (index % PER_SET) as u32,
        }))
    }
}

impl Timer for WgpuTimer {
    fn read(&self) -> Result<Vec<Duration>> {
        if let Some(index) = self.stamped.iter().position(|stamped| !stamped.load(Relaxed)) {
            return Err(check::never_stamped(index));
        }
        let context = &self.context;
        let mut bytes = vec![0; STAMP_BYTES * self.stamped.len()];
        let size = bytes.len() as u64;
        let usage = BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC;
        let resolved = create_buffer(context, usage, size)?;
        let download = WgpuMemory::new(context, MemoryKind::Download, size)?;
        let target = download.raw();
        let submission = context.submit(|encoder| {
            for (index, (set, chunk)) in
                self.sets.iter().zip(self.stamped.chunks(PER_SET)).enumerate()
            {
                let offset = (index * PER_SET * STAMP_BYTES) as u64;
                encoder.resolve_query_set(set, 0..chunk.len() as u32, &resolved, offset);
            }
            encoder.copy_buffer_to_buffer(&resolved, 0, target, 0, size);
        })?;
        context.wait(&submission, None)?;
        // SAFETY: only this call knows the allocation, and its one copy is done.
        unsafe { download.read(&mut [(0, &mut bytes)]) }?;

        let ticks: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let tick_ns = f64::from(context.queue.get_timestamp_period());
        let since_first = |tick: &u64| tick.saturating_sub(ticks[0]) as f64 * tick_ns;
        Ok(ticks.iter().map(|tick| Duration::from_nanos(since_first(tick) as u64)).collect())
    }
}
