//! Tensors that outlive a run.

use streamloom::plan::Command;
use streamloom::{Backend, DType, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::{Test, assert_fails, list, scalar, session, vector};

pub const TESTS: &[Test] = &[
    ("a variable gains exactly 1 in each run", counts_runs),
    ("threads take turns with a variable", threads),
    ("two variables swap", swap),
    ("a variable is read and written across stretches", across_stretches),
];

fn counts_runs(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let (x, total) = (g.input("x", DType::F32, [3])?, g.variable("total", list([0.0f32; 3]))?);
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
        let (a, b) = (g.variable("a", list([1, 2]))?, g.variable("b", list([3, 4]))?);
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
        let (x, gain) = (vector(g, "x", DType::I32)?, scalar(g, "gain", DType::I32)?);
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
