//! Sessions that are compiled or prepared ahead, and that are loaded together.

use streamloom::graph::Builder;
use streamloom::{Backend, DType, ErrorKind, SizeRanges, Tensor};
use streamloom_runtime_tests::Outcome;

use crate::model::{check, graph};
use crate::{builder, footprint, load, together};

pub fn a_prepared_shape_plans_and_compiles_nothing(backend: Backend) -> Outcome {
    // A few shapes get a plan each, and many share those of ranges.
    for longest in [3, 90] {
        let session = load(backend)?;
        let mut reports = Vec::new();
        let sizes = SizeRanges::new().with("len", 1..=longest);
        session.prepare_reporting(&sizes, |done, total| reports.push((done, total)))?;
        assert_eq!(reports, Vec::from_iter((1..=longest).map(|done| (done, longest))));

        let before = session.stats();
        assert_eq!(before.issued_runs + before.replayed_runs, 0);
        // The last shape is frequent enough to have earned its own plan otherwise.
        (1..=longest).chain([2; 40]).try_for_each(|len| check(&session, len, 0))?;
        let after = session.stats();
        assert_eq!((after.plans, after.compiles), (before.plans, before.compiles));
    }
    Ok(())
}

/// A later GPU loads the first file's PTX, and one of the second's targets loads cubins.
pub fn precompiled_kernels_are_all_that_it_needs(backend: Backend) -> Outcome {
    let sizes = SizeRanges::new().with("len", 1..=40);
    for targets in [&["t4"][..], &["t4", "h100"]] {
        let file = builder(backend).precompile(&graph()?, targets, &sizes)?;
        let session = builder(backend).precompiled(file).build(graph()?)?;
        (1..=40).try_for_each(|len| check(&session, len, 0))?;
        assert_eq!(session.stats().compiles, 0, "{targets:?}");
    }
    Ok(())
}

pub fn preparing_touches_no_variable(backend: Backend) -> Outcome {
    let mut g = Builder::new();
    let step = g.step_counter("step")?;
    g.output("now", step)?;
    let session = builder(backend).build(g.finish())?;
    let start = session.variable("step")?;
    session.prepare(&SizeRanges::new())?;
    assert_eq!(session.variable("step")?, start);

    let before = session.stats();
    assert_eq!(session.run([] as [(&str, Tensor); 0])?["now"], Tensor::scalar(0i64));
    assert_eq!((session.stats().plans, session.stats().compiles), (before.plans, before.compiles));
    Ok(())
}

pub fn models_share_one_budget(backend: Backend) -> Outcome {
    // There is room for the weights of two, and for one long run at a time. The weights of the second alone fill it.
    let weights = load(backend)?.stats().device_bytes;
    let budget = footprint(backend, 120)? + weights;
    let mut g = Builder::new();
    let len = budget as usize / 4;
    let x = g.input("x", DType::F32, [len])?;
    let offsets = g.constant(Tensor::new([len], Vec::from_iter((0..len).map(|it| it as f32)))?)?;
    let y = g.map([x, offsets], |[x, offsets]| x + offsets)?;
    g.output("y", y)?;
    let graphs = [graph()?, g.finish(), graph()?];
    let members = graphs.map(|graph| (|| Ok(graph), None));
    let mut sessions = builder(backend).memory_budget(budget).build_together(members)?;
    assert_eq!(sessions.remove(1).unwrap_err().kind(), ErrorKind::OutOfMemory);

    let sessions = Result::<Vec<_>, _>::from_iter(sessions)?;
    together(4, |thread| {
        (0..6).try_for_each(|run| check(&sessions[thread as usize % 2], 120, run))
    })?;
    // Each counts the frames of both, and only its own weights.
    let peak = sessions[0].stats().peak_device_bytes;
    assert!(peak + weights <= budget, "{peak} and {weights} of {budget}");
    Ok(())
}
