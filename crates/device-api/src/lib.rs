//! What a backend implements, and the [`Program`] that it is handed.
//!
//! Nothing here knows of operators or graphs. A device compiles kernels from source, owns memory,
//! and runs commands on streams; everything cleverer is written once, above this layer.
//!
//! `streamloom::device` exports the items at this crate's root, and [`check`], so those are a stable
//! interface. The other modules hold what the Vulkan and wgpu backends share.

#[cfg(feature = "wgsl")]
pub mod adapter;
#[cfg(feature = "wgsl")]
pub mod callbacks;
pub mod check;
mod described;
mod device;
mod dialect;
mod dtype;
mod error;
mod gpus;
mod info;
mod kernel;
mod limits;
#[cfg(feature = "wgsl")]
pub mod lowering;
mod memory;
mod precision;
mod program;
mod resources;
pub mod watchdog;
#[cfg(feature = "wgsl")]
pub mod wgsl;

pub use device::{Device, Event, Stream, Timer};
pub use dialect::Dialect;
pub use dtype::DType;
pub use error::{Error, Result};
pub use info::{DeviceClass, DeviceInfo, Rates, Requirements};
pub use kernel::{Code, Gemm, HostBuffer, HostKernel, Kernel, Matrix, Parameter};
pub use limits::{Limits, MatrixShape};
pub use memory::{Memory, MemoryKind, Slice};
pub use precision::Precision;
pub use program::{
    Access, AccessKind, ByteRange, Command, EventId, KernelId, Launch, Position, Program, Region,
    Slot, SlotId, StreamId, Work,
};
pub use resources::Resources;
