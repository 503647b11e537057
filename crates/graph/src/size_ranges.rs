//! The shapes for which a model is made ready before it runs.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::RangeInclusive;

use crate::error::ensure;
use crate::{Dim, Error, Given, Result, Signature};

/// The most shapes that a model is made ready for. Each takes up to a few milliseconds.
const MOST_SHAPES: usize = 100_000;

/// The name and the shape of each required input, in order.
#[doc(hidden)]
pub type Shapes = Vec<(String, Vec<usize>)>;

/// The values that a model's named sizes will take. Every combination of them counts, up to 100,000.
///
/// A size that is left out has one value: 1 on an input's first axis, 0 for a decoder's cache (`past…`), the sum
/// for a name such as `a + b`, and else 32. It is changed if the model needs another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct SizeRanges(BTreeMap<String, Vec<RangeInclusive<usize>>>);

impl SizeRanges {
    /// No size is named yet. That is all that a model of fixed shape needs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds to the values of the size called `name`.
    pub fn with(mut self, name: &str, values: RangeInclusive<usize>) -> Self {
        self.0.entry(name.into()).or_default().push(values);
        self
    }

    /// Each range, with the name of its size.
    pub fn iter(&self) -> impl Iterator<Item = (&str, RangeInclusive<usize>)> {
        self.0.iter().flat_map(|(name, all)| all.iter().map(|range| (name.as_str(), range.clone())))
    }

    /// Whether the size called `name` may be `value`.
    #[doc(hidden)]
    pub fn contains(&self, name: &str, value: usize) -> bool {
        self.iter().any(|(own, range)| own == name && range.contains(&value))
    }

    /// The ranges in which these sizes lie.
    #[doc(hidden)]
    pub fn covering<'a>(sizes: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        let mut sizes = Vec::from_iter(sizes);
        sizes.sort_unstable();
        sizes.dedup();
        let runs = sizes.chunk_by(|a, b| a.0 == b.0 && a.1 + 1 == b.1);
        runs.fold(Self::new(), |all, run| all.with(run[0].0, run[0].1..=run[run.len() - 1].1))
    }

    /// The inputs' shapes for each combination, the largest first.
    #[doc(hidden)]
    pub fn shapes(&self, signature: &Signature) -> Result<Vec<Shapes>> {
        let ports = &signature.inputs;
        if let Some(port) = ports.iter().find(|port| port.any_rank) {
            let message = format!("the model does not give the rank of `{}`", port.name);
            return Err(Error::Unsupported(message));
        }
        let defaults = defaults(signature);
        self.check_names(&defaults)?;
        let axes = self.values()?;
        let count = axes.iter().map(|(_, values)| values.len()).product();
        let combination = |mut number: usize| {
            let mut sizes =
                HashMap::from_iter(defaults.iter().map(|(name, it)| (name.to_string(), *it)));
            for (name, values) in axes.iter().rev() {
                sizes.insert(name.to_string(), values[number % values.len()]);
                number /= values.len();
            }
            self.fit_the_rest(signature, &defaults, &mut sizes);
            let size = |dim: &Dim| match dim.symbol() {
                Some(symbol) => sizes[symbol.name()],
                None => dim.constant().unwrap_or(0) as usize,
            };
            ports.iter().map(|it| (it.name.clone(), it.shape.iter().map(size).collect())).collect()
        };
        Ok((0..count).rev().map(combination).collect())
    }

    fn check_names(&self, known: &[(&str, usize)]) -> Result<()> {
        let is_unknown = |name: &&String| known.iter().all(|(own, _)| own != name);
        let Some(name) = self.0.keys().find(is_unknown) else { return Ok(()) };
        let known = Vec::from_iter(known.iter().map(|(name, _)| format!("`{name}`"))).join(", ");
        Err(Error::Invalid(match known.is_empty() {
            true => {
                format!("there is no size called `{name}`: the model's inputs have fixed shapes")
            }
            false => format!("there is no size called `{name}`; the model has {known}"),
        }))
    }

    /// Those of each size, in rising order.
    fn values(&self) -> Result<Vec<(&str, Vec<usize>)>> {
        let mut axes = Vec::new();
        let mut count = 1;
        for (name, ranges) in &self.0 {
            ensure!(!ranges.iter().any(RangeInclusive::is_empty), "a range of `{name}` is empty");
            let mut values = Vec::new();
            for range in ranges {
                values.extend(range.clone().take(MOST_SHAPES + 1));
                values.sort_unstable();
                values.dedup();
                ensure!(
                    values.len() <= MOST_SHAPES / count,
                    "the sizes {self} make more than {MOST_SHAPES} shapes; give only those that will be used"
                );
            }
            count *= values.len();
            axes.push((name.as_str(), values));
        }
        Ok(axes)
    }

    /// Makes the sizes that have no range suit those that do.
    fn fit_the_rest(
        &self,
        signature: &Signature,
        all: &[(&str, usize)],
        sizes: &mut HashMap<String, usize>,
    ) {
        let is_free = |name: &str| !self.0.contains_key(name);
        for &(name, _) in all.iter().filter(|(name, _)| is_free(name)) {
            // Exporters name a mask's length as a sum, such as `past_length + length`.
            let terms = name.split('+').map(|term| sizes.get(term.trim()).copied());
            if let Some(terms) = terms.collect::<Option<Vec<usize>>>() {
                sizes.insert(name.into(), terms.into_iter().fold(0, usize::saturating_add));
            }
        }
        signature.fit_sizes(sizes, is_free);
    }
}

/// Each named size of the inputs, with the value that it has if it is left out.
fn defaults(signature: &Signature) -> Vec<(&str, usize)> {
    let mut defaults: Vec<(&str, usize)> = Vec::new();
    for (axis, dim) in signature.inputs.iter().flat_map(|port| port.shape.iter().enumerate()) {
        let Some(name) = dim.symbol().map(|symbol| symbol.name()) else { continue };
        // A decoder starts with an empty cache, and then every way of naming its mask's length fits.
        let is_cache = name.starts_with("past") && !name.contains('+');
        if defaults.iter().all(|(known, _)| *known != name) {
            defaults.push((name, if is_cache { 0 } else { [1, 32][axis.min(1)] }));
        }
    }
    defaults
}

impl Signature {
    /// The name and value of each named size in the required inputs of a run.
    pub fn named_sizes<'a>(&'a self, given: &'a Given) -> impl Iterator<Item = (&'a str, usize)> {
        let ports = self.inputs.iter().zip(given);
        let axes = ports.flat_map(|(port, (_, shape))| port.shape.iter().zip(*shape));
        axes.filter_map(|(dim, size)| Some((dim.symbol()?.name(), *size)))
    }
}

/// As `batch=1, length=1..48`, where both ends count.
impl fmt::Display for SizeRanges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |(name, range): (&str, RangeInclusive<usize>)| match range.into_inner() {
            (low, high) if low == high => format!("{name}={low}"),
            (low, high) => format!("{name}={low}..{high}"),
        };
        f.write_str(&Vec::from_iter(self.iter().map(show)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Builder, DType};

    fn shapes(ranges: SizeRanges) -> Result<Vec<Vec<usize>>> {
        let mut g = Builder::new();
        let shape = ["batch", "past", "new", "past + new"].map(|name| g.symbol(name));
        g.input("x", DType::F32, shape)?;
        let all = ranges.shapes(g.finish().signature())?;
        Ok(all.into_iter().map(|mut inputs| inputs.remove(0).1).collect())
    }

    #[test]
    fn every_combination_comes_once_and_the_largest_first() {
        let ranges = SizeRanges::new().with("past", 5..=6).with("new", 8..=8).with("new", 1..=1);
        let expected = [[1, 6, 8, 14], [1, 5, 8, 13], [1, 6, 1, 7], [1, 5, 1, 6]];
        assert_eq!(shapes(ranges.with("past", 6..=6)).unwrap(), expected);
        assert_eq!(shapes(SizeRanges::new()).unwrap(), [[1, 0, 32, 32]]);
    }

    #[test]
    fn what_cannot_be_listed_is_refused() {
        for (name, range, part) in [
            ("new", 0..=usize::MAX, "more than 100000 shapes"),
            ("new", RangeInclusive::new(3, 2), "is empty"),
            ("old", 1..=1, "no size called `old`; the model has `batch`"),
        ] {
            let error = shapes(SizeRanges::new().with(name, range)).unwrap_err().to_string();
            assert!(error.contains(part), "{error}");
        }
    }

    #[test]
    fn neighbouring_sizes_make_one_range() {
        let ranges = SizeRanges::covering([("n", 2), ("m", 3), ("n", 1), ("n", 2), ("n", 4)]);
        assert_eq!(ranges.to_string(), "m=3, n=1..2, n=4");
    }
}
