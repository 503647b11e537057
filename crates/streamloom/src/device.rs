//! The device layer: memory, kernels, streams and events, with no operators.
//!
//! A [`Device`] compiles kernels and owns [`Memory`]. Work goes on its [`Stream`]s, each of which keeps
//! its own order, and an [`Event`] orders one stream after another. A session needs nothing else of a device.
//!
//! # Driving a device
//!
//! Each built-in backend has a type of device with an `open` function. [`Backend::open`](crate::Backend::open)
//! chooses among them at run time. Calls that queue work are `unsafe`, since no verifier has checked their order.
//!
//! ```
//! use streamloom::device::{CpuDevice, Device, Event, Memory, MemoryKind, Slice, Stream};
//!
//! let device = CpuDevice::open(None)?;
//! let upload = device.allocate(MemoryKind::Upload, 4)?;
//! let download = device.allocate(MemoryKind::Download, 4)?;
//! let mut stream = device.create_stream()?;
//! let copied = device.create_event()?;
//! let mut bytes = [0; 4];
//! // SAFETY: the host writes before the copy is queued, and reads after it is over.
//! unsafe {
//!     upload.write(&[(0, b"loom")])?;
//!     stream.copy(Slice::whole(&upload), Slice::whole(&download))?;
//!     stream.record(&copied)?;
//!     copied.synchronize()?;
//!     download.read(&mut [(0, &mut bytes)])?;
//! }
//! assert_eq!(&bytes, b"loom");
//! # Ok::<(), streamloom::Error>(())
//! ```
//!
//! The example `streams_and_events` also launches kernels, on two streams.
//!
//! # Bringing a device
//!
//! Implement [`Device`], from nothing or around another device, and give it to
//! [`build_on`](crate::SessionBuilder::build_on) or [`pipeline_on`](crate::SessionBuilder::pipeline_on).
//! The example `own_device` does so. The functions of [`check`] validate arguments as the built-in backends do,
//! and the crate `streamloom-conformance` tests the result.
//!
//! The planner knows a device only by its [`DeviceInfo`], so a description is enough to plan for one:
//!
//! ```
//! use streamloom::device::{DeviceClass, DeviceInfo, Dialect, Limits};
//! # use streamloom::{DType, Session, graph::Builder};
//! # let mut g = Builder::new();
//! # let n = g.symbol("n");
//! # let x = g.input("x", DType::F32, [n])?;
//! # let y = g.map([x], |[x]| x * 2.0)?;
//! # g.output("doubled", y)?;
//! # let graph = g.finish();
//!
//! let mut limits = Limits::new(Dialect::Wgsl);
//! limits.compute_units = 8;
//! limits.units_per_kernel = 8;
//! let info = DeviceInfo::new("mine", "My accelerator", DeviceClass::Gpu, Dialect::Wgsl, limits);
//! let plan = Session::builder().plan_for(&info, graph, [("x", [1024])])?;
//! assert_eq!(plan.summary().kernels, 1);
//! # Ok::<(), streamloom::Error>(())
//! ```
//!
//! A later release may add provided methods to the traits, and variants or fields to the types that are
//! marked non-exhaustive. Refuse a variant that you do not know with [`Error::Unsupported`].

#[cfg(feature = "cpu")]
pub use streamloom_backend_cpu::CpuDevice;
#[cfg(feature = "cuda")]
pub use streamloom_backend_cuda::CudaDevice;
#[cfg(feature = "vulkan")]
pub use streamloom_backend_vulkan::VulkanDevice;
#[cfg(feature = "wgpu")]
pub use streamloom_backend_wgpu::WgpuDevice;
pub use streamloom_device_api::{
    Access, AccessKind, ByteRange, Code, Command, Device, DeviceClass, DeviceInfo, Dialect, Error,
    Event, EventId, Gemm, HostBuffer, HostKernel, Kernel, KernelId, Launch, Limits, Matrix,
    MatrixShape, Memory, MemoryKind, Parameter, Position, Program, Rates, Region, Requirements,
    Resources, Result, Slice, Slot, SlotId, Stream, StreamId, Timer, Work, check,
};

/// Something to do with a device, whatever its type. It stands in for a closure, which cannot be generic.
/// See [`Backend::open`](crate::Backend::open).
pub trait WithDevice {
    /// What it gives.
    type Output;

    /// Does it.
    fn with<D: Device>(self, device: D) -> Self::Output;
}
