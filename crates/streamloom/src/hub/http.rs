//! Requests about one file: redirects, the token, and what each answer means.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use ureq::http::{Method, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::error::{Cause, Error};
use super::name::{FileName, is_commit, is_hex, to_hex};
use super::retry::{Backoff, Failure};
use super::settings::Settings;
use super::url::{origin, redirect};

const COMMIT_HEADER: &str = "x-repo-commit";
const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server may stay silent. A download as a whole has no limit.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// What the hub says of a file.
pub(super) struct RemoteFile {
    pub commit: String,
    /// The name under which the cache keeps these contents.
    pub blob: String,
    /// Whether that name is the server's own hash of the contents.
    pub is_named_by_hash: bool,
    pub length: Option<u64>,
    /// The name of the contents in the store that all cached repositories share.
    pub shared_blob: Option<String>,
}

pub(super) struct Client<'a> {
    pub settings: &'a Settings,
    pub name: &'a FileName,
    agent: Agent,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, name: &'a FileName) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum keys, but needs only a C compiler")]
        let cryptography = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(cryptography);
        let config = Agent::config_builder()
            .user_agent(concat!("streamloom/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build())
            .proxy(settings.proxy.clone())
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(READ_TIMEOUT));
        Self { settings, name, agent: config.build().into() }
    }

    /// Asks about the file as of `revision`. Mirrors name the commit only in answer to HEAD.
    pub fn describe(&self, revision: &str) -> Result<RemoteFile, Error> {
        let mut backoff = Backoff::new(self.settings.first_pause);
        let response = loop {
            match self.request(&Method::HEAD, revision, 0) {
                Ok(response) => break response,
                Err(failure) => backoff.wait_after(failure)?,
            }
        };
        let Some(commit) = header(&response, COMMIT_HEADER).filter(|it| is_commit(it)) else {
            return Err(self.server_error("named no commit; is it a hub?"));
        };
        if is_commit(revision) && !commit.eq_ignore_ascii_case(revision) {
            return Err(self.server_error(format!("offered commit {commit} for {revision}")));
        }

        // The plain headers of a redirect describe its own body, and not the file.
        let about_file = |linked, plain| {
            let direct = header(&response, plain).filter(|_| response.status().is_success());
            header(&response, linked).or(direct)
        };
        let tag = about_file("x-linked-etag", "etag");
        let tag = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let hash = tag.filter(|tag| [32, 40, 64].contains(&tag.len()) && is_hex(tag));
        // Any other tag tells apart only the versions of one path, and may be no name for a file.
        let derived = || {
            let version = format!("{}\n{}", self.name.file, tag.unwrap_or(commit));
            to_hex(digest(&SHA256, version.as_bytes()))
        };
        let shared_blob = header(&response, "x-xet-hash").filter(|it| it.len() == 64 && is_hex(it));
        Ok(RemoteFile {
            commit: commit.into(),
            blob: hash.map_or_else(derived, String::from),
            is_named_by_hash: hash.is_some(),
            length: about_file("x-linked-size", "content-length").and_then(|it| it.parse().ok()),
            shared_blob: shared_blob.map(String::from),
        })
    }

    /// Asks for the file from byte `start` on. Returns the byte at which the answer starts, which is 0
    /// if the server sends only whole files. A commit stays the same even if its branch moves.
    pub fn get(&self, commit: &str, start: u64) -> Result<(u64, Body), Failure> {
        let response = self.request(&Method::GET, commit, start)?;
        let expected = format!("bytes {start}-");
        let is_the_rest =
            header(&response, "content-range").is_some_and(|range| range.starts_with(&expected));
        match response.status().as_u16() {
            200 => Ok((0, response.into_body())),
            206 if is_the_rest => Ok((start, response.into_body())),
            _ if start > 0 => self.get(commit, 0),
            _ => Err(self.server_error("sent a part of the file that was not asked for").into()),
        }
    }

    /// Follows redirects, but for HEAD only as far as the hub's own description of the file, which
    /// the storage host that it points to does not repeat.
    fn request(
        &self,
        method: &Method,
        revision: &str,
        start: u64,
    ) -> Result<Response<Body>, Failure> {
        let is_head = method == Method::HEAD;
        let mut url = format!("{}{}", self.settings.endpoint, self.name.url_path(revision));
        let mut token = self.settings.token.as_ref();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = if is_head { self.agent.head(&url) } else { self.agent.get(&url) };
            let sent_token = token.filter(|_| origin(&url) == origin(&self.settings.endpoint));
            if let Some(token) = sent_token {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if start > 0 {
                request = request.header("range", format!("bytes={start}-"));
            }
            let response = request.call().map_err(|error| self.connection_failure(error))?;
            let name = self.name.to_string();
            let answered = || self.server_error(format!("answered {}", response.status()));
            match response.status().as_u16() {
                200 | 206 => return Ok(response),
                416 if start > 0 => return Ok(response),
                300..=399 if is_head && header(&response, COMMIT_HEADER).is_some() => {
                    return Ok(response);
                }
                301..=303 | 307 | 308 => {
                    let problem = "redirected to an invalid or insecure address";
                    url = header(&response, "location")
                        .and_then(|location| redirect(&url, location))
                        .ok_or_else(|| self.server_error(problem))?;
                }
                // A login that has expired must not bar a public repository.
                401 if sent_token.is_some() => token = None,
                status @ (401 | 403) => return Err(Error::Denied { name, status }.into()),
                404 => return Err(Error::NotFound { name }.into()),
                408 | 429 | 500 | 502..=504 => {
                    let pause = requested_pause(&response);
                    return Err(Failure::Passing { error: answered(), pause });
                }
                _ => return Err(answered().into()),
            }
        }
        Err(self.server_error("redirected too many times").into())
    }

    fn connection_failure(&self, error: ureq::Error) -> Failure {
        use ureq::Error::{ConnectionFailed, HostNotFound, Io, Timeout};
        let may_pass = match &error {
            // That is how a certificate which is not trusted is reported.
            Io(cause) => cause.kind() != io::ErrorKind::InvalidData,
            Timeout(_) | HostNotFound | ConnectionFailed => true,
            _ => false,
        };
        let error = self.network_error(error);
        if may_pass { Failure::Passing { error, pause: None } } else { Failure::Lasting(error) }
    }

    pub fn network_error(&self, cause: impl Into<Cause>) -> Error {
        let endpoint = self.settings.endpoint.clone();
        Error::Network { name: self.name.to_string(), endpoint, source: cause.into() }
    }

    pub fn server_error(&self, problem: impl Into<String>) -> Error {
        Error::Server { name: self.name.to_string(), problem: problem.into() }
    }
}

fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// From `Retry-After: 55`, or from the hub's own `RateLimit: "resolvers";r=0;t=55`.
fn requested_pause(response: &Response<Body>) -> Option<Duration> {
    // Every answer has the second header, which says when the allowance is next renewed.
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let renewal = || limit?.split(';').find_map(|field| field.trim().strip_prefix("t="));
    let seconds = header(response, "retry-after").or_else(renewal)?;
    seconds.trim().parse().ok().map(Duration::from_secs)
}
