//! Packs: users' own kernels, described well enough to run at any shape.
//!
//! A [`Pack`] is written with a [`PackBuilder`] or read from JSON, and checked once. It is then resized
//! for each shape into the same [`Resized`](streamloom_kernel::Resized) that a generated kernel gives, so
//! the planner treats both alike.
//!
//! ```text
//! builder, json  ->  spec        ->  interface, variant  ->  geometry, resize
//!                    as written      checked, any shape      one shape, one device
//! ```
//!
//! Nothing here knows the generator's templates or its IR, a schedule or a driver. Of `streamloom-kernel`
//! it uses only the types that describe a sized launch.

mod builder;
mod expr;
mod fault;
mod geometry;
mod hooks;
mod host;
mod interface;
mod json;
mod pack;
mod resize;
mod spec;
mod variant;

pub use builder::{PackBuilder, Variant};
pub use hooks::Hooks;
pub use host::HostBlock;
pub use pack::Pack;
pub use spec::Access;

#[cfg(test)]
mod tests;
