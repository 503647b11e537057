//! The inference endpoint: from the bytes of a request, through the queue, to the bytes of its answer.

use std::sync::{Arc, OnceLock};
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
use crate::compression::Encoding;
use crate::failure::{Failure, excerpt};
use crate::metrics::{Phases, Timing};
use crate::model::Model;
use crate::repository::{Found, ModelPath, Repository, Shared};
use crate::request::{self, Call, HEADER_LENGTH};
use crate::response::Envelope;
use crate::{Options, response};

/// Converting more bytes than this would hold up a thread that serves other connections.
const QUICK_BYTES: usize = 16 << 10;

/// What the headers say of a body.
#[derive(Clone, Copy)]
struct Framing {
    encoding: Option<Encoding>,
    /// The length of its JSON, if binary data follows that.
    json_length: Option<usize>,
}

pub async fn infer(
    State(repository): Shared,
    path: ModelPath,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let found = match repository.find(path) {
        Ok(found) => found,
        Err(failure) => {
            return refuse_unread(&headers, body, &repository.options, failure).into_response();
        }
    };
    let mut timing = found.model.metrics.time_request();
    let response = answer(&repository, found, &headers, body, &mut timing).await.into_response();
    timing.status = response.status().as_u16();
    response
}

async fn answer(
    repository: &Repository,
    Found { name, version, model }: Found<'_>,
    headers: &HeaderMap,
    body: Body,
    timing: &mut Timing<'_>,
) -> Result<Response, Failure> {
    let admission = model.admit().await;
    let options = &repository.options;
    let framing = match check_headers(headers, &body, options) {
        Ok(framing) => framing,
        Err(failure) => return Err(refuse_unread(headers, body, options, failure)),
    };
    let request_claim = Arc::new(repository.budget.claim(Purpose::Request));
    let bytes = receive(body, options, &request_claim).await?;
    let received = Instant::now();
    let call = decode(model, bytes, framing, options.max_body, request_claim.clone()).await?;
    let queued = Instant::now();
    let rows = call.inputs.first().and_then(|(_, tensor)| tensor.shape().first());
    timing.rows = rows.filter(|_| model.batching.is_some()).map_or(1, |rows| *rows as u64);

    // A run may outlive this future by a little, so the queue holds both claims too.
    let answer_claim = Arc::new(repository.budget.claim(Purpose::Answer));
    let began = Arc::new(OnceLock::new());
    let held = (request_claim.clone(), answer_claim.clone(), began.clone());
    let mut request = Request::new(call.inputs).reserve_outputs(move |bytes| {
        let (_for_inputs, for_outputs, began) = &held;
        // A run reserves its outputs just before its first kernel.
        began.get_or_init(Instant::now);
        let reserved = for_outputs.grow_to(usize::try_from(bytes).unwrap_or(usize::MAX));
        reserved.map_err(|failure| Error::new(ErrorKind::OutOfMemory, failure.to_string()))
    });
    if let Some(deadline) = call.timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
        request = request.deadline(deadline);
    }
    let outputs = admission.run(request).await?;
    let answered = Instant::now();

    let size = call.outputs.iter().map(|it| outputs[&it.name].as_bytes().len()).sum();
    let envelope = Envelope {
        name: name.into(),
        version: version.into(),
        encoding: Encoding::accepted(headers),
        timeout: options.client_timeout,
    };
    let encode = move || {
        response::encode(&envelope, call.id.as_deref(), &call.outputs, outputs, answer_claim)
    };
    let response = convert(size, encode).await;
    let began = began.get().copied().unwrap_or(queued);
    timing.phases = Phases {
        input: queued - received,
        queue: began - queued,
        run: answered - began,
        output: answered.elapsed(),
    };
    response
}

/// `claim` covers `body`, and comes to cover the call instead.
async fn decode(
    model: &Model,
    mut body: Vec<u8>,
    Framing { encoding, json_length }: Framing,
    max_body: usize,
    claim: Arc<Claim>,
) -> Result<Call, Failure> {
    let session = model.session.clone();
    // However short a compressed body is, it may inflate to the limit.
    convert(encoding.map_or(body.len(), |_| max_body), move || {
        if let Some(encoding) = encoding {
            body = encoding.inflate(body, max_body, &claim)?;
        }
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

fn check_headers(headers: &HeaderMap, body: &Body, options: &Options) -> Result<Framing, Failure> {
    if body.size_hint().lower() > options.max_body as u64 {
        return Err(Failure::too_large(options.max_body));
    }
    let encoding = headers.get(CONTENT_ENCODING).filter(|it| *it != "identity").map(|name| {
        name.to_str().ok().and_then(Encoding::named).ok_or_else(|| {
            let message = format!(
                "a body compressed with `{}` is not supported; use gzip or deflate",
                shown(name)
            );
            Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
        })
    });
    let json_length = headers.get(HEADER_LENGTH).map(|length| {
        length.to_str().ok().and_then(|it| it.parse().ok()).ok_or_else(|| {
            Failure::bad_request(format!(
                "{HEADER_LENGTH} is `{}`, not a number of bytes",
                shown(length)
            ))
        })
    });
    Ok(Framing { encoding: encoding.transpose()?, json_length: json_length.transpose()? })
}

fn shown(header: &HeaderValue) -> String {
    excerpt(&String::from_utf8_lossy(header.as_bytes()))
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
                return Err(refuse(body, options, Failure::too_large(options.max_body)));
            }
            if let Err(failure) = claim.append(&mut bytes, data, most) {
                return Err(refuse(body, options, failure));
            }
        }
        Ok(bytes)
    };
    timeout(options.client_timeout, read).await.unwrap_or_else(|_| {
        let message = format!("the body did not arrive within {:?}", options.client_timeout);
        Err(Failure::new(StatusCode::REQUEST_TIMEOUT, message))
    })
}

/// A client that expects to be asked sends no body unless it is read.
fn refuse_unread(headers: &HeaderMap, body: Body, options: &Options, failure: Failure) -> Failure {
    if headers.contains_key(EXPECT) { failure } else { refuse(body, options, failure) }
}

/// Goes on reading the body. Closing the connection on a client that is still sending would reset it,
/// and the client would never see the cause.
fn refuse(mut body: Body, options: &Options, failure: Failure) -> Failure {
    let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
    tokio::spawn(timeout(options.client_timeout, discard));
    failure
}
