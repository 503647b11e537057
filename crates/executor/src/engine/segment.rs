use streamloom_device_api::Device;
use streamloom_graph::Symbol;
use streamloom_plan::Planner;

use crate::plans::PlanCache;

/// A static stretch of the graph.
pub(super) struct Segment<D: Device> {
    pub planner: Planner,
    pub symbols: Vec<Symbol>,
    pub plans: PlanCache<D>,
    /// Its weights, and then the variables if it uses any.
    pub shared: Vec<D::Memory>,
    /// The variables that it changes.
    pub assigned: Vec<usize>,
}

impl<D: Device> Segment<D> {
    pub fn new(
        planner: Planner,
        symbols: Vec<Symbol>,
        weights: Vec<D::Memory>,
        variables: &[D::Memory],
    ) -> Self {
        let mut shared = weights;
        shared.extend_from_slice(&variables[..planner.signature().variables.len()]);
        let assigned = planner.assigned_variables().collect();
        Self { planner, symbols, plans: PlanCache::new(), shared, assigned }
    }
}
