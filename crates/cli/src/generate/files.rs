//! The files that come with a language model: its tokenizer, and what its exporter says of it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use serde_json::Value;
use streamloom::hub;
use tokenizers::Tokenizer;

use crate::args::Model;

pub struct Files<'a> {
    pub model: PathBuf,
    /// The repository that it came from, and its file there.
    on_hub: Option<(&'a str, &'a str)>,
}

impl<'a> Files<'a> {
    pub fn of(model: &'a Model) -> Result<Self> {
        let mut files = Self { model: model.path()?, on_hub: model.on_hub()? };
        if files.model.is_dir() {
            files.model.push("model.onnx");
            if let Some(name) =
                files.json("genai_config.json")?["model"]["decoder"]["filename"].as_str()
            {
                files.model.set_file_name(name);
            }
        }
        fs::metadata(&files.model).with_context(|| cannot_read(&files.model))?;
        Ok(files)
    }

    /// The file of this name beside the model. If the model is in a folder called `onnx`, as it is in
    /// most repositories, the file may also be beside that.
    fn find(&self, name: &str) -> Result<Option<PathBuf>> {
        let Some((repo, file)) = self.on_hub else {
            let model = std::path::absolute(&self.model)?;
            let mut places = places(&model).map(|folder| folder.join(name));
            return Ok(places.find(|path| path.is_file()));
        };
        // Outermost first, since a file that is cached needs no request, and one that is missing does.
        for folder in places(Path::new(file)).rev() {
            let path = folder.join(name).to_string_lossy().replace('\\', "/");
            match hub::download(repo, &path) {
                Err(hub::Error::NotFound { .. } | hub::Error::Offline { .. }) => {}
                found => return Ok(Some(found?)),
            }
        }
        Ok(None)
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        let Some(path) = self.find(name)? else { return Ok(None) };
        let text = fs::read_to_string(&path).with_context(|| cannot_read(&path))?;
        // Some editors begin a file with a byte order mark.
        Ok(Some(text.trim_start_matches('\u{feff}').into()))
    }

    /// It is null if there is no such file.
    pub fn json(&self, name: &str) -> Result<Value> {
        let Some(text) = self.text(name)? else { return Ok(Value::Null) };
        serde_json::from_str(&text).with_context(|| format!("the model's `{name}` is not JSON"))
    }

    pub fn tokenizer(&self) -> Result<Option<Tokenizer>> {
        let parse = |text: String| {
            let mut tokenizer: Tokenizer = text.parse()?;
            // A file may be saved with the settings of training, which would cut a prompt short.
            tokenizer.with_padding(None).with_truncation(None)?;
            tokenizers::Result::Ok(tokenizer)
        };
        let parsed = self.text("tokenizer.json")?.map(parse).transpose();
        parsed.map_err(Error::msg).context("the model's `tokenizer.json` is not a tokenizer")
    }

    /// The settings of onnxruntime-genai, which stand alone, or else those of transformers in this file.
    fn settings(&self, name: &str) -> Result<Value> {
        match self.json(name)? {
            Value::Null => Ok(self.json("genai_config.json")?["model"].clone()),
            settings => Ok(settings),
        }
    }

    /// The most tokens that the model can attend to.
    pub fn context_length(&self) -> Result<Option<usize>> {
        let settings = self.settings("config.json")?;
        let names = ["max_position_embeddings", "n_positions", "context_length"];
        Ok(names.iter().find_map(|name| settings[name].as_u64()?.try_into().ok()))
    }

    /// The tokens that end a text or a turn.
    pub fn end_tokens(&self, tokenizer: Option<&Tokenizer>) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        for name in ["generation_config.json", "config.json"] {
            let ends = &self.settings(name)?["eos_token_id"];
            let ends = ends.as_array().map_or(std::slice::from_ref(ends), Vec::as_slice);
            tokens.extend(ends.iter().filter_map(|end| u32::try_from(end.as_u64()?).ok()));
        }
        let settings = self.json("tokenizer_config.json")?;
        let named = special_token(&settings, "eos_token").zip(tokenizer);
        tokens.extend(named.and_then(|(text, tokenizer)| tokenizer.token_to_id(text)));
        Ok(tokens)
    }
}

/// The text of a token in `tokenizer_config.json`, which older files give as an object.
pub fn special_token<'v>(settings: &'v Value, name: &str) -> Option<&'v str> {
    settings[name].as_str().or(settings[name]["content"].as_str())
}

/// The folders in which to look for the companions of `model`, innermost first.
fn places(model: &Path) -> impl DoubleEndedIterator<Item = &Path> {
    let own = model.parent();
    let outer = own.filter(|folder| folder.ends_with("onnx")).and_then(Path::parent);
    own.into_iter().chain(outer)
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read `{}`", path.display())
}
