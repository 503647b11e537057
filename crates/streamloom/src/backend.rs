//! The one place that names the backends.

mod auto;

use std::fmt;
use std::str::FromStr;

use crate::device::WithDevice;
use crate::graph::Graph;
use crate::{DeviceInfo, Error, ErrorKind, Result};

/// A way to reach devices. One that is asked for by name never falls back to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// A real GPU if there is one, through CUDA, or else Vulkan, or else wgpu. Otherwise the CPU.
    /// A GPU that is broken, or that lacks a 64-bit type which the model needs, is passed over with a
    /// warning.
    #[default]
    Auto,
    /// NVIDIA's driver, with kernels compiled by NVRTC.
    Cuda,
    /// Vulkan 1.2 or later, directly. It replays a plan from commands that are recorded once.
    Vulkan,
    /// Vulkan, Metal or Direct3D 12, through wgpu.
    Wgpu,
    /// Threads of this process.
    Cpu,
}

impl Backend {
    /// Every backend but [`Auto`](Self::Auto), best first, whether or not its feature is on.
    pub const ALL: &[Self] = &[Self::Cuda, Self::Vulkan, Self::Wgpu, Self::Cpu];

    /// The name that [`FromStr`] reads, which is also that of its feature.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cuda => "cuda",
            Self::Vulkan => "vulkan",
            Self::Wgpu => "wgpu",
            Self::Cpu => "cpu",
        }
    }

    /// The backend's devices, best first, or why it has none.
    pub fn devices(self) -> Result<Vec<DeviceInfo>> {
        match self {
            Self::Auto => auto::choose(&[])?.backend.devices(),
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(streamloom_backend_cuda::devices()?),
            #[cfg(feature = "vulkan")]
            Self::Vulkan => Ok(streamloom_backend_vulkan::devices()?),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(streamloom_backend_wgpu::devices()?),
            #[cfg(feature = "cpu")]
            Self::Cpu => Ok(streamloom_backend_cpu::devices()?),
            #[allow(unreachable_patterns, reason = "every feature may be on")]
            _ => Err(self.left_out()),
        }
    }

    /// Calls `load` with this backend, or for [`Auto`](Self::Auto) with one that suits `graph`.
    pub(crate) fn load<T>(
        self,
        index: usize,
        graph: Graph,
        load: impl Fn(Self, Graph) -> Result<T>,
    ) -> Result<T> {
        match self {
            // Any other index names a device of the best backend, and would mean nothing on the next.
            Self::Auto if index == 0 => auto::load(graph, auto::choose, load),
            _ => load(self, graph),
        }
    }

    /// Opens entry `index` of the backend's [`devices`](Self::devices), and gives it to `task`.
    ///
    /// ```
    /// use streamloom::Backend;
    /// use streamloom::device::{Device, WithDevice};
    ///
    /// struct Name;
    ///
    /// impl WithDevice for Name {
    ///     type Output = String;
    ///
    ///     fn with<D: Device>(self, device: D) -> String {
    ///         device.info().name.clone()
    ///     }
    /// }
    ///
    /// assert!(Backend::Cpu.open(0, Name)?.starts_with("CPU"));
    /// # Ok::<(), streamloom::Error>(())
    /// ```
    pub fn open<T: WithDevice>(self, index: usize, task: T) -> Result<T::Output> {
        self.open_with_threads(index, None, task)
    }

    #[cfg_attr(not(feature = "cpu"), expect(clippy::only_used_in_recursion))]
    pub(crate) fn open_with_threads<T: WithDevice>(
        self,
        index: usize,
        threads: Option<u32>,
        task: T,
    ) -> Result<T::Output> {
        match self {
            Self::Auto => auto::choose(&[])?.backend.open_with_threads(index, threads, task),
            #[cfg(feature = "cuda")]
            Self::Cuda => Ok(task.with(streamloom_backend_cuda::CudaDevice::open(index)?)),
            #[cfg(feature = "vulkan")]
            Self::Vulkan => Ok(task.with(streamloom_backend_vulkan::VulkanDevice::open(index)?)),
            #[cfg(feature = "wgpu")]
            Self::Wgpu => Ok(task.with(streamloom_backend_wgpu::WgpuDevice::open(index)?)),
            #[cfg(feature = "cpu")]
            Self::Cpu if index > 0 => Err(Error::new(
                ErrorKind::Unavailable,
                format!("there is no CPU device {index}; the only one is 0"),
            )),
            #[cfg(feature = "cpu")]
            Self::Cpu => Ok(task.with(streamloom_backend_cpu::CpuDevice::open(threads)?)),
            #[allow(unreachable_patterns, reason = "every feature may be on")]
            _ => Err(self.left_out()),
        }
    }

    /// Opens a CUDA device with no compiler, if that is what this stands for. Otherwise `task` comes back.
    #[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
    pub(crate) fn open_for_precompiled<T: WithDevice>(
        self,
        index: usize,
        task: T,
    ) -> Result<Result<T::Output, T>> {
        #[cfg(feature = "cuda")]
        if matches!(self, Self::Cuda | Self::Auto) {
            match streamloom_backend_cuda::CudaDevice::open_for_precompiled(index) {
                Ok(device) => return Ok(Ok(task.with(device))),
                Err(error) if self == Self::Cuda => return Err(error.into()),
                Err(error) => {
                    auto::warn_once(format!("the precompiled kernels are not used: {error}"))
                }
            }
        }
        Ok(Err(task))
    }

    fn left_out(self) -> Error {
        Error::new(
            ErrorKind::Unavailable,
            format!("this build lacks the {self} backend; turn on the `{self}` feature"),
        )
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = || [Self::Auto].iter().chain(Self::ALL).copied();
        known().find(|backend| backend.name() == name).ok_or_else(|| {
            let names: Vec<_> = known().map(Self::name).collect();
            Error::new(
                ErrorKind::Invalid,
                format!("there is no backend `{name}`; choose from {}", names.join(", ")),
            )
        })
    }
}
