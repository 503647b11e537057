//! Shapes that depend on the values of inputs, or on what a kernel computed.

use streamloom::graph::Reduction;
use streamloom::{Backend, DType, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::{Test, assert_fails, list, scalar, session, vector};

pub const TESTS: &[Test] = &[
    ("nonzero feeds a gather", nonzero_feeds_a_gather),
    ("static stretches keep their plans", static_stretches_keep_their_plans),
    ("a shape from an input takes one plan", a_shape_from_an_input),
    ("a computed size is checked", a_computed_size_is_checked),
    ("sorting is stable, with NaN last", sorting),
    ("selecting gives the start of the sort", selecting),
];

fn filter(backend: Backend) -> Outcome<streamloom::Session> {
    session(backend, |g| {
        let x = vector(g, "x", DType::F32)?;
        let positive = g.map([x], |[x]| x.greater(0.0))?;
        let positions = g.nonzero(positive)?;
        let kept = g.gather(x, positions, 0)?;
        let total = g.reduce(kept, Reduction::Sum, &[0])?;
        Ok(vec![positions, g.map([kept], |[x]| x * 2.0)?, total])
    })
}

fn nonzero_feeds_a_gather(backend: Backend) -> Outcome {
    let session = filter(backend)?;
    let keeps: [fn(i32) -> bool; 4] = [|_| false, |at| at == 2, |_| true, |at| at % 3 == 1];
    for (len, keep) in [0, 1, 5, 300].into_iter().flat_map(|len| keeps.map(|keep| (len, keep))) {
        let x = list((0..len).map(|at| if keep(at) { at as f32 + 1.0 } else { -1.0 }));
        let outputs = session.run([("x", x)])?;
        let kept = (0..len).filter(|at| keep(*at));
        assert_eq!(outputs["0"], list(kept.clone()));
        assert_eq!(outputs["1"], list(kept.clone().map(|at| 2.0 * (at as f32 + 1.0))));
        assert_eq!(outputs["2"].as_slice::<f32>()?, [kept.map(|at| at as f32 + 1.0).sum::<f32>()]);
    }
    Ok(())
}

fn static_stretches_keep_their_plans(backend: Backend) -> Outcome {
    let session = filter(backend)?;
    let run = |kept: i32| session.run([("x", list((0..8).map(|at| (kept - at) as f32)))]);
    (0..3).try_for_each(|_| run(8).map(drop))?;
    let warm = session.stats();
    run(8)?;
    let again = session.stats();
    assert_eq!((again.plans, again.allocations), (warm.plans, warm.allocations));
    assert_eq!(again.replayed_runs - warm.replayed_runs, 2, "both stretches replay");
    assert_eq!(run(3)?["0"], list(0..3));
    let other = session.stats();
    assert_eq!((other.plans - again.plans, other.replayed_runs - again.replayed_runs), (1, 1));
    assert_fails(session.plan([("x", [8])]), "depend on data");
    Ok(())
}

fn a_shape_from_an_input(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::I32)?;
        let shape = g.input("shape", DType::I64, [2])?;
        let shape = g.read_ints(shape)?;
        let matrix = g.name("fold").reshape(x, shape)?;
        Ok(vec![g.transpose(matrix, &[1, 0])?])
    })?;
    let run = |shape: [i64; 2]| session.run([("x", list(0..6)), ("shape", list(shape))]);
    assert_eq!(run([2, 3])?["0"], Tensor::new([3, 2], vec![0, 3, 1, 4, 2, 5])?);
    assert_eq!(session.stats().issued_runs, 1);
    assert_eq!(run([3, 2])?["0"], Tensor::new([2, 3], vec![0, 2, 4, 1, 3, 5])?);
    for bad in [[4, 2], [-2, -3], [i64::MAX, i64::MAX]] {
        assert_fails(run(bad), "node `fold`");
    }
    Ok(())
}

fn a_computed_size_is_checked(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let n = scalar(g, "n", DType::I64)?;
        let len = g.name("length").map([n], |[n]| n * 3 - 6)?;
        let len = g.read_size(len)?;
        Ok(vec![g.iota(len)?])
    })?;
    let run = |n: i64| session.run([("n", Tensor::scalar(n))]);
    assert_fails(run(1), "`length[0]` is -3");
    assert_fails(run(1 << 40), "must be from 0 to");
    assert_eq!((&run(2)?["0"], &run(4)?["0"]), (&list(0..0), &list(0..6)));
    Ok(())
}

fn sorting(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let len = g.symbol("len");
        let x = g.input("x", DType::F32, [3.into(), len])?;
        let wide = g.map([x], |[x]| x.cast(DType::I64) * (1i64 << 33))?;
        Ok(vec![g.argsort(x, false)?, g.argsort(x, true)?, g.argsort(wide, false)?])
    })?;
    let mut rng = fastrand::Rng::with_seed(3);
    let choices = [f32::NAN, -f32::NAN, 0.0, -0.0, 1.0, -7.0, 2.5, -2.5];
    for len in [1, 2, 3, 8, 9, 257] {
        let x: Vec<f32> = (0..3 * len).map(|_| choices[rng.usize(..choices.len())]).collect();
        let outputs = session.run([("x", Tensor::new([3, len], x.clone())?)])?;
        let keys: [fn(f32) -> i64; 3] = [
            |x| if x.is_nan() { 99 } else { (x * 2.0) as i64 },
            |x| if x.is_nan() { -99 } else { (x * -2.0) as i64 },
            |x| x as i64,
        ];
        for ((_, order), key) in outputs.iter().zip(keys) {
            for (row, order) in x.chunks(len).zip(order.as_slice::<i32>()?.chunks(len)) {
                let mut expected: Vec<i32> = (0..len as i32).collect();
                expected.sort_by_key(|at| key(row[*at as usize]));
                assert_eq!(order, expected, "{row:?}");
            }
        }
    }
    Ok(())
}

fn selecting(backend: Backend) -> Outcome {
    let session = session(backend, |g| {
        let x = vector(g, "x", DType::F32)?;
        let count = scalar(g, "count", DType::I32)?;
        let count = g.read_size(count)?;
        Ok(vec![g.argsort_first(x, count, true)?])
    })?;
    let run = |x: &[f32], count: i32| {
        session.run([("x", list(x.iter().copied())), ("count", Tensor::scalar(count))])
    };
    let mut rng = fastrand::Rng::with_seed(5);
    let shuffled: Vec<f32> = (0..1500).map(|_| rng.i32(-99..99) as f32).collect();
    // Each of these beats all before it.
    let rising: Vec<f32> = (0..1500).map(|at| at as f32).collect();
    for x in [&shuffled[..], &rising, &shuffled[..257]] {
        let mut expected: Vec<i32> = (0..x.len() as i32).collect();
        expected.sort_by_key(|at| -x[*at as usize] as i32);
        for count in [0, 1, 3, 64, 257] {
            assert_eq!(run(x, count)?["0"].as_slice::<i32>()?, &expected[..count as usize]);
        }
    }
    assert_fails(run(&[1.0], 2), "cannot exceed");
    Ok(())
}
