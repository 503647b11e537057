//! The native Vulkan backend, for Vulkan 1.2 and later.
//!
//! A stream submits to one of the device's queues and counts its batches on a timeline semaphore,
//! so an event is a value of one. A program becomes a command buffer, or several if it is long,
//! which a replay submits again. The loader is opened at run time. Nothing here knows of operators or
//! of other backends.

mod context;
mod device;
mod instance;
mod kernel;
mod levels;
mod memory;
mod op;
mod physical;
mod recording;
mod replay;
mod stream;
mod timeline;
mod timer;

pub use device::{VulkanDevice, devices, has_gpu};
pub use kernel::VulkanKernel;
pub use memory::VulkanMemory;
pub use replay::VulkanReplay;
pub use stream::VulkanStream;
pub use timeline::VulkanEvent;
pub use timer::VulkanTimer;
