//! Runs a model on CUDA with the kernels that `build.rs` compiled, and with no compiler.

mod model;

use streamloom::{Backend, Precompiled, Result, Session, Tensor};

static KERNELS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/model.kernels"));

fn main() -> Result<()> {
    // SAFETY: this program's own build script wrote the file.
    let kernels = unsafe { Precompiled::from_bytes(KERNELS) }?;
    let builder = Session::builder().backend(Backend::Cuda).precompiled(kernels);
    let session = builder.build(model::graph()?)?;
    for rows in 1..=model::MOST_ROWS {
        let x = Tensor::new([rows, 4], [1.0f32, 2.0, 3.0, 4.0].repeat(rows))?;
        let outputs = session.run([("x", x)])?;
        assert_eq!(outputs["y"].as_slice::<f32>()?, [16.0, 36.0].repeat(rows));
    }
    println!("{} kernels were compiled on {}", session.stats().compiles, session.device().name);
    Ok(())
}
