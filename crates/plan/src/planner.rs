use std::collections::HashMap;
use std::sync::Arc;

use streamloom_device_api::{ByteRange, DeviceInfo, SlotId};
use streamloom_graph::{Bindings, Graph, Signature};
use streamloom_kernel::{Hooks, Lowering};

use crate::error::at_node;
use crate::fuse::{Body, FusedGraph, fuse};
use crate::provider::{self, Prepared};
use crate::workload::{Workload, binding_len};
use crate::{
    Error, Options, Plan, Provider, Result, Staging, WeightSlot, rewrite, strategy, weights,
};

/// Plans one static graph for one device, at any shape. The same shapes and options give the same plan.
#[derive(Debug)]
pub struct Planner {
    pub(crate) device: Arc<DeviceInfo>,
    pub(crate) signature: Signature,
    pub(crate) graph: FusedGraph,
    /// One for each kernel. Equal kernels, such as those of repeated layers, share their variants.
    pub(crate) prepared: Vec<Prepared>,
    /// The size of each slot that outlives a run: the weights, and then one for each variable.
    pub(crate) weight_slots: Vec<u64>,
    /// The place of each buffer that lies in those, and of each variable.
    pub(crate) constants: Vec<Option<ByteRange>>,
    pub(crate) variables: Vec<ByteRange>,
}

impl Planner {
    /// Folds constants, drops dead nodes and fuses kernels. Also returns what the weight slots must
    /// hold; the planner does not keep that, so it can be freed once it is on the device.
    pub fn new(graph: Graph, device: &DeviceInfo) -> Result<(Self, Vec<WeightSlot>)> {
        Self::with_providers(graph, device, &[])
    }

    /// As [`new`](Self::new), but offers nodes to `providers` first.
    pub fn with_providers(
        graph: Graph,
        device: &DeviceInfo,
        providers: &[Arc<dyn Provider>],
    ) -> Result<(Self, Vec<WeightSlot>)> {
        Self::sharing_weights(graph, device, providers, &mut |_| None)
    }

    /// As [`with_providers`](Self::with_providers), but a constant that `find` finds is read in place.
    pub fn sharing_weights(
        graph: Graph,
        device: &DeviceInfo,
        providers: &[Arc<dyn Provider>],
        find: weights::FindResident,
    ) -> Result<(Self, Vec<WeightSlot>)> {
        let _span = tracing::info_span!("fuse").entered();
        if !graph.is_static() {
            return Err(Error::Unsupported(Self::NOT_STATIC.into()));
        }
        let graph = provider::offer(graph, providers, device)?;
        let rewritten = rewrite::rewrite(graph, device)?;
        let assigned = rewritten.assigned_variables();
        let mut graph = fuse(rewritten.nodes(), &rewritten.results(), &assigned, device);
        let signature = rewritten.into_signature();

        let (weights, mut constants) = weights::pack(&mut graph, &device.limits, find)?;
        let mut weight_slots: Vec<u64> = weights.iter().map(|slot| slot.bytes).collect();
        let mut variables = Vec::new();
        for variable in &signature.variables {
            let slot = SlotId(Staging::SLOTS + weight_slots.len() as u32);
            variables.push(ByteRange {
                slot,
                offset: 0,
                len: binding_len(variable.initial.as_bytes().len() as u64),
            });
            weight_slots.extend(variables.last().map(|place| place.len));
        }
        for (place, buffer) in constants.iter_mut().zip(&graph.buffers) {
            *place = place.or(buffer.variable.map(|variable| variables[variable]));
        }

        let device = Arc::new(device.clone());
        let mut shared: HashMap<_, Arc<Lowering>> = HashMap::new();
        let mut prepared = Vec::with_capacity(graph.kernels.len());
        for kernel in &graph.kernels {
            let named = at_node(&kernel.label);
            prepared.push(match &kernel.body {
                Body::Unfused(site) => Prepared::of_unfused(site, &device).map_err(named)?,
                Body::Fused(fused) => {
                    if !shared.contains_key(fused) {
                        shared.insert(
                            fused,
                            Arc::new(Lowering::new(fused, device.clone()).map_err(named)?),
                        );
                    }
                    Prepared::Generated(shared[fused].clone())
                }
            });
        }
        Ok((
            Self { device, signature, graph, prepared, weight_slots, constants, variables },
            weights,
        ))
    }

    /// Why a graph that is not static has no one plan.
    pub const NOT_STATIC: &str = "the model's shapes or paths depend on data, so it has a plan for each stretch \
        between those points, and only a run can make them; trace a run to see its kernels";

    /// What the graph takes and gives. Its [`bind`](Signature::bind) makes the bindings for a plan.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The position of each variable that a run assigns.
    pub fn assigned_variables(&self) -> impl Iterator<Item = usize> {
        self.graph.assignments.iter().map(|(variable, _)| *variable)
    }

    /// The prologues and epilogues of its kernels, perhaps with repeats.
    pub fn hooks(&self) -> impl Iterator<Item = Arc<dyn Hooks>> {
        self.prepared.iter().filter_map(|prepared| match prepared {
            Prepared::Pack(pack, _) => pack.hooks(),
            _ => None,
        })
    }

    /// The verified plan for one shape.
    pub fn plan(&self, bindings: &Bindings, options: &Options) -> Result<Plan> {
        let _span = tracing::info_span!("plan").entered();
        let workload = Workload::new(self, bindings, options)?;
        let choice = strategy::choose(&workload, &self.device, options)?;
        let plan = Plan::new(self, workload, choice)?;
        tracing::debug!(summary = ?plan.summary(), "planned");
        Ok(plan)
    }
}
