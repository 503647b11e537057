//! Turns a graph into a verified [`Program`](streamloom_device_api::Program).
//!
//! No device is opened here, so every plan can be tested on a laptop. A [`Planner`] folds constants
//! and fuses kernels once. Then, for each shape, it sizes the kernels, assigns them to streams, packs
//! their memory, places the waits, and hands the result to [`verify`]. A [`RangePlan`] does that once for
//! many shapes.

mod bind;
mod cost;
mod draw;
mod emit;
mod error;
mod fold;
mod fuse;
mod hazards;
mod lending;
mod lengths;
mod memory;
mod options;
mod plan;
mod planner;
mod prepared;
mod profile;
mod provider;
mod range;
mod rewrite;
mod room;
mod schedule;
mod sizes_block;
mod staging;
mod strategy;
mod tuning;
mod verify;
mod weights;
mod workload;

pub use error::{Error, Result};
pub use options::{KernelInfo, MAX_STREAMS, Options, Partition, Placement, Streams, Winners};
pub use plan::{Plan, Summary};
pub use planner::Planner;
pub use profile::Profile;
pub use provider::{NodeInfo, Primitive, Provider};
pub use range::{RangePlan, SizedPlan};
pub use room::Room;
pub use staging::{Staging, TensorSlot};
pub use streamloom_kernel::{Offer, Picks};
pub use streamloom_pack::Hooks;
pub use tuning::Tunable;
pub use verify::{Culprit, Violation, verify};
pub use weights::{FindResident, Resident, WeightSlot};

#[cfg(test)]
mod tests;
