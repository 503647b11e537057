//! Measures Streamloom against its peers and its targets.
//!
//! Times on a shared machine drift by a factor of two, so each figure is a ratio of two numbers
//! taken in alternating rounds of one run. Nothing is timed before its outputs have been checked.

mod runner;
mod sections;
mod table;

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;
use runner::Runner;

/// The models that are timed.
const TIMED: &[&str] = &["minilm", "resnet18", "googlenet", "inception_v3", "cellnet", "chain1000"];
/// A model that is only planned, whose branches each fill the device.
const WIDE: &str = "wide_products";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Section {
    Peers,
    Plans,
    Streams,
    Scaling,
    Executors,
}

const SECTIONS: [(&str, Section); 5] = [
    ("peers", Section::Peers),
    ("plans", Section::Plans),
    ("streams", Section::Streams),
    ("scaling", Section::Scaling),
    ("executors", Section::Executors),
];

#[derive(Debug, PartialEq)]
pub struct Options {
    models: Vec<&'static str>,
    sections: Vec<Section>,
    /// How long each contender is timed in each round.
    seconds: f64,
}

impl Default for Options {
    fn default() -> Self {
        let sections = SECTIONS.map(|(_, section)| section).into();
        Self { models: [TIMED, &[WIDE]].concat(), sections, seconds: 1.0 }
    }
}

impl Options {
    pub fn set_models(&mut self, list: &str) -> Result<()> {
        let known = Self::default().models;
        let find = |name| {
            let found = known.iter().copied().find(|model| *model == name);
            found.with_context(|| format!("no model `{name}`; there are {}", known.join(", ")))
        };
        self.models = list.split(',').map(find).collect::<Result<_>>()?;
        Ok(())
    }

    pub fn set_section(&mut self, name: &str) -> Result<()> {
        let found = SECTIONS.iter().find(|(known, _)| *known == name);
        self.sections = vec![found.with_context(|| format!("no section `{name}`"))?.1];
        Ok(())
    }

    pub fn set_seconds(&mut self, seconds: f64) -> Result<()> {
        ensure!(seconds > 0.0 && seconds <= 3600.0, "--seconds must be above 0 and at most 3600");
        self.seconds = seconds;
        Ok(())
    }
}

/// A missed target is a result. Only a wrong output or a failure to measure is an error.
pub fn bench(workspace: &Workspace, options: &Options) -> Result<()> {
    let timed: Vec<_> = options.models.iter().copied().filter(|m| TIMED.contains(m)).collect();
    let runner = || Runner::new(workspace, options.seconds);
    let mut tables = Vec::new();
    for section in &options.sections {
        let measured = match section {
            Section::Peers => sections::peers(&runner()?, &timed),
            Section::Plans => sections::plans(&runner()?, &options.models),
            Section::Streams => sections::streams(&runner()?, &timed),
            Section::Executors => sections::executors(workspace, &runner()?),
            Section::Scaling => sections::scaling(workspace)?,
        };
        measured.iter().for_each(|table| print!("{table}"));
        tables.extend(measured);
    }
    let [met, missed, failed] = table::tally(&tables);
    println!("{met} met, {missed} missed, {failed} not measured");
    ensure!(failed == 0, "some rows could not be measured");
    Ok(())
}
