//! Streamloom against itself and against fixed limits.

use std::ffi::OsStr;

use anyhow::Result;

use super::operators::GROWTH;
use super::peers::SOFTWARE;
use super::rounds::{ROUNDS, Side, interleave, medians, race, shared};
use super::runner::Contender::Streamloom;
use super::runner::{Report, Runner, VULKAN};
use super::table::Table;
use super::table::Target::{AtLeast, AtMost, Below};
use super::{GENERAL, LONG, WIDE, half};

pub const MODELLED: &str = "Planned for a described H100. Nothing ran: these are modelled figures.";
const MIB: f64 = (1 << 20) as f64;
pub const MB: f64 = 1e6;

pub fn replay(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let title = "replay: host time to issue a run on Vulkan";
    let mut table = Table::new(title, ["without us", "with us"]).noting(SOFTWARE);
    if models.contains(&"chain1000") {
        let pair = [Streamloom("vulkan", &["--no-replay"]), VULKAN];
        let sides = race(runner, &runner.model("chain1000"), &pair);
        let times = medians([&sides[0], &sides[1]], "submit_us", &mut table);
        table.row("chain1000", times, Some(AtLeast(20.0)));
    }
    vec![table]
}

pub fn memory(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let cpu = Streamloom("cpu", &[]);
    let title = "memory: the peak of a process on the CPU backend, against the model's file";
    let mut process = Table::new(title, ["peak MB", "file MB"]);
    if models.contains(&"minilm") {
        let model = runner.model("minilm");
        let sizes = runner.check(cpu, &model).and_then(|()| {
            Ok([runner.peak_memory(&model)? / MB, model.file("onnx").metadata()?.len() as f64 / MB])
        });
        process.row(model.name, sizes, Some(AtMost(1.5)));
    }
    let mut arena = Table::new("memory: the arena of long attention", ["arena MB", "allowed MB"]);
    arena.note(
        "Planned for each device, leaving out cuBLAS's workspace. Outputs are checked on the CPU.",
    );
    if models.contains(&LONG) {
        eprintln!("Planning {LONG}");
        let model = runner.extra_model(LONG).and_then(|it| runner.check(cpu, &it).map(|()| it));
        for (options, workspace) in [
            (["--target", "h100"], 32.0 * MIB),
            (["--backend", "vulkan"], 0.0),
            (["--backend", "cpu"], 0.0),
        ] {
            let plan = shared(&model).and_then(|model| runner.plan(model, &options));
            let bytes = plan.and_then(|plan| plan.number("arena_bytes"));
            let sizes = bytes.map(|bytes| [(bytes - workspace) / MB, 18.0]);
            arena.row(&format!("{LONG}, {}", options[1]), sizes, Some(Below(1.0)));
        }
    }
    vec![process, arena]
}

pub fn plans(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let table = |title, columns| Table::new(title, columns).noting(MODELLED);
    let mut kernels = table("plans: kernels in one run", ["kernels", "allowed"]);
    let mut schedule = table("plans: 4 streams against the bound", ["makespan us", "bound us"]);
    let mut gain = table("plans: predicted gain from 4 streams", ["serial us", "makespan us"]);
    let mut arena1 = table("plans: memory on 1 stream", ["arena MiB", "peak live MiB"]);
    let mut arena4 = table("plans: memory on 4 streams", ["arena MiB", "peak live MiB"]);
    for &model in models.iter().filter(|model| GENERAL.contains(model) || **model == WIDE) {
        eprintln!("Planning {model}");
        let plan = |streams| {
            runner.plan(&runner.model(model), &["--target", "h100", "--streams", streams])
        };
        let one = plan("1");
        let four = plan("4");
        let fields = |plan: &Result<Report>, [first, second]: [&str; 2], unit: f64| {
            let plan = shared(plan)?;
            Ok([plan.number(first)? / unit, plan.number(second)? / unit])
        };
        let branchy = ["googlenet", "inception_v3", "cellnet"].contains(&model);
        let packed = branchy || ["minilm", "resnet18"].contains(&model);

        if model == "minilm" {
            let count = shared(&one).and_then(|plan| Ok([plan.number("kernels")?, 80.0]));
            kernels.row(model, count, Some(AtMost(1.0)));
        }
        let times = fields(&four, ["makespan_us", "bound_us"], 1.0);
        schedule.row(model, times, branchy.then_some(AtMost(1.1)));
        let times = fields(&four, ["serial_us", "makespan_us"], 1.0);
        gain.row(model, times, (model == WIDE).then_some(AtMost(1.02)));
        let memory = ["arena_bytes", "peak_live_bytes"];
        arena1.row(model, fields(&one, memory, MIB), packed.then_some(AtMost(1.05)));
        let limit = if model == "cellnet" { 2.0 } else { 1.25 };
        arena4.row(model, fields(&four, memory, MIB), packed.then_some(AtMost(limit)));
    }
    let mut tables = vec![kernels, schedule, gain, arena1, arena4];
    tables.extend(half::plans(runner, models));
    tables
}

/// Two plans of one model differ by less than two processes do. So one process runs both in turn,
/// and fails unless they give the same bits. Whichever comes first can be a tenth slower for that
/// alone, so each is first in one process.
pub fn streams(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let race_streams = |name: &str, counts: [&str; 2], threads: Option<&str>| {
        eprintln!("Timing {name} on {} streams", counts.join(" and "));
        let model = runner.model(name);
        let seconds = 2.0 * runner.seconds;
        let options = Vec::from_iter(threads.into_iter().flat_map(|count| ["--threads", count]));
        runner.check(Streamloom("cpu", &options), &model)?;
        let time = |counts: [&str; 2]| {
            let mut example = runner.example("bench_streams");
            example.args(["onnx", "inputs.npz"].map(|extension| model.file(extension)));
            example.arg(seconds.to_string()).args(counts).args(threads);
            let report = Report::of(&mut example, seconds)?;
            anyhow::Ok([report.number("first_ms")?, report.number("second_ms")?])
        };
        let [a, b] = time(counts)?;
        let [swapped_b, swapped_a] = time([counts[1], counts[0]])?;
        Ok([(a * swapped_a).sqrt(), (b * swapped_b).sqrt()])
    };
    let table = |title, columns| {
        Table::new(title, columns).noting(
            "On the CPU. The median of many pairs of runs, as a geometric mean over both orders.",
        )
    };

    let title = "streams: gain from a second stream, with --threads 1";
    let mut gain = table(title, ["1 stream ms", "2 streams ms"]);
    if models.contains(&"cellnet") {
        gain.row("cellnet", race_streams("cellnet", ["1", "2"], Some("1")), Some(AtLeast(1.4)));
    }
    let mut tables = vec![gain];
    for (title, threads) in [
        ("streams: auto against 1 stream, with --threads 1", Some("1")),
        ("streams: auto against 1 stream, with the default threads", None),
    ] {
        let mut table = table(title, ["auto ms", "1 stream ms"]);
        for &model in models.iter().filter(|model| GENERAL.contains(model)) {
            table.row(model, race_streams(model, ["auto", "1"], threads), Some(AtMost(1.05)));
        }
        tables.push(table);
    }
    tables
}

pub fn scaling(runner: &Runner, _: &[&str]) -> Vec<Table> {
    let mut time = Table::new("scaling: time to plan and verify", ["100,000 ms", "10,000 ms"]);
    let mut memory = Table::new("scaling: memory to do so", ["100,000 MiB", "10,000 MiB"]);
    for table in [&mut time, &mut memory] {
        table.note("By the number of nodes, on this machine's CPU. The best of 5 rounds.");
    }
    for shape in ["chain", "fan", "random"] {
        eprintln!("Planning {shape} graphs");
        let reports = interleave(&["100000", "10000"], 5, |nodes| {
            Report::of(runner.example("scaling").args([shape, nodes]), 0.0)
        });
        let sides = Vec::from_iter(reports.into_iter().map(Side));
        for (table, field, unit) in [(&mut time, "seconds", 1e-3), (&mut memory, "peak_bytes", MIB)]
        {
            let least = |side: &Side| side.sorted(field).map(|sorted| sorted[0] / unit);
            let best = least(&sides[0]).and_then(|large| Ok([large, least(&sides[1])?]));
            table.row(shape, best, Some(AtMost(GROWTH)));
        }
    }
    vec![time, memory, task_chain(runner)]
}

fn task_chain(runner: &Runner) -> Table {
    let title = "scaling: a chain of tasks, linked last to first and then run";
    let mut table = Table::new(title, ["1,000,000", "100,000"]).noting("The median of 3 rounds.");
    let example = |tasks: &&str| {
        let mut example = runner.example("bench_queue");
        example.args(["chain", tasks]);
        example
    };
    let lengths = ["1000000", "100000"];
    let reports = interleave(&lengths, ROUNDS, |tasks| Report::of(&mut example(tasks), 0.0));
    let sides = Vec::from_iter(reports.into_iter().map(Side));
    let median = |at: usize| sides[at].sorted("ms").map(|sorted| sorted[ROUNDS / 2]);
    table.row("ms", median(0).and_then(|it| Ok([it, median(1)?])), Some(AtMost(GROWTH)));
    let peak = |tasks| runner.peak_of(&example(&tasks)).map(|bytes| bytes / MB);
    table.row(
        "peak MB",
        peak(lengths[0]).and_then(|it| Ok([it, peak(lengths[1])?])),
        Some(AtMost(GROWTH)),
    );
    table
}

/// Each example checks its results, and times both of its sides in alternating rounds.
pub fn executors(runner: &Runner, _: &[&str]) -> Vec<Table> {
    let measure = |name: &str, args: &[&OsStr]| {
        eprintln!("Running {name} {}", args.first().map_or("".into(), |it| it.to_string_lossy()));
        Report::of(runner.example(name).args(args), 60.0)
    };
    let pipeline = measure("bench_pipeline", &[]);
    let batching = measure(
        "bench_queue",
        &["batching".as_ref(), runner.model("minilm").file("onnx").as_ref()],
    );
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
