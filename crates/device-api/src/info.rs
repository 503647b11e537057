//! Plain descriptions of a device: all that a planner may know of it.

use crate::{Dialect, Limits, Precision};

/// A device's name and abilities. It can describe a device that is not at hand.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend's name, such as `cuda`.
    pub backend: &'static str,
    /// The device's name, as its driver gives it.
    pub name: String,
    /// What kind of machine runs the kernels.
    pub class: DeviceClass,
    /// The language in which it takes kernels.
    pub dialect: Dialect,
    /// What a program may not exceed.
    pub limits: Limits,
    /// Estimates for the cost model.
    pub rates: Rates,
    /// What to tell a user who asks for an option that the device lacks.
    pub requirements: Requirements,
    /// The CUDA driver's number for the GPU, if the device's addresses and streams are those of that
    /// GPU's primary context.
    pub cuda_ordinal: Option<usize>,
    /// That of an NVIDIA GPU under CUDA, as major and minor.
    pub compute_capability: Option<(u32, u32)>,
    /// How far the factors of float32 products may be rounded.
    #[doc(hidden)]
    pub precision: Precision,
    /// Whether generated kernels are built to [start early](crate::Kernel::early_reads).
    #[doc(hidden)]
    pub overlaps_launches: bool,
}

/// What kind of machine runs a device's kernels, which decides the variants that suit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceClass {
    /// A GPU.
    Gpu,
    /// A GPU interface implemented on the CPU, such as lavapipe.
    Software,
    /// The CPU, running host functions.
    Cpu,
}

/// Estimated speeds. They rank schedules, and are not measurements.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Rates {
    /// float32 operations per microsecond that good kernels sustain on the whole device.
    pub flops_per_us: f64,
    /// The same for tensor cores and 16-bit factors. TF32 runs at half of this.
    pub matrix_flops_per_us: f64,
    /// Bytes per microsecond to and from device memory.
    pub bytes_per_us: f64,
    /// Bytes per microsecond between the host and the device.
    pub transfer_bytes_per_us: f64,
    /// The time that a kernel with no work takes.
    pub launch_us: f64,
    /// The delay from an event on one stream to the work that waits for it on another.
    pub wait_us: f64,
}

/// What a device would need for each option that it may lack. Each text ends the error that a user gets
/// who asks for the option, after a colon.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// For [`Precision::Tf32`].
    pub tf32: &'static str,
    /// For [`Precision::Float16`].
    pub float16: &'static str,
    /// For overlapping launches, which take [`Limits::early_launch`].
    pub early_launch: &'static str,
}

impl DeviceInfo {
    /// Describes a device of `backend`, with the [`rates`](Self::rates) of a small one of its class.
    pub fn new(
        backend: &'static str,
        name: impl Into<String>,
        class: DeviceClass,
        dialect: Dialect,
        limits: Limits,
    ) -> Self {
        Self {
            backend,
            name: name.into(),
            class,
            dialect,
            rates: Rates::typical(class, limits.compute_units),
            limits,
            requirements: Requirements {
                tf32: "only the cuda backend uses tensor cores",
                float16: "only the cuda backend uses tensor cores",
                early_launch: "only the cuda backend can",
            },
            cuda_ordinal: None,
            compute_capability: None,
            precision: Precision::Float32,
            overlaps_launches: false,
        }
    }
}

impl Rates {
    /// Those of a small GPU, or else of `cores` cores.
    pub(crate) fn typical(class: DeviceClass, cores: u32) -> Self {
        let cores = f64::from(cores);
        let gpu = Self {
            flops_per_us: 4e6,
            matrix_flops_per_us: 4e6,
            bytes_per_us: 200e3,
            transfer_bytes_per_us: 10e3,
            launch_us: 5.0,
            wait_us: 0.0,
        };
        match class {
            DeviceClass::Gpu => gpu,
            DeviceClass::Software => Self {
                flops_per_us: 7e3 * cores,
                bytes_per_us: 1e3 * cores,
                launch_us: 16.0,
                ..gpu
            },
            DeviceClass::Cpu => Self {
                flops_per_us: 60e3 * cores,
                matrix_flops_per_us: 60e3 * cores,
                bytes_per_us: 12e3 * cores,
                transfer_bytes_per_us: 12e3,
                launch_us: 0.5,
                wait_us: 10.0,
            },
        }
    }
}
