//! Packs as custom ONNX operators.

use libtest_mimic::Trial;
use streamloom::{Backend, Session, SessionBuilder};
use streamloom_runtime_tests::{Outcome, on_every_backend};

use crate::support::{axpy, builder, check_axpy, refused};

pub fn trials() -> Vec<Trial> {
    on_every_backend("onnx::a custom operator", custom_operator)
}

/// A protobuf field that holds `parts`, one after another.
fn field(number: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&[number << 3 | 2, body.len() as u8 | 0x80, (body.len() >> 7) as u8], &body[..]].concat()
}

/// Loads `z = Axpy(x, y)`, with this float attribute if any.
fn load(
    builder: &SessionBuilder,
    attribute: Option<(&str, f32)>,
) -> Outcome<streamloom::Result<Session>> {
    let text = |number, text: &str| field(number, &[text.as_bytes()]);
    let port = |number, name| {
        let float_vector = field(1, &[&[1 << 3, 1], &field(2, &[&field(1, &[&text(2, "n")])])]);
        field(number, &[&text(1, name), &field(2, &[&float_vector])])
    };
    let attribute = attribute.map_or(Vec::new(), |(name, value)| {
        // The value is field 2, and field 20 says that it is a float.
        field(5, &[&text(1, name), &[2 << 3 | 5], &value.to_le_bytes(), &[0xa0, 1, 1]])
    });
    let names = [(1, "x"), (1, "y"), (2, "z"), (3, "blend"), (4, "Axpy"), (7, "com.example")];
    let node = field(1, &[&names.map(|(number, name)| text(number, name)).concat(), &attribute]);
    let graph = field(7, &[&node, &port(11, "x"), &port(11, "y"), &port(12, "z")]);
    let opsets = [field(8, &[&[2 << 3, 17]]), field(8, &[&text(1, "com.example"), &[2 << 3, 1]])];
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, [&[1 << 3, 8], &graph[..], &opsets.concat()].concat())?;
    Ok(builder.load(&file))
}

fn custom_operator(backend: Backend) -> Outcome {
    refused(load(&builder(backend), None)?, "Axpy");
    let builder = builder(backend).kernels([axpy()?]);
    check_axpy(&load(&builder, None)??, 40, 1.0)?;
    check_axpy(&load(&builder, Some(("alpha", 2.5)))??, 40, 2.5)?;
    refused(load(&builder, Some(("beta", 2.5)))?, "it has no scalar `beta`");
    Ok(())
}
