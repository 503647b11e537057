//! What sessions and pipelines ask of an engine, whatever the type of its device.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use streamloom_device_api::{Device, DeviceInfo, Memory};
use streamloom_graph::{DType, Given, Shapes, Signature};
use streamloom_plan::{Plan, Planner};

use super::variants::Variants;
use super::{Backup, Engine, Request, Segment, Submitted};
use crate::device_tensor::byte_len;
use crate::{DeviceTensor, Error, ErrorKind, Result, Stats};

/// An [`Engine`] whose device's type is erased.
pub(crate) trait AnyEngine: Send + Sync {
    fn device(&self) -> &DeviceInfo;
    fn signature(&self) -> &Signature;
    /// If it `may_be_shared`, the plan may be the envelope of a range.
    fn plan(&self, given: &Given, may_be_shared: bool) -> Result<Arc<Plan>>;
    /// `report` is told of each shape that is done.
    fn prepare(&self, shapes: &[Shapes], report: &mut dyn FnMut()) -> Result<()>;
    fn is_prepared(&self, given: &Given) -> bool;
    fn submit(&self, request: Request) -> Result<Submitted>;
    /// # Safety
    ///
    /// As for [`Session::borrow`](crate::Session::borrow).
    unsafe fn borrow(&self, address: u64, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor>;
    /// Undoes the changes of the runs that have failed, and those of `backups`, which are oldest first and
    /// whose work is over. If it cannot, the next use of the variables tries again.
    fn roll_back(&self, backups: Vec<Backup>);
    /// Fails if that still cannot be done.
    fn check_variables(&self) -> Result<()>;
    fn frame_budget(&self) -> u64;
    fn stats(&self) -> Stats;
    fn trim(&self);
    fn reload_kernels(&self);
}

impl<D: Device> AnyEngine for Engine<D> {
    fn device(&self) -> &DeviceInfo {
        &self.info
    }

    fn signature(&self) -> &Signature {
        &self.flows[0].signature
    }

    fn plan(&self, given: &Given, may_be_shared: bool) -> Result<Arc<Plan>> {
        self.with_suitable_graph(given, |graph, bindings| {
            let segment = graph.sole_segment();
            let segment =
                segment.ok_or_else(|| Error::new(ErrorKind::Unsupported, Planner::NOT_STATIC))?;
            let key = segment.key_for_host(&bindings);
            let runnable = match may_be_shared && self.kernel_listeners.is_empty() {
                true => self.any_plan(segment, &key, false),
                false => self.exact_plan(segment, &key),
            };
            Ok(runnable?.compiled.plan.clone())
        })
    }

    fn prepare(&self, shapes: &[Shapes], report: &mut dyn FnMut()) -> Result<()> {
        self.prepare_shapes(shapes, report)
    }

    fn is_prepared(&self, given: &Given) -> bool {
        let found = self.with_suitable_graph(given, |graph, bindings| {
            let has_it =
                |it: &Segment<D>| it.pinned.read().contains_key(&it.key_for_host(&bindings));
            Ok(graph.sole_segment().is_some_and(has_it))
        });
        found == Ok(true)
    }

    fn submit(&self, request: Request) -> Result<Submitted> {
        self.submit_request(request)
    }

    unsafe fn borrow(&self, address: u64, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor> {
        let bytes = byte_len(dtype, &shape);
        // SAFETY: the caller's promise.
        let memory = unsafe { self.heap.device.borrow_memory(address, bytes, Box::new(())) }?;
        Ok(DeviceTensor {
            dtype,
            shape,
            address: memory.address(),
            buffer: Arc::new(self.pool.borrowed(memory)),
            source: None,
        })
    }

    fn roll_back(&self, backups: Vec<Backup>) {
        self.unrestored.lock().extend(backups);
        self.try_to_restore();
    }

    fn check_variables(&self) -> Result<()> {
        self.settled_variables().map(drop)
    }

    fn frame_budget(&self) -> u64 {
        self.options.frame_budget.unwrap_or(u64::MAX)
    }

    fn stats(&self) -> Stats {
        let counters = &self.counters;
        let usage = self.pool.usage();
        let mut cached_plans = 0;
        self.for_each_segment(|segment| cached_plans += segment.plans.len() + segment.ranges.len());
        Stats {
            issued_runs: counters.issued.load(Relaxed),
            replayed_runs: counters.replayed.load(Relaxed),
            submit_time: Duration::from_nanos(counters.submit_ns.load(Relaxed)),
            plans: counters.plans.load(Relaxed),
            cached_plans,
            variants: self.variants.as_ref().map_or(0, Variants::len),
            compiles: self.kernels.compiles(),
            tuned_kernels: counters.tuned.load(Relaxed),
            recordings: counters.recordings.load(Relaxed),
            updates: counters.updates.load(Relaxed),
            failed_recordings: counters.failed_recordings.load(Relaxed),
            frames: usage.frames,
            allocations: usage.allocations,
            device_bytes: self.fixed_bytes + usage.bytes,
            peak_device_bytes: self.fixed_bytes + usage.peak_bytes,
        }
    }

    fn trim(&self) {
        self.pool.make_way(false);
        self.pool.trim();
    }

    fn reload_kernels(&self) {
        self.kernels.reload();
        self.for_each_segment(|segment| {
            segment.plans.clear();
            segment.ranges.clear();
            segment.pinned.write().clear();
        });
        self.pool.forget_recordings();
    }
}
