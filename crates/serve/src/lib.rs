//! Puts a request queue for each of some models behind the Open Inference Protocol (KServe v2), over HTTP.
//!
//! This is the server of `streamloom serve`. It knows a model only through the public interface of
//! `streamloom`, and names no backend.

mod answer;
mod budget;
mod compression;
mod connection;
mod datatype;
mod describe;
mod failure;
mod infer;
mod json;
mod json_body;
mod machine;
mod metrics;
mod metrics_page;
mod model;
mod number;
mod options;
mod parameters;
mod repository;
mod request;
mod response;
mod routes;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use tokio::runtime::Runtime;

use crate::connection::Signals;
pub use crate::machine::available_memory;
pub use crate::model::{Batching, Model};
pub use crate::options::Options;
pub use crate::repository::Entry;
use crate::repository::Repository;

/// A server that is ready to [run](Self::run).
pub struct Server {
    listener: tokio::net::TcpListener,
    signals: Signals,
    repository: Arc<Repository>,
    runtime: Runtime,
}

impl Server {
    /// A server for these models. It catches SIGTERM and SIGINT from now on.
    pub fn new(listener: TcpListener, entries: Vec<Entry>, options: Options) -> io::Result<Self> {
        // Blocking threads convert tensors, which takes a core each, and two more stop each queue.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(cores + 2 * entries.len())
            .thread_name("http")
            .enable_all()
            .build()?;
        listener.set_nonblocking(true)?;
        let (listener, signals) = {
            let _context = runtime.enter();
            (tokio::net::TcpListener::from_std(listener)?, Signals::catch()?)
        };
        let repository = Arc::new(Repository::new(entries, options));
        Ok(Self { listener, signals, repository, runtime })
    }

    /// Serves until a signal comes, and then answers the requests that it has taken. A second signal
    /// gives them up, which is an error.
    pub fn run(self) -> io::Result<()> {
        let Self { listener, mut signals, repository, runtime } = self;
        let result = runtime.block_on(async {
            let connections = connection::accept(listener, &repository, signals.next()).await;
            let pending: usize = repository.loaded().map(|it| it.model.queue.stats().pending).sum();
            tracing::info!(pending, "stopping");
            let finish = async { tokio::join!(connections.shutdown(), repository.stop()) };
            tokio::select! {
                _ = finish => Ok(()),
                () = signals.next() => Err(io::Error::other("stopped by a second signal")),
            }
        });
        runtime.shutdown_background();
        result
    }
}
