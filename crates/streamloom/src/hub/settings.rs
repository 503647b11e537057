//! What the environment says, read as the Python client reads it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::Proxy;

use super::Error;
use super::url::origin;

pub(super) struct Settings {
    /// The hub's address, with no slash at its end.
    pub endpoint: String,
    pub cache: PathBuf,
    pub offline: bool,
    pub token: Option<String>,
    pub proxy: Option<Proxy>,
    /// How long to wait before the first retry. Each later one waits twice as long.
    pub first_pause: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self, Error> {
        Self::new(|name| std::env::var(name).ok(), Proxy::try_from_env())
    }

    pub fn new(
        lookup: impl Fn(&str) -> Option<String>,
        proxy: Option<Proxy>,
    ) -> Result<Self, Error> {
        let variable = |name| lookup(name).filter(|value| !value.trim().is_empty());
        let is_on = |name| {
            let value = variable(name).unwrap_or_default().to_lowercase();
            ["1", "on", "yes", "true"].contains(&value.as_str())
        };
        let path = |name| {
            let value = variable(name)?;
            match value.strip_prefix("~/") {
                Some(rest) => Some(std::env::home_dir()?.join(rest)),
                None => Some(PathBuf::from(value)),
            }
        };

        let home = path("HF_HOME")
            .or_else(|| Some(path("XDG_CACHE_HOME")?.join("huggingface")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface")));
        let cache = path("HF_HUB_CACHE")
            .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(home.as_ref()?.join("hub")))
            .ok_or(Error::Setting { variable: "HF_HOME", expected: "set, as HOME is not" })?;

        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        if origin(&endpoint).is_none() {
            return Err(Error::Setting { variable: "HF_ENDPOINT", expected: "an http(s) address" });
        }

        let login = path("HF_TOKEN_PATH")
            .or_else(|| Some(home.as_ref()?.join("token")))
            .filter(|_| !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
        let token = variable("HF_TOKEN")
            .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
            .map(|token| token.trim().to_owned())
            .or_else(|| read_token(&login?));

        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache,
            offline: is_on("HF_HUB_OFFLINE"),
            token,
            proxy,
            first_pause: Duration::from_millis(500),
        })
    }
}

/// A file that holds no token counts as no login, since public repositories need none.
fn read_token(path: &Path) -> Option<String> {
    // Reading a pipe or a device might never end.
    if !path.is_file() {
        return None;
    }
    let text = fs::read_to_string(path).ok()?;
    let token = text.trim();
    let is_token = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_token.then(|| token.to_owned())
}
