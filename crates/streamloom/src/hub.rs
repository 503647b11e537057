//! Downloads files from the Hugging Face hub.
//!
//! Files are kept in the same cache as those of the hub's Python client, so neither fetches what
//! the other already has.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `HF_ENDPOINT` | The address of the hub, or of a mirror |
//! | `HF_HUB_CACHE` | The cache; by default `hub` in `HF_HOME`, or `~/.cache/huggingface/hub` |
//! | `HF_HUB_OFFLINE` | If `1`, only the cache is used |
//! | `HF_TOKEN` | An access token, sent to the hub and to no other host |
//! | `ALL_PROXY`, `HTTPS_PROXY`, `HTTP_PROXY`, `NO_PROXY` | A proxy, and the hosts that skip it |

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::NamedTempFile;
use ureq::http::{Method, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use crate::ErrorKind;

const COMMIT_HEADER: &str = "x-repo-commit";
const MAX_REDIRECTS: usize = 10;
/// How long a server may stay silent. A download as a whole has no limit.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(120));

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a file could not be had. `name` is always `OWNER/REPO/FILE`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// The repository or the file is not a name that the hub could hold.
    #[error("`{name}` is not of the form OWNER/REPO/FILE, with FILE a path inside the repository")]
    #[non_exhaustive]
    InvalidName { name: String },
    /// An environment variable is missing or unusable.
    #[error("{variable} must be {expected}")]
    #[non_exhaustive]
    Setting { variable: &'static str, expected: &'static str },
    /// Downloads are turned off, and the file is not cached.
    #[error("`{name}` is not in the cache, and HF_HUB_OFFLINE forbids downloading it")]
    #[non_exhaustive]
    Offline { name: String },
    /// The hub answered 401 or 403, as it also does for a repository that does not exist.
    #[error(
        "the hub refused `{name}` (HTTP {status}); check the name, and for a private or gated \
         repository set HF_TOKEN to a token that has access"
    )]
    #[non_exhaustive]
    Denied { name: String, status: u16 },
    /// The hub answered 404.
    #[error("the hub has no `{name}` (HTTP 404); check the repository's name and the file's path")]
    #[non_exhaustive]
    NotFound { name: String },
    /// The hub could not be reached, or the connection broke.
    #[error("cannot download `{name}` from {endpoint}; check the network and the proxy settings")]
    #[non_exhaustive]
    Network { name: String, endpoint: String, source: Cause },
    /// The answer was not the file.
    #[error("cannot download `{name}`: the server {problem}")]
    #[non_exhaustive]
    Server { name: String, problem: String },
    /// The cache could not be written.
    #[error("cannot write {}", path.display())]
    #[non_exhaustive]
    Cache { path: PathBuf, source: io::Error },
}

impl From<Error> for crate::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::InvalidName { .. } | Error::Setting { .. } => ErrorKind::Invalid,
            _ => ErrorKind::Io,
        };
        match std::error::Error::source(&error) {
            Some(cause) => Self::new(kind, format!("{error}: {cause}")),
            None => Self::new(kind, error.to_string()),
        }
    }
}

/// Returns the path of `file` from the main branch of the model repository `repo`, which is of the
/// form `OWNER/REPO`.
///
/// A file that is cached is returned with no use of the network, even if the repository has changed
/// since. Otherwise it is downloaded, with a progress bar if standard error is a terminal.
///
/// ```
/// let path = streamloom::hub::download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")?;
/// assert!(path.is_file());
/// # Ok::<(), streamloom::Error>(())
/// ```
pub fn download(repo: &str, file: &str) -> Result<PathBuf, Error> {
    let hub = Hub::configure(|name| std::env::var(name).ok(), Proxy::try_from_env())?;
    hub.download(repo, file)
}

/// As [`download`], for an ONNX model. Any other files that hold its weights are downloaded beside it.
///
/// ```
/// let path = streamloom::hub::download_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")?;
/// assert_eq!(streamloom::onnx::load(path)?.inputs().len(), 3);
/// # Ok::<(), streamloom::Error>(())
/// ```
#[cfg(feature = "onnx")]
pub fn download_model(repo: &str, file: &str) -> crate::Result<PathBuf> {
    let hub = Hub::configure(|name| std::env::var(name).ok(), Proxy::try_from_env())?;
    hub.download_model(repo, file)
}

struct Hub {
    endpoint: String,
    cache: PathBuf,
    offline: bool,
    token: Option<String>,
    proxy: Option<Proxy>,
}

impl Hub {
    fn configure(
        lookup: impl Fn(&str) -> Option<String>,
        proxy: Option<Proxy>,
    ) -> Result<Self, Error> {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let folder = |name| {
            let value = variable(name)?;
            match value.strip_prefix("~/") {
                Some(rest) => Some(std::env::home_dir()?.join(rest)),
                None => Some(PathBuf::from(value)),
            }
        };
        let cache = folder("HF_HUB_CACHE")
            .or_else(|| Some(folder("HF_HOME")?.join("hub")))
            .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("huggingface/hub")))
            .or_else(|| Some(std::env::home_dir()?.join(".cache/huggingface/hub")))
            .ok_or(Error::Setting { variable: "HF_HOME", expected: "set, as HOME is not" })?;

        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        if origin(&endpoint).is_none() {
            return Err(Error::Setting { variable: "HF_ENDPOINT", expected: "an http(s) address" });
        }
        let is_true = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').into(),
            cache,
            offline: variable("HF_HUB_OFFLINE").is_some_and(is_true),
            token: variable("HF_TOKEN").map(|token| token.trim().into()),
            proxy,
        })
    }

    #[cfg(feature = "onnx")]
    fn download_model(&self, repo: &str, file: &str) -> crate::Result<PathBuf> {
        let path = self.download(repo, file)?;
        let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
        for location in streamloom_onnx::external_files(&path).map_err(crate::onnx::convert)? {
            self.download(repo, &format!("{folder}{}", location.trim_start_matches("./")))?;
        }
        Ok(path)
    }

    fn download(&self, repo: &str, file: &str) -> Result<PathBuf, Error> {
        let name = format!("{repo}/{file}");
        // With `--` in it, one repository's name could lead to another's folder.
        if repo.split('/').count() != 2 || repo.contains("--") || !name.split('/').all(is_plain) {
            return Err(Error::InvalidName { name });
        }
        let folder = self.cache.join(format!("models--{}", repo.replace('/', "--")));
        let head = folder.join("refs/main");
        let path_at = |commit: &str| folder.join("snapshots").join(commit).join(file);

        let commit = fs::read_to_string(&head).ok().filter(|commit| is_commit(commit));
        if let Some(path) = commit.map(|commit| path_at(&commit)).filter(|path| path.is_file()) {
            return Ok(path);
        }
        if self.offline {
            return Err(Error::Offline { name });
        }

        // Mirrors name the commit only in answer to HEAD. Fetching by commit then gets that very
        // file, even if the branch moves in between.
        let url =
            |at: &str| format!("{}/{}/resolve/{at}/{}", self.endpoint, escape(repo), escape(file));
        let agent = self.agent();
        let about = self.request(&agent, Method::HEAD, url("main"), &name)?;
        let Some(commit) = header(&about, COMMIT_HEADER).filter(|commit| is_commit(commit)) else {
            return Err(Error::Server { name, problem: "named no commit; is it a hub?".into() });
        };
        let path = path_at(commit);
        if !path.is_file() {
            let field =
                if about.status().is_success() { "content-length" } else { "x-linked-size" };
            let length = header(&about, field).and_then(|length| length.parse().ok());
            let body = self.request(&agent, Method::GET, url(commit), &name)?.into_body();
            self.receive(body, length, &path, &name)?;
        }
        stage(&head)
            .and_then(|mut staged| staged.write_all(commit.as_bytes()).map(|()| staged))
            .and_then(|staged| publish(staged, &head))
            .map_err(|source| Error::Cache { path: head, source })?;
        Ok(path)
    }

    /// Follows redirects, but for HEAD only as far as the hub's own description of the file, which
    /// the storage host that it points to does not repeat.
    fn request(
        &self,
        agent: &Agent,
        method: Method,
        mut url: String,
        name: &str,
    ) -> Result<Response<Body>, Error> {
        let server = |problem: &str| Error::Server { name: name.into(), problem: problem.into() };
        let is_head = method == Method::HEAD;
        for _ in 0..=MAX_REDIRECTS {
            let mut request = if is_head { agent.head(&url) } else { agent.get(&url) };
            if let Some(token) = &self.token
                && origin(&url) == origin(&self.endpoint)
            {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let response = request.call().map_err(|error| self.network(name, error))?;
            match response.status().as_u16() {
                200 => return Ok(response),
                300..=399 if is_head && header(&response, COMMIT_HEADER).is_some() => {
                    return Ok(response);
                }
                301..=303 | 307 | 308 => {
                    url = header(&response, "location")
                        .and_then(|location| redirect(&url, location))
                        .ok_or_else(|| server("redirected to an invalid or insecure address"))?;
                }
                status @ (401 | 403) => return Err(Error::Denied { name: name.into(), status }),
                404 => return Err(Error::NotFound { name: name.into() }),
                _ => return Err(server(&format!("answered {}", response.status()))),
            }
        }
        Err(server("redirected too many times"))
    }

    fn receive(
        &self,
        body: Body,
        length: Option<u64>,
        path: &Path,
        name: &str,
    ) -> Result<(), Error> {
        let cache = |source| Error::Cache { path: path.into(), source };
        let mut staged = stage(path).map_err(cache)?;
        let length = length.or(body.content_length());
        let progress = progress_bar(name, length);
        let (mut reader, mut buffer, mut received) = (body.into_reader(), vec![0; 1 << 16], 0);
        loop {
            let count = match reader.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(self.network(name, error)),
            };
            staged.write_all(&buffer[..count]).map_err(cache)?;
            received += count as u64;
            progress.set_position(received);
        }
        if let Some(length) = length.filter(|&length| length != received) {
            let problem = format!("sent {received} bytes of a file of {length}");
            return Err(Error::Server { name: name.into(), problem });
        }
        publish(staged, path).map_err(cache)
    }

    fn agent(&self) -> Agent {
        #[allow(deprecated, reason = "ring lacks post-quantum keys, but needs only a C compiler")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .user_agent(concat!("streamloom/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(self.proxy.clone())
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(PATIENCE)
            .timeout_connect(PATIENCE)
            .timeout_per_read(PATIENCE);
        config.build().into()
    }

    fn network(&self, name: &str, cause: impl Into<Cause>) -> Error {
        Error::Network { name: name.into(), endpoint: self.endpoint.clone(), source: cause.into() }
    }
}

/// Whether `part` names an entry inside a folder, on every system.
fn is_plain(part: &str) -> bool {
    // Windows drops trailing dots and spaces from a name.
    !part.trim_matches(['.', ' ']).is_empty()
        && !part.contains(|c: char| c.is_control() || c == '\\' || c == ':')
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn escape(path: &str) -> String {
    let encode = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    path.bytes().map(encode).collect()
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port of an HTTP or HTTPS address.
fn origin(url: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    Some(format!("{scheme}://{}", uri.authority()?))
}

/// Where `location` leads from `from`, unless that is nowhere or gives up encryption.
fn redirect(from: &str, location: &str) -> Option<String> {
    let to = if location.starts_with("//") {
        format!("{}:{location}", from.split_once(':')?.0)
    } else if location.starts_with('/') {
        origin(from)? + location
    } else {
        location.into()
    };
    (origin(&to)?.starts_with("https:") || origin(from)?.starts_with("http:")).then_some(to)
}

/// A file beside `path` that is deleted unless it is published.
fn stage(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // tempfile's own files are private to their owner, and a cache may be shared.
    tempfile::Builder::new().suffix(".incomplete").make_in(folder, |path| File::create_new(path))
}

fn publish(staged: NamedTempFile, path: &Path) -> io::Result<()> {
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    Ok(())
}

fn progress_bar(name: &str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {bytes}/{total_bytes} {eta}"),
        None => (ProgressBar::no_length(), "{msg} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_message(name.to_owned()).with_finish(ProgressFinish::AndClear)
}

#[cfg(test)]
mod tests;
