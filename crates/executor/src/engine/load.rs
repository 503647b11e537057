//! Loads graphs onto a device: cuts them into segments, fuses those, and uploads the weights.

use std::sync::Arc;

use parking_lot::RwLock;
use streamloom_device_api::Device;
use streamloom_graph::flow::Flow;
use streamloom_graph::{Graph, Symbol};
use streamloom_plan::{Planner, WeightSlot};

use super::variants::Variants;
use super::{Counters, Engine, Segment};
use crate::heap::Heap;
use crate::hooks::ActiveHooks;
use crate::kernels::{KernelCache, WinnerCache};
use crate::pool::Pool;
use crate::residents::Contents;
use crate::{Config, Result, weights};

/// A segment whose weights are still on the host.
struct FusedSegment {
    planner: Planner,
    weights: Vec<WeightSlot>,
    symbols: Vec<Symbol>,
}

impl<D: Device> Engine<D> {
    pub fn new(device: D, graph: Graph, config: &Config) -> Result<Self> {
        Self::load(device, vec![graph], config, true)
    }

    /// For those stages of a pipeline that are on one device.
    pub fn for_stages(device: D, graphs: Vec<Graph>, config: &Config) -> Result<Self> {
        Self::load(device, graphs, config, false)
    }

    fn load(device: D, graphs: Vec<Graph>, config: &Config, is_shared: bool) -> Result<Self> {
        let mut cut = Vec::new();
        let info = config.describe(device.info())?;
        let source = graphs[0].source().cloned();
        let mut variants = source.map(|source| Variants::new(source, config.providers.clone()));
        let flows: Vec<Flow> = graphs.into_iter().map(|it| Flow::new(it, &mut cut)).collect();
        let mut fused = Vec::new();
        for segment in cut {
            let (planner, weights) =
                Planner::with_providers(segment.graph, &info, &config.providers)?;
            fused.push(FusedSegment { planner, weights, symbols: segment.symbols });
        }
        let initial: Vec<WeightSlot> = flows[0]
            .signature
            .variables
            .iter()
            .map(|it| WeightSlot::of_variable(&it.initial))
            .collect();
        // Every segment is fused before anything is uploaded, so that too small a budget is refused first.
        let fixed_bytes = fused
            .iter()
            .flat_map(|segment| &segment.weights)
            .chain(&initial)
            .map(|slot| slot.bytes)
            .sum();
        let options = config.options(fixed_bytes)?;

        let hooks = ActiveHooks::session(fused.iter().flat_map(|it| it.planner.hooks()), &info)?;
        let heap = Heap { device, allocator: config.allocator.clone() };
        let variables = weights::upload(&heap, initial)?;
        let mut segments = Vec::new();
        for FusedSegment { planner, weights, symbols } in fused {
            let contents = variants.is_some().then(|| weights.iter().map(Contents::of).collect());
            let contents: Vec<Contents> = contents.unwrap_or_default();
            let weights = weights::upload(&heap, weights)?;
            if let Some(variants) = &mut variants {
                let slots = weights.iter().cloned().zip(contents);
                slots.for_each(|(memory, contents)| variants.share(memory, contents));
            }
            segments.push(Segment::new(planner, symbols, weights, &variables));
        }
        Ok(Self {
            pool: Arc::new(Pool::new(options.frame_budget, info.limits.max_allocation, is_shared)),
            segments,
            kernels: KernelCache::new(config.kernel_cache.clone()),
            winners: config.tune.then(|| WinnerCache::new(config.kernel_cache.as_deref()).into()),
            variables,
            unrestored: RwLock::default(),
            hooks,
            heap,
            info,
            flows,
            variants,
            is_shared,
            options,
            fixed_bytes,
            replay: config.replay,
            max_trips: config.max_trips,
            kernel_listeners: config
                .listeners
                .iter()
                .filter(|it| it.hears_kernels())
                .cloned()
                .collect(),
            counters: Counters::default(),
        })
    }
}
