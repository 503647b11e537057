use std::path::PathBuf;
use std::sync::Arc;

use streamloom_device_api::{DType, DeviceInfo, Precision};
use streamloom_plan::{Options, Profile, Provider, Streams, Winners};

use crate::{Allocator, Error, ErrorKind, Listener, Precompiled, Result};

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
    /// Whether a generated kernel may start while the one before it is still running.
    pub overlap_launches: bool,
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
    /// Kernels that need no compiler.
    pub precompiled: Option<Precompiled>,
    /// The most trips that one loop may make.
    pub max_trips: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            streams: Streams::Auto,
            profile: None,
            precision: Precision::Float32,
            overlap_launches: false,
            tune: false,
            winners: Arc::default(),
            replay: true,
            memory_budget: None,
            listeners: Vec::new(),
            providers: Vec::new(),
            allocator: None,
            kernel_cache: crate::kernels::default_directory(),
            precompiled: None,
            max_trips: 1_000_000,
        }
    }
}

impl Config {
    /// `device` as the planner should see it. It is an error if it lacks what an option needs.
    pub fn describe(&self, device: &DeviceInfo) -> Result<DeviceInfo> {
        check_precision(device, self.precision)?;
        if self.overlap_launches {
            check_overlap(device)?;
        }
        let mut device = device.clone();
        device.precision = self.precision;
        device.overlaps_launches = self.overlap_launches;
        Ok(device)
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

/// Either generated kernels or the device's library must be able to round factors to `precision`.
fn check_precision(device: &DeviceInfo, precision: Precision) -> Result<()> {
    let limits = &device.limits;
    let has_shape = |factors| limits.matrix_shapes.iter().any(|shape| shape.factors == factors);
    let is_generated = match precision {
        Precision::Float32 => true,
        Precision::Tf32 => has_shape(DType::F32),
        Precision::Float16 => has_shape(DType::F16),
        _ => false,
    };
    if is_generated || limits.gemm_precisions.contains(&precision) {
        return Ok(());
    }
    let why = match precision {
        Precision::Tf32 => device.requirements.tf32,
        _ => device.requirements.float16,
    };
    let message = format!("{} cannot multiply in {precision:?} precision: {why}", device.name);
    Err(Error::new(ErrorKind::Unsupported, message))
}

fn check_overlap(device: &DeviceInfo) -> Result<()> {
    if device.limits.early_launch {
        return Ok(());
    }
    let why = device.requirements.early_launch;
    let message = format!("{} cannot overlap launches: {why}", device.name);
    Err(Error::new(ErrorKind::Unsupported, message))
}

#[cfg(test)]
mod tests {
    use streamloom_device_api::MatrixShape;

    use super::*;

    fn gpu(shapes: &'static [MatrixShape], library: &'static [Precision]) -> DeviceInfo {
        let mut device = DeviceInfo::h100();
        device.limits.matrix_shapes = shapes;
        device.limits.gemm_precisions = library;
        device
    }

    #[test]
    fn a_precision_needs_tensor_cores_in_generated_kernels_or_in_the_library() {
        let without_tf32 = &MatrixShape::SM_80[..2];
        for (device, precision, refusal) in [
            (gpu(MatrixShape::SM_80, &[]), Precision::Tf32, None),
            (gpu(without_tf32, &[]), Precision::Float16, None),
            (gpu(without_tf32, &[]), Precision::Tf32, Some("NVIDIA_TF32_OVERRIDE")),
            (gpu(&[], &[Precision::Float16]), Precision::Float16, None),
            (gpu(&[], &[Precision::Float16]), Precision::Tf32, Some("8.0 or later")),
            (gpu(&[], &[]), Precision::Float16, Some("7.0 and cuBLAS")),
            (DeviceInfo::webgpu(), Precision::Float16, Some("uses tensor cores")),
        ] {
            let described = Config { precision, ..Config::default() }.describe(&device);
            match refusal {
                None => assert_eq!(described.unwrap().precision, precision),
                Some(why) => assert!(described.unwrap_err().to_string().contains(why), "{why}"),
            }
        }
    }

    #[test]
    fn launches_overlap_only_when_asked_and_able() {
        let mut device = DeviceInfo::h100();
        let asked = Config { overlap_launches: true, ..Config::default() };
        assert!(!Config::default().describe(&device).unwrap().overlaps_launches);
        assert!(asked.describe(&device).unwrap().overlaps_launches);
        device.limits.early_launch = false;
        let error = asked.describe(&device).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("compute capability 9.0"), "{error}");
    }
}
