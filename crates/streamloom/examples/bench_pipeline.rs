//! Times a stack of layers on the CPU backend, with one thread for each kernel and one stream: run
//! serially, and cut into two balanced stages. Prints the best of several interleaved rounds as JSON.

use std::time::Instant;

use streamloom::graph::{Builder, Graph};
use streamloom::pipeline::Stages;
use streamloom::{Backend, DType, Result, Session, Streams, Tensor};

const ROWS: usize = 512;
const WIDTH: usize = 512;
const LAYERS: usize = 16;
const ITERATIONS: u64 = 40;
const ROUNDS: usize = 5;

/// Values within `scale` of zero that depend only on `seed`.
fn made_up(shape: [usize; 2], seed: usize, scale: f32) -> Result<Tensor> {
    let value = |at: usize| ((at * 7919 + seed * 104_729) % 2003) as f32 / 1001.0 - 1.0;
    let values = (0..shape[0] * shape[1]).map(|at| value(at) * scale);
    Ok(Tensor::new(shape, values.collect())?)
}

fn layers() -> Result<Graph> {
    let mut g = Builder::new();
    let mut x = g.input("x", DType::F32, [ROWS, WIDTH])?;
    for layer in 0..LAYERS {
        let weights = g.constant(made_up([WIDTH, WIDTH], layer, 0.2)?)?;
        let product = g.matmul(x, weights)?;
        x = g.map([product], |[x]| x / (x.abs() + 1.0))?;
    }
    g.output("y", x)?;
    Ok(g.finish())
}

fn per_second(round: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    round().map(|()| ITERATIONS as f64 / start.elapsed().as_secs_f64())
}

fn main() -> anyhow::Result<()> {
    let builder = Session::builder().backend(Backend::Cpu).threads(1).streams(Streams::AtMost(1));
    let session = builder.build(layers()?)?;
    let mut pipeline = builder.pipeline(layers()?, &Stages::balanced(2, [("x", [ROWS, WIDTH])]))?;
    let inputs = [("x", made_up([ROWS, WIDTH], LAYERS, 1.0)?)];
    let expected = session.run(inputs.clone())?;

    let mut serial = 0.0f64;
    let mut pipelined = 0.0f64;
    for _ in 0..ROUNDS {
        serial = serial.max(per_second(|| {
            for _ in 0..ITERATIONS {
                assert!(session.run(inputs.clone())? == expected);
            }
            Ok(())
        })?);
        pipelined = pipelined.max(per_second(|| {
            pipeline.feed(|_| Ok(Some(inputs.clone()))).count(ITERATIONS).run(|_, outputs| {
                assert!(outputs == expected, "the pipeline's result differs from the serial one");
                Ok(())
            })?;
            Ok(())
        })?);
    }
    println!(r#"{{"serial_per_second": {serial:.1}, "pipelined_per_second": {pipelined:.1}}}"#);
    Ok(())
}
