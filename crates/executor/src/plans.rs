//! The plans of the most recently used shapes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use streamloom_device_api::{Device, Program};
use streamloom_graph::Bindings;
use streamloom_plan::{Placement, Plan, RangePlan, SizedPlan, Staging};
use streamloom_tasks::aside;

use crate::Result;
use crate::ranges::CompiledRange;
use crate::uploads::PiecedProgram;

const CAPACITY: usize = 64;

/// All that can differ between the plans of one segment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PlanKey {
    pub bindings: Bindings,
    pub placement: Placement,
}

/// A plan with its kernels compiled. The envelope of a range has none, since each of its shapes has its own.
pub(crate) struct CompiledPlan<D: Device> {
    pub plan: Arc<Plan>,
    pub kernels: Vec<D::Kernel>,
    /// Present if any input is uploaded in pieces.
    pub pieced: Option<PiecedProgram>,
    /// How many runs have begun with it.
    pub runs: AtomicU64,
    /// Set once recording it has failed.
    pub unrecordable: AtomicBool,
}

impl<D: Device> CompiledPlan<D> {
    pub fn new(plan: Arc<Plan>, kernels: Vec<D::Kernel>, pieced: Option<PiecedProgram>) -> Self {
        Self {
            plan,
            kernels,
            pieced,
            runs: AtomicU64::new(0),
            unrecordable: AtomicBool::new(false),
        }
    }
}

/// One shape of a range, with its kernels compiled.
pub(crate) struct CompiledShape<D: Device> {
    pub range: Arc<RangePlan>,
    pub sized: SizedPlan,
    pub kernels: Vec<D::Kernel>,
}

impl<D: Device> Clone for CompiledShape<D> {
    fn clone(&self) -> Self {
        Self { range: self.range.clone(), sized: self.sized.clone(), kernels: self.kernels.clone() }
    }
}

/// The plan of a shape that was prepared ahead. No other takes its place.
pub(crate) enum Pinned<D: Device> {
    Exact(Arc<CompiledPlan<D>>),
    Range(Arc<CompiledRange<D>>),
}

/// What one run of a segment runs.
pub(crate) struct Runnable<D: Device> {
    pub compiled: Arc<CompiledPlan<D>>,
    /// Present if the plan is for a range.
    pub shape: Option<Arc<CompiledShape<D>>>,
}

impl<D: Device> Runnable<D> {
    /// What is issued or replayed, once the pieces of any large inputs are queued.
    pub fn program(&self) -> &Program {
        match (&self.shape, &self.compiled.pieced) {
            (Some(shape), _) => &shape.sized.program,
            (None, Some(pieced)) => &pieced.rest,
            (None, None) => self.compiled.plan.program(),
        }
    }

    pub fn kernels(&self) -> &[D::Kernel] {
        self.shape.as_ref().map_or(&self.compiled.kernels, |shape| &shape.kernels)
    }

    pub fn staging(&self) -> &Arc<Staging> {
        self.shape.as_ref().map_or(self.compiled.plan.staging(), |shape| &shape.sized.staging)
    }

    /// What goes in the staging's place for sizes.
    pub fn sizes(&self) -> &[u8] {
        self.shape.as_ref().map_or(&[], |shape| &shape.sized.sizes)
    }
}

/// Empty until the plan is made. Whoever makes it holds the lock meanwhile, so runs at other shapes
/// are not held up.
type Entry<D> = Arc<Mutex<Option<Arc<CompiledPlan<D>>>>>;

pub(crate) struct PlanCache<D: Device>(Mutex<LruCache<PlanKey, Entry<D>>>);

impl<D: Device> PlanCache<D> {
    pub fn new() -> Self {
        // Unbounded, since `get` chooses when to evict.
        Self(Mutex::new(LruCache::unbounded()))
    }

    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    pub fn contains(&self, key: &PlanKey) -> bool {
        self.0.lock().contains(key)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    pub fn get(
        &self,
        key: &PlanKey,
        make: impl FnOnce() -> Result<CompiledPlan<D>>,
    ) -> Result<Arc<CompiledPlan<D>>> {
        let entry = self.0.lock().get_or_insert_ref(key, Entry::default).clone();
        // A task that plans, or waits for a plan, lets its pool run warm shapes meanwhile.
        let mut compiled =
            entry.try_lock_for(Duration::from_millis(1)).unwrap_or_else(|| aside(|| entry.lock()));
        if let Some(compiled) = &*compiled {
            return Ok(compiled.clone());
        }
        let made = aside(make).map(|made| compiled.insert(Arc::new(made)).clone());
        // Only now is anything evicted, so that shapes which fail push out none that work.
        let mut entries = self.0.lock();
        if made.is_err() {
            entries.pop(key);
        } else if entries.len() > CAPACITY {
            entries.pop_lru();
        }
        made
    }
}
