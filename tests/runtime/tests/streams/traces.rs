//! Timings by the device's clock. Only their order and lower bounds are checked.

use std::sync::Arc;
use std::time::Duration;

use libtest_mimic::Trial;
use serde_json::Value;
use streamloom::plan::Profile;
use streamloom::{Backend, Span, Streams, Trace};
use streamloom_executor::Session;
use streamloom_runtime_tests::{Outcome, on_every_backend, trial};

use crate::graphs::{answer, bits, diamond, inputs, layer, of_square};
use crate::random::SIDE;
use crate::rig::Rig;

pub fn trials() -> Vec<Trial> {
    let trials = [
        on_every_backend("traces::keep_the_order_of_the_plan", order),
        on_every_backend("traces::give_a_profile_that_covers_every_kernel", profile),
        vec![trial(Backend::Cpu, "traces::charge_a_delay_to_its_kernel", delay)],
        vec![trial(Backend::Cpu, "traces::are_written_as_trace_events", json)],
    ];
    trials.into_iter().flatten().collect()
}

fn two_sides() -> Rig {
    Rig::new(Streams::custom(2, |kernel| kernel.label.starts_with("right").into()))
}

/// Traces a session that has been replaying, and goes on to replay afterwards.
fn trace(session: &Session) -> Outcome<Trace> {
    let expected = answer(session, 0)?;
    answer(session, 1)?;
    let (outputs, trace) = session.run(inputs(session, SIDE, 0), true)?;
    assert!(bits(&outputs) == expected && answer(session, 0)? == expected);
    Ok(trace.ok_or("no trace")?)
}

fn span<'t>(trace: &'t Trace, label: &str) -> &'t Span {
    trace.spans().iter().find(|span| *span.label == *label).expect(label)
}

fn order(backend: Backend) -> Outcome {
    let trace = trace(&two_sides().load(backend, diamond(1))?)?;
    assert_eq!(trace.spans().len(), 6);
    for (arm, stream) in [("left 0", 0), ("right 0", 1)] {
        let path = ["upload x", "fork", arm, "join", "download y"].map(|it| span(&trace, it));
        assert_eq!(path.map(|span| span.stream), [0, 0, stream, 0, 0]);
        // CUDA gives times as float32 milliseconds.
        let slack = Duration::from_micros(1);
        assert!(path.is_sorted_by(|a, b| a.start + a.duration <= b.start + slack), "{path:#?}");
    }
    Ok(())
}

fn profile(backend: Backend) -> Outcome {
    let first = two_sides().load(backend, diamond(2))?;
    let mut rig = Rig::default();
    rig.config.profile = Some(Profile::from_json(&trace(&first)?.profile().to_json())?);
    let second = rig.load(backend, diamond(2))?;
    assert_eq!(second.plan([("x", [SIDE; 2])])?.summary().profiled_kernels, 6);
    assert!(answer(&second, 0)? == answer(&first, 0)?);
    Ok(())
}

fn delay(backend: Backend) -> Outcome {
    const DELAY: Duration = Duration::from_millis(10);
    let mut rig = two_sides();
    // The left arm shares the fork's kernel, so the right one has the second.
    rig.before_kernel =
        Some(Arc::new(|turn| std::thread::sleep(DELAY * (turn.kernel == 1).into())));
    let trace = trace(&rig.load(backend, diamond(1))?)?;
    assert!(span(&trace, "right 0").duration >= DELAY, "{:#?}", trace.spans());
    Ok(())
}

fn json(backend: Backend) -> Outcome {
    const NAME: &str = "right \"}],\n\\";
    let trace = trace(&two_sides().load(backend, of_square(|g, x| layer(g, NAME, x)))?)?;
    let json: Value = serde_json::from_str(&trace.to_json())?;
    let events = json["traceEvents"].as_array().ok_or("no events")?;
    assert_eq!(events.iter().filter(|event| event["ph"] == "X").count(), 3);
    let kernel = events.iter().find(|event| event["name"] == NAME).ok_or("no kernel")?;
    let nanos = |field: &str| kernel[field].as_f64().map(|micros| (micros * 1e3).round() as u128);
    let span = span(&trace, NAME);
    assert_eq!(
        [nanos("ts"), nanos("dur")],
        [span.start, span.duration].map(|it| Some(it.as_nanos()))
    );
    let is_track = |event: &&Value| event["name"] == "thread_name" && event["tid"] == kernel["tid"];
    assert_eq!(events.iter().find(is_track).ok_or("no track")?["args"]["name"], "stream 1");
    Ok(())
}
