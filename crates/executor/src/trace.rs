use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use streamloom_device_api::Position;
use streamloom_plan::{Plan, Profile};

/// When each kernel and copy of one run ran, by the device's own clock.
#[derive(Clone, Debug)]
pub struct Trace {
    plan: Arc<Plan>,
    spans: Vec<Span>,
}

/// One kernel or copy of a [`Trace`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// Its label.
    pub label: Arc<str>,
    /// Its stream.
    pub stream: usize,
    /// Its start, from the start of the run.
    pub start: Duration,
    /// Its length.
    pub duration: Duration,
}

impl Trace {
    /// `stamps` has the start and end of each of the plan's labelled commands, in their order.
    pub(crate) fn new(plan: Arc<Plan>, stamps: &[Duration]) -> Self {
        let span =
            |((position, label), [start, end]): ((Position, &Arc<str>), &[Duration; 2])| Span {
                label: label.clone(),
                stream: position.stream.index(),
                start: *start,
                duration: end.saturating_sub(*start),
            };
        Self { spans: plan.labels().zip(stamps.as_chunks().0).map(span).collect(), plan }
    }

    /// The spans.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The kernels' times, to plan with.
    pub fn profile(&self) -> Profile {
        let positions = self.plan.labels().map(|(position, _)| position);
        let times: HashMap<Position, f64> =
            positions.zip(self.spans.iter().map(|span| micros(span.duration))).collect();
        self.plan.profile(|position| times[&position])
    }

    /// The trace in the Trace Event format, which Perfetto opens, with a track for each stream.
    pub fn to_json(&self) -> String {
        let summary = self.plan.summary();
        let process =
            json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": summary.device}});
        let tracks = (0..summary.streams).map(|stream| {
            json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": stream + 1, "args": {"name": format!("stream {stream}")}})
        });
        let spans = self.spans.iter().map(|span| {
            json!({"ph": "X", "name": *span.label, "pid": 1, "tid": span.stream + 1, "ts": micros(span.start), "dur": micros(span.duration)})
        });
        let events: Vec<_> = [process].into_iter().chain(tracks).chain(spans).collect();
        json!({"displayTimeUnit": "ns", "traceEvents": events}).to_string()
    }
}

fn micros(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e3
}
