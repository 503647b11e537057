//! Finds the ports of a decoder by the names that exporters give them, and takes its steps.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use streamloom::graph::Signature;
use streamloom::{Port, Sequence, Session, SessionBuilder, Tensor};

use super::picker::{self, Sampling};

/// A prompt is read this many tokens at a time, which bounds the memory of its scores and logits.
const CHUNK: usize = 128;

const LOGITS: &str = "logits";
const TOKEN: &str = "next_token";

/// What an input that is no cache tells the model.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Tokens,
    Mask,
    Positions,
    /// Which branch of a merged decoder runs.
    HasCache,
}

impl Role {
    fn of(port: &Port) -> Result<Self> {
        Ok(match &*port.name {
            "input_ids" => Self::Tokens,
            "attention_mask" => Self::Mask,
            "position_ids" => Self::Positions,
            "use_cache_branch" => Self::HasCache,
            name => {
                bail!("it takes `{name}`, which is neither tokens, a mask, positions nor a cache")
            }
        })
    }
}

/// An input that the output of the step before feeds.
struct Cache {
    input: String,
    output: String,
    /// The axis of its positions. A state of fixed size has none.
    axis: Option<usize>,
}

impl Cache {
    /// `past_key_values.0.key` and `past.0` are fed by `present.0.key` and `present.0`.
    fn of(input: &Port, signature: &Signature) -> Option<Self> {
        let rest = ["past_key_values", "past"].iter().find_map(|it| input.name.strip_prefix(it))?;
        let names = [format!("present{rest}"), format!("present_key_values{rest}")];
        let output = signature.outputs.iter().find(|output| names.contains(&output.name))?;
        let may_grow = |axis: &usize| {
            let sizes = input.shape.get(*axis).zip(output.shape.get(*axis));
            sizes.is_some_and(|(before, after)| {
                before.constant().or(after.constant()).is_none()
                    && !signature.requires_equal(before, after)
            })
        };
        // The first axis is the batch, and the positions usually come just before a head's features.
        let rank = input.shape.len();
        let axis =
            rank.checked_sub(2).into_iter().chain(1..rank).filter(|it| *it > 0).find(may_grow);
        Some(Self { input: input.name.clone(), output: output.name.clone(), axis })
    }
}

/// Sorts a model's inputs into caches and the rest.
fn find_ports(signature: &Signature) -> Result<(Vec<Cache>, Vec<Role>)> {
    let mut caches = Vec::new();
    let mut roles = Vec::new();
    for port in &signature.inputs {
        match Cache::of(port, signature) {
            Some(cache) => caches.push(cache),
            None => roles.push(Role::of(port)?),
        }
    }
    ensure!(roles.contains(&Role::Tokens), "it has no input `input_ids`");
    ensure!(
        signature.outputs.iter().any(|port| port.name == LOGITS && port.shape.len() == 3),
        "it has no output `{LOGITS}` of batch, positions and vocabulary"
    );
    ensure!(
        caches.iter().any(|cache| cache.axis.is_some()),
        "it has no cache that goes from `present` to `past`; export it with one"
    );
    Ok((caches, roles))
}

/// A decoder, with the tokens that its cache holds.
pub struct Decoder {
    session: Session,
    sequence: Sequence,
    /// One for each of the session's inputs.
    roles: Vec<Role>,
    can_be_cut_back: bool,
    tokens: Vec<u32>,
}

impl Decoder {
    pub fn load(
        mut builder: SessionBuilder,
        path: &Path,
        sampling: Option<Sampling>,
    ) -> Result<Self> {
        let graph = builder.import(path)?;
        let (caches, roles) = find_ports(graph.signature())
            .with_context(|| format!("`{}` is not a decoder of text", path.display()))?;
        for Cache { input, output, axis } in &caches {
            builder = match axis {
                Some(axis) => builder.carry_growing(output, input, *axis),
                None => builder.carry(output, input),
            };
        }
        let can_be_cut_back = caches.iter().all(|cache| cache.axis.is_some());

        // Only the token leaves the device. Outputs that are not needed for it are not computed.
        let graph = graph.with_head(Arc::new(move |g, outputs| {
            let find = |name: &str| outputs.iter().find(|it| it.0 == name).map(|it| it.1);
            let find = |name| find(name).expect("each variant of a model has its outputs");
            let mut position = 0.into();
            for Cache { output, axis, .. } in &caches {
                g.output(output, find(output))?;
                position = axis.map_or(position, |axis| g.shape(find(output))[axis].clone());
            }
            let token = picker::next_token(g.name("pick"), find(LOGITS), &position, sampling)?;
            g.output(TOKEN, token)
        }))?;
        let session = builder.build(graph)?;
        let sequence = session.sequence();
        Ok(Self { session, sequence, roles, can_be_cut_back, tokens: Vec::new() })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// The token after `prompt`, which is not empty. What the cache holds of its start is not read again.
    pub fn restart(&mut self, prompt: &[u32]) -> Result<u32> {
        // The last token is always read, since only that gives the next.
        let pairs = self.tokens.iter().zip(&prompt[..prompt.len() - 1]);
        let mut kept = pairs.take_while(|(held, wanted)| held == wanted).count();
        if self.can_be_cut_back {
            self.sequence.truncate(kept)?;
        } else if kept < self.tokens.len() {
            self.sequence.reset();
            kept = 0;
        }
        self.tokens.truncate(kept);
        let mut next = 0;
        for chunk in prompt[kept..].chunks(CHUNK) {
            next = self.extend(chunk)?;
        }
        Ok(next)
    }

    /// Reads further tokens, and gives the one after them.
    pub fn extend(&mut self, tokens: &[u32]) -> Result<u32> {
        let seen = self.tokens.len() as i64;
        let total = seen + tokens.len() as i64;
        let row = |values: Vec<i64>| Tensor::new([1, values.len()], values);
        let mut inputs = Vec::new();
        for (port, role) in self.session.inputs().iter().zip(&self.roles) {
            let tensor = match role {
                Role::Tokens => row(tokens.iter().copied().map(i64::from).collect()),
                Role::Mask => row(vec![1; total as usize]),
                Role::Positions => row((seen..total).collect()),
                Role::HasCache => Tensor::new([1], vec![seen > 0]),
            };
            inputs.push((&port.name, tensor?.cast(port.dtype)?));
        }
        let outputs = self.sequence.run(inputs)?;
        self.tokens.extend(tokens);
        let token = outputs[TOKEN].as_slice::<i32>()?[0];
        token
            .try_into()
            .ok()
            .with_context(|| format!("the model's logits are NaN after {total} tokens"))
    }
}
