//! The server under load, against the same load in one process.

use anyhow::{Result, anyhow};

use super::runner::{Contender, Report, Runner};
use super::table::Table;
use super::table::Target::{AtLeast, AtMost};

/// Each side is loaded for this many times `--seconds`, so for a minute by default.
const LOAD: f64 = 120.0;
/// The most that a small request may take behind large ones.
const SMALL_SECONDS: f64 = 3.0;
const MIB: f64 = (1 << 20) as f64;

pub fn under_load(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let model = runner.model("minilm");
    let seconds = LOAD * runner.seconds;
    if !models.contains(&model.name) {
        return Vec::new();
    }
    eprintln!("Loading the server, and a queue in process, for {seconds} seconds each");
    let mut load = runner.example("bench_serve");
    load.args([model.file("onnx"), model.file("inputs.npz")]).arg(seconds.to_string());
    // The load holds each answer to that of a plain run, and this holds a plain run to ONNX Runtime's.
    let checked = runner.check(Contender::Streamloom("cpu", &[]), &model);
    let report = checked.and_then(|()| Report::of(&mut load, 2.0 * seconds));
    let numbers = |fields: [&str; 2], unit: f64| -> Result<[f64; 2]> {
        let report = report.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Ok([report.number(fields[0])? / unit, report.number(fields[1])? / unit])
    };

    let mut rates = Table::new("serve: right answers a second", ["served", "in process"]);
    rates.note(&format!(
        "32 clients for {seconds} s on the CPU backend, at 16 lengths, half in JSON and half in binary."
    ));
    if let (Ok([right, refused]), Ok([abandoned, cancelled])) =
        (numbers(["right", "refused"], 1.0), numbers(["abandoned", "cancelled"], 1.0))
    {
        rates.note(&format!(
            "The server gave {right} right answers and no wrong one, and refused {refused} bad \
             requests. Of {abandoned} dropped connections, {cancelled} cancelled a queued request."
        ));
    }
    let served = numbers(["served_per_second", "in_process_per_second"], 1.0);
    rates.row(model.name, served, Some(AtLeast(0.85)));

    let mut memory = Table::new("serve: the server's resident memory", ["last MiB", "first MiB"]);
    memory.note("After the last of 6 rounds, and after the first.");
    let resident = numbers(["last_resident_bytes", "first_resident_bytes"], MIB);
    memory.row(model.name, resident, Some(AtMost(1.05)));

    let mut small = Table::new("serve: a small request behind large ones", ["s", "allowed s"]);
    small.note("A 1x128 request on the CPU backend, after three of 96x512.");
    let fields = ["behind_abandoned_seconds", "behind_waiting_seconds"];
    for (position, subject) in ["their clients have left", "their clients wait"].iter().enumerate()
    {
        let seconds = numbers(fields, 1.0).map(|both| [both[position], SMALL_SECONDS]);
        small.row(subject, seconds, Some(AtMost(1.0)));
    }
    vec![rates, memory, small]
}
