//! The endpoints, and the answers of all but inference.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use serde_json::{Value, json};
use streamloom::Port;

use crate::datatype::Datatype;
use crate::failure::{Failure, excerpt};
use crate::json_body::json;
use crate::model::{Model, SharedModel, VERSION};
use crate::model_path::{self, ModelPath};
use crate::{infer, metrics_page};

pub fn router(model: Arc<Model>) -> Router {
    let mut router = Router::new()
        .route("/v2", get(server_metadata))
        .route("/v2/", get(server_metadata))
        .route(
            "/v2/health/live",
            get(async |State(it): SharedModel| health(&it, json!({}), "live")),
        )
        .route(
            "/v2/health/ready",
            get(async |State(it): SharedModel| health(&it, json!({}), "ready")),
        )
        .route("/metrics", get(metrics));
    for path in ["/v2/models/{model}", "/v2/models/{model}/versions/{version}"] {
        router = router
            .route(path, get(model_metadata))
            .route(&format!("{path}/ready"), get(model_ready))
            .route(&format!("{path}/infer"), post(infer::infer));
    }
    router.fallback(no_such_path).method_not_allowed_fallback(wrong_method).with_state(model)
}

fn health(model: &Model, mut body: Value, field: &str) -> Response {
    let is_healthy = model.is_healthy();
    body[field] = is_healthy.into();
    let status = if is_healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, json(&body)).into_response()
}

async fn server_metadata() -> Response {
    json(&json!({
        "name": "streamloom",
        "version": env!("CARGO_PKG_VERSION"),
        "extensions": ["binary_tensor_data"],
    }))
}

async fn model_ready(State(model): SharedModel, path: ModelPath) -> Result<Response, Failure> {
    model_path::check(&model, path)?;
    Ok(health(&model, json!({ "name": model.options.name }), "ready"))
}

async fn model_metadata(State(model): SharedModel, path: ModelPath) -> Result<Response, Failure> {
    model_path::check(&model, path)?;
    let describe = |port: &Port| {
        let shape: Vec<i64> = port.shape.iter().map(|it| it.constant().unwrap_or(-1)).collect();
        let shape = if port.any_rank { vec![-1] } else { shape };
        Ok(json!({ "name": port.name, "datatype": Datatype::of(port.dtype)?.name, "shape": shape }))
    };
    let all = |ports: &[Port]| ports.iter().map(describe).collect::<Result<Value, Failure>>();
    Ok(json(&json!({
        "name": model.options.name,
        "versions": [VERSION],
        "platform": "onnx_onnxv1",
        "inputs": all(model.session.inputs())?,
        "outputs": all(model.session.outputs())?,
    })))
}

async fn metrics(State(model): SharedModel) -> impl IntoResponse {
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], metrics_page::render(&model))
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
