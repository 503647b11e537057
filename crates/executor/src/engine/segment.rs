use std::collections::HashMap;

use parking_lot::RwLock;
use streamloom_device_api::Device;
use streamloom_graph::{Bindings, Signature, Symbol};
use streamloom_plan::{Placement, Planner};

use crate::plans::{Pinned, PlanCache, PlanKey};
use crate::ranges::Ranges;

/// A static stretch of the graph.
pub(super) struct Segment<D: Device> {
    pub planner: Planner,
    pub symbols: Vec<Symbol>,
    pub plans: PlanCache<D>,
    pub ranges: Ranges<D>,
    pub pinned: RwLock<HashMap<PlanKey, Pinned<D>>>,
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
        Self {
            planner,
            symbols,
            plans: PlanCache::new(),
            ranges: Ranges::new(),
            pinned: RwLock::default(),
            shared,
            assigned,
        }
    }

    pub fn key(&self, bindings: &Bindings, placement: Placement) -> PlanKey {
        PlanKey { bindings: bindings.only(&self.symbols), placement }
    }

    /// The key of a run whose inputs and outputs are all on the host.
    pub fn key_for_host(&self, bindings: &Bindings) -> PlanKey {
        let Signature { inputs, outputs, .. } = self.planner.signature();
        let placement = Placement {
            inputs_on_device: vec![false; inputs.len()],
            outputs_on_device: vec![false; outputs.len()],
            repeats: false,
        };
        self.key(bindings, placement)
    }
}
