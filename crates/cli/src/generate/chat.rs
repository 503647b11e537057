//! A conversation, written out by the model's own chat template.

use anyhow::{Context, Result};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value, context};

use super::files::{Files, special_token};

/// A template comes with a download, so it gets only this many instructions. Real ones take some hundreds
/// for each message.
const FUEL: u64 = 10_000_000;

pub struct Chat {
    environment: Environment<'static>,
    template: String,
    messages: Vec<Value>,
}

impl Chat {
    pub fn new(files: &Files) -> Result<Self> {
        let settings = files.json("tokenizer_config.json")?;
        let listed = settings["chat_template"].as_array().into_iter().flatten();
        let default =
            listed.filter(|it| it["name"] == "default").find_map(|it| it["template"].as_str());
        let template = match settings["chat_template"].as_str().or(default) {
            Some(template) => template.into(),
            None => files.text("chat_template.jinja")?.context(
                "the model has no chat template, in `tokenizer_config.json` or `chat_template.jinja`; \
                 leave out --chat to continue a text",
            )?,
        };

        // Templates are written for the settings of transformers, and may call Python's methods.
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<(), _> {
            Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        environment.set_fuel(Some(FUEL));
        for name in ["bos_token", "eos_token"] {
            if let Some(text) = special_token(&settings, name) {
                environment.add_global(name, text);
            }
        }
        // Python reads any ending of a line as a newline.
        Ok(Self { environment, template: template.replace("\r\n", "\n"), messages: Vec::new() })
    }

    /// Adds the user's message, and gives the whole text that the model is to continue.
    pub fn ask(&mut self, message: &str) -> Result<String> {
        self.messages.push(context! { role => "user", content => message });
        let values = context! { messages => self.messages.clone(), add_generation_prompt => true };
        self.environment
            .render_str(&self.template, values)
            .context("the model's chat template failed")
    }

    pub fn add_answer(&mut self, text: String) {
        self.messages.push(context! { role => "assistant", content => text });
    }
}
