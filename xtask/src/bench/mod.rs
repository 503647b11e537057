//! Measures Streamloom against its peers and its targets.
//!
//! Times on a shared machine drift by a factor of two, so each figure is a ratio of two numbers
//! taken in alternating rounds of one run. Nothing is timed before its outputs have been checked.

mod cpu;
mod decoding;
mod gpu;
mod half;
mod machine_code;
mod operators;
mod peers;
mod quantized;
mod rounds;
mod runner;
mod sass;
mod saved;
mod sections;
mod serve;
mod table;

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::workspace::Workspace;
use runner::Runner;
use saved::{Figures, Shelf};
use table::Table;

/// The models that most sections measure.
const GENERAL: [&str; 6] =
    ["minilm", "resnet18", "googlenet", "inception_v3", "cellnet", "chain1000"];
/// A model that is only planned, whose branches each fill the device.
const WIDE: &str = "wide_products";
/// A model that attends over 1,500 positions, of which only the arena is measured.
const LONG: &str = "whisper_encoder";
/// The float16 models.
const MINILM_F16: &str = "minilm_f16";
const RESNET50_F16: &str = "resnet50_f16";

/// Every model that some section measures.
fn all_models() -> Vec<&'static str> {
    let mut models = [&GENERAL[..], &[WIDE, LONG, RESNET50_F16]].concat();
    for model in quantized::models().chain(cpu::models()) {
        if !models.contains(&model) {
            models.push(model);
        }
    }
    models
}

/// Measures those of the given models that it has rows for.
type Section = fn(&Runner, &[&str]) -> Vec<Table>;

const SECTIONS: [(&str, Section); 14] = [
    ("peers", peers::on_lavapipe),
    ("replay", sections::replay),
    ("cpu", cpu::against_onnx_runtime),
    ("operators", operators::on_the_cpu),
    ("memory", sections::memory),
    ("quantized", quantized::on_the_cpu),
    ("decoding", decoding::on_the_cpu),
    ("gpu", gpu::on_a_gpu),
    ("plans", sections::plans),
    ("machine-code", machine_code::against_triton),
    ("streams", sections::streams),
    ("scaling", sections::scaling),
    ("executors", sections::executors),
    ("serve", serve::under_load),
];

#[derive(Debug, PartialEq)]
pub struct Options {
    models: Vec<&'static str>,
    sections: Vec<&'static str>,
    /// How long each contender is timed in each round.
    seconds: f64,
    /// Cargo's profile.
    pub profile: String,
    save: Option<String>,
    baseline: Option<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            models: all_models(),
            sections: SECTIONS.map(|(name, _)| name).into(),
            seconds: 0.5,
            profile: "release".into(),
            save: None,
            baseline: None,
        }
    }
}

/// The entries of `known` that a list with commas names.
fn choose(what: &str, known: &[&'static str], list: &str) -> Result<Vec<&'static str>> {
    let find = |name| {
        let found = known.iter().copied().find(|known| *known == name);
        found.with_context(|| format!("no {what} `{name}`; there are {}", known.join(", ")))
    };
    list.split(',').map(find).collect()
}

impl Options {
    pub fn set_models(&mut self, list: &str) -> Result<()> {
        self.models = choose("model", &all_models(), list)?;
        Ok(())
    }

    pub fn set_sections(&mut self, list: &str) -> Result<()> {
        self.sections = choose("section", &Self::default().sections, list)?;
        Ok(())
    }

    pub fn set_seconds(&mut self, seconds: f64) -> Result<()> {
        ensure!(seconds > 0.0 && seconds <= 3600.0, "--seconds must be above 0 and at most 3600");
        self.seconds = seconds;
        Ok(())
    }

    pub fn set_save(&mut self, name: &str) -> Result<()> {
        self.save = Some(saved::name(name)?);
        Ok(())
    }

    pub fn set_baseline(&mut self, name: &str) -> Result<()> {
        self.baseline = Some(saved::name(name)?);
        Ok(())
    }
}

/// A missed target is a result. Only a wrong output or a failure to measure is an error.
pub fn bench(workspace: &Workspace, options: &Options) -> Result<()> {
    let shelf = Shelf::new(workspace.scratch("bench-runs").join(&options.profile));
    let baseline =
        options.baseline.as_deref().map_or_else(|| Ok(shelf.last()), |it| shelf.read(it))?;
    let runner = Runner::new(workspace, &options.profile, options.seconds)?;
    if options.profile != "release" {
        println!("Built with the {} profile, whose times are not a release's.\n", options.profile);
    }
    let mut tables = Vec::new();
    let mut figures = Figures::default();
    for (name, section) in SECTIONS.iter().filter(|(name, _)| options.sections.contains(name)) {
        let started = Instant::now();
        for mut table in section(&runner, &options.models) {
            table.compare(&baseline);
            table.add_to(&mut figures);
            print!("{table}");
            tables.push(table);
        }
        eprintln!("The `{name}` section took {:.0?}", started.elapsed());
    }
    let [met, missed, failed] = table::tally(&tables);
    println!("{met} met, {missed} missed, {failed} not measured");
    shelf.keep(figures, options.save.as_deref())?;
    ensure!(failed == 0, "some rows could not be measured");
    Ok(())
}
