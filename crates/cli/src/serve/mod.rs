mod folder;
mod load;

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use streamloom_serve::{Batching, Entry, Options, Server, available_memory};

use self::folder::Source;
use self::load::Loaded;
use crate::args::{Model, Runtime, seconds, size};
use crate::devices;
use crate::sizes::Sizes;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DEFAULT_MAX_MEMORY: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  streamloom serve model.onnx --port 8000
  streamloom serve model.onnx --host 0.0.0.0 --name embedder --max-batch 16
  streamloom serve models --dim batch=1..16 --dim sequence=1..128   # each models/NAME/1/model.onnx
  curl localhost:8000/v2/models/embedder")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// The port; with 0, any that is free
    #[arg(long, value_name = "P", default_value_t = 8000)]
    port: u16,
    /// The address to listen on. Whoever can reach it can use the model
    #[arg(long, value_name = "ADDRESS", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The model's name in URLs [default: its file's stem]
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Join requests that differ only along their first axes into runs of up to this many rows
    #[arg(long, value_name = "ROWS", value_parser = value_parser!(u32).range(1..))]
    max_batch: Option<u32>,
    /// How many seconds a request may wait for others to join it
    #[arg(long, value_name = "S", default_value = "0.002", value_parser = seconds, requires = "max_batch")]
    batch_delay: Duration,
    /// The most requests to one model that wait or run; more get 429
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    max_queue: u32,
    /// The largest body of a request; a larger one gets 413
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    max_body: u64,
    /// The most memory for all bodies, tensors and unsent answers; a request that finds no room gets 503 [default: 1GiB, or half of what the machine has free]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<u64>,
    /// The most connections at once; more get 503
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    /// How many seconds a client may take to send headers, to send a body, or to read an answer
    #[arg(long, value_name = "S", default_value = "30", value_parser = timeout)]
    client_timeout: Duration,
    /// How many seconds runs may go on after SIGTERM or SIGINT; later ones are abandoned, and get 503
    #[arg(long, value_name = "S", default_value = "8", value_parser = timeout)]
    stop_timeout: Duration,
    #[command(flatten)]
    sizes: Sizes,
    #[command(flatten)]
    runtime: Runtime,
}

fn name(text: &str) -> Result<String, &'static str> {
    let fits = !["", ".", ".."].contains(&text) && !text.contains('/');
    fits.then(|| text.into()).ok_or("give a name that can be one part of a URL's path")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let timeout = seconds(text).ok().filter(|it| !it.is_zero() && *it <= DAY);
    timeout.ok_or("give a number of seconds, above 0 and at most a day's")
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    // First, so that a port in use is reported before a long download.
    let address = SocketAddr::new(args.host, args.port);
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;

    let builder = args.runtime.builder_without_precompiled()?;
    let sources = sources(args)?;
    let available = available_memory();
    let half = available.map_or(u64::MAX, |bytes| bytes / 2);
    let max_memory = args.max_memory.unwrap_or(DEFAULT_MAX_MEMORY.min(half));
    // An eighth is left for stacks, plans and connections.
    let left = available.map(|bytes| bytes / 8 * 7 - max_memory.min(half));
    let loaded =
        load::all(builder, &sources, left.filter(|_| args.runtime.memory_budget.is_none()))?;
    let sizes = args.sizes.ranges();
    load::check_names(&sizes, &loaded)?;

    let batching =
        args.max_batch.map(|rows| Batching { rows: rows as usize, delay: args.batch_delay });
    let device = loaded.iter().flatten().next().map(|it| devices::line(it.session.device()));
    let mut lines = Vec::from_iter(device);
    let mut entries = Vec::new();
    for (Source { name, version, .. }, loaded) in sources.into_iter().zip(loaded) {
        let start = |loaded: Loaded| {
            let model = streamloom_serve::Model::start(
                loaded.session.clone(),
                args.max_queue as usize,
                batching,
            )?;
            loaded.warm(&name, &sizes).map(|()| model)
        };
        let model = loaded.and_then(start).map_err(|error| format!("{error:#}"));
        lines.extend(model.is_ok().then(|| format!("model    {name}")));
        entries.push(Entry { name, version, model });
    }
    report_failures(&entries)?;

    let options = Options {
        max_body: usize::try_from(args.max_body).unwrap_or(usize::MAX),
        max_memory: usize::try_from(max_memory).unwrap_or(usize::MAX),
        max_connections: args.max_connections as usize,
        client_timeout: args.client_timeout,
        stop_timeout: args.stop_timeout,
    };
    let server = Server::new(listener, entries, options)?;
    // In one write, since whoever waits for the address may stop reading at any line.
    out.write_all(format!("{}\naddress  http://{address}\n", lines.join("\n")).as_bytes())?;
    out.flush()?;
    Ok(server.run()?)
}

fn sources(args: &Args) -> Result<Vec<Source>> {
    let path = args.model.path()?;
    let precompiled = args.runtime.precompiled.clone();
    if path.is_dir() {
        ensure!(
            args.name.is_none(),
            "--name is for one file; a folder's models have the names of their folders"
        );
        return folder::list(&path, precompiled.as_deref());
    }
    let stem = || path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let name = args.name.clone().unwrap_or_else(stem);
    Ok(vec![Source { name, version: "1".into(), file: Ok(path), precompiled }])
}

/// A model that has failed stops no other, so it is an error only if none is left.
fn report_failures(entries: &[Entry]) -> Result<()> {
    if let [Entry { model: Err(why), .. }] = entries {
        bail!("{why}");
    }
    for Entry { name, model, .. } in entries {
        if let Err(why) = model {
            eprintln!("warning: `{name}` is not served: {why}");
        }
    }
    ensure!(entries.iter().any(|entry| entry.model.is_ok()), "no model could be loaded");
    Ok(())
}
