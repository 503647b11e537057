//! Many streams give the bits that one gives, however their work interleaves.
//!
//! On the CPU, kernels are held up so that a missing wait would change a result. On the CUDA emulator a
//! missing wait fails the process, whichever order the work took.

mod graphs;
mod listeners;
mod log;
mod properties;
#[path = "../../../../crates/plan/src/tests/random.rs"]
mod random;
mod replay;
mod reuse;
mod rig;
mod traces;

use streamloom::graph::{Builder, Graph, Reduction, Value};
use streamloom::{DType, Tensor};

fn main() -> std::process::ExitCode {
    let trials =
        [properties::trials, reuse::trials, replay::trials, listeners::trials, traces::trials];
    streamloom_runtime_tests::run(trials.into_iter().flat_map(|trials| trials()).collect())
}
