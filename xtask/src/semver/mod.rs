//! Checks that code which compiled against `streamloom` at some commit still does.
//!
//! Most of that crate's items are re-exported from the inner ones, whose other items may change freely.
//! cargo-semver-checks does not follow a re-export into another crate, so this reads rustdoc's JSON itself.

mod interface;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::outside::cheap_cargo;
use crate::process::Run;
use crate::snapshot;
use crate::workspace::Workspace;
use interface::Promises;

const LIBRARY: &str = "streamloom";

pub fn semver(workspace: &Workspace, commit: &str) -> Result<()> {
    let folder = workspace.scratch("outside/semver");
    let read = |side: &str, earlier: &Promises| {
        let promises = promises(&folder, earlier, || cheap_cargo(workspace))?;
        fs::write(folder.with_extension(format!("{side}.txt")), format!("{promises:#?}"))?;
        anyhow::Ok(promises)
    };
    snapshot::commit(workspace, commit, &folder)?;
    let before = read("before", &Promises::new()).context(commit.to_owned())?;
    snapshot::working_tree(workspace, &folder)?;
    let after = read("after", &before)?;

    let breaks = breaks(&before, &after);
    let details = folder.with_extension("{before,after}.txt");
    ensure!(
        breaks.is_empty(),
        "the interface breaks with that of {commit}:\n  {}\nThe signatures are in {}",
        breaks.join("\n  "),
        details.display()
    );
    println!(
        "All {} promises of {commit} are kept, and {} are new",
        before.len(),
        after.len() - before.len()
    );
    Ok(())
}

fn breaks(before: &Promises, after: &Promises) -> Vec<String> {
    let broken = before.iter().filter_map(|(promise, terms)| match after.get(promise) {
        None => Some(format!("gone: {promise}")),
        Some(now) => (!now.is_subset(terms)).then(|| format!("changed: {promise}")),
    });
    broken.collect()
}

/// Documents the library of the workspace in `folder`, and the crates that it may re-export from.
fn promises(folder: &Path, earlier: &Promises, cargo: impl Fn() -> Command) -> Result<Promises> {
    let [mut metadata, mut doc] = [cargo(), cargo()];
    metadata.current_dir(folder);
    let workspace = Workspace::load_with(metadata)?;
    let library = workspace.package(LIBRARY)?;
    // A backend exports only its type of device, and its dependencies take long to check.
    let is_inner = |name: &&String| workspace.package(name).is_ok() && !name.contains("-backend-");
    let crates =
        Vec::from_iter(library.dependencies.iter().filter(is_inner).chain([&library.name]));
    let features = library.features.iter().filter(|it| *it != "default");

    // JSON is an unstable output of rustdoc. Build scripts watch the variable that allows it, so a profile
    // of its own keeps this from making the other checks build again.
    doc.args("doc --quiet --lib --no-deps --no-default-features --profile semver".split(' '));
    doc.env("RUSTC_BOOTSTRAP", "1").env("CARGO_PROFILE_SEMVER_INHERITS", "release");
    doc.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json --cap-lints=allow");
    doc.args(crates.iter().flat_map(|name| ["--package", name]));
    for feature in features.clone().filter(|it| !workspace.is_backend(it)) {
        doc.arg(format!("--features={LIBRARY}/{feature}"));
    }
    doc.current_dir(folder).run()?;

    let read = |name: &&String| -> Result<(String, Value)> {
        let name = name.replace('-', "_");
        let text = fs::read(workspace.target.join(format!("doc/{name}.json")))?;
        Ok((name, serde_json::from_slice(&text)?))
    };
    let mut promises =
        interface::list(&crates.iter().map(read).collect::<Result<_>>()?, LIBRARY, earlier)?;
    let defaults = library.default_features.iter().map(|it| format!("feature {it} is a default"));
    for promise in features.map(|it| format!("feature {it}")).chain(defaults) {
        promises.entry(promise).or_default();
    }
    Ok(promises)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::command;

    const OUTER: &str = "pub mod api { pub use inner::{Closed, Open, Point, Shape, Tool, make}; }";

    const INNER: &str = "
        #[allow(unused)]
        mod private {
            pub enum Closed { A }
            #[non_exhaustive] pub enum Open { A, B }
            pub struct Point { pub x: i32 }
            pub trait Shape { fn area(&self) -> f32; }
            #[derive(Clone)] pub struct Tool(u8);
            impl Tool {
                pub fn new(size: u8) -> Self { Self(size) }
                pub fn size(&self) -> u8 { self.0 }
                #[doc(hidden)] pub fn secret() {}
            }
            pub type Count = u32;
            pub fn make(count: Count) -> Tool { todo!() }
            pub fn unexported() {}
        }
        pub use private::*;";

    fn promises_of(outer: &str, earlier: &Promises, edits: &[(&str, &str)]) -> Promises {
        let folder = tempfile::tempdir().unwrap();
        let edit = |text: String, (old, new): &(&str, &str)| {
            assert!(text.contains(old), "{old}");
            text.replace(old, new)
        };
        let package = |name| {
            format!("[package]\nname = '{name}'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n")
        };
        fs::create_dir(folder.path().join("inner")).unwrap();
        for (file, text) in [
            ("Cargo.toml", package(LIBRARY) + "[dependencies]\ninner.path = 'inner'\n[workspace]"),
            ("lib.rs", outer.into()),
            ("inner/Cargo.toml", package("inner")),
            ("inner/lib.rs", edits.iter().fold(INNER.into(), edit)),
        ] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let cargo = || {
            let mut cargo = command(env!("CARGO"));
            cargo.env("CARGO_TARGET_DIR", folder.path().join("target"));
            cargo
        };
        promises(folder.path(), earlier, cargo).unwrap()
    }

    #[test]
    fn breaks_in_reexported_items_are_caught_and_growth_is_not() {
        let before = promises_of(OUTER, &Promises::new(), &[]);
        let with_a_second_path = format!("pub mod also {{ pub use inner::Tool; }} {OUTER}");
        let grown = promises_of(
            &with_a_second_path,
            &before,
            &[
                ("private", "moved"),
                ("count", "number"),
                ("Count", "Number"),
                ("A, B", "A, B, C"),
                ("-> f32;", "-> f32 { 0.0 } fn name(&self) {}"),
                ("Clone", "Clone, Debug"),
                ("secret", "other"),
                ("pub fn unexported() {}", ""),
            ],
        );
        assert_eq!(breaks(&before, &grown), [""; 0]);

        let broken = promises_of(
            OUTER,
            &before,
            &[
                ("{ A }", "{ A, B }"),
                ("Open { A, B }", "Open { A }"),
                ("pub x: i32", "pub x: i64, y: *const u8"),
                ("-> f32;", "-> f32; fn name(&self);"),
                ("#[derive(Clone)]", ""),
                ("pub fn new", "pub unsafe fn new"),
                ("pub fn size", "#[doc(hidden)] pub fn size"),
                ("u32", "u64"),
            ],
        );
        let expected = [
            "changed: streamloom::api::Closed can be matched in full",
            "gone: streamloom::api::Open::B",
            "gone: streamloom::api::Open::B can be written in full",
            "gone: streamloom::api::Point can be written in full",
            "gone: streamloom::api::Point implements Send",
            "gone: streamloom::api::Point implements Sync",
            "changed: streamloom::api::Point::x",
            "changed: streamloom::api::Shape can be implemented",
            "gone: streamloom::api::Tool implements Clone",
            "changed: streamloom::api::Tool::new",
            "gone: streamloom::api::Tool::size",
            "changed: streamloom::api::make",
        ];
        assert_eq!(breaks(&before, &broken), expected);
    }
}
