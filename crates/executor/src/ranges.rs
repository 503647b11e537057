//! The plans that each serve a range of a segment's shapes, and what tells when to use them.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use streamloom_device_api::Device;
use streamloom_graph::{Bindings, Symbol};
use streamloom_plan::{Placement, RangePlan, Room};

use crate::plans::{CompiledPlan, CompiledShape, PlanKey};

/// The most ranges that are kept, and the most that are remembered as impossible.
const CAPACITY: usize = 32;

/// The first few shapes get plans of their own, which take the least memory and no work in each run.
const EXACT_SHAPES: usize = 4;

/// So does a shape that comes this often among so many latest runs in ranges, by when a plan would have
/// cost no more than sizing it each time has. Where a range cannot be replayed, it takes fewer.
const FREQUENT: usize = 8;
const FREQUENT_IF_ISSUED: usize = 3;
const WINDOW: usize = 256;

pub(crate) struct CompiledRange<D: Device> {
    pub plan: Arc<RangePlan>,
    pub envelope: Arc<CompiledPlan<D>>,
    pub placement: Placement,
    /// The shape that ran last. The next is made of it, in place unless a run still has it.
    pub latest: Mutex<Option<Arc<CompiledShape<D>>>>,
}

pub(crate) struct Ranges<D: Device> {
    /// The most recently used first.
    plans: Mutex<VecDeque<Arc<CompiledRange<D>>>>,
    history: Mutex<History>,
    /// Set once the device has been unable to update the recording of one.
    pub are_issued: AtomicBool,
    /// Those that could not be planned, as for want of memory. Whoever plans a range holds this lock, so
    /// that callers who need the same one plan it once.
    pub impossible: Mutex<Impossible>,
}

#[derive(Default)]
struct History {
    first: Option<Bindings>,
    /// The symbols that have had more than one value.
    varying: Vec<Symbol>,
    /// A hash of each of the latest keys.
    latest: VecDeque<u64>,
    hasher: RandomState,
}

#[derive(Default)]
pub(crate) struct Impossible(VecDeque<(Room, Placement)>);

impl Impossible {
    pub fn contains(&self, range: &(Room, Placement)) -> bool {
        self.0.contains(range)
    }

    pub fn add(&mut self, range: (Room, Placement)) {
        self.0.push_front(range);
        self.0.truncate(CAPACITY);
    }
}

impl<D: Device> Ranges<D> {
    pub fn new() -> Self {
        Self {
            plans: Mutex::default(),
            history: Mutex::default(),
            are_issued: AtomicBool::new(false),
            impossible: Mutex::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.plans.lock().len()
    }

    pub fn clear(&self) {
        self.plans.lock().clear();
    }

    /// Notes a run whose shape has no plan of its own, and says whether it should run in a range.
    /// `exact_plans` is how many shapes do have one. A run whose state `grows` never stays at a shape.
    pub fn should_serve(
        &self,
        key: &PlanKey,
        symbols: &[Symbol],
        exact_plans: usize,
        grows: bool,
    ) -> bool {
        let History { first, varying, latest, hasher } = &mut *self.history.lock();
        let first = first.get_or_insert_with(|| key.bindings.clone());
        for symbol in symbols {
            if first.get(symbol) != key.bindings.get(symbol) && !varying.contains(symbol) {
                varying.push(symbol.clone());
            }
        }
        if exact_plans < EXACT_SHAPES || varying.is_empty() {
            return false;
        }
        if grows {
            return true;
        }
        let hash = hasher.hash_one(key);
        latest.push_front(hash);
        latest.truncate(WINDOW);
        let frequent = if self.are_issued.load(Relaxed) { FREQUENT_IF_ISSUED } else { FREQUENT };
        latest.iter().filter(|other| **other == hash).count() < frequent
    }

    pub fn varying(&self) -> Vec<Symbol> {
        self.history.lock().varying.clone()
    }

    /// The ranges with this placement, the most recently used first.
    pub fn candidates(&self, placement: &Placement) -> Vec<Arc<CompiledRange<D>>> {
        self.plans.lock().iter().filter(|range| range.placement == *placement).cloned().collect()
    }

    /// Adds a range, or finds it, as the most recently used.
    pub fn promote(&self, range: &Arc<CompiledRange<D>>) {
        let mut plans = self.plans.lock();
        plans.retain(|other| !Arc::ptr_eq(other, range));
        plans.push_front(range.clone());
        plans.truncate(CAPACITY);
    }
}
