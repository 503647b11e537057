//! Timers, from timestamp queries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ash::vk;
use streamloom_device_api::{Error, Result, Timer, check};

use crate::context::Context;
use crate::op::Op;

/// A timer of a [`VulkanDevice`](crate::VulkanDevice).
pub struct VulkanTimer {
    queries: Arc<Queries>,
    /// A query that was never written may not be read.
    stamped: Vec<AtomicBool>,
}

pub(crate) struct Queries {
    pub(crate) raw: vk::QueryPool,
    context: Arc<Context>,
}

/// One entry of a timer.
pub(crate) struct Stamp {
    pub(crate) queries: Arc<Queries>,
    pub(crate) index: u32,
}

impl Drop for Queries {
    fn drop(&mut self) {
        // SAFETY: each recording that uses the pool holds it, and is held while in flight.
        unsafe { self.context.device.destroy_query_pool(self.raw, None) };
    }
}

impl VulkanTimer {
    pub(crate) fn new(context: &Arc<Context>, stamps: usize) -> Result<Self> {
        context.check()?;
        let name = &context.physical.info.name;
        if context.physical.tick_bits == 0 {
            return Err(Error::Unsupported(format!("{name} has no timestamps")));
        }
        let count = u32::try_from(stamps.max(1))
            .map_err(|_| Error::Unsupported(format!("{name} cannot take {stamps} timestamps")))?;
        let info = vk::QueryPoolCreateInfo::default()
            .query_type(vk::QueryType::TIMESTAMP)
            .query_count(count);
        // SAFETY: the count is not zero.
        let raw = unsafe { context.device.create_query_pool(&info, None) };
        let queries =
            Queries { raw: context.outcome("vkCreateQueryPool", raw)?, context: context.clone() };
        Ok(Self {
            queries: Arc::new(queries),
            stamped: (0..stamps).map(|_| false.into()).collect(),
        })
    }

    /// The command that writes entry `index`, which the caller must queue.
    pub(crate) fn stamp(&self, context: &Context, index: usize) -> Result<Op> {
        context.owns(&self.queries.context, "a timer")?;
        let stamped = self.stamped.get(index);
        stamped
            .ok_or_else(|| check::no_such_stamp(index, self.stamped.len()))?
            .store(true, Relaxed);
        Ok(Op::Stamp(Stamp { queries: self.queries.clone(), index: index as u32 }))
    }
}

impl Timer for VulkanTimer {
    fn read(&self) -> Result<Vec<Duration>> {
        let Queries { raw, context } = &*self.queries;
        context.check()?;
        if let Some(index) = self.stamped.iter().position(|stamped| !stamped.load(Relaxed)) {
            return Err(check::never_stamped(index));
        }
        let mut ticks = vec![0u64; self.stamped.len()];
        if !ticks.is_empty() {
            let flags = vk::QueryResultFlags::TYPE_64;
            // SAFETY: the pool has this many queries. One that is not ready gives an error.
            let read = unsafe { context.device.get_query_pool_results(*raw, 0, &mut ticks, flags) };
            context.outcome("vkGetQueryPoolResults", read)?;
        }
        // The counter may have wrapped since the first entry.
        let mask = u64::MAX >> 64u32.saturating_sub(context.physical.tick_bits);
        let since_first =
            |tick: &u64| (tick.wrapping_sub(ticks[0]) & mask) as f64 * context.physical.tick_ns;
        Ok(ticks.iter().map(|tick| Duration::from_nanos(since_first(tick) as u64)).collect())
    }
}
