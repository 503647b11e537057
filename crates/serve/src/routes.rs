//! The endpoints, and the answers of all but inference.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::failure::{Failure, excerpt};
use crate::json_body::json;
use crate::repository::{ModelPath, Name, Repository, Shared};
use crate::{describe, infer, metrics_page};

/// The most bytes in a request for the index.
const SMALL_BODY: usize = 4 << 10;

type Reply = Result<Response, Failure>;

pub fn router(repository: Arc<Repository>) -> Router {
    let mut router = Router::new()
        .route("/v2", get(server_metadata))
        .route("/v2/", get(server_metadata))
        .route(
            "/v2/health/live",
            get(async |State(it): Shared| health(it.is_healthy(), json!({}), "live")),
        )
        .route(
            "/v2/health/ready",
            get(async |State(it): Shared| health(it.is_healthy(), json!({}), "ready")),
        )
        .route("/v2/models/stats", get(all_statistics))
        .route("/v2/repository/index", post(index))
        .route("/v2/repository/models/{model}/load", post(refuse_changes))
        .route("/v2/repository/models/{model}/unload", post(refuse_changes))
        .route("/metrics", get(metrics));
    for path in ["/v2/models/{model}", "/v2/models/{model}/versions/{version}"] {
        router = router
            .route(path, get(model_metadata))
            .route(&format!("{path}/ready"), get(model_ready))
            .route(&format!("{path}/config"), get(configuration))
            .route(&format!("{path}/stats"), get(statistics))
            .route(&format!("{path}/infer"), post(infer::infer));
    }
    router.fallback(no_such_path).method_not_allowed_fallback(wrong_method).with_state(repository)
}

fn health(is_healthy: bool, mut body: Value, field: &str) -> Response {
    body[field] = is_healthy.into();
    let status = if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, json(&body)).into_response()
}

async fn server_metadata() -> Response {
    json(&json!({
        "name": "streamloom",
        "version": env!("CARGO_PKG_VERSION"),
        "extensions": ["binary_tensor_data", "model_configuration", "model_repository", "statistics"],
    }))
}

async fn model_ready(State(repository): Shared, path: ModelPath) -> Reply {
    let found = repository.find(path)?;
    Ok(health(found.model.is_healthy(), json!({ "name": found.name }), "ready"))
}

async fn model_metadata(State(repository): Shared, path: ModelPath) -> Reply {
    Ok(json(&describe::metadata(repository.find(path)?)))
}

async fn configuration(State(repository): Shared, path: ModelPath) -> Reply {
    Ok(json(&describe::configuration(repository.find(path)?)))
}

async fn statistics(State(repository): Shared, path: ModelPath) -> Reply {
    Ok(json(&describe::statistics([repository.find(path)?])))
}

async fn all_statistics(State(repository): Shared) -> Response {
    // The protocol gives this path to a model of that name.
    match repository.find(Ok(Path(Name { model: "stats".into(), version: None }))) {
        Ok(found) => json(&describe::metadata(found)),
        Err(_) => json(&describe::statistics(repository.loaded())),
    }
}

async fn index(State(repository): Shared, body: Body) -> Reply {
    let read = timeout(repository.options.client_timeout, to_bytes(body, SMALL_BODY)).await;
    let body = read.map_err(Failure::bad_request)?.map_err(Failure::bad_request)?;
    let only_ready = match body.trim_ascii() {
        [] => false,
        text => {
            serde_json::from_slice::<Value>(text).map_err(Failure::bad_request)?["ready"] == true
        }
    };
    Ok(json(&describe::index(&repository, only_ready)))
}

async fn refuse_changes() -> Failure {
    Failure::bad_request(
        "models are loaded when the server starts; loading and unloading them later is not supported",
    )
}

async fn metrics(State(repository): Shared) -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        metrics_page::render(&repository),
    )
}

async fn no_such_path(uri: Uri) -> Failure {
    let message =
        format!("there is nothing at `{}`; models are under /v2/models/", excerpt(uri.path()));
    Failure::new(StatusCode::NOT_FOUND, message)
}

async fn wrong_method(method: Method, uri: Uri) -> Failure {
    let message = format!("`{}` does not take {}", excerpt(uri.path()), excerpt(method.as_str()));
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, message)
}
