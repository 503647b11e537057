//! The reference models, held to ONNX Runtime's outputs.

mod compilers;
mod decoders;
mod extra;
mod generated;
mod halves;
mod published;

use std::process::ExitCode;

use libtest_mimic::Trial;
use streamloom::plan::Plan;
use streamloom::{Backend, DeviceInfo, Session, Streams, onnx};
use streamloom_runtime_tests::{Case, MODELS, Outcome, has_zoo, is_full, run, slow, trial, when};

fn main() -> ExitCode {
    let mut trials = compilers::trials();
    trials.extend(decoders::trials());
    trials.extend(extra::trials());
    trials.extend(generated::trials());
    trials.extend(halves::trials());
    trials.extend(published::trials());
    for backend in [Backend::Cpu, Backend::Wgpu] {
        for (model, streams) in MODELS.into_iter().flat_map(|model| [(model, 1), (model, 4)]) {
            let name = format!("{model}, streams {streams}");
            let runs = if backend == Backend::Cpu || is_full() { 2 } else { 1 };
            trials.push(trial(backend, &name, move |it| matches(it, model, streams, runs)));
        }
        trials.push(trial(backend, "minilm at many shapes", minilm_at_many_shapes));
    }
    // These are the kernels that wgpu has just run, so two models on many streams will do.
    for (model, streams) in MODELS.into_iter().flat_map(|model| [(model, 1), (model, 4)]) {
        let is_quick = streams > 1 && ["cellnet", "chain1000"].contains(&model);
        let name = format!("{model}, streams {streams}");
        let case = trial(Backend::Vulkan, &name, move |it| matches(it, model, streams, 2));
        trials.push(when(is_quick || is_full(), case));
    }
    trials.extend([
        slow(trial(Backend::Vulkan, "minilm at many shapes", minilm_at_many_shapes)),
        trial(Backend::Cuda, "cellnet, streams 4", |it| matches(it, "cellnet", 4, 2)),
        trial(Backend::Cuda, "minilm at 1x16, streams 4", |it| matches(it, "minilm.1x16", 4, 2)),
        slow(trial(Backend::Cuda, "chain1000, streams 4", |it| matches(it, "chain1000", 4, 2))),
        Trial::test("minilm takes at most 80 kernels", minilm_takes_few_kernels),
    ]);
    run(trials.into_iter().map(|trial| when(has_zoo(), trial)).collect())
}

/// Checks each of `runs` runs: the first is issued, and the others are replayed.
fn matches(backend: Backend, name: &str, streams: usize, runs: u64) -> Outcome {
    let case = Case::read(name)?;
    let builder =
        Session::builder().backend(backend).kernel_cache(None).streams(Streams::AtMost(streams));
    let session = builder.load(&case.model)?;
    (0..runs).try_for_each(|_| case.run(&session))?;
    let stats = session.stats();
    assert_eq!((stats.issued_runs, stats.replayed_runs), (1, runs - 1));
    let used = session.plan(case.shapes())?.summary().streams;
    assert!(used <= streams, "it has {used} streams");
    if backend == Backend::Cuda && name == "cellnet" {
        assert_eq!(used, streams, "its cells have branches for every stream");
    }
    Ok(())
}

fn minilm_at_many_shapes(backend: Backend) -> Outcome {
    let session =
        Session::builder().backend(backend).kernel_cache(None).load(Case::read("minilm")?.model)?;
    for shape in ["1x1", "3x17", "2x128", "3x17", "1x1"] {
        let checked = Case::read(&format!("minilm.{shape}"))?.run(&session);
        checked.map_err(|failed| format!("at {shape}: {}", failed.message().unwrap_or("")))?;
    }
    assert_eq!(session.stats().plans, 3);
    Ok(())
}

fn plan_for(device: &DeviceInfo, name: &str) -> Outcome<Plan> {
    let case = Case::read(name)?;
    Ok(Session::builder().plan_for(device, onnx::load(&case.model)?, case.shapes())?)
}

fn minilm_takes_few_kernels() -> Outcome {
    for device in [DeviceInfo::h100(), DeviceInfo::cpu(8, 8)] {
        for name in ["minilm", "minilm.1x16", "minilm.2x128"] {
            let kernels = plan_for(&device, name)?.summary().kernels;
            assert!(kernels <= 80, "{name} takes {kernels} kernels on {}", device.name);
        }
    }
    Ok(())
}
