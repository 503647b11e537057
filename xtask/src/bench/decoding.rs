//! Generating text on the CPU, a token at a time, against ONNX Runtime in a plain loop.

use super::quantized::QUANTIZED_TOLERANCE;
use super::rounds::{ROUNDS, Side, interleave, medians};
use super::runner::Contender::{self, OrtCpu, Streamloom};
use super::runner::Runner;
use super::table::Table;
use super::table::Target::AtLeast;

const MODEL: &str = "smollm2_int4";
const CONTENDERS: [Contender; 2] = [Streamloom("cpu", &[]), OrtCpu];

/// The tokens of the prompt, and the least that Streamloom's speed may be over ONNX Runtime's.
const GOALS: [(u32, f64); 2] = [(8, 1.35), (1000, 1.0)];
const NEW_TOKENS: u32 = 128;

pub fn on_the_cpu(runner: &Runner, models: &[&str]) -> Vec<Table> {
    let title = "decoding: the CPU backend against ONNX Runtime's";
    let mut table = Table::new(title, ["Streamloom tokens/s", "ONNX Runtime tokens/s"]);
    for (prompt, least) in GOALS.into_iter().filter(|_| models.contains(&MODEL)) {
        let pair = runner.extra_model(MODEL).and_then(|model| {
            eprintln!("Decoding with {MODEL} after {prompt} tokens");
            let model = model.within(QUANTIZED_TOLERANCE);
            runner.check(CONTENDERS[0], &model)?;
            let decode = |it: &Contender| runner.decode(*it, &model, prompt, NEW_TOKENS);
            let sides =
                Vec::from_iter(interleave(&CONTENDERS, ROUNDS, decode).into_iter().map(Side));
            medians([&sides[0], &sides[1]], "tokens_per_second", &mut table)
        });
        table.row(&format!("{MODEL}, after {prompt} tokens"), pair, Some(AtLeast(least)));
    }
    vec![table]
}
