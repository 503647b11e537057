//! Writes the counts of the server, its queues and its sessions in Prometheus' text format.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use crate::metrics::{BUCKETS, Requests};
use crate::repository::{Found, Repository};

/// The format wants the samples of a family together, whichever models they are of.
#[derive(Default)]
struct Page {
    /// The name of each, and its text.
    families: Vec<(String, String)>,
    /// The family that is being written, and the label that its samples have.
    open: usize,
    model: String,
}

impl Page {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let known = self.families.iter().position(|(own, _)| own == name);
        self.open = known.unwrap_or(self.families.len());
        if known.is_none() {
            self.families
                .push((name.into(), format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")));
        }
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        self.families[self.open].1 += &format!("{name}{{{}{labels}}} {value}\n", self.model);
    }

    /// A family of one sample for each model, which is a counter if its name says so.
    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample(name, "", value);
    }
}

pub fn render(repository: &Repository) -> String {
    let mut page = Page::default();
    repository.loaded().for_each(|found| add_model(&mut page, repository, found));
    page.families.into_iter().map(|(_, text)| text).collect()
}

fn add_model(page: &mut Page, repository: &Repository, Found { name, model, .. }: Found) {
    let name = name.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    page.model = format!(r#"model="{name}""#);
    let Requests { mut by_status, within, succeeded, .. } = model.metrics.requests();
    let successes = *by_status.entry(200).or_default();

    let name = "streamloom_requests_total";
    page.family(name, "counter", "Inference requests, by HTTP status.");
    for (status, count) in by_status {
        page.sample(name, &format!(r#",code="{status}""#), count);
    }
    let name = "streamloom_request_duration_seconds";
    page.family(name, "histogram", "From a successful request's headers to its answer.");
    let bounds = BUCKETS.map(|bound| bound.to_string()).into_iter().chain(["+Inf".into()]);
    for (bound, count) in bounds.zip(within.into_iter().chain([successes])) {
        page.sample(&format!("{name}_bucket"), &format!(r#",le="{bound}""#), count);
    }
    page.sample(&format!("{name}_sum"), "", succeeded.as_secs_f64());
    page.sample(&format!("{name}_count"), "", successes);

    let metrics = &model.metrics;
    let queue = model.queue.stats();
    let session = model.session.stats();
    for (name, help, value) in [
        ("connections", "Open connections.", repository.connections.load(Relaxed)),
        ("pending_requests", "Requests that wait or run.", queue.pending as u64),
        (
            "cancelled_total",
            "Requests not run, as their clients left.",
            metrics.cancelled.load(Relaxed),
        ),
        (
            "abandoned_total",
            "Requests whose clients left during their runs.",
            metrics.abandoned.load(Relaxed),
        ),
        (
            "refused_connections_total",
            "Connections over the limit.",
            repository.refused_connections.load(Relaxed),
        ),
        ("held_bytes", "Bodies, tensors and unsent answers.", repository.budget.held() as u64),
        ("runs_total", "Runs, each for one request or for a batch.", queue.runs),
        ("batches_total", "Runs for several requests.", queue.batches),
        ("plans_total", "Plans made for new shapes.", session.plans),
        ("compiles_total", "Kernels compiled from source.", session.compiles),
        ("device_bytes", "Weights, arenas and staging.", session.device_bytes),
    ] {
        page.single(&format!("streamloom_{name}"), help, value);
    }
    if let Some(bytes) = resident_bytes() {
        page.single("process_resident_memory_bytes", "The host memory in use.", bytes);
    }
}

/// Only Linux tells it this way.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
