//! Single operators on the CPU backend: beside ONNX Runtime, and beside themselves at a tenth of the work.

use anyhow::{Result, bail};

use super::runner::{Report, Runner};
use super::sections::MB;
use super::table::Table;
use super::table::Target::AtMost;

/// The most that ten times the work may cost, in time and in memory.
pub const GROWTH: f64 = 15.0;

pub fn on_the_cpu(runner: &Runner, _: &[&str]) -> Vec<Table> {
    let title = "operators: at the large size, against ONNX Runtime's";
    let mut against = Table::new(title, ["Streamloom ms", "ONNX Runtime ms"]);
    let title = "operators: time for ten times the work";
    let mut time = Table::new(title, ["large ms", "usual ms"]);
    let title = "operators: a session's memory for ten times the work";
    let mut memory = Table::new(title, ["large MB", "usual MB"]);
    let rows = runner.time_operators().and_then(|report| {
        against.note("From an array on the host to another. The median of 3 interleaved rounds.");
        against.note(&format!("Measured on the CPU, beside {}", report.text("peer")?));
        report.list("rows")
    });
    match rows {
        Ok(rows) => {
            for row in rows {
                let name = row.text("name").unwrap_or_default();
                let target = row.flag("is_costly").then_some(AtMost(3.0));
                against.row(name, pair(&row, [("large", "ms"), ("large", "peer_ms")]), target);
                let times = pair(&row, [("large", "ms"), ("usual", "ms")]);
                time.row(name, times, Some(AtMost(GROWTH)));
                let bytes = pair(&row, [("large", "peak_bytes"), ("usual", "peak_bytes")]);
                memory.row(name, bytes.map(|it| it.map(|it| it / MB)), Some(AtMost(GROWTH)));
            }
        }
        Err(error) => against.row("all", Err(error), None),
    }
    vec![against, time, memory]
}

/// Two of an operator's figures, each by its size and its name.
fn pair(row: &Report, [first, second]: [(&str, &str); 2]) -> Result<[f64; 2]> {
    if let Ok(error) = row.text("error") {
        bail!("{error}");
    }
    let figure = |(size, field)| row.part(size).number(field);
    Ok([figure(first)?, figure(second)?])
}
