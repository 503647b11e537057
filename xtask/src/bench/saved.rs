//! The figures of earlier runs, kept as JSON.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// Raised whenever a saved run would be misread.
const VERSION: u64 = 1;

/// The run that holds the latest figures of each row.
const LAST: &str = "last";

/// The two numbers of each row, by its table's title and then by its subject.
pub type Figures = BTreeMap<String, BTreeMap<String, [f64; 2]>>;

/// Checks that a run's name can be a file's.
pub fn name(name: &str) -> Result<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_.".contains(it);
    ensure!(
        !name.is_empty() && name.chars().all(is_plain),
        "`{name}` cannot name a run; use letters, digits, `-`, `_` and `.`"
    );
    Ok(name.into())
}

/// A folder of saved runs.
pub struct Shelf(PathBuf);

impl Shelf {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    pub fn read(&self, name: &str) -> Result<Figures> {
        let path = self.path(name);
        let read = || {
            let mut run: Value = serde_json::from_str(&fs::read_to_string(&path)?)?;
            ensure!(run["version"] == VERSION, "its version is {}, not {VERSION}", run["version"]);
            Ok(serde_json::from_value(run["tables"].take())?)
        };
        read().with_context(|| format!("cannot read the saved run {}", path.display()))
    }

    /// The latest figures of each row. They were not asked for, so their loss is no error.
    pub fn last(&self) -> Figures {
        self.read(LAST).unwrap_or_default()
    }

    /// Saves a run under `name`, and as the last one. That keeps the rows that this run left out.
    pub fn keep(&self, figures: Figures, name: Option<&str>) -> Result<()> {
        let mut last = self.last();
        name.iter().try_for_each(|name| self.write(name, &figures))?;
        for (title, rows) in figures {
            last.entry(title).or_default().extend(rows);
        }
        self.write(LAST, &last)
    }

    fn write(&self, name: &str, figures: &Figures) -> Result<()> {
        let path = self.path(name);
        let run = json!({"version": VERSION, "tables": figures});
        fs::create_dir_all(&self.0)
            .and_then(|()| fs::write(&path, format!("{run:#}\n")))
            .with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Saved the figures in {}", path.display());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(rows: &[(&str, f64)]) -> Figures {
        let rows = rows.iter().map(|&(subject, value)| (subject.into(), [value, 2.0]));
        [("speed".into(), rows.collect())].into()
    }

    #[test]
    fn a_named_run_stays_and_the_last_has_the_latest_of_each_row() {
        let folder = tempfile::tempdir().unwrap();
        let shelf = Shelf::new(folder.path().join("runs"));
        assert!(shelf.last().is_empty() && shelf.read("before").is_err());
        shelf.keep(figures(&[("a", 1.0), ("b", 1.5)]), Some("before")).unwrap();
        shelf.keep(figures(&[("a", 3.0)]), None).unwrap();
        assert_eq!(shelf.read("before").unwrap(), figures(&[("a", 1.0), ("b", 1.5)]));
        assert_eq!(shelf.last(), figures(&[("a", 3.0), ("b", 1.5)]));

        fs::write(shelf.path("newer"), r#"{"version": 2, "tables": {}}"#).unwrap();
        assert!(format!("{:#}", shelf.read("newer").unwrap_err()).contains("version is 2"));
    }
}
