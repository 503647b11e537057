//! Runs plans on a device.
//!
//! No named backend and no ONNX is known here. A [`Session`] holds weights, kernels and plans, and
//! erases the type of its device. Each run borrows a frame, which holds what one run needs.

mod call;
mod config;
mod described;
mod device_tensor;
mod engine;
mod error;
mod flight;
mod frame;
mod heap;
mod hooks;
mod in_flight;
mod inputs;
mod kernels;
mod listener;
mod observe;
mod outputs;
mod oversight;
mod pending;
pub mod pipeline;
mod plans;
mod pool;
mod precompiled;
pub mod queue;
mod ranges;
mod recording;
mod residents;
mod sequence;
mod session;
mod stats;
mod trace;
mod uploads;
mod weights;

pub use call::Call;
pub use config::Config;
pub use described::{SegmentPlan, plan_segments};
pub use device_tensor::{AnyTensor, DeviceTensor};
pub use error::{Error, ErrorKind, Result};
pub use heap::Allocator;
pub use inputs::arrange;
pub use listener::{KernelEvent, Listener};
pub use outputs::Outputs;
pub use pending::Pending;
pub use precompiled::{Precompiled, Translate};
pub use sequence::{Sequence, Step};
pub use session::Session;
pub use stats::Stats;
pub use trace::{Span, Trace};
