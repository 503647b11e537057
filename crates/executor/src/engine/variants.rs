//! Picks the variant of the graph that a run needs, and builds it the first time.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use streamloom_device_api::Device;
use streamloom_graph::flow::Flow;
use streamloom_graph::{self as graph, Bindings, Fingerprint, Given, Graph, Signature, Source};
use streamloom_plan::{Planner, Provider, WeightSlot};
use streamloom_tasks::aside;

use super::{Engine, Segment};
use crate::residents::{Residents, Slot};
use crate::{Error, ErrorKind, Result, weights};

/// The most variants that a session keeps, and the most that it remembers as refusing their inputs.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(16).unwrap();

pub(super) struct Variants<D: Device> {
    source: Arc<dyn Source>,
    providers: Vec<Arc<dyn Provider>>,
    /// Only trying a variant tells whether it suits a run, so each has just its address for a key.
    loaded: Mutex<LruCache<usize, Arc<Variant<D>>>>,
    /// Held while a variant is built, so that callers who need the same one build it once.
    builder: Mutex<VariantBuilder<D>>,
}

struct VariantBuilder<D: Device> {
    residents: Residents<D>,
    /// Those of the first graph.
    slots: Vec<Arc<Slot<D>>>,
    /// Variants that refused the run for which they were built. They refuse its like with no import.
    refusers: VecDeque<Signature>,
}

pub(super) struct Variant<D: Device> {
    flow: Flow,
    segments: Vec<Segment<D>>,
    _slots: Vec<Arc<Slot<D>>>,
}

/// The first graph, or a variant of it.
pub(super) struct Candidate<'a, D: Device> {
    pub flow: &'a Flow,
    pub segments: &'a [Segment<D>],
    pub variant: Option<&'a Arc<Variant<D>>>,
}

impl<'a, D: Device> Candidate<'a, D> {
    /// Its one segment, if one plan covers a run.
    pub fn sole_segment(&self) -> Option<&'a Segment<D>> {
        self.segments.first().filter(|_| self.segments.len() == 1 && self.flow.actions.len() == 1)
    }
}

impl<D: Device> Variants<D> {
    pub fn new(source: Arc<dyn Source>, providers: Vec<Arc<dyn Provider>>) -> Self {
        let builder = VariantBuilder {
            residents: Residents::new(),
            slots: Vec::new(),
            refusers: VecDeque::new(),
        };
        let loaded = Mutex::new(LruCache::new(CAPACITY));
        Self { source, providers, loaded, builder: Mutex::new(builder) }
    }

    /// Offers a slot of the first graph's weights to its variants.
    pub fn share(&mut self, memory: D::Memory, contents: Vec<(Fingerprint, u64)>) {
        let builder = self.builder.get_mut();
        let slot = Arc::new(Slot { memory, _buffer: None });
        builder.residents.add(&slot, contents);
        builder.slots.push(slot);
    }

    pub fn len(&self) -> usize {
        self.loaded.lock().len()
    }

    /// The most recently used variant that the inputs suit, leaving out those that were `tried`.
    fn find(
        &self,
        given: &Given,
        tried: &[Arc<Variant<D>>],
    ) -> graph::Result<Option<(Arc<Variant<D>>, Bindings)>> {
        let mut loaded = self.loaded.lock();
        for (&key, variant) in loaded.iter() {
            if !tried.iter().any(|other| Arc::ptr_eq(other, variant))
                && let Some(bindings) = bind(&variant.flow.signature, given)?
            {
                let variant = variant.clone();
                loaded.promote(&key);
                return Ok(Some((variant, bindings)));
            }
        }
        Ok(None)
    }
}

/// Nothing if the inputs need another variant, and an error if none can take them.
fn bind(signature: &Signature, given: &Given) -> graph::Result<Option<Bindings>> {
    match signature.has_ports_for(given).then(|| signature.bind_given(given)) {
        None | Some(Err(graph::Error::Unforeseen(_))) => Ok(None),
        bindings => bindings.transpose(),
    }
}

impl<D: Device> Engine<D> {
    /// Does `attempt` with the first graph, and then with variants until one foresees the inputs. An
    /// assumption within a branch or loop, or about data, is found broken only on the way.
    pub(super) fn with_suitable_graph<T>(
        &self,
        given: &Given,
        attempt: impl FnMut(Candidate<D>, Bindings) -> Result<T>,
    ) -> Result<T> {
        self.try_each_graph(given, attempt).map_err(|error| match &self.precompiled {
            Some(file) => error.explained(|| file.explain_lack(&self.flows[0].signature, given)),
            None => error,
        })
    }

    fn try_each_graph<T>(
        &self,
        given: &Given,
        mut attempt: impl FnMut(Candidate<D>, Bindings) -> Result<T>,
    ) -> Result<T> {
        let first = &self.flows[0];
        let bindings = first.signature.bind_given(given).map_err(Error::from);
        let graph = Candidate { flow: first, segments: &self.segments, variant: None };
        let result = bindings.and_then(|bindings| attempt(graph, bindings));
        let is_unforeseen = |result: &Result<T>| result.as_ref().is_err_and(Error::is_unforeseen);
        let Some(variants) = self.variants.as_ref().filter(|_| is_unforeseen(&result)) else {
            return result;
        };
        let explain = |refusal| first.signature.explain_refusal(given, refusal);
        let mut tried = Vec::new();
        loop {
            let mut is_new = false;
            let (variant, bindings) = match variants.find(given, &tried).map_err(explain)? {
                Some(found) => found,
                None => {
                    let mut builder = aside(|| variants.builder.lock());
                    if variants.find(given, &tried).map_err(explain)?.is_some() {
                        continue;
                    }
                    is_new = true;
                    let (graph, bindings) =
                        aside(|| builder.build(&*variants.source, given)).map_err(explain)?;
                    let variant = aside(|| self.load_variant(graph, variants, &mut builder))?;
                    variants.loaded.lock().put(Arc::as_ptr(&variant).addr(), variant.clone());
                    (variant, bindings)
                }
            };
            let Variant { flow, segments, .. } = &*variant;
            let result = attempt(Candidate { flow, segments, variant: Some(&variant) }, bindings);
            if is_new || !is_unforeseen(&result) {
                return result;
            }
            tried.push(variant);
        }
    }

    /// Visits the segments of the first graph and of every variant.
    pub(super) fn for_each_segment(&self, mut visit: impl FnMut(&Segment<D>)) {
        self.segments.iter().for_each(&mut visit);
        let loaded = self.variants.as_ref().map(|variants| variants.loaded.lock().clone());
        loaded.iter().flatten().flat_map(|(_, variant)| &variant.segments).for_each(visit);
    }

    fn load_variant(
        &self,
        graph: Graph,
        variants: &Variants<D>,
        builder: &mut VariantBuilder<D>,
    ) -> Result<Arc<Variant<D>>> {
        let refuse = |what: &str| {
            let message = format!("these inputs need {what} that the model's usual inputs do not");
            Err(Error::new(ErrorKind::Unsupported, message))
        };
        let own = self.flows[0].signature.variables.iter().map(|variable| &variable.name);
        let needed = &graph.signature().variables;
        if !own.take(needed.len()).eq(needed.iter().map(|variable| &variable.name)) {
            return refuse("random numbers");
        }
        let mut cut = Vec::new();
        let flow = Flow::new(graph, &mut cut);
        Graph::mark_shared_weights(cut.iter_mut().map(|segment| &mut segment.graph));
        let mut held = Vec::new();
        let mut segments = Vec::new();
        for segment in cut {
            let find = &mut |constant| builder.residents.find(constant, &mut held);
            let (planner, slots) =
                Planner::sharing_weights(segment.graph, &self.info, &variants.providers, find)?;
            if !planner.hooks().all(|hook| self.hooks.contains(&hook)) {
                return refuse("a kernel with a prologue");
            }
            let mut shared = Vec::new();
            for slot in slots {
                let position = slot.resident.unwrap_or(held.len());
                if slot.resident.is_none() {
                    held.push(self.upload_slot(slot, &mut builder.residents)?);
                }
                shared.push(held[position].memory.clone());
            }
            segments.push(Segment::new(planner, segment.symbols, shared, &self.variables));
        }
        Ok(Arc::new(Variant { flow, segments, _slots: held }))
    }

    fn upload_slot(&self, slot: WeightSlot, residents: &mut Residents<D>) -> Result<Arc<Slot<D>>> {
        let contents = slot.contents.clone();
        let buffer = self.pool.buffer(&self.heap, slot.bytes)?;
        let memory = D::Memory::clone(&buffer.memory);
        weights::upload_to(&self.heap, vec![slot], |_| Ok(memory.clone()))?;
        let slot = Arc::new(Slot { memory, _buffer: Some(buffer) });
        residents.add(&slot, contents);
        Ok(slot)
    }
}

impl<D: Device> VariantBuilder<D> {
    fn build(&mut self, source: &dyn Source, given: &Given) -> graph::Result<(Graph, Bindings)> {
        self.refusers.iter().try_for_each(|signature| bind(signature, given).map(drop))?;
        let _span = tracing::info_span!("variant").entered();
        let graph = source.variant(given, &self.residents.on_host())?;
        let bindings = graph.signature().bind_given(given);
        if bindings.is_err() {
            if self.refusers.len() == CAPACITY.get() {
                self.refusers.pop_front();
            }
            self.refusers.push_back(graph.signature().clone());
        }
        Ok((graph, bindings?))
    }
}
