//! The way into the crate: prepare a graph once, then plan it for each shape.

use std::sync::Arc;

use streamloom_device_api::{DeviceInfo, Kernel};
use streamloom_graph::{Bindings, Graph, Signature, Symbol};
use streamloom_kernel::LaunchWork;
use streamloom_pack::Hooks;

use crate::bind::Resizer;
use crate::prepared::{PreparedGraph, PreparedKernel};
use crate::room::Sizes;
use crate::workload::Workload;
use crate::{
    Error, Options, Plan, Provider, RangePlan, Result, Room, SizedPlan, WeightSlot, Winners,
    provider, rewrite, strategy, weights,
};

/// Plans one static graph for one device, at any shape. The same shapes and options give the same plan.
#[derive(Debug)]
pub struct Planner {
    pub(crate) prepared: PreparedGraph,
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
        let rewritten = rewrite::rewrite(graph.with_native_types()?, device)?;
        let (prepared, weights) = PreparedGraph::new(rewritten, device, find)?;
        Ok((Self { prepared }, weights))
    }

    /// Why a graph that is not static has no one plan.
    pub const NOT_STATIC: &str = "the model's shapes or paths depend on data, so it has a plan for each stretch \
        between those points, and only a run can make them; give it inputs to see them";

    /// What the graph takes and gives. Its [`bind`](Signature::bind) makes the bindings for a plan.
    pub fn signature(&self) -> &Signature {
        &self.prepared.signature
    }

    /// The position of each variable that a run assigns.
    pub fn assigned_variables(&self) -> impl Iterator<Item = usize> {
        self.prepared.graph.assignments.iter().map(|(variable, _)| *variable)
    }

    /// The prologues and epilogues of its kernels, perhaps with repeats.
    pub fn hooks(&self) -> impl Iterator<Item = Arc<dyn Hooks>> {
        self.prepared.kernels.iter().filter_map(|prepared| match prepared {
            PreparedKernel::Pack(pack, _) => pack.hooks(),
            _ => None,
        })
    }

    /// The verified plan for one shape.
    pub fn plan(&self, bindings: &Bindings, options: &Options) -> Result<Plan> {
        let _span = tracing::info_span!("plan").entered();
        let (workload, _) = Workload::new(&self.prepared, Sizes { bindings, room: None }, options)?;
        let choice = strategy::choose(&workload, &self.prepared.device, options)?;
        let plan = Plan::new(&self.prepared, workload, choice)?;
        tracing::debug!(summary = ?plan.summary(), "planned");
        Ok(plan)
    }

    /// Every kernel that a plan for one shape launches, perhaps with repeats. If the shape may lie `in_ranges`, also the
    /// forms that their plans may take.
    pub fn kernels(
        &self,
        bindings: &Bindings,
        winners: &Winners,
        in_ranges: bool,
    ) -> Result<Vec<Arc<Kernel>>> {
        let mut resizer = Resizer::new(&self.prepared, bindings, winners);
        let mut kernels = Vec::new();
        for index in 0..self.prepared.kernels.len() {
            for launch in &resizer.resize(index)?.launches {
                if let LaunchWork::Kernel { kernel, .. } = &launch.work {
                    kernels.push(kernel.clone());
                }
                kernels.extend(
                    launch.indirect.iter().filter(|_| in_ranges).map(|it| it.kernel.clone()),
                );
            }
        }
        Ok(kernels)
    }

    /// Room for `bindings`, and for the `varying` symbols to grow.
    pub fn room(&self, bindings: &Bindings, varying: &[Symbol]) -> Room {
        Room::new(&self.prepared.graph, bindings, varying)
    }

    /// The verified plan for `bindings` and for other shapes within `room`.
    pub fn plan_range(
        &self,
        bindings: &Bindings,
        room: Room,
        options: &Options,
    ) -> Result<RangePlan> {
        let _span = tracing::info_span!("plan").entered();
        RangePlan::new(&self.prepared, bindings, room, options)
    }

    /// The program of one of its range plans for one shape, if that fits. It is made of `near`, another
    /// shape of the same plan, by sizing just the kernels that differ.
    ///
    /// What is wrong with a shape counts as not fitting. [`plan`](Self::plan) says what it is.
    pub fn resize(
        &self,
        plan: &RangePlan,
        bindings: &Bindings,
        near: Option<SizedPlan>,
    ) -> Option<SizedPlan> {
        plan.resize(&self.prepared, bindings, near)
    }
}
