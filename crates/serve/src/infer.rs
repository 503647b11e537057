//! The inference endpoint: from the bytes of a request, through the queue, to the bytes of its answer.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use streamloom::queue::Request;
use streamloom::{Error, ErrorKind};
use tokio::time::timeout;

use crate::budget::{Claim, Purpose};
use crate::failure::{Failure, excerpt};
use crate::model::{Model, SharedModel};
use crate::model_path::{self, ModelPath};
use crate::request::{self, Call, HEADER_LENGTH};
use crate::{Options, response};

/// Converting more bytes than this would hold up a thread that serves other connections.
const QUICK_BYTES: usize = 16 << 10;

/// A body's buffer grows by this factor, so a client holds at most so many times what it has sent.
const GROWTH: usize = 4;

pub async fn infer(
    State(model): SharedModel,
    path: ModelPath,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let mut timing = model.metrics.time_request();
    let response = answer(&model, path, &headers, body).await.into_response();
    timing.status = response.status().as_u16();
    response
}

async fn answer(
    model: &Arc<Model>,
    path: ModelPath,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Failure> {
    let admission = model.admit().await;
    let options = &model.options;
    let checked =
        model_path::check(model, path).and_then(|()| check_headers(headers, &body, options));
    let json_length = match checked {
        Ok(json_length) => json_length,
        // This client sends no body unless it is read.
        Err(failure) if headers.contains_key(EXPECT) => return Err(failure),
        Err(failure) => return Err(refuse(body, options, failure)),
    };
    let request_claim = Arc::new(model.budget.claim(Purpose::Request));
    let bytes = receive(body, options, &request_claim).await?;
    let call = decode(model, bytes, json_length, request_claim.clone()).await?;

    // A run may outlive this future by a little, so the queue holds both claims too.
    let answer_claim = Arc::new(model.budget.claim(Purpose::Answer));
    let claims = (request_claim.clone(), answer_claim.clone());
    let mut request = Request::new(call.inputs).reserve_outputs(move |bytes| {
        let (_for_inputs, for_outputs) = &claims;
        let reserved = for_outputs.grow_to(usize::try_from(bytes).unwrap_or(usize::MAX));
        reserved.map_err(|failure| Error::new(ErrorKind::OutOfMemory, failure.to_string()))
    });
    if let Some(deadline) = call.timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
        request = request.deadline(deadline);
    }
    let outputs = admission.run(request).await?;

    let size = call.outputs.iter().map(|it| outputs[&it.name].as_bytes().len()).sum();
    let options = options.clone();
    let encode = move || {
        response::encode(&options, call.id.as_deref(), &call.outputs, outputs, answer_claim)
    };
    convert(size, encode).await
}

/// `claim` covers `body`, and comes to cover the call instead.
async fn decode(
    model: &Model,
    body: Vec<u8>,
    json_length: Option<usize>,
    claim: Arc<Claim>,
) -> Result<Call, Failure> {
    let session = model.session.clone();
    convert(body.len(), move || {
        let call = request::decode(&body, json_length, &session, &claim)?;
        let capacity = body.capacity();
        drop(body);
        claim.shrink(capacity);
        Ok(call)
    })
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
        let message = format!("a body compressed with `{}` is not supported", shown(encoding));
        return Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    let Some(length) = headers.get(HEADER_LENGTH) else { return Ok(None) };
    length.to_str().ok().and_then(|it| it.parse().ok()).map(Some).ok_or_else(|| {
        Failure::bad_request(format!(
            "{HEADER_LENGTH} is `{}`, not a number of bytes",
            shown(length)
        ))
    })
}

fn shown(header: &HeaderValue) -> String {
    excerpt(&String::from_utf8_lossy(header.as_bytes()))
}

fn too_large(options: &Options) -> Failure {
    let message = format!("the body is over this server's limit of {} bytes", options.max_body);
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message)
}

/// `claim` grows by the capacity of the result.
async fn receive(mut body: Body, options: &Options, claim: &Claim) -> Result<Vec<u8>, Failure> {
    let promised = body.size_hint().exact().and_then(|length| usize::try_from(length).ok());
    let most = promised.unwrap_or(options.max_body);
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
            let needed = bytes.len() + data.len();
            if needed > bytes.capacity() {
                let capacity = bytes.capacity().saturating_mul(GROWTH).min(most).max(needed);
                if let Err(failure) = claim.reserve(&mut bytes, capacity) {
                    return Err(refuse(body, options, failure));
                }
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
