//! Real models at many shapes.

use libtest_mimic::Trial;
use streamloom::graph::{Builder, Graph, Reduction};
use streamloom::{Backend, DType, Session, Tensor, npy};
use streamloom_runtime_tests::{
    BACKENDS, Case, Outcome, check_close, has_zoo, is_full, seeded, slow, trial, when,
};

#[path = "../../../../crates/streamloom/examples/generate.rs"]
#[expect(dead_code, reason = "the test gives the tokens, and needs no `main`")]
mod generate;

pub fn trials() -> Vec<Trial> {
    let mut trials = vec![
        trial(Backend::Cpu, "distilgpt2 generates", generates),
        slow(trial(Backend::Vulkan, "distilgpt2 generates", generates)),
        trial(Backend::Wgpu, "distilgpt2 generates", generates),
        trial(Backend::Cpu, "minilm over 200 lengths", minilm),
        slow(trial(Backend::Vulkan, "minilm over 200 lengths", minilm)),
        slow(trial(Backend::Wgpu, "minilm over 200 lengths", minilm)),
    ];
    trials.extend(BACKENDS.map(|backend| trial(backend, "If, Loop and Scan", control_flow)));
    let attention = BACKENDS.map(|backend| trial(backend, "attention over 200 lengths", attention));
    trials.into_iter().map(|trial| when(has_zoo(), trial)).chain(attention).collect()
}

fn control_flow(backend: Backend) -> Outcome {
    let cases = [Case::read("control_flow")?, Case::read("control_flow.once")?];
    let session = Session::builder().backend(backend).load(&cases[0].model)?;
    [0, 1, 0].into_iter().try_for_each(|case| cases[case].run(&session))
}

fn generates(backend: Backend) -> Outcome {
    let case = Case::read("distilgpt2")?;
    let session = Session::builder().backend(backend).load(&case.model)?;
    case.run(&session)?;
    let greedy = npy::read_npz(case.model.with_extension("greedy.npz"))?;
    let tokens = |at: usize| {
        greedy[at]
            .1
            .as_slice::<i64>()
            .map(|it| it.iter().map(|token| *token as u32).collect::<Vec<_>>())
    };
    let prompt = tokens(0)?;
    let expected = tokens(1)?;
    let count = if backend == Backend::Cpu || is_full() { expected.len() } else { 4 };
    assert_eq!(
        generate::generate(&session, &prompt, count)?,
        [&prompt, &expected[..count]].concat()
    );
    Ok(())
}

/// Runs every length from 1 to 200 in a shuffled order, within a budget that the longest just fits.
fn over_lengths(
    backend: Backend,
    graph: Graph,
    inputs: impl Fn(usize) -> Vec<(&'static str, Tensor)>,
    check: impl Fn(usize, &Tensor) -> Outcome,
) -> Outcome {
    // Without the cache on disk, every kernel that a session needs counts as a compile.
    let builder = Session::builder().backend(backend).kernel_cache(None);
    let single = builder.build(graph.clone())?;
    single.run(inputs(200))?;
    let compiles = single.stats().compiles;
    let budget = single.stats().device_bytes * 101 / 100;
    drop(single);

    let session = builder.memory_budget(budget).build(graph)?;
    let mut lengths: Vec<usize> = (1..=200).collect();
    fastrand::Rng::with_seed(2).shuffle(&mut lengths);
    let mut after_longest = None;
    for len in lengths {
        let outputs = session.run(inputs(len))?;
        check(len, outputs.iter().next().ok_or("it has an output")?.1)?;
        after_longest = after_longest.or((len == 200).then(|| session.stats().allocations));
    }
    let stats = session.stats();
    eprintln!("{backend}: {compiles} compiles for one length, and {} for 200", stats.compiles);
    assert!(stats.compiles <= 3 * compiles, "{} compiles, against {compiles}", stats.compiles);
    assert!(stats.peak_device_bytes <= budget);
    assert_eq!(Some(stats.allocations), after_longest, "nothing is allocated after the longest");
    Ok(())
}

/// Only the first token is attended to, so its state is the same at every length.
fn minilm(backend: Backend) -> Outcome {
    let case = Case::read("minilm.1x1")?;
    let first = |name: &str| {
        case.inputs.iter().find(|it| it.0 == name).unwrap().1.as_slice::<i64>().unwrap()[0]
    };
    let inputs = |len| {
        let row = |name| {
            Tensor::new(
                [1, len],
                (0..len).map(|at| if at == 0 { first(name) } else { 0 }).collect(),
            )
            .unwrap()
        };
        ["input_ids", "attention_mask", "token_type_ids"].map(|name| (name, row(name))).to_vec()
    };
    over_lengths(backend, streamloom::onnx::load(&case.model)?, inputs, |len, states| {
        let first = Tensor::new([1, 1, 384], states.as_slice::<f32>()?[..384].to_vec())?;
        check_close(&format!("length {len}"), &first, &case.expected[0].1, 1e-4)
    })
}

/// One small attention layer, which the emulator can run at every length.
fn attention(backend: Backend) -> Outcome {
    let g = &mut Builder::new();
    let len = g.symbol("len");
    let x = g.input("x", DType::F32, [len, 8.into()])?;
    let weights = g.constant(seeded(&[8, 8], 1))?;
    let queries = g.matmul(x, weights)?;
    let keys = g.transpose(x, &[1, 0])?;
    let scores = g.matmul(queries, keys)?;
    let powers = g.map([scores], |[x]| x.exp())?;
    let total = g.reduce(powers, Reduction::Sum, &[1])?;
    let shares = g.map([powers, total], |[x, total]| x / total)?;
    let mixed = g.matmul(shares, x)?;
    let mean = g.mean(mixed, &[1])?;
    let y = g.map([mixed, mean], |[x, mean]| x - mean)?;
    g.output("y", y)?;
    let graph = std::mem::take(g).finish();
    let reference = Session::builder().backend(Backend::Cpu).threads(1).build(graph.clone())?;
    let inputs = |len| vec![("x", seeded(&[len, 8], len as u64))];
    over_lengths(backend, graph, inputs, |len, y| {
        check_close(&format!("length {len}"), y, &reference.run(inputs(len))?["y"], 1e-5)
    })
}
