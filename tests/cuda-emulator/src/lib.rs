//! An emulated CUDA driver, with the few cuBLAS calls that go with it.
//!
//! Built as a shared object and found as `libcuda.so.1` and `libcublas.so.12`, it executes PTX on
//! the CPU, refuses what the real driver refuses, and reports misuse that hardware lets pass. It
//! knows nothing of the programs that run on it. `docs/cuda-emulator.md` is the manual.
//!
//! As a Rust library it offers only [`Emulator`], through which a test controls that shared object:
//!
//! ```no_run
//! let emulator = streamloom_cuda_emulator::Emulator::find().expect("not on the library path");
//! emulator.fail_function("cuMemAlloc", 1, streamloom_cuda_emulator::OUT_OF_MEMORY);
//! // Load a model, expect an error, and drop everything.
//! assert_eq!(emulator.live().handles(), 0);
//! ```

mod api;
mod client;
mod config;
mod counts;
mod cubin;
mod driver;
mod fault;
mod gemm;
mod memory;
mod order;
mod ptx;
mod shadow;
mod status;

pub use client::{
    Calls, Emulator, Graph, ILLEGAL_ADDRESS, Live, Node, NodeKind, OUT_OF_MEMORY, UNKNOWN,
};
pub use counts::{Banks, Counts, Traffic};
