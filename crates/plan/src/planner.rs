use std::collections::HashMap;
use std::sync::Arc;

use streamloom_device_api::{ByteRange, DeviceInfo};
use streamloom_graph::{Bindings, Graph, Signature};
use streamloom_kernel::Lowering;

use crate::error::at_node;
use crate::fuse::{FusedGraph, fuse};
use crate::workload::Workload;
use crate::{Options, Plan, Result, WeightSlot, fold, strategy, weights};

/// Plans one graph for one device, at any shape. The same shapes and options give the same plan.
#[derive(Debug)]
pub struct Planner {
    pub(crate) device: Arc<DeviceInfo>,
    pub(crate) signature: Signature,
    pub(crate) graph: FusedGraph,
    /// One for each kernel. Equal kernels, such as those of repeated layers, share theirs.
    pub(crate) lowerings: Vec<Arc<Lowering>>,
    /// The size of each weight slot, and the place of each buffer that is a constant.
    pub(crate) weight_slots: Vec<u64>,
    pub(crate) constants: Vec<Option<ByteRange>>,
}

impl Planner {
    /// Folds constants, drops dead nodes and fuses kernels. Also returns what the weight slots must
    /// hold; the planner does not keep that, so it can be freed once it is on the device.
    pub fn new(graph: Graph, device: &DeviceInfo) -> Result<(Self, Vec<WeightSlot>)> {
        let _span = tracing::info_span!("fuse").entered();
        let (mut nodes, outputs, signature) = graph.into_parts();
        let outputs: Vec<usize> = outputs.iter().map(|output| output.index()).collect();
        fold::fold(&mut nodes, &outputs)?;
        let mut graph = fuse(&nodes, &outputs, device.limits.max_bindings as usize);
        let (weights, constants) = weights::pack(&mut graph, &device.limits)?;

        let device = Arc::new(device.clone());
        let mut shared: HashMap<_, Arc<Lowering>> = HashMap::new();
        let mut lowerings = Vec::with_capacity(graph.kernels.len());
        for kernel in &graph.kernels {
            if !shared.contains_key(&kernel.fused) {
                let lowering =
                    Lowering::new(&kernel.fused, device.clone()).map_err(at_node(&kernel.label))?;
                shared.insert(&kernel.fused, Arc::new(lowering));
            }
            lowerings.push(shared[&kernel.fused].clone());
        }
        let weight_slots = weights.iter().map(|slot| slot.bytes).collect();
        Ok((Self { device, signature, graph, lowerings, weight_slots, constants }, weights))
    }

    /// What the graph takes and gives. Its [`bind`](Signature::bind) makes the bindings for a plan.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The verified plan for one shape.
    pub fn plan(&self, bindings: &Bindings, options: &Options) -> Result<Plan> {
        let _span = tracing::info_span!("plan", ?bindings).entered();
        let workload = Workload::new(self, bindings, options.profile.as_ref())?;
        let choice = strategy::choose(&workload, &self.device, options)?;
        let plan = Plan::new(self, workload, choice)?;
        tracing::debug!(summary = ?plan.summary(), "planned");
        Ok(plan)
    }
}
