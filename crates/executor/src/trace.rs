use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use streamloom_device_api::Position;
use streamloom_plan::{Plan, Profile};

/// When each kernel and copy of one run ran, by the device's own clock.
#[derive(Clone, Debug)]
pub struct Trace {
    device: String,
    spans: Vec<Span>,
    profile: Profile,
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
    pub(crate) fn new(device: &str) -> Self {
        Self { device: device.into(), spans: Vec::new(), profile: Profile::default() }
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(&self.device);
    }

    /// Adds a plan that was issued `offset` into the run. `stamps` has the start and end of each of its
    /// labelled commands, in their order.
    pub(crate) fn add(&mut self, plan: &Plan, offset: Duration, stamps: &[Duration]) {
        // The first plan starts the clock, and a later one cannot start before those before it end.
        let offset = self
            .spans
            .iter()
            .map(|span| span.start + span.duration)
            .max()
            .map_or(Duration::ZERO, |end| end.max(offset));
        let mut times: HashMap<Position, f64> = HashMap::new();
        for ((position, label), [start, end]) in plan.labels().zip(stamps.as_chunks().0) {
            let duration = end.saturating_sub(*start);
            times.insert(position, micros(duration));
            self.spans.push(Span {
                label: label.clone(),
                stream: position.stream.index(),
                start: offset + *start,
                duration,
            });
        }
        self.profile.merge(plan.profile(|position| times[&position]));
    }

    /// The spans.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The kernels' times, to plan with.
    pub fn profile(&self) -> Profile {
        self.profile.clone()
    }

    /// The trace in the Trace Event format, which Perfetto opens, with a track for each stream.
    pub fn to_json(&self) -> String {
        let streams = self.spans.iter().map(|span| span.stream + 1).max().unwrap_or(0);
        let process =
            json!({"ph": "M", "name": "process_name", "pid": 1, "args": {"name": self.device}});
        let tracks = (0..streams).map(|stream| {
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
