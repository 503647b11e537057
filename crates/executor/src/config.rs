use std::path::PathBuf;
use std::sync::Arc;

use streamloom_device_api::{DeviceInfo, Precision};
use streamloom_plan::{Options, Profile, Provider, Streams, Winners};

use crate::{Allocator, Error, ErrorKind, Listener, Result};

/// How a session plans and runs.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// How kernels are assigned to streams.
    pub streams: Streams,
    /// Measured kernel times to plan with.
    pub profile: Option<Profile>,
    /// How exactly products and convolutions are computed.
    pub precision: Precision,
    /// Whether each kernel's alternatives are timed, and the fastest taken.
    pub tune: bool,
    /// Alternatives to take without timing, if `tune` is off.
    pub winners: Arc<Winners>,
    /// Whether a shape that recurs is recorded and replayed.
    pub replay: bool,
    /// The most bytes of weights, arenas and staging.
    pub memory_budget: Option<u64>,
    /// Who hears of runs and kernels.
    pub listeners: Vec<Arc<dyn Listener>>,
    /// Who is asked for kernels before the built-in ones, in order.
    pub providers: Vec<Arc<dyn Provider>>,
    /// Who supplies device memory in place of the driver.
    pub allocator: Option<Arc<dyn Allocator>>,
    /// The folder in which compiled kernels outlive the process, if any.
    pub kernel_cache: Option<PathBuf>,
    /// The most trips that one loop may make.
    pub max_trips: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            streams: Streams::Auto,
            profile: None,
            precision: Precision::Float32,
            tune: false,
            winners: Arc::default(),
            replay: true,
            memory_budget: None,
            listeners: Vec::new(),
            providers: Vec::new(),
            allocator: None,
            kernel_cache: crate::kernels::default_directory(),
            max_trips: 1_000_000,
        }
    }
}

impl Config {
    /// `device` as the planner should see it. It is an error if it cannot give the precision.
    pub fn describe(&self, device: &DeviceInfo) -> Result<DeviceInfo> {
        let (mut device, precision) = (device.clone(), self.precision);
        if precision == Precision::Float32 || device.limits.gemm_precisions.contains(&precision) {
            device.precision = precision;
            return Ok(device);
        }
        let why = match (device.backend, device.limits.gemm_workspace, precision) {
            ("cuda", None, _) => {
                "it needs cuBLAS; install the CUDA toolkit or `pip install nvidia-cublas`"
            }
            ("cuda", _, Precision::Tf32) => {
                "it needs compute capability 8.0 or later, and NVIDIA_TF32_OVERRIDE must not be 0"
            }
            ("cuda", ..) => "it needs compute capability 7.0 or later",
            _ => "only the cuda backend uses tensor cores",
        };
        let message = format!("{} cannot multiply in {precision:?} precision: {why}", device.name);
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// The planner's options for a model with this many bytes of weights and variables.
    pub fn options(&self, weights: u64) -> Result<Options> {
        let left = |budget: u64| {
            budget.checked_sub(weights).ok_or_else(|| {
                Error::new(
                    ErrorKind::OutOfMemory,
                    format!("the weights take {weights} bytes, and the memory budget is {budget}"),
                )
            })
        };
        let mut options = Options::default();
        options.streams = self.streams.clone();
        options.profile.clone_from(&self.profile);
        options.winners = self.winners.clone();
        options.frame_budget = self.memory_budget.map(left).transpose()?;
        Ok(options)
    }
}
