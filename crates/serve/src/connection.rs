//! Accepts connections up to a limit, and closes those whose clients are too slow.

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
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Sleep, sleep, timeout};

use crate::repository::Repository;
use crate::routes;

/// The wait for a connection to end, when there are no file descriptors for another.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// The most that a connection buffers outside the budget, and so also the limit on a request's headers.
const BUFFER_BYTES: usize = 64 << 10;

/// How many connections over the limit are told so at once, and for how long each is kept to hear it.
const REFUSALS: usize = 64;
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// Serves each connection in a task of its own until `stop`, and returns those that are still open.
pub async fn accept(
    listener: TcpListener,
    repository: &Arc<Repository>,
    stop: impl Future<Output = ()>,
) -> GracefulShutdown {
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    let refusals = Arc::new(Semaphore::new(REFUSALS));
    let service = TowerToHyperService::new(routes::router(repository.clone()));
    let timeout = repository.options.client_timeout;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(timeout).max_buf_size(BUFFER_BYTES);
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
        // Only this loop adds to the count, so it cannot pass the limit.
        if repository.connections.load(Relaxed) >= repository.options.max_connections as u64 {
            repository.refused_connections.fetch_add(1, Relaxed);
            if let Ok(place) = refusals.clone().try_acquire_owned() {
                tokio::spawn(refuse(stream, place));
            }
            continue;
        }
        repository.connections.fetch_add(1, Relaxed);
        _ = stream.set_nodelay(true);
        let socket = TokioIo::new(Socket { stream, timeout, deadline: None });
        let connection = connections.watch(http.serve_connection(socket, service.clone()));
        let repository = repository.clone();
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!("a connection ended early: {error}");
            }
            repository.connections.fetch_sub(1, Relaxed);
        });
    }
}

/// Answers 503 without parsing anything. It goes on reading, since closing the connection on a client that
/// is still sending would reset it, and the client would never see the cause.
async fn refuse(mut stream: TcpStream, _place: OwnedSemaphorePermit) {
    let body = r#"{"error":"the server has as many connections as its --max-connections allows"}"#;
    let answer = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
         content-length: {}\r\nconnection: close\r\n\r\n{body}",
        body.len()
    );
    let exchange = async {
        stream.write_all(answer.as_bytes()).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = timeout(REFUSAL_TIME, exchange).await;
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
