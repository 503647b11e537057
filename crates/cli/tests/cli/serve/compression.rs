//! Bodies that are compressed.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use super::client::post;
use super::{request, serve};
use crate::Folder;

const GZIP: &str = "Content-Encoding: gzip\r\n";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_request_and_its_answer_may_each_be_compressed() {
    let server = serve(&Folder::new(), "");
    let body = request().to_string();
    let plain = server.send(&post("model", GZIP, &gzip(body.as_bytes())));
    plain.check_scores();

    let ask =
        |accepted| post("model", &format!("Accept-Encoding: {accepted}\r\n"), body.as_bytes());
    let mut inflated = Vec::new();
    GzDecoder::new(&server.send(&ask("br, gzip")).body[..]).read_to_end(&mut inflated).unwrap();
    assert_eq!(inflated, plain.body);
    server.send(&ask("gzip;q=0")).check_scores();
}

#[test]
fn a_body_is_bounded_after_inflation() {
    let server = serve(&Folder::new(), "--max-body 100kB");
    let padded = |len| gzip((" ".repeat(len) + &request().to_string()).as_bytes());
    server.send(&post("model", GZIP, &padded(90_000))).check_scores();
    server.send(&post("model", GZIP, &padded(20_000_000))).check_error(413, &["inflated"]);
    server.send(&post("model", GZIP, &padded(0)[..30])).check_error(400, &["not valid gzip"]);
    server.send(&post("model", "Content-Encoding: br\r\n", b"{}")).check_error(415, &["br"]);
    server.wait_for("streamloom_held_bytes", 0);
}
