//! A GPU graph runtime. It spreads a model over streams, proves the schedule free of races, packs its
//! memory, records it once and replays it, at any shape and for many callers.
//!
//! ```no_run
//! # #[cfg(feature = "onnx")] {
//! use streamloom::{Session, Tensor};
//!
//! let session = Session::builder().load("model.onnx")?;
//! let image = Tensor::new([1, 3, 224, 224], vec![0.5f32; 3 * 224 * 224])?;
//! let outputs = session.run([("input", image)])?;
//! let scores: &[f32] = outputs["output"].as_slice()?;
//! # }
//! # Ok::<(), streamloom::Error>(())
//! ```
//!
//! A graph can also be built in Rust. This one takes any number of rows:
//!
//! ```
//! use streamloom::graph::{Builder, Reduction};
//! use streamloom::{DType, Session, Tensor};
//!
//! let mut g = Builder::new();
//! let rows = g.symbol("rows");
//! let x = g.input("x", DType::F32, [rows, 2.into()])?;
//! let total = g.reduce(x, Reduction::Sum, &[1])?;
//! let shares = g.map([x, total], |[x, total]| x / total)?;
//! g.output("shares", shares)?;
//!
//! let session = Session::builder().build(g.finish())?;
//! let outputs = session.run([("x", Tensor::new([2, 2], vec![1.0f32, 3.0, 2.0, 2.0])?)])?;
//! assert_eq!(outputs["shares"].as_slice::<f32>()?, [0.25, 0.75, 0.5, 0.5]);
//! # Ok::<(), streamloom::Error>(())
//! ```
//!
//! # Features
//!
//! All are on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `cuda`, `wgpu`, `cpu` | That backend |
//! | `onnx` | Reading ONNX files |
//! | `npy` | Reading and writing NumPy's files |
//! | `hub` | Downloading from the Hugging Face hub |

mod backend;
mod builder;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "onnx")]
pub mod onnx;
pub mod pack;
pub mod pipeline;
pub mod queue;
mod session;
pub mod tasks;

pub use backend::Backend;
pub use builder::SessionBuilder;
pub use session::Session;
pub use streamloom_device_api::{DType, DeviceClass, DeviceInfo};
pub use streamloom_executor::{
    Allocator, AnyTensor, Call, DeviceTensor, Error, ErrorKind, KernelEvent, Listener, Outputs,
    Result, Span, Stats, Trace,
};
pub use streamloom_graph::{Element, Port, Tensor};
pub use streamloom_plan::{NodeInfo, Primitive, Provider, Streams};

/// Building graphs in Rust.
pub mod graph {
    pub use streamloom_graph::{
        Builder, Dim, Error, Graph, IntoScalar, Reduction, Scalar, Symbol, Value, Window,
    };
}

/// Looking at plans, and verifying programs.
pub mod plan {
    pub use streamloom_device_api::{
        Access, AccessKind, ByteRange, Code, Command, EventId, Gemm, Kernel, KernelId, Launch,
        Matrix, MemoryKind, Position, Program, Region, Slot, SlotId, StreamId, Work,
    };
    pub use streamloom_plan::{
        Culprit, Error, KernelInfo, MAX_STREAMS, Partition, Plan, Profile, Summary, Violation,
        verify,
    };
}
