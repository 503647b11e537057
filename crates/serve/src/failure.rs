use std::fmt::{self, Display};

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use streamloom::{ErrorKind, queue};

use crate::json_body;

/// How much of a client's text a message repeats.
const SHOWN_CHARACTERS: usize = 80;

/// The start of something that a client sent.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}..", &text[..end]),
        None => text.into(),
    }
}

/// An answer other than 200, with its cause.
#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn too_large(limit: usize) -> Self {
        let message = format!("the body is over this server's limit of {limit} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// Says which part of the request it is about.
    pub fn within(self, part: impl Display) -> Self {
        Self::new(self.status, format!("{part}: {self}"))
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<queue::Error> for Failure {
    fn from(error: queue::Error) -> Self {
        let status = match &error {
            queue::Error::Full => StatusCode::TOO_MANY_REQUESTS,
            // A client that cancels by leaving gets no answer, so this one was cancelled by the stop.
            queue::Error::Cancelled | queue::Error::Stopped => {
                return Self::unavailable("the server is stopping");
            }
            queue::Error::Failed(error) => match error.kind() {
                ErrorKind::Invalid | ErrorKind::Unsupported => StatusCode::BAD_REQUEST,
                ErrorKind::OutOfMemory | ErrorKind::DeviceLost => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::INTERNAL_SERVER_ERROR,
            },
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self { status, message } = self;
        match status {
            StatusCode::INTERNAL_SERVER_ERROR => tracing::error!("{status}: {message}"),
            _ => tracing::debug!("{status}: {message}"),
        }
        (status, json_body::json(&json!({ "error": message }))).into_response()
    }
}
