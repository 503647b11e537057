//! Branches and loops.

use streamloom::graph::{Builder, Graph};
use streamloom::{Backend, DType, Session, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::{Test, assert_fails, graph, list, scalar, session, vector};

pub const TESTS: &[Test] = &[
    ("an untaken branch launches nothing", branches),
    ("a case picks one branch", cases),
    ("a loop makes 0, 1 and 100 trips", loops),
    ("a loop reads an outer tensor where it lies", outer_tensors),
    ("counted trips are queued together", counted),
    ("an endless loop is stopped", endless),
    ("bodies that do not fit are refused", misfits),
];

/// Repeats its input `times` times, each plus `times`, in a kernel called `name`.
fn repeater(name: &str, times: usize) -> Outcome<Graph> {
    graph(|g| {
        let x = vector(g, "x", DType::I32)?;
        let y = g.name(name).map([x], |[x]| x + times as i64)?;
        Ok(vec![g.concat(&vec![y; times], 0)?])
    })
}

fn branches(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I32)?;
        let limit = scalar(g, "limit", DType::I32)?;
        let large = g.map([limit], |[limit]| limit.greater(10))?;
        let y = g.if_else(large, repeater("then", 2)?, repeater("else", 1)?, &[x])?[0];
        Ok(vec![g.map([y], |[y]| y * 10)?])
    })?;
    for (limit, taken, untaken, expected) in
        [(11, "then", "else", vec![30, 40, 30, 40]), (0, "else", "then", vec![20, 30])]
    {
        let inputs = [("x", list([1, 2])), ("limit", Tensor::scalar(limit))];
        assert_eq!(session.run(inputs.clone())?["0"], list(expected));
        let (_, trace) = session.trace(inputs)?;
        let ran = |name: &str| trace.spans().iter().any(|span| *span.label == *name);
        assert!(ran(taken) && !ran(untaken), "{:?}", trace.spans());
    }
    Ok(())
}

fn cases(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I32)?;
        let index = scalar(g, "index", DType::I64)?;
        let unchanged = graph(|g| Ok(vec![vector(g, "x", DType::I32)?]))?;
        Ok(g.name("pick").case(
            index,
            vec![unchanged, repeater("one", 1)?, repeater("three", 3)?],
            &[x],
        )?)
    })?;
    let run = |index: i64| session.run([("x", list([5])), ("index", Tensor::scalar(index))]);
    for (index, expected) in [(2, vec![8; 3]), (0, vec![5]), (1, vec![6]), (2, vec![8; 3])] {
        assert_eq!(run(index)?["0"], list(expected));
    }
    assert_fails(run(3), "node `pick`: the index must pick a branch");
    assert_fails(run(-1), "node `pick`: the index must pick a branch");
    Ok(())
}

/// Counts up to `trips`, appending each count to a list and collecting its square.
fn counter(g: &mut Builder) -> Outcome<Vec<streamloom::graph::Value>> {
    let body = graph(|g| {
        let count = scalar(g, "count", DType::I32)?;
        let seen = vector(g, "seen", DType::I32)?;
        let trips = scalar(g, "trips", DType::I32)?;
        let next = g.map([count], |[count]| count + 1)?;
        let item = g.reshape(count, [1])?;
        let goes_on = g.map([next, trips], |[next, trips]| next.less(trips))?;
        Ok(vec![goes_on, next, g.concat(&[seen, item], 0)?, g.map([count], |[x]| x * x)?])
    })?;
    let trips = scalar(g, "trips", DType::I32)?;
    let state = [g.constant(Tensor::scalar(0))?, g.constant(list([-1]))?];
    let starts = g.map([trips], |[trips]| trips.greater(0))?;
    Ok(g.name("count").while_loop(starts, body, &state, &[trips])?)
}

fn loops(backend: Backend) -> Outcome {
    let session = session(backend, counter)?;
    for trips in [0, 1, 100, 1, 0] {
        let outputs = session.run([("trips", Tensor::scalar(trips))])?;
        assert_eq!(outputs["0"], Tensor::scalar(trips));
        assert_eq!(outputs["1"], list(-1..trips));
        assert_eq!(outputs["2"], list((0..trips).map(|count| count * count)));
    }
    Ok(())
}

/// Each trip adds one row of a large table to a total.
fn outer_tensors(backend: Backend) -> Outcome {
    const ROWS: usize = 1 << 19;
    let session = session(backend, |g| {
        let body = graph(|g| {
            let count = scalar(g, "count", DType::I32)?;
            let total = scalar(g, "total", DType::I32)?;
            let table = vector(g, "table", DType::I32)?;
            let row = g.gather(table, count, 0)?;
            let next = g.map([count], |[count]| count + 1)?;
            let goes_on = g.map([next], |[next]| next.less(20))?;
            Ok(vec![goes_on, next, g.map([total, row], |[total, row]| total + row)?])
        })?;
        let table = vector(g, "table", DType::I32)?;
        let zero = g.constant(Tensor::scalar(0))?;
        let starts = g.constant(Tensor::scalar(true))?;
        Ok(g.while_loop(starts, body, &[zero, zero], &[table])?)
    })?;
    let outputs = session.run([("table", list(0..ROWS as i32))])?;
    assert_eq!(outputs["1"], Tensor::scalar(190));
    // The table, and the staging that it went through once. No arena has a copy.
    let tables = session.stats().peak_device_bytes as f64 / (4 * ROWS) as f64;
    assert!(tables < 2.1, "{tables} tables");
    Ok(())
}

fn endless(backend: Backend) -> Outcome {
    let session = Session::builder().backend(backend).max_trips(5).build(graph(counter)?)?;
    let run = |trips: i32| session.run([("trips", Tensor::scalar(trips))]);
    assert_fails(run(i32::MAX), "in node `count`: the loop has not ended after 5 trips");
    assert_eq!(run(5)?["0"], Tensor::scalar(5));
    Ok(())
}

fn misfits(_: Backend) -> Outcome {
    let g = &mut Builder::new();
    let flag = scalar(g, "flag", DType::Bool)?;
    let x = vector(g, "x", DType::I32)?;
    let y = vector(g, "y", DType::F32)?;
    let flat =
        graph(|g| Ok(vec![(vector(g, "x", DType::I32)?, g.constant(Tensor::scalar(1))?).1]))?;
    assert_fails(g.if_else(flag, repeater("a", 1)?, flat, &[x]), "rank 0 and rank 1");
    assert_fails(g.if_else(flag, repeater("a", 1)?, repeater("b", 1)?, &[y]), "is given float32");
    assert_fails(g.if_else(x, repeater("a", 1)?, repeater("b", 1)?, &[x]), "must be bool");
    assert_fails(
        g.while_loop(flag, repeater("a", 1)?, &[x], &[]),
        "a condition and then the next state",
    );
    Ok(())
}

/// Each trip adds a row of `table` to the state, and collects the sum.
fn counted(backend: Backend) -> Outcome {
    const ROWS: usize = 1500;
    let body = graph(|g| {
        let row = scalar(g, "row", DType::I32)?;
        let sum = g.input("sum", DType::I32, [2])?;
        let table = g.input("table", DType::I32, [ROWS, 2])?;
        let picked = g.name("pick").gather(table, row, 0)?;
        let sum = g.map([sum, picked], |[sum, picked]| sum + picked)?;
        Ok(vec![g.map([row], |[row]| row + 1)?, sum, sum])
    })?;
    let session = session(backend, |g| {
        let trips = scalar(g, "trips", DType::I32)?;
        let trips = g.read_size(trips)?;
        let state = [scalar(g, "row", DType::I32)?, g.input("sum", DType::I32, [2])?];
        let table = g.input("table", DType::I32, [ROWS, 2])?;
        Ok(g.name("rows").repeat(trips, body, &state, &[table])?)
    })?;
    let start = session.upload(&list([5, 0]))?;
    let run = |row: i32, trips: i32| {
        let table = Tensor::new([ROWS, 2], (0..ROWS as i32).flat_map(|row| [1, row]).collect())?;
        let inputs =
            [("trips", Tensor::scalar(trips)), ("row", Tensor::scalar(row)), ("table", table)];
        session.call().inputs(inputs).input("sum", start.clone()).run()
    };
    for trips in [3, 0, 1, 1100, 3] {
        let sums = |done: i32| [5 + done, done * (done - 1) / 2];
        let outputs = run(0, trips)?;
        assert_eq!(outputs["1"], list(sums(trips)));
        assert_eq!(
            outputs["2"],
            Tensor::new([trips as usize, 2], (1..=trips).flat_map(sums).collect())?
        );
        // Only the first of these trips fails.
        assert_fails(run(-(ROWS as i32) - 1, 4), "in node `rows`");
    }
    assert_eq!(session.download(&start)?, list([5, 0]));
    assert_fails(run(0, 1_000_000), "node `pick` has 1500 entries");
    assert_fails(run(0, 1_000_001), "which is the session's limit");
    Ok(())
}
