//! ONNX files, sound and damaged, from their bytes to their answers on the CPU.
#![cfg(all(feature = "cpu", feature = "onnx"))]

mod answers;
mod external;
mod functions;
mod layers;
mod mutations;
mod operators;
mod positions;
mod refusals;
mod storage_types;
mod tensors;
mod variants;
#[allow(dead_code, reason = "it is shared with the tests of the command line")]
mod writer;

use streamloom::graph::Graph;
use streamloom::{Backend, ErrorKind, Outputs, Result, Session, Tensor, onnx};

fn open(graph: Graph) -> Result<Session> {
    Session::builder().backend(Backend::Cpu).threads(1).memory_budget(16 << 20).build(graph)
}

fn load(model: Vec<u8>) -> Result<Session> {
    open(onnx::from_bytes(model)?)
}

/// The numbers from 0, in a tensor of this shape.
fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|at: usize| at as f32).collect()).unwrap()
}

/// Runs a model whose one input is `x` on the numbers from 0.
fn run(session: &Session, shape: &[usize]) -> Outputs {
    session.run([("x", counting(shape))]).unwrap()
}

#[track_caller]
fn check(actual: &Tensor, shape: &[usize], expected: &[f32]) {
    let values = actual.as_slice::<f32>().unwrap();
    assert_eq!((actual.shape(), values.len()), (shape, expected.len()));
    let close = values.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs());
    assert!(close, "{values:?} is not {expected:?}");
}

#[track_caller]
fn check_refused<T>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let Err(error) = result else { panic!("it was not refused with {parts:?}") };
    assert_eq!(error.kind(), kind, "{error}");
    for part in parts {
        assert!(error.to_string().contains(part), "no `{part}` in: {error}");
    }
}
