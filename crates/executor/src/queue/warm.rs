//! The shapes that have been through the generate pool, and so go straight to the run pool.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use streamloom_plan::Plan;

use super::batch::Shapes;

/// How many sets of shapes are remembered. Ranges, and graphs that have no one plan, can have any number.
const MAX_SEEN: usize = 1024;

/// The plans are held weakly, so shapes turn cold again once the session evicts theirs. Shapes with no
/// plan are those of a graph that has no one plan.
#[derive(Default)]
pub(super) struct WarmShapes(Mutex<HashMap<Shapes, Option<Weak<Plan>>>>);

impl WarmShapes {
    pub fn contains(&self, shapes: &Shapes) -> bool {
        let warm = self.0.lock();
        warm.get(shapes).is_some_and(|plan| plan.as_ref().is_none_or(|it| it.strong_count() > 0))
    }

    pub fn plan(&self, shapes: &Shapes) -> Option<Arc<Plan>> {
        self.0.lock().get(shapes)?.as_ref()?.upgrade()
    }

    pub fn insert(&self, shapes: Shapes, plan: Option<&Arc<Plan>>) {
        let mut warm = self.0.lock();
        let has_room = warm.len() < MAX_SEEN;
        warm.retain(|_, plan| has_room && plan.as_ref().is_none_or(|it| it.strong_count() > 0));
        warm.insert(shapes, plan.map(Arc::downgrade));
    }
}
