//! Runs a kernel of our own beside generated ones, at several sizes, and checks the results.
//!
//! `cargo run --example custom_kernel [cuda|vulkan|wgpu|cpu]`

use anyhow::{Result, ensure};
use streamloom::graph::Builder;
use streamloom::pack::{HostBlock, Pack};
use streamloom::{Backend, DType, Session, Tensor};

/// What `packs/axpy.cu` and `packs/axpy.wgsl` do, for one block on the CPU.
fn axpy(block: &HostBlock<'_>) {
    let x = block.input::<f32>("x");
    let y = block.input::<f32>("y");
    let z = block.output::<f32>("z");
    let alpha = block.float("alpha") as f32;
    for i in block.threads(0, z.len()) {
        z[i].set(alpha * x[i] + y[i]);
    }
}

fn main() -> Result<()> {
    let backend = std::env::args().nth(1).map_or(Ok(Backend::Auto), |name| name.parse())?;
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/packs/axpy.json");
    // SAFETY: in each version, one thread writes each of the `n` elements of `z`, from those of `x`
    // and `y`. The CPU's grid is never cut short, so its blocks cover `n`.
    let pack = unsafe { Pack::load(file)?.with_host(axpy) };

    let mut g = Builder::new();
    let n = g.symbol("n");
    let x = g.input("x", DType::F32, [n])?;
    let magnitude = g.map([x], |[x]| x.abs())?;
    let z = g.call(&pack.with_float("alpha", 3.0)?, &[x, magnitude])?[0];
    g.output("z", z)?;
    let session = Session::builder().backend(backend).build(g.finish())?;
    println!("{}", session.device().name);

    for n in [100_000, 7, 0, 1000] {
        let x: Vec<f32> = (0..n).map(|i| (i % 19) as f32 - 9.0).collect();
        let expected: Vec<f32> = x.iter().map(|x| 3.0 * x + x.abs()).collect();
        let outputs = session.run([("x", Tensor::new([n], x)?)])?;
        ensure!(outputs["z"].as_slice::<f32>()? == expected, "wrong at {n} elements");
        println!("right at {n} elements");
    }
    Ok(())
}
