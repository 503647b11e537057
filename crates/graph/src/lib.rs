//! A typed graph of a few primitives, over symbolic dimensions.
//!
//! Nothing here knows of ONNX or of a live device. Every operator that users see is a composition
//! of the primitives in [`Op`], made with a [`Builder`]:
//!
//! ```
//! use streamloom_graph::{Builder, DType};
//!
//! let mut g = Builder::new();
//! let batch = g.symbol("batch");
//! let x = g.input("x", DType::F32, [batch, 8.into()])?;
//! let y = g.map([x], |[x]| x / (x.abs() + 1.0))?;
//! g.output("y", y)?;
//! let graph = g.finish();
//! assert_eq!(graph.outputs()[0].to_string(), "y: float32[batch, 8]");
//! # Ok::<(), streamloom_graph::Error>(())
//! ```

mod builder;
mod check;
mod dim;
mod error;
mod fingerprint;
pub mod flow;
mod foresight;
mod formula;
mod graph;
mod guard;
mod index_map;
mod known;
mod node;
mod pack;
mod print;
mod recipe;
pub mod rewrite;
mod rows;
mod sample;
mod scalar;
mod sharing;
mod signature;
mod size_ranges;
pub mod stages;
mod steps;
mod storage;
mod tensor;
mod variant;
mod weights;
pub mod winograd;

pub use builder::{Builder, CodedWeights, Regions};
pub use dim::{Bindings, Dim, Symbol};
pub use error::{Error, Result};
pub use fingerprint::{Fingerprint, HostWeights};
pub use foresight::Foresight;
pub use formula::{BinaryOp, Formula, Literal, Term, TermId, UnaryOp};
pub use graph::Graph;
pub use guard::Guard;
pub use half::{bf16, f16};
pub use index_map::IndexMap;
pub use node::{Attention, Control, Node, Op, Reduction, Trips, Value, Window, ZeroedRows};
pub use pack::{AnyPack, Initial, PackCall, PackOutput, Unique};
pub use scalar::{IntoScalar, Scalar};
pub use signature::{Carry, Port, Signature, Variable};
pub use size_ranges::{Shapes, SizeRanges};
pub use steps::Step;
pub use storage::Float8;
pub use streamloom_device_api::DType;
pub use tensor::{Element, Tensor};
pub use variant::{Given, Head, Source};
pub use weights::{Coding, Panels};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;

/// The most elements that a tensor may have, since kernels index with 32 bits.
pub const MAX_ELEMENTS: i64 = i32::MAX as i64;

/// Writes sizes as `[a, b, c]`.
pub fn show_shape<T: std::fmt::Display>(shape: &[T]) -> String {
    format!("[{}]", shape.iter().map(T::to_string).collect::<Vec<_>>().join(", "))
}
