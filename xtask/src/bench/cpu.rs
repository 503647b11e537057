//! Float32 networks on the CPU backend, against ONNX Runtime on the same cores.

use super::GENERAL;
use super::rounds::{medians, race};
use super::runner::Contender::{OrtCpu, Streamloom};
use super::runner::Runner;
use super::table::Table;
use super::table::Target::AtMost;

/// Each model, and the most that its time may be over ONNX Runtime's.
const GOALS: [(&str, Option<f64>); 14] = [
    ("minilm", Some(1.0)),
    ("minilm_16x128", Some(1.0)),
    ("resnet18", Some(0.85)),
    ("resnet50", Some(0.95)),
    ("googlenet", Some(0.95)),
    ("cellnet", Some(0.9)),
    ("mobilenet_v2", Some(1.1)),
    ("regnet", Some(1.1)),
    ("unet", Some(1.1)),
    ("dinov2", Some(1.1)),
    ("whisper_encoder", Some(1.1)),
    ("piper", Some(1.1)),
    ("ssdlite", Some(1.2)),
    ("chain1000", None),
];

pub fn models() -> impl Iterator<Item = &'static str> {
    GOALS.iter().map(|(model, _)| *model)
}

pub fn against_onnx_runtime(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let title = "cpu: the CPU backend against ONNX Runtime's";
    let mut table = Table::new(title, ["Streamloom ms", "ONNX Runtime ms"]);
    for (name, limit) in GOALS.iter().filter(|(name, _)| models.contains(name)) {
        let model = match GENERAL.contains(name) {
            true => Ok(runner.model(name)),
            false => runner.extra_model(name),
        };
        let times = model.and_then(|model| {
            let sides = race(runner, &model, &[Streamloom("cpu", &[]), OrtCpu]);
            medians([&sides[0], &sides[1]], "median_ms", &mut table)
        });
        table.row(name, times, limit.map(AtMost));
    }
    vec![table]
}
