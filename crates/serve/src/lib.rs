//! Puts a request queue behind the Open Inference Protocol (KServe v2), over HTTP.
//!
//! This is the server of `streamloom serve`. It knows a model only through the public interface of
//! `streamloom`, and names no backend.

mod answer;
mod budget;
mod connection;
mod datatype;
mod failure;
mod infer;
mod json;
mod json_body;
mod machine;
mod metrics;
mod metrics_page;
mod model;
mod model_path;
mod number;
mod options;
mod parameters;
mod request;
mod response;
mod routes;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use streamloom::queue::Queue;
use streamloom::{Port, Session};
use tokio::runtime::Runtime;

use crate::connection::Signals;
use crate::datatype::Datatype;
pub use crate::machine::available_memory;
use crate::model::Model;
pub use crate::options::Options;

/// A server that is ready to [run](Self::run).
pub struct Server {
    listener: tokio::net::TcpListener,
    signals: Signals,
    model: Arc<Model>,
    runtime: Runtime,
}

impl Server {
    /// A server for `queue`, which is one of `session`'s. It catches SIGTERM and SIGINT from now on.
    ///
    /// It fails if the protocol has no datatype for one of the model's inputs or outputs.
    pub fn new(
        listener: TcpListener,
        session: Session,
        queue: Queue,
        options: Options,
    ) -> io::Result<Self> {
        let inputs = session.inputs().iter().chain(session.optional_inputs());
        if let Some(port) =
            inputs.chain(session.outputs()).find(|it| Datatype::of(it.dtype).is_err())
        {
            let Port { name, dtype, .. } = port;
            let message = format!("`{name}` is {dtype}, for which the protocol has no datatype");
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        // Blocking threads convert tensors, which takes a core each, and two more stop the queue.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .max_blocking_threads(cores + 2)
            .thread_name("http")
            .enable_all()
            .build()?;
        listener.set_nonblocking(true)?;
        let (listener, signals) = {
            let _context = runtime.enter();
            (tokio::net::TcpListener::from_std(listener)?, Signals::catch()?)
        };
        let model = Arc::new(Model::new(session, queue, options));
        Ok(Self { listener, signals, model, runtime })
    }

    /// Serves until a signal comes, and then answers the requests that it has taken. A second signal
    /// gives them up, which is an error.
    pub fn run(self) -> io::Result<()> {
        let Self { listener, mut signals, model, runtime } = self;
        let result = runtime.block_on(async {
            let connections = connection::accept(listener, &model, signals.next()).await;
            tracing::info!(pending = model.queue.stats().pending, "stopping");
            let finish = async { tokio::join!(connections.shutdown(), model.stop()) };
            tokio::select! {
                _ = finish => Ok(()),
                () = signals.next() => Err(io::Error::other("stopped by a second signal")),
            }
        });
        runtime.shutdown_background();
        result
    }
}
