//! Ranges of sizes, for what is compiled or prepared ahead.

use std::ops::RangeInclusive;

use streamloom::SizeRanges;

#[derive(clap::Args)]
#[command(next_help_heading = "Sizes")]
pub struct Sizes {
    /// The values of a symbolic size, both ends included; repeat it for more. One that is left out is 1 on an input's first axis, else 32
    #[arg(long, value_name = "NAME=LOW..HIGH", value_parser = named_range)]
    dim: Vec<(String, RangeInclusive<usize>)>,
}

impl Sizes {
    pub fn ranges(&self) -> SizeRanges {
        self.dim.iter().fold(SizeRanges::new(), |all, (name, range)| all.with(name, range.clone()))
    }
}

fn named_range(text: &str) -> Result<(String, RangeInclusive<usize>), &'static str> {
    const FORM: &str = "give it as NAME=N or NAME=LOW..HIGH";
    let (name, values) = text.split_once('=').ok_or(FORM)?;
    let (low, high) = values.split_once("..").unwrap_or((values, values));
    let [low, high] =
        [low, high.trim_start_matches('=')].map(|it| it.trim().parse().map_err(|_| FORM));
    let range = low?..=high?;
    if range.is_empty() {
        return Err("the low end comes first");
    }
    Ok((name.into(), range))
}
