//! Files that have been through a quantiser or a converter: their speed and memory on the CPU.

use std::fs;

use anyhow::Result;

use super::MINILM_F16;
use super::rounds::{medians, race};
use super::runner::Contender::{self, OrtCpu, Streamloom};
use super::runner::{FLOAT32_TOLERANCE, Model, Runner};
use super::sections::MB;
use super::table::Table;
use super::table::Target::AtMost;

const CPU: Contender = Streamloom("cpu", &[]);

/// The relative L2 error that an output may have in float16, and where activations are quantised.
const FLOAT16_TOLERANCE: f64 = 2e-2;
pub const QUANTIZED_TOLERANCE: f64 = 8e-2;

/// A process may peak at this many times its model's files, and this many bytes more.
const PEAK_RATIO: f64 = 1.2;
const PEAK_EXTRA: f64 = 60.0 * MB;

struct Goal {
    model: &'static str,
    tolerance: f64,
    measure: Measure,
}

enum Measure {
    /// With the most that its time may be over ONNX Runtime's.
    Time(f64),
    Peak,
}

const GOALS: [Goal; 7] = [
    Goal { model: MINILM_F16, tolerance: FLOAT16_TOLERANCE, measure: Measure::Time(1.0) },
    Goal { model: "minilm_quantized", tolerance: QUANTIZED_TOLERANCE, measure: Measure::Time(1.1) },
    Goal { model: "minilm_q4", tolerance: FLOAT32_TOLERANCE, measure: Measure::Time(1.1) },
    Goal { model: "resnet18_qdq", tolerance: QUANTIZED_TOLERANCE, measure: Measure::Time(1.1) },
    Goal { model: "smollm2_int4", tolerance: QUANTIZED_TOLERANCE, measure: Measure::Peak },
    Goal { model: "smollm2_f16", tolerance: FLOAT16_TOLERANCE, measure: Measure::Peak },
    Goal { model: "whisper_decoder", tolerance: FLOAT32_TOLERANCE, measure: Measure::Peak },
];

pub fn models() -> impl Iterator<Item = &'static str> {
    GOALS.iter().map(|goal| goal.model)
}

pub fn on_the_cpu(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let title = "quantized: the CPU backend against ONNX Runtime's";
    let mut times = Table::new(title, ["Streamloom ms", "ONNX Runtime ms"]);
    let title = "quantized: the peak of a process on the CPU backend";
    let mut peaks = Table::new(title, ["peak MB", "allowed MB"]);
    peaks.note("A process is allowed 1.2 times its model's files, and 60 MB more.");
    for goal in GOALS.iter().filter(|goal| models.contains(&goal.model)) {
        let model = match goal.model {
            MINILM_F16 => Ok(runner.model(MINILM_F16)),
            name => runner.extra_model(name),
        };
        let model = model.map(|model| model.within(goal.tolerance));
        match goal.measure {
            Measure::Time(limit) => {
                let pair = model.and_then(|model| {
                    let sides = race(runner, &model, &[CPU, OrtCpu]);
                    medians([&sides[0], &sides[1]], "median_ms", &mut times)
                });
                times.row(goal.model, pair, Some(AtMost(limit)));
            }
            Measure::Peak => {
                let pair = model.and_then(|model| peak_and_limit(runner, &model));
                peaks.row(goal.model, pair, Some(AtMost(1.0)));
            }
        }
    }
    vec![times, peaks]
}

fn peak_and_limit(runner: &Runner, model: &Model) -> Result<[f64; 2]> {
    eprintln!("Running {} for its memory", model.name);
    runner.check(CPU, model)?;
    let external = fs::metadata(model.file("onnx.data")).map_or(0, |file| file.len());
    let files = fs::metadata(model.file("onnx"))?.len() + external;
    let limit = PEAK_RATIO * files as f64 + PEAK_EXTRA;
    Ok([runner.peak_memory(model)? / MB, limit / MB])
}
