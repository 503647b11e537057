//! Finds the ports of a decoder by the names that exporters give them, and takes its steps.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use streamloom::graph::Signature;
use streamloom::{
    AnyTensor, DeviceTensor, Pending, Port, Sequence, Session, SessionBuilder, Tensor,
};

use super::picker::{self, Sampling};

/// A prompt is read this many tokens at a time, which bounds the memory of its scores and logits.
const CHUNK: usize = 128;

const LOGITS: &str = "logits";
/// The next token, for the host and as the next step's input.
const TOKEN: &str = "next_token";
const NEXT_INPUT: &str = "next_input_ids";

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

/// A decoder, with the text that it is continuing.
pub struct Decoder {
    session: Session,
    sequence: Sequence,
    /// One for each of the session's inputs.
    roles: Vec<Role>,
    can_be_cut_back: bool,
    /// The prompt, and the tokens that have been read since. The cache may lack the last.
    tokens: Vec<u32>,
    /// The steps whose tokens have not been read, the oldest first.
    queued: VecDeque<Result<Pending>>,
    /// The token of the step that was queued last.
    newest: Option<DeviceTensor>,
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

        let ids = graph.signature().port("input_ids").expect("a decoder takes tokens").dtype;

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
            let input = g.cast(token, ids)?;
            let input = g.reshape(input, [1, 1])?;
            g.output(NEXT_INPUT, input)?;
            g.output(TOKEN, token)
        }))?;
        let session = builder.build(graph)?;
        let sequence = session.sequence();
        Ok(Self {
            session,
            sequence,
            roles,
            can_be_cut_back,
            tokens: Vec::new(),
            queued: VecDeque::new(),
            newest: None,
        })
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Reads `prompt`, which is not empty, and gives the token after it. What the cache holds of its start
    /// is not read again.
    pub fn restart(&mut self, prompt: &[u32]) -> Result<u32> {
        // The last text may have ended a step before the device did.
        self.queued.drain(..).flatten().for_each(|step| _ = step.wait());
        // The last token is always read, since only that gives the next.
        let pairs = self.tokens.iter().zip(&prompt[..prompt.len() - 1]);
        let mut kept =
            pairs.take_while(|(held, wanted)| held == wanted).count().min(self.sequence.len());
        if self.can_be_cut_back {
            self.sequence.truncate(kept)?;
        } else if kept < self.sequence.len() {
            self.sequence.reset();
            kept = 0;
        }
        self.tokens = prompt.to_vec();
        let mut step = None;
        for chunk in prompt[kept..].chunks(CHUNK) {
            step.take().map(Pending::wait).transpose()?;
            let ids =
                Tensor::new([1, chunk.len()], chunk.iter().copied().map(i64::from).collect())?;
            step = Some(self.submit(ids.into())?);
        }
        self.read(step.expect("the prompt is not empty"))
    }

    /// The next token. If `more` may be wanted, the step after it is queued before this one is read, so
    /// the device does not wait for the host.
    pub fn next_token(&mut self, more: bool) -> Result<u32> {
        while self.queued.len() < 1 + usize::from(more) {
            let newest = self.newest.clone().expect("a prompt has been read");
            let step = self.submit(newest.into());
            self.queued.push_back(step);
        }
        let step = self.queued.pop_front().expect("one was just queued")?;
        self.read(step)
    }

    /// Queues a step that reads `ids`, which are one row.
    fn submit(&mut self, ids: AnyTensor) -> Result<Pending> {
        let seen = self.sequence.len() as i64;
        let total = seen + ids.shape()[1] as i64;
        let row = |values: Vec<i64>| Tensor::new([1, values.len()], values);
        let mut step = self.sequence.step().keep(NEXT_INPUT);
        for (port, role) in self.session.inputs().iter().zip(&self.roles) {
            let tensor = match (role, &ids) {
                (Role::Tokens, AnyTensor::Host(ids)) => ids.clone(),
                (Role::Tokens, _) => {
                    step = step.input(&port.name, ids.clone());
                    continue;
                }
                (Role::Mask, _) => row(vec![1; total as usize])?,
                (Role::Positions, _) => row((seen..total).collect())?,
                (Role::HasCache, _) => Tensor::new([1], vec![seen > 0])?,
            };
            step = step.input(&port.name, tensor.cast(port.dtype)?);
        }
        let step = step.submit()?;
        self.newest = step.on_device(NEXT_INPUT);
        Ok(step)
    }

    fn read(&mut self, step: Pending) -> Result<u32> {
        let token = step.wait()?[TOKEN].as_slice::<i32>()?[0];
        let seen = self.tokens.len();
        let token = u32::try_from(token).ok();
        let token =
            token.with_context(|| format!("the model's logits are NaN after {seen} tokens"))?;
        self.tokens.push(token);
        Ok(token)
    }
}
