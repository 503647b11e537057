//! Users' own kernels.
//!
//! A [`Pack`] holds a kernel's code for each backend, and describes its tensors and its launch. It is
//! read from JSON, or built like this, and then becomes a node like any other:
//!
//! ```
//! use streamloom::graph::Builder;
//! use streamloom::pack::{Pack, Variant};
//! use streamloom::{Backend, DType, Session, Tensor};
//!
//! let variant = Variant::new("reverse", &["cdiv(n, tile)"], &["tile"])
//!     .tile("tile", "n", 32..=256)
//!     .arguments(&["x", "y", "u32(n)"])
//!     .cuda(
//!         r#"extern "C" __global__ void reverse(const float* x, float* y, unsigned n) {
//!             unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
//!             if (i < n) y[i] = x[n - 1 - i];
//!         }"#,
//!     )
//!     .host(|block| {
//!         let (x, y) = (block.input::<f32>("x"), block.output::<f32>("y"));
//!         block.threads(0, x.len()).for_each(|i| y[i].set(x[x.len() - 1 - i]));
//!     });
//! let pack = Pack::builder("reverse").input("x", DType::F32, &["n"]).output("y", DType::F32, &["n"]);
//! // SAFETY: one thread writes each element of `y`, from one element of `x`.
//! let reverse = unsafe { pack.variant(variant).build() }?;
//!
//! let mut g = Builder::new();
//! let n = g.symbol("n");
//! let x = g.input("x", DType::F32, [n])?;
//! let y = g.call(&reverse, &[x])?[0];
//! g.output("y", y)?;
//!
//! let session = Session::builder().backend(Backend::Cpu).build(g.finish())?;
//! let outputs = session.run([("x", Tensor::new([3], vec![1.0f32, 2.0, 3.0])?)])?;
//! assert_eq!(outputs["y"].as_slice::<f32>()?, [3.0, 2.0, 1.0]);
//! # Ok::<(), streamloom::Error>(())
//! ```

pub use streamloom_pack::{Access, Hooks, HostBlock, Pack, PackBuilder, Variant};
