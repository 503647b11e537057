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
    let root = tempfile::tempdir().unwrap();
    let bytes = little_endian(&[5.0, 7.0]);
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
    for entries in [&[("location", "whole.bin")][..], &unaligned, &unaligned[..2]] {
        check(&run(&load(&folder(), entries).unwrap(), &[2])["y"], &[2], &[5.0, 8.0]);
    }
}

#[test]
fn paths_may_have_spaces_and_accents() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("mes modèles");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("poids réels.bin"), little_endian(&[5.0, 7.0])).unwrap();
    fs::write(folder.join("résumé 1.onnx"), adding(&[("location", "poids réels.bin")])).unwrap();
    let session = open(onnx::load(folder.join("résumé 1.onnx")).unwrap()).unwrap();
    check(&run(&session, &[2])["y"], &[2], &[5.0, 8.0]);
}

#[cfg(unix)]
#[test]
fn the_model_and_its_weights_may_be_links_into_one_folder() {
    let root = folder();
    let snapshot = root.path().join("snapshot");
    fs::create_dir(&snapshot).unwrap();
    fs::write(root.path().join("model/blob"), adding(&[("location", "weights")])).unwrap();
    let link = |target, name| std::os::unix::fs::symlink(target, snapshot.join(name)).unwrap();
    link("../model/blob", "model.onnx");
    link("../model/whole.bin", "weights");
    let session = open(onnx::load(snapshot.join("model.onnx")).unwrap()).unwrap();
    check(&run(&session, &[2])["y"], &[2], &[5.0, 8.0]);

    fs::remove_file(snapshot.join("weights")).unwrap();
    link("../outside.bin", "weights");
    check_refused(onnx::load(snapshot.join("model.onnx")), ErrorKind::Invalid, &["outside"]);
}

#[cfg(unix)]
#[test]
fn a_snapshot_of_the_hubs_cache_reaches_its_blobs_and_nothing_else() {
    let root = folder();
    let link = |target: &str, name: &str| {
        let name = root.path().join(name);
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(root.path().join(target), name).unwrap();
    };
    let write = |name: &str, bytes: &[u8]| {
        let name = root.path().join(name);
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        fs::write(name, bytes).unwrap();
    };
    let weights = little_endian(&[5.0, 7.0]);
    write("hub/blobs/aa/aa01", &adding(&[("location", "weights")]));
    for name in ["blobs/bb/bb02", "models--a--b/blobs/03", "models--c--d/blobs/04", "../token"] {
        write(&format!("hub/{name}"), &weights);
    }
    link("hub/blobs/bb/bb02", "hub/models--a--b/blobs/shared");
    link("token", "hub/models--a--b/blobs/planted");
    link("model", "hub/blobs/cc");
    link("model", "hub/models--e--f/blobs");

    let cases = [
        ("models--a--b/snapshots", "hub/models--a--b/blobs/shared", true),
        ("models--a--b/snapshots", "hub/models--a--b/blobs/03", true),
        ("models--a--b/snapshots", "hub/models--c--d/blobs/04", false),
        ("models--a--b/snapshots", "hub/models--a--b/blobs/planted", false),
        ("models--a--b/snapshots", "token", false),
        ("models--a--b/snapshots", "hub/blobs/cc/whole.bin", false),
        ("models--e--f/snapshots", "hub/models--e--f/blobs/whole.bin", false),
        ("models--a--b/elsewhere", "hub/blobs/bb/bb02", false),
        ("downloads/snapshots", "hub/blobs/bb/bb02", false),
    ];
    for (commit, (place, target, is_allowed)) in cases.into_iter().enumerate() {
        let snapshot = format!("hub/{place}/{commit}/onnx");
        link("hub/blobs/aa/aa01", &format!("{snapshot}/model.onnx"));
        link(target, &format!("{snapshot}/weights"));
        let graph = onnx::load(root.path().join(snapshot).join("model.onnx"));
        if is_allowed {
            check(&run(&open(graph.unwrap()).unwrap(), &[2])["y"], &[2], &[5.0, 8.0]);
        } else {
            check_refused(graph, ErrorKind::Invalid, &["outside the model's folder"]);
        }
    }
}

#[test]
fn a_graph_does_not_depend_on_its_files_once_it_is_read() {
    let root = folder();
    let path = root.path().join("model/model.onnx");
    fs::write(&path, adding(&[("location", "whole.bin")])).unwrap();
    let graph = onnx::load(&path).unwrap();
    [path, root.path().join("model/whole.bin")].iter().for_each(|it| fs::write(it, "").unwrap());
    check(&run(&open(graph).unwrap(), &[2])["y"], &[2], &[5.0, 8.0]);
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
    let root = folder();
    let whole = ("location", "whole.bin");
    fs::write(root.path().join("model/pointer.bin"), "version https://git-lfs.github.com").unwrap();
    check_refused(load(&root, &[("location", "lost.bin")]), ErrorKind::Io, &["lost.bin"]);
    check_refused(load(&root, &[("location", "data")]), ErrorKind::Io, &["folder"]);
    for (entries, part) in [
        (&[][..], "no location"),
        (&[whole, ("length", "12")], "`whole.bin`, which has 8"),
        (&[whole, ("offset", "9")], "`whole.bin`, which has 8"),
        (&[whole, ("offset", "4"), ("length", "18446744073709551615")], "which has 8"),
        (&[whole, ("offset", "4")], "bytes 4..12"),
        (&[whole, ("length", "4")], "needs 8 bytes, not 4"),
        (&[("location", "pointer.bin"), ("offset", "4096")], "git lfs pull"),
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
