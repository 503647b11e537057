//! `streamloom generate`: continues a text with a decoder, or chats with it.

mod chat;
mod decoder;
mod files;
mod picker;

use std::io::{self, BufRead, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use serde_json::json;
use tokenizers::Tokenizer;

use self::chat::Chat;
use self::decoder::Decoder;
use self::files::Files;
use self::picker::Sampling;
use crate::args::{Model, Runtime};
use crate::progress;

#[derive(clap::Args)]
#[command(after_help = "\
MODEL may also be the folder that an exporter wrote. The tokenizer is found beside the model.

Examples:
  streamloom generate smollm2 --chat
  streamloom generate smollm2/model.onnx --prompt 'Once upon a time' --temperature 0.8
  streamloom generate model.onnx --tokens 504,1450,970 --max-tokens 32 --json")]
pub struct Args {
    #[command(flatten)]
    model: Model,
    /// The text to continue, or with --chat, the one message to answer
    #[arg(long, value_name = "TEXT", required_unless_present_any = ["tokens", "chat"])]
    prompt: Option<String>,
    /// The tokens to continue, which need no tokenizer
    #[arg(long, value_name = "1,2,3", value_delimiter = ',', conflicts_with_all = ["prompt", "chat"])]
    tokens: Option<Vec<u32>>,
    /// Use the model's chat template. With no --prompt, each line of standard input is a message
    #[arg(long)]
    chat: bool,
    /// The most tokens to add
    #[arg(long, value_name = "N", default_value = "256")]
    max_tokens: NonZeroUsize,
    /// Go on past the token that ends a text
    #[arg(long)]
    ignore_end: bool,
    /// Draw each token at this temperature, and do not just take the likeliest
    #[arg(long, value_name = "T", value_parser = temperature)]
    temperature: Option<f32>,
    /// Draw among only this many of the likeliest tokens
    #[arg(long, value_name = "K", requires = "temperature")]
    top_k: Option<NonZeroUsize>,
    /// Print the new tokens, their text and their speed as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: Runtime,
}

fn temperature(text: &str) -> Result<f32, &'static str> {
    let value = text.parse().ok().filter(|value| *value == 0.0 || (1e-6..=1e6).contains(value));
    value.ok_or("give 0, or a number from 1e-6 to 1e6")
}

pub fn main(args: &Args, out: &mut impl Write) -> Result<()> {
    let files = Files::of(&args.model)?;
    let tokenizer = files.tokenizer()?;
    ensure!(
        tokenizer.is_some() || args.tokens.is_some(),
        "there is no `tokenizer.json` beside the model; put it there, or give --tokens"
    );
    let chat = args.chat.then(|| Chat::new(&files)).transpose()?;
    let end_tokens = files.end_tokens(tokenizer.as_ref())?;
    let context = files.context_length()?;

    let sampling = args.temperature.filter(|it| *it > 0.0).map(|temperature| Sampling {
        temperature,
        top_k: args.top_k,
        seed: args.runtime.random_seed.unwrap_or_else(|| fastrand::u64(..)),
    });
    let builder = args.runtime.builder()?;
    let decoder = progress::during("loading", || Decoder::load(builder, &files.model, sampling))?;
    let mut writer = Writer { args, decoder, tokenizer: tokenizer.as_ref(), end_tokens, context };

    match (&args.tokens, &args.prompt, chat) {
        (Some(tokens), ..) => writer.answer(tokens, out).map(drop),
        (_, Some(text), None) => writer.answer(&writer.encode(text, true)?, out).map(drop),
        (_, Some(message), Some(mut chat)) => writer.reply(&mut chat, message, out),
        (_, None, Some(mut chat)) => {
            while let Some(message) = next_message()? {
                writer.reply(&mut chat, &message, out)?;
            }
            Ok(())
        }
        (None, None, None) => unreachable!("the parser requires one of the three"),
    }
}

/// The next line of standard input that is not blank.
fn next_message() -> Result<Option<String>> {
    loop {
        if io::stdin().is_terminal() {
            eprint!("> ");
        }
        let line = io::stdin().lock().lines().next().transpose();
        match line.context("cannot read a message from standard input")? {
            Some(line) if line.trim().is_empty() => {}
            line => return Ok(line),
        }
    }
}

struct Writer<'a> {
    args: &'a Args,
    decoder: Decoder,
    tokenizer: Option<&'a Tokenizer>,
    end_tokens: Vec<u32>,
    /// The most tokens that the model can attend to, if its files say.
    context: Option<usize>,
}

impl Writer<'_> {
    fn encode(&self, text: &str, adds_special_tokens: bool) -> Result<Vec<u32>> {
        let tokenizer = self.tokenizer.context("a text needs a tokenizer")?;
        let encoding = tokenizer.encode(text, adds_special_tokens).map_err(Error::msg)?;
        Ok(encoding.get_ids().to_vec())
    }

    fn reply(&mut self, chat: &mut Chat, message: &str, out: &mut impl Write) -> Result<()> {
        // A template writes the special tokens itself.
        let prompt = self.encode(&chat.ask(message)?, false)?;
        chat.add_answer(self.answer(&prompt, out)?);
        Ok(())
    }

    /// Prints what follows `prompt` as it comes, and returns its text.
    fn answer(&mut self, prompt: &[u32], out: &mut impl Write) -> Result<String> {
        ensure!(!prompt.is_empty(), "the prompt is empty");
        let context = self.context.unwrap_or(usize::MAX);
        ensure!(
            prompt.len() <= context,
            "the prompt has {} tokens, but the model's context holds {context}",
            prompt.len()
        );
        let mut pieces = self.tokenizer.map(|tokenizer| tokenizer.decode_stream(true));
        let mut text = String::new();
        let mut tokens = Vec::new();

        let started = Instant::now();
        let mut token = self.decoder.restart(prompt)?;
        let first_token = started.elapsed();
        let mut steps = 0;
        while self.args.ignore_end || !self.end_tokens.contains(&token) {
            let piece = match &mut pieces {
                Some(pieces) => pieces.step(token).map_err(Error::msg)?.unwrap_or_default(),
                None if tokens.is_empty() => token.to_string(),
                None => format!(",{token}"),
            };
            if !self.args.json {
                out.write_all(piece.as_bytes())?;
                out.flush()?;
            }
            text += &piece;
            tokens.push(token);
            if tokens.len() == self.args.max_tokens.get() {
                break;
            }
            if prompt.len() + tokens.len() > context {
                eprintln!("\nwarning: the text ends here, since the model's context is full");
                break;
            }
            let more = tokens.len() + 1 < self.args.max_tokens.get()
                && prompt.len() + tokens.len() < context;
            token = self.decoder.next_token(more)?;
            steps += 1;
        }

        if self.args.json {
            let rest = started.elapsed() - first_token;
            let stats = self.decoder.session().stats();
            let report = json!({
                "tokens": tokens,
                "text": self.tokenizer.map(|_| &text),
                "prompt_tokens": prompt.len(),
                "first_token_ms": first_token.div_duration_f64(Duration::from_millis(1)),
                "tokens_per_second": (steps > 0).then(|| f64::from(steps) / rest.as_secs_f64()),
                "device": self.decoder.session().device().name,
                "plans": stats.plans,
                "replayed_runs": stats.replayed_runs,
            });
            write!(out, "{report}")?;
        }
        writeln!(out)?;
        Ok(text)
    }
}
