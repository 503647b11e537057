//! `bench_streams MODEL INPUTS.npz SECONDS STREAMS STREAMS [THREADS]`: times two plans of one model
//! on the CPU backend, in alternating pairs. Prints the pair with the median ratio as JSON, since
//! the two halves of a pair meet the same noise.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use streamloom::{Backend, Session, Streams, npy};

const FEWEST_PAIRS: usize = 9;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [model, inputs, seconds, first, second, threads @ ..] = &arguments[..] else {
        bail!("usage: bench_streams MODEL INPUTS.npz SECONDS STREAMS STREAMS [THREADS]")
    };
    let load = |streams: &str| -> Result<Session> {
        let streams =
            if streams == "auto" { Streams::Auto } else { Streams::AtMost(streams.parse()?) };
        let mut builder = Session::builder().backend(Backend::Cpu).streams(streams);
        if let Some(threads) = threads.first() {
            builder = builder.threads(threads.parse()?);
        }
        Ok(builder.load(model)?)
    };
    let sessions = [load(first)?, load(second)?];
    let inputs = npy::read_npz(inputs)?;
    let expected = sessions[0].run(inputs.clone())?;
    let time_ms = |side: usize| {
        let started = Instant::now();
        let outputs = sessions[side].run(inputs.clone())?;
        let elapsed = started.elapsed();
        ensure!(outputs == expected, "the number of streams changed the result");
        Ok(elapsed.as_secs_f64() * 1e3)
    };
    // A plan is recorded in its second run.
    [0, 1, 1].into_iter().try_for_each(|side| time_ms(side).map(drop))?;

    let mut pairs = Vec::new();
    let started = Instant::now();
    let duration = Duration::try_from_secs_f64(seconds.parse()?)?;
    while pairs.len() < FEWEST_PAIRS || started.elapsed() < duration {
        // The sides strictly alternate, so neither ever finds its own weights in the cache.
        pairs.push([time_ms(0)?, time_ms(1)?]);
    }
    pairs.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    let [first, second] = pairs[pairs.len() / 2];
    println!(r#"{{"first_ms": {first}, "second_ms": {second}, "pairs": {}}}"#, pairs.len());
    Ok(())
}
