//! Reads the body of an inference request: a JSON object, and then the bytes of any binary inputs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use streamloom::{Port, Tensor};

use crate::datatype::Datatype;
use crate::number::{NON_FINITE, Number};

/// The header that gives the length of a body's JSON, if binary data follows that.
pub const HEADER_LENGTH: &str = "Inference-Header-Content-Length";

/// Parameters of other extensions that change what a request means, so that they cannot be ignored.
const REFUSED: [&str; 3] = ["classification", "sequence_id", "shared_memory_region"];

/// What a request asks for.
pub struct Call {
    pub id: Option<String>,
    pub inputs: Vec<(String, Tensor)>,
    pub outputs: Vec<Wanted>,
    /// How long it may wait in the queue.
    pub timeout: Option<Duration>,
}

/// One of the model's outputs.
pub struct Wanted {
    pub name: String,
    pub is_binary: bool,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `inputs`")]
struct Request<'a> {
    id: Option<String>,
    parameters: Option<Parameters>,
    #[serde(borrow)]
    inputs: Vec<Input<'a>>,
    outputs: Option<Vec<Output>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `name`, `shape`, `datatype` and `data`")]
struct Input<'a> {
    name: String,
    #[serde(borrow)]
    shape: Vec<&'a RawValue>,
    datatype: String,
    parameters: Option<Parameters>,
    /// Left as text, since its type may come after it, and only the type says how to read a number.
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `name`")]
struct Output {
    name: String,
    parameters: Option<Parameters>,
}

#[derive(Default, Deserialize)]
#[serde(expecting = "an object of parameters")]
struct Parameters {
    binary_data: Option<bool>,
    binary_data_output: Option<bool>,
    binary_data_size: Option<usize>,
    /// In microseconds. 0 is none.
    timeout: Option<u64>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

fn checked(parameters: Option<Parameters>) -> Result<Parameters, String> {
    let parameters = parameters.unwrap_or_default();
    match REFUSED.iter().find(|name| parameters.others.contains_key(**name)) {
        Some(name) => Err(format!("the parameter `{name}` is not supported")),
        None => Ok(parameters),
    }
}

/// `ports` are the model's outputs. It is the queue that checks the inputs against the model.
pub fn decode(body: &[u8], json_length: Option<usize>, ports: &[Port]) -> Result<Call, String> {
    let (json, mut binary) = match json_length {
        Some(0) => return Err("raw binary requests, which have no JSON, are not supported".into()),
        Some(length) => body.split_at_checked(length).ok_or_else(|| {
            format!("{HEADER_LENGTH} is {length}, but the body has {} bytes", body.len())
        })?,
        None => (body, &[][..]),
    };
    let json = str::from_utf8(json).map_err(|error| {
        format!("the JSON is not UTF-8 ({error}); binary data needs the header {HEADER_LENGTH}")
    })?;
    let json = quote_non_finite(json.trim_start_matches('\u{feff}'));
    let request: Request = serde_json::from_str(&json)
        .map_err(|error| format!("the body is not an inference request: {error}"))?;
    let parameters = checked(request.parameters)?;

    let mut inputs = Vec::new();
    for input in request.inputs {
        let name = input.name.clone();
        let tensor = tensor(input, &mut binary).map_err(|it| format!("input `{name}`: {it}"))?;
        inputs.push((name, tensor));
    }
    if !binary.is_empty() {
        return Err(format!("{} bytes of binary data belong to no input", binary.len()));
    }
    let all_binary = parameters.binary_data_output == Some(true);
    Ok(Call {
        id: request.id,
        inputs,
        outputs: wanted(request.outputs.unwrap_or_default(), all_binary, ports)?,
        timeout: parameters.timeout.filter(|it| *it > 0).map(Duration::from_micros),
    })
}

/// Takes a binary input from the front of `binary`.
fn tensor(input: Input, binary: &mut &[u8]) -> Result<Tensor, String> {
    let datatype = Datatype::named(&input.datatype)?;
    let size = |json: &&RawValue| usize::try_from(u64::read(json.get()).ok()?).ok();
    let shape = input.shape.iter().map(size).collect::<Option<Vec<_>>>();
    let shape = shape.ok_or("each size in `shape` must be a whole number, and not negative")?;
    match (input.data, checked(input.parameters)?.binary_data_size) {
        (Some(data), None) => (datatype.read)(data.get(), shape),
        (None, Some(size)) => {
            let left = binary.len();
            let bytes = binary.split_off(..size).ok_or_else(|| {
                format!("`binary_data_size` is {size}, but {left} bytes are left after the JSON")
            })?;
            Tensor::from_bytes(datatype.dtype, shape, bytes).map_err(|it| it.to_string())
        }
        _ => Err("give either `data` or the parameter `binary_data_size`".into()),
    }
}

fn wanted(asked: Vec<Output>, is_binary: bool, ports: &[Port]) -> Result<Vec<Wanted>, String> {
    if asked.is_empty() {
        return Ok(ports.iter().map(|it| Wanted { name: it.name.clone(), is_binary }).collect());
    }
    let mut wanted: Vec<Wanted> = Vec::new();
    for Output { name, parameters } in asked {
        if ports.iter().all(|port| port.name != name) {
            let gives = Vec::from_iter(ports.iter().map(Port::to_string)).join(", ");
            return Err(format!("there is no output called `{name}`; the model gives {gives}"));
        }
        if wanted.iter().any(|known| known.name == name) {
            return Err(format!("output `{name}` is asked for twice"));
        }
        let is_binary = checked(parameters)?.binary_data.unwrap_or(is_binary);
        wanted.push(Wanted { name, is_binary });
    }
    Ok(wanted)
}

/// Python's libraries write NaN and the infinities as bare words, which is not JSON. This makes them strings.
fn quote_non_finite(json: &str) -> Cow<'_, str> {
    let (bytes, mut quoted) = (json.as_bytes(), String::new());
    let (mut at, mut copied, mut in_string) = (0, 0, false);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => at += 1,
            b'N' | b'I' | b'-' if !in_string => {
                if let Some((word, _)) = NON_FINITE.iter().find(|it| json[at..].starts_with(it.0)) {
                    quoted.extend([&json[copied..at], "\"", word, "\""]);
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 { json.into() } else { (quoted + &json[copied..]).into() }
}
