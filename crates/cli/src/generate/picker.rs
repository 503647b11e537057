//! The nodes that pick the next token from a decoder's logits, on the device.

use std::num::NonZeroUsize;

use streamloom::graph::{Builder, Dim, Reduction, Result, Scalar, Value};
use streamloom::{DType, Tensor};

#[derive(Clone, Copy)]
pub struct Sampling {
    pub temperature: f32,
    pub top_k: Option<NonZeroUsize>,
    pub seed: u64,
}

/// The int32 token that follows the last of `[batch, positions, vocabulary]` logits in the first row, or
/// -1 if any of those is NaN. What is drawn depends only on the logits, the seed and the `position`.
pub fn next_token(
    g: &mut Builder,
    logits: Value,
    position: &Dim,
    sampling: Option<Sampling>,
) -> Result<Value> {
    let first = g.constant(Tensor::scalar(0))?;
    let last = g.constant(Tensor::scalar(-1))?;
    let logits = g.gather(logits, first, 0)?;
    let logits = g.gather(logits, last, 0)?;
    let logits = g.cast(logits, DType::F32)?;
    let tokens = g.iota(g.shape(logits)[0].clone())?;
    let Some(Sampling { temperature, top_k, seed }) = sampling else {
        return best(g, logits, tokens);
    };
    let (logits, tokens) = match top_k {
        None => (logits, tokens),
        Some(count) => {
            let count = g.shape(logits)[0].minimum(count.get().min(i32::MAX as usize));
            let likeliest = g.argsort_first(logits, count, true)?;
            (g.gather(logits, likeliest, 0)?, likeliest)
        }
    };
    // A constant would be compiled into the kernel, once for each seed.
    let seed = g.variable("sampling seed", Tensor::scalar((seed ^ (seed >> 32)) as u32))?;
    // With Gumbel noise added, each score is the greatest with just the chance that a softmax gives it.
    let scores = g.map([logits, tokens, seed], |[logit, token, seed]| {
        let word = mixed(mixed(mixed(seed) + position) ^ mixed(token.cast(DType::U32) + 1));
        let uniform = ((word >> 9).cast(DType::F32) + 0.5) * 0.5f64.powi(23);
        logit / f64::from(temperature) - (uniform.ln() * -1.0).ln()
    })?;
    best(g, scores, tokens)
}

/// The least of the `tokens` that have the greatest score.
fn best(g: &mut Builder, scores: Value, tokens: Value) -> Result<Value> {
    let top = g.reduce(scores, Reduction::Max, &[0])?;
    let candidates = g.map([scores, top, tokens], |[score, top, token]| {
        let candidate = score.equal(top).select(token, i64::from(i32::MAX));
        top.is_nan().select(token.constant(-1), candidate)
    })?;
    g.reduce(candidates, Reduction::Min, &[0])
}

/// The finaliser of MurmurHash3, in which each bit of the word affects every bit of the result.
fn mixed(word: Scalar<'_>) -> Scalar<'_> {
    let word = (word ^ (word >> 16)) * 0x85eb_ca6b;
    let word = (word ^ (word >> 13)) * 0xc2b2_ae35;
    word ^ (word >> 16)
}

#[cfg(test)]
mod tests {
    use streamloom::{Backend, Session};

    use super::*;

    /// The token that is picked from `logits` at each of `count` positions.
    fn picks(logits: &[f32], sampling: Option<Sampling>, count: usize) -> Vec<i32> {
        let mut g = Builder::new();
        let position = g.symbol("position");
        g.input("past", DType::Bool, [&position]).unwrap();
        let x = g.input("logits", DType::F32, [1, 2, logits.len()]).unwrap();
        let token = next_token(&mut g, x, &position, sampling).unwrap();
        g.output("token", token).unwrap();
        let session = Session::builder().backend(Backend::Cpu).build(g.finish()).unwrap();

        let rows = [vec![f32::NAN; logits.len()], logits.to_vec()].concat();
        let rows = Tensor::new([1, 2, logits.len()], rows).unwrap();
        let pick = |position| {
            let past = Tensor::new([position], vec![true; position]).unwrap();
            let outputs = session.run([("past", past), ("logits", rows.clone())]).unwrap();
            outputs["token"].as_slice::<i32>().unwrap()[0]
        };
        (0..count).map(pick).collect()
    }

    fn sampling(temperature: f32, top_k: usize) -> Option<Sampling> {
        Some(Sampling { temperature, top_k: NonZeroUsize::new(top_k), seed: 7 })
    }

    #[test]
    fn the_first_of_the_likeliest_is_taken_and_a_nan_is_reported() {
        assert_eq!(picks(&[1.0, 3.0, -2.0, 3.0], None, 1), [1]);
        for way in [None, sampling(1.0, 0), sampling(1.0, 2)] {
            assert_eq!(picks(&[1.0, 3.0, f32::NAN, 2.0], way, 1), [-1]);
        }
    }

    #[test]
    fn tokens_are_drawn_as_often_as_the_softmax_says() {
        const DRAWS: usize = 4000;
        let logits = [1.0f32, 2.0, 0.0, 4.0, 3.0].map(f32::ln);
        for (way, weights) in [
            (sampling(1.0, 0), [1.0, 2.0, 0.0, 4.0, 3.0]),
            (sampling(0.5, 0), [1.0, 4.0, 0.0, 16.0, 9.0]),
            (sampling(1.0, 2), [0.0, 0.0, 0.0, 4.0, 3.0]),
            (sampling(1.0, 99), [1.0, 2.0, 0.0, 4.0, 3.0]),
        ] {
            let drawn = picks(&logits, way, DRAWS);
            for (token, weight) in (0..).zip(weights) {
                let chance = weight / weights.iter().sum::<f64>();
                let count = drawn.iter().filter(|it| **it == token).count() as f64;
                let deviation = (DRAWS as f64 * chance * (1.0 - chance)).sqrt();
                assert!(
                    (count - DRAWS as f64 * chance).abs() <= 4.0 * deviation,
                    "{token}: {count}"
                );
            }
        }
    }
}
