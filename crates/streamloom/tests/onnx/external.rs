//! Weights in a second file.

use std::fs;

use streamloom::{ErrorKind, Result, Session, onnx};
use tempfile::TempDir;

use crate::writer::{FLOAT, Message, input, little_endian, model, node, tensor};
use crate::{check, check_refused, open, run};

/// A model that adds a vector of 2, which `entries` locate.
fn adding(entries: &[(&str, &str)]) -> Vec<u8> {
    let entries =
        entries.iter().map(|(key, value)| Message::default().field(1, key).field(2, value));
    let weights = [tensor("w", FLOAT, &[2]).fields(13, entries).int(14, 1)];
    model(13, &[input("x", FLOAT, "2")], &weights, &[node("Add", "x w", "y")], "y")
}

/// Holds `outside.bin`, and the model's folder with `whole.bin` and `data/padded.bin`.
fn folder() -> TempDir {
    let (root, bytes) = (tempfile::tempdir().unwrap(), little_endian(&[5.0, 7.0]));
    fs::create_dir_all(root.path().join("model/data")).unwrap();
    fs::write(root.path().join("outside.bin"), &bytes).unwrap();
    fs::write(root.path().join("model/whole.bin"), &bytes).unwrap();
    fs::write(root.path().join("model/data/padded.bin"), [&[9; 3], &bytes[..], &[9]].concat())
        .unwrap();
    root
}

fn load(root: &TempDir, entries: &[(&str, &str)]) -> Result<Session> {
    let path = root.path().join("model/model.onnx");
    fs::write(&path, adding(entries)).unwrap();
    open(onnx::load(path)?)
}

#[test]
fn weights_are_read_from_beside_and_below_the_model() {
    let unaligned = [("location", "./data/padded.bin"), ("offset", "3"), ("length", "8")];
    for entries in [&[("location", "whole.bin")][..], &unaligned] {
        check(&run(&load(&folder(), entries).unwrap(), &[2])["y"], &[2], &[5.0, 8.0]);
    }
}

#[test]
fn weights_outside_the_folder_are_refused() {
    let root = folder();
    let absolute = root.path().join("outside.bin");
    let mut locations = vec!["../outside.bin", "data/../../outside.bin"];
    locations.extend(absolute.to_str());
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&absolute, root.path().join("model/link.bin")).unwrap();
        locations.push("link.bin");
    }
    for location in locations {
        let parts = ["`w`", location, "outside the model's folder"];
        check_refused(load(&root, &[("location", location)]), ErrorKind::Invalid, &parts);
    }
}

#[test]
fn missing_and_short_files_are_named() {
    let (root, whole) = (folder(), ("location", "whole.bin"));
    check_refused(load(&root, &[("location", "lost.bin")]), ErrorKind::Io, &["lost.bin"]);
    check_refused(load(&root, &[("location", "data")]), ErrorKind::Io, &["folder"]);
    for (entries, part) in [
        (&[][..], "no location"),
        (&[whole, ("length", "12")], "`whole.bin`, which has 8"),
        (&[whole, ("offset", "9")], "`whole.bin`, which has 8"),
        (&[whole, ("offset", "4"), ("length", "18446744073709551615")], "which has 8"),
        (&[whole, ("offset", "4")], "needs 8 bytes, not 4"),
        (&[whole, ("offset", "-1")], "`-1` is not a number"),
    ] {
        check_refused(load(&root, entries), ErrorKind::Invalid, &["`w`", part]);
    }
}

#[test]
fn a_model_from_memory_has_no_folder() {
    let result = onnx::from_bytes(adding(&[("location", "whole.bin")]));
    check_refused(result, ErrorKind::Unsupported, &["whole.bin", "from a path"]);
}
