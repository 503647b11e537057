//! A pack as it was written, in Rust or in JSON, before any check. The fields are the file format.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use streamloom_graph::{DType, Literal};

use crate::fault::Checked;
use crate::host::HostFunction;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(crate) struct PackSpec {
    #[serde(rename = "version")]
    pub _version: u64,
    #[serde(rename = "description")]
    pub _description: Option<String>,
    pub name: String,
    pub operator: Option<Operator>,
    #[serde(default)]
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<OutputSpec>,
    #[serde(default)]
    pub scalars: Vec<Scalar>,
    pub variants: Vec<VariantSpec>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a domain and a type")]
pub(crate) struct Operator {
    pub domain: String,
    #[serde(rename = "type")]
    pub op_type: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name, a type and a shape")]
pub(crate) struct TensorSpec {
    pub name: String,
    #[serde(rename = "type", deserialize_with = "dtype")]
    pub dtype: DType,
    pub shape: Vec<Text>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name, a type and a shape")]
pub(crate) struct OutputSpec {
    pub name: String,
    #[serde(rename = "type", deserialize_with = "dtype")]
    pub dtype: DType,
    pub shape: Vec<Text>,
    #[serde(default)]
    pub access: Access,
    pub from: Option<String>,
}

/// How a pack's code touches an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Access {
    /// It writes every element, and finds nothing there.
    #[default]
    Write,
    /// It reads and writes any elements, which start as zero or as an input's.
    ReadWrite,
    /// It updates any elements atomically, which start as zero or as an input's.
    Atomic,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name and a type")]
pub(crate) struct Scalar {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ScalarKind,
    #[serde(default, deserialize_with = "literal")]
    pub default: Option<Literal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScalarKind {
    Int,
    Float,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub(crate) struct VariantSpec {
    pub name: String,
    pub when: Option<Text>,
    pub entry: Option<String>,
    pub cuda: Option<Source>,
    pub ptx: Option<Source>,
    pub cubin: Option<Source>,
    pub wgsl: Option<Source>,
    #[serde(skip)]
    pub host: Option<HostFunction>,
    #[serde(default)]
    pub tiles: Vec<TileSpec>,
    pub block: Vec<Text>,
    pub grid: Vec<Text>,
    pub shared_bytes: Option<Text>,
    #[serde(default)]
    pub workspaces: Vec<TensorSpec>,
    #[serde(default)]
    pub constants: Vec<ConstantSpec>,
    pub arguments: Option<Vec<String>>,
    pub flops: Option<Text>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Text(String),
    /// Loading turns this into `Bytes`.
    File(String),
    #[serde(skip)]
    Bytes(Arc<[u8]>),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name, what it covers, a min and a max")]
pub(crate) struct TileSpec {
    pub name: String,
    pub covers: Text,
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name and a value")]
pub(crate) struct ConstantSpec {
    pub name: String,
    pub value: Text,
}

/// An expression. JSON may give an integer without quotes.
#[derive(Clone, Debug)]
pub(crate) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;
        impl Visitor<'_> for Either {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an integer, or an expression in quotes")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(Text(text.into()))
            }

            fn visit_u64<E>(self, value: u64) -> Result<Text, E> {
                Ok(Text(value.to_string()))
            }

            fn visit_i64<E>(self, value: i64) -> Result<Text, E> {
                Ok(Text(value.to_string()))
            }
        }
        deserializer.deserialize_any(Either)
    }
}

/// UTF-8, without the mark that some editors put first.
pub(crate) fn as_text(bytes: &[u8]) -> Checked<&str> {
    let text =
        str::from_utf8(bytes).ok().filter(|text| !text.trim_end_matches('\0').contains('\0'));
    let text = text.ok_or("it is not UTF-8 text; save it as UTF-8")?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn dtype<'de, D: Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    let name = String::deserialize(deserializer)?;
    DType::NATIVE.iter().copied().find(|dtype| dtype.to_string() == name).ok_or_else(|| {
        let names: Vec<String> = DType::NATIVE.iter().map(DType::to_string).collect();
        de::Error::custom(format!("`{name}` is not one of {}", names.join(", ")))
    })
}

fn literal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Literal>, D::Error> {
    let number = Option::<serde_json::Number>::deserialize(deserializer)?;
    Ok(number.and_then(|it| it.as_i64().map(Literal::Int).or(it.as_f64().map(Literal::float))))
}
