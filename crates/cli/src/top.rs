//! The kernels that take the most time, for `bench --top`.

use std::collections::HashMap;
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use streamloom::{Span, Trace};

/// The nodes that a line of the table names.
const SHOWN_NODES: usize = 4;

/// One kernel, over all its launches in a run.
pub struct Kernel<'a> {
    span: &'a Span,
    time: Duration,
    at_full_rate: Duration,
    /// Of the time of all kernels.
    share: f64,
}

pub fn slowest(trace: &Trace, count: usize) -> Vec<Kernel<'_>> {
    let mut kernels = HashMap::new();
    for span in trace.spans().iter().filter(|span| !span.nodes.is_empty()) {
        let new = Kernel { span, time: Duration::ZERO, at_full_rate: Duration::ZERO, share: 0.0 };
        let kernel = kernels.entry((&span.label, &span.nodes)).or_insert(new);
        kernel.time += span.duration;
        kernel.at_full_rate += span.at_full_rate;
    }
    let total: Duration = kernels.values().map(|kernel| kernel.time).sum();
    let mut kernels = Vec::from_iter(kernels.into_values());
    kernels.sort_by_key(|kernel| (std::cmp::Reverse(kernel.time), kernel.span.start));
    kernels.truncate(count);
    kernels.iter_mut().for_each(|kernel| kernel.share = ratio(kernel.time, total));
    kernels
}

/// A device's clock may be too coarse to give a short kernel any time.
fn ratio(part: Duration, whole: Duration) -> f64 {
    if whole.is_zero() { 0.0 } else { part.div_duration_f64(whole) }
}

impl Kernel<'_> {
    pub fn to_json(&self) -> Value {
        json!({
            "label": *self.span.label,
            "nodes": Vec::from_iter(self.span.nodes.iter().map(|node| &**node)),
            "time_us": self.time.as_secs_f64() * 1e6,
            "share_of_time": self.share,
            "share_of_rate": ratio(self.at_full_rate, self.time),
        })
    }
}

pub fn write(kernels: &[Kernel], out: &mut impl Write) -> Result<()> {
    writeln!(out, "\n        µs  of the time  of the rate  nodes")?;
    for Kernel { span, time, at_full_rate, share } in kernels {
        let mut nodes = span.nodes[..span.nodes.len().min(SHOWN_NODES)].join(", ");
        if let Some(more @ 1..) = span.nodes.len().checked_sub(SHOWN_NODES) {
            nodes += &format!(" and {more} more");
        }
        let micros = time.as_secs_f64() * 1e6;
        let rate = ratio(*at_full_rate, *time);
        writeln!(out, "{micros:10.1}  {:10.1}%  {:10.1}%  {nodes}", 100.0 * share, 100.0 * rate)?;
    }
    Ok(())
}
