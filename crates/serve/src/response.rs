//! Writes the bodies of answers.

use axum::http::HeaderName;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use streamloom::Outputs;

use crate::datatype::Datatype;
use crate::failure::Failure;
use crate::model::VERSION;
use crate::request::{HEADER_LENGTH, Wanted};

const JSON: &str = "application/json";

pub fn json(body: &Value) -> Response {
    ([(CONTENT_TYPE, JSON)], body.to_string()).into_response()
}

/// The answer to an inference request: a JSON object, and then the bytes of any binary outputs.
pub fn encode(
    model: &str,
    id: Option<&str>,
    wanted: &[Wanted],
    outputs: &Outputs,
) -> Result<Response, Failure> {
    let id = id.map_or(String::new(), |id| format!(r#""id":{},"#, json!(id)));
    let model = json!(model);
    let start = format!(r#"{{"model_name":{model},"model_version":"{VERSION}",{id}"outputs":["#);
    let (mut body, mut binary) = (start.into_bytes(), Vec::new());
    for (index, Wanted { name, is_binary }) in wanted.iter().enumerate() {
        let tensor = &outputs[name];
        let datatype = Datatype::of(tensor.dtype())?;
        let (name, kind, shape) = (json!(name), datatype.name, json!(tensor.shape()));
        let comma = if index == 0 { "" } else { "," };
        body.extend(
            format!(r#"{comma}{{"name":{name},"datatype":"{kind}","shape":{shape},"#).bytes(),
        );
        if *is_binary {
            let size = tensor.as_bytes().len();
            body.extend(format!(r#""parameters":{{"binary_data_size":{size}}}"#).bytes());
            binary.push(tensor.as_bytes());
        } else {
            body.extend(br#""data":"#);
            (datatype.write)(tensor, &mut body).map_err(Failure::internal)?;
        }
        body.push(b'}');
    }
    body.extend(b"]}");
    if binary.is_empty() {
        return Ok(([(CONTENT_TYPE, JSON)], body).into_response());
    }
    let length = HeaderName::try_from(HEADER_LENGTH).map_err(Failure::internal)?;
    let headers =
        [(CONTENT_TYPE, "application/octet-stream".into()), (length, body.len().to_string())];
    binary.insert(0, &body);
    Ok((headers, binary.concat()).into_response())
}
