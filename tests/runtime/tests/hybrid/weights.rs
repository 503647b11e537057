//! A weight is held once, whoever reads it.

use streamloom::graph::{Builder, Graph, Value, Window};
use streamloom::{Backend, DType, Session, Tensor};
use streamloom_runtime_tests::{Outcome, check_close, seeded};

use crate::{Test, graph, scalar, session};

pub const TESTS: &[Test] = &[
    ("equal weights are held once by branches, loops and what is outside them", equal_weights),
    ("filters that one branch reads in another way are held once", filters_read_in_two_ways),
];

const WIDTH: usize = 64;

fn assert_holds_once(session: &Session, weights: &Tensor) {
    let held = session.stats().device_bytes as usize;
    let once = weights.as_bytes().len();
    assert!((once..once + once / 8).contains(&held), "{held} bytes for weights of {once}");
}

/// Each call makes its own copy of the same weights.
fn reversal() -> Tensor {
    let element = |at: usize| f32::from(at / WIDTH + at % WIDTH == WIDTH - 1);
    Tensor::new([WIDTH; 2], (0..WIDTH * WIDTH).map(element).collect()).expect("a square")
}

fn reverse(g: &mut Builder, x: Value) -> Outcome<Value> {
    let weights = g.constant(reversal())?;
    Ok(g.matmul(x, weights)?)
}

fn row(g: &mut Builder) -> Outcome<Value> {
    Ok(g.input("x", DType::F32, [1, WIDTH])?)
}

fn reversing(times: usize) -> Outcome<Graph> {
    graph(|g| {
        let x = row(g)?;
        Ok(vec![(0..times).try_fold(x, |x, _| reverse(g, x))?])
    })
}

fn equal_weights(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = row(g)?;
        let flag = scalar(g, "flag", DType::Bool)?;
        let x = reverse(g, x)?;
        let x = g.if_else(flag, reversing(1)?, reversing(2)?, &[x])?[0];
        let one_trip = graph(|g| {
            let x = row(g)?;
            Ok(vec![g.constant(Tensor::scalar(false))?, reverse(g, x)?])
        })?;
        let starts = g.constant(Tensor::scalar(true))?;
        Ok(g.while_loop(starts, one_trip, &[x], &[])?)
    })?;
    assert_holds_once(&session, &reversal());
    let x = seeded(&[1, WIDTH], 0);
    let reversed = Tensor::new([1, WIDTH], x.as_slice::<f32>()?.iter().rev().copied().collect())?;
    for (flag, expected) in [(true, &reversed), (false, &x)] {
        let outputs = session.run([("x", x.clone()), ("flag", Tensor::scalar(flag))])?;
        assert_eq!(&outputs["0"], expected);
    }
    Ok(())
}

/// Left to itself, the branch that convolves would lay the filters out anew.
fn filters_read_in_two_ways(backend: Backend) -> Outcome {
    let filters = seeded(&[WIDTH, WIDTH, 1, 1], 1);
    let image = |g: &mut Builder| g.input("x", DType::F32, [1, WIDTH, 1, 1]);
    let convolving = graph(|g| {
        let x = image(g)?;
        let filters = g.constant(filters.clone())?;
        let point = Window { size: 1, stride: 1, dilation: 1, pads: [0.into(), 0.into()] };
        Ok(vec![g.conv(x, filters, 1, &[point.clone(), point])?])
    })?;
    let multiplying = graph(|g| {
        let x = image(g)?;
        let column = g.reshape(x, [WIDTH, 1])?;
        let filters = g.constant(filters.clone())?;
        let matrix = g.reshape(filters, [WIDTH; 2])?;
        let product = g.matmul(matrix, column)?;
        Ok(vec![g.reshape(product, [1, WIDTH, 1, 1])?])
    })?;
    let session = session(backend, |g| {
        let x = image(g)?;
        let flag = scalar(g, "flag", DType::Bool)?;
        Ok(g.if_else(flag, convolving, multiplying, &[x])?)
    })?;
    assert_holds_once(&session, &filters);
    let x = seeded(&[1, WIDTH, 1, 1], 2);
    let run = |flag| session.run([("x", x.clone()), ("flag", Tensor::scalar(flag))]);
    check_close("the two branches", &run(true)?["0"], &run(false)?["0"], 1e-5)
}
