use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use streamloom_device_api::{Device, DeviceInfo};
use streamloom_graph::{Carry, DType, Given, Graph, Port, Signature, SizeRanges, Tensor};
use streamloom_plan::Plan;

use crate::engine::{AnyEngine, Engine, Job, Request, Run};
use crate::listener::tell;
use crate::pending::Report;
use crate::{
    AnyTensor, Config, DeviceTensor, Error, ErrorKind, Listener, Outputs, Pending, Result, Stats,
    arrange,
};

/// A graph on a device, ready to run at any shape from any number of threads.
pub struct Session {
    engine: Box<dyn AnyEngine>,
    listeners: Arc<[Arc<dyn Listener>]>,
    output_names: Arc<[String]>,
    next_run: AtomicU64,
    /// The required inputs that are not carried.
    inputs: Vec<Port>,
    /// Whether one plan covers a run.
    pub(crate) is_static: bool,
    /// Why requests cannot share a run, if they cannot.
    pub(crate) independent_rows: Result<()>,
}

/// A session whose engine still has its type.
struct Loaded<D: Device> {
    engine: Engine<D>,
    listeners: Arc<[Arc<dyn Listener>]>,
    is_static: bool,
    independent_rows: Result<()>,
}

impl<D: Device> Loaded<D> {
    fn new(device: Arc<D>, graph: Graph, config: &Config) -> Result<Self> {
        Ok(Self {
            listeners: config.listeners.iter().cloned().collect(),
            is_static: graph.is_static(),
            independent_rows: graph.check_rows_are_independent().map_err(Error::from),
            engine: Engine::new(device, graph, config)?,
        })
    }

    fn into_session(self) -> Session {
        let Self { engine, listeners, is_static, independent_rows } = self;
        let signature = engine.signature();
        let is_carried = |port: &&Port| signature.carried.iter().any(|it| it.input == port.name);
        Session {
            inputs: signature.inputs.iter().filter(|port| !is_carried(port)).cloned().collect(),
            output_names: signature.outputs.iter().map(|port| port.name.clone()).collect(),
            engine: Box::new(engine),
            next_run: AtomicU64::new(0),
            listeners,
            is_static,
            independent_rows,
        }
    }
}

impl Session {
    /// Fuses `graph` for `device`, and uploads its weights.
    pub fn new<D: Device>(device: D, graph: Graph, config: &Config) -> Result<Self> {
        Ok(Loaded::new(device.into(), graph, config)?.into_session())
    }

    /// Loads each of `members` in turn. They share the device, their frames, and a `budget` that takes the place of
    /// their own.
    pub fn together<D: Device>(
        device: D,
        mut budget: Option<u64>,
        members: impl Iterator<Item = Result<(Graph, Config)>>,
    ) -> Vec<Result<Self>> {
        let device = Arc::new(device);
        let load = |member: Result<(Graph, Config)>| {
            let (graph, config) = member?;
            let loaded =
                Loaded::new(device.clone(), graph, &Config { memory_budget: budget, ..config })?;
            if loaded.engine.has_hooks() {
                let message = "a kernel with a prologue needs frames of its own, so its model must be loaded alone";
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            budget = budget.map(|bytes| bytes - loaded.engine.fixed_bytes());
            Ok(loaded)
        };
        let mut all = Vec::from_iter(members.map(load));
        Engine::pool_together(all.iter_mut().flatten().map(|it| &mut it.engine), budget);
        all.into_iter().map(|loaded| loaded.map(Loaded::into_session)).collect()
    }

    /// Plans and compiles for `sizes`. `report` is told how many shapes are done, and of how many.
    pub fn prepare(&self, sizes: &SizeRanges, mut report: impl FnMut(usize, usize)) -> Result<()> {
        let shapes = sizes.shapes(self.signature())?;
        let mut done = 0;
        self.engine.prepare(&shapes, &mut || {
            done += 1;
            report(done, shapes.len());
        })
    }

    /// Whether these shapes of the required inputs are among those.
    pub(crate) fn is_prepared(&self, given: &Given) -> bool {
        self.engine.is_prepared(given)
    }

    /// The device.
    pub fn device(&self) -> &DeviceInfo {
        self.engine.device()
    }

    /// What the graph takes and gives.
    pub fn signature(&self) -> &Signature {
        self.engine.signature()
    }

    /// What a caller must give.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub(crate) fn check_nothing_is_carried(&self) -> Result<()> {
        let Some(Carry { input, .. }) = self.signature().carried.first() else { return Ok(()) };
        let message = format!("input `{input}` is carried, so the model runs only in a `Sequence`");
        Err(Error::new(ErrorKind::Invalid, message))
    }

    /// The plan for inputs of these shapes, with its kernels compiled.
    pub fn plan(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Arc<Plan>> {
        self.find_plan(shapes, false)
    }

    /// The same. If it `may_be_shared`, it is the plan that a run would take, which may be a range's envelope.
    pub(crate) fn find_plan(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
        may_be_shared: bool,
    ) -> Result<Arc<Plan>> {
        self.check_nothing_is_carried()?;
        let shapes = arrange(self.signature(), shapes)?;
        let given = shapes.iter().map(|(port, shape)| (port.name.as_str(), shape.as_ref()));
        self.engine.plan(&given.collect::<Vec<_>>(), may_be_shared)
    }

    /// Numbers a run, and tells the listeners of it even if `run` finds its inputs wrong.
    pub(crate) fn submit<'s>(
        &'s self,
        is_detached: bool,
        run: impl FnOnce(u64) -> Result<Run<'s>>,
    ) -> Result<Pending> {
        let number = self.next_run.fetch_add(1, Ordering::Relaxed);
        let _span = tracing::info_span!("run", run = number).entered();
        tell(&self.listeners, |listener| listener.run_started(number));
        let report = Report::new(number, self.listeners.clone());
        let submitted = run(number).and_then(|run| {
            let job = Job::Run(run);
            let receiver = report.receiver();
            self.engine.submit(Request {
                job,
                after: Vec::new(),
                changes: None,
                is_detached,
                receiver,
            })
        });
        let submitted = submitted.inspect_err(|error| {
            tell(&self.listeners, |listener| listener.run_finished(number, Some(error)));
        })?;
        Ok(Pending::new(submitted, report, self.output_names.clone()))
    }

    /// Waits for a run. If it has failed, its backups are put back now, and so are freed.
    pub(crate) fn wait(&self, pending: Pending) -> Result<Outputs> {
        pending.wait().inspect_err(|_| self.engine.roll_back(Vec::new()))
    }

    fn transfer(&self, job: Job) -> Result<Vec<AnyTensor>> {
        Pending::of(&*self.engine, job, Vec::new(), None)?.results()
    }

    /// Copies a tensor to the device.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        Ok(self.transfer(Job::Upload(tensor.clone().into()))?.remove(0).into_device())
    }

    /// Copies a tensor to the host.
    pub fn download(&self, tensor: &DeviceTensor) -> Result<Tensor> {
        Ok(self.transfer(Job::Download(tensor.clone()))?.remove(0).into_host())
    }

    /// Sees the caller's own device memory as a tensor.
    ///
    /// # Safety
    ///
    /// `address` is that of a dense tensor of this type and shape in the device's memory, which outlives
    /// the result and its clones, and which nothing else writes while a run or a download uses it.
    pub unsafe fn borrow(
        &self,
        address: u64,
        dtype: DType,
        shape: Vec<usize>,
    ) -> Result<DeviceTensor> {
        // SAFETY: the caller's promise.
        unsafe { self.engine.borrow(address, dtype, shape) }
    }

    /// A variable's value after the runs that have been queued so far.
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        Ok(self.transfer(Job::GetVariable(self.find_variable(name)?))?.remove(0).into_host())
    }

    /// Sets a variable, for the runs that start from now on.
    pub fn set_variable(&self, name: &str, value: &Tensor) -> Result<()> {
        let index = self.find_variable(name)?;
        let like = &self.signature().variables[index].initial;
        if (like.dtype(), like.shape()) != (value.dtype(), value.shape()) {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("variable `{name}` is a {like:?}, and cannot be set to a {value:?}"),
            ));
        }
        self.transfer(Job::SetVariable(index, value.clone())).map(drop)
    }

    /// The most bytes that runs and tensors may hold together.
    pub(crate) fn frame_budget(&self) -> u64 {
        self.engine.frame_budget()
    }

    fn find_variable(&self, name: &str) -> Result<usize> {
        let position = self.signature().variables.iter().position(|variable| variable.name == name);
        position.ok_or_else(|| {
            Error::new(ErrorKind::Invalid, format!("there is no variable called `{name}`"))
        })
    }

    /// Forgets every compiled kernel. Runs under way keep theirs until they end.
    pub fn reload_kernels(&self) {
        self.engine.reload_kernels();
    }

    /// What it has done, and what it holds.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Frees the memory that no run or tensor is using.
    pub fn trim(&self) {
        self.engine.trim();
    }
}
