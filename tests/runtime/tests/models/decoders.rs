//! Real models at shapes that keep changing: MiniLM's lengths, and the steps of decoders.

use libtest_mimic::Trial;
use streamloom::{
    AnyTensor, Backend, DType, DeviceInfo, Outputs, Port, Sequence, Session, Stats, Tensor,
};
use streamloom_plan::{Options, Planner, RangePlan};
use streamloom_runtime_tests::{BACKENDS, Case, Outcome, check_close, slow, trial, values};

const PROMPT: [i64; 8] = [504, 1450, 970, 288, 835, 253, 1789, 314];

pub fn trials() -> impl Iterator<Item = Trial> {
    let mut slower = vec![
        trial(Backend::Cpu, "smollm2 with kept tensors shares its plans", kept_cache),
        trial(Backend::Cpu, "smollm2_int4 on eight threads", eight_threads),
        trial(Backend::Cpu, "a carried cache takes no row with a gap", a_gap_is_refused),
    ];
    for backend in BACKENDS {
        for name in ["two_layers_int4", "two_layers_q4f16"] {
            let test = move |backend| carried_as_passed(backend, name);
            slower.push(trial(backend, &format!("{name} carries its cache"), test));
        }
    }
    let quick = trial(Backend::Cpu, "minilm over 200 lengths shares its plans", lengths);
    let planned = ["minilm", "minilm_f16"].map(|name| {
        Trial::test(format!("{name} needs few ranges on an H100"), move || lengths_on_an_h100(name))
    });
    slower.push(Trial::test("a step of smollm2_q4f16 is few launches", launches_on_an_h100));
    slower.into_iter().map(slow).chain([quick]).chain(planned)
}

#[track_caller]
fn check_shared(stats: &Stats, runs: u64) {
    assert!(stats.plans <= 16 && stats.replayed_runs * 100 >= runs * 85, "{stats:?}");
}

fn row(values: impl IntoIterator<Item = i64>) -> Tensor {
    let values = Vec::from_iter(values);
    Tensor::new([1, values.len()], values).expect("a row")
}

fn lengths(backend: Backend) -> Outcome {
    let model = Case::read("minilm")?.model;
    let session = Session::builder().backend(backend).load(&model)?;
    let exact = Session::builder().backend(backend).load(&model)?;
    let mut lengths = Vec::from_iter(1..=200);
    fastrand::Rng::with_seed(0).shuffle(&mut lengths);
    for (run, len) in lengths.into_iter().enumerate() {
        let inputs = [
            ("input_ids", row(1000..1000 + len)),
            ("attention_mask", row((0..len).map(|_| 1))),
            ("token_type_ids", row((0..len).map(|_| 0))),
        ];
        let outputs = session.run(inputs.clone())?;
        if run % 20 == 0 {
            exact.plan(inputs.iter().map(|(name, tensor)| (name, tensor.shape())))?;
            assert!(outputs == exact.run(inputs)?, "length {len}");
        }
    }
    check_shared(&session.stats(), 200);
    Ok(())
}

/// A GPU's kernels take other launches as sizes grow, and each such change needs a range of its own.
fn lengths_on_an_h100(name: &str) -> Outcome {
    let graph = streamloom::onnx::load(Case::read(name)?.model)?;
    let varying = [graph.inputs()[0].shape[1].symbol().ok_or("the length is open")?.clone()];
    let planner = Planner::new(graph, &DeviceInfo::h100())?.0;
    let mut lengths = Vec::from_iter(1..=200);
    fastrand::Rng::with_seed(0).shuffle(&mut lengths);
    let mut ranges: Vec<RangePlan> = Vec::new();
    for len in lengths {
        let bindings = planner.signature().bind(&[&[1, len][..]; 3])?;
        if !ranges.iter().any(|range| planner.resize(range, &bindings, None).is_some()) {
            let room = planner.room(&bindings, &varying);
            ranges.push(planner.plan_range(&bindings, room, &Options::default())?);
        }
    }
    // A session gives its first four shapes plans of their own.
    assert!(ranges.len() + 4 <= 16, "{} ranges", ranges.len());
    Ok(())
}

fn launches_on_an_h100() -> Outcome {
    let case = Case::read("smollm2_q4f16")?;
    let builder = Session::builder();
    let graph = builder.import(&case.model)?;
    let shapes = case.shapes().map(|(name, shape)| match (name, shape) {
        ("attention_mask", _) => (name, vec![1, 501]),
        (_, [_, heads, _, width]) => (name, vec![1, *heads, 500, *width]),
        _ => (name, vec![1, 1]),
    });
    let launches = builder.plan_for(&DeviceInfo::h100(), graph, shapes)?.summary().kernels;
    assert!(launches <= 190, "{launches} launches");
    Ok(())
}

/// The inputs of a decoder besides its cache, for `tokens` that follow `seen` others.
fn step_inputs(ports: &[Port], tokens: &[i64], seen: usize) -> Vec<(&'static str, Tensor)> {
    let total = (seen + tokens.len()) as i64;
    let mut inputs = vec![
        ("input_ids", row(tokens.iter().copied())),
        ("attention_mask", row((0..total).map(|_| 1))),
        ("position_ids", row(seen as i64..total)),
    ];
    inputs.retain(|(name, _)| ports.iter().any(|port| port.name == *name));
    inputs
}

/// The empty cache of a case's prompt: each input, with the output that feeds it.
fn empty_cache(case: &Case) -> Vec<(String, String, AnyTensor)> {
    let cache = case.inputs.iter().filter(|(name, _)| name.starts_with("past"));
    let output = |name: &str| name.replace("past_key_values", "present");
    cache.map(|(name, empty)| (name.clone(), output(name), empty.clone().into())).collect()
}

fn carrying(backend: Backend, case: &Case) -> Outcome<Session> {
    let mut builder = Session::builder().backend(backend);
    for (input, output, _) in empty_cache(case) {
        builder = builder.carry_growing(&output, &input, 2);
    }
    Ok(builder.load(&case.model)?)
}

fn likeliest(outputs: &Outputs) -> i64 {
    let logits = &outputs["logits"];
    let all = values(logits);
    let last = &all[all.len() - logits.shape()[2]..];
    (0..).zip(last).max_by(|a, b| a.1.total_cmp(b.1)).expect("a vocabulary").0
}

/// Takes a step whose cache passes from outputs to inputs as tensors on the device.
fn step_with_kept_cache(
    session: &Session,
    cache: &mut [(String, String, AnyTensor)],
    tokens: &[i64],
) -> Outcome<Outputs> {
    let seen = cache[0].2.shape()[2];
    let mut call = session.call().inputs(step_inputs(session.inputs(), tokens, seen));
    for (input, output, past) in &*cache {
        call = call.input(input, past.clone()).keep(output);
    }
    let outputs = call.run()?;
    for (_, output, past) in cache {
        *past = outputs.on_device(output).ok_or("it was kept")?.clone().into();
    }
    Ok(outputs)
}

fn step(session: &Session, sequence: &mut Sequence, tokens: &[i64]) -> Outcome<Outputs> {
    Ok(sequence.run(step_inputs(session.inputs(), tokens, sequence.len()))?)
}

fn kept_cache(backend: Backend) -> Outcome {
    let case = Case::read("smollm2")?;
    let session = Session::builder().backend(backend).load(&case.model)?;
    let mut cache = empty_cache(&case);
    let mut tokens = PROMPT.to_vec();
    for _ in 0..200 {
        tokens = vec![likeliest(&step_with_kept_cache(&session, &mut cache, &tokens)?)];
    }
    check_shared(&session.stats(), 200);
    Ok(())
}

/// The two lay their caches out differently, so their sums may go in other orders.
fn carried_as_passed(backend: Backend, name: &str) -> Outcome {
    let case = Case::read(name)?;
    let plain = Session::builder().backend(backend).load(&case.model)?;
    let session = carrying(backend, &case)?;
    let mut cache = empty_cache(&case);
    let mut sequence = session.sequence();
    for tokens in [&PROMPT[..], &[7], &[8], &[9, 10, 11], &[12], &[13], &[14], &[15]] {
        let expected = &step_with_kept_cache(&plain, &mut cache, tokens)?["logits"];
        let tolerance = if expected.dtype() == DType::F16 { 5e-3 } else { 1e-5 };
        check_close(
            "logits",
            &step(&session, &mut sequence, tokens)?["logits"],
            expected,
            tolerance,
        )?;
    }
    assert_eq!(session.stats().failed_recordings, 0);
    Ok(())
}

fn a_gap_is_refused(backend: Backend) -> Outcome {
    let session = carrying(backend, &Case::read("two_layers_int4")?)?;
    let mut sequence = session.sequence();
    step(&session, &mut sequence, &[1, 2])?;
    for (mask, expected) in [
        (row([1, 0, 1]), "length from that of its carried cache"),
        (row([1, 1]), "a carried cache must grow by the new tokens"),
    ] {
        let error = sequence.run([("input_ids", row([3])), ("attention_mask", mask)]).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    step(&session, &mut sequence, &[3]).map(drop)
}

fn eight_threads(backend: Backend) -> Outcome {
    let session = carrying(backend, &Case::read("smollm2_int4")?)?;
    let continued = |start: usize| -> Outcome<Vec<i64>> {
        let mut sequence = session.sequence();
        let mut tokens = PROMPT[start..].to_vec();
        while tokens.len() < 24 {
            let unseen = &tokens[sequence.len()..];
            tokens.push(likeliest(&step(&session, &mut sequence, unseen)?));
        }
        Ok(tokens)
    };
    let together = std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..8).map(|start| scope.spawn(move || continued(start))));
        threads
            .into_iter()
            .map(|it| it.join().expect("a caller panicked"))
            .collect::<Outcome<Vec<_>>>()
    })?;
    assert_eq!(together, (0..8).map(continued).collect::<Outcome<Vec<_>>>()?);
    Ok(())
}
