//! The inference endpoint: from the bytes of a request, through the queue, to the bytes of its answer.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use streamloom::queue::Request;
use tokio::time::timeout;

use crate::failure::Failure;
use crate::model::Model;
use crate::request::{self, HEADER_LENGTH};
use crate::routes::{self, Named, Shared};
use crate::{Options, response};

/// Converting more bytes than this would hold up a thread that serves other connections.
const QUICK_BYTES: usize = 16 << 10;

pub async fn infer(State(model): Shared, named: Named, headers: HeaderMap, body: Body) -> Response {
    let mut timing = model.metrics.time_request();
    let response = answer(&model, named, &headers, body).await.into_response();
    timing.status = response.status().as_u16();
    response
}

async fn answer(
    model: &Arc<Model>,
    named: Named,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let admission = model.admit().await;
    let options = &model.options;
    let checked = routes::find(model, named).and_then(|()| check_headers(headers, &body, options));
    let json_length = match checked {
        Ok(json_length) => json_length,
        // This client sends no body unless it is read.
        Err(failure) if headers.contains_key(EXPECT) => return Err(failure),
        Err(failure) => return Err(refuse(body, options, failure)),
    };
    let bytes = receive(body, options).await?;

    let (size, session) = (bytes.len(), model.session.clone());
    let decode = move || request::decode(&bytes, json_length, session.outputs());
    let call = convert(size, move || decode().map_err(Failure::bad_request)).await?;
    let mut request = Request::new(call.inputs);
    if let Some(deadline) = call.timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
        request = request.deadline(deadline);
    }
    let outputs = admission.run(request).await?;

    let size = call.outputs.iter().map(|it| outputs[&it.name].as_bytes().len()).sum();
    let name = options.name.clone();
    convert(size, move || response::encode(&name, call.id.as_deref(), &call.outputs, &outputs))
        .await
}

async fn convert<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    if bytes <= QUICK_BYTES {
        return work();
    }
    tokio::task::spawn_blocking(work).await.map_err(Failure::internal)?
}

/// Returns the length of the body's JSON, if binary data follows that.
fn check_headers(
    headers: &HeaderMap,
    body: &Body,
    options: &Options,
) -> Result<Option<usize>, Failure> {
    if body.size_hint().lower() > options.max_body as u64 {
        return Err(too_large(options));
    }
    if let Some(encoding) = headers.get(CONTENT_ENCODING).filter(|it| *it != "identity") {
        let message = format!("a body compressed with {encoding:?} is not supported");
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let Some(length) = headers.get(HEADER_LENGTH) else { return Ok(None) };
    length.to_str().ok().and_then(|it| it.parse().ok()).map(Some).ok_or_else(|| {
        Failure::bad_request(format!("{HEADER_LENGTH} is {length:?}, not a number of bytes"))
    })
}

fn too_large(options: &Options) -> Failure {
    let message = format!("the body is over this server's limit of {} bytes", options.max_body);
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

async fn receive(mut body: Body, options: &Options) -> Result<Vec<u8>, Failure> {
    // It grows with what arrives, so that a length which is only claimed takes no memory.
    let mut bytes = Vec::new();
    let read = async {
        while let Some(frame) = body.frame().await {
            let frame =
                frame.map_err(|it| Failure::bad_request(format!("the body is cut: {it}")))?;
            let Some(data) = frame.data_ref() else { continue };
            if data.len() > options.max_body - bytes.len() {
                return Err(refuse(body, options, too_large(options)));
            }
            bytes.extend_from_slice(data);
        }
        Ok(bytes)
    };
    timeout(options.client_timeout, read).await.unwrap_or_else(|_| {
        let message = format!("the body did not arrive within {:?}", options.client_timeout);
        Err(Failure::new(StatusCode::REQUEST_TIMEOUT, message))
    })
}

/// Goes on reading the body. Closing the connection on a client that is still sending would reset it,
/// and the client would never see the cause.
fn refuse(mut body: Body, options: &Options, failure: Failure) -> Failure {
    let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(timeout(options.client_timeout, discard));
    failure
}
