//! Shapes that share a plan and its recording, and tensors that a recording is pointed at.

use streamloom::graph::Builder;
use streamloom::{Backend, DType, Outputs, Session, Streams, Tensor};
use streamloom_runtime_tests::{Outcome, is_full, seeded};

use crate::changing::{self, INPUTS, WIDTH};
use crate::load;
use crate::model::check;

/// Runs with the inputs and the outputs on the device or not, and gives the outputs' bytes.
fn answers(session: &Session, inputs: &[Tensor; 2], on_device: bool) -> Outcome<Vec<Vec<u8>>> {
    let mut call = session.call();
    for (name, input) in INPUTS.iter().zip(inputs) {
        call = match on_device {
            true => call.input(name, session.upload(input)?),
            false => call.input(name, input.clone()),
        };
    }
    let names = || session.outputs().iter().map(|port| &port.name);
    let outputs: Outputs =
        names().filter(|_| on_device).fold(call, |call, it| call.keep(it)).run()?;
    let bytes = |name: &String| {
        let kept = outputs.on_device(name).map(|it| session.download(it)).transpose()?;
        Ok(kept.unwrap_or_else(|| outputs[name.as_str()].clone()).as_bytes().to_vec())
    };
    names().map(bytes).collect()
}

pub fn a_shape_gives_the_bits_of_its_exact_plan(backend: Backend) -> Outcome {
    let graphs = if backend == Backend::Cpu { 24 } else { 1 + 5 * u64::from(is_full()) };
    for seed in 0..graphs {
        let builder = Session::builder().backend(backend).streams(Streams::AtMost(3));
        let changing = builder.build(changing::graph(seed, 7))?;
        let exact = builder.build(changing::graph(seed, 7))?;
        let mut rng = fastrand::Rng::with_seed(seed);
        for run in 0..24 {
            let inputs =
                [rng.usize(9..24), rng.usize(1..16)].map(|rows| seeded(&[rows, WIDTH], run));
            exact.plan(INPUTS.iter().zip(inputs.iter().map(Tensor::shape)))?;
            let got = answers(&changing, &inputs, seed % 2 == 0)?;
            assert!(got == answers(&exact, &inputs, false)?, "seed {seed}, run {run}");
        }
        assert!(changing.stats().plans < exact.stats().plans, "seed {seed}");
    }
    Ok(())
}

pub fn changing_shapes_share_plans_and_recordings(backend: Backend) -> Outcome {
    let session = load(backend)?;
    (1..=100).try_for_each(|len| check(&session, len, len as u64))?;
    let stats = session.stats();
    assert!(stats.plans <= 10 && stats.failed_recordings == 0, "{stats:?}");
    assert!(stats.updates >= 85, "{stats:?}");

    // A shape that stays is replayed as it is.
    (0..4).try_for_each(|seed| check(&session, 90, seed))?;
    let before = session.stats();
    check(&session, 90, 4)?;
    let after = session.stats();
    assert_eq!(after.replayed_runs, before.replayed_runs + 1);
    assert_eq!((after.plans, after.updates), (before.plans, before.updates));
    Ok(())
}

pub fn a_frequent_shape_gets_its_own_plan(backend: Backend) -> Outcome {
    let session = load(backend)?;
    [1, 2, 3, 4, 9, 10].into_iter().try_for_each(|len| check(&session, len, 0))?;
    assert_eq!(session.stats().plans, 5);
    (0..20).try_for_each(|run| check(&session, 9 + run % 2, 0))?;
    let stats = session.stats();
    assert_eq!(stats.plans, 7);
    (0..4).try_for_each(|run| check(&session, 9 + run % 2, 0))?;
    assert_eq!(session.stats().replayed_runs, stats.replayed_runs + 4);
    assert_eq!(session.stats().updates, stats.updates);
    Ok(())
}

pub fn large_tensors_are_used_where_they_lie(backend: Backend) -> Outcome {
    const LEN: usize = 1 << 18;
    let mut g = Builder::new();
    let [a, b] = ["a", "b"].map(|name| g.input(name, DType::I32, [LEN]));
    // Read backwards, so that the result cannot take the place of either.
    let [a, b] = [a?, b?].map(|x| g.slice(x, 0, -1, i64::MIN, -1));
    let sum = g.map([a?, b?], |[a, b]| a + b)?;
    g.output("sum", sum)?;
    let session = Session::builder().backend(backend).build(g.finish())?;

    let filled = |value: i32| Tensor::new([LEN], vec![value; LEN]);
    let mut terms = vec![session.upload(&filled(1)?)?];
    terms.push(terms[0].clone());
    session.trim();
    for at in 0..4 {
        let call = session.call().input("a", terms[at].clone()).input("b", terms[at + 1].clone());
        terms.push(call.keep("sum").run()?.on_device("sum").ok_or("it was kept")?.clone());
    }
    let five_tensors = 5 * 4 * LEN as u64;
    assert_eq!(session.stats().device_bytes, five_tensors, "the frame has no copy of any");
    for (term, expected) in terms.iter().zip([1, 1, 2, 3, 5, 8]) {
        assert_eq!(session.download(term)?, filled(expected)?);
    }
    Ok(())
}
