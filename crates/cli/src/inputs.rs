//! A run's inputs: from files, or else made up.

use std::collections::HashMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use streamloom::graph::Signature;
use streamloom::{DType, Port, SizeRanges, Tensor, bf16, f16, npy};

/// Made-up inputs stop here, so that a slip in --dim does not fill the machine's memory.
const MAX_MADE_UP: usize = 1 << 28;

pub type Named = Vec<(String, Tensor)>;

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct Inputs {
    /// Arrays named after the model's inputs
    #[arg(long, value_name = "FILE.npz")]
    inputs: Option<PathBuf>,
    /// One input; it takes the place of one of that name in --inputs
    #[arg(long, value_name = "NAME=FILE.npy", value_parser = pair::<PathBuf>)]
    input: Vec<(String, PathBuf)>,
    /// A symbolic size, for made-up inputs [default: 1 on an input's first axis, else 32, or what the model needs]
    #[arg(long, value_name = "NAME=N", value_parser = pair::<usize>, conflicts_with_all = ["inputs", "input"])]
    dim: Vec<(String, usize)>,
}

fn pair<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("give it as NAME=VALUE")?;
    Ok((name.into(), value.parse().map_err(|error| format!("`{value}`: {error}"))?))
}

impl Inputs {
    pub fn are_made_up(&self) -> bool {
        self.inputs.is_none() && self.input.is_empty()
    }

    pub fn tensors(&self, signature: &Signature) -> Result<Named> {
        if self.are_made_up() {
            let mut rng = fastrand::Rng::with_seed(0);
            let shapes = self.shapes(signature)?.into_iter().zip(&signature.inputs);
            return shapes
                .map(|((name, shape), port)| Ok((name, make_up(port, shape, &mut rng)?)))
                .collect();
        }
        let fit = |(name, tensor): (String, Tensor)| {
            let port = signature.port(&name);
            Ok((name, port.map_or(Ok(tensor.clone()), |port| convert(&tensor, port))?))
        };
        self.read()?.into_iter().map(fit).collect()
    }

    fn read(&self) -> Result<Named> {
        let mut named = self.inputs.as_ref().map(npy::read_npz).transpose()?.unwrap_or_default();
        named.retain(|(name, _)| self.input.iter().all(|(other, _)| other != name));
        for (name, path) in &self.input {
            named.push((name.clone(), npy::read_npy(path)?));
        }
        Ok(named)
    }

    pub fn shapes(&self, signature: &Signature) -> Result<Vec<(String, Vec<usize>)>> {
        if !self.are_made_up() {
            return Ok(self
                .read()?
                .into_iter()
                .map(|(name, tensor)| (name, tensor.shape().to_vec()))
                .collect());
        }
        let ports = &signature.inputs;
        if let Some(port) = ports.iter().find(|port| port.any_rank) {
            bail!("the model does not give the rank of `{}`, so give it with --input", port.name);
        }
        // The last value of a name counts.
        let sizes: HashMap<_, _> = self.dim.iter().cloned().collect();
        let sizes =
            sizes.iter().fold(SizeRanges::new(), |all, (name, size)| all.with(name, *size..=*size));
        Ok(sizes.shapes(signature)?.remove(0))
    }
}

/// `tensor` in the type of `port`, if it has the type that NumPy would have given it by default, or
/// stands for one that NumPy lacks. Any other difference is left for the run to refuse.
fn convert(tensor: &Tensor, port: &Port) -> Result<Tensor> {
    let name = &port.name;
    let from = tensor.dtype();
    let to = port.dtype;
    let converts = match to {
        DType::F32 | DType::F16 => from == DType::F64,
        DType::I64 => from == DType::I32,
        DType::U4 | DType::I4 => from.is_integer(),
        _ if to == DType::BF16 || to.is_float8() => matches!(from, DType::F64 | DType::F32),
        _ => false,
    };
    if !converts {
        return Ok(tensor.clone());
    }
    let given = values(tensor)?;
    let converted = of_values(to, tensor.shape().to_vec(), given.iter().copied())?;
    let mut pairs = given.iter().zip(values(&converted)?);
    let is_lost = |(given, now): &(&f64, f64)| match to.is_float() {
        true => given.is_finite() && !now.is_finite(),
        false => **given != *now,
    };
    if let Some((value, _)) = pairs.find(is_lost) {
        ensure!(to.is_float(), "input `{name}` holds {value}, which the model's {to} cannot");
        bail!("input `{name}` holds {value:e}, which is too large for the model's {to}");
    }
    let _ =
        writeln!(std::io::stderr(), "note: input `{name}` is {from}, and was converted to {to}");
    Ok(converted)
}

/// Integers are 0 or 1, which suits masks and indices alike. A lone bool is a switch, such as that for a
/// decoder's cache, and is off.
fn make_up(port: &Port, shape: Vec<usize>, rng: &mut fastrand::Rng) -> Result<Tensor> {
    let len = shape.iter().fold(1usize, |len, size| len.saturating_mul(*size));
    ensure!(
        len <= MAX_MADE_UP,
        "input `{}` would have the shape {shape:?}, which is too large to make up",
        port.name
    );
    let value = |_| match port.dtype.is_float() {
        true => f64::from(rng.f32() * 2.0 - 1.0),
        false if (port.dtype, len) == (DType::Bool, 1) => 0.0,
        false => f64::from(rng.bool()),
    };
    of_values(port.dtype, shape, (0..len).map(value))
}

/// Matches on a type. One of Rust's own numbers evaluates `$body` with it as `$T`.
macro_rules! with_primitive {
    ($dtype:expr, $T:ident => $body:expr, $($other:tt)*) => {
        with_primitive!(@ $dtype, $T, $body, [U8 u8, I8 i8, U16 u16, I16 i16, U32 u32, I32 i32, U64 u64, I64 i64, F32 f32, F64 f64], $($other)*)
    };
    (@ $dtype:expr, $T:ident, $body:expr, [$($variant:ident $type:ty),*], $($other:tt)*) => {
        match $dtype {
            $(DType::$variant => {
                type $T = $type;
                $body
            })*
            $($other)*
        }
    };
}

/// A tensor of any type, whose elements are `values` as nearly as it holds them.
fn of_values(dtype: DType, shape: Vec<usize>, values: impl Iterator<Item = f64>) -> Result<Tensor> {
    Ok(with_primitive!(dtype,
        T => Tensor::new(shape, values.map(|value| value as T).collect()),
        DType::F16 => Tensor::new(shape, values.map(f16::from_f64).collect()),
        DType::BF16 => Tensor::new(shape, values.map(bf16::from_f64).collect()),
        DType::Bool => Tensor::new(shape, values.map(|value| value != 0.0).collect()),
        other => Tensor::new(shape, values.collect())?.cast(other),
    )?)
}

/// The elements of any tensor, for summaries and comparisons.
#[allow(clippy::unnecessary_cast, reason = "one of the types is `f64` itself")]
pub fn values(tensor: &Tensor) -> Result<Vec<f64>> {
    Ok(with_primitive!(tensor.dtype(),
        T => tensor.as_slice::<T>()?.iter().map(|value| *value as f64).collect(),
        DType::F16 => tensor.as_slice::<f16>()?.iter().map(|value| value.to_f64()).collect(),
        DType::BF16 => tensor.as_slice::<bf16>()?.iter().map(|value| value.to_f64()).collect(),
        DType::Bool => tensor.as_slice::<bool>()?.iter().map(|value| f64::from(*value)).collect(),
        _ => values(&tensor.cast(DType::F64)?)?,
    ))
}

pub fn describe(name: &str, tensor: &Tensor) -> String {
    format!("{name}: {}{:?}", tensor.dtype(), tensor.shape())
}

/// The line that says that inputs were made up, and at which shapes.
pub fn made_up_note(inputs: &Named) -> String {
    let described: Vec<String> =
        inputs.iter().map(|(name, tensor)| describe(name, tensor)).collect();
    format!("inputs   made up, from a fixed seed ({})", described.join(", "))
}
