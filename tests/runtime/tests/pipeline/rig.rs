//! A three-stage graph, and the places where it runs.
//!
//! Its numbers are small integers, so results are exact however its kernels are fused.

use streamloom::graph::{Builder, Dim, Graph, Value};
use streamloom::pipeline::{Pipeline, Progress, Stages, Stopped};
use streamloom::{Backend, DType, Outputs, Result, Session, SessionBuilder, Tensor};
use streamloom_runtime_tests::Outcome;

pub const COUNTERS: [&str; 3] = ["step", "runs 1", "runs 2"];

pub type Inputs = Vec<(String, Tensor)>;

#[derive(Clone, Copy, Debug)]
pub struct Rig {
    pub backend: Backend,
    pub devices: [usize; 3],
    /// The stage that has a NonZero.
    pub nonzero: Option<usize>,
}

fn small(shape: &[usize], seed: u64) -> Tensor {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = (0..shape.iter().product()).map(|_: usize| f32::from(rng.i8(-2..=2)));
    Tensor::new(shape, values.collect()).unwrap()
}

/// The inputs of an iteration. The number of rows changes, and is sometimes 0. An index is out of range
/// for the stage `spoilt`.
pub fn inputs(iteration: u64, spoilt: Option<usize>) -> Inputs {
    let rows = [3, 3, 5, 3, 0, 3, 70][iteration as usize % 7];
    let pick = |stage| {
        let index = if spoilt == Some(stage) { 100 + stage as i32 } else { iteration as i32 % 4 };
        (format!("pick {stage}"), Tensor::new([1], vec![index]).unwrap())
    };
    (0..3).map(pick).chain([("x".into(), small(&[rows, 4], iteration))]).collect()
}

impl Rig {
    pub fn on(backend: Backend) -> Self {
        Self { backend, devices: [0; 3], nonzero: None }
    }

    /// Each stage counts its runs and has an index that can be out of range. One value skips a stage and
    /// is also an output, and every stage reads the step counter.
    pub fn graph(self) -> Result<Graph> {
        let mut g = Builder::new();
        let rows = g.symbol("rows");
        let x = g.input("x", DType::F32, [rows, 4.into()])?;
        let table = g.constant(Tensor::new([4], vec![1.0f32, -1.0, 2.0, 0.0])?)?;
        let mut values = vec![x];
        let mut counters = Vec::new();
        let mut found = None::<Value>;
        for stage in 0..3 {
            if stage > 0 {
                g.next_stage();
            }
            counters.push(g.step_counter(COUNTERS[stage])?);
            let pick = g.input(&format!("pick {stage}"), DType::I32, [1])?;
            let bias = g.gather(table, pick, 0)?;
            let weights = g.constant(small(&[4, 4], 100 + stage as u64))?;
            let product = g.matmul(values[stage], weights)?;
            let y = g.map([product, bias, counters[0]], |[y, bias, step]| {
                y + bias + step.cast(DType::F32)
            })?;
            values.push(y);
            // The bias is used even when there are no rows.
            g.output(&format!("bias {stage}"), bias)?;
            if self.nonzero == Some(stage) {
                let flat = g.reshape(y, [Dim::product(g.shape(y))])?;
                let positions = g.nonzero(flat)?;
                found = Some(g.gather(flat, positions, 0)?);
            }
            found = found.map(|found| g.map([found], |[it]| it * 2.0)).transpose()?;
        }
        let y = g.map([values[1], values[3]], |[first, last]| first + last)?;
        g.output("first", values[1])?;
        g.output("y", y)?;
        found.map(|found| g.output("found", found)).transpose()?;
        Ok(g.finish())
    }

    pub fn builder(self) -> SessionBuilder {
        Session::builder().backend(self.backend)
    }

    pub fn stages(self, depth: usize) -> Stages {
        Stages::marked().depth(depth).devices(self.devices)
    }

    pub fn pipeline(self, depth: usize) -> Result<Pipeline> {
        self.builder().pipeline(self.graph()?, &self.stages(depth))
    }

    /// What a session makes of the first ten iterations.
    pub fn serial(self) -> Outcome<Vec<Outputs>> {
        let session = self.builder().build(self.graph()?)?;
        Ok((0..10).map(|iteration| session.run(inputs(iteration, None))).collect::<Result<_>>()?)
    }
}

/// The source of sound inputs.
pub fn sound(iteration: u64) -> Result<Option<Inputs>> {
    Ok(Some(inputs(iteration, None)))
}

/// A sink that checks that iterations come in order, and keeps them.
pub fn keep(kept: &mut Vec<Outputs>) -> impl FnMut(u64, Outputs) -> Result<()> {
    |iteration, outputs| {
        assert_eq!(iteration, kept.len() as u64);
        kept.push(outputs);
        Ok(())
    }
}

pub fn counters(pipeline: &Pipeline) -> Outcome<Vec<u64>> {
    let read = |name| Ok(pipeline.variable(name)?.as_slice::<i64>()?[0] as u64);
    COUNTERS.into_iter().map(read).collect()
}

pub fn reset(pipeline: &mut Pipeline) -> Result<()> {
    COUNTERS.into_iter().try_for_each(|name| pipeline.set_variable(name, &Tensor::scalar(0i64)))
}

/// Runs as many iterations as `expected` has, from the start, and checks all that comes of them.
pub fn check_run(pipeline: &mut Pipeline, expected: &[Outputs]) -> Outcome {
    reset(pipeline)?;
    let count = expected.len() as u64;
    let mut kept = Vec::new();
    let progress = pipeline.feed(sound).count(count).run(keep(&mut kept))?;
    assert_eq!(kept, expected);
    assert_eq!((progress.delivered, &progress.stage_runs[..]), (count, &[count; 3][..]));
    assert_eq!(counters(pipeline)?, [count; 3]);
    Ok(())
}

pub fn progress(result: &Result<Progress, Stopped>) -> &Progress {
    result.as_ref().unwrap_or_else(|stopped| &stopped.progress)
}

pub fn bytes(pipeline: &Pipeline) -> u64 {
    pipeline.stats().iter().map(|stats| stats.device_bytes).sum()
}
