//! A GPU graph runtime. It spreads a model over streams, proves the schedule free of races, packs its
//! memory, records it once and replays it, at any shape and for many callers.
//!
//! ```
//! use streamloom::{Session, Tensor};
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::write("relu.onnx", b"\x08\x08:7\n\x15\n\x05input\x12\x06output\"\x04ReluZ\x14\n\x05input\
//! # \x12\x0b\n\t\x08\x01\x12\x05\n\x03\x12\x01nb\x08\n\x06outputB\x02\x10\r")?;
//!
//! let session = Session::builder().load("relu.onnx")?;
//! let outputs = session.run([("input", Tensor::new([3], vec![-1.0f32, 0.5, 2.0])?)])?;
//! assert_eq!(outputs["output"].as_slice::<f32>()?, [0.0, 0.5, 2.0]);
//!
//! streamloom::npy::write_npz("outputs.npz", outputs.iter())?;
//! assert_eq!(streamloom::npy::read_npz("outputs.npz")?[0].1, outputs["output"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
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
//! # Where to look
//!
//! | To | See |
//! | --- | --- |
//! | Choose a device, streams or a memory budget | [`SessionBuilder`] |
//! | Keep tensors on the device between runs | [`Session::call`] |
//! | Carry a cache or other state from step to step | [`SessionBuilder::carry_growing`] |
//! | Serve many callers, with deadlines and batching | [`queue`] |
//! | Overlap the iterations of a long sequence | [`pipeline`] |
//! | Run kernels of your own | [`pack`] |
//! | Bring a device of your own, or use streams and events | [`device`] |
//! | Ship without a compiler, or start warm | [`SessionBuilder::precompiled`], [`Session::prepare`] |
//! | Find where a result goes wrong | [`check`], [`SessionBuilder::inner_value`] |
//! | See how a model will run, or how it ran | [`plan`], [`Session::trace`] |
//!
//! What is documented here keeps to semantic versioning. Hidden items, the `streamloom-*` crates, the
//! wording of messages and the choices of the planner may change in any release.
//!
//! # Features
//!
//! All but `cudarc` and `ndarray` are on by default.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `cuda`, `vulkan`, `wgpu`, `cpu` | That backend |
//! | `onnx` | Reading ONNX files |
//! | `npy` | Reading and writing NumPy's files |
//! | `hub` | Downloading from the Hugging Face hub |
//! | `cudarc` | Runs on that crate's slices and streams |
//! | `ndarray` | Conversions to and from that crate's arrays |

mod backend;
mod builder;
pub mod check;
#[cfg(feature = "cudarc")]
pub mod cudarc;
mod deploy;
pub mod device;
pub mod graph;
#[cfg(feature = "hub")]
pub mod hub;
#[cfg(feature = "ndarray")]
pub mod ndarray;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "onnx")]
pub mod onnx;
pub mod pack;
pub mod pipeline;
pub mod plan;
pub mod queue;
mod session;
pub mod tasks;

pub use backend::Backend;
pub use builder::SessionBuilder;
pub use session::Session;
pub use streamloom_device_api::{DType, DeviceClass, DeviceInfo, Precision};
pub use streamloom_executor::{
    Allocator, AnyTensor, Call, DeviceTensor, Error, ErrorKind, KernelEvent, Listener, Outputs,
    Pending, Precompiled, Result, Sequence, Span, Stats, Step, Trace,
};
pub use streamloom_graph::{Element, Port, SizeRanges, Tensor, bf16, f16};
pub use streamloom_plan::{NodeInfo, Primitive, Provider, Streams};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;
