//! Runs plans on a device.
//!
//! No named backend and no ONNX is known here. A [`Session`] holds weights, kernels and plans, and
//! erases the type of its device. Each run borrows a frame, which holds what one run needs.

mod config;
mod engine;
mod error;
mod frame;
mod kernels;
mod listener;
mod observe;
mod outputs;
mod plans;
mod pool;
mod session;
mod trace;
mod weights;

pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use listener::{KernelEvent, Listener};
pub use outputs::Outputs;
pub use session::{Session, Stats, arrange};
pub use trace::{Span, Trace};
