//! Turns a fused primitive into the launches that compute it.
//!
//! No driver, no schedule and no user's pack is known here. A [`Fused`] is lowered once, and then resized
//! for each shape. For a device that takes source, resizing runs a template, which builds a small IR
//! that is printed as CUDA C or WGSL. For the CPU it builds a host function, written apart from the
//! templates so that each checks the other.

mod builtin;
mod bundle;
mod checks;
mod choices;
mod cost;
mod fused;
mod host;
mod ir;
mod launches;
mod layout;
mod lowering;
mod print;
mod problem;
mod sizes;
mod streaming;
mod symbols;
mod template;
mod tiling;
mod uses;

pub use builtin::Builtin;
pub use bundle::{Bundle, FEW_ROWS};
pub use choices::{Offer, Picks};
pub use cost::Cost;
pub use fused::{Attention, CodedMatMul, Core, Fused, Leaf, PanelProduct, View};
pub use layout::Layout;
pub use lowering::{LaunchWork, Lowering, Resized, SizedLaunch};
pub use streamloom_graph::{Error, Result};
pub use template::{Indirect, attention_fits};
pub use tiling::tensor_core_type;
pub use uses::Use;
