//! Accepts connections, and closes those whose clients are too slow.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Sleep, sleep};

use crate::model::Model;
use crate::routes;

/// The wait for a connection to end, when there are no file descriptors for another.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves each connection in a task of its own until `stop`, and returns those that are still open.
pub async fn accept(
    listener: TcpListener,
    model: &Arc<Model>,
    stop: impl Future<Output = ()>,
) -> GracefulShutdown {
    let (connections, mut stop) = (GracefulShutdown::new(), pin!(stop));
    let service = TowerToHyperService::new(routes::router(model.clone()));
    let timeout = model.options.client_timeout;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => return connections,
        };
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        _ = stream.set_nodelay(true);
        let socket = TokioIo::new(Socket { stream, timeout, deadline: None });
        let connection = connections.watch(http.serve_connection(socket, service.clone()));
        let model = model.clone();
        tokio::spawn(async move {
            model.metrics.connections.fetch_add(1, Relaxed);
            if let Err(error) = connection.await {
                tracing::debug!("a connection ended early: {error}");
            }
            model.metrics.connections.fetch_sub(1, Relaxed);
        });
    }
}

/// A stream whose writes fail if the client does not read an answer in time. hyper limits only reads.
struct Socket {
    stream: TcpStream,
    timeout: Duration,
    /// Runs from the first write that has to wait until the flush that ends the answer.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, timeout, deadline } = &mut *self;
        match Pin::new(stream).poll_write_vectored(cx, parts) {
            Poll::Pending => {
                let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(*timeout)));
                deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
            }
            written => written,
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.deadline = None;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

/// The requests to stop: from a terminal, and from a supervisor.
pub struct Signals(
    #[cfg(unix)] (tokio::signal::unix::Signal, tokio::signal::unix::Signal),
    #[cfg(windows)] (tokio::signal::windows::CtrlC, tokio::signal::windows::CtrlBreak),
);

impl Signals {
    #[cfg(unix)]
    pub fn catch() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self((signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)))
    }

    #[cfg(windows)]
    pub fn catch() -> io::Result<Self> {
        use tokio::signal::windows::{ctrl_break, ctrl_c};
        Ok(Self((ctrl_c()?, ctrl_break()?)))
    }

    pub async fn next(&mut self) {
        let (interrupt, terminate) = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
