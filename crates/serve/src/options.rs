use std::time::Duration;

/// What clients are allowed.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most bytes in the body of a request, both as it is sent and once it is inflated.
    pub max_body: usize,
    /// The most bytes of bodies, tensors and unsent answers, over all clients.
    pub max_memory: usize,
    /// The most connections that are served at once.
    pub max_connections: usize,
    /// How long a client may take to send a request's headers, to send its body, or to read the answer.
    pub client_timeout: Duration,
    /// How long runs may go on after the signal to stop.
    pub stop_timeout: Duration,
}
