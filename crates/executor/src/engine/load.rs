//! Loads graphs onto a device: cuts them into segments, fuses those, and uploads the weights.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use parking_lot::RwLock;
use streamloom_device_api::{Device, DeviceInfo};
use streamloom_graph::flow::{self, Flow};
use streamloom_graph::{Graph, Symbol};
use streamloom_plan::{Planner, Resident, WeightSlot};

use super::variants::Variants;
use super::{Counters, Engine, Segment};
use crate::heap::Heap;
use crate::hooks::ActiveHooks;
use crate::kernels::{KernelCache, WinnerCache};
use crate::pool::Pool;
use crate::{Config, Result, weights};

/// A segment whose weights are still on the host.
pub(crate) struct FusedSegment {
    pub planner: Planner,
    /// The position of each of its slots among those of all segments.
    slots: Vec<usize>,
    pub symbols: Vec<Symbol>,
}

/// Fuses each segment. Also returns the slots of all their weights, in which each is just once.
pub(crate) fn fuse_segments(
    mut cut: Vec<flow::Segment>,
    info: &DeviceInfo,
    config: &Config,
) -> Result<(Vec<FusedSegment>, Vec<WeightSlot>)> {
    Graph::mark_shared_weights(cut.iter_mut().map(|segment| &mut segment.graph));
    let mut fused = Vec::new();
    let mut all_slots = Vec::new();
    let mut places = HashMap::new();
    for segment in cut {
        let find = &mut |constant| places.get(&constant).copied();
        let (planner, own_slots) =
            Planner::sharing_weights(segment.graph, info, &config.providers, find)?;
        let mut slots = Vec::new();
        for slot in own_slots {
            let position = slot.resident.unwrap_or(all_slots.len());
            slots.push(position);
            if slot.resident.is_none() {
                for &(constant, offset) in &slot.contents {
                    let place = Resident { slot: position, slot_bytes: slot.bytes, offset };
                    places.insert(constant, place);
                }
                all_slots.push(slot);
            }
        }
        fused.push(FusedSegment { planner, slots, symbols: segment.symbols });
    }
    Ok((fused, all_slots))
}

impl<D: Device> Engine<D> {
    pub fn new(device: Arc<D>, graph: Graph, config: &Config) -> Result<Self> {
        Self::load(device, vec![graph], config, true)
    }

    /// For those stages of a pipeline that are on one device.
    pub fn for_stages(device: D, graphs: Vec<Graph>, config: &Config) -> Result<Self> {
        Self::load(device.into(), graphs, config, false)
    }

    /// The bytes of its weights and variables.
    pub fn fixed_bytes(&self) -> u64 {
        self.fixed_bytes
    }

    /// Makes `engines`, which have not run and have one device, take their frames and tensors from one pool of
    /// `budget` bytes.
    pub fn pool_together<'a>(engines: impl Iterator<Item = &'a mut Self>, budget: Option<u64>) {
        let mut shared = None;
        for engine in engines {
            let new = || Arc::new(Pool::new(budget, engine.info.limits.max_allocation, true));
            engine.pool = shared.get_or_insert_with(new).clone();
            engine.options.frame_budget = budget;
        }
    }

    /// Whether any of its kernels has a prologue, which ties each frame to it.
    pub fn has_hooks(&self) -> bool {
        !self.hooks.is_empty()
    }

    fn load(device: Arc<D>, graphs: Vec<Graph>, config: &Config, is_shared: bool) -> Result<Self> {
        let mut cut = Vec::new();
        let mut info = config.describe(device.info())?;
        let target = config.precompiled.as_ref().map(|it| it.target_for(&info)).transpose()?;
        if let Some(target) = &target {
            info = config.describe(&info.posing_as(&target.gpu))?;
        }
        let source = graphs[0].source().cloned();
        let mut variants = source.map(|source| Variants::new(source, config.providers.clone()));
        let flows: Vec<Flow> = graphs.into_iter().map(|it| Flow::new(it, &mut cut)).collect();
        let (fused, mut slots) = fuse_segments(cut, &info, config)?;
        let initial: Vec<WeightSlot> = flows[0]
            .signature
            .variables
            .iter()
            .map(|it| WeightSlot::of_variable(&it.initial))
            .collect();
        // Every segment is fused before anything is uploaded, so that too small a budget is refused first.
        let fixed_bytes = slots.iter().chain(&initial).map(|slot| slot.bytes).sum();
        let mut options = config.options(fixed_bytes)?;
        if let Some(target) = &target {
            options.winners = target.winners.clone();
        }

        let hooks = ActiveHooks::session(fused.iter().flat_map(|it| it.planner.hooks()), &info)?;
        let heap = Heap { device, allocator: config.allocator.clone() };
        let variables = weights::upload(&heap, initial)?;
        let contents: Vec<_> = slots.iter_mut().map(|slot| mem::take(&mut slot.contents)).collect();
        let memories = weights::upload(&heap, slots)?;
        if let Some(variants) = &mut variants {
            let slots = memories.iter().cloned().zip(contents);
            slots.for_each(|(memory, contents)| variants.share(memory, contents));
        }
        let mut segments = Vec::new();
        for FusedSegment { planner, slots, symbols } in fused {
            let weights = slots.into_iter().map(|slot| memories[slot].clone()).collect();
            segments.push(Segment::new(planner, symbols, weights, &variables));
        }
        Ok(Self {
            pool: Arc::new(Pool::new(options.frame_budget, info.limits.max_allocation, is_shared)),
            segments,
            kernels: KernelCache::new(config.kernel_cache.clone(), target),
            precompiled: config.precompiled.clone(),
            winners: config.tune.then(|| WinnerCache::new(config.kernel_cache.as_deref()).into()),
            variables,
            variables_lock: RwLock::default(),
            unrestored: Arc::default(),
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
