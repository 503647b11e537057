//! The device layer as another crate sees it: the examples, and sessions and pipelines on given devices.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libtest_mimic::Trial;
use streamloom::device::{CpuDevice, CudaDevice, DeviceClass, DeviceInfo, Dialect, Limits};
use streamloom::graph::{Builder, Graph};
use streamloom::pipeline::{Pipeline, Stages};
use streamloom::{Backend, DType, ErrorKind, Precision, Session, Tensor};
use streamloom_runtime_tests::{Outcome, on_every_backend, path_from, trial, when};

use self::own_device::Counting;

#[path = "../../../../crates/streamloom/examples/own_device.rs"]
mod own_device;
#[path = "../../../../crates/streamloom/examples/streams_and_events.rs"]
#[expect(dead_code, reason = "the test chooses the backend, and needs no `main`")]
mod streams_and_events;

pub fn trials() -> Vec<Trial> {
    let mut trials = on_every_backend("devices::the example streams_and_events", |backend| {
        Ok(backend.open(0, streams_and_events::ForkAndJoin)??)
    });
    let is_emulated = path_from("STREAMLOOM_TEST_EMULATOR").is_some();
    trials.extend([
        trial(Backend::Cpu, "devices::the example own_device", |_| Ok(own_device::main()?)),
        trial(Backend::Cpu, "devices::a pipeline runs on a wrapper", wrapped_pipeline),
        trial(Backend::Cpu, "devices::what cannot be honoured is refused", refusals),
        trial(Backend::Cpu, "devices::a new description can be planned for", descriptions),
        when(is_emulated, trial(Backend::Cuda, "devices::a pipeline spans two", two_devices)),
    ]);
    let open = || Ok(Counting::new(CpuDevice::open(None)?, Arc::default()));
    trials.extend(streamloom_conformance::suite("cpu/own_device", open));
    trials
}

/// `2 * x + 1`, in two stages of one kernel each.
fn two_stages() -> Outcome<Graph> {
    let mut g = Builder::new();
    let x = g.input("x", DType::F32, [0; 0])?;
    let doubled = g.map([x], |[x]| x * 2.0)?;
    g.next_stage();
    let y = g.map([doubled], |[doubled]| doubled + 1.0)?;
    g.output("y", y)?;
    Ok(g.finish())
}

fn check_three_iterations(mut pipeline: Pipeline) -> Outcome {
    let mut results = Vec::new();
    let feed = pipeline.feed(|i| Ok(Some([("x", Tensor::scalar(i as f32))])));
    feed.count(3).run(|_, outputs| {
        results.push(outputs["y"].as_slice::<f32>()?[0]);
        Ok(())
    })?;
    assert_eq!(results, [1.0, 3.0, 5.0]);
    Ok(())
}

fn wrapped_pipeline(_: Backend) -> Outcome {
    let launches = Arc::new(AtomicUsize::new(0));
    let device = Counting::new(CpuDevice::open(None)?, launches.clone());
    check_three_iterations(Session::builder().pipeline_on(
        [device],
        two_stages()?,
        &Stages::marked(),
    )?)?;
    assert_eq!(launches.load(Relaxed), 6);
    Ok(())
}

fn two_devices(_: Backend) -> Outcome {
    let devices = [CudaDevice::open(0)?, CudaDevice::open(1)?];
    let stages = Stages::marked().devices([1, 0]);
    check_three_iterations(Session::builder().pipeline_on(devices, two_stages()?, &stages)?)
}

#[track_caller]
fn check_refused<T>(result: streamloom::Result<T>, kind: ErrorKind, text: &str) {
    let error = result.err().expect(text);
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(text), "{error}");
}

fn refusals(_: Backend) -> Outcome {
    let cpu = || CpuDevice::open(Some(1));
    for (builder, option) in [
        (Session::builder().backend(Backend::Cuda), "`backend`"),
        (Session::builder().device(1), "`device`"),
        (Session::builder().threads(2), "`threads`"),
    ] {
        check_refused(builder.build_on(cpu()?, two_stages()?), ErrorKind::Invalid, option);
        let pipeline = builder.pipeline_on([cpu()?], two_stages()?, &Stages::marked());
        check_refused(pipeline, ErrorKind::Invalid, option);
    }
    for (places, kind, text) in [
        ([2, 2], ErrorKind::Invalid, "on device 2, but 2 devices are given"),
        ([0, 1], ErrorKind::Unsupported, "cannot copy between devices"),
    ] {
        let stages = Stages::marked().devices(places);
        let pipeline = Session::builder().pipeline_on([cpu()?, cpu()?], two_stages()?, &stages);
        check_refused(pipeline, kind, text);
    }
    Ok(())
}

fn descriptions(_: Backend) -> Outcome {
    for (class, dialect) in [
        (DeviceClass::Gpu, Dialect::Cuda),
        (DeviceClass::Gpu, Dialect::Wgsl),
        (DeviceClass::Software, Dialect::Wgsl),
        (DeviceClass::Cpu, Dialect::Host),
    ] {
        let mut info = DeviceInfo::new("mine", "Mine", class, dialect, Limits::new(dialect));
        let shapes = [("x", [0; 0])];
        let plan = Session::builder().plan_for(&info, two_stages()?, shapes)?;
        assert_eq!(plan.summary().kernels, 1);
        for kernel in &plan.program().kernels {
            streamloom::device::check::Signature::of(kernel, &info.limits)?;
        }

        info.requirements.tf32 = "it needs the next model";
        let rounded = Session::builder().precision(Precision::Tf32);
        let plan = rounded.plan_for(&info, two_stages()?, shapes);
        check_refused(plan, ErrorKind::Unsupported, "precision: it needs the next model");
    }
    Ok(())
}
