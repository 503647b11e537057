//! What the protocol and Triton's extensions of it say of models.

use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use streamloom::Port;

use crate::datatype::Datatype;
use crate::metrics::{Phases, Requests};
use crate::repository::{Found, Listed, Repository};

const PLATFORM: &str = "onnx_onnxv1";

/// With -1 for a symbolic size.
fn sizes(port: &Port) -> Vec<i64> {
    match port.any_rank {
        true => vec![-1],
        false => port.shape.iter().map(|it| it.constant().unwrap_or(-1)).collect(),
    }
}

fn datatype(port: &Port) -> &'static str {
    Datatype::of(port.dtype).expect("a model with another type is not served").name
}

pub fn metadata(Found { name, version, model }: Found) -> Value {
    let describe = |port: &Port| json!({ "name": port.name, "datatype": datatype(port), "shape": sizes(port) });
    json!({
        "name": name,
        "versions": [version],
        "platform": PLATFORM,
        "inputs": Value::from_iter(model.session.inputs().iter().map(describe)),
        "outputs": Value::from_iter(model.session.outputs().iter().map(describe)),
    })
}

/// As Triton gives a `config.pbtxt`. There, the axis of a batch is not among a tensor's `dims`.
pub fn configuration(Found { name, model, .. }: Found) -> Value {
    let session = &model.session;
    let mut ports =
        session.inputs().iter().chain(session.optional_inputs()).chain(session.outputs());
    let has_rows = ports.all(|port| !port.any_rank && sizes(port).first() == Some(&-1));
    let batching = model.batching.filter(|_| has_rows);
    let describe = |port: &Port| {
        json!({
            "name": port.name,
            "data_type": format!("TYPE_{}", datatype(port)),
            "dims": sizes(port)[usize::from(batching.is_some())..],
            "is_shape_tensor": false,
        })
    };
    let required = session.inputs().iter().map(|port| (port, false));
    let inputs = required.chain(session.optional_inputs().iter().map(|port| (port, true)));
    let inputs = inputs.map(|(port, is_optional)| {
        let mut input = describe(port);
        input["optional"] = is_optional.into();
        input
    });
    let mut configuration = json!({
        "name": name,
        "platform": PLATFORM,
        "backend": "streamloom",
        "version_policy": { "latest": { "num_versions": 1 } },
        "max_batch_size": batching.map_or(0, |it| it.rows),
        "input": Value::from_iter(inputs),
        "output": Value::from_iter(session.outputs().iter().map(describe)),
    });
    if let Some(batching) = batching {
        let delay = u64::try_from(batching.delay.as_micros()).unwrap_or(u64::MAX);
        configuration["dynamic_batching"] = json!({ "max_queue_delay_microseconds": delay });
    }
    configuration
}

pub fn statistics<'a>(models: impl IntoIterator<Item = Found<'a>>) -> Value {
    json!({ "model_stats": Value::from_iter(models.into_iter().map(statistics_of)) })
}

fn statistics_of(Found { name, version, model }: Found) -> Value {
    let Requests { by_status, succeeded, failed, phases, rows, last, .. } =
        model.metrics.requests();
    let Phases { input, queue, run, output } = phases;
    let successes = by_status.get(&200).copied().unwrap_or(0);
    let failures = by_status.values().sum::<u64>() - successes;
    let total =
        |count: u64, time: Duration| json!({ "count": count, "ns": time.as_nanos() as u64 });
    let last = last.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    json!({
        "name": name,
        "version": version,
        "last_inference": last.as_millis() as u64,
        "inference_count": rows,
        "execution_count": model.queue.stats().runs,
        "inference_stats": {
            "success": total(successes, succeeded),
            "fail": total(failures, failed),
            "queue": total(successes, queue),
            "compute_input": total(successes, input),
            "compute_infer": total(successes, run),
            "compute_output": total(successes, output),
            "cache_hit": total(0, Duration::ZERO),
            "cache_miss": total(0, Duration::ZERO),
        },
        "batch_stats": [],
        "memory_usage": [],
    })
}

pub fn index(repository: &Repository, only_ready: bool) -> Value {
    let describe = |(name, Listed { version, model }): (&String, &Listed)| {
        let reason = match model {
            Ok(model) if model.is_healthy() => {
                return Some(json!({ "name": name, "version": version, "state": "READY" }));
            }
            Ok(_) => "the device is lost",
            Err(why) => why,
        };
        (!only_ready).then(|| json!({ "name": name, "version": version, "state": "UNAVAILABLE", "reason": reason }))
    };
    repository.entries.iter().filter_map(describe).collect()
}
