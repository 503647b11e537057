//! Downloads files from the Hugging Face hub.
//!
//! The cache and the login are those of the hub's Python client, so neither fetches what the other
//! already has. A request that fails in passing is tried again, and a download that was cut off goes
//! on where it stopped, even in a later process.
//!
//! | Variable | Meaning |
//! | --- | --- |
//! | `HF_ENDPOINT` | The address of the hub, or of a mirror |
//! | `HF_HOME` | The folder of the cache and the login; by default `~/.cache/huggingface` |
//! | `HF_HUB_CACHE` | The cache; by default `hub` in `HF_HOME` |
//! | `HF_HUB_OFFLINE` | If `1`, only the cache is used |
//! | `HF_TOKEN` | An access token, sent to the hub and to no other host; by default the login's |
//! | `HF_TOKEN_PATH` | The file in which `hf auth login` keeps its token; by default `token` in `HF_HOME` |
//! | `HF_HUB_DISABLE_IMPLICIT_TOKEN` | If `1`, that file is not read |
//! | `ALL_PROXY`, `HTTPS_PROXY`, `HTTP_PROXY`, `NO_PROXY` | A proxy, and the hosts that skip it |

mod cache;
mod error;
mod http;
mod name;
mod partial;
mod retry;
mod settings;
#[cfg(test)]
mod tests;
mod transfer;
mod url;

use std::path::PathBuf;

use cache::RepoCache;
pub use error::Error;
use http::Client;
use name::{FileName, is_commit};
use settings::Settings;

/// Returns the path of `file` from the model repository `repo`, which is `OWNER/REPO` for its main
/// branch, or `OWNER/REPO@REVISION` for a branch, a tag or a commit.
///
/// A file that is cached is returned with no use of the network, even if the branch has moved
/// since. Otherwise it is downloaded, with a progress bar if standard error is a terminal.
///
/// ```
/// let path = streamloom::hub::download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")?;
/// assert!(path.is_file());
/// # Ok::<(), streamloom::Error>(())
/// ```
pub fn download(repo: &str, file: &str) -> Result<PathBuf, Error> {
    fetch_file(&Settings::from_environment()?, repo, file)
}

/// As [`download`], for an ONNX model. Any other files that hold its weights are downloaded beside
/// it, from the same commit.
///
/// ```
/// let path = streamloom::hub::download_model("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")?;
/// assert_eq!(streamloom::onnx::load(path)?.inputs().len(), 3);
/// # Ok::<(), streamloom::Error>(())
/// ```
#[cfg(feature = "onnx")]
pub fn download_model(repo: &str, file: &str) -> crate::Result<PathBuf> {
    fetch_model(&Settings::from_environment()?, repo, file)
}

fn fetch_file(settings: &Settings, repo: &str, file: &str) -> Result<PathBuf, Error> {
    let name = FileName::parse(repo, file)?;
    let commit = fetch(settings, &name, &name.revision)?;
    Ok(RepoCache::new(&settings.cache, &name.repo).snapshot(&commit, file))
}

#[cfg(feature = "onnx")]
fn fetch_model(settings: &Settings, repo: &str, file: &str) -> crate::Result<PathBuf> {
    let name = FileName::parse(repo, file)?;
    let commit = fetch(settings, &name, &name.revision)?;
    let path = RepoCache::new(&settings.cache, &name.repo).snapshot(&commit, file);
    let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
    for location in streamloom_onnx::external_files(&path).map_err(crate::onnx::convert)? {
        let weights = format!("{folder}{}", location.trim_start_matches("./"));
        fetch(settings, &FileName::parse(repo, &weights)?, &commit)?;
    }
    Ok(path)
}

/// Sees to it that the cache has the file as of `revision`, and returns the commit of its snapshot.
fn fetch(settings: &Settings, name: &FileName, revision: &str) -> Result<String, Error> {
    let cache = RepoCache::new(&settings.cache, &name.repo);
    if let Some(commit) = cache.commit_of(revision)
        && cache.snapshot(&commit, &name.file).is_file()
    {
        return Ok(commit);
    }
    if settings.offline {
        return Err(Error::Offline { name: name.to_string() });
    }

    let client = Client::new(settings, name);
    let remote = client.describe(revision)?;
    if !cache.snapshot(&remote.commit, &name.file).is_file() {
        let _lock = cache.lock(&remote.blob);
        if !cache.has_blob(&remote) && !cache.adopt_shared_blob(&remote) {
            transfer::download(&client, &remote, &cache.blob(&remote.blob))?;
        }
        cache.link(&remote, &name.file)?;
    }
    // The branch moves last, so that it never names a snapshot that lacks the file.
    if !is_commit(revision) {
        cache.set_commit_of(revision, &remote.commit)?;
    }
    Ok(remote.commit)
}
