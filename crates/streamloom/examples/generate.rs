//! Continues a text with distilgpt2, greedily, while its attention cache stays on the device.
//!
//! `generate MODEL.onnx [PROMPT [TOKENS [BACKEND]]]`. To export the model, run
//! `python tests/python/zoo.py FOLDER distilgpt2`.

use anyhow::{Context, Error, Result};
use streamloom::{AnyTensor, Backend, Session, Tensor, hub};
use tokenizers::Tokenizer;

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let model = args.next().context("usage: generate MODEL.onnx [PROMPT [TOKENS [BACKEND]]]")?;
    let prompt = args.next().unwrap_or("The best way to learn a language is".into());
    let count = args.next().map_or(Ok(12), |count| count.parse())?;
    let backend = args.next().map_or(Ok(Backend::Auto), |name| name.parse())?;

    let session = Session::builder().backend(backend).load(model)?;
    eprintln!("Running on {}: {}", session.device().backend, session.device().name);
    let tokenizer = hub::download("distilbert/distilgpt2", "tokenizer.json")?;
    let tokenizer = Tokenizer::from_file(tokenizer).map_err(Error::msg)?;
    let prompt = tokenizer.encode(prompt, false).map_err(Error::msg)?;
    let tokens = generate(&session, prompt.get_ids(), count)?;
    println!("{}", tokenizer.decode(&tokens, false).map_err(Error::msg)?);
    println!("{:?}", &tokens[prompt.len()..]);
    Ok(())
}

/// `prompt` and `count` more tokens.
pub fn generate(session: &Session, prompt: &[u32], count: usize) -> Result<Vec<u32>> {
    anyhow::ensure!(!prompt.is_empty(), "the prompt is empty");
    // Each `past.*` input is the `present.*` output of the step before, and empty at first.
    let slots: Vec<&str> =
        session.inputs().iter().filter_map(|port| port.name.strip_prefix("past.")).collect();
    let mut cache =
        vec![AnyTensor::from(Tensor::new([1, 12, 0, 64], Vec::<f32>::new())?); slots.len()];
    let mut tokens = prompt.to_vec();
    let mut seen = 0;
    for _ in 0..count {
        let row = |values: Vec<i64>| Tensor::new([1, values.len()], values);
        let mut call = session
            .call()
            .input(
                "input_ids",
                row(tokens[seen..].iter().map(|token| i64::from(*token)).collect())?,
            )
            .input("position_ids", row((seen as i64..tokens.len() as i64).collect())?)
            .input("attention_mask", row(vec![1; tokens.len()])?);
        for (slot, past) in slots.iter().zip(cache.drain(..)) {
            call = call.input(format!("past.{slot}"), past).keep(format!("present.{slot}"));
        }
        let outputs = call.run()?;
        for slot in &slots {
            cache.push(
                outputs
                    .on_device(&format!("present.{slot}"))
                    .context("it was kept")?
                    .clone()
                    .into(),
            );
        }
        let logits = &outputs["logits"];
        let last =
            logits.as_slice::<f32>()?.rchunks(logits.shape()[2]).next().context("no logits")?;
        let best = (0..).zip(last).max_by(|a, b| a.1.total_cmp(b.1)).context("no vocabulary")?;
        seen = tokens.len();
        tokens.push(best.0);
    }
    Ok(tokens)
}
