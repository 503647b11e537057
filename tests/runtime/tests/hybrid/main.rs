//! Graphs whose shapes and paths depend on data, variables, and tensors that stay on the device.

mod control;
mod memory;
mod models;
mod resident;
mod selection;
mod variables;
mod weights;

use streamloom::graph::{Builder, Graph, Value};
use streamloom::{Backend, DType, Element, Session, Streams, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend};

type Test = (&'static str, fn(Backend) -> Outcome);

fn main() -> std::process::ExitCode {
    let tests = [
        control::TESTS,
        memory::TESTS,
        resident::TESTS,
        selection::TESTS,
        variables::TESTS,
        weights::TESTS,
    ];
    let trials = tests.into_iter().flatten().flat_map(|(name, test)| on_every_backend(name, *test));
    streamloom_runtime_tests::run(
        trials.chain(memory::trials()).chain(models::trials()).chain(resident::trials()).collect(),
    )
}

/// The graph whose outputs `build` gives, called `0`, `1` and so on.
fn graph(build: impl FnOnce(&mut Builder) -> Outcome<Vec<Value>>) -> Outcome<Graph> {
    let mut g = Builder::new();
    for (position, value) in build(&mut g)?.into_iter().enumerate() {
        g.output(&position.to_string(), value)?;
    }
    Ok(g.finish())
}

fn session(
    backend: Backend,
    build: impl FnOnce(&mut Builder) -> Outcome<Vec<Value>>,
) -> Outcome<Session> {
    Ok(Session::builder().backend(backend).streams(Streams::AtMost(3)).build(graph(build)?)?)
}

/// A vector input of any length.
fn vector(g: &mut Builder, name: &str, dtype: DType) -> Outcome<Value> {
    let len = g.symbol(&format!("len({name})"));
    Ok(g.input(name, dtype, [len])?)
}

fn scalar(g: &mut Builder, name: &str, dtype: DType) -> Outcome<Value> {
    Ok(g.input(name, dtype, [0; 0])?)
}

fn list<T: Element>(values: impl IntoIterator<Item = T>) -> Tensor {
    let values: Vec<T> = values.into_iter().collect();
    Tensor::new([values.len()], values).expect("the shape is the length")
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug, E: std::fmt::Display>(result: Result<T, E>, expected: &str) {
    let message = result.map_err(|error| error.to_string()).expect_err(expected);
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}
