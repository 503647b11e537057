use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use streamloom_device_api::Position;
use streamloom_plan::{Plan, Profile};

use crate::plans::PlanKey;

/// When each kernel and copy of one run ran, by the device's own clock.
#[derive(Clone, Debug)]
pub struct Trace {
    device: String,
    spans: Vec<Span>,
    /// When the last of them ends.
    end: Option<Duration>,
    profile: Profile,
    /// For each segment and key that the run met: how many it had met before, and how often it did.
    visits: HashMap<(Option<usize>, PlanKey), (usize, u64)>,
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
    /// The nodes that it computes. A copy has none.
    pub nodes: Arc<[Arc<str>]>,
    /// How long its work would take at the device's [full rate](streamloom_device_api::Rates) of arithmetic or of
    /// memory, whichever is the limit.
    pub at_full_rate: Duration,
}

impl Trace {
    pub(crate) fn new(device: &str) -> Self {
        Self {
            device: device.into(),
            spans: Vec::new(),
            end: None,
            profile: Profile::default(),
            visits: HashMap::new(),
        }
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(&self.device);
    }

    /// Notes a run of the first graph's segment at this position, or of a variant's.
    pub(crate) fn visit(&mut self, segment: Option<usize>, key: &PlanKey) {
        let earlier = self.visits.len();
        self.visits.entry((segment, key.clone())).or_insert((earlier, 0)).1 += 1;
    }

    /// Each segment and key, with its runs, in the order of their first. There are none if a variant ran.
    pub(crate) fn visits(&self) -> Option<Vec<((usize, PlanKey), u64)>> {
        let mut visits = Vec::from_iter(&self.visits);
        visits.sort_by_key(|(_, (earlier, _))| earlier);
        visits
            .into_iter()
            .map(|((at, key), (_, runs))| Some((((*at)?, key.clone()), *runs)))
            .collect()
    }

    /// Adds a plan that was issued `offset` into the run. `stamps` has the start and end of each of its
    /// labelled commands, in their order.
    pub(crate) fn add(&mut self, plan: &Plan, offset: Duration, stamps: &[Duration]) {
        // The first plan starts the clock, and a later one cannot start before those before it end.
        let offset = self.end.map_or(Duration::ZERO, |end| end.max(offset));
        let mut times: HashMap<Position, f64> = HashMap::new();
        let commands = plan.labels().zip(plan.work());
        for (((position, label), (nodes, work_us)), [start, end]) in
            commands.zip(stamps.as_chunks().0)
        {
            let duration = end.saturating_sub(*start);
            times.insert(position, micros(duration));
            self.spans.push(Span {
                label: label.clone(),
                stream: position.stream.index(),
                start: offset + *start,
                duration,
                nodes: nodes.clone(),
                at_full_rate: Duration::try_from_secs_f64(work_us / 1e6).unwrap_or_default(),
            });
            self.end = self.end.max(Some(offset + *start + duration));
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
