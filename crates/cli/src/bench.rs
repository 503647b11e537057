use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use streamloom::Session;

use crate::args::{Model, Runtime, Timings, seconds};
use crate::inputs::{self, Inputs, Named};
use crate::{devices, progress, top};

/// After the first run: one that records, and one that replays.
const WARM_UP_RUNS: usize = 2;
const FEWEST_RUNS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom bench model.onnx --dim batch=8
  streamloom bench model.onnx --inputs inputs.npz --clients 4 --json
  streamloom bench model.onnx --top 10 --trace trace.json")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// How long to measure
    #[arg(long, value_name = "S", default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// How many threads call the model at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    clients: u16,
    /// Also list this many of the kernels that take the most time, with their nodes
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "10")]
    top: Option<usize>,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    runtime: Runtime,
    #[command(flatten)]
    timings: Timings,
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let builder = args.runtime.builder()?;
    let path = args.model.path()?;
    let (session, loading) = progress::during("loading", || {
        let started = Instant::now();
        builder.load(path).map(|session| (session, started.elapsed()))
    })?;
    let inputs = args.inputs.tensors(session.signature())?;
    let first_result = progress::during("compiling and warming up", || {
        let first_run = time(&session, &inputs)?;
        measure(&session, &inputs, args.clients, WARM_UP_RUNS, Duration::ZERO)?;
        anyhow::Ok(loading + first_run)
    })?;

    let before = session.stats();
    let (mut times, elapsed) =
        progress::during(&format!("measuring for {:?}", args.seconds), || {
            let started = Instant::now();
            let times = measure(&session, &inputs, args.clients, FEWEST_RUNS, args.seconds)?;
            anyhow::Ok((times, started.elapsed()))
        })?;
    let stats = session.stats();
    args.timings.save(&session, &inputs)?;
    let trace =
        args.top.map(|_| progress::during("tracing", || session.trace(inputs.iter().cloned())));
    let trace = trace.transpose()?;
    let slowest =
        trace.as_ref().zip(args.top).map(|((_, trace), count)| top::slowest(trace, count));

    times.sort_unstable();
    let runs = times.len();
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let [median, p99] = [50, 99].map(|percent| ms(times[(runs * percent).div_ceil(100) - 1]));
    let rate = runs as f64 / elapsed.as_secs_f64();
    let first = ms(first_result);
    let submit_us = ms(stats.submit_time - before.submit_time) * 1e3 / runs as f64;
    let plan = session.plan(inputs.iter().map(|(name, tensor)| (name, tensor.shape()))).ok();
    // A model whose shapes or paths depend on data has no one plan.
    let device = session.device();
    let summary = plan.as_ref().map(|plan| plan.summary());
    if args.json {
        let mut json = serde_json::json!({
            "backend": device.backend,
            "device": device.name,
            "made_up_inputs": args.inputs.are_made_up(),
            "clients": args.clients,
            "kernels": summary.map(|it| it.kernels),
            "streams": summary.map(|it| it.streams),
            "runs": runs,
            "replayed_runs": stats.replayed_runs - before.replayed_runs,
            "median_ms": median,
            "p99_ms": p99,
            "runs_per_second": rate,
            "submit_us": submit_us,
            "first_result_ms": first,
            "compiles": stats.compiles,
            "peak_device_bytes": stats.peak_device_bytes,
        });
        if let Some(kernels) = &slowest {
            json["top"] = kernels.iter().map(top::Kernel::to_json).collect();
        }
        return Ok(writeln!(out, "{json:#}")?);
    }
    writeln!(out, "{}", devices::line(device))?;
    if args.inputs.are_made_up() && !inputs.is_empty() {
        writeln!(out, "{}", inputs::made_up_note(&inputs))?;
    }
    if let Some(summary) = summary {
        writeln!(out, "plan     {} kernels on {} streams", summary.kernels, summary.streams)?;
    }
    writeln!(
        out,
        "first    {first:.0} ms from opening the device, with {} compiles",
        stats.compiles
    )?;
    writeln!(
        out,
        "warm     {median:.3} ms median, {p99:.3} ms p99, {rate:.1} runs a second, over {runs} runs"
    )?;
    writeln!(out, "host     {submit_us:.1} µs to issue a run")?;
    writeln!(out, "memory   {:.1} MB at most", stats.peak_device_bytes as f64 / 1e6)?;
    slowest.map_or(Ok(()), |kernels| top::write(&kernels, out))
}

fn time(session: &Session, inputs: &Named) -> Result<Duration> {
    let started = Instant::now();
    session.run(inputs.iter().map(|(name, tensor)| (name, tensor.clone())))?;
    Ok(started.elapsed())
}

/// The time of every run that `clients` threads make, each at least `runs` of them and for `duration`.
fn measure(
    session: &Session,
    inputs: &Named,
    clients: u16,
    runs: usize,
    duration: Duration,
) -> Result<Vec<Duration>> {
    let started = Instant::now();
    let client = || -> Result<Vec<Duration>> {
        (0..)
            .take_while(|run| *run < runs || started.elapsed() < duration)
            .map(|_| time(session, inputs))
            .collect()
    };
    std::thread::scope(|scope| {
        let others = (1..clients).map(|_| std::thread::Builder::new().spawn_scoped(scope, client));
        let others = others.collect::<Result<Vec<_>, _>>()?;
        let mut times = client()?;
        for other in others {
            times.extend(other.join().map_err(|_| anyhow!("a client panicked"))??);
        }
        Ok(times)
    })
}
