//! The example pack, at every size and among other kernels.

use libtest_mimic::Trial;
use streamloom::graph::Builder;
use streamloom::pack::Pack;
use streamloom::{Backend, DType, Streams};
use streamloom_runtime_tests::{BACKENDS, Outcome, is_full, on_every_backend, trial, when};

use crate::support::{
    axpy, builder, check_axpy, example_folder, graph_of, numbers, refused, vector,
};

pub fn trials() -> Vec<Trial> {
    let huge = BACKENDS.map(|backend| {
        when(
            backend != Backend::Cuda || is_full(),
            trial(backend, "example::2^24 + 1 elements", huge),
        )
    });
    [
        on_every_backend("example::sizes", sizes),
        on_every_backend("example::large, small, large", variants),
        on_every_backend("example::bad shapes are refused", bad_shapes),
        on_every_backend("example::beside generated kernels on four streams", streams),
        huge.into(),
        vec![trial(Backend::Cpu, "example::a missing dialect is refused", missing_dialect)],
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn sizes(backend: Backend) -> Outcome {
    let session = builder(backend).build(graph_of(&axpy()?.with_float("alpha", -3.0)?)?)?;
    // Three runs each: issued, recorded and replayed.
    [0, 1, 31, 32, 33, 1000]
        .repeat(3)
        .into_iter()
        .try_for_each(|n| check_axpy(&session, n, -3.0))?;
    assert!(session.plan([("x", [0]), ("y", [0])])?.program().kernels.is_empty());
    // CUDA takes any block. WGSL has blocks of 32, 64 and 256 compiled in.
    let compiles = match backend {
        Backend::Cpu => 0,
        Backend::Cuda => 2,
        _ => 3,
    };
    assert_eq!(session.stats().compiles, compiles);
    Ok(())
}

fn huge(backend: Backend) -> Outcome {
    check_axpy(&builder(backend).build(graph_of(&axpy()?)?)?, (1 << 24) + 1, 1.0)
}

fn variants(backend: Backend) -> Outcome {
    let session = builder(backend).build(graph_of(&axpy()?)?)?;
    for (n, variant, block) in [
        (5000, "axpy_long", 256),
        (32, "axpy_short", 32),
        (5000, "axpy_long", 256),
        (33, "axpy_long", 64),
    ] {
        check_axpy(&session, n, 1.0)?;
        let plan = session.plan([("x", [n]), ("y", [n])])?;
        let kernels: Vec<_> =
            plan.program().kernels.iter().map(|it| (&*it.name, it.block[0])).collect();
        assert_eq!(kernels, [(variant, if backend == Backend::Cpu { 1 } else { block })]);
    }
    Ok(())
}

fn bad_shapes(backend: Backend) -> Outcome {
    let pack = axpy()?;
    let mut g = Builder::new();
    let [four, five] = [g.input("four", DType::F32, [4])?, g.input("five", DType::F32, [5])?];
    let [matrix, ints] =
        [g.input("matrix", DType::F32, [2, 2])?, g.input("ints", DType::I32, [4])?];
    refused(g.call(&pack, &[four, five]), "pack `axpy`: input `y` has 5 along `n`, but `x` has 4");
    refused(g.call(&pack, &[four, matrix]), "input `y` must have rank 1, but its shape is [2, 2]");
    refused(g.call(&pack, &[ints, four]), "input `x` must be float32, not int32");
    refused(g.call(&pack, &[four]), "it takes 2 inputs, not 1");

    let session = builder(backend).build(graph_of(&pack)?)?;
    for (x, y) in [(16, 12), (0, 3), (3, 0)] {
        let run = session.run([("x", vector(&numbers(x, 1))), ("y", vector(&numbers(y, 2)))]);
        refused(run, &format!("input `y` has {y} along `n`, but `x` has {x}"));
    }
    check_axpy(&session, 16, 1.0)
}

fn missing_dialect(backend: Backend) -> Outcome {
    // SAFETY: it is refused before it runs.
    let pack = unsafe { Pack::load(example_folder().join("axpy.json")) }?;
    refused(
        builder(backend).build(graph_of(&pack)?),
        "pack `axpy` has no host function for the cpu backend",
    );
    Ok(())
}

/// Four arms of generated kernel, pack, generated kernel, joined by packs. Views and constants feed them.
fn streams(backend: Backend) -> Outcome {
    let pack = axpy()?;
    let mut g = Builder::new();
    let n = 600;
    let x = g.input("x", DType::F32, [2, n / 2])?;
    let turned = g.transpose(x, &[1, 0])?;
    let flat = g.reshape(turned, &[n.into()])?;
    let bias = numbers(n, 9);
    let constant = g.constant(vector(&bias))?;
    let mut total = g.call(&pack, &[constant, constant])?[0];
    for arm in 1..=4 {
        let before = g.map([flat], |[x]| x + f64::from(arm))?;
        let middle = g.call(&pack.with_float("alpha", arm.into())?, &[before, flat])?[0];
        let after = g.map([middle], |[x]| x.abs())?;
        total = g.call(&pack, &[after, total])?[0];
    }
    g.output("total", total)?;
    let session =
        builder(backend).streams(Streams::custom(4, |it| it.index % 4)).build(g.finish())?;
    for seed in 0..5 {
        let x = numbers(n, seed);
        let expected = (0..n).map(|i| {
            let x = x[i % 2 * (n / 2) + i / 2];
            2.0 * bias[i]
                + [1.0, 2.0, 3.0, 4.0].map(|arm| (arm * (x + arm) + x).abs()).iter().sum::<f32>()
        });
        let outputs = session.run([("x", streamloom::Tensor::new([2, n / 2], x.clone())?)])?;
        assert_eq!(outputs["total"].as_slice::<f32>()?, Vec::from_iter(expected));
    }
    assert_eq!(session.plan([("x", [2, n / 2])])?.summary().streams, 4);
    assert_eq!(session.stats().replayed_runs, 4);
    Ok(())
}
