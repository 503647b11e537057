use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use tempfile::TempDir;

use super::*;

const COMMIT: &str = "x-repo-commit: 0123456789abcdef0123456789abcdef01234567\r\n";

fn reply(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\nconnection: close\r\n{headers}\r\n{body}")
}

/// Serves each reply in turn on the loopback. Returns its address and the requests it gets.
fn serve(replies: Vec<String>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for (reply, stream) in replies.iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            sender.send(head.join("\n")).ok();
            stream.write_all(reply.as_bytes()).ok();
        }
    });
    (address, requests)
}

fn configure(variables: &[(&str, &str)]) -> Result<Hub, Error> {
    Hub::configure(|name| Some(variables.iter().find(|v| v.0 == name)?.1.into()), None)
}

fn hub(replies: Vec<String>) -> (Hub, Receiver<String>, TempDir) {
    let ((address, requests), cache) = (serve(replies), TempDir::new().unwrap());
    let variables = [("HF_ENDPOINT", &*address), ("HF_HOME", cache.path().to_str().unwrap())];
    (configure(&variables).unwrap(), requests, cache)
}

fn files_under(folder: &Path) -> usize {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| if path.is_dir() { files_under(&path) } else { 1 }).sum()
}

#[test]
fn a_file_is_fetched_once_and_then_needs_no_network() {
    let (mut hub, requests, _cache) = hub(vec![reply(200, COMMIT, ""), reply(200, "", "weights")]);
    let path = hub.download("owner/repo", "onnx/a b#.onnx").unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "weights");
    let [head, get] = [(); 2].map(|()| requests.recv().unwrap());
    assert!(head.starts_with("HEAD /owner/repo/resolve/main/onnx/a%20b%23.onnx "));
    assert!(get.starts_with("GET /owner/repo/resolve/0123456789abcdef"));
    for offline in [false, true] {
        hub.offline = offline;
        assert_eq!(hub.download("owner/repo", "onnx/a b#.onnx").unwrap(), path);
    }
    assert!(matches!(hub.download("owner/repo", "other"), Err(Error::Offline { .. })));
}

#[test]
fn the_token_follows_redirects_only_within_the_hub() {
    let (storage, storage_requests) = serve(vec![reply(200, "", "weights")]);
    let renamed = reply(307, "location: /renamed\r\n", "");
    let stored = reply(302, &format!("{COMMIT}location: {storage}/blob\r\n"), "");
    let (mut hub, requests, _cache) = hub(vec![renamed.clone(), stored.clone(), renamed, stored]);
    hub.token = Some("secret".into());
    assert_eq!(fs::read(hub.download("owner/repo", "file").unwrap()).unwrap(), b"weights");
    assert_eq!(requests.try_iter().filter(|r| r.contains("Bearer secret")).count(), 4);
    assert!(!storage_requests.recv().unwrap().contains("secret"));
}

#[test]
fn redirects_never_give_up_encryption() {
    assert_eq!(redirect("https://hub/a", "//cdn/b").unwrap(), "https://cdn/b");
    assert_eq!(redirect("https://hub/a", "http://hub/a"), None);
    assert_eq!(redirect("http://hub/a", "ftp://hub/a"), None);
}

#[test]
fn failures_name_their_cause_and_leave_no_file() {
    let short = |status, length: &str, repeated| {
        vec![reply(status, &format!("{COMMIT}{length}: 9\r\n"), ""), reply(200, repeated, "half")]
    };
    for (replies, message) in [
        (vec![reply(401, "", "")], "HF_TOKEN"),
        (vec![reply(403, "", "")], "HTTP 403"),
        (vec![reply(404, "", "")], "the hub has no `owner/repo/file`"),
        (vec![reply(503, "", "")], "answered 503"),
        (vec![String::new()], "check the network"),
        (short(200, "content-length", "content-length: 9\r\n"), "check the network"),
        (short(200, "content-length", ""), "sent 4 bytes of a file of 9"),
        (short(302, "x-linked-size", ""), "sent 4 bytes of a file of 9"),
        (vec![reply(200, "", "")], "named no commit"),
        (vec![reply(200, "x-repo-commit: ../..\r\n", "")], "named no commit"),
        (vec![reply(302, "location: /again\r\n", ""); 11], "too many times"),
    ] {
        let (hub, _, cache) = hub(replies);
        let error = hub.download("owner/repo", "file").unwrap_err().to_string();
        assert!(error.contains(message), "expected `{message}` in: {error}");
        assert_eq!(files_under(cache.path()), 0, "after: {error}");
    }
}

#[test]
fn names_that_could_leave_their_folder_are_refused() {
    let (hub, ..) = hub(Vec::new());
    let repos = ["", "owner", "a/b/c", "../repo", "owner/", "a--b/c"].map(|repo| (repo, "f"));
    let files = ["", "..", "a/../../b", "/a", "a\\..\\b", "C:a"].map(|file| ("a/b", file));
    for (repo, file) in repos.into_iter().chain(files) {
        let result = hub.download(repo, file);
        assert!(matches!(result, Err(Error::InvalidName { .. })), "{repo} {file}: {result:?}");
    }
}

#[test]
fn a_proxy_is_asked_for_the_connection() {
    let (proxy, proxy_requests) = serve(vec![reply(403, "", "")]);
    let (mut hub, ..) = hub(Vec::new());
    hub.proxy = Some(Proxy::new(&proxy).unwrap());
    assert!(hub.download("owner/repo", "file").is_err());
    assert!(proxy_requests.try_recv().unwrap().contains(&hub.endpoint["http://".len()..]));
}

#[test]
fn variables_are_read_as_the_python_client_reads_them() {
    let folders = [("HF_HUB_CACHE", "/a"), ("HF_HOME", "/b"), ("XDG_CACHE_HOME", "/c")];
    for (first, cache) in ["/a", "/b/hub", "/c/huggingface/hub"].into_iter().enumerate() {
        assert_eq!(configure(&folders[first..]).unwrap().cache, Path::new(cache));
    }
    for (value, offline) in [("1", true), ("TRUE", true), ("0", false), ("", false)] {
        assert_eq!(configure(&[("HF_HUB_OFFLINE", value)]).unwrap().offline, offline);
    }
    assert_eq!(configure(&[("HF_TOKEN", "secret\n")]).unwrap().token.unwrap(), "secret");
    assert!(matches!(configure(&[("HF_ENDPOINT", "mirror")]), Err(Error::Setting { .. })));
}

#[test]
#[cfg(feature = "onnx")]
fn a_model_brings_the_files_that_hold_its_weights() {
    // A graph with one initializer, whose one entry of external data is its location.
    let model = |location: &str| {
        let nest = |inner: String, tag: &char| format!("{tag}{}{inner}", inner.len() as u8 as char);
        let entry = format!("\n\x08location{}", nest(location.into(), &'\x12'));
        ['\x6a', '\x2a', '\x3a'].iter().fold(entry, nest)
    };
    let file = |body: &str| [reply(200, COMMIT, ""), reply(200, "", body)];
    let files = [file(&model("./w.bin")), file("weights"), file(&model("../w.bin"))];
    let (hub, _requests, _cache) = hub(files.concat());
    let path = hub.download_model("owner/repo", "onnx/a.onnx").unwrap();
    assert_eq!(fs::read_to_string(path.with_file_name("w.bin")).unwrap(), "weights");
    let refusal = hub.download_model("owner/repo", "onnx/b.onnx").unwrap_err();
    assert!(refusal.to_string().contains("onnx/../w.bin"), "{refusal}");
}
