use std::fmt;
use std::sync::Arc;

use crate::plan::Plan;
use crate::{
    Call, DType, DeviceInfo, DeviceTensor, Outputs, Port, Result, Sequence, SizeRanges, Stats,
    Tensor, Trace,
};

/// A model on a device. It runs at any shape, from any number of threads at once.
///
/// The first run at a shape plans it and compiles any kernel not yet seen. The second records it, and
/// later ones replay that. Once shapes keep changing, one plan and recording serve a range of them. Clones share everything.
///
/// ```
/// # use streamloom::{DType, Session, Tensor, graph::Builder};
/// # let mut g = Builder::new();
/// # let n = g.symbol("n");
/// # let x = g.input("x", DType::F32, [n])?;
/// # let y = g.map([x], |[x]| x * 2.0)?;
/// # g.output("doubled", y)?;
/// let session = Session::builder().build(g.finish())?;
/// let double = |values: Vec<f32>| session.run([("x", Tensor::new([values.len()], values)?)]);
/// let (short, long) = std::thread::scope(|scope| {
///     let short = scope.spawn(|| double(vec![1.0]));
///     let long = double(vec![2.0, 3.0]);
///     (short.join().unwrap(), long)
/// });
/// assert_eq!(short?["doubled"].as_slice::<f32>()?, [2.0]);
/// assert_eq!(long?["doubled"].as_slice::<f32>()?, [4.0, 6.0]);
/// # Ok::<(), streamloom::Error>(())
/// ```
#[derive(Clone)]
pub struct Session(pub(crate) Arc<streamloom_executor::Session>);

impl Session {
    /// Runs the model on inputs given by name, and waits for its outputs.
    pub fn run(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<Outputs> {
        Ok(self.0.run(inputs, false)?.0)
    }

    /// Like [`run`](Self::run), but times every kernel on the device. Such a run is never a replay.
    ///
    /// ```
    /// # use streamloom::{DType, Session, Tensor, graph::Builder};
    /// # let mut g = Builder::new();
    /// # let n = g.symbol("n");
    /// # let x = g.input("x", DType::F32, [n])?;
    /// # let y = g.map([x], |[x]| x * 2.0)?;
    /// # g.output("doubled", y)?;
    /// # let session = Session::builder().build(g.finish())?;
    /// let (_outputs, trace) = session.trace([("x", Tensor::new([2], vec![1.0f32, 2.0])?)])?;
    /// for span in trace.spans() {
    ///     println!("{} took {:?} on stream {}", span.label, span.duration, span.stream);
    /// }
    /// let better_informed = Session::builder().profile(trace.profile());
    /// # assert!(!trace.spans().is_empty());
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn trace(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, Tensor)>,
    ) -> Result<(Outputs, Trace)> {
        self.call().inputs(inputs).trace()
    }

    /// Starts putting together a run whose inputs or outputs stay on the device.
    ///
    /// ```
    /// # use streamloom::{DType, Session, Tensor, graph::Builder};
    /// # let mut g = Builder::new();
    /// # let x = g.input("x", DType::F32, [0; 0])?;
    /// # let y = g.map([x], |[x]| x * 2.0)?;
    /// # g.output("doubled", y)?;
    /// # let session = Session::builder().build(g.finish())?;
    /// let mut x = session.upload(&Tensor::scalar(1.0f32))?;
    /// for _ in 0..3 {
    ///     let outputs = session.call().input("x", x).keep("doubled").run()?;
    ///     x = outputs.on_device("doubled").unwrap().clone();
    /// }
    /// assert_eq!(session.download(&x)?, Tensor::scalar(8.0f32));
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn call(&self) -> Call<'_> {
        self.0.call()
    }

    /// Starts a sequence of steps that [carry](crate::SessionBuilder::carry_growing) state. Any number can
    /// share the session, on any threads.
    pub fn sequence(&self) -> Sequence {
        Sequence::new(self.0.clone())
    }

    /// Copies a tensor to the device, for use in this session's runs.
    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        self.0.upload(tensor)
    }

    /// Copies one of this session's tensors to the host.
    pub fn download(&self, tensor: &DeviceTensor) -> Result<Tensor> {
        self.0.download(tensor)
    }

    /// Sees your own device memory as a tensor, on CUDA or the CPU. See also [`Call::after_stream`] and
    /// [`Call::output_into`].
    ///
    /// # Safety
    ///
    /// - `address` is that of a dense, row-major tensor of this type and shape on the session's device,
    ///   and on CUDA in its primary context. Each bool is 0 or 1.
    /// - The memory outlives the result and its clones.
    /// - Nothing else writes it while a run or a download uses it.
    pub unsafe fn borrow(
        &self,
        address: u64,
        dtype: DType,
        shape: impl Into<Vec<usize>>,
    ) -> Result<DeviceTensor> {
        // SAFETY: the caller's promise.
        unsafe { self.0.borrow(address, dtype, shape.into()) }
    }

    /// The value of a [variable](crate::graph::Builder::variable), after the runs that are under way.
    ///
    /// ```
    /// # use streamloom::{DType, Session, Tensor, graph::Builder};
    /// let mut g = Builder::new();
    /// let x = g.input("x", DType::F32, [0; 0])?;
    /// let total = g.variable("total", Tensor::scalar(0.0f32))?;
    /// let sum = g.map([total, x], |[total, x]| total + x)?;
    /// g.assign(total, sum)?;
    ///
    /// let session = Session::builder().build(g.finish())?;
    /// for x in [1.0f32, 2.0] {
    ///     session.run([("x", Tensor::scalar(x))])?;
    /// }
    /// assert_eq!(session.variable("total")?, Tensor::scalar(3.0f32));
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn variable(&self, name: &str) -> Result<Tensor> {
        self.0.variable(name)
    }

    /// Sets a variable to a value of its type and shape.
    pub fn set_variable(&self, name: &str, value: &Tensor) -> Result<()> {
        self.0.set_variable(name, value)
    }

    /// Forgets every compiled kernel, so that each is compiled afresh when it is next needed. Runs under
    /// way keep theirs until they end.
    pub fn reload_kernels(&self) {
        self.0.reload_kernels();
    }

    /// The plan for inputs of these shapes. It is made and compiled now if it is not cached, so this
    /// also warms a shape up without running it. A model whose shapes or paths depend on data has no
    /// one plan, and is refused.
    pub fn plan(
        &self,
        shapes: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[usize]>)>,
    ) -> Result<Arc<Plan>> {
        self.0.plan(shapes)
    }

    /// Plans and compiles for every shape within `sizes`, and keeps the plans for good, so that no run at such a
    /// shape does either. Nothing runs, so no variable changes.
    ///
    /// A model that carries state, or whose shapes or paths depend on data, gets only its kernels: those that the
    /// sizes alone decide.
    ///
    /// ```
    /// # use streamloom::{DType, Session, SizeRanges, Tensor, graph::Builder};
    /// # let mut g = Builder::new();
    /// # let n = g.symbol("n");
    /// # let x = g.input("x", DType::F32, [n])?;
    /// # let y = g.map([x], |[x]| x * 2.0)?;
    /// # g.output("doubled", y)?;
    /// # let session = Session::builder().build(g.finish())?;
    /// session.prepare(&SizeRanges::new().with("n", 1..=100))?;
    /// let plans = session.stats().plans;
    /// session.run([("x", Tensor::new([37], vec![0.5f32; 37])?)])?;
    /// assert_eq!(session.stats().plans, plans);
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn prepare(&self, sizes: &SizeRanges) -> Result<()> {
        self.prepare_reporting(sizes, |_, _| ())
    }

    /// As [`prepare`](Self::prepare). `report` is told how many shapes are done, and of how many.
    pub fn prepare_reporting(
        &self,
        sizes: &SizeRanges,
        report: impl FnMut(usize, usize),
    ) -> Result<()> {
        self.0.prepare(sizes, report)
    }

    /// What the model takes, except what it [carries](crate::SessionBuilder::carry).
    pub fn inputs(&self) -> &[Port] {
        self.0.inputs()
    }

    /// Its inputs and outputs, with the conditions on their sizes.
    #[doc(hidden)]
    pub fn signature(&self) -> &streamloom_graph::Signature {
        self.0.signature()
    }

    /// The inputs that a run may add: those with a default, and those of an optional type.
    pub fn optional_inputs(&self) -> &[Port] {
        &self.0.signature().optional_inputs
    }

    /// What the model gives.
    pub fn outputs(&self) -> &[Port] {
        &self.0.signature().outputs
    }

    /// The device that it runs on.
    pub fn device(&self) -> &DeviceInfo {
        self.0.device()
    }

    /// What it has done, and what it holds.
    pub fn stats(&self) -> Stats {
        self.0.stats()
    }

    /// Frees the memory that runs used and no run is using now. The weights stay.
    pub fn trim(&self) {
        self.0.trim();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("device", &self.device().name)
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish()
    }
}
