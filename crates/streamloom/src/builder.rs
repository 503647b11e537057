use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use streamloom_executor::{Config, arrange};
use streamloom_graph::Carry;
use streamloom_plan::Planner;

use crate::device::{Device, WithDevice};
use crate::graph::Graph;
use crate::pack::Pack;
use crate::pipeline::{self, Pipeline, Stages};
use crate::plan::{Plan, Profile, SegmentPlan};
use crate::{
    Allocator, Backend, DeviceInfo, Error, ErrorKind, Listener, Precision, Provider, Result,
    Session, Streams, Tensor,
};

/// Chooses a [`Session`]'s device, and how it plans and runs.
///
/// ```
/// use streamloom::{Backend, Streams};
/// # use streamloom::{DType, Session, Tensor, graph::Builder};
/// # let mut g = Builder::new();
/// # let n = g.symbol("n");
/// # let x = g.input("x", DType::F32, [n])?;
/// # let y = g.map([x], |[x]| x * 2.0)?;
/// # g.output("doubled", y)?;
/// # let graph = g.finish();
///
/// for backend in Backend::ALL {
///     println!("{backend}: {:?}", backend.devices().map(|devices| devices.len()));
/// }
/// let builder = Session::builder().backend(Backend::Cpu).streams(Streams::AtMost(2));
/// let session = builder.memory_budget(64 << 20).build(graph)?;
/// assert_eq!(session.device().backend, "cpu");
/// # Ok::<(), streamloom::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct SessionBuilder {
    pub(crate) backend: Backend,
    pub(crate) device: usize,
    pub(crate) threads: Option<u32>,
    pub(crate) config: Config,
    kernels: Vec<Pack>,
    pub(crate) random_seed: Option<u64>,
    inner_values: Vec<Arc<str>>,
    carried: Vec<Carry>,
}

impl Session {
    /// The default options: the best device at hand, automatic streams, and replay.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }
}

impl SessionBuilder {
    /// Uses this backend. The default is [`Backend::Auto`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Uses this one of the backend's [devices](Backend::devices). The default is 0.
    pub fn device(self, index: usize) -> Self {
        Self { device: index, ..self }
    }

    /// Lets one kernel use this many threads on the CPU backend. The default is all cores.
    pub fn threads(self, threads: u32) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Assigns kernels to streams this way. The default is [`Streams::Auto`].
    pub fn streams(mut self, streams: Streams) -> Self {
        self.config.streams = streams;
        self
    }

    /// Whether to record a shape when it recurs, and replay it from then on. The default is true.
    pub fn replay(mut self, replay: bool) -> Self {
        self.config.replay = replay;
        self
    }

    /// Holds at most this many bytes of weights, variables, arenas, staging and device tensors. Plans give up concurrency to fit,
    /// and runs wait their turn.
    pub fn memory_budget(mut self, bytes: u64) -> Self {
        self.config.memory_budget = Some(bytes);
        self
    }

    /// Plans with these measured times. See [`Trace::profile`](crate::Trace::profile).
    pub fn profile(mut self, profile: Profile) -> Self {
        self.config.profile = Some(profile);
        self
    }

    /// Lets float32 products and convolutions use tensor cores, which round their factors. The default
    /// is [`Precision::Float32`]. Any other needs the CUDA backend and compute capability 8.0, or for
    /// [`Precision::Float16`] 7.0 and cuBLAS; elsewhere loading fails.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.config.precision = precision;
        self
    }

    /// Whether a generated kernel may start, and fetch its weights, while the one before it is still
    /// running. This is CUDA's programmatic dependent launch, and changes no result. The default is false.
    ///
    /// It needs compute capability 9.0 and a driver for CUDA 12.3; elsewhere loading fails.
    pub fn overlap_launches(mut self, overlap: bool) -> Self {
        self.config.overlap_launches = overlap;
        self
    }

    /// Whether to time each kernel's alternatives on the device before its first use, and take the
    /// fastest. The winners are kept in the [kernel cache](Self::kernel_cache), so a later session that
    /// tunes takes them with no timing. The default is false.
    ///
    /// Alternatives add in different orders, so the last bits of results depend on the winners. They
    /// never change within a session.
    pub fn tune(mut self, tune: bool) -> Self {
        self.config.tune = tune;
        self
    }

    /// Adds a listener.
    ///
    /// ```
    /// use std::sync::Arc;
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    /// use streamloom::{Error, Listener, Session, Tensor};
    ///
    /// #[derive(Default)]
    /// struct Failures(AtomicU32);
    ///
    /// impl Listener for Failures {
    ///     fn run_finished(&self, _run: u64, error: Option<&Error>) {
    ///         self.0.fetch_add(error.is_some().into(), Relaxed);
    ///     }
    /// }
    ///
    /// # let graph = streamloom::graph::Builder::new().finish();
    /// let failures = Arc::new(Failures::default());
    /// let session = Session::builder().listener(failures.clone()).build(graph)?;
    /// assert!(session.run([("unknown", Tensor::scalar(true))]).is_err());
    /// assert_eq!(failures.0.load(Relaxed), 1);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn listener(mut self, listener: Arc<dyn Listener>) -> Self {
        self.config.listeners.push(listener);
        self
    }

    /// Lets these kernels stand for the ONNX operators that they name, custom or standard.
    pub fn kernels(mut self, packs: impl IntoIterator<Item = Pack>) -> Self {
        self.kernels.extend(packs);
        self
    }

    /// Asks `provider` for each node's kernel, after any provider added earlier and before the
    /// device's library and the generated kernels.
    pub fn provider(mut self, provider: Arc<dyn Provider>) -> Self {
        self.config.providers.push(provider);
        self
    }

    /// Keeps compiled kernels in this folder, or in none. The default is `STREAMLOOM_CACHE_DIR`, or else
    /// a folder in the user's cache.
    pub fn kernel_cache(mut self, folder: Option<PathBuf>) -> Self {
        self.config.kernel_cache = folder;
        self
    }

    /// Takes device memory from `allocator`, and not from the driver.
    pub fn allocator(mut self, allocator: Arc<dyn Allocator>) -> Self {
        self.config.allocator = Some(allocator);
        self
    }

    /// Fails a run in which one loop makes more trips than this. The default is a million.
    pub fn max_trips(mut self, trips: u64) -> Self {
        self.config.max_trips = trips;
        self
    }

    /// Makes the random operators that have no `seed` of their own draw the same numbers in every
    /// session. By default each session takes a seed from the system.
    pub fn random_seed(self, seed: u64) -> Self {
        Self { random_seed: Some(seed), ..self }
    }

    /// Adds the tensor called `name` to the model's outputs. The name of a node stands for all that it gives. Those
    /// inside a branch or a loop cannot be had.
    pub fn inner_value(mut self, name: &str) -> Self {
        self.inner_values.push(name.into());
        self
    }

    /// Makes `output` the `input` of the next step, as for an LSTM's state. The model then runs in
    /// [sequences](Session::sequence).
    pub fn carry(mut self, output: &str, input: &str) -> Self {
        self.carried.push(Carry { output: output.into(), input: input.into(), axis: None });
        self
    }

    /// As [`carry`](Self::carry), for state that grows along `axis`, as a decoder's cache does. It is
    /// appended to where it lies, and can be cut back.
    ///
    /// ```
    /// use streamloom::graph::{Builder, Reduction};
    /// use streamloom::{DType, Session, Tensor};
    ///
    /// let mut g = Builder::new();
    /// let time = g.symbol("time");
    /// let past = g.input("past", DType::F32, [time])?;
    /// let x = g.input("x", DType::F32, [1])?;
    /// let present = g.concat(&[past, x], 0)?;
    /// let total = g.reduce(present, Reduction::Sum, &[0])?;
    /// g.output("present", present)?;
    /// g.output("total", total)?;
    ///
    /// let session = Session::builder().carry_growing("present", "past", 0).build(g.finish())?;
    /// let mut sequence = session.sequence();
    /// for x in [1.0f32, 2.0, 4.0] {
    ///     sequence.run([("x", Tensor::new([1], vec![x])?)])?;
    /// }
    /// sequence.truncate(2)?;
    /// let outputs = sequence.run([("x", Tensor::new([1], vec![8.0f32])?)])?;
    /// assert_eq!(outputs["total"].as_slice::<f32>()?, [11.0]);
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn carry_growing(mut self, output: &str, input: &str, axis: usize) -> Self {
        self.carried.push(Carry { output: output.into(), input: input.into(), axis: Some(axis) });
        self
    }

    /// Reads the ONNX model at `path`, with this builder's [`kernels`](Self::kernels).
    #[cfg(feature = "onnx")]
    pub fn import(&self, path: impl AsRef<std::path::Path>) -> Result<Graph> {
        crate::onnx::load_with(path.as_ref(), &self.kernels)
    }

    /// Loads the ONNX model at `path`.
    #[cfg(feature = "onnx")]
    pub fn load(&self, path: impl AsRef<std::path::Path>) -> Result<Session> {
        let _span = tracing::info_span!("load").entered();
        self.open(self.import(path)?)
    }

    /// Loads a graph.
    pub fn build(&self, graph: Graph) -> Result<Session> {
        let _span = tracing::info_span!("load").entered();
        self.open(graph)
    }

    /// Loads a graph on a [device](crate::device) that you have opened or implemented. It is an error to
    /// have chosen a [`backend`](Self::backend), a [`device`](Self::device) or [`threads`](Self::threads) too.
    ///
    /// ```
    /// use streamloom::Session;
    /// use streamloom::device::CpuDevice;
    ///
    /// # let graph = streamloom::graph::Builder::new().finish();
    /// let session = Session::builder().build_on(CpuDevice::open(Some(1))?, graph)?;
    /// assert_eq!(session.device().limits.units_per_kernel, 1);
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn build_on<D: Device>(&self, device: D, graph: Graph) -> Result<Session> {
        let _span = tracing::info_span!("load").entered();
        self.check_no_device_is_chosen()?;
        LoadSession { graph: self.for_session(graph)?, builder: self }.with(device)
    }

    /// Loads a graph as a [pipeline](crate::pipeline). The memory budget holds for each of its devices.
    pub fn pipeline(&self, graph: Graph, stages: &Stages) -> Result<Pipeline> {
        let _span = tracing::info_span!("load").entered();
        let graph = self.for_pipeline(graph)?;
        self.backend.load(self.device, graph, |backend, graph| {
            self.pipeline_load(graph, stages).on_backend(backend)
        })
    }

    /// Is to [`pipeline`](Self::pipeline) what [`build_on`](Self::build_on) is to [`build`](Self::build).
    ///
    /// [`Stages::devices`] gives positions among `devices`, and by default every stage is on the first. Using
    /// several takes [`Limits::crosses_devices`](crate::device::Limits::crosses_devices).
    pub fn pipeline_on<D: Device>(
        &self,
        devices: impl IntoIterator<Item = D>,
        graph: Graph,
        stages: &Stages,
    ) -> Result<Pipeline> {
        let _span = tracing::info_span!("load").entered();
        self.check_no_device_is_chosen()?;
        self.pipeline_load(self.for_pipeline(graph)?, stages).on_given(devices)
    }

    fn pipeline_load<'a>(&'a self, graph: Graph, stages: &'a Stages) -> pipeline::Load<'a> {
        pipeline::Load {
            graph,
            stages,
            config: &self.config,
            default_device: self.device,
            threads: self.threads,
        }
    }

    /// A device that is open already could not honour these options.
    fn check_no_device_is_chosen(&self) -> Result<()> {
        let option = if self.backend != Backend::Auto {
            "backend"
        } else if self.device != 0 {
            "device"
        } else if self.threads.is_some() {
            "threads"
        } else {
            return Ok(());
        };
        let message =
            format!("`{option}` says what to open, but an open device is given; leave it out");
        Err(Error::new(ErrorKind::Invalid, message))
    }

    pub(crate) fn check_nothing_is_carried(&self, user: &str) -> Result<()> {
        let Some(Carry { input, .. }) = self.carried.first() else { return Ok(()) };
        let message = format!("{user} cannot carry `{input}`; only a session's sequences can");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    fn with_inner_values(&self, graph: Graph) -> Result<Graph> {
        match self.inner_values.is_empty() {
            true => Ok(graph),
            false => Ok(graph.exposing(self.inner_values.clone())?),
        }
    }

    pub(crate) fn for_session(&self, graph: Graph) -> Result<Graph> {
        Ok(self.with_inner_values(graph)?.seeded(self.random_seed).carrying(&self.carried)?)
    }

    fn for_pipeline(&self, graph: Graph) -> Result<Graph> {
        self.check_nothing_is_carried("a pipeline")?;
        if self.config.precompiled.is_some() {
            let message =
                "a pipeline cannot use precompiled kernels, which are those of a whole graph";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.for_session(graph)
    }

    fn open(&self, graph: Graph) -> Result<Session> {
        let graph = self.for_session(graph)?;
        if self.config.precompiled.is_some() {
            return self.with_device(true, LoadSession { graph, builder: self })?;
        }
        self.backend.load(self.device, graph, |backend, graph| {
            backend.open_with_threads(
                self.device,
                self.threads,
                LoadSession { graph, builder: self },
            )?
        })
    }

    /// Describes the device that a session would use.
    pub fn device_info(&self) -> Result<DeviceInfo> {
        struct Describe;

        impl WithDevice for Describe {
            type Output = DeviceInfo;

            fn with<D: Device>(self, device: D) -> DeviceInfo {
                device.info().clone()
            }
        }

        self.config.describe(&self.with_device(self.config.precompiled.is_some(), Describe)?)
    }

    /// Plans `graph` for a described device, such as [`DeviceInfo::h100`], and for inputs of these
    /// shapes. No device is opened.
    pub fn plan_for(
        &self,
        device: &DeviceInfo,
        graph: Graph,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Plan> {
        self.check_nothing_is_carried("a plan for a described device")?;
        let graph = self.with_inner_values(graph)?;
        let shapes = arrange(graph.signature(), shapes)?;
        let shapes = Vec::from_iter(shapes.into_iter().map(|(port, it)| (port.name.clone(), it)));
        let given = Vec::from_iter(shapes.iter().map(|(name, it)| (name.as_str(), it.as_ref())));
        let (graph, bindings) = graph.suited_to(&given)?;
        let (planner, weights) =
            Planner::with_providers(graph, &self.config.describe(device)?, &self.config.providers)?;
        Ok(planner
            .plan(&bindings, &self.config.options(weights.iter().map(|slot| slot.bytes).sum())?)?)
    }

    /// As [`plan_for`](Self::plan_for), for a graph whose shapes or paths depend on data. It runs once, on this
    /// builder's device, and each segment that it meets is planned for `device`.
    pub fn plan_segments(
        &self,
        device: &DeviceInfo,
        graph: Graph,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<Vec<SegmentPlan>> {
        self.check_nothing_is_carried("a plan for a described device")?;
        let inputs = arrange(graph.signature(), inputs)?;
        let inputs = Vec::from_iter(inputs.into_iter().map(|(port, it)| (port.name.clone(), it)));
        let given = Vec::from_iter(inputs.iter().map(|(name, it)| (name.as_str(), it.shape())));
        let (graph, _) = self.with_inner_values(graph)?.suited_to(&given)?;
        // These options may be only for the described device.
        let runner = self.clone().precision(Precision::Float32).overlap_launches(false);
        let (_, trace) = runner.build(graph.clone())?.trace(inputs)?;
        streamloom_executor::plan_segments(graph, device, &self.config, &trace)
    }
}

/// A session that is about to be loaded.
struct LoadSession<'a> {
    graph: Graph,
    builder: &'a SessionBuilder,
}

impl WithDevice for LoadSession<'_> {
    type Output = Result<Session>;

    fn with<D: Device>(self, device: D) -> Result<Session> {
        tracing::info!(backend = device.info().backend, device = device.info().name, "opened");
        let config = self.builder.config_for(&device, self.builder.config.precompiled.clone());
        let session = streamloom_executor::Session::new(device, self.graph, &config)?;
        Ok(Session(Arc::new(session)))
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder")
            .field("backend", &self.backend)
            .field("device", &self.device)
            .field("streams", &self.config.streams)
            .finish_non_exhaustive()
    }
}
