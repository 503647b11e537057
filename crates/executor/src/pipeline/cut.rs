//! Chooses where a graph is cut.

use std::collections::HashMap;

use streamloom_device_api::DeviceInfo;
use streamloom_graph::{Bindings, Graph, stages};
use streamloom_plan::{Options, Placement, Planner, Streams};

use crate::inputs::arrange_required;
use crate::{Config, Error, ErrorKind, Result};

/// How many places on each side of the point of balance are tried too, since a cut that splits a
/// fused kernel costs more than its neighbours.
const NEIGHBOURS: usize = 2;

/// How a graph is made into a [`Pipeline`](super::Pipeline).
#[derive(Clone, Debug)]
#[must_use]
pub struct Stages {
    cuts: Cuts,
    pub(super) depth: Option<usize>,
    devices: Option<Vec<usize>>,
}

#[derive(Clone, Debug)]
enum Cuts {
    Marked,
    Before(Vec<String>),
    Balanced(usize, Vec<(String, Vec<usize>)>),
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::new(ErrorKind::Invalid, message))
}

impl Stages {
    fn new(cuts: Cuts) -> Self {
        Self { cuts, depth: None, devices: None }
    }

    /// The stages that [`Builder::next_stage`](streamloom_graph::Builder::next_stage) marked.
    pub fn marked() -> Self {
        Self::new(Cuts::Marked)
    }

    /// A new stage begins at each of the named nodes, which are given in the graph's order.
    pub fn before(nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::new(Cuts::Before(nodes.into_iter().map(Into::into).collect()))
    }

    /// `count` stages that the cost model expects to take equal time, for inputs of these shapes. The
    /// pipeline still runs at any shape.
    pub fn balanced(
        count: usize,
        shapes: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<usize>>)>,
    ) -> Self {
        let shapes = shapes.into_iter().map(|(name, shape)| (name.into(), shape.into()));
        Self::new(Cuts::Balanced(count, shapes.collect()))
    }

    /// Lets this many iterations be under way at once. The default is one more than the stages, so that
    /// the first stage has work queued while outputs are delivered.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// Puts each stage on this one of the backend's devices.
    pub fn devices(self, devices: impl IntoIterator<Item = usize>) -> Self {
        Self { devices: Some(devices.into_iter().collect()), ..self }
    }

    /// The device of each stage.
    #[doc(hidden)]
    pub fn placement(&self, graph: &Graph, default: usize) -> Result<Vec<usize>> {
        let count = match &self.cuts {
            Cuts::Marked => stages::marks(graph).len() + 1,
            Cuts::Before(nodes) => nodes.len() + 1,
            Cuts::Balanced(count, _) => *count,
        };
        if count == 0 || self.depth == Some(0) {
            return invalid("a pipeline needs at least one stage, and a depth of at least one");
        }
        if count > graph.nodes().len() {
            return invalid(format!("the graph has too few nodes for {count} stages"));
        }
        match &self.devices {
            None => Ok(vec![default; count]),
            Some(devices) if devices.len() == count => Ok(devices.clone()),
            Some(devices) => {
                invalid(format!("{} devices are given for {count} stages", devices.len()))
            }
        }
    }

    /// The first node of each stage after the first.
    pub(super) fn starts(
        &self,
        graph: &Graph,
        device: &DeviceInfo,
        config: &Config,
    ) -> Result<Vec<usize>> {
        match &self.cuts {
            Cuts::Marked => Ok(stages::marks(graph).to_vec()),
            Cuts::Before(names) => find(graph, names),
            Cuts::Balanced(..) if !graph.is_static() => Err(Error::new(
                ErrorKind::Unsupported,
                "the model's shapes or paths depend on data, so its stages cannot be balanced \
                 beforehand; mark them",
            )),
            Cuts::Balanced(count, shapes) => {
                let shapes = shapes.iter().map(|(name, shape)| (name, &shape[..]));
                let bindings =
                    graph.signature().bind(&arrange_required(graph.signature(), shapes)?)?;
                Scales { graph, bindings, device, config }.balance(*count)
            }
        }
    }
}

fn find(graph: &Graph, names: &[String]) -> Result<Vec<usize>> {
    let mut starts: Vec<usize> = Vec::new();
    for name in names {
        match graph.nodes().iter().position(|node| *node.name == **name) {
            None => return invalid(format!("there is no node called `{name}`")),
            Some(start) if starts.last() >= Some(&start) => {
                return invalid(format!("node `{name}` does not come after the one before it"));
            }
            Some(start) => starts.push(start),
        }
    }
    Ok(starts)
}

/// Weighs a cut by planning the stages on each side, so that fusion and copies are counted.
struct Scales<'a> {
    graph: &'a Graph,
    bindings: Bindings,
    device: &'a DeviceInfo,
    config: &'a Config,
}

impl Scales<'_> {
    /// Takes one stage at a time off the front, each with its share of what is left.
    fn balance(&self, count: usize) -> Result<Vec<usize>> {
        let nodes = stages::working_nodes(self.graph);
        if count > nodes.len().max(1) {
            let most = nodes.len().max(1);
            return invalid(format!("the graph has work for at most {most} stages, not {count}"));
        }
        let mut starts = Vec::new();
        let mut first = 1;
        for later in (1..count).rev() {
            let mut weighed = HashMap::new();
            let mut weigh = |at: usize| -> Result<[f64; 2]> {
                if let Some(known) = weighed.get(&at) {
                    return Ok(*known);
                }
                let [head, tail] = self.last_two_us(&[&starts[..], &[nodes[at]]].concat())?;
                Ok(*weighed.entry(at).or_insert([head, tail / later as f64]))
            };
            let last = nodes.len() - later;
            let mut low = first;
            let mut high = last;
            while low < high {
                let middle = low.midpoint(high);
                let [head, share] = weigh(middle)?;
                (low, high) = if head < share { (middle + 1, high) } else { (low, middle) };
            }
            let mut best = low;
            let mut best_us = f64::INFINITY;
            for at in low.saturating_sub(NEIGHBOURS).max(first)..=(low + NEIGHBOURS).min(last) {
                let [head, share] = weigh(at)?;
                if head.max(share) < best_us {
                    best = at;
                    best_us = head.max(share);
                }
            }
            starts.push(nodes[best]);
            first = best + 1;
        }
        Ok(starts)
    }

    /// The one-stream times of the last two stages.
    fn last_two_us(&self, starts: &[usize]) -> Result<[f64; 2]> {
        let mut stages = stages::split(self.graph, starts, &vec![0; starts.len() + 1])?.stages;
        let mut time_us = || -> Result<f64> {
            let stage = stages.pop().expect("a cut has a stage on each side");
            let mut options = Options::default();
            options.streams = Streams::AtMost(1);
            options.profile.clone_from(&self.config.profile);
            options.placement = Placement {
                inputs_on_device: stage
                    .inputs
                    .iter()
                    .map(|register| *register >= self.graph.inputs().len())
                    .collect(),
                outputs_on_device: stage.outputs.iter().map(|(_, kept)| *kept).collect(),
                repeats: false,
            };
            let (planner, _) =
                Planner::with_providers(stage.graph, self.device, &self.config.providers)?;
            Ok(planner.plan(&self.bindings, &options)?.summary().serial_us)
        };
        let tail = time_us()?;
        Ok([time_us()?, tail])
    }
}
