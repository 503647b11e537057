//! Tensors that outlive a run.

use streamloom::graph::Reduction;
use streamloom::plan::Command;
use streamloom::{Backend, DType, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::{Test, assert_fails, list, scalar, session, vector};

pub const TESTS: &[Test] = &[
    ("a variable gains exactly 1 in each run", counts_runs),
    ("threads take turns with a variable", threads),
    ("two variables swap", swap),
    ("a variable is read and written across stretches", across_stretches),
    ("a failed run changes no variable", failed_runs),
];

fn counts_runs(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = g.input("x", DType::F32, [3])?;
        let total = g.variable("total", list([0.0f32; 3]))?;
        let next = g.map([total, x], |[total, x]| total + x)?;
        g.assign(total, next)?;
        Ok(vec![next, g.step_counter("step")?])
    })?;
    let plan = session.plan([("x", [3])])?;
    assert!(plan.labels().all(|(_, label)| **label != *"assign total"), "it is updated in place");
    assert!(plan.program().streams.iter().flatten().any(|it| matches!(it, Command::Launch(_))));
    // The first run is issued, the second recorded, and the rest replayed; one is traced.
    for run in 0..7 {
        let inputs = [("x", list([1.0f32, 2.0, 3.0]))];
        let outputs = if run == 4 { session.trace(inputs)?.0 } else { session.run(inputs)? };
        let expected = list([1.0, 2.0, 3.0].map(|x: f32| x * (run + 1) as f32));
        assert_eq!((&outputs["0"], &outputs["1"]), (&expected, &Tensor::scalar(run as i64)));
        assert_eq!(session.variable("total")?, expected);
    }
    assert_eq!(
        (session.variable("step")?, session.stats().replayed_runs),
        (Tensor::scalar(7i64), 5)
    );

    session.set_variable("total", &list([10.0f32; 3]))?;
    assert_eq!(session.run([("x", list([1.0f32; 3]))])?["0"], list([11.0f32; 3]));
    assert_fails(session.set_variable("total", &list([1.0f32])), "cannot be set to");
    assert_fails(session.variable("other"), "no variable called `other`");
    assert_fails(session.run([("x", list([1.0f32]))]), "input `x`");
    assert_eq!(session.variable("step")?, Tensor::scalar(8i64), "a refused run does not count");
    Ok(())
}

fn failed_runs(backend: Backend) -> Outcome {
    for has_late_shape in [false, true] {
        let session = session(backend, |g| {
            let mut indices = vector(g, "indices", DType::I32)?;
            if has_late_shape {
                let positions = g.nonzero(indices)?;
                indices = g.gather(indices, positions, 0)?;
            }
            let table = g.constant(list([1, 10, 100]))?;
            let entries = g.gather(table, indices, 0)?;
            let gain = g.reduce(entries, Reduction::Sum, &[0])?;
            // One is updated in place, and one by a copy. The third is not a whole number of words.
            let total = g.variable("total", list([0]))?;
            let previous = g.variable("previous", list([-1]))?;
            let bytes = g.variable("bytes", list([0u8; 3]))?;
            let sum = g.map([total, gain], |[total, gain]| total + gain)?;
            let more = g.map([bytes], |[bytes]| bytes + 1)?;
            g.assign(total, sum)?;
            g.assign(previous, total)?;
            g.assign(bytes, more)?;
            Ok(vec![sum])
        })?;
        let state = || ["total", "previous", "bytes"].map(|name| session.variable(name).unwrap());
        let wrong_shape = session.upload(&list([0, 0]))?;
        // Issued, recorded and replayed.
        for run in 1..=3 {
            let before = state();
            assert_fails(session.run([("indices", list([7]))]), "out of range");
            assert_fails(session.trace([("indices", list([7]))]), "out of range");
            let call = session.call().input("indices", list([1]));
            // SAFETY: nothing else uses the destination.
            assert_fails(unsafe { call.output_into("0", &wrong_shape) }.run(), "cannot go into");
            assert_eq!(state(), before);
            assert_eq!(session.run([("indices", list([1]))])?["0"], list([10 * run]));
        }
        assert_eq!(state(), [list([30]), list([20]), list([3u8; 3])]);
    }
    Ok(())
}

fn threads(backend: Backend) -> Outcome {
    let session = session(backend, |g| Ok(vec![g.step_counter("step")?]))?;
    let client = || -> Vec<i64> {
        let run = |_| session.call().run().unwrap()["0"].as_slice::<i64>().unwrap()[0];
        (0..25).map(run).inspect(|_| drop(session.variable("step").unwrap())).collect()
    };
    let mut seen: Vec<i64> = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(client))
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    });
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..200), "each run sees a step of its own");
    Ok(())
}

fn swap(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let a = g.variable("a", list([1, 2]))?;
        let b = g.variable("b", list([3, 4]))?;
        let reversed = g.slice(a, 0, -1, i64::MIN, -1)?;
        g.assign(a, b)?;
        g.assign(b, reversed)?;
        Ok(vec![a])
    })?;
    for expected in [[1, 2], [3, 4], [2, 1], [4, 3], [1, 2]] {
        let outputs = session.call().keep("0").run()?;
        assert_eq!(session.download(outputs.on_device("0").ok_or("it was kept")?)?, list(expected));
    }
    Ok(())
}

fn across_stretches(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I32)?;
        let gain = scalar(g, "gain", DType::I32)?;
        let floor = g.variable("floor", Tensor::scalar(0))?;
        let above = g.map([x, floor], |[x, floor]| x.greater(floor))?;
        let positions = g.nonzero(above)?;
        let raised = g.map([floor, gain], |[floor, gain]| floor + gain)?;
        g.assign(floor, raised)?;
        Ok(vec![g.map([positions, floor], |[at, floor]| at + floor * 100)?])
    })?;
    for floor in 0..4 {
        let outputs = session.run([("x", list(1..4)), ("gain", Tensor::scalar(1))])?;
        assert_eq!(outputs["0"], list((floor..3).map(|at| at + floor * 100)));
    }
    Ok(())
}
