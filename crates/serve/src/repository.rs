//! What every request shares: the models, and the limits that hold over them all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde::Deserialize;
use tokio::task::JoinSet;

use crate::Options;
use crate::budget::Budget;
use crate::failure::{Failure, excerpt};
use crate::model::Model;

/// How many models a message names.
const LISTED: usize = 8;

/// One name of a server.
pub struct Entry {
    /// The name in URLs.
    pub name: String,
    /// The one version that is served.
    pub version: String,
    /// The model, or why it could not be loaded.
    pub model: Result<Model, String>,
}

/// An [`Entry`] that requests can hold on to.
pub struct Listed {
    pub version: String,
    pub model: Result<Arc<Model>, String>,
}

pub struct Repository {
    pub options: Options,
    pub budget: Arc<Budget>,
    pub entries: BTreeMap<String, Listed>,
    pub connections: AtomicU64,
    pub refused_connections: AtomicU64,
}

/// How a handler is given the repository.
pub type Shared = State<Arc<Repository>>;

pub type ModelPath = Result<Path<Name>, PathRejection>;

#[derive(Deserialize)]
pub struct Name {
    pub model: String,
    pub version: Option<String>,
}

/// A model that has loaded, with what it is called.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub model: &'a Arc<Model>,
}

impl Repository {
    pub fn new(entries: Vec<Entry>, options: Options) -> Self {
        let listed =
            |Entry { name, version, model }| (name, Listed { version, model: model.map(Arc::new) });
        Self {
            budget: Budget::new(options.max_memory),
            options,
            entries: entries.into_iter().map(listed).collect(),
            connections: 0.into(),
            refused_connections: 0.into(),
        }
    }

    pub fn loaded(&self) -> impl Iterator<Item = Found<'_>> {
        self.entries.iter().filter_map(|(name, Listed { version, model })| {
            Some(Found { name, version, model: model.as_ref().ok()? })
        })
    }

    /// A model that failed to load does not count, so that it stops no other.
    pub fn is_healthy(&self) -> bool {
        self.loaded().all(|it| it.model.is_healthy())
    }

    /// The model that a URL names.
    pub fn find(&self, path: ModelPath) -> Result<Found<'_>, Failure> {
        let Path(Name { model: name, version }) = path.map_err(Failure::bad_request)?;
        let missing = |message| Failure::new(StatusCode::NOT_FOUND, message);
        let Some((name, listed)) = self.entries.get_key_value(&name) else {
            let known =
                Vec::from_iter(self.entries.keys().take(LISTED).map(|name| format!("`{name}`")));
            let more = if self.entries.len() > LISTED { " and more" } else { "" };
            let name = excerpt(&name);
            return Err(missing(format!(
                "there is no model `{name}`; this server has {}{more}",
                known.join(", ")
            )));
        };
        let failed = |why| Failure::unavailable(format!("`{name}` failed to load: {why}"));
        let model = listed.model.as_ref().map_err(failed)?;
        match version.filter(|version| *version != listed.version) {
            Some(other) => Err(missing(format!(
                "`{name}` has no version `{}`, only `{}`",
                excerpt(&other),
                listed.version
            ))),
            None => Ok(Found { name, version: &listed.version, model }),
        }
    }

    /// Stops every model at once.
    pub async fn stop(&self) {
        let timeout = self.options.stop_timeout;
        JoinSet::from_iter(self.loaded().map(|it| it.model.clone().stop(timeout))).join_all().await;
    }
}
