//! What a builder does for a deployment: kernels that are compiled ahead, and models that share a device.

use streamloom_executor::Config;

use crate::device::{Device, WithDevice};
use crate::graph::Graph;
use crate::{Backend, Precompiled, Result, Session, SessionBuilder};

impl SessionBuilder {
    /// Takes CUDA kernels from `file`, so that a session needs NVIDIA's driver and no compiler. NVRTC is opened only
    /// if a kernel is missing.
    ///
    /// On a machine with no such GPU, [`Backend::Auto`] warns and goes on without the file. Any other backend but
    /// CUDA refuses it, and so does a pipeline.
    pub fn precompiled(mut self, file: Precompiled) -> Self {
        self.config.precompiled = Some(file);
        self
    }

    /// Compiles every kernel that `graph` needs at these `sizes`, with this builder's options, for each of the
    /// `targets` among [`DeviceInfo::GPUS`](crate::DeviceInfo::GPUS). It needs NVRTC and no GPU. With
    /// [`tune`](Self::tune), it takes any winners that the kernel cache has from such a GPU.
    ///
    /// ```no_run
    /// // In build.rs.
    /// use streamloom::{Session, SizeRanges};
    ///
    /// let builder = Session::builder();
    /// let sizes = SizeRanges::new().with("batch", 1..=4).with("sequence", 1..=128);
    /// let file = builder.precompile(&builder.import("model.onnx")?, &["l4", "h100"], &sizes)?;
    /// file.write(std::env::var("OUT_DIR")? + "/model.kernels")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[cfg(feature = "cuda")]
    pub fn precompile(
        &self,
        graph: &Graph,
        targets: &[&str],
        sizes: &crate::SizeRanges,
    ) -> Result<Precompiled> {
        self.precompile_reporting(graph, targets, sizes, |_, _| ())
    }

    /// As [`precompile`](Self::precompile). `report` is told how many kernels are done, and of how many.
    #[cfg(feature = "cuda")]
    pub fn precompile_reporting(
        &self,
        graph: &Graph,
        targets: &[&str],
        sizes: &crate::SizeRanges,
        report: impl Fn(usize, usize) + Sync,
    ) -> Result<Precompiled> {
        let compiler = streamloom_backend_cuda::Compiler::find()?;
        let graph = self.for_session(graph.clone())?;
        let translate =
            |kernel: &_, capability| Ok(compiler.compile(kernel, capability)?.to_bytes());
        Precompiled::build(&graph, &self.config, targets, sizes, &translate, &report)
    }

    /// Loads graphs that share one device and this builder's [memory budget](Self::memory_budget), each with any
    /// [precompiled](Self::precompiled) kernels of its own. They are taken one at a time, and one that fails stops
    /// no other.
    ///
    /// Their runs take frames from one pool, and wait for room in one line. So [`Session::stats`] counts the frames
    /// of them all.
    pub fn build_together(
        &self,
        graphs: impl IntoIterator<Item = (impl FnOnce() -> Result<Graph>, Option<Precompiled>)>,
    ) -> Result<Vec<Result<Session>>> {
        let members = Vec::from_iter(graphs);
        let is_precompiled = members.iter().any(|(_, file)| file.is_some());
        self.with_device(is_precompiled, Together { builder: self, members })
    }

    /// Opens the device, for which CUDA needs no compiler if its kernels are precompiled.
    pub(crate) fn with_device<T: WithDevice>(
        &self,
        is_precompiled: bool,
        task: T,
    ) -> Result<T::Output> {
        let task = match is_precompiled {
            true => self.backend.open_for_precompiled(self.device, task)?,
            false => Err(task),
        };
        task.or_else(|task| self.backend.open_with_threads(self.device, self.threads, task))
    }

    /// The options for a session with this `file` on `device`.
    pub(crate) fn config_for(&self, device: &impl Device, file: Option<Precompiled>) -> Config {
        let is_passed_over =
            self.backend == Backend::Auto && device.info().compute_capability.is_none();
        let mut config = self.config.clone();
        config.precompiled = file.filter(|_| !is_passed_over);
        config
    }
}

struct Together<'a, F> {
    builder: &'a SessionBuilder,
    members: Vec<(F, Option<Precompiled>)>,
}

impl<F: FnOnce() -> Result<Graph>> WithDevice for Together<'_, F> {
    type Output = Vec<Result<Session>>;

    fn with<D: Device>(self, device: D) -> Self::Output {
        let Self { builder, members } = self;
        let configured =
            members.into_iter().map(|(graph, file)| (graph, builder.config_for(&device, file)));
        let members = Vec::from_iter(configured)
            .into_iter()
            .map(|(graph, config)| Ok((builder.for_session(graph()?)?, config)));
        let sessions =
            streamloom_executor::Session::together(device, builder.config.memory_budget, members);
        sessions.into_iter().map(|session| Ok(Session(session?.into()))).collect()
    }
}
