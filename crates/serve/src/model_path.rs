//! The model and the version that a URL names.

use axum::extract::Path;
use axum::extract::rejection::PathRejection;
use axum::http::StatusCode;
use serde::Deserialize;

use crate::failure::{Failure, excerpt};
use crate::model::{Model, VERSION};

pub type ModelPath = Result<Path<Name>, PathRejection>;

#[derive(Deserialize)]
pub struct Name {
    model: String,
    version: Option<String>,
}

/// Fails unless `path` names the model that is served.
pub fn check(model: &Model, path: ModelPath) -> Result<(), Failure> {
    let Path(Name { model: name, version }) = path.map_err(Failure::bad_request)?;
    let known = &model.options.name;
    let message = match version {
        _ if name != *known => {
            format!("there is no model `{}`; this server has `{known}`", excerpt(&name))
        }
        Some(it) if it != VERSION => {
            format!("`{name}` has no version `{}`, only `{VERSION}`", excerpt(&it))
        }
        _ => return Ok(()),
    };
    Err(Failure::new(StatusCode::NOT_FOUND, message))
}
