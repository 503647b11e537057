//! The CUDA backend: streams, events, NVRTC, cuBLAS, and programs replayed as CUDA graphs.
//!
//! It builds with no toolkit. The driver, NVRTC and cuBLAS are found when a device is opened, and
//! a missing one is an error that says what to install. Nothing here knows of operators or of
//! other backends.

mod blas;
mod compiler;
mod context;
mod device;
mod driver;
mod event;
mod graph;
mod handle;
mod image;
mod info;
mod kernel;
mod ledger;
mod library;
mod memory;
mod module;
mod node;
mod search;
mod stream;

pub use compiler::{Compiled, Compiler};
pub use device::{CudaDevice, devices, has_gpu};
pub use event::{CudaEvent, CudaTimer};
pub use graph::CudaReplay;
pub use kernel::CudaKernel;
pub use memory::CudaMemory;
pub use stream::CudaStream;
