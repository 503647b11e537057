//! The portable backend: Vulkan, Metal and Direct3D 12 through wgpu.
//!
//! wgpu has one queue, and places the barriers in it. So a stream is a list of commands that is
//! held back and submitted as one batch, or as several if it is long, and an event is a submission.
//! Nothing here knows of operators or of other backends.

mod adapter;
mod context;
mod device;
mod float_controls;
mod kernel;
mod memory;
mod op;
mod stream;
mod timer;

pub use adapter::devices;
pub use device::WgpuDevice;
pub use kernel::WgpuKernel;
pub use memory::WgpuMemory;
pub use stream::{WgpuEvent, WgpuReplay, WgpuStream};
pub use timer::WgpuTimer;
