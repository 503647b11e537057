//! Finds or makes the plan that a run of a segment takes: its shape's own, or one for a range.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use streamloom_device_api::Device;
use streamloom_graph::Bindings;
use streamloom_plan::{Options, Placement, SizedPlan};
use streamloom_tasks::aside;

use super::{Engine, Segment};
use crate::Result;
use crate::plans::{CompiledPlan, CompiledShape, PlanKey, Runnable};
use crate::ranges::CompiledRange;
use crate::uploads::PiecedProgram;

impl<D: Device> Engine<D> {
    /// The plan of a segment for just this shape, which is made and compiled the first time.
    pub(super) fn exact_plan(&self, segment: &Segment<D>, key: &PlanKey) -> Result<Runnable<D>> {
        let compiled = segment.plans.get(key, || {
            let mut options = self.options_for(segment, &key.placement);
            if let Some(cache) = &self.winners {
                options.winners = self.winners(cache, &segment.planner, &key.bindings)?.into();
            }
            let plan = Arc::new(segment.planner.plan(&key.bindings, &options)?);
            let kernels = self.kernels.compile_all(&self.heap.device, &plan.program().kernels)?;
            let pieced = PiecedProgram::of(&plan, &self.info.limits)?;
            self.counters.plans.fetch_add(1, Relaxed);
            Ok(CompiledPlan::new(plan, kernels, pieced))
        })?;
        Ok(Runnable { compiled, shape: None })
    }

    /// The plan that costs a run least. Every plan of a shape has the same launches, and so the same results.
    pub(super) fn any_plan(&self, segment: &Segment<D>, key: &PlanKey) -> Result<Runnable<D>> {
        // Tuning picks the launches of each shape by itself, as it is planned.
        if self.winners.is_none()
            && !segment.plans.contains(key)
            && segment.ranges.should_serve(key, &segment.symbols, segment.plans.len())
            && let Some(runnable) = self.range_plan(segment, key)?
        {
            return Ok(runnable);
        }
        self.exact_plan(segment, key)
    }

    fn options_for(&self, segment: &Segment<D>, placement: &Placement) -> Options {
        let mut options = self.options.clone();
        options.placement = placement.clone();
        let backups = self.backup_bytes(&segment.assigned);
        options.frame_budget = options.frame_budget.map(|it| it.saturating_sub(backups));
        options
    }

    /// The shape within a range that it fits, which is planned if there is none, and if that can be done.
    fn range_plan(&self, segment: &Segment<D>, key: &PlanKey) -> Result<Option<Runnable<D>>> {
        let tried = segment.ranges.candidates(&key.placement);
        if let Some(runnable) = self.fit_any(segment, &tried, &key.bindings)? {
            return Ok(Some(runnable));
        }
        aside(|| {
            let mut impossible = segment.ranges.impossible.lock();
            let mut newer = segment.ranges.candidates(&key.placement);
            newer.retain(|range| !tried.iter().any(|other| Arc::ptr_eq(other, range)));
            if let Some(runnable) = self.fit_any(segment, &newer, &key.bindings)? {
                return Ok(Some(runnable));
            }
            let room = segment.planner.room(&key.bindings, &segment.ranges.varying());
            let wanted = (room.clone(), key.placement.clone());
            if impossible.contains(&wanted) {
                return Ok(None);
            }
            let mut options = self.options_for(segment, &key.placement);
            // Room to grow must not keep other callers waiting, where exact plans would let them in.
            options.frame_budget = options.frame_budget.map(|bytes| bytes / 2);
            let plan = match segment.planner.plan_range(&key.bindings, room, &options) {
                Ok(plan) => plan,
                // If the fault is in the shape itself, its exact plan reports it.
                Err(error) => {
                    tracing::debug!("a range has no plan, so each of its shapes gets one: {error}");
                    impossible.add(wanted);
                    return Ok(None);
                }
            };
            self.counters.plans.fetch_add(1, Relaxed);
            let range = Arc::new(CompiledRange {
                envelope: Arc::new(CompiledPlan::new(plan.envelope().clone(), Vec::new(), None)),
                plan,
                placement: key.placement.clone(),
                latest: Mutex::default(),
            });
            self.fit_any(segment, &[range], &key.bindings)
        })
    }

    /// The shape within the first of `ranges` that it fits.
    fn fit_any(
        &self,
        segment: &Segment<D>,
        ranges: &[Arc<CompiledRange<D>>],
        bindings: &Bindings,
    ) -> Result<Option<Runnable<D>>> {
        for range in ranges {
            let latest = range.latest.lock().clone();
            let shape = match latest {
                Some(same) if same.sized.bindings == *bindings => same,
                _ => {
                    let near = latest.as_ref().map(|shape| &shape.sized);
                    let Some(sized) = segment.planner.resize(&range.plan, bindings, near) else {
                        continue;
                    };
                    Arc::new(self.compile_shape(sized, latest.as_deref())?)
                }
            };
            *range.latest.lock() = Some(shape.clone());
            segment.ranges.promote(range);
            return Ok(Some(Runnable { compiled: range.envelope.clone(), shape: Some(shape) }));
        }
        Ok(None)
    }

    /// Compiles the kernels of `sized` that `near`, which is of the same range, does not have.
    fn compile_shape(
        &self,
        sized: SizedPlan,
        near: Option<&CompiledShape<D>>,
    ) -> Result<CompiledShape<D>> {
        let wanted = &sized.program.kernels;
        let known = |id: usize| {
            let near =
                near.filter(|near| Arc::ptr_eq(&near.sized.program.kernels[id], &wanted[id]));
            near.map(|near| &near.kernels[id])
        };
        // Repeated layers share their kernels, so few of these are distinct.
        let mut missing = Vec::new();
        let mut positions = HashMap::new();
        for kernel in (0..wanted.len()).filter(|id| known(*id).is_none()).map(|id| &wanted[id]) {
            positions.entry(Arc::as_ptr(kernel)).or_insert_with(|| {
                missing.push(kernel.clone());
                missing.len() - 1
            });
        }
        let compiled = self.kernels.compile_all(&self.heap.device, &missing)?;
        let kernel =
            |id| known(id).unwrap_or_else(|| &compiled[positions[&Arc::as_ptr(&wanted[id])]]);
        let kernels = (0..wanted.len()).map(kernel).cloned().collect();
        Ok(CompiledShape { sized, kernels })
    }
}
