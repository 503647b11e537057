//! Embeds sentences with MiniLM on the best device at hand, and prints how alike they are.
//!
//! Give your own sentences as arguments, or none for a few built-in ones.

use anyhow::{Error, Result};
use streamloom::{Session, Tensor, hub};
use tokenizers::{Encoding, PaddingParams, Tokenizer};

const REPO: &str = "Xenova/all-MiniLM-L6-v2";
const SENTENCES: [&str; 4] = [
    "A cat is asleep on the sofa.",
    "The kitten naps on a couch.",
    "Interest rates rose again this quarter.",
    "The central bank made borrowing dearer.",
];

fn main() -> Result<()> {
    let mut sentences: Vec<String> = std::env::args().skip(1).collect();
    if sentences.is_empty() {
        sentences.extend(SENTENCES.map(String::from));
    }
    let session = Session::builder().load(hub::download(REPO, "onnx/model.onnx")?)?;
    println!("Running on {}: {}\n", session.device().backend, session.device().name);

    let mut tokenizer =
        Tokenizer::from_file(hub::download(REPO, "tokenizer.json")?).map_err(Error::msg)?;
    tokenizer.with_padding(Some(PaddingParams::default()));
    let batch = tokenizer.encode_batch(sentences.clone(), true).map_err(Error::msg)?;
    let tensor = |field: fn(&Encoding) -> &[u32]| {
        let values = batch.iter().flat_map(field).map(|value| i64::from(*value));
        Tensor::new([batch.len(), batch[0].len()], values.collect())
    };
    let outputs = session.run([
        ("input_ids", tensor(Encoding::get_ids)?),
        ("attention_mask", tensor(Encoding::get_attention_mask)?),
        ("token_type_ids", tensor(Encoding::get_type_ids)?),
    ])?;

    let states = &outputs["last_hidden_state"];
    let width = states.shape()[2];
    let per_sentence = states.as_slice::<f32>()?.chunks(batch[0].len() * width);
    let embeddings: Vec<Vec<f32>> = per_sentence
        .zip(&batch)
        .map(|(tokens, encoding)| embed(tokens, encoding.get_attention_mask(), width))
        .collect();
    for (embedding, sentence) in embeddings.iter().zip(&sentences) {
        embeddings.iter().for_each(|other| print!("{:6.2}", dot(embedding, other)));
        println!("   {sentence}");
    }
    Ok(())
}

/// The direction of the mean of the tokens that are not padding.
fn embed(tokens: &[f32], mask: &[u32], width: usize) -> Vec<f32> {
    let mut sum = vec![0.0; width];
    for (token, _) in tokens.chunks(width).zip(mask).filter(|(_, mask)| **mask != 0) {
        sum.iter_mut().zip(token).for_each(|(sum, value)| *sum += value);
    }
    let length = dot(&sum, &sum).sqrt();
    sum.iter().map(|value| value / length).collect()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
