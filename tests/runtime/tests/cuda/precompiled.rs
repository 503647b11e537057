//! Sessions that have no compiler.

use streamloom::graph::Builder;
use streamloom::{Backend, DType, Precompiled, Session, SessionBuilder, SizeRanges, Tensor};
use streamloom_cuda_emulator::Emulator;
use streamloom_runtime_tests::{Case, Outcome, TOLERANCE, check_close, seeded};

/// Sessions that have nothing but what `file` holds, once it is written and read again.
fn with_only(file: &Precompiled) -> Outcome<SessionBuilder> {
    // SAFETY: a scenario has its process to itself, and no other thread is at work.
    unsafe { std::env::set_var("STREAMLOOM_NVRTC", "none") };
    // SAFETY: this process compiled it.
    let file = unsafe { Precompiled::from_bytes(file.to_bytes()) }?;
    Ok(Session::builder().backend(Backend::Cuda).kernel_cache(None).precompiled(file))
}

pub fn minilm_runs_at_every_length(_: &Emulator) -> Outcome {
    let model = Case::read("minilm")?.model;
    let builder = Session::builder();
    let graph = builder.import(&model)?;
    let length = graph.inputs()[0].shape[1].to_string();
    let file = builder.precompile(&graph, &["h100"], &SizeRanges::new().with(&length, 1..=48))?;
    let session = with_only(&file)?.build(graph)?;
    let reference = builder.backend(Backend::Cpu).load(&model)?;
    for len in 1..=48 {
        let inputs = [
            ("input_ids", Tensor::new([1, len], Vec::from_iter((2000i64..).take(len)))?),
            ("attention_mask", Tensor::new([1, len], vec![1i64; len])?),
            ("token_type_ids", Tensor::new([1, len], vec![0i64; len])?),
        ];
        let found = &session.run(inputs.clone())?["last_hidden_state"];
        let expected = &reference.run(inputs)?["last_hidden_state"];
        check_close(&format!("length {len}"), found, expected, TOLERANCE)?;
    }
    assert_eq!(session.stats().compiles, 0);
    Ok(())
}

pub fn the_winners_of_tuning_travel_with_the_file(_: &Emulator) -> Outcome {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [2, 512])?;
    let weights = g.constant(seeded(&[512, 16], 1))?;
    let y = g.matmul(x, weights)?;
    g.output("y", y)?;
    let graph = g.finish();
    let inputs = [("x", seeded(&[2, 512], 2))];

    let cache = tempfile::tempdir()?;
    let tuning = Session::builder().tune(true).kernel_cache(Some(cache.path().into()));
    let tuned = tuning.clone().backend(Backend::Cuda).build(graph.clone())?.run(inputs.clone())?;
    let file = tuning.precompile(&graph, &["h100", "t4"], &SizeRanges::new())?;
    let winners = Vec::from_iter(file.targets().map(|(name, _, winners)| (name, winners)));
    assert_eq!(winners, [("h100", 1), ("t4", 0)]);

    let session = with_only(&file)?.build(graph)?;
    assert_eq!(session.run(inputs)?["y"], tuned["y"]);
    assert_eq!((session.stats().compiles, session.stats().tuned_kernels), (0, 0));
    Ok(())
}
