//! Checks that code which compiled against `streamloom` at some commit still does.
//!
//! Most of that crate's items are re-exported from the inner ones, whose other items may change freely.
//! cargo-semver-checks does not follow a re-export into another crate, so this reads rustdoc's JSON itself.

mod interface;
pub mod rustdoc;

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

/// The promises of each release, so that checking against one needs no history and no second build.
const RECORDS: &str = "xtask/releases";
const CHANGELOG: &str = "docs/changelog.md";

/// With `record`, the promises of `commit` are kept for later checks.
pub fn semver(workspace: &Workspace, commit: &str, record: bool) -> Result<()> {
    let path = workspace.root.join(RECORDS).join(format!("{commit}.json"));
    let before: Promises = if path.exists() && !record {
        serde_json::from_slice(&fs::read(&path)?).with_context(|| path.display().to_string())?
    } else {
        let folder = workspace.scratch("outside/semver");
        snapshot::commit(workspace, commit, &folder)?;
        let cargo = || rustdoc::with_json(cheap_cargo(workspace));
        promises(&folder, &Promises::new(), cargo).context(commit.to_owned())?
    };
    if record {
        fs::create_dir_all(workspace.root.join(RECORDS))?;
        fs::write(&path, as_lines(&before)?)?;
    }
    let after = promises(&workspace.root, &before, || rustdoc::with_json(workspace.cargo()))?;

    let changelog = fs::read_to_string(workspace.root.join(CHANGELOG))?;
    let all = breaks(&before, &after);
    let unexplained = unexplained(&all, &changelog);
    ensure!(
        unexplained.is_empty(),
        "the interface breaks with that of {commit}:\n  {}\n\
         Mend each, or quote it in backticks in {CHANGELOG}, with the step to upgrade",
        unexplained.join("\n  ")
    );
    println!(
        "Of the {} promises of {commit}, {} are kept, and {CHANGELOG} explains the other {}",
        before.len(),
        before.len() - all.len(),
        all.len()
    );
    Ok(())
}

/// JSON with a line for each promise.
fn as_lines(promises: &Promises) -> Result<String> {
    let line = |(promise, terms)| {
        Ok(format!("{}:{}", serde_json::to_string(promise)?, serde_json::to_string(terms)?))
    };
    let lines: Vec<String> = promises.iter().map(line).collect::<Result<_>>()?;
    Ok(format!("{{\n{}\n}}\n", lines.join(",\n")))
}

fn unexplained(breaks: &[String], changelog: &str) -> Vec<String> {
    breaks.iter().filter(|it| !changelog.contains(&format!("`{it}`"))).cloned().collect()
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

    // These are the flags of `lint`, so that every dependency has been checked already.
    doc.args("doc --quiet --workspace --all-features --lib --no-deps".split(' '));
    doc.env("RUSTDOCFLAGS", "-Zunstable-options --output-format=json --cap-lints=allow");
    let names: Vec<String> = crates.iter().map(|name| name.replace('-', "_")).collect();
    doc.env(rustdoc::WANTED, names.join(","));
    doc.current_dir(folder).run()?;

    let read = |name: String| -> Result<(String, Value)> {
        let text = fs::read(workspace.target.join(format!("doc/{name}.json")))?;
        Ok((name, serde_json::from_slice(&text)?))
    };
    let mut promises =
        interface::list(&names.into_iter().map(read).collect::<Result<_>>()?, LIBRARY, earlier)?;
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
            pub type Maybe<T, E = ()> = Result<T, E>;
            impl Point { pub fn parse() -> Maybe<u8> { todo!() } }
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
            cargo.env("CARGO_TARGET_DIR", folder.path().join("target")).env("RUSTC_BOOTSTRAP", "1");
            cargo
        };
        promises(folder.path(), earlier, cargo).unwrap()
    }

    #[test]
    fn a_break_is_explained_only_by_its_whole_text() {
        let breaks = ["gone: a::B", "gone: a::B::c", "changed: a::D"].map(String::from);
        let changelog = "| `gone: a::B::c`, and `a::D` is faster | Use `e` |";
        assert_eq!(unexplained(&breaks, changelog), ["gone: a::B", "changed: a::D"]);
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
                ("Maybe<u8>", "Result<u8, ()>"),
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
