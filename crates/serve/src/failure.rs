use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use streamloom::{ErrorKind, queue};

use crate::response;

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

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<queue::Error> for Failure {
    fn from(error: queue::Error) -> Self {
        let status = match &error {
            queue::Error::Full => StatusCode::TOO_MANY_REQUESTS,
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
        (status, response::json(&json!({ "error": message }))).into_response()
    }
}
