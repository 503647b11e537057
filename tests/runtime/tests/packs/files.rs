//! Loading packs from folders.

use std::fs;
use std::path::Path;

use libtest_mimic::Trial;
use streamloom::graph::Error;
use streamloom::pack::Pack;
use streamloom_runtime_tests::Outcome;

use crate::support::{example_folder, refused};

pub fn trials() -> Vec<Trial> {
    vec![
        Trial::test("files::folders", folders),
        Trial::test("files::code stays inside the folder", inside),
    ]
}

fn load(folder: &Path) -> Result<Vec<Pack>, Error> {
    // SAFETY: the code never runs.
    unsafe { Pack::load_folder(folder) }
}

/// Copies the example's code to `folder`, and gives its JSON.
fn furnish(folder: &Path) -> Outcome<String> {
    for name in ["axpy.cu", "axpy.wgsl"] {
        fs::copy(example_folder().join(name), folder.join(name))?;
    }
    Ok(fs::read_to_string(example_folder().join("axpy.json"))?)
}

fn folders() -> Outcome {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    let json = furnish(folder)?;
    refused(load(&folder.join("absent")), "absent: ");
    refused(load(folder), "there is no kernel pack here");
    fs::write(folder.join("a.json"), format!("\u{feff}{}", json.replace('\n', "\r\n")))?;
    fs::write(folder.join("._a.json"), [0, 5, 22, 7])?;
    assert_eq!(load(folder)?.len(), 1);
    let utf16: Vec<u8> = json.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (second, expected) in [
        (json.clone().into_bytes(), "both stand for `Axpy`"),
        (utf16, "b.json: it is not UTF-8"),
        (json.replace("\"grid\"", "\"gird\"").into(), "b.json: `variants[0].gird`: unknown field"),
        (json.replace("\"version\": 1,", "").into(), "missing field `version`"),
        (
            json.replace("\"grid\": [1],", "\"grid\": [1], \"grid\": [2],").into(),
            "duplicate field `grid`",
        ),
        (json.replace("axpy.cu", "lost.cu").into(), "variant `axpy_short`: file `lost.cu`"),
        (json.replace("axpy.cu", ".").into(), "it is not a file"),
        (json[..json.len() / 2].into(), "EOF while parsing"),
        (json.repeat(2).into(), "trailing characters"),
    ] {
        fs::write(folder.join("b.json"), second)?;
        refused(load(folder), expected);
    }
    Ok(())
}

fn inside() -> Outcome {
    let outer = tempfile::tempdir()?;
    let folder = outer.path().join("pack");
    let outside = outer.path().join("axpy.cu");
    fs::create_dir(&folder)?;
    furnish(outer.path())?;
    let json = furnish(&folder)?;
    let mut names = vec!["../axpy.cu".into(), outside.display().to_string()];
    #[cfg(unix)]
    std::os::unix::fs::symlink(&outside, folder.join("link.cu"))
        .map(|()| names.push("link.cu".into()))?;
    for name in names {
        fs::write(folder.join("a.json"), json.replace("\"axpy.cu\"", &format!("{name:?}")))?;
        refused(load(&folder), "outside the pack's folder");
    }
    Ok(())
}
