//! Domains and their versions.

use std::ops::RangeInclusive;

use crate::{Error, Result, proto, unsupported};

/// A later opset may change what an operator means.
pub(crate) const SUPPORTED: RangeInclusive<i64> = 1..=27;

/// The domain of ONNX Runtime's own operators.
pub(crate) const MICROSOFT: &str = "com.microsoft";
const MICROSOFT_VERSION: i64 = 1;

/// The standard domain has two names, of which this gives the empty one.
pub(crate) fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

pub(crate) fn is_standard(name: &str) -> bool {
    domain(name).is_empty()
}

/// The version of the standard operators that a model or a function imports.
pub(crate) fn standard_version(opsets: &[proto::Opset]) -> Option<i64> {
    opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version)
}

pub(crate) fn check(version: i64) -> Result<i64> {
    if !SUPPORTED.contains(&version) {
        let (first, last) = SUPPORTED.into_inner();
        unsupported!(
            "the model uses opset {version}, and only {first} to {last} are supported; \
             export it again, or convert it with `onnx.version_converter`"
        );
    }
    Ok(version)
}

/// The version of [`MICROSOFT`] that a model or any of its functions imports, if it is an unknown one.
pub(crate) fn unknown_microsoft_version(
    model: &[proto::Opset],
    functions: &[proto::Function],
) -> Option<i64> {
    let opsets = model.iter().chain(functions.iter().flat_map(|function| &function.opsets));
    let mut versions = opsets.filter(|opset| opset.domain == MICROSOFT).map(|opset| opset.version);
    versions.find(|version| *version != MICROSOFT_VERSION)
}

pub(crate) fn unknown_microsoft(version: i64) -> Error {
    Error::Unsupported(format!(
        "the model uses version {version} of `{MICROSOFT}`, and only {MICROSOFT_VERSION} is supported"
    ))
}

/// Files list their opsets last.
pub(crate) fn missing() -> Error {
    Error::Invalid(
        "the model names no version of the standard operators, so it may be cut off".into(),
    )
}
