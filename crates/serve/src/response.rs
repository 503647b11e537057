//! Writes the answer to an inference request.

use std::sync::Arc;
use std::time::Duration;

use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use streamloom::Outputs;

use crate::answer::Answer;
use crate::budget::Claim;
use crate::compression::Encoding;
use crate::datatype::Datatype;
use crate::failure::Failure;
use crate::json_body::JSON;
use crate::request::{HEADER_LENGTH, Wanted};

/// What an answer says of its model, and how it is sent.
pub struct Envelope {
    pub name: String,
    pub version: String,
    pub encoding: Option<Encoding>,
    /// How long the client may take to read it.
    pub timeout: Duration,
}

/// The answer to an inference request: a JSON object, and then the bytes of any binary outputs.
/// `id` is JSON. `claim` covers `outputs`, and comes to cover the answer instead.
pub fn encode(
    envelope: &Envelope,
    id: Option<&str>,
    wanted: &[Wanted],
    outputs: Outputs,
    claim: Arc<Claim>,
) -> Result<Response, Failure> {
    let mut answer = Answer::new(claim.clone());
    let [model, version] = [&envelope.name, &envelope.version].map(|text| json!(text));
    answer.push_text(&format!(r#"{{"model_name":{model},"model_version":{version},"#))?;
    if let Some(id) = id {
        [r#""id":"#, id, ","].into_iter().try_for_each(|text| answer.push_text(text))?;
    }
    answer.push_text(r#""outputs":["#)?;
    let mut binary = Vec::new();
    for (index, Wanted { name, is_binary }) in wanted.iter().enumerate() {
        let tensor = &outputs[name];
        let datatype = Datatype::of(tensor.dtype())?;
        let comma = if index == 0 { "" } else { "," };
        let name = json!(name);
        let kind = datatype.name;
        let shape = json!(tensor.shape());
        answer.push_text(&format!(
            r#"{comma}{{"name":{name},"datatype":"{kind}","shape":{shape},"#
        ))?;
        if *is_binary {
            let size = tensor.as_bytes().len();
            answer.push_text(&format!(r#""parameters":{{"binary_data_size":{size}}}"#))?;
            binary.push(tensor.clone());
        } else {
            answer.push_text(r#""data":"#)?;
            (datatype.write)(tensor, &mut answer)?;
        }
        answer.push_text("}")?;
    }
    answer.push_text("]}")?;

    let all_bytes: usize = outputs.into_iter().map(|(_, tensor)| tensor.as_bytes().len()).sum();
    let binary_bytes: usize = binary.iter().map(|tensor| tensor.as_bytes().len()).sum();
    claim.shrink(all_bytes - binary_bytes);
    let mut headers = HeaderMap::new();
    let kind = if binary.is_empty() { JSON } else { "application/octet-stream" };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    if !binary.is_empty() {
        let name = HeaderName::try_from(HEADER_LENGTH).map_err(Failure::internal)?;
        headers.insert(name, answer.length().into());
    }
    binary.into_iter().for_each(|tensor| answer.push_tensor(tensor));
    if let Some(encoding) = envelope.encoding {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static(encoding.name()));
        answer = encoding.deflate(answer, claim)?;
    }
    Ok((headers, answer.into_body(envelope.timeout)).into_response())
}
