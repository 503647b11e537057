//! A graph that is cut and fused as a session would have it, for a device that is only described.

use std::sync::Arc;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::flow::Flow;
use streamloom_graph::{Graph, SizeRanges};
use streamloom_plan::Plan;

use crate::engine::{FusedSegment, fuse_segments};
use crate::{Config, Error, ErrorKind, Result, Trace};

pub(crate) struct Described {
    pub flow: Flow,
    pub segments: Vec<FusedSegment>,
    weight_bytes: u64,
}

impl Described {
    pub fn new(graph: Graph, device: &DeviceInfo, config: &Config) -> Result<Self> {
        let mut cut = Vec::new();
        let flow = Flow::new(graph, &mut cut);
        let (segments, slots) = fuse_segments(cut, device, config)?;
        Ok(Self { flow, segments, weight_bytes: slots.iter().map(|slot| slot.bytes).sum() })
    }
}

/// The plan of one stretch of a graph whose shapes or paths depend on data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SegmentPlan {
    /// The segment's number. One that a run meets at several sizes has a plan for each.
    pub segment: usize,
    /// How many times the run used this plan.
    pub runs: u64,
    /// The sizes that it is for.
    pub sizes: SizeRanges,
    /// The plan.
    pub plan: Arc<Plan>,
}

/// Plans for `device` each segment that a run of `graph` met, in the order in which it did. The run is that of
/// `trace`, on any device.
pub fn plan_segments(
    graph: Graph,
    device: &DeviceInfo,
    config: &Config,
    trace: &Trace,
) -> Result<Vec<SegmentPlan>> {
    let Some(visits) = trace.visits() else {
        let message = "these inputs break an assumption within a branch or loop, so their plans cannot be shown";
        return Err(Error::new(ErrorKind::Unsupported, message));
    };
    let described = Described::new(graph, &config.describe(device)?, config)?;
    let mut options = config.options(described.weight_bytes)?;
    let mut plans = Vec::new();
    for ((segment, key), runs) in visits {
        let FusedSegment { planner, symbols, .. } = &described.segments[segment];
        options.placement = key.placement;
        let size = |symbol| key.bindings.get(symbol)?.try_into().ok();
        let sizes =
            SizeRanges::covering(symbols.iter().filter_map(|it| Some((it.name(), size(it)?))));
        let plan = planner.plan(&key.bindings, &options)?.into();
        plans.push(SegmentPlan { segment, runs, sizes, plan });
    }
    Ok(plans)
}
