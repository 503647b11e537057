//! Finds or makes the plan that a run of a segment takes: its shape's own, or one for a range.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use streamloom_device_api::{Command, Device, Kernel, Launch, Work};
use streamloom_graph::{Bindings, Symbol};
use streamloom_plan::{Options, Placement};
use streamloom_tasks::aside;

use super::{Engine, Segment};
use crate::Result;
use crate::plans::{CompiledPlan, CompiledShape, Pinned, PlanKey, Runnable};
use crate::ranges::CompiledRange;
use crate::uploads::PiecedProgram;

/// A shape, with the range that it was fitted to.
type Fitted<D> = (Runnable<D>, Arc<CompiledRange<D>>);

impl<D: Device> Engine<D> {
    /// The plan of a segment for just this shape, which is made and compiled the first time.
    pub(super) fn exact_plan(&self, segment: &Segment<D>, key: &PlanKey) -> Result<Runnable<D>> {
        if let Some(Pinned::Exact(compiled)) = segment.pinned.read().get(key) {
            return Ok(Runnable { compiled: compiled.clone(), shape: None });
        }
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
    pub(super) fn any_plan(
        &self,
        segment: &Segment<D>,
        key: &PlanKey,
        grows: bool,
    ) -> Result<Runnable<D>> {
        let pinned = segment.pinned.read().get(key).map(|pinned| match pinned {
            Pinned::Exact(_) => Vec::new(),
            Pinned::Range(range) => vec![range.clone()],
        });
        let ranged = match pinned {
            _ if segment.plans.contains(key) => None,
            Some(range) => self.fit_any(segment, &range, &key.bindings)?,
            // Tuning picks the launches of each shape by itself, as it is planned.
            None if self.winners.is_none()
                && segment.ranges.should_serve(
                    key,
                    &segment.symbols,
                    segment.plans.len(),
                    grows,
                ) =>
            {
                self.range_plan(segment, key, &segment.ranges.varying())?
            }
            None => None,
        };
        ranged.map_or_else(|| self.exact_plan(segment, key), |(runnable, _)| Ok(runnable))
    }

    fn options_for(&self, segment: &Segment<D>, placement: &Placement) -> Options {
        let mut options = self.options.clone();
        options.placement = placement.clone();
        let backups = self.backup_bytes(&segment.assigned);
        options.frame_budget = options.frame_budget.map(|it| it.saturating_sub(backups));
        options
    }

    /// The shape within a range that it fits, which is planned if there is none, and if that can be done.
    pub(super) fn range_plan(
        &self,
        segment: &Segment<D>,
        key: &PlanKey,
        varying: &[Symbol],
    ) -> Result<Option<Fitted<D>>> {
        let tried = segment.ranges.candidates(&key.placement);
        if let Some(fitted) = self.fit_any(segment, &tried, &key.bindings)? {
            return Ok(Some(fitted));
        }
        aside(|| {
            let mut impossible = segment.ranges.impossible.lock();
            let mut newer = segment.ranges.candidates(&key.placement);
            newer.retain(|range| !tried.iter().any(|other| Arc::ptr_eq(other, range)));
            if let Some(fitted) = self.fit_any(segment, &newer, &key.bindings)? {
                return Ok(Some(fitted));
            }
            let room = segment.planner.room(&key.bindings, varying);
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
                plan: Arc::new(plan),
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
    ) -> Result<Option<Fitted<D>>> {
        for range in ranges.iter().filter(|range| range.plan.spans(bindings)) {
            let latest = range.latest.lock().take();
            let shape = match latest {
                Some(same) if same.sized.bindings == *bindings => same,
                _ => {
                    // It may compile, so a task lets its pool run warm shapes meanwhile.
                    let near = latest.map(Arc::unwrap_or_clone);
                    match aside(|| self.resize(segment, range, bindings, near))? {
                        Some(shape) => Arc::new(shape),
                        None => continue,
                    }
                }
            };
            *range.latest.lock() = Some(shape.clone());
            segment.ranges.promote(range);
            let runnable = Runnable { compiled: range.envelope.clone(), shape: Some(shape) };
            return Ok(Some((runnable, range.clone())));
        }
        Ok(None)
    }

    /// Turns `near`, a shape of `range`, into another, if that fits.
    fn resize(
        &self,
        segment: &Segment<D>,
        range: &CompiledRange<D>,
        bindings: &Bindings,
        near: Option<CompiledShape<D>>,
    ) -> Result<Option<CompiledShape<D>>> {
        let changes = near.as_ref().map(|near| range.plan.changes(&near.sized.bindings, bindings));
        let (near, kernels) = near.map(|near| (near.sized, near.kernels)).unzip();
        let Some(sized) = segment.planner.resize(&range.plan, bindings, near) else {
            return Ok(None);
        };
        let program = &sized.program;
        let kernels = match kernels.zip(changes) {
            None => self.compile(program.kernels.iter())?,
            Some((mut kernels, changes)) => {
                let kernel_at = |position| match program.command(position) {
                    Command::Launch(Launch { work: Work::Kernel { kernel, .. }, .. }) => {
                        Some(kernel.index())
                    }
                    _ => None,
                };
                let ids: Vec<usize> = changes.into_iter().filter_map(kernel_at).collect();
                let compiled = self.compile(ids.iter().map(|id| &program.kernels[*id]))?;
                ids.iter().zip(compiled).for_each(|(id, kernel)| kernels[*id] = kernel);
                kernels
            }
        };
        Ok(Some(CompiledShape { range: range.plan.clone(), sized, kernels }))
    }

    /// Repeated layers share their kernels, so few of these are distinct, and only those are looked up.
    pub(super) fn compile<'k>(
        &self,
        kernels: impl Iterator<Item = &'k Arc<Kernel>>,
    ) -> Result<Vec<D::Kernel>> {
        let mut distinct = Vec::new();
        let mut known = HashMap::new();
        let position = |kernel: &Arc<Kernel>| {
            *known.entry(Arc::as_ptr(kernel)).or_insert_with(|| {
                distinct.push(kernel.clone());
                distinct.len() - 1
            })
        };
        let positions: Vec<usize> = kernels.map(position).collect();
        let compiled = self.kernels.compile_all(&self.heap.device, &distinct)?;
        Ok(positions.into_iter().map(|position| compiled[position].clone()).collect())
    }
}
