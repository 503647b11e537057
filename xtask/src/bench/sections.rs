//! What is measured, and the targets.

use std::ffi::OsStr;

use anyhow::Result;

use super::WIDE;
use super::runner::Contender::{self, OnnxRuntime, Streamloom};
use super::runner::{Report, Runner, build, example};
use super::table::Table;
use super::table::Target::{AtLeast, AtMost};
use crate::workspace::Workspace;

const MODELLED: &str = "Planned for a described H100. Nothing ran: these are modelled figures.";
const MIB: f64 = (1 << 20) as f64;

pub fn peers(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let columns = ["Streamloom ms", "ONNX Runtime ms"];
    let mut wgpu = Table::new("peers: wgpu against ONNX Runtime's WebGPU provider", columns);
    wgpu.note("Both run on lavapipe, a software device. These are not GPU speeds.");
    let mut cpu = Table::new("peers: the CPU backend against ONNX Runtime's", columns);
    let mut kernels = Table::new("peers: kernels in one run", ["kernels", "allowed"]);
    kernels.note(MODELLED);
    for &model in models {
        let has_target = ["minilm", "resnet18", "googlenet"].contains(&model);
        for (table, backend, provider, limit) in
            [(&mut wgpu, "wgpu", "webgpu", 1.0), (&mut cpu, "cpu", "cpu", 3.0)]
        {
            let pair = [Streamloom(backend, &[]), OnnxRuntime(provider)];
            let times = race(runner, model, pair, 3, table);
            table.row(model, times, has_target.then_some(AtMost(limit)));
        }
        if model == "minilm" {
            let count = runner.plan(model, 1).and_then(|plan| Ok([plan.number("kernels")?, 80.0]));
            kernels.row(model, count, Some(AtMost(1.0)));
        }
    }
    vec![wgpu, cpu, kernels]
}

pub fn plans(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let table = |title, columns| {
        let mut table = Table::new(title, columns);
        table.note(MODELLED);
        table
    };
    let mut schedule = table("plans: 4 streams against the bound", ["makespan us", "bound us"]);
    let mut gain = table("plans: predicted gain from 4 streams", ["serial us", "makespan us"]);
    let mut arena1 = table("plans: memory on 1 stream", ["arena MiB", "peak live MiB"]);
    let mut arena4 = table("plans: memory on 4 streams", ["arena MiB", "peak live MiB"]);
    for &model in models {
        eprintln!("Planning {model}");
        let (one, four) = (runner.plan(model, 1), runner.plan(model, 4));
        let fields = |plan: &Result<Report>, [first, second]: [&str; 2], unit: f64| {
            let plan = shared(plan)?;
            Ok([plan.number(first)? / unit, plan.number(second)? / unit])
        };
        let branchy = ["googlenet", "inception_v3", "cellnet"].contains(&model);
        let packed = branchy || ["minilm", "resnet18"].contains(&model);

        let times = fields(&four, ["makespan_us", "bound_us"], 1.0);
        schedule.row(model, times, branchy.then_some(AtMost(1.1)));
        let times = fields(&four, ["serial_us", "makespan_us"], 1.0);
        gain.row(model, times, (model == WIDE).then_some(AtMost(1.02)));
        let memory = ["arena_bytes", "peak_live_bytes"];
        arena1.row(model, fields(&one, memory, MIB), packed.then_some(AtMost(1.05)));
        let limit = if model == "cellnet" { 2.0 } else { 1.25 };
        arena4.row(model, fields(&four, memory, MIB), packed.then_some(AtMost(limit)));
    }
    vec![schedule, gain, arena1, arena4]
}

pub fn streams(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let race_streams = |model: &str, counts: [&str; 2], threads: &[&str], table: &mut Table| {
        let [first, second] = counts.map(|count| [&["--streams", count], threads].concat());
        race(runner, model, [Streamloom("cpu", &first), Streamloom("cpu", &second)], 5, table)
    };
    let single = ["--threads", "1"].as_slice();

    let title = "streams: gain from a second stream, with --threads 1";
    let mut gain = Table::new(title, ["1 stream ms", "2 streams ms"]);
    if models.contains(&"cellnet") {
        let times = race_streams("cellnet", ["1", "2"], single, &mut gain);
        gain.row("cellnet", times, Some(AtLeast(1.4)));
    }
    let mut tables = vec![gain];
    for (title, threads) in [
        ("streams: auto against 1 stream, with --threads 1", single),
        ("streams: auto against 1 stream, with the default threads", &[]),
    ] {
        let mut table = Table::new(title, ["auto ms", "1 stream ms"]);
        for &model in models {
            let times = race_streams(model, ["auto", "1"], threads, &mut table);
            table.row(model, times, Some(AtMost(1.05)));
        }
        tables.push(table);
    }
    tables
}

pub fn scaling(workspace: &Workspace) -> Result<Vec<Table>> {
    build(workspace)?;

    let mut time = Table::new("scaling: time to plan and verify", ["100,000 ms", "10,000 ms"]);
    let mut memory = Table::new("scaling: memory to do so", ["100,000 MiB", "10,000 MiB"]);
    for table in [&mut time, &mut memory] {
        table.note("By the number of nodes, on this machine's CPU. The best of 5 rounds.");
    }
    for shape in ["chain", "fan", "random"] {
        eprintln!("Planning {shape} graphs");
        let reports = interleave(["100000", "10000"], 5, |nodes| {
            Report::of(example(workspace, "scaling").args([shape, nodes]), 0.0)
        });
        for (table, field, unit) in [(&mut time, "seconds", 1e-3), (&mut memory, "peak_bytes", MIB)]
        {
            let best =
                shared(&reports).and_then(|r| summarise(r, field, |sorted| sorted[0] / unit));
            table.row(shape, best, Some(AtMost(15.0)));
        }
    }
    Ok(vec![time, memory])
}

/// Each example checks its results, and times both of its sides in alternating rounds.
pub fn executors(workspace: &Workspace, runner: &Runner) -> Vec<Table> {
    let measure = |name: &str, args: &[&OsStr]| {
        eprintln!("Running {name} {}", args.first().map_or("".into(), |it| it.to_string_lossy()));
        Report::of(example(workspace, name).args(args), 60.0)
    };
    let pipeline = measure("bench_pipeline", &[]);
    let batching =
        measure("bench_queue", &["batching".as_ref(), runner.file("minilm", "onnx").as_ref()]);
    let tasks = measure("bench_queue", &["tasks".as_ref()]);
    let pair = |report: &Result<Report>, [first, second]: [&str; 2]| {
        Ok([shared(report)?.number(first)?, shared(report)?.number(second)?])
    };

    let mut rates = Table::new("executors: runs a second, on the CPU backend", ["with", "without"]);
    let piped = pair(&pipeline, ["pipelined_per_second", "serial_per_second"]);
    rates.row("two balanced stages, one thread for each kernel", piped, Some(AtLeast(1.7)));
    let batched = pair(&batching, ["batched_per_second", "single_per_second"]);
    rates.row("batching eight MiniLM requests", batched, Some(AtLeast(1.0)));
    let mut runs = Table::new("executors: runs for eight waiting requests", ["runs", "allowed"]);
    let count = shared(&batching).and_then(|report| Ok([report.number("runs_for_eight")?, 1.0]));
    runs.row("minilm", count, Some(AtMost(1.0)));
    let mut cost =
        Table::new("executors: an empty task against a rayon spawn", ["task ns", "rayon ns"]);
    cost.row("spawn and run", pair(&tasks, ["task_ns", "rayon_ns"]), Some(AtMost(3.0)));
    vec![rates, runs, cost]
}

/// Checks two contenders, and returns the median time of each over an odd number of rounds. Their
/// devices are noted in `table`.
fn race(
    runner: &Runner,
    model: &str,
    pair: [Contender; 2],
    rounds: usize,
    table: &mut Table,
) -> Result<[f64; 2]> {
    eprintln!("Timing {model} for \"{}\"", table.title());
    pair.iter().try_for_each(|&contender| runner.check(contender, model))?;
    let reports = interleave(pair, rounds, |contender| runner.time(contender, model))?;
    table.note(&format!("The median of {rounds} interleaved rounds."));
    for report in reports.iter().flatten() {
        table.note(&format!("Measured on: {}", report.text("device")?));
    }
    summarise(&reports, "median_ms", |sorted| sorted[sorted.len() / 2])
}

/// Measures two things in turn. They take turns to go first, so that drift favours neither.
fn interleave<T: Copy, R>(
    pair: [T; 2],
    rounds: usize,
    mut measure: impl FnMut(T) -> Result<R>,
) -> Result<[Vec<R>; 2]> {
    let mut results = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for side in [round % 2, 1 - round % 2] {
            results[side].push(measure(pair[side])?);
        }
    }
    Ok(results)
}

/// Reduces one field of each side's reports with `pick`, which sees the values in rising order.
fn summarise(
    reports: &[Vec<Report>; 2],
    field: &str,
    pick: impl Fn(&[f64]) -> f64,
) -> Result<[f64; 2]> {
    let side = |reports: &[Report]| {
        let mut values = reports.iter().map(|r| r.number(field)).collect::<Result<Vec<_>>>()?;
        values.sort_by(f64::total_cmp);
        anyhow::Ok(pick(&values))
    };
    Ok([side(&reports[0])?, side(&reports[1])?])
}

/// Lends a result to one of the several rows that draw on it.
fn shared<T>(result: &Result<T>) -> Result<&T> {
    result.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sides_take_turns_to_go_first_and_keep_their_own_results() {
        let mut order = String::new();
        let results = interleave(['a', 'b'], 3, |side| {
            order.push(side);
            Ok(order.len())
        });
        assert_eq!(order, "abbaab");
        assert_eq!(results.unwrap(), [[1, 4, 5], [2, 3, 6]]);
    }
}
