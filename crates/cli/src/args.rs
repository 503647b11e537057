//! The options that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use streamloom::pack::Pack;
use streamloom::plan::{MAX_STREAMS, Profile};
use streamloom::{Backend, Precision, Precompiled, Session, SessionBuilder, Streams};

use crate::progress;

#[derive(clap::Args)]
pub struct Model {
    /// An ONNX file, or hf:OWNER/REPO[@REVISION]/FILE to download one from the Hugging Face hub
    model: PathBuf,
}

impl Model {
    /// The file, downloaded first if need be.
    pub fn path(&self) -> Result<PathBuf> {
        match self.on_hub()? {
            Some((repo, file)) => Ok(streamloom::hub::download_model(repo, file)?),
            None => Ok(self.model.clone()),
        }
    }

    /// The repository and the file, if it is on the hub.
    pub fn on_hub(&self) -> Result<Option<(&str, &str)>> {
        let Some(name) = self.model.to_str().and_then(|name| name.strip_prefix("hf:")) else {
            return Ok(None);
        };
        match split_hub_name(name) {
            None => bail!(
                "`hf:{name}` is not of the form hf:OWNER/REPO/FILE or hf:OWNER/REPO@REVISION/FILE"
            ),
            parts => Ok(parts),
        }
    }
}

/// The repository with any revision, and the file.
fn split_hub_name(name: &str) -> Option<(&str, &str)> {
    // The hub's own revisions, such as `refs/pr/1`, have two slashes of their own.
    let has_long_revision = name.split('/').nth(1)?.ends_with("@refs");
    let (slash, _) = name.match_indices('/').nth(if has_long_revision { 3 } else { 1 })?;
    Some((&name[..slash], &name[slash + 1..]))
}

// The options that decide which kernels a model gets on a device.
#[derive(clap::Args)]
pub struct KernelOptions {
    /// f32; or, for tensor cores on CUDA, tf32 or f16, to which the factors of products and convolutions may be rounded
    #[arg(long, value_name = "f32|tf32|f16", default_value = "f32", value_parser = precision)]
    precision: Precision,
    /// Let a kernel start while the one before it ends. It needs CUDA and compute capability 9.0
    #[arg(long)]
    overlap_launches: bool,
    /// Kernel packs that stand for ONNX operators. Their code runs unchecked, so give only folders that you trust
    #[arg(long, value_name = "FOLDER")]
    kernels: Vec<PathBuf>,
}

impl KernelOptions {
    pub fn builder(&self) -> Result<SessionBuilder> {
        let mut builder =
            Session::builder().precision(self.precision).overlap_launches(self.overlap_launches);
        for folder in &self.kernels {
            // SAFETY: by naming the folder, the user vouches for its kernels, as the option's help says.
            builder = builder.kernels(unsafe { Pack::load_folder(folder) }?);
        }
        Ok(builder)
    }
}

pub fn read_precompiled(path: &Path) -> streamloom::Result<Precompiled> {
    // SAFETY: by naming the file, the user vouches for its code, as the option's help says.
    unsafe { Precompiled::read(path) }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Device and plan")]
pub struct Runtime {
    /// auto takes a real GPU if there is one, else the CPU. Any other never falls back
    #[arg(long, default_value = "auto", value_parser = backend())]
    backend: Backend,
    /// Which of the backend's devices, as `streamloom devices` numbers them
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,
    /// The most streams; or auto, for more than one only if that should be faster; or full, for one wherever kernels are independent
    #[arg(long, value_name = "N|auto|full", default_value = "auto", value_parser = streams)]
    streams: Streams,
    /// Threads for each kernel on the CPU [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1024))]
    threads: Option<u32>,
    #[command(flatten)]
    options: KernelOptions,
    /// Time each kernel's alternatives on this device, unless the cache has the winner, and use the fastest
    #[arg(long)]
    tune: bool,
    /// Draw the same random numbers in every session [default: a seed from the system]
    #[arg(long, value_name = "N")]
    pub random_seed: Option<u64>,
    /// Issue every run command by command
    #[arg(long)]
    no_replay: bool,
    /// The most memory for weights and runs, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory_budget: Option<u64>,
    /// Plan with the kernel times that --save-profile measured
    #[arg(long, value_name = "FILE.json")]
    profile: Option<PathBuf>,
    /// Take CUDA kernels from a file that `streamloom compile` wrote. Its code runs unchecked, so give only one that you trust
    #[arg(long, value_name = "FILE")]
    pub precompiled: Option<PathBuf>,
}

impl Runtime {
    pub fn builder(&self) -> Result<SessionBuilder> {
        let builder = self.builder_without_precompiled()?;
        Ok(match &self.precompiled {
            Some(path) => builder.precompiled(read_precompiled(path)?),
            None => builder,
        })
    }

    pub fn builder_without_precompiled(&self) -> Result<SessionBuilder> {
        let mut builder = self.options.builder()?.backend(self.backend).device(self.device);
        builder = builder.streams(self.streams.clone()).replay(!self.no_replay);
        builder = builder.tune(self.tune);
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(seed) = self.random_seed {
            builder = builder.random_seed(seed);
        }
        if let Some(bytes) = self.memory_budget {
            builder = builder.memory_budget(bytes);
        }
        if let Some(path) = &self.profile {
            let text = std::fs::read_to_string(path)
                .with_context(|| format!("cannot read `{}`", path.display()))?;
            builder = builder.profile(
                Profile::from_json(&text).with_context(|| format!("`{}`", path.display()))?,
            );
        }
        Ok(builder)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timings of each kernel")]
pub struct Timings {
    /// Write device timings by stream, in the format that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Write the kernels' measured times, for --profile
    #[arg(long, value_name = "FILE.json")]
    save_profile: Option<PathBuf>,
}

impl Timings {
    /// Makes one more run, with timestamps, if any file was asked for. The session should be warm.
    pub fn save(&self, session: &Session, inputs: &crate::inputs::Named) -> Result<()> {
        if self.trace.is_some() || self.save_profile.is_some() {
            let (_, trace) = progress::during("tracing", || session.trace(inputs.iter().cloned()))?;
            self.trace.iter().try_for_each(|path| crate::save(path, &trace.to_json()))?;
            self.save_profile
                .iter()
                .try_for_each(|path| crate::save(path, &trace.profile().to_json()))?;
        }
        Ok(())
    }
}

fn backend() -> impl TypedValueParser<Value = Backend> {
    let names = [Backend::Auto].iter().chain(Backend::ALL).map(|backend| backend.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    duration.ok_or("give a number of seconds")
}

fn precision(text: &str) -> Result<Precision, &'static str> {
    match text {
        "f32" => Ok(Precision::Float32),
        "tf32" => Ok(Precision::Tf32),
        "f16" => Ok(Precision::Float16),
        _ => Err("give f32, tf32 or f16"),
    }
}

fn streams(text: &str) -> Result<Streams, String> {
    match (text, text.parse()) {
        ("auto", _) => Ok(Streams::Auto),
        ("full", _) => Ok(Streams::Full),
        (_, Ok(count @ 1..=MAX_STREAMS)) => Ok(Streams::AtMost(count)),
        _ => Err(format!("give auto, full, or a number from 1 to {MAX_STREAMS}")),
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    let (number, unit) =
        text.split_at(text.find(|it: char| it.is_ascii_alphabetic()).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    let (prefix, base) = unit
        .strip_suffix('i')
        .filter(|prefix| !prefix.is_empty())
        .map_or((unit, 1000f64), |prefix| (prefix, 1024.0));
    match (
        number.trim().parse::<f64>(),
        ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix),
    ) {
        (Ok(number @ 0.0..), Some(power)) => Ok((number * base.powi(power as i32)) as u64),
        _ => {
            Err("give a number of bytes, perhaps with a unit such as kB, MB, GB, MiB or GiB".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_on_the_hub_splits_after_its_revision() {
        for repo in ["a/b", "a/b@v1.0", "a/b@refs/pr/1", "a/b@my%2Fbranch"] {
            let name = format!("{repo}/onnx/model@2.onnx");
            assert_eq!(split_hub_name(&name), Some((repo, "onnx/model@2.onnx")));
        }
        for name in ["a", "a/b", "a/b@v1.0", "a/b@refs/pr/1"] {
            assert_eq!(split_hub_name(name), None, "{name}");
        }
    }

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        for (text, bytes) in [
            ("12", 12),
            ("3kB", 3000),
            ("1.5 GB", 1_500_000_000),
            ("2MiB", 2 << 20),
            ("7m", 7_000_000),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "MB", "-1", "1XB", "1iB", "1,5GB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
