//! A session's workings, generic over its device.

mod flow;
mod race;
mod segment;
mod stage;
mod transfer;
mod tuning;
mod variables;
mod variants;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use streamloom_device_api::{self as device, Device, DeviceInfo, Memory, Stream};
use streamloom_graph::flow::Flow;
use streamloom_graph::{Bindings, DType, Given, Graph, Signature, Symbol, Tensor};
use streamloom_plan::{Options, Placement, Plan, Planner, WeightSlot};

pub(crate) use self::segment::InFlight;
pub(crate) use self::stage::Download;
pub(crate) use self::variables::Backup;
use self::variables::VariableUse;
use self::variants::Variants;
use crate::device_tensor::byte_len;
use crate::frame::Needs;
use crate::heap::Heap;
use crate::hooks::Entered;
use crate::kernels::{KernelCache, WinnerCache};
use crate::oversight::Oversight;
use crate::plans::PlanCache;
use crate::pool::{Lease, Pool};
use crate::residents::Contents;
use crate::{
    AnyTensor, Config, DeviceTensor, Error, ErrorKind, Listener, Result, Stats, Trace, weights,
};

/// One run, as a [`Session`](crate::Session) has checked it.
pub(crate) struct Request<'s> {
    pub number: u64,
    /// In the signature's order, with any optional ones last, and of its types.
    pub inputs: Vec<(&'s str, AnyTensor)>,
    /// For each output, whether it stays on the device, and the caller's memory that it is copied to.
    pub kept: Vec<bool>,
    pub destinations: Vec<(usize, DeviceTensor)>,
    /// A stream of the caller's whose work comes first.
    pub after: Option<u64>,
    pub traced: bool,
    pub oversight: Oversight,
}

/// An [`Engine`] whose device's type is erased.
pub(crate) trait Erased: Send + Sync {
    fn device(&self) -> &DeviceInfo;
    fn signature(&self) -> &Signature;
    fn plan(&self, given: &Given) -> Result<Arc<Plan>>;
    fn run(&self, request: Request) -> Result<(Vec<AnyTensor>, Option<Trace>)>;
    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor>;
    fn download(&self, tensor: &DeviceTensor) -> Result<Tensor>;
    /// # Safety
    ///
    /// As for [`Session::borrow`](crate::Session::borrow).
    unsafe fn borrow(&self, address: u64, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor>;
    fn variable(&self, index: usize) -> Result<Tensor>;
    /// `value` has the variable's type and shape.
    fn set_variable(&self, index: usize, value: &Tensor) -> Result<()>;
    fn frame_budget(&self) -> u64;
    fn stats(&self) -> Stats;
    fn trim(&self);
    fn reload_kernels(&self);
}

pub(crate) struct Engine<D: Device> {
    pool: Arc<Pool<D>>,
    segments: Vec<Segment<D>>,
    kernels: KernelCache<D>,
    /// Present if the session tunes.
    winners: Option<Mutex<WinnerCache>>,
    variables: Vec<D::Memory>,
    /// What must be put back into the variables before their next use. Whoever uses them holds this
    /// lock until that work is over.
    unrestored: RwLock<Vec<Backup>>,
    /// Whether runs come from many threads. Otherwise a pipeline issues them all, and orders them itself.
    is_shared: bool,
    /// After the pool, so that the frames' epilogues come before the session's.
    hooks: Entered,
    heap: Heap<D>,
    /// The device as the planner sees it.
    info: DeviceInfo,
    /// A session's one flow, or one for each stage of a pipeline. All have the same variables.
    flows: Vec<Flow>,
    /// Present if a run could break an assumption of a session's graph.
    variants: Option<Variants<D>>,
    options: Options,
    /// The bytes of weights and variables.
    fixed_bytes: u64,
    replay: bool,
    max_trips: u64,
    kernel_listeners: Arc<[Arc<dyn Listener>]>,
    counters: Counters,
}

/// A static stretch of the graph.
struct Segment<D: Device> {
    planner: Planner,
    symbols: Vec<Symbol>,
    plans: PlanCache<D>,
    /// Its weights, and then the variables if it uses any.
    shared: Vec<D::Memory>,
    /// The variables that it changes.
    assigned: Vec<usize>,
}

impl<D: Device> Segment<D> {
    fn new(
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

#[derive(Default)]
struct Counters {
    issued: AtomicU64,
    replayed: AtomicU64,
    plans: AtomicU64,
    recordings: AtomicU64,
    failed_recordings: AtomicU64,
    submit_ns: AtomicU64,
    frames: AtomicU64,
    tuned: AtomicU64,
}

/// What the parts of one run share.
struct Context<'e, D: Device> {
    number: u64,
    /// Those of the graph, or the variant, whose flow the run follows.
    segments: &'e [Segment<D>],
    /// Taken by the first work that the run queues. The host waits for each part before the next.
    after: Option<u64>,
    waits: Vec<&'e D::Event>,
    variables: VariableUse<'e>,
    oversight: Oversight,
    trace: Option<(Instant, Trace)>,
}

impl<D: Device> Context<'_, D> {
    fn new(number: u64) -> Self {
        Self {
            number,
            segments: &[],
            after: None,
            waits: Vec::new(),
            variables: VariableUse::default(),
            oversight: Oversight::default(),
            trace: None,
        }
    }

    /// Makes `stream` wait for whatever this run must follow.
    fn begin(&mut self, stream: &mut D::Stream) -> Result<()> {
        if let Some(foreign) = self.after.take() {
            // SAFETY: whoever named the stream has vouched for it.
            unsafe { stream.wait_foreign(foreign) }?;
        }
        Ok(self.waits.drain(..).try_for_each(|event| stream.wait(event))?)
    }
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
        let planned = cut.into_iter().map(|it| {
            Ok((Planner::with_providers(it.graph, &info, &config.providers)?, it.symbols))
        });
        let planned = planned.collect::<Result<Vec<_>>>()?;
        let initial: Vec<WeightSlot> = flows[0]
            .signature
            .variables
            .iter()
            .map(|it| WeightSlot::of_variable(&it.initial))
            .collect();
        let fixed_bytes = planned
            .iter()
            .flat_map(|((_, weights), _)| weights)
            .chain(&initial)
            .map(|slot| slot.bytes)
            .sum();
        let options = config.options(fixed_bytes)?;

        let hooks =
            Entered::session(planned.iter().flat_map(|((planner, _), _)| planner.hooks()), &info)?;
        let heap = Heap { device, allocator: config.allocator.clone() };
        let variables = weights::upload(&heap, initial)?;
        let mut segments = Vec::new();
        for ((planner, weights), symbols) in planned {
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

    /// A frame that has what `needs` asks for.
    fn lease(&self, needs: &Needs) -> Result<Lease<'_, D>> {
        let attempt = || {
            let mut lease = self.pool.lease(&needs.sizes)?;
            let (frame, sizes) = lease.parts();
            if frame.hooks.is_none() {
                frame.hooks = Some(self.hooks.frame(self.counters.frames.fetch_add(1, Relaxed))?);
            }
            Ok::<_, Error>(frame.fit(&self.heap, needs, sizes).map(|()| lease))
        };
        match attempt()? {
            // Idle frames and room to grow may be all that stands in the way.
            Err(device::Error::OutOfMemory { .. }) => {
                self.pool.trim();
                Ok(attempt()??)
            }
            fitted => Ok(fitted?),
        }
    }

    /// Runs a flow, and puts each output where `request` wants it.
    fn run_and_place<'e>(
        &'e self,
        flow: &Flow,
        mut bindings: Bindings,
        request: &Request,
        cx: &mut Context<'e, D>,
    ) -> Result<Vec<AnyTensor>> {
        let inputs = request.inputs.iter().map(|(_, input)| input.clone()).collect();
        let outputs = self.follow_bound(flow, &mut bindings, inputs, &request.kept, cx)?;
        let for_host = outputs.iter().zip(&request.kept).filter(|(_, kept)| !**kept);
        cx.oversight.reserve(for_host.map(|(it, _)| byte_len(it.dtype(), it.shape())).sum())?;
        let placed = outputs.into_iter().zip(&request.kept).map(|(output, kept)| match kept {
            true => self.on_device(output, cx).map(AnyTensor::Device),
            false => self.on_host(output, cx).map(AnyTensor::Host),
        });
        let outputs = placed.collect::<Result<Vec<_>>>()?;
        for (position, destination) in &request.destinations {
            let name = &flow.signature.outputs[*position].name;
            let output = self.on_device(outputs[*position].clone(), cx)?;
            if (output.dtype(), output.shape()) != (destination.dtype(), destination.shape()) {
                let message =
                    format!("output `{name}` is {output:?}, and cannot go into {destination:?}");
                return Err(Error::new(ErrorKind::Invalid, message));
            }
            self.join(&[output], destination, cx)?;
        }
        Ok(outputs)
    }
}

impl<D: Device> Erased for Engine<D> {
    fn device(&self) -> &DeviceInfo {
        &self.info
    }

    fn signature(&self) -> &Signature {
        &self.flows[0].signature
    }

    fn plan(&self, given: &Given) -> Result<Arc<Plan>> {
        self.with_suitable_graph(given, |flow, segments, bindings| {
            let ([segment], 1) = (segments, flow.actions.len()) else {
                return Err(Error::new(ErrorKind::Unsupported, Planner::NOT_STATIC));
            };
            let Signature { inputs, outputs, .. } = segment.planner.signature();
            let placement = Placement {
                inputs_on_device: vec![false; inputs.len()],
                outputs_on_device: vec![false; outputs.len()],
            };
            Ok(self.ready(segment, &bindings, placement)?.plan.clone())
        })
    }

    fn run(&self, request: Request) -> Result<(Vec<AnyTensor>, Option<Trace>)> {
        let given = request.inputs.iter().map(|(name, input)| (*name, input.shape()));
        self.with_suitable_graph(&given.collect::<Vec<_>>(), |flow, segments, bindings| {
            let mut cx = Context::new(request.number);
            cx.segments = segments;
            cx.after = request.after;
            cx.oversight = request.oversight.clone();
            cx.trace = request.traced.then(|| (Instant::now(), Trace::new(&self.device().name)));
            match self.run_and_place(flow, bindings, &request, &mut cx) {
                Ok(outputs) => {
                    cx.variables.backups.clear();
                    Ok((outputs, cx.trace.map(|(_, trace)| trace)))
                }
                Err(error) => {
                    self.undo(cx.variables);
                    Err(error)
                }
            }
        })
    }

    fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.on_device(tensor.clone().into(), &mut Context::new(0))
    }

    fn download(&self, tensor: &DeviceTensor) -> Result<Tensor> {
        self.on_host(tensor.clone().into(), &mut Context::new(0))
    }

    unsafe fn borrow(&self, address: u64, dtype: DType, shape: Vec<usize>) -> Result<DeviceTensor> {
        let bytes = byte_len(dtype, &shape);
        // SAFETY: the caller's promise.
        let memory = unsafe { self.heap.device.borrow_memory(address, bytes, Box::new(())) }?;
        Ok(DeviceTensor {
            dtype,
            shape,
            address: memory.address(),
            block: Arc::new(self.pool.borrowed(memory)),
        })
    }

    fn variable(&self, index: usize) -> Result<Tensor> {
        let like = &self.flows[0].signature.variables[index].initial;
        let _lock = self.restored_variables()?;
        self.read(&self.variables[index], like.dtype(), like.shape(), &mut Context::new(0))
    }

    fn set_variable(&self, index: usize, value: &Tensor) -> Result<()> {
        let _lock = self.restored_variables()?;
        self.write(value, &self.variables[index], &mut Context::new(0))
    }

    fn frame_budget(&self) -> u64 {
        self.options.frame_budget.unwrap_or(u64::MAX)
    }

    fn stats(&self) -> Stats {
        let counters = &self.counters;
        let usage = self.pool.usage();
        let mut cached_plans = 0;
        self.for_each_segment(|segment| cached_plans += segment.plans.len());
        Stats {
            issued_runs: counters.issued.load(Relaxed),
            replayed_runs: counters.replayed.load(Relaxed),
            submit_time: Duration::from_nanos(counters.submit_ns.load(Relaxed)),
            plans: counters.plans.load(Relaxed),
            cached_plans,
            variants: self.variants.as_ref().map_or(0, Variants::len),
            compiles: self.kernels.compiles(),
            tuned_kernels: counters.tuned.load(Relaxed),
            recordings: counters.recordings.load(Relaxed),
            failed_recordings: counters.failed_recordings.load(Relaxed),
            frames: usage.frames,
            allocations: usage.allocations,
            device_bytes: self.fixed_bytes + usage.bytes,
            peak_device_bytes: self.fixed_bytes + usage.peak_bytes,
        }
    }

    fn trim(&self) {
        self.pool.trim();
    }

    fn reload_kernels(&self) {
        self.kernels.reload();
        self.for_each_segment(|segment| segment.plans.clear());
        self.pool.forget_recordings();
    }
}
