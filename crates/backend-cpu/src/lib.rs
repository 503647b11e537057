//! The CPU as a device: each stream is a thread, and each kernel a host function.
//!
//! A launch's blocks are shared between the stream's thread and a pool of helpers. A panic in a
//! kernel or a callback loses the device, as a trap does on a GPU. Nothing here knows of operators
//! or of other backends.

mod counter;
mod device;
mod event;
mod memory;
mod op;
mod pool;
mod replay;
mod stream;
mod worker;

pub use device::{CpuDevice, devices};
pub use event::{CpuEvent, CpuTimer};
pub use memory::CpuMemory;
pub use op::CpuKernel;
pub use replay::CpuReplay;
pub use stream::CpuStream;
